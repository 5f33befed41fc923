"""Record, once, the names that repositories gave up under storage formats 1 and 2.

Those formats kept nothing about such a name in the catalog, and no generations (see refcas/names.py). So
this reads the renames and deletions out of the logs, as far back as they are retained. A Ref-CAS node runs
it before it serves anything. Every step is conditional, so several nodes may run it at once.
"""

import logging
from collections import defaultdict
from typing import NamedTuple

from ravenna.access import tokens
from ravenna.blob import BlobStore
from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.refcas import names
from ravenna.refcas.archive import SEGMENTS, Archive
from ravenna.refcas.catalog import NAMES
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import LogStore, Swap, scan_all
from ravenna.runtime import Runtime, each

log = logging.getLogger(__name__)

_DONE = "former-names-recorded"
_AT_ONCE = 8
_PAGE = 1000
_LOST_GENERATION = b"lost"  # No repository has it.


class _Departure(NamedTuple):
    """A repository gave up a name."""

    time_ms: int
    repository_id: str
    new_name: str  # empty if it was deleted


async def record_former_names(store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
    if await store.get(_DONE):
        return
    departures: defaultdict[str, list[_Departure]] = defaultdict(list)

    async def read(repository_id: str) -> None:
        try:
            for name, departure in await _departures_of(repository_id, store, blobs, runtime):
                departures[name].append(departure)
        except (DataLoss, FailedPrecondition) as error:  # One damaged log must not keep the server down.
            log.error("earlier names not read", extra={"repository_id": repository_id, "cause": str(error)})

    await each(await _repository_ids(store, blobs), read, _AT_ONCE)
    replaced_ms = {name: await _record(store, name, found, runtime) for name, found in departures.items()}
    await _close_outdated_tokens(store, replaced_ms)
    await store.swap([Swap(_DONE, None, wrap(pb.Empty()))])


async def _repository_ids(store: LogStore, blobs: BlobStore) -> set[str]:
    # The log store goes first, since a log that leaves it meanwhile is in the blob store by then.
    ids: set[str] = set()
    after = ""
    while page := await store.untrimmed(after, _PAGE):
        ids.update(page)
        after = page[-1]
    return ids.union(await adoption.repository_ids(blobs))


async def _departures_of(
    repository_id: str, store: LogStore, blobs: BlobStore, runtime: Runtime
) -> list[tuple[str, _Departure]]:
    journal = Journal(repository_id, store, blobs, runtime)
    header = (await journal.load()).header
    found = []
    if header.deleted_ms and header.name:
        found.append((header.name, _Departure(header.deleted_ms, repository_id, "")))
    if header.settings_version <= 1:  # Its name has not changed since it was created.
        return found
    archive = Archive(repository_id, blobs, runtime)
    trimmed = (await store.head(repository_id)).trimmed
    start = min((await archive.keys(SEGMENTS)).values(), default=trimmed + 1) - 1
    name = (await archive.checkpoint(start)).header.name if start else ""
    async for records in journal.history(start, header.settings_version):
        for record in records:
            transaction = record.entries[0].commit.transactions[0]
            change = transaction.WhichOneof("change")
            if change not in ("create", "rename", "undelete", "restore"):
                continue
            new_name = getattr(transaction, change).name
            if name and name != new_name:
                found.append((name, _Departure(record.time_ms, repository_id, new_name)))
            name = new_name
    return found


async def _record(store: LogStore, name: str, departures: list[_Departure], runtime: Runtime) -> int:
    """Returns when the name last left a repository other than its latest holder, or zero."""
    status = names.NameStatus(name, *await store.get_many([NAMES + name, names.FORMER + name]))
    if status.generation and status.stored_holder:  # It was taken under format 3.
        return 0
    last = max(departures)
    former = pb.FormerName(
        generation=bytes.fromhex(runtime.new_id()), repository_id=last.repository_id, new_name=last.new_name
    )
    if not status.stored_holder:
        await store.swap([Swap(NAMES + name, None, None), Swap(names.FORMER + name, None, wrap(former))])
    holder = status.holder.repository_id or last.repository_id
    return max((each.time_ms for each in departures if each.repository_id != holder), default=0)


async def _close_outdated_tokens(store: LogStore, replaced_ms: dict[str, int]) -> None:
    """A token from before a name changed hands was made for the earlier repository."""
    async for key, value in scan_all(store, tokens.TOKENS):
        token = tokens.parse(key, value)
        outdated = [
            name
            for name in token.repositories
            if token.created_ms < replaced_ms.get(name, 0) and name not in token.name_generations
        ]
        if outdated:
            token.name_generations.update(dict.fromkeys(outdated, _LOST_GENERATION))
            await store.swap([Swap(key, value, wrap(token))])
