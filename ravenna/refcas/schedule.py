"""When workers are to visit which repository. It is in the catalog, in order of time, so finding
what is due costs nothing for the repositories that need nothing."""

from collections.abc import Sequence

from ravenna.errors import Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.refcas.interface import Due
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime

_PREFIX = "visits/"


def rounded(time_ms: int, now_ms: int) -> int:
    """A little later, and the further off the coarser, so that a repository's visits fall on few keys."""
    if time_ms <= now_ms:
        return 0
    step = 1 << ((time_ms - now_ms) // 8).bit_length()
    return -(-time_ms // step) * step


async def due(log: LogStore, now_ms: int, limit: int) -> list[Due]:
    rows = [(key.split("/"), ticket) for key, ticket in await log.scan(_PREFIX, "", limit)]
    return [Due(id, int(time), ticket) for (_, time, id), ticket in rows if int(time) <= now_ms]


async def schedule(
    log: LogStore, runtime: Runtime, repository_id: str, time_ms: int | None, done: Sequence[Due] = ()
) -> None:
    if time_ms is not None:
        key = _key(repository_id, rounded(time_ms, runtime.now_ms()))
        for _ in range(runtime.limits.refcas.append_attempts_max):
            # A new ticket, so that a worker who is clearing this visit now does not clear the request.
            if await log.swap([Swap(key, await log.get(key), wrap(pb.Visit(ticket=runtime.new_id())))]):
                break
        else:
            raise Unavailable("the catalog is contended; try again")
    for visit in done:
        await log.swap([Swap(_key(visit.repository_id, visit.time_ms), visit.ticket, None)])


def _key(repository_id: str, time_ms: int) -> str:
    return f"{_PREFIX}{time_ms:015d}/{repository_id}"
