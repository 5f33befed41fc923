"""The loop of a compactor process: ask Ref-CAS which repositories need something, and start those jobs.

Ref-CAS names repositories for two reasons:

- They are *busy*, which means that they are gaining packs. The compactor starts the merges that are due.
- Their *scheduled job* has come due, in a schedule that the catalog keeps. The compactor then checks all that
  can be due: merges, expiry, a collection, accelerators, LFS erasure, the sweep and destruction. It ends by
  scheduling the next such job.

Each job is a task, and takes a slot of some pool. A repository that finds no free slot waits in that pool's
line, and gets a slot as soon as one is free, so the rate of jobs does not depend on the rate of polls. The
lines are only for speed: what is due follows from the repository's state (`plan.py`), so a later poll finds
it again.
"""

import enum
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ravenna.compaction import collect, expiry, indexing, lfs, log_summary, merge, plan, purge, sweep
from ravenna.compaction.accelerators import accelerate_all
from ravenna.compaction.leases import WHOLE_REPOSITORY, leased
from ravenna.compaction.plan import NEVER, Segment
from ravenna.compaction.repository import JobResources, MaintainedRepository
from ravenna.errors import Aborted, RavennaError
from ravenna.packs.store.stored import DamagedPack
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog
from ravenna.refcas.interface import ScheduledJob
from ravenna.runtime import raise_if_cancelled

log = logging.getLogger(__name__)

# The names of jobs, as the log shows them. `WHOLE_REPOSITORY` is one too, and a merge is named after its
# lease.
_START_MERGES_JOB = "look"
_SCHEDULED_JOB = "visit"
_INDEX_JOB = "index"
_SUMMARY_JOB = "summary"

_BACKOFF_FACTOR_MAX = 120
_NEAR_DEADLINE_MS = 60_000


class _Pool(enum.Enum):
    """The pools of slots. They are separate, so that no large job holds up the merges that keep pace."""

    START_MERGES = enum.auto()
    SCHEDULED_JOBS = enum.auto()
    SMALL_MERGES = enum.auto()  # those that fit in memory
    LARGE_MERGES = enum.auto()
    LARGEST_MERGES = enum.auto()  # those that reach the size limit of a pack
    WHOLE_REPOSITORY = enum.auto()
    INDEXING = enum.auto()
    SUMMARIES = enum.auto()


@dataclass
class _OpenRepository:
    """What a compactor remembers of a repository. Forgetting it costs only time."""

    repository: MaintainedRepository
    last_used_ms: int = 0
    running_jobs: set[str] = field(default_factory=set)
    merging_packs: set[str] = field(default_factory=set)
    damaged_packs: dict[str, float] = field(default_factory=dict)  # when to try each again, in ms
    retry_at_ms: dict[str, float] = field(default_factory=dict)  # for the jobs that have failed
    failures: int = 0  # since the last job on the whole repository succeeded
    blobs_listed_ms: float = -NEVER  # when the sweep last listed its blobs
    oldest_orphan_use_ms: float = NEVER  # the oldest last use of an orphaned LFS object, as last read


async def run_compactor(resources: JobResources) -> None:
    """Be a compactor until cancelled."""
    runtime = resources.runtime
    await runtime.every(runtime.limits.compactor.work_poll_seconds, "compaction", Compactor(resources).poll)


class Compactor:
    """Starts the jobs that are due in any repository, as far as it has slots for them."""

    def __init__(self, resources: JobResources) -> None:
        self._resources = resources
        self._runtime = resources.runtime
        self._limits = resources.runtime.limits
        # By id, least recently used first. It is no `LruCache`, because one with running jobs must stay.
        self._open: dict[str, _OpenRepository] = {}
        self._free_slots = {
            _Pool.START_MERGES: self._limits.node.repositories_open_max,
            _Pool.SCHEDULED_JOBS: self._limits.compactor.scheduled_jobs_max,
            _Pool.SMALL_MERGES: self._limits.merge.merges_max,
            _Pool.LARGE_MERGES: 1,
            _Pool.LARGEST_MERGES: 1,
            _Pool.WHOLE_REPOSITORY: 1,
            _Pool.INDEXING: 2,
            _Pool.SUMMARIES: 1,
        }
        # For each pool, by repository id and oldest first: what to call when a slot is free. A line is no
        # longer than the open repositories, or than one poll's scheduled jobs.
        self._waiting: dict[_Pool, dict[str, Callable[[], object]]] = {pool: {} for pool in _Pool}

    async def poll(self) -> None:
        """Ask Ref-CAS for work, and start the jobs that are due. They run on as the runtime's tasks."""
        busy_ids, due_entries = await self._resources.refcas.find_work()
        for repository_id in busy_ids:
            opened = self._open_repository(repository_id)
            self._start(opened, _START_MERGES_JOB, _Pool.START_MERGES, partial(self._start_merges, opened))

        # One job serves all of a repository's entries in the schedule.
        entries_by_repository: defaultdict[str, list[ScheduledJob]] = defaultdict(list)
        for entry in due_entries:
            entries_by_repository[entry.repository_id].append(entry)
        # A job that is running has yet to clear its entries.
        running_ids = {key for key, opened in self._open.items() if _SCHEDULED_JOB in opened.running_jobs}
        due_ids = [due_id for due_id in entries_by_repository if due_id not in running_ids]
        self._runtime.randomness.shuffle(due_ids)  # Every compactor is told of the same ones.
        self._waiting[_Pool.SCHEDULED_JOBS] = {
            due_id: partial(self._start_scheduled_job, due_id, entries_by_repository[due_id])
            for due_id in due_ids
        }
        self._serve_waiting(_Pool.SCHEDULED_JOBS)
        self._close_unused_repositories()

    # Open repositories

    def _open_repository(self, repository_id: str) -> _OpenRepository:
        """Return what is remembered of a repository, and count that as its latest use."""
        opened = self._open.pop(repository_id, None)
        if not opened:
            opened = _OpenRepository(MaintainedRepository(repository_id, self._resources))
        opened.last_used_ms = self._runtime.now_ms()
        self._open[repository_id] = opened
        return opened

    def _close_unused_repositories(self) -> None:
        idle_before_ms = self._runtime.now_ms() - self._limits.node.repository_idle_seconds * 1000
        excess = len(self._open) - self._limits.node.repositories_open_max
        for position, (repository_id, opened) in enumerate(list(self._open.items())):
            if opened.running_jobs:
                continue
            # One whose jobs fail stays while there is room, since its backoff would be forgotten with it.
            is_idle = opened.last_used_ms < idle_before_ms and not opened.failures
            if position < excess or is_idle:
                del self._open[repository_id]
                for line in self._waiting.values():
                    line.pop(repository_id, None)

    # Running a job

    def _start(
        self,
        opened: _OpenRepository,
        job: str,
        pool: _Pool,
        work: Callable[[], Awaitable[object]],
        plan_again: Callable[[], object] | None = None,
    ) -> bool:
        """Start a job in a task. Return False if it is running, is backing off, or must wait for a slot.

        For work that goes stale as it waits, give `plan_again`, which is then called in its place.
        """
        if job in opened.running_jobs or opened.retry_at_ms.get(job, 0) > self._runtime.now_ms():
            return False
        if not self._free_slots[pool]:
            start_later = plan_again or partial(self._start, opened, job, pool, work)
            self._waiting[pool][opened.repository.id] = start_later
            return False

        async def run() -> None:
            try:
                await work()
            except Aborted:  # It lost a race, and the next poll will show what is left to do.
                pass
            except Exception as error:
                await self._handle_failure(opened, job, error)
            finally:
                opened.running_jobs.remove(job)
                self._free_slots[pool] += 1
            raise_if_cancelled()  # A compactor that is stopping starts nothing.
            self._serve_waiting(pool)

        opened.running_jobs.add(job)
        self._free_slots[pool] -= 1
        self._runtime.tasks.spawn(run())
        return True

    def _serve_waiting(self, pool: _Pool) -> None:
        """Give a pool's free slots to the repositories that have waited longest."""
        line = self._waiting[pool]
        while line and self._free_slots[pool]:
            start = line.pop(next(iter(line)))
            start()

    async def _handle_failure(self, opened: _OpenRepository, job: str, error: Exception) -> None:
        """Count and log a job's failure, and decide when to try again."""
        repository = opened.repository
        metrics = self._runtime.metrics
        limits = self._limits
        now_ms = self._runtime.now_ms()
        if isinstance(error, DamagedPack):
            with suppress(RavennaError):
                await repository.refresh()
            if error.name not in repository.state.packs:  # It was only replaced under the job, and swept.
                return
            error.report(repository.id, self._runtime)
            opened.damaged_packs[error.name] = now_ms + limits.collection.abandoned_upload_seconds * 1000

        metrics.compactor_counters["failures"].inc()
        details = {
            "repository": repository.state.header.name,
            "repository_id": repository.id,
            "job": job,
            "cause": str(error),
        }
        unexpected_error = None if isinstance(error, RavennaError) else error  # Only that needs a traceback.
        log.error("compaction failed", extra=details, exc_info=unexpected_error)

        opened.failures += 1
        if job == WHOLE_REPOSITORY:
            backoff_factor = min(2**opened.failures, _BACKOFF_FACTOR_MAX)
            opened.retry_at_ms[job] = now_ms + backoff_factor * limits.compactor.work_retry_seconds * 1000
        elif not isinstance(error, DamagedPack):  # Merges go on at once, around a damaged pack.
            opened.retry_at_ms[job] = now_ms + limits.compactor.lease_seconds * 1000

    # Merges

    async def _start_merges(self, opened: _OpenRepository) -> float:
        """Start the merges that are due, and return when the next is due, in ms."""
        await opened.repository.refresh()
        return self._start_known_merges(opened)

    def _start_known_merges(self, opened: _OpenRepository) -> float:
        """Like `_start_merges`, by the state as it was last read."""
        repository = opened.repository
        now_ms = self._runtime.now_ms()
        state = repository.state
        if state.header.deleted_ms:
            return NEVER
        opened.damaged_packs = {
            name: retry_ms for name, retry_ms in opened.damaged_packs.items() if retry_ms > now_ms
        }

        self._resume_abandoned_merges(opened, now_ms)
        next_due_ms = 0 if state.header.merges else NEVER  # Keep watching a merge that is half done.
        unavailable_packs = opened.merging_packs | opened.damaged_packs.keys()
        for segment in plan.segments(state, self._limits, unavailable_packs):
            next_due_ms = min(next_due_ms, segment.due_ms)
            if segment.due_ms > now_ms:
                continue
            pool = self._pool_for(repository, segment)
            work = partial(self._merge, opened, segment)
            plan_again = partial(self._start_known_merges, opened)
            if self._start(opened, min(segment.leases), pool, work, plan_again):
                opened.merging_packs.update(pack.name for pack in segment.packs)
        return next_due_ms

    def _resume_abandoned_merges(self, opened: _OpenRepository, now_ms: int) -> None:
        """Finish the merges whose outputs are listed, once their own compactor has had a lease's time to."""
        repository = opened.repository
        for record in repository.state.header.merges:
            first_output = record.outputs[0]
            listed_ms = repository.state.packs[first_output].created_ms
            is_abandoned = listed_ms + self._limits.compactor.lease_seconds * 1000 <= now_ms
            if is_abandoned and opened.damaged_packs.keys().isdisjoint(record.outputs):
                self._start(
                    opened, first_output, _Pool.SMALL_MERGES, partial(merge.resume, repository, record)
                )

    def _pool_for(self, repository: MaintainedRepository, segment: Segment) -> _Pool:
        if plan.total_weight(segment.packs) >= self._limits.merge.pack_size_limit_bytes:
            return _Pool.LARGEST_MERGES
        return _Pool.SMALL_MERGES if repository.fit_in_memory(segment.packs) else _Pool.LARGE_MERGES

    async def _merge(self, opened: _OpenRepository, segment: Segment) -> None:
        try:
            await merge.merge(opened.repository, segment)
        finally:
            opened.merging_packs.difference_update(pack.name for pack in segment.packs)

    # The scheduled job

    def _start_scheduled_job(self, repository_id: str, entries: list[ScheduledJob]) -> None:
        opened = self._open_repository(repository_id)
        work = partial(self._run_scheduled_job, opened, entries)
        self._start(opened, _SCHEDULED_JOB, _Pool.SCHEDULED_JOBS, work)

    async def _run_scheduled_job(self, opened: _OpenRepository, entries: list[ScheduledJob]) -> None:
        """Do all that is due, and replace these entries of the schedule by one for the next time.

        Whatever fails, the next entry is set before these are cleared, so no repository is forgotten.
        """
        now_ms = await opened.repository.agreed_time_ms()
        due_ms = 0.0  # After a failure it is due again at once.
        try:
            due_ms = await self._do_what_is_due(opened, now_ms)
        finally:
            next_ms = self._next_scheduled_ms(due_ms, now_ms)
            await self._resources.refcas.schedule(opened.repository.id, next_ms, entries)

    def _next_scheduled_ms(self, due_ms: float, now_ms: int) -> int | None:
        """Return the time for which to schedule the next job, or None if none is needed."""
        if due_ms == NEVER:
            return None
        wait_ms = due_ms - now_ms if due_ms > now_ms else self._limits.compactor.work_retry_seconds * 1000
        # A scheduled job comes late by up to a quarter of its distance, so approach a far deadline in steps.
        if wait_ms >= _NEAR_DEADLINE_MS:
            wait_ms = wait_ms * 3 / 4
        return now_ms + int(wait_ms)

    async def _do_what_is_due(self, opened: _OpenRepository, now_ms: int) -> float:
        """Do the short jobs that are due, start the long ones, and return when the next is due, in ms."""
        repository = opened.repository
        limits = self._limits.collection
        due_times_ms = [await self._start_merges(opened)]

        due_times_ms.append(await expiry.expire_repository(repository, now_ms))
        await self._destroy_if_due(repository, now_ms)
        header = repository.state.header
        if header.destroyed:
            await catalog.forget_deleted(self._resources.refcas, catalog.DeletedEntry.of(header))
        elif header.deleted_ms:  # It may yet be put back, so it is left as it is.
            return plan.destroy_due_ms(repository.state)

        # To list blobs is costly, so whatever needs that is done less often.
        listing_due_ms = opened.blobs_listed_ms + limits.sweep_listing_seconds * 1000
        is_listing_due = listing_due_ms <= now_ms
        if not header.destroyed:
            due_times_ms.append(await expiry.expire(repository, now_ms))
            if is_listing_due:
                opened.oldest_orphan_use_ms = await lfs.oldest_use_ms(repository)
            whole_job_due_ms = self._whole_job_due_ms(opened)
            due_times_ms.append(whole_job_due_ms)
            if whole_job_due_ms <= now_ms:
                self._start(
                    opened, WHOLE_REPOSITORY, _Pool.WHOLE_REPOSITORY, partial(self._run_whole_job, opened)
                )
            await sweep.sweep_unlisted(repository, limits.sweep_grace_seconds)
            for unlisted_ms in repository.state.unlisted.values():
                due_times_ms.append(unlisted_ms + limits.sweep_grace_seconds * 1000)
        if header.destroyed or is_listing_due:
            listing_due_ms = await sweep.sweep_by_listing(repository, limits.sweep_grace_seconds)
            opened.blobs_listed_ms = now_ms
        if await indexing.is_due(repository):  # After the sweep, which may have taken a part of the index.
            self._start(opened, _INDEX_JOB, _Pool.INDEXING, partial(indexing.update, repository))
            due_times_ms.append(now_ms)
        if await log_summary.is_due(repository):
            self._start(opened, _SUMMARY_JOB, _Pool.SUMMARIES, partial(log_summary.update, repository))
        return min(*due_times_ms, listing_due_ms)

    async def _destroy_if_due(self, repository: MaintainedRepository, now_ms: int) -> None:
        """Turn a deleted repository into a tombstone once its retention ends. The sweep then empties it."""
        state = repository.state
        # With no log, this job is the one that a push scheduled before it failed to create the repository.
        if not state.version or plan.destroy_due_ms(state) <= now_ms:
            # It is fenced if the repository has been put back meanwhile.
            destroy = pb.Transaction(destroy=pb.Empty())
            await repository.change(destroy, settings_version=state.header.settings_version)

    # The jobs that read the whole repository

    def _whole_job_due_ms(self, opened: _OpenRepository) -> float:
        state = opened.repository.state
        return min(
            plan.purge_due_ms(state, self._limits),
            plan.collection_due_ms(state, self._limits),
            plan.accelerators_due_ms(state, self._limits),
            plan.lfs_due_ms(state, opened.oldest_orphan_use_ms, self._limits),
        )

    async def _run_whole_job(self, opened: _OpenRepository) -> None:
        """Finish purges, collect or else build accelerators, and erase LFS objects, each if it is due."""
        repository = opened.repository
        limits = self._limits
        async with leased(repository, [WHOLE_REPOSITORY]):
            await collect.take_over(repository)
            await purge.finish_abandoned(repository)
            now_ms = await repository.agreed_time_ms()
            if plan.collection_due_ms(repository.state, limits) <= now_ms:
                await collect.collect(repository, if_worthwhile=True)
            elif plan.accelerators_due_ms(repository.state, limits) <= now_ms and not opened.merging_packs:
                with suppress(Aborted):  # Pushes have come, and must not keep LFS objects from their turn.
                    await accelerate_all(repository)

            state = repository.state
            oldest_use_ms = await lfs.oldest_use_ms(repository)
            if plan.lfs_due_ms(state, oldest_use_ms, limits) <= now_ms:
                await lfs.erase_orphans(
                    repository, now_ms, retain_seconds=None, grace_seconds=limits.lfs.lfs_grace_seconds
                )
            opened.oldest_orphan_use_ms = await lfs.oldest_use_ms(repository)
        opened.failures = 0
