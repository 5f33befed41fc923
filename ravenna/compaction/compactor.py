"""A worker's own round: ask Ref-CAS which repositories need something, and do it."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ravenna.compaction import collect, expiry, lfs, merge, plan, sweep
from ravenna.compaction.accelerators import accelerate_all
from ravenna.compaction.leases import WHOLE, leased
from ravenna.compaction.plan import NEVER, Segment
from ravenna.compaction.target import JobResources, MaintainedRepository
from ravenna.errors import Aborted, RavennaError
from ravenna.packs.stored import DamagedPack, weight
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog
from ravenna.refcas.interface import Due

log = logging.getLogger(__name__)

_LOOK, _VISIT = "look", "visit"
_SMALL, _LARGE, _LARGEST = "small", "large", "largest"  # kinds of merge
_FAILURES_BACKOFF_MAX = 120
_NEAR_MS = 60_000


@dataclass
class _Open:
    """What a worker remembers of a repository. Forgetting it costs only time."""

    target: MaintainedRepository
    used_ms: int = 0
    jobs: set[str] = field(default_factory=set)
    merging: set[str] = field(default_factory=set)  # pack names
    damaged: dict[str, float] = field(default_factory=dict)  # pack names, and when to try them again
    not_before_ms: dict[str, float] = field(default_factory=dict)  # for the jobs that failed
    failures: int = 0
    listed_ms: float = -NEVER  # when its blobs were last listed
    orphans_used_ms: float = NEVER  # the oldest last use of an orphaned LFS object, as of that listing


class Compactor:
    def __init__(self, tools: JobResources) -> None:
        self._tools = tools
        self._runtime = tools.runtime
        self._limits = tools.runtime.limits
        self._open: dict[str, _Open] = {}
        # Separate, so that a large job never holds up the merges that keep pace with pushes.
        self._free = {
            _SMALL: self._limits.merge.merges_max,
            _LARGE: 1,
            _LARGEST: 1,
            WHOLE: 1,
            _VISIT: self._limits.compactor.visits_max,
            _LOOK: self._limits.node.repositories_open_max,
        }

    async def poll(self) -> None:
        """Start the jobs that are due. They run on as the runtime's tasks."""
        busy, due = await self._tools.refcas.find_work()
        for repository_id in busy:
            repository = self._repository(repository_id)
            self._start(repository, _LOOK, _LOOK, partial(self._start_merges, repository))
        visits: defaultdict[str, list[Due]] = defaultdict(list)
        for visit in due:
            visits[visit.repository_id].append(visit)
        for repository_id, tickets in visits.items():
            if self._free[_VISIT]:
                repository = self._repository(repository_id)
                self._start(repository, _VISIT, _VISIT, partial(self._visit, repository, tickets))
        idle_ms = self._runtime.now_ms() - self._limits.node.repository_idle_seconds * 1000
        excess = len(self._open) - self._limits.node.repositories_open_max
        for at, (repository_id, repository) in enumerate(list(self._open.items())):
            if not repository.jobs and (
                at < excess or (repository.used_ms < idle_ms and not repository.failures)
            ):
                del self._open[repository_id]

    def _repository(self, repository_id: str) -> _Open:
        repository = self._open.pop(repository_id, None) or _Open(
            MaintainedRepository(repository_id, self._tools)
        )
        repository.used_ms, self._open[repository_id] = self._runtime.now_ms(), repository
        return repository

    def _start(self, repository: _Open, job: str, slot: str, work: Callable[[], Awaitable[object]]) -> bool:
        if job in repository.jobs or not self._free[slot]:
            return False
        if repository.not_before_ms.get(job, 0) > self._runtime.now_ms():
            return False

        async def run() -> None:
            try:
                await work()
            except Aborted:  # It lost a race, and the next look will show what is left.
                pass
            except Exception as error:
                await self._failed(repository, job, error)
            finally:
                repository.jobs.remove(job)
                self._free[slot] += 1

        repository.jobs.add(job)
        self._free[slot] -= 1
        self._runtime.tasks.spawn(run())
        return True

    async def _failed(self, repository: _Open, job: str, error: Exception) -> None:
        target, metrics, now_ms = repository.target, self._runtime.metrics, self._runtime.now_ms()
        if isinstance(error, DamagedPack):
            with suppress(RavennaError):
                await target.refresh()
            if error.name not in target.state.packs:  # It was replaced under the job.
                return
            metrics.damaged_packs.inc()
            repository.damaged[error.name] = now_ms + self._limits.collection.abandoned_upload_seconds * 1000
        metrics.of_workers["failures"].inc()
        details = {
            "repository": target.state.header.name,
            "repository_id": target.id,
            "job": job,
            "cause": str(error),
        }
        log.error(
            "compaction failed", extra=details, exc_info=None if isinstance(error, RavennaError) else error
        )
        repository.failures += 1
        if job == WHOLE:
            backoff = min(2**repository.failures, _FAILURES_BACKOFF_MAX)
            repository.not_before_ms[job] = (
                now_ms + backoff * self._limits.compactor.work_retry_seconds * 1000
            )
        elif not isinstance(error, DamagedPack):  # Merges go on around a damaged pack.
            repository.not_before_ms[job] = now_ms + self._limits.compactor.lease_seconds * 1000

    async def _start_merges(self, repository: _Open) -> float:
        """Returns when the next is due."""
        target, due_ms = repository.target, NEVER
        await target.refresh()
        now_ms = self._runtime.now_ms()
        if target.state.header.deleted_ms:
            return NEVER
        repository.damaged = {name: until for name, until in repository.damaged.items() if until > now_ms}
        for record in target.state.header.merges:  # Its own worker gets the time of a lease.
            listed_ms = target.state.packs[record.outputs[0]].created_ms
            abandoned = listed_ms + self._limits.compactor.lease_seconds * 1000 <= now_ms
            if abandoned and repository.damaged.keys().isdisjoint(record.outputs):
                self._start(repository, record.outputs[0], _SMALL, partial(merge.resume, target, record))
            due_ms = 0
        for segment in plan.segments(
            target.state, self._limits, repository.merging | repository.damaged.keys()
        ):
            due_ms = min(due_ms, segment.due_ms)
            slot = _SMALL if target.fit_in_memory(segment.packs) else _LARGE
            if sum(map(weight, segment.packs)) >= self._limits.merge.pack_size_limit_bytes:
                slot = _LARGEST
            work = partial(self._merge, repository, segment)
            if segment.due_ms <= now_ms and self._start(repository, min(segment.leases), slot, work):
                repository.merging.update(pack.name for pack in segment.packs)
        return due_ms

    async def _merge(self, repository: _Open, segment: Segment) -> None:
        try:
            await merge.merge(repository.target, segment)
        finally:
            repository.merging.difference_update(pack.name for pack in segment.packs)

    async def _visit(self, repository: _Open, tickets: list[Due]) -> None:
        """Whatever fails, the next visit is set before this one is cleared."""
        now_ms = await repository.target.agreed_time_ms()
        due_ms = 0.0
        try:
            due_ms = await self._tend(repository, now_ms)
        finally:
            await self._tools.refcas.schedule(
                repository.target.id, self._next_visit_ms(due_ms, now_ms), tickets
            )

    def _next_visit_ms(self, due_ms: float, now_ms: int) -> int | None:
        if due_ms == NEVER:
            return None
        wait_ms = due_ms - now_ms if due_ms > now_ms else self._limits.compactor.work_retry_seconds * 1000
        # A visit comes late by up to a quarter of its distance, so approach a far deadline in steps.
        return now_ms + int(wait_ms if wait_ms < _NEAR_MS else wait_ms * 3 / 4)

    async def _tend(self, repository: _Open, now_ms: int) -> float:
        """Returns when the repository next needs something."""
        target, limits = repository.target, self._limits
        due = [await self._start_merges(repository)]
        state = target.state
        # With no log, the visit is the one that a push asked for before it failed to create the repository.
        if not state.version or plan.purge_due_ms(state) <= now_ms:
            # Fenced, if it has been put back meanwhile.
            await target.change(pb.Transaction(purge=pb.Empty()), [], state.header.settings_version)
        if (header := target.state.header).purged:
            await catalog.forget_deleted(self._tools.refcas, catalog.Deleted.of(header))
        if header.deleted_ms and not header.purged:
            return plan.purge_due_ms(target.state)
        listing_due_ms = repository.listed_ms + limits.collection.sweep_listing_seconds * 1000
        if not header.purged:
            due.append(await expiry.expire(target, now_ms))
            if listing_due_ms <= now_ms:
                repository.orphans_used_ms = await lfs.oldest_use_ms(target)
            due.append(self._whole_due_ms(repository))
            if due[-1] <= now_ms:
                self._start(repository, WHOLE, WHOLE, partial(self._work_on_whole, repository))
            await sweep.sweep_unlisted(target, limits.collection.sweep_grace_seconds)
            due += [
                time_ms + limits.collection.sweep_grace_seconds * 1000
                for time_ms in target.state.unlisted.values()
            ]
        if header.purged or listing_due_ms <= now_ms:
            listing_due_ms, repository.listed_ms = (
                await sweep.sweep_rest(target, limits.collection.sweep_grace_seconds),
                now_ms,
            )
        return min([*due, listing_due_ms])

    def _whole_due_ms(self, repository: _Open) -> float:
        state = repository.target.state
        return min(
            plan.collection_due_ms(state, self._limits),
            plan.accelerators_due_ms(state, self._limits),
            plan.lfs_due_ms(state, repository.orphans_used_ms, self._limits),
        )

    async def _work_on_whole(self, repository: _Open) -> None:
        target = repository.target
        async with leased(target, [WHOLE]):
            await collect.take_over(target)
            now_ms = await target.agreed_time_ms()
            if plan.collection_due_ms(target.state, self._limits) <= now_ms:
                await collect.collect(target, if_worthwhile=True)
            elif plan.accelerators_due_ms(target.state, self._limits) <= now_ms and not repository.merging:
                with suppress(Aborted):  # Pushes have come, and must not keep LFS objects from their turn.
                    await accelerate_all(target)
            if plan.lfs_due_ms(target.state, await lfs.oldest_use_ms(target), self._limits) <= now_ms:
                await lfs.erase_orphans(target, now_ms, None, self._limits.lfs.lfs_grace_seconds)
            repository.orphans_used_ms = await lfs.oldest_use_ms(target)
        repository.failures = 0


async def work_for_ever(tools: JobResources) -> None:
    await tools.runtime.every(
        tools.runtime.limits.compactor.work_poll_seconds, "compaction", Compactor(tools).poll
    )
