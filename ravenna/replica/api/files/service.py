"""The internal Gateway service, with which a frontend serves a repository's files and archives over HTTP.

The frontend first calls `look`, which is enough for a directory or a small file. For a large file or an
archive, it then asks for the content by the oid that `look` gave, so a ref that moves cannot change that.
"""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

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
from ravenna.git.trees import DIRECTORY
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.spelling import to_text
from ravenna.replica.api.files.archives import ArchiveBuilder
from ravenna.replica.api.files.directories import Directories, DirectoryCache
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot, SnapshotLoader
from ravenna.runtime import Runtime

SERVICE = wire.DESCRIPTOR.services_by_name["Gateway"]


class FilesService:
    """Implements the Gateway service of `internal.proto`, with one method for each call."""

    def __init__(
        self,
        snapshots: SnapshotLoader,
        files: FileReader,
        responses: ResponseCache,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        limits = runtime.limits
        self._snapshots = snapshots
        self._files = files
        self._responses = responses
        self._blobs = blobs
        self._runtime = runtime
        self._limits = limits
        self._directory_cache: DirectoryCache = LruCache.of_bytes(
            limits.files.directory_memory_bytes_max, items_min=2
        )
        self._archive_slots = FairSemaphore(
            limits.files.archives_max, limits.node.slot_wait_seconds, "archives"
        )

    async def look(self, caller: Caller, request: wire.LookRequest) -> wire.ResolvedPath:
        """Describe what is at `REVISION/PATH`, with the listing of a directory or a small file's content."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            if request.revision_only:
                revision = request.location
                path = b""
            else:
                revision, path = _split_location(request.location, snapshot)
            [resolved] = await snapshot.resolve(to_text(revision))
            is_published = _is_published(resolved, snapshot)
            directories = await Directories.open(snapshot, resolved, self._directory_cache, self._runtime)
            record = await directories.resolve(path)
            response = wire.ResolvedPath(
                repository_id=snapshot.repository.id,
                public=snapshot.state.header.settings.public and is_published,
                version=directories.oid,
                path=path,
                is_folder=record.mode == DIRECTORY,
                oid=record.oid,
                modified_seconds=record.modified_seconds,
            )
            if not response.is_folder:
                await self._describe_file(response, directories)
            elif request.revision_only:
                response.content = b""
            else:
                response.content = await directories.encoded_listing(record)
            return response

    async def _describe_file(self, response: wire.ResolvedPath, directories: Directories) -> None:
        """Fill in the size of a file, and if it is small its content, or the LFS object that it points to."""
        response.size_bytes = await directories.size_of(response.oid)
        if response.size_bytes > self._limits.files.inline_file_bytes_max:
            return
        content = await directories.content_of(response.oid)
        if content is None:
            return
        # A mirror's files are served as they are upstream, even those that look like pointers.
        pointer = None if directories.is_mirror else parse_pointer(content)
        if pointer and pointer.size_bytes:
            response.lfs_oid = pointer.oid
            response.size_bytes = pointer.size_bytes
        else:
            response.content = content
            response.size_bytes = len(content)  # Unlike the stored size, this has been verified.

    async def read_blob(
        self, caller: Caller, request: wire.ReadBlobRequest
    ) -> AsyncGenerator[wire.Piece, None]:
        """Stream a range of a blob that `look` has found."""
        wanted = range(request.start, request.stop)
        async with self._snapshots.enter(caller, request.name) as snapshot:
            if await snapshot.objects.reader.object_type(request.oid) != BLOB:
                raise NotFound("the file has just been dropped from the repository")
            content = self._files.open(request.oid, snapshot.repository)
            async with aclosing(content.read(request.size_bytes, wanted)) as pieces:
                async for piece in pieces:
                    yield wire.Piece(data=piece)

    async def read_archive(
        self, caller: Caller, request: wire.ReadArchiveRequest
    ) -> AsyncGenerator[wire.Piece, None]:
        """Stream the archive of a commit or a tree. Equal requests share one, through the response cache."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            repository = snapshot.repository
            [resolved] = await snapshot.resolve(request.version.hex())
            directories = await Directories.open(snapshot, resolved, self._directory_cache, self._runtime)

            async def build(spool: ResponseSpool) -> bool:
                async with self._archive_slots.hold():
                    builder = ArchiveBuilder(
                        directories=directories,
                        repository=repository,
                        writer=WRITERS[request.format](),
                        spool=spool,
                        files=self._files,
                        blobs=self._blobs,
                        runtime=self._runtime,
                    )
                    try:
                        await builder.write(request.top)
                    except TooLarge:
                        raise LimitExceeded("a folder is too large for an archive; clone it") from None
                    return True  # The response may be cached.

            digest = hashlib.sha256(b"archive %s" % request.SerializeToString()).hexdigest()
            key = ResponseKey(repository.id, repository.cache_epoch, digest)
            is_sideband_framed = False  # An archive is not sent over Git's protocol.
            job = ResponseJob(key, is_sideband_framed, build, lambda _: None)
            async with aclosing(self._responses.checked_stream(job)) as pieces:
                async for piece in pieces:
                    yield wire.Piece(data=piece)


def _is_published(resolved: ResolvedRevision, snapshot: Snapshot) -> bool:
    """Tell whether an outsider could read this too, so that a shared HTTP cache may keep it.

    What a token reads by oid may be deleted work.
    """
    if snapshot.visibility.is_outsider:
        return True
    return bool(resolved.ref) and refnames.is_published(resolved.ref)


def _split_location(location: bytes, snapshot: Snapshot) -> tuple[bytes, bytes]:
    """Split `REVISION/PATH` in two, although both parts may hold slashes.

    The revision is the shortest start that names a ref, or else the first name alone. A full oid always
    stands for itself.
    """
    names = location.split(b"/", refnames.PARTS_MAX)
    starts_with_oid = len(names[0]) == 2 * snapshot.repository.format.oid_bytes and _is_hex(names[0])
    revision_names = 1
    if not starts_with_oid:
        for count in range(1, len(names) + 1):
            if snapshot.has_ref(to_text(b"/".join(names[:count]))):
                revision_names = count
                break
    return b"/".join(names[:revision_names]), b"/".join(names[revision_names:])


def _is_hex(name: bytes) -> bool:
    return not name.lower().strip(b"0123456789abcdef")
