"""Run one branch's merge queue on one replica, a step at a time."""

from itertools import islice

from ravenna.refcas.interface import Catalog
from ravenna.replica.land.lander import Lander, LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.merge_queue import planner, steps
from ravenna.replica.land.merge_queue.building import build_entries
from ravenna.replica.land.merge_queue.revocations import Revocations
from ravenna.replica.land.merge_queue.steps import QueueSnapshot
from ravenna.replica.land.merge_queue.writing import commit_writes
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import QueueWrite


class QueueDriver:
    """Takes the steps of one branch's queue. It keeps only caches, so a new one can take over at any time."""

    def __init__(self, branch: bytes, catalog: Catalog, resources: LandingResources) -> None:
        self._branch = branch
        self._resources = resources
        self._runtime = resources.runtime
        self._revocations = Revocations(catalog)
        self._mainline = Mainline(resources.runtime.limits)  # It follows the top of the chain.

    async def step(self, repository: Repository) -> bool:
        """Do the next thing that the repository's state calls for. Returns False if there is nothing.

        A step that has lost a race counts too, since the state has changed. Refresh it before each step.
        """
        snapshot = QueueSnapshot.of(repository.state, self._branch, self._runtime.now_ms())
        # This comes before every step, so that nothing lands for a token that is known to be revoked.
        revoked = await self._revocations.revoked_entries(snapshot.queue.entries.values())
        if revoked:
            some = revoked[: self._runtime.limits.landing.landing_batch_max]
            await self._commit(steps.cancel(snapshot, some, "its token has been revoked"), repository)
            return True

        match planner.plan(snapshot.queue, snapshot.chain, snapshot.gate):
            case planner.Land(length):
                await self._commit(steps.land(snapshot, length), repository)
            case planner.Refuse(trial):
                await self._commit(steps.refuse(snapshot, trial), repository)
            case planner.Retry(trial):
                await self._commit(steps.retry(snapshot, trial), repository)
            case planner.Publish() as action:
                await self._publish(snapshot, action, repository)
            case None:
                return False
        return True

    async def _publish(
        self, snapshot: QueueSnapshot, action: planner.Publish, repository: Repository
    ) -> None:
        kept = snapshot.chain.builds[: action.kept_length]
        top = kept[-1].commit if kept else snapshot.tip
        unbuilt = islice(snapshot.queue.entries.values(), len(kept), max([len(kept), *action.lengths]))
        lander = Lander(repository, self._mainline, self._resources)
        is_committed = False
        try:
            builds = await build_entries(unbuilt, top, lander, self._runtime.limits)
            pack = await lander.pack() if lander.objects.created else None
            is_committed = await self._commit(steps.publish(snapshot, action, builds), repository, pack)
        finally:
            if not is_committed:
                self._mainline.reset()  # It may know commits that were never stored.

    async def _commit(self, write: QueueWrite, repository: Repository, pack: bytes | None = None) -> bool:
        [version] = await commit_writes([write], repository, self._resources.pipeline, pack)
        if version:
            metrics = self._runtime.metrics
            metrics.candidates.inc(len(write.change.candidates))
            for result in write.change.results:
                metrics.landings.labels(result.ending.outcome).inc()
        return bool(version)
