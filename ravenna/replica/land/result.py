"""What becomes of one landing, and how git is told."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.refnames import BRANCHES
from ravenna.git.trees import PATH_BYTES_MAX

COMMITTED, FAST_FORWARD, REBASED, MERGED = "committed", "fast_forward", "rebased", "merged"
UNCHANGED, CONFLICT, REPEATED = "unchanged", "conflict", "repeated"

_HOW = {FAST_FORWARD: "fast-forward", REBASED: "rebased", MERGED: "merged"}


class Conflict(Exception):
    def __init__(self, paths: Sequence[bytes]) -> None:
        self.paths = paths


class Refused(FailedPrecondition):
    """The commits merge, but the result would not be what their author meant."""


class LandingResult(NamedTuple):
    outcome: str
    commit: bytes = b""  # where the branch then was
    conflicts: Sequence[bytes] = ()
    version: int = 0

    def words(self, branch: bytes) -> list[str]:
        name = show(branch.removeprefix(BRANCHES))
        if self.outcome == CONFLICT:
            lines = [f"conflict: {show(path, PATH_BYTES_MAX)}" for path in self.conflicts]
            return [f"Nothing landed: the commits conflict with {name}", *lines]
        if self.outcome in _HOW:
            return [f"Landed on {name} as {self.commit.hex()} ({_HOW[self.outcome]})"]
        return [f"Nothing to land: the change is already on {name}, at {self.commit.hex()}"]
