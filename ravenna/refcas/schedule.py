"""The compactors' scheduled jobs: when one is to look at which repository.

Each job is a key of the catalog, `visits/TIME/REPOSITORY_ID`. The keys sort by time, so finding what is due
costs nothing for the repositories that need nothing.
"""

from collections.abc import Sequence

from ravenna.errors import Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.refcas.interface import ScheduledJob
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime

_PREFIX = "visits/"


def rounded(time_ms: int, now_ms: int) -> int:
    """Round a job's time up, so that a repository's jobs fall on few keys. Any time that is due becomes 0."""
    if time_ms <= now_ms:
        return 0
    # A power of two, between an eighth and a quarter of the wait.
    step_ms = 1 << ((time_ms - now_ms) // 8).bit_length()
    return (time_ms + step_ms - 1) // step_ms * step_ms


async def due(log: LogStore, now_ms: int, limit: int) -> list[ScheduledJob]:
    """Return up to `limit` jobs whose time has come, earliest first."""
    jobs = []
    for key, ticket in await log.scan(_PREFIX, "", limit):
        _, time_ms, repository_id = key.split("/")
        if int(time_ms) <= now_ms:
            jobs.append(ScheduledJob(repository_id, int(time_ms), ticket))
    return jobs


async def schedule(
    log: LogStore,
    runtime: Runtime,
    repository_id: str,
    time_ms: int | None,
    done: Sequence[ScheduledJob] = (),
) -> None:
    """Schedule a job for `time_ms` (0 for at once, None for no job), and then clear the `done` jobs."""
    # In this order, a crash in between leaves a job too many and not one too few.
    if time_ms is not None:
        await _put_job(log, runtime, _key(repository_id, rounded(time_ms, runtime.now_ms())))
    for job in done:
        await log.swap([Swap(_key(job.repository_id, job.time_ms), expected=job.ticket, new=None)])


async def _put_job(log: LogStore, runtime: Runtime, key: str) -> None:
    """Write a job with a new ticket, so that a compactor that is finishing the old one cannot clear it."""
    for _ in range(runtime.limits.refcas.append_attempts_max):
        old_ticket = await log.get(key)
        new_ticket = wrap(pb.ScheduleEntry(ticket=runtime.new_id()))
        if await log.swap([Swap(key, old_ticket, new_ticket)]):
            return
    raise Unavailable("the catalog is contended; try again")


def _key(repository_id: str, time_ms: int) -> str:
    return f"{_PREFIX}{time_ms:015d}/{repository_id}"
