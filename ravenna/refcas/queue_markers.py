"""The catalog's notes of the repositories that may have entries in a merge queue.

A queue is in its repository's log, where no replica looks unless it has a reason. After a crash, the marker
is that reason. It is written before an entry joins, and renewed while there are any. So one that has not been
renewed for long, of a repository with no queue, can go. Only progress rests on this, and never safety.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas import keys
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import Swap

_PREFIX = "queues/"


class Marker(NamedTuple):
    """One repository's marker, as it was read."""

    repository_id: str
    note: pb.QueueMarker
    stored: bytes


def entry(repository_id: str, note: pb.QueueMarker) -> tuple[str, bytes]:
    """Return the key and the value of a repository's marker."""
    return _PREFIX + repository_id, wrap(note)


async def renew(catalog: Catalog, repository_id: str, note: pb.QueueMarker) -> None:
    """Write a repository's marker."""
    key = _PREFIX + repository_id
    [stored] = await catalog.get_keys([key])
    if not await catalog.swap_keys([Swap(key, stored, wrap(note))]):
        # It has just been renewed by another, which will do, or else removed.
        await catalog.swap_keys([Swap(key, None, wrap(note))])


async def read_all(catalog: Catalog) -> AsyncIterator[Marker]:
    """Yield every marker."""
    async for rows in keys.pages(catalog, _PREFIX):
        for key, stored in rows:
            yield Marker(key.removeprefix(_PREFIX), unwrap(pb.QueueMarker, stored, key), stored)


async def remove(catalog: Catalog, marker: Marker) -> None:
    """Remove a marker, unless it has been renewed since it was read."""
    await catalog.swap_keys([Swap(_PREFIX + marker.repository_id, marker.stored, None)])
