"""The installation id, which keeps a log store from being used with a blob store that is not its own.

With the wrong log, or an old copy of the right one, the sweep would delete packs that are in use. So both
stores hold the same id, and a count of archive rounds by which an old copy shows. The log's record is always
written first and read last, so a sound log never looks as if it were behind.
"""

from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime

KEY = "installation"
BACKUP = "backup"  # what a backup's record has as `unfinished`

_ATTEMPTS_MAX = 8


class _Records(NamedTuple):
    """The installation as each store has it, with what a conditional write to each needs."""

    in_log: pb.Installation | None
    in_store: pb.Installation | None
    log_value: bytes | None
    store_tag: str


def mismatch(in_log: pb.Installation | None, in_store: pb.Installation | None) -> str | None:
    """Return why a log and a blob store with these records do not belong together, or None."""
    if in_store is None:
        if in_log and in_log.paired:
            return f"the blob store is empty, but the log belongs to installation {in_log.id}"
        return None
    if in_store.unfinished == BACKUP:
        return f"the blob store is a backup of installation {in_store.origin_id}, and has no log yet"
    if in_log is None:
        return f"the log is empty, but the blob store holds installation {in_store.id}"
    if in_log.id != in_store.id:
        return f"the log belongs to installation {in_log.id}, but the blob store to {in_store.id}"
    if in_log.archive_round < in_store.archive_round:
        return "the log is an old copy: the blob store's archive is ahead of it"
    return None


def require_pair(in_log: pb.Installation | None, in_store: pb.Installation | None) -> None:
    """Raise `FailedPrecondition` if there is a `mismatch`. Read the blob store's record first."""
    problem = mismatch(in_log, in_store)
    if problem:
        raise FailedPrecondition(
            f"{problem}; they belong together, and if the log is lost, see `ravenna restore`"
        )


async def pair(log: LogStore, blobs: BlobStore, runtime: Runtime) -> str:
    """Check that the stores belong together, making them a pair if both are new. Returns the id."""
    # Each turn takes one of three steps and reads again, since other nodes may be taking them too.
    for _ in range(_ATTEMPTS_MAX):
        records = await _read_both(log, blobs, starting=True)
        in_log = records.in_log
        if in_log is None:
            if await anext(aiter(blobs.list("repos")), None):
                raise FailedPrecondition("the log is empty, but the blob store holds repositories")
            await claim(log, pb.Installation(id=runtime.new_id()))
        elif records.in_store is None:
            await blobs.create(KEY, wrap(in_log))
        elif not in_log.paired:
            in_log.paired = True
            await log.swap([Swap(KEY, records.log_value, wrap(in_log))])
        else:
            return in_log.id
    raise Unavailable("the installation id keeps changing")


def fence_key(installation_id: str) -> str:
    """Return a key that is in this installation's catalog for ever, and in no other."""
    return f"{KEY}/{installation_id}"


async def claim(log: LogStore, installation: pb.Installation) -> bool:
    """Give an empty log to an installation. Returns False if it has one already."""
    record = wrap(installation)
    return await log.swap([Swap(KEY, None, record), Swap(fence_key(installation.id), None, record)])


async def read_from_store(blobs: BlobStore) -> tuple[pb.Installation | None, str]:
    """Return the blob store's record, if any, and the tag that replacing it needs."""
    tagged = await blobs.get_tagged(KEY)
    if not tagged:
        return None, ""
    return unwrap(pb.Installation, tagged.data, "the blob store's installation id"), tagged.tag


async def read_from_log(log: LogStore) -> tuple[pb.Installation | None, bytes | None]:
    """Return the log store's record, if any, and the stored value that swapping it needs."""
    value = await log.get(KEY)
    if value is None:
        return None, None
    return unwrap(pb.Installation, value, "the log's installation id"), value


async def begin_archive_round(log: LogStore, blobs: BlobStore, archived_ms: int = 0) -> None:
    """Raise the count of archive rounds, so that every earlier copy of the log is known as old.

    Losing a race to do so is as good. Raises if this log is itself an old copy. Every write from before
    `archived_ms` must be in the archive.
    """
    records = await _read_both(log, blobs)
    in_log = records.in_log
    if in_log is None:
        raise FailedPrecondition("the log has lost its installation id")
    in_log.archive_round += 1
    in_log.archived_ms = max(in_log.archived_ms, archived_ms)
    if await log.swap([Swap(KEY, records.log_value, wrap(in_log))]):
        await blobs.replace(KEY, wrap(in_log), records.store_tag)


async def _read_both(log: LogStore, blobs: BlobStore, starting: bool = False) -> _Records:
    """Read both records, and raise unless they belong together."""
    # The log is written first, so it is read last.
    in_store, tag = await read_from_store(blobs)
    in_log, raw = await read_from_log(log)
    if starting and in_log and in_log.unfinished:
        raise FailedPrecondition(
            f"`ravenna {in_log.unfinished}` has not finished with this log; run it again"
        )
    # Another node may have paired them meanwhile.
    if in_store is None and in_log and in_log.paired and await blobs.get_tagged(KEY):
        return await _read_both(log, blobs, starting)
    require_pair(in_log, in_store)
    return _Records(in_log, in_store, log_value=raw, store_tag=tag)
