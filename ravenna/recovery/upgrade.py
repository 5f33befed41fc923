"""Record, once, the names that repositories gave up under storage formats 1 and 2.

Those formats kept nothing about such a name in the catalog, and no generations (see refcas/names.py). So
this reads the renames and deletions out of the logs, as far back as they are retained. A Ref-CAS node runs
it before it serves anything. Every step is conditional, so several nodes may run it at once.
"""

import logging
from collections import defaultdict
from typing import NamedTuple

from ravenna.access import Caller, tokens
from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import each
from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.refcas import names
from ravenna.refcas.archive import SEGMENTS, Archive
from ravenna.refcas.catalog import NAMES
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import LogStore, Swap, scan_all
from ravenna.runtime import Runtime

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


class _Past(NamedTuple):
    """What has become of one name."""

    status: names.NameStatus
    departures: list[_Departure]  # oldest first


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
    pasts = {name: await _record(store, name, sorted(found), runtime) for name, found in departures.items()}
    await _bind_tokens(store, pasts)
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
    oldest = (await archive.checkpoint(start)).header if start else pb.Header()
    name = oldest.name
    deleted_ms = oldest.deleted_ms
    async for records in journal.history(start, header.settings_version):
        for record in records:
            transaction = record.entries[0].commit.transactions[0]
            change = transaction.WhichOneof("change")
            if change == "delete":
                deleted_ms = record.time_ms
            elif change == "undelete":  # It gave the name up when it was deleted, and not only now.
                new_name = transaction.undelete.name
                found.append(
                    (name, _Departure(deleted_ms, repository_id, "" if new_name == name else new_name))
                )
                name = new_name
            elif change in ("create", "rename", "restore"):
                new_name = getattr(transaction, change).name
                if name and name != new_name:
                    found.append((name, _Departure(record.time_ms, repository_id, new_name)))
                name = new_name
    return found


async def _record(store: LogStore, name: str, departures: list[_Departure], runtime: Runtime) -> _Past:
    """Give a name that is free a generation, unless it has one."""
    last = departures[-1]
    former = pb.FormerName(
        generation=bytes.fromhex(runtime.new_id()), repository_id=last.repository_id, new_name=last.new_name
    )
    await store.swap([Swap(NAMES + name, None, None), Swap(names.FORMER + name, None, wrap(former))])
    status = names.NameStatus(name, *await store.get_many([NAMES + name, names.FORMER + name]))
    return _Past(status, departures)


async def _bind_tokens(store: LogStore, pasts: dict[str, _Past]) -> None:
    """Tie each token that has no generation for one of these names to the repository that it was made for."""
    async for key, value in scan_all(store, tokens.TOKENS):
        token = tokens.parse(key, value)
        generations = {}
        for name in token.repositories:
            if name in pasts and name not in token.name_generations:
                generation = _generation_for(await _granted_ms(store, token, name), pasts[name])
                if generation:
                    generations[name] = generation
        if generations:
            token.name_generations.update(generations)
            await store.swap([Swap(key, value, wrap(token))])


async def _granted_ms(store: LogStore, token: pb.Token, name: str) -> int:
    """When the token was made, or its issuer if that is tied to one repository and so could give no other."""
    key = tokens.TOKENS + token.issuer_id
    stored = await store.get(key) if token.issuer_id else None
    if stored:
        issuer = tokens.parse(key, stored)
        if name in Caller(issuer).generations:
            return issuer.created_ms
    return token.created_ms


def _generation_for(created_ms: int, past: _Past) -> bytes:
    """That of a token which was made at this time. The empty one opens the name's latest holder."""
    status, departures = past
    if status.stored_holder and status.generation:  # It was taken under format 3.
        return b""
    latest_id = status.holder.repository_id or departures[-1].repository_id
    # The token is for the first repository that gave the name up after it was made.
    for departure in departures:
        if departure.time_ms > created_ms:
            return b"" if departure.repository_id == latest_id else _LOST_GENERATION
    is_for_the_next = not status.stored_holder and status.former.repository_id == latest_id
    return status.generation if is_for_the_next else b""
