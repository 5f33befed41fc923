"""What a revert is to take back. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb


class RevertTarget(NamedTuple):
    """One change of a branch: the difference between two commits. One new commit takes it back."""

    before: bytes  # an ancestor of `after`; empty if that is a root commit
    after: bytes
    is_landing: bool = False  # It is a move of the branch. Otherwise `before` is a parent of `after`.


class PendingRevert(NamedTuple):
    """Reverts that land together or not at all. Their commits are made once the tip is known."""

    targets: Sequence[RevertTarget]  # newest first
    message: bytes = b""  # in place of each commit's subject
    # A commit that is known to have all targets in its history. While the branch has it, they need no check.
    checked_tip: bytes = b""
    # Leave out a target whose revert stands, even if another commit has made the same change since.
    only_once: bool = False

    @classmethod
    def from_record(cls, record: pb.Revert) -> "PendingRevert":
        """Read what a merge queue's entry has kept."""
        targets = [RevertTarget(one.before, one.after, one.is_landing) for one in record.targets]
        return cls(targets, record.message, record.checked_tip, record.only_once)

    def to_record(self) -> pb.Revert:
        """Describe it for a merge queue's entry."""
        return pb.Revert(
            targets=[pb.Revert.Target(**target._asdict()) for target in self.targets],
            message=self.message,
            checked_tip=self.checked_tip,
            only_once=self.only_once,
        )
