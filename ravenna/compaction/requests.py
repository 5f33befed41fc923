"""`ravenna compact` and `ravenna gc`: the workers' jobs, at once and to their end."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ravenna.compaction import collect, lfs, merge, plan, sweep
from ravenna.compaction.accelerators import accelerate_all
from ravenna.compaction.holders import Holders, describe
from ravenna.compaction.leases import WHOLE, Held, leased
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import Aborted, NotFound
from ravenna.packs.stored import DamagedPack
from ravenna.packs.workspace import ProgressCallback

T = TypeVar("T")


async def compact(target: MaintainedRepository, report: ProgressCallback) -> list[str]:
    """Merge down to the fewest packs, and build accelerators. Returns what is wrong with any that it left."""
    damaged: dict[str, str] = {}

    async def merge_all(small: bool) -> None:
        # Packs keep coming under load, so only as many rounds as those that are here now can need.
        packs = len(target.state.packs)
        rounds = packs // target.limits.merge.segment_packs_max + 2 if small else 2 * packs + 2
        while rounds > 0:
            await _refresh(target)
            try:
                for record in target.state.header.merges:
                    if damaged.keys().isdisjoint(record.outputs):
                        await merge.resume(target, record)
                if not (segment := plan.thorough_segment(target.state, target.limits, small, damaged)):
                    return
                await merge.merge(target, segment, report)
                rounds -= 1
            except DamagedPack as damage:
                await target.refresh()
                if damage.name in target.state.packs:
                    target.runtime.metrics.damaged_packs.inc()
                    damaged[damage.name] = str(damage)

    async def work() -> None:
        await collect.take_over(target, report)
        await merge_all(small=True)
        await merge_all(small=False)
        if not damaged and plan.accelerators_due_ms(target.state, target.limits) < plan.NEVER:
            with suppress(Aborted):  # Under load, its small packs are merged before it is done.
                await accelerate_all(target, report)

    await _in_turn(target, work, report)
    return list(damaged.values())


async def collect_now(
    target: MaintainedRepository, retain_seconds: int | None, now: bool, report: ProgressCallback
) -> list[str]:
    """If it is to erase all that was deleted, at once, it returns what still holds any of that."""
    grace_seconds = 0 if now else target.limits.collection.sweep_grace_seconds
    lfs_grace_seconds = 0 if now else target.limits.lfs.lfs_grace_seconds
    started_ms = await target.agreed_time_ms()

    async def work() -> Holders | None:
        await collect.take_over(target, report)
        return await collect.collect(target, retain_seconds, report=report)

    async def erase_lfs_objects() -> set[str]:
        await collect.take_over(target, report)
        return await lfs.erase_orphans(target, started_ms, retain_seconds, lfs_grace_seconds, report)

    async def sweep_all() -> None:
        report("deleting")
        await sweep.sweep_unlisted(target, grace_seconds)
        await sweep.sweep_rest(target, grace_seconds)

    holders = await _in_turn(target, work, report)
    # A write that is a delta on garbage keeps it through one collection, and is made whole by the next.
    for _ in range(target.limits.collection.erase_tries_max - 1):
        if now and holders and holders.reused:
            again = await _in_turn(target, work, report)
            assert again
            holders = Holders(again.refs, again.reused & holders.reused)
    await _in_turn(target, sweep_all, report)
    used_orphans = await _in_turn(target, erase_lfs_objects, report)
    problems = describe(holders, used_orphans) if now and holders else []
    return problems[: target.limits.compactor.problems_max]


async def _in_turn(
    target: MaintainedRepository, work: Callable[[], Awaitable[T]], report: ProgressCallback
) -> T:
    """Wait for the workers that are in the way, and start again after losing a race."""
    losses = 0
    while True:
        await _refresh(target)
        try:
            async with leased(target, [WHOLE]):
                return await work()
        except Held:
            report("waiting for another worker")
        except Aborted:
            if (losses := losses + 1) > target.limits.refcas.fence_retries_max:
                raise
        await asyncio.sleep(target.limits.compactor.work_poll_seconds)


async def _refresh(target: MaintainedRepository) -> None:
    await target.refresh()
    if target.state.header.deleted_ms:
        raise NotFound("the repository has been deleted")
