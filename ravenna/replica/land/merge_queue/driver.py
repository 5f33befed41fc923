"""Run one branch's merge queue on one replica, a step at a time."""

from itertools import islice

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.refcas.interface import Catalog
from ravenna.replica.land.lander import Lander, LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.merge_queue import planner, steps
from ravenna.replica.land.merge_queue.building import build_entries, refused_build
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
        self._suspects: set[int] = set()  # entries whose builds were refused together, and now go one by one

    async def step(self, repository: Repository) -> bool:
        """Do the next thing that the repository's state calls for. Returns False if there is nothing.

        A step that has lost a race counts too, since the state has changed. Refresh it before each step.
        """
        snapshot = QueueSnapshot.of(repository.state, self._branch, self._runtime.now_ms())
        action = planner.plan(snapshot.queue, snapshot.chain, snapshot.gate)
        obstacle = ""
        if isinstance(action, planner.Land):  # Before any await, while the state is the snapshot's.
            obstacle = steps.obstacle(repository.state, snapshot, action.length)

        # This comes before every step, so that nothing lands for a token that is known to be revoked.
        revoked = await self._revocations.revoked_entries(snapshot.queue)
        if revoked:
            some = revoked[: self._runtime.limits.landing.landing_batch_max]
            reason = "its token has been revoked, or has expired"
            await self._commit(steps.cancel(snapshot, some, reason), repository)
            return True

        match action:
            case planner.Land(length) if obstacle:
                await self._commit(steps.give_up(snapshot, length, obstacle), repository)
            case planner.Land(length):
                await self._commit(steps.land(snapshot, length), repository)
            case planner.Refuse(trial):
                await self._commit(steps.refuse(snapshot, trial), repository)
            case planner.Retry(trial):
                await self._commit(steps.retry(snapshot, trial), repository)
            case planner.Publish():
                await self._publish(snapshot, action, repository)
            case None:
                return False
        return True

    async def _publish(
        self, snapshot: QueueSnapshot, action: planner.Publish, repository: Repository
    ) -> None:
        kept = snapshot.chain.builds[: action.kept_length]
        top = kept[-1].commit if kept else snapshot.tip
        unbuilt = list(islice(snapshot.queue.entries.values(), len(kept), max([len(kept), *action.lengths])))
        self._suspects = {entry_id for entry_id in self._suspects if entry_id in snapshot.queue.entries}
        if unbuilt and unbuilt[0].id in self._suspects:
            del unbuilt[1:]
        lander = Lander(repository, self._mainline, self._resources, self._branch)
        builds = []
        is_committed = False
        try:
            builds = await build_entries(unbuilt, top, lander, self._runtime.limits)
            pack = await lander.pack() if lander.objects.created else None
            is_committed = await self._commit(steps.publish(snapshot, action, builds), repository, pack)
        except (InvalidArgument, LimitExceeded) as error:
            # The objects of some build may not be stored. That entry must not hold up the queue for ever.
            if not builds:
                raise
            if len(builds) > 1:
                self._suspects = {build.entry_id for build in builds}
            else:
                refused = refused_build(builds[0].entry_id, top, error)
                await self._commit(steps.publish(snapshot, action, [refused]), repository)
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
