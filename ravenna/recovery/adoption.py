"""The steps that a move and a restore share, by which a new installation adopts existing archives.

`begin` gives an empty log store a new installation, and `take_store` makes the blob store its own. `NewLog`
points each log at its archive, fills the catalog, and finishes. Until then the installation is marked as
unfinished, so no node starts on it, and the command can be run again.
"""

from ravenna.blob import BlobStore
from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.refcas import installation
from ravenna.refcas.logstore import AppendResult, LogStore, Swap
from ravenna.runtime import Runtime

REPOSITORIES = "repos"  # the prefix of all of the repositories' blobs

_ATTEMPTS_MAX = 32


class NewLog:
    """The log store of an unfinished installation, as one run of a command fills it.

    Its writes are conditional on the installation's record, which names the run. So a run that has stood
    still cannot undo what a later one has written, or a server after that.
    """

    def __init__(self, log: LogStore, record: pb.Installation) -> None:
        self.store = log
        self.installation = record
        value = wrap(record)
        self._fence = Swap(installation.KEY, expected=value, new=value)

    async def set_head(self, repository_id: str, version: int, archive_mark: bytes) -> None:
        """Make a log that is at this version and holds no record, since all of them are in the archive.

        `archive_mark` is the encoded `ArchiveMark`, which says where the newest checkpoint is.
        """
        log = self.store
        head = await log.head(repository_id)
        if head.version < version:  # One empty record leaps there, and is trimmed at once.
            result = await log.append(repository_id, head.version, version, b"", [self._fence])
            is_at_version = result is AppendResult.DONE
        else:
            is_at_version = head.version == version and await log.swap([self._fence])
        if not is_at_version or not await log.trim(repository_id, head, version, archive_mark):
            await self._require_fence()
            raise FailedPrecondition(f"something else is writing the log of repository {repository_id}")

    async def set_key(self, key: str, value: bytes | None) -> None:
        """Set a key of the catalog, or with None delete it, whatever an earlier run has left there."""
        old_value = await self.store.get(key)
        if not await self.store.swap([Swap(key, old_value, value), self._fence]):
            await self._require_fence()
            raise FailedPrecondition(f"something else is writing the catalog's {key}")

    async def finish(self, refuses_restores_until_ms: int = 0) -> None:
        """Mark the installation as finished, so that nodes may start on it.

        The blob store's record follows with the next archive round. A restore gives the time by which
        `restore.refuse_duplicate` knows a second one.
        """
        # It is read again, since a move's last check begins archive rounds, which the record counts.
        record, stored_value = await installation.read_from_log(self.store)
        if not record or record.run_id != self.installation.run_id:
            raise _overtaken(self.installation.unfinished)
        record.unfinished = ""
        record.run_id = ""
        record.refuses_restores_until_ms = refuses_restores_until_ms
        if not await self.store.swap([Swap(installation.KEY, stored_value, wrap(record))]):
            raise _overtaken(self.installation.unfinished)

    async def _require_fence(self) -> None:
        if await self.store.get(installation.KEY) != self._fence.expected:
            raise _overtaken(self.installation.unfinished)


def _overtaken(command: str) -> Aborted:
    return Aborted(f"another {command} has taken over the log; see what that one says")


async def begin(log: LogStore, command: str, origin: pb.Installation, runtime: Runtime) -> NewLog:
    """Start an installation that succeeds `origin`, or take over the one that an earlier run has begun.

    Raises `FailedPrecondition` if the log store holds anything else.
    """
    new = pb.Installation(
        id=runtime.new_id(),
        paired=True,
        archived_ms=origin.archived_ms,
        unfinished=command,
        origin_id=origin.id,
    )
    is_empty = not await log.scan("", "", 1)
    if is_empty:
        await installation.claim(log, new)
    found, stored_value = await installation.read_from_log(log)
    if found and found.id == origin.id and not found.unfinished:
        raise FailedPrecondition(
            f"the log holds this blob store's installation {found.id} already, and a {command} needs an "
            f"empty one; if an earlier {command} was cut off at its very end, just start the server"
        )
    # If an earlier run has taken over the blob store, the origin that is read from there is `found` itself.
    if not found or found.unfinished != command or origin.id not in (found.id, found.origin_id):
        whose = f"installation {found.id}" if found else "other data"
        raise FailedPrecondition(f"the log holds {whose} already; a {command} needs an empty one")
    found.run_id = runtime.new_id()
    if not await log.swap([Swap(installation.KEY, stored_value, wrap(found))]):
        raise _overtaken(command)
    return NewLog(log, found)


async def take_store(blobs: BlobStore, new: pb.Installation) -> None:
    """Mark the blob store as the new installation's. It must be its origin's, or no one's.

    From here on, nodes of the old installation archive nothing more, and so delete nothing more.
    """
    # A write can lose to an old node that still runs, so each is confirmed by the next read.
    for _ in range(_ATTEMPTS_MAX):
        found, tag = await installation.read_from_store(blobs)
        if not found:
            await blobs.create(installation.KEY, wrap(new))
        elif found.id == new.id:
            return
        elif found.id == new.origin_id:
            await blobs.replace(installation.KEY, wrap(new), tag)
        else:
            raise FailedPrecondition(f"the blob store belongs to installation {found.id}")
    raise Unavailable("the blob store's installation id keeps changing; stop the old nodes, and try again")


async def repository_ids(blobs: BlobStore) -> list[str]:
    """Return the ids of all repositories that have a blob, deleted ones too, in order."""
    ids: dict[str, None] = {}
    async for blob in blobs.list(REPOSITORIES):
        segments = blob.key.split("/")
        if len(segments) > 3:  # as in repos/ID/packs/NAME
            ids[segments[1]] = None
    return list(ids)
