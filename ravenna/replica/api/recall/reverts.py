"""Preview or land a recall's reverts on one branch, each as a landing of its own.

So one that conflicts, or fails its checks, does not hold up the others. On a gated branch they wait in the
merge queue together, as far as they do not depend on each other.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from ravenna.errors import DeadlineExceeded, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.replica.api.recall.plan import Step
from ravenna.replica.land.lander import Landing, LandingResources
from ravenna.replica.land.merge_queue.progress import as_landing_result
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import QUEUED, LandingResult
from ravenna.replica.land.reverting.preview import preview_reverts
from ravenna.replica.land.reverting.targets import PendingRevert, RevertTarget
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import Provenance

Outcome = LandingResult | RavennaError


class BranchReverts:
    """The reverts on one branch, which the plan found at `tip`. Steps are given newest first."""

    def __init__(
        self,
        repository: Repository,
        branch: bytes,
        tip: bytes,
        origin: pb.Origin,
        *,
        queues: LandingQueues,
        merge_queues: MergeQueues,
        resources: LandingResources,
    ) -> None:
        self._repository = repository
        self._branch = branch
        self._tip = tip
        self._origin = origin
        self._queues = queues
        self._merge_queues = merge_queues
        self._resources = resources

    async def preview(self, steps: Sequence[Step]) -> list[tuple[Step, Outcome]]:
        """Return what each step would come to, short of its checks."""
        pending = [self._pending(step) for step in steps]
        outcomes = await preview_reverts(self._repository, self._tip, pending, self._origin, self._resources)
        return list(zip(steps, outcomes, strict=True))

    async def land(self, steps: Sequence[Step]) -> AsyncGenerator[tuple[Step, Outcome], None]:
        """Yield what each step has come to. That is `QUEUED` if the merge queue has taken too long."""
        waiting: list[tuple[Step, LandingResult]] = []
        for index, step in enumerate(steps):
            outcome = await self._submit(step)
            if waiting and not _is_queued(outcome):
                # It was tried on a branch that lacks the queued reverts, and may depend on them.
                is_stuck = False
                async for ended in self._wait_for(waiting):
                    is_stuck |= _is_queued(ended[1])
                    yield ended
                waiting = []
                if is_stuck:
                    for later in steps[index:]:
                        yield later, LandingResult(QUEUED)
                    return
                outcome = await self._submit(step)
            if isinstance(outcome, LandingResult) and outcome.outcome == QUEUED:
                waiting.append((step, outcome))
            else:
                yield step, outcome
        async for ended in self._wait_for(waiting):
            yield ended

    def _pending(self, step: Step) -> PendingRevert:
        target = RevertTarget(step.before, step.after, is_landing=True)
        return PendingRevert([target], checked_tip=self._tip, only_once=True)

    async def _submit(self, step: Step) -> Outcome:
        state = self._repository.state
        for entry in state.queues.of(self._branch).entries.values():
            if entry.origin.recall_reverts == step.after:  # An earlier run has queued it.
                return LandingResult(QUEUED, entry_id=entry.id)
        origin = copy_message(self._origin)
        origin.recall_reverts = step.after
        landing = Landing(self._pending(step), None, Provenance(origin), state.header.name)
        try:
            return await self._queues.land(self._repository, self._branch, landing)
        except RavennaError as error:
            return error

    async def _wait_for(
        self, waiting: Sequence[tuple[Step, LandingResult]]
    ) -> AsyncGenerator[tuple[Step, Outcome], None]:
        seconds_max = self._resources.runtime.limits.queue.entry_call_wait_seconds
        for step, queued in waiting:
            outcome: Outcome = queued
            try:
                following = self._merge_queues.follow(self._repository, queued.entry_id, seconds_max)
                async with aclosing(following) as updates:
                    async for update in updates:
                        if isinstance(update, pb.QueueResult):
                            outcome = as_landing_result(update)
            except DeadlineExceeded:
                seconds_max = 0  # Those behind it are only looked at.
            yield step, outcome


def _is_queued(outcome: Outcome) -> bool:
    return isinstance(outcome, LandingResult) and outcome.outcome == QUEUED
