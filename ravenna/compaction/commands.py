"""`ravenna compact` and `ravenna gc`: a compactor's jobs, run at once and to their end.

The automatic compactors go on meanwhile. Where they would drop a job that loses a race, a command waits for
its turn and tries again. Each command returns its problems, and has succeeded only if there are none.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ravenna.compaction import collect, indexing, lfs, merge, plan, sweep
from ravenna.compaction.accelerators import accelerate_all
from ravenna.compaction.holders import Holders, describe_problems
from ravenna.compaction.leases import WHOLE_REPOSITORY, LeaseHeld, leased
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted, NotFound
from ravenna.packs.store.stored import DamagedPack
from ravenna.packs.store.workspace import ProgressCallback

T = TypeVar("T")


async def compact(repository: MaintainedRepository, report: ProgressCallback) -> list[str]:
    """Merge down to the fewest packs, and build accelerators and the history index.

    Returns a problem for each damaged pack.
    """
    damaged: dict[str, str] = {}  # what is wrong, by pack name

    async def compact_once() -> None:
        await collect.take_over(repository, report)
        await _merge_all(repository, damaged, report, small=True)
        await _merge_all(repository, damaged, report, small=False)
        needs_accelerators = plan.accelerators_due_ms(repository.state, repository.limits) < plan.NEVER
        if needs_accelerators and not damaged:
            with suppress(Aborted):  # Under load, its small packs are merged before it is done.
                await accelerate_all(repository, report)

    await run_with_lease(repository, compact_once, report)
    await indexing.repair(repository)
    return list(damaged.values())


async def _merge_all(
    repository: MaintainedRepository, damaged: dict[str, str], report: ProgressCallback, small: bool
) -> None:
    """Merge the small mixed packs, or else the others. Damaged ones are added to `damaged`, and left out."""
    # Packs keep coming under load, so there are only as many merges as those that are here now can need.
    pack_count = len(repository.state.packs)
    merges_left = 2 + (pack_count // repository.limits.merge.segment_packs_max if small else 2 * pack_count)
    while merges_left > 0:
        await _refresh_unless_deleted(repository)
        try:
            for record in repository.state.header.merges:  # Their packs are not free until they are finished.
                if damaged.keys().isdisjoint(record.outputs):
                    await merge.resume(repository, record)
            segment = plan.thorough_segment(repository.state, repository.limits, small, skip=damaged)
            if not segment:
                return
            await merge.merge(repository, segment, report)
            merges_left -= 1
        except DamagedPack as damage:
            await repository.refresh()
            if damage.name in repository.state.packs:  # Otherwise it was only replaced, and swept.
                damage.report(repository.id, repository.runtime)
                damaged[damage.name] = str(damage)


async def collect_now(
    repository: MaintainedRepository, retain_seconds: int | None, now: bool, report: ProgressCallback
) -> list[str]:
    """Collect garbage, sweep, and erase orphaned LFS objects.

    `retain_seconds` replaces the repository's own retention, and `now` waives every grace time. With `now`
    and a `retain_seconds` of zero, the user means to erase all that was deleted. The problems then name what
    still holds any of that. Otherwise there are none.
    """
    limits = repository.limits
    grace_seconds = 0 if now else limits.collection.sweep_grace_seconds
    lfs_grace_seconds = 0 if now else limits.lfs.lfs_grace_seconds
    started_ms = await repository.agreed_time_ms()

    async def collect_once() -> Holders | None:
        await collect.take_over(repository, report)
        return await collect.collect(repository, retain_seconds, report=report)

    async def sweep_all() -> None:
        report("deleting")
        await sweep.sweep_unlisted(repository, grace_seconds)
        await sweep.sweep_by_listing(repository, grace_seconds)

    async def erase_lfs_objects() -> set[str]:
        await collect.take_over(repository, report)
        return await lfs.erase_orphans(repository, started_ms, retain_seconds, lfs_grace_seconds, report)

    if await repository.is_short_of_room():  # What is unlisted already can go first.
        await sweep.sweep_unlisted(repository, grace_seconds)
    holders = await run_with_lease(repository, collect_once, report)
    # A write that is a delta on garbage keeps it through one collection, and is made whole by the next.
    for _ in range(limits.collection.erase_tries_max - 1):
        if not (now and holders and holders.reused_garbage):
            break
        latest = await run_with_lease(repository, collect_once, report)
        assert latest
        # Only what has survived every collection counts. Any other garbage is newer than the command.
        holders = Holders(latest.refs, latest.reused_garbage & holders.reused_garbage)
    await run_with_lease(repository, sweep_all, report)
    used_orphans = await run_with_lease(repository, erase_lfs_objects, report)
    if not (now and holders):
        return []
    return describe_problems(holders, used_orphans)[: limits.compactor.problems_max]


async def run_with_lease(
    repository: MaintainedRepository, job: Callable[[], Awaitable[T]], report: ProgressCallback
) -> T:
    """Run a job under the lease for the whole repository.

    It waits for as long as another compactor is in the way, and starts again after losing a race, a few
    times.
    """
    lost_races = 0
    while True:
        await _refresh_unless_deleted(repository)
        try:
            async with leased(repository, [WHOLE_REPOSITORY]):
                return await job()
        except DamagedPack as damage:
            await repository.refresh()
            if damage.name in repository.state.packs:
                damage.report(repository.id, repository.runtime)
                raise
            lost_races += 1  # It is not listed, so another compactor may just have swept it.
            if lost_races > repository.limits.refcas.fence_retries_max:
                raise
        except LeaseHeld:
            report("waiting for another compactor")
        except Aborted:
            lost_races += 1
            if lost_races > repository.limits.refcas.fence_retries_max:
                raise
        await asyncio.sleep(repository.limits.compactor.work_poll_seconds)


async def _refresh_unless_deleted(repository: MaintainedRepository) -> None:
    await repository.refresh()
    if repository.state.header.deleted_ms:
        raise NotFound("the repository has been deleted")
