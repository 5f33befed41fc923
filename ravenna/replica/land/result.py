"""What becomes of one landing, and how git is told."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.refnames import BRANCHES
from ravenna.git.trees import PATH_BYTES_MAX
from ravenna.proto import records_pb2 as pb

# The outcomes. The API and the metrics show these words.
COMMITTED = "committed"  # A commit of the API needed no rebase.
FAST_FORWARD = "fast_forward"  # The commits descend from the tip.
REBASED = "rebased"  # The branch has new commits that make the same changes.
MERGED = "merged"  # A merge commit joins the commits to the branch.
UNCHANGED = "unchanged"  # The branch has all of the change already.
CONFLICT = "conflict"  # Nothing has landed.
REPEATED = "repeated"  # An earlier request had the same idempotency key.
# These are only of a branch that requires checks.
QUEUED = "queued"  # It waits in the merge queue.
REFUSED = "refused"  # A check has failed or timed out, or it could not be applied when its turn came.
CANCELLED = "cancelled"  # It was taken out of the merge queue.

_HOW_LANDED = {COMMITTED: "committed", FAST_FORWARD: "fast-forward", REBASED: "rebased", MERGED: "merged"}


class Conflict(Exception):
    """The change does not merge with the branch at these paths. The batch turns this into a result."""

    def __init__(self, paths: Sequence[bytes]) -> None:
        self.paths = paths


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
            lines = [f"conflict: {show(path, PATH_BYTES_MAX)}" for path in self.conflicts]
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
