"""An agent's earlier work: its commits that the branch has only as rebased copies, and what they changed.

The mainline caches these records, and each landing extends its agent's. They also hold what the audit has
found out. So an agent's thousandth landing without a fetch costs what its second did.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.git.trees import Path, TreeEntry
from ravenna.replica.graph.tree_changes import ChangedFile

_CHANGES_OF_A_FILE_MAX = 16  # Older ones are remembered as one.

# In place of the new path of a file that the branch has removed, and not renamed.
DELETED: Path = ()


@dataclass(slots=True)
class EarlierCommit:
    """One commit of an agent's earlier work."""

    oid: bytes
    is_verified: bool = False  # Its change has been seen on the branch, at a copy.


class EarlierChange(NamedTuple):
    """What one commit of the earlier work did to one file."""

    commit: EarlierCommit
    change: ChangedFile


class VersionPair(NamedTuple):
    """A file as the branch's tip has it, and as the landing's head has it. None means no such file."""

    on_branch: TreeEntry | None
    in_landing: TreeEntry | None


@dataclass(slots=True)
class EarlierFile:
    """What the earlier work did to one file, and what is known of the file's fate on the branch."""

    changes: list[EarlierChange] = field(default_factory=list)  # oldest first
    last_passed: VersionPair | None = None  # the versions with which it last passed the audit
    # Where the branch has moved it: a path, or `DELETED`. None if no one has looked.
    moved_to: Path | None = None
    # The commits whose lines in this file others have replaced, as opposed to reverted.
    rewritten_commits: frozenset[bytes] = frozenset()


class EarlierWork:
    """A run of commits with one parent each, from where it leaves the branch's own history.

    Commits that have landed as one squash count as one commit: their head, with their base as its parent.
    """

    def __init__(self, fork_point: bytes) -> None:
        self.fork_point = fork_point  # the commit below the run, which the branch has under its own oid
        self.last = fork_point
        self.squash_bases: dict[bytes, bytes] = {}  # by the head of each squash
        self.files: dict[Path, EarlierFile] = {}
        # In each directory, the names that lead to those files. A comparison need enter no others.
        self.names_by_directory: dict[Path, set[bytes]] = {}
        self.cache_weight = 1  # one for itself, and for each change and each subdirectory that it holds

    def append(self, oid: bytes, changes: list[ChangedFile]) -> None:
        """Extend the run by a child of its last commit, which makes these changes."""
        commit = EarlierCommit(oid)
        self.last = oid
        for change in changes:
            if change.path not in self.files:
                self._index_path(change.path)
                self.files[change.path] = EarlierFile()
            file = self.files[change.path]
            file.last_passed = None  # The new change has not been audited.
            file.changes.append(EarlierChange(commit, change))
            self.cache_weight += 1
            if len(file.changes) > _CHANGES_OF_A_FILE_MAX:
                self._squash_oldest_changes(file)

    def _squash_oldest_changes(self, file: EarlierFile) -> None:
        """Replace a file's two oldest changes by one, which counts as that of the second commit."""
        oldest, second = file.changes[:2]
        squashed = second.change._replace(before=oldest.change.before)
        file.changes[:2] = [EarlierChange(second.commit, squashed)]
        file.rewritten_commits -= {oldest.commit.oid}
        self.cache_weight -= 1

    def _index_path(self, path: Path) -> None:
        """Enter a path in `names_by_directory`, from its own directory upwards."""
        for depth in reversed(range(len(path))):
            directory = path[:depth]
            name = path[depth]
            if directory in self.names_by_directory:  # Then so are all above it.
                self.names_by_directory[directory].add(name)
                return
            self.names_by_directory[directory] = {name}
            if directory:
                self.cache_weight += 1
