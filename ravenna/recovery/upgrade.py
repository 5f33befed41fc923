"""Record, once, the names that repositories gave up under storage formats 1 and 2.

A name's *generation* changes whenever a repository gives the name up, so that a token for one holder of a
name does not open the next (see `refcas/names.py`). Those formats had no generations, and kept nothing about
such a name in the catalog. So this reads the renames and deletions out of the logs, as far back as they are
retained, and then ties each old token to the holder that it was made for.

A Ref-CAS node runs it before it serves anything. Every step is conditional, so several may run it at once.
"""

import logging
from collections import defaultdict
from typing import NamedTuple

from ravenna.access import Caller, tokens
from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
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

_DONE_KEY = "former-names-recorded"
_AT_ONCE = 8
_PAGE_IDS = 1000
_LOST_GENERATION = b"lost"  # No repository has it, so a token with it opens none.


class _NameRelease(NamedTuple):
    """A repository has given up a name."""

    time_ms: int
    repository_id: str
    new_name: str  # empty if it was deleted


class _NameHistory(NamedTuple):
    """What has become of one name."""

    status: names.NameStatus
    releases: list[_NameRelease]  # oldest first


async def record_former_names(store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
    """Do the upgrade, unless the catalog says that it has been done."""
    if await store.get(_DONE_KEY):
        return
    releases_by_name: defaultdict[str, list[_NameRelease]] = defaultdict(list)

    async def read_log(repository_id: str) -> None:
        try:
            for name, release in await _names_released_by(repository_id, store, blobs, runtime):
                releases_by_name[name].append(release)
        except (DataLoss, FailedPrecondition) as error:  # One damaged log must not keep the server down.
            log.error("earlier names not read", extra={"repository_id": repository_id, "cause": str(error)})

    await for_each(await _repository_ids(store, blobs), read_log, _AT_ONCE)
    histories = {}
    for name, releases in releases_by_name.items():
        histories[name] = await _record_name(store, name, sorted(releases), runtime)
    await _bind_tokens(store, histories)
    await store.swap([Swap(_DONE_KEY, None, wrap(pb.Empty()))])


async def _repository_ids(store: LogStore, blobs: BlobStore) -> set[str]:
    """The ids of all repositories that have records in the log store or blobs in the blob store."""
    # The log store goes first, since a log that leaves it meanwhile is in the blob store by then.
    ids: set[str] = set()
    after = ""
    while page := await store.untrimmed(after, _PAGE_IDS):
        ids.update(page)
        after = page[-1]
    return ids.union(await adoption.repository_ids(blobs))


async def _names_released_by(
    repository_id: str, store: LogStore, blobs: BlobStore, runtime: Runtime
) -> list[tuple[str, _NameRelease]]:
    """Each name that a repository's retained log shows it to have given up."""
    journal = Journal(repository_id, store, blobs, runtime)
    header = (await journal.load()).header
    released = []
    if header.deleted_ms and header.name:
        released.append((header.name, _NameRelease(header.deleted_ms, repository_id, new_name="")))
    if header.settings_version <= 1:  # Its name has not changed since it was created.
        return released

    # Start just before the oldest record that is kept, whether that is in the archive or in the log store.
    archive = Archive(repository_id, blobs, runtime)
    head = await store.head(repository_id)
    segments = await archive.keys(SEGMENTS)
    start = min(segments.values(), default=head.trimmed + 1) - 1
    oldest_header = (await archive.checkpoint(start)).header if start else pb.Header()
    name = oldest_header.name
    deleted_ms = oldest_header.deleted_ms
    # The settings version is that of the last change of the name or the settings, so none comes later.
    async for records in journal.history(start, header.settings_version):
        for record in records:
            transaction = record.entries[0].commit.transactions[0]  # Such a change has a record to itself.
            change = transaction.WhichOneof("change")
            if change == "delete":
                deleted_ms = record.time_ms
            elif change == "undelete":  # It gave the name up when it was deleted, and not only now.
                new_name = transaction.undelete.name
                renamed_to = "" if new_name == name else new_name
                released.append((name, _NameRelease(deleted_ms, repository_id, renamed_to)))
                name = new_name
            elif change in ("create", "rename", "restore"):
                new_name = getattr(transaction, change).name
                if name and name != new_name:
                    released.append((name, _NameRelease(record.time_ms, repository_id, new_name)))
                name = new_name
    return released


async def _record_name(
    store: LogStore, name: str, releases: list[_NameRelease], runtime: Runtime
) -> _NameHistory:
    """Give a name a generation, if it is free and has none. Returns its history as it then stands."""
    last = releases[-1]
    former = pb.FormerName(
        generation=bytes.fromhex(runtime.new_id()), repository_id=last.repository_id, new_name=last.new_name
    )
    holder_key = NAMES + name
    former_key = names.FORMER + name
    while_free = Swap(holder_key, None, None)  # It changes nothing, and is only a condition.
    await store.swap([while_free, Swap(former_key, None, wrap(former))])
    stored_holder, stored_former = await store.get_many([holder_key, former_key])
    return _NameHistory(names.NameStatus(name, stored_holder, stored_former), releases)


async def _bind_tokens(store: LogStore, histories: dict[str, _NameHistory]) -> None:
    """Tie each token that has no generation for one of these names to the repository that it was made for."""
    async for key, value in scan_all(store, tokens.TOKENS):
        token = tokens.parse(key, value)
        generations = {}
        for name in token.repositories:
            if name in histories and name not in token.name_generations:
                granted_ms = await _granted_ms(store, token, name)
                generation = _generation_for(granted_ms, histories[name])
                if generation:
                    generations[name] = generation
        if generations:
            token.name_generations.update(generations)
            await store.swap([Swap(key, value, wrap(token))])


async def _granted_ms(store: LogStore, token: pb.Token, name: str) -> int:
    """When a token's right to a name was first granted.

    That is when the token was made, unless its issuer is itself tied to one holder of the name, and so could
    give it no other. Then it is when the issuer was made.
    """
    issuer_key = tokens.TOKENS + token.issuer_id
    stored_issuer = await store.get(issuer_key) if token.issuer_id else None
    if stored_issuer:
        issuer = tokens.parse(issuer_key, stored_issuer)
        if name in Caller(issuer).generations:
            return issuer.created_ms
    return token.created_ms


def _generation_for(granted_ms: int, history: _NameHistory) -> bytes:
    """The generation for a token that was granted a name at this time.

    The empty one, which the token has already, opens the name's latest holder.
    """
    status, releases = history
    if status.stored_holder and status.generation:  # The name was taken under format 3.
        return b""
    latest_holder_id = status.holder.repository_id or releases[-1].repository_id
    # The token is for the first repository that gave the name up after the grant.
    for release in releases:
        if release.time_ms > granted_ms:
            return b"" if release.repository_id == latest_holder_id else _LOST_GENERATION
    # None has. If the name is free, the token was made for whichever repository takes it next.
    is_for_next_holder = not status.stored_holder and status.former.repository_id == latest_holder_id
    return status.generation if is_for_next_holder else b""
