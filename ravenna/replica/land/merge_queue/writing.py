"""Commit the transactions of a merge queue."""

from collections.abc import Sequence

from ravenna.access import ADMIN
from ravenna.errors import FailedPrecondition, Unavailable, show
from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import QueueWrite, WriteRequest

# After these, the plan was out of date. RULE is for a check that has been set back since.
_LOST_RACE = (pb.Outcome.MOVED, pb.Outcome.REPEATED, pb.Outcome.RULE)


async def commit_writes(
    writes: Sequence[QueueWrite], repository: Repository, pipeline: Pipeline, pack: bytes | None = None
) -> list[int]:
    """Return the version that each write has taken, or zero for one that has lost a race.

    They go through the write pipeline, which sees to it that the commits of their refs are stored.
    """
    request = WriteRequest(
        caller=ADMIN,  # Whoever asked for a write has had their rights checked.
        name=repository.state.header.name,
        format=repository.format,
        commands=[Command(name, b"", new) for write in writes for name, _, new in write.commands if new],
        atomic=True,
        pack=pack,
        provenance=writes[0].provenance,
        queue_writes=writes,
    )
    result = await pipeline.write(request, repository)
    result.raise_refusal()
    for outcome in result.outcomes:
        if outcome.refusal == pb.Outcome.NAME_CLASH:
            raise FailedPrecondition(f"the queue cannot publish {show(outcome.ref)}: {outcome.reason}")
        if outcome.refusal and outcome.refusal not in _LOST_RACE:
            raise Unavailable(outcome.reason)
    return [0 if outcome.refusal else outcome.version for outcome in result.outcomes]
