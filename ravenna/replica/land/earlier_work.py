"""An agent's earlier work: its commits that the branch has only as rebased copies, and what they changed."""

from collections import OrderedDict
from dataclasses import dataclass, field

from ravenna.git.trees import Path, TreeEntry
from ravenna.replica.graph.tree_changes import ChangedFile

_CHANGES_OF_A_FILE_MAX = 16  # Older ones are remembered as one.


@dataclass(slots=True)
class EarlierCommit:
    """One commit of that work."""

    oid: bytes
    is_verified: bool = False  # Its change has been seen on the branch, at a copy.


@dataclass(slots=True)
class EarlierFile:
    """What that work did to one file, oldest first, and what is known of the file's fate on the branch."""

    changes: list[tuple[EarlierCommit, ChangedFile]] = field(default_factory=list)
    # The versions on the branch and in the landing with which it last passed the audit.
    passed: tuple[TreeEntry | None, TreeEntry | None] | None = None
    # Where the branch has moved it. Empty if the branch has deleted it, and None if no one has looked.
    moved_to: Path | None = None
    rewritten: frozenset[bytes] = frozenset()  # commits whose lines others have replaced


class EarlierWork:
    """A run of commits with one parent each, from where it leaves the branch's own history."""

    def __init__(self, fork: bytes) -> None:
        self.fork = fork
        self.last = fork
        self.files: dict[Path, EarlierFile] = {}
        self.names: dict[Path, set[bytes]] = {}  # in each folder, those that lead to these files
        self.size = 1  # the changes and the folders that it holds, and itself

    def append(self, oid: bytes, changes: list[ChangedFile]) -> None:
        commit = EarlierCommit(oid)
        self.last = oid
        for change in changes:
            if change.path not in self.files:
                self._add_names(change.path)
            file = self.files.setdefault(change.path, EarlierFile())
            file.passed = None
            file.changes.append((commit, change))
            self.size += 1
            if len(file.changes) > _CHANGES_OF_A_FILE_MAX:
                (dropped, oldest), (second_commit, second) = file.changes[:2]
                file.changes[:2] = [(second_commit, second._replace(before=oldest.before))]
                file.rewritten -= {dropped.oid}
                self.size -= 1

    def _add_names(self, path: Path) -> None:
        for depth in reversed(range(len(path))):
            is_known = path[:depth] in self.names
            self.names.setdefault(path[:depth], set()).add(path[depth])
            if is_known:
                return
            self.size += bool(depth)


class EarlierWorkCache:
    """By its last commit, so that an agent's thousandth landing without a fetch costs what its second did."""

    def __init__(self, size_max: int) -> None:
        self._works: OrderedDict[bytes, EarlierWork] = OrderedDict()
        self._size = 0
        self._size_max = size_max

    def __contains__(self, oid: bytes) -> bool:
        return oid in self._works

    def take(self, oid: bytes) -> EarlierWork | None:
        """It leaves the cache, since the caller will extend it."""
        work = self._works.pop(oid, None)
        if work:
            self._size -= work.size
        return work

    def put(self, oid: bytes, work: EarlierWork) -> None:
        self.take(oid)
        self._works[oid] = work
        self._size += work.size
        while self._size > self._size_max:
            self.take(next(iter(self._works)))
