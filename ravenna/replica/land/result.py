"""What becomes of one landing, and how git is told."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.refnames import BRANCHES
from ravenna.git.trees import PATH_BYTES_MAX, TreeEntry
from ravenna.proto import records_pb2 as pb
from ravenna.proto.conflict_text import detail_lines
from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.proto.spelling import to_text

# The outcomes. The API and the metrics show these words.
COMMITTED = "committed"  # A commit of the API needed no rebase.
FAST_FORWARD = "fast_forward"  # The commits descend from the tip.
REBASED = "rebased"  # The branch has new commits that make the same changes.
MERGED = "merged"  # A merge commit joins the commits to the branch.
SQUASHED = "squashed"  # The branch has one new commit that makes all of their changes.
REVERTED = "reverted"  # The branch has new commits that undo some of its earlier ones.
UNCHANGED = "unchanged"  # The branch has all of the change already.
CONFLICT = "conflict"  # Nothing has landed.
REPEATED = "repeated"  # An earlier request had the same idempotency key.
# These are only of a branch that requires checks.
QUEUED = "queued"  # It waits in the merge queue.
REFUSED = "refused"  # A check has failed or timed out, or it could not be applied when its turn came.
CANCELLED = "cancelled"  # It was taken out of the merge queue.

# Some kinds of conflict. The others are git's words, such as "modify/delete".
CONTENT = "content"
BINARY = "binary"  # The file is not merged by lines, for its content or its attributes.
ON_REVERTED_WORK = "reverted"  # The change was made on its author's own work, which has been reverted.

_PUSH_DETAILS_MAX = 5  # files whose details a push shows
_HOW_LANDED = {
    SQUASHED: "squashed",
    COMMITTED: "committed",
    FAST_FORWARD: "fast-forward",
    REBASED: "rebased",
    MERGED: "merged",
    REVERTED: "revert",
}


class ConflictingFile(NamedTuple):
    """One path that cannot be merged. A version is None where that side has no such file."""

    path: bytes
    kind: str
    base: TreeEntry | None = None
    ours: TreeEntry | None = None
    theirs: TreeEntry | None = None
    other_paths: Sequence[bytes] = ()  # that are part of the same conflict, as after a rename
    unstored: Sequence[bytes] = ()  # the content of those versions that are only in the landing's memory

    @property
    def entries(self) -> tuple[TreeEntry | None, ...]:
        """The base's version, ours and theirs."""
        return self.base, self.ours, self.theirs


class Conflict(Exception):
    """The change does not merge with the branch at these paths. The batch turns this into a result."""

    def __init__(self, paths: Sequence[bytes], files: Sequence[ConflictingFile] = ()) -> None:
        self.paths = paths
        self.files = files or [ConflictingFile(path, CONTENT) for path in paths]

    @classmethod
    def of(cls, files: Sequence[ConflictingFile]) -> "Conflict":
        """Return the conflict of these files."""
        return cls([file.path for file in files], files)


class Refused(FailedPrecondition):
    """The commits merge, but the result would not be what their author meant."""


class LandingResult(NamedTuple):
    """The outcome of a landing, or of a commit that was made through the API."""

    outcome: str
    commit: bytes = b""  # where the branch was afterwards; empty for a conflict
    conflicts: Sequence[bytes] = ()  # paths
    version: int = 0  # of the repository afterwards; zero until the result is committed
    picked: Sequence[tuple[bytes, bytes]] = ()  # each commit that was left out, and its cherry-pick
    entry_id: int = 0  # in a merge queue
    # A conflict leaves its queue with the next three, from which `conflicts/` works out the details.
    conflicting_files: Sequence[ConflictingFile] = ()
    against: bytes = b""  # the tip whose history has the other side
    is_against_theirs: bool = False  # That tip is the source of a merge, and not the branch's.
    details: Sequence[FileConflict] = ()

    @classmethod
    def repeat_of(cls, first_try: pb.IdempotencyKey) -> "LandingResult":
        """Return the result for a request whose first try, with the same idempotency key, was committed."""
        if not first_try.oid:
            return cls(QUEUED, version=first_try.version, entry_id=first_try.version)
        return cls(REPEATED, first_try.oid, version=first_try.version)

    def push_messages(self, branch: bytes) -> list[str]:
        """Return the lines that `git push` shows its user."""
        name = show(branch.removeprefix(BRANCHES))
        if self.outcome == CONFLICT:
            lines = []
            details = {detail.path: detail for detail in self.details[:_PUSH_DETAILS_MAX]}
            for path in self.conflicts:
                lines.append(f"conflict: {show(path, PATH_BYTES_MAX)}")
                if to_text(path) in details:
                    lines += detail_lines(details[to_text(path)])
            return [f"Nothing landed: the commits conflict with {name}", *lines]
        lines = [
            f"Left out {short_oid(original)}, which {name} has as {short_oid(pick)}"
            for original, pick in self.picked
        ]
        if self.outcome in _HOW_LANDED:
            return [*lines, f"Landed on {name} as {self.commit.hex()} ({_HOW_LANDED[self.outcome]})"]
        return [*lines, f"Nothing to land: the change is already on {name}, at {self.commit.hex()}"]


def short_oid(oid: bytes) -> str:
    """Abbreviate an oid for a message."""
    return oid.hex()[:12]
