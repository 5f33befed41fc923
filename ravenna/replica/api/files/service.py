"""The internal Gateway service."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ravenna.access import Caller
from ravenna.blob import BlobStore
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import LimitExceeded, NotFound
from ravenna.git import refnames
from ravenna.git.archives import WRITERS
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.lfs import parse_pointer
from ravenna.git.trees import FOLDER
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.spelling import to_text
from ravenna.replica.api.files.archives import ArchiveBuilder
from ravenna.replica.api.files.directories import Directories
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.snapshot import Snapshot, Snapshots
from ravenna.runtime import Runtime

SERVICE = wire.DESCRIPTOR.services_by_name["Gateway"]


class FilesService:
    def __init__(
        self,
        snapshots: Snapshots,
        files: FileReader,
        responses: ResponseCache,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        limits = self._limits = runtime.limits
        self._snapshots = snapshots
        self._files = files
        self._responses = responses
        self._blobs = blobs
        self._runtime = runtime
        self._folders: LruCache[Any, Any] = LruCache.of_bytes(
            limits.files.folder_memory_bytes_max, items_min=2
        )
        self._archives = FairSemaphore(limits.files.archives_max, limits.node.slot_wait_seconds, "archives")

    async def look(self, caller: Caller, request: wire.LookRequest) -> wire.Sight:
        async with self._snapshots.enter(caller, request.name) as snapshot:
            revision, path = (
                (request.location, b"") if request.revision_only else _split(request.location, snapshot)
            )
            [found] = await snapshot.resolve(to_text(revision))
            # What a token reads by id may be deleted work, which is not for a shared cache.
            is_published = snapshot.visibility.is_outsider or (found.ref and refnames.is_published(found.ref))
            folders = await Directories(snapshot.repository, self._folders, self._runtime).open(
                snapshot, found
            )
            record = await folders.resolve(path)
            sight = wire.Sight(
                repository_id=snapshot.repository.id,
                public=snapshot.state.header.settings.public and bool(is_published),
                version=folders.version,
                path=path,
                is_folder=record.mode == FOLDER,
                oid=record.oid,
                modified_seconds=record.modified_seconds,
            )
            if sight.is_folder:
                sight.content = b"" if request.revision_only else await folders.encoded(record)
                return sight
            sight.size_bytes = await folders.size_of(record.oid)
            small = sight.size_bytes <= self._limits.files.inline_file_bytes_max
            if small and (content := await folders.content_of(record.oid)) is not None:
                if not folders.is_mirror and (pointer := parse_pointer(content)) and pointer.size_bytes:
                    sight.lfs_oid, sight.size_bytes = pointer
                else:
                    sight.content = content
                    sight.size_bytes = len(content)  # Unlike the stored size, this has been checked.
            return sight

    async def read_blob(
        self, caller: Caller, request: wire.ReadBlobRequest
    ) -> AsyncGenerator[wire.Piece, None]:
        oid, wanted = request.oid, range(request.start, request.stop)
        async with self._snapshots.enter(caller, request.name) as snapshot:
            if await snapshot.objects.reader.kind(oid) != BLOB:
                raise NotFound("the file has just been dropped from the repository")
            content = self._files.open(oid, snapshot.repository)
            async with aclosing(content.read(request.size_bytes, wanted)) as pieces:
                async for piece in pieces:
                    yield wire.Piece(data=piece)

    async def read_archive(
        self, caller: Caller, request: wire.ReadArchiveRequest
    ) -> AsyncGenerator[wire.Piece, None]:
        async with self._snapshots.enter(caller, request.name) as snapshot:
            repository, [found] = snapshot.repository, await snapshot.resolve(request.version.hex())
            folders = await Directories(repository, self._folders, self._runtime).open(snapshot, found)

            async def make(spool: ResponseSpool) -> bool:
                async with self._archives.hold():
                    archiving = ArchiveBuilder(
                        folders,
                        repository,
                        WRITERS[request.format](),
                        self._files,
                        self._blobs,
                        self._runtime,
                    )
                    try:
                        await archiving.write(request.top, spool)
                        return True
                    except TooLarge:
                        raise LimitExceeded("a folder is too large for an archive; clone it") from None

            digest = hashlib.sha256(b"archive %s" % request.SerializeToString()).hexdigest()
            job = ResponseJob(
                ResponseKey(repository.id, repository.cache_epoch, digest), False, make, lambda _: None
            )
            async with aclosing(self._responses.checked_answer(job)) as pieces:
                async for piece in pieces:
                    yield wire.Piece(data=piece)


def _split(location: bytes, snapshot: Snapshot) -> tuple[bytes, bytes]:
    """The revision is the shortest start that names a ref; but a whole id always stands for itself."""
    names = location.split(b"/", refnames.PARTS_MAX)
    counts = (
        range(1, len(names) + 1)
        if len(names[0]) != 2 * snapshot.repository.format.oid_bytes or not _is_hex(names[0])
        else ()
    )
    count = next((n for n in counts if snapshot.has_ref(to_text(b"/".join(names[:n])))), 1)
    return b"/".join(names[:count]), b"/".join(names[count:])


def _is_hex(name: bytes) -> bool:
    return not name.lower().strip(b"0123456789abcdef")
