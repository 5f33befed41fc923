"""The installation id, which keeps a log from being used with a blob store that is not its own."""

from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime

KEY = "installation"

_ATTEMPTS_MAX = 8


def mismatch(in_log: pb.Installation | None, in_store: pb.Installation | None) -> str | None:
    if in_store is None:
        if in_log and in_log.paired:
            return f"the blob store is empty, but the log belongs to installation {in_log.id}"
        return None
    if in_log is None:
        return f"the log is empty, but the blob store holds installation {in_store.id}"
    if in_log.id != in_store.id:
        return f"the log belongs to installation {in_log.id}, but the blob store to {in_store.id}"
    if in_log.archive_round < in_store.archive_round:
        return "the log is an old copy: the blob store's archive is ahead of it"
    return None


def require_pair(in_log: pb.Installation | None, in_store: pb.Installation | None) -> None:
    """The store's record must have been read first."""
    if problem := mismatch(in_log, in_store):
        raise FailedPrecondition(
            f"{problem}; they belong together, and if the log is lost, see `ravenna restore`"
        )


async def pair(log: LogStore, blobs: BlobStore, runtime: Runtime) -> str:
    """Check that the stores belong together, making them a pair if both are new. Returns the id."""
    for _ in range(_ATTEMPTS_MAX):
        in_log, in_store, raw, _ = await _read_both(log, blobs, starting=True)
        if in_log is None:
            if await anext(aiter(blobs.list("repos")), None):
                raise FailedPrecondition("the log is empty, but the blob store holds repositories")
            await claim(log, pb.Installation(id=runtime.new_id()))
        elif in_store is None:
            await blobs.create(KEY, wrap(in_log))
        elif not in_log.paired:
            in_log.paired = True
            await log.swap([Swap(KEY, raw, wrap(in_log))])
        else:
            return in_log.id
    raise Unavailable("the installation id keeps changing")


def fence_key(installation_id: str) -> str:
    """A key that is in this installation's catalog for ever, and in no other."""
    return f"{KEY}/{installation_id}"


async def claim(log: LogStore, installation: pb.Installation) -> bool:
    """Give an empty log to an installation."""
    record = wrap(installation)
    return await log.swap([Swap(KEY, None, record), Swap(fence_key(installation.id), None, record)])


async def read_from_store(blobs: BlobStore) -> tuple[pb.Installation | None, str]:
    """With the tag that replacing it needs."""
    tagged = await blobs.get_tagged(KEY)
    return (
        (unwrap(pb.Installation, tagged.data, "the blob store's installation id"), tagged.tag)
        if tagged
        else (None, "")
    )


async def read_from_log(log: LogStore) -> tuple[pb.Installation | None, bytes | None]:
    """With the value that swapping it needs."""
    raw = await log.get(KEY)
    return None if raw is None else unwrap(pb.Installation, raw, "the log's installation id"), raw


async def begin_archive_round(log: LogStore, blobs: BlobStore, archived_ms: int = 0) -> None:
    """Make every copy of the log from before now known as old. Losing a race to do so is as good."""
    in_log, _, raw, tag = await _read_both(log, blobs)
    if in_log is None:
        raise FailedPrecondition("the log has lost its installation id")
    in_log.archive_round += 1
    in_log.archived_ms = max(in_log.archived_ms, archived_ms)
    if await log.swap([Swap(KEY, raw, wrap(in_log))]):
        await blobs.replace(KEY, wrap(in_log), tag)


async def _read_both(
    log: LogStore, blobs: BlobStore, starting: bool = False
) -> tuple[pb.Installation | None, pb.Installation | None, bytes | None, str]:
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
    return in_log, in_store, raw, tag
