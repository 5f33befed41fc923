"""The census, which schedules a compactor's job for every repository once a day.

All other jobs follow from writes to the log. They miss an upload whose writer died before it could commit,
and garbage that an earlier release chose to leave. The census's position is in the catalog, so a restart
neither repeats it nor loses it.
"""

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas import catalog, schedule
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime

_KEY = "census"


async def advance(log: LogStore, runtime: Runtime) -> None:
    """Schedule the jobs of the next page of names, if a census is under way or due."""
    limits = runtime.limits
    now_ms = runtime.now_ms()
    stored = await log.get(_KEY)
    census = unwrap(pb.Census, stored, "the catalog's census") if stored else pb.Census()
    if not census.after:  # The last census has ended.
        # The distance counts both ways, since a start that lies far ahead comes from a clock that was wrong.
        if abs(now_ms - census.started_ms) < limits.compactor.census_seconds * 1000:
            return
        census.started_ms = now_ms
    rows = await catalog.list_names(log, "", census.after, limits.compactor.census_page_size)
    for _, repository_id in rows:
        await schedule.schedule(log, runtime, repository_id, time_ms=0)
    if len(rows) == limits.compactor.census_page_size:
        last_name, _ = rows[-1]
        census.after = last_name
    else:
        census.after = ""
    # If this fails, another node has done the same page, which does no harm.
    await log.swap([Swap(_KEY, stored, wrap(census))])
