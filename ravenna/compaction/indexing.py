"""Keep a repository's history index up to date. `refcas/history_index` says what that is.

Runs are made from the archive alone, so the work costs the serving process nothing. It takes no lease:
compactors that race make runs that are equal or overlap, and readers allow for both.
"""

import zlib
from typing import NamedTuple

from ravenna.blob import BlobMissing
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import DataLoss
from ravenna.refcas.history_index import plan, runs
from ravenna.refcas.history_index.runs import EncodedRun, Run, RunBuilder

_RECORD_BYTES_PER_RUN_BYTE = 2  # About so much of the log makes a run no larger than its limit.


class _Work(NamedTuple):
    """What there is to do on an index."""

    useless: list[Run]
    gaps: list[tuple[int, int]]
    merge: list[Run]


async def is_due(repository: MaintainedRepository) -> bool:
    """Tell whether `update` has anything to do."""
    return any(await _find_work(repository))


async def update(repository: MaintainedRepository) -> None:
    """Index what has been archived and is not indexed, merge small runs, and delete useless ones."""
    await repository.refresh()
    for after, through in (await _find_work(repository)).gaps:
        await _fill_gap(repository, after, through)
    while True:
        work = await _find_work(repository)
        for run in work.useless:
            await repository.index.delete(run)
        if not work.merge or not await _merge(repository, work.merge):
            return


async def repair(repository: MaintainedRepository) -> None:
    """Read the whole index, and build again whatever is damaged or missing."""
    for run in await repository.index.damaged():
        await repository.index.delete(run)
    if await is_due(repository):
        await repository.resources.refcas.archive_log(repository.id, checkpoint=False)
        await update(repository)


async def _find_work(repository: MaintainedRepository) -> _Work:
    limits = repository.limits.events
    state = repository.state
    if state.header.deleted_ms or state.version - state.history_version < limits.indexed_versions_min:
        return _Work([], [], [])
    stored = await repository.index.runs()
    # A run that has the moves of a former default branch is built again.
    branch_crc32 = zlib.crc32(state.header.head)
    useful = plan.useful_runs(
        (run for run in stored if run.branch_crc32 == branch_crc32), state.history_version
    )
    mergeable = [
        run for run in useful if run.after >= state.history_version
    ]  # An older one awaits the sweep.
    return _Work(
        useless=sorted(set(stored) - set(useful)),
        gaps=plan.gaps(useful, state.history_version, state.version, limits.indexed_versions_min),
        merge=list(plan.next_merge(mergeable, limits.index_run_bytes_max)),
    )


async def _fill_gap(repository: MaintainedRepository, after: int, through: int) -> None:
    """Index the segments that hold a range of versions, as far as they are archived."""
    threads = repository.runtime.threads
    record_bytes_max = _RECORD_BYTES_PER_RUN_BYTE * repository.limits.events.index_run_bytes_max
    branch = repository.state.header.head
    builder = RunBuilder(after, branch)
    # A run ends where a segment does. Only the start of the history can be within one, which takes a listing.
    if after == repository.state.history_version:
        records = await repository.archive.records_after(after)
    else:
        records = await repository.archive.segment(after + 1)
    while records:
        await threads.run(builder.add, records)
        records = await repository.archive.segment(builder.through + 1) if builder.through < through else []
        if not records or builder.record_bytes >= record_bytes_max:
            await _store(repository, await threads.run(builder.finish))
            builder = RunBuilder(builder.through, branch)


async def _merge(repository: MaintainedRepository, inputs: list[Run]) -> bool:
    """Store one run that covers these, which makes them useless. Returns whether it could."""
    stored = []
    for run in inputs:
        try:
            stored.append(await repository.index.whole(run))
        except BlobMissing:  # Another compactor has got there first.
            return False
        except DataLoss:  # That leaves a gap, which the next update fills.
            await repository.index.delete(run)
            return False
    return await _store(repository, await repository.runtime.threads.run(runs.merge, stored))


async def _store(repository: MaintainedRepository, encoded: EncodedRun) -> bool:
    """Store a run, unless the log that it copies has been swept meanwhile. Returns whether it stays."""
    await repository.index.add(encoded)
    # A sweep that ran before the run was stored has not seen it, and it must not outlive that erasure.
    await repository.refresh()
    if encoded.run.after < repository.state.history_version:
        await repository.index.delete(encoded.run)
        return False
    return True
