"""What a move and a restore share: give an empty log a new installation, point its logs at their
archives, and take over the blob store. Until the end no node starts, and the command can be run again."""

from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.refcas import installation
from ravenna.refcas.logstore import Appended, LogStore, Swap
from ravenna.runtime import Runtime

REPOSITORIES = "repos"

_ATTEMPTS_MAX = 32


async def begin(log: LogStore, command: str, origin: pb.Installation, runtime: Runtime) -> pb.Installation:
    """The new installation, or the one that an earlier run of the command began."""
    new = pb.Installation(
        id=runtime.new_id(),
        paired=True,
        archived_ms=origin.archived_ms,
        unfinished=command,
        origin_id=origin.id,
    )
    if not await log.scan("", "", 1):
        await installation.claim(log, new)
    found, _ = await installation.read_from_log(log)
    if not found or found.unfinished != command or origin.id not in (found.id, found.origin_id):
        whose = f"installation {found.id}" if found else "other data"
        raise FailedPrecondition(f"the log holds {whose} already; a {command} needs an empty one")
    return found


async def take_store(blobs: BlobStore, new: pb.Installation) -> None:
    """From here on, nodes of the old installation archive nothing more, and so delete nothing more."""
    for _ in range(_ATTEMPTS_MAX):
        found, tag = await installation.read_from_store(blobs)
        if found and found.id == new.id:
            return
        if found and found.id != new.origin_id:
            raise FailedPrecondition(f"the blob store belongs to installation {found.id}")
        if found:
            await blobs.replace(installation.KEY, wrap(new), tag)
        else:
            await blobs.create(installation.KEY, wrap(new))
    raise Unavailable("the blob store's installation id keeps changing; stop the old nodes, and try again")


async def set_head(log: LogStore, repository_id: str, version: int, mark: bytes) -> None:
    """Make a log that is all in the archive, up to this version."""
    head = await log.head(repository_id)
    moved = head.version == version or (
        head.version < version
        and await log.append(repository_id, head.version, version, b"") is Appended.DONE
    )
    if not moved or not await log.trim(repository_id, head, version, mark):
        raise FailedPrecondition(f"something else is writing the log of repository {repository_id}")


async def put(log: LogStore, key: str, value: bytes | None) -> None:
    if not await log.swap([Swap(key, await log.get(key), value)]):
        raise FailedPrecondition(f"something else is writing the catalog's {key}")


async def finish(log: LogStore, blobs: BlobStore) -> None:
    found, _ = await installation.read_from_log(log)
    assert found
    found.unfinished = ""
    await put(log, installation.KEY, wrap(found))
    await installation.begin_archive_round(log, blobs)


async def repository_ids(blobs: BlobStore) -> list[str]:
    """Of all that have a blob, deleted ones too."""
    return list(
        {blob.key.split("/")[1]: None async for blob in blobs.list(REPOSITORIES) if blob.key.count("/") > 2}
    )
