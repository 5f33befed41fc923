"""The internal Gateway service, with which a frontend serves a repository's files and archives over HTTP.

The frontend first calls `look`, which is enough for a directory or a small file. For a large file or an
archive, it then asks for the content by the oid that `look` gave, so a ref that moves cannot change that.
"""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from ravenna.access import Caller
from ravenna.blob import BlobStore
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import InvalidArgument, LimitExceeded, NotFound
from ravenna.git import refnames
from ravenna.git.archives import new_writer
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.pathspecs import PathFilter, parse_pathspec
from ravenna.git.process import Git
from ravenna.git.trees import DIRECTORY, Path, parse_path
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.spelling import to_text
from ravenna.replica.api.files.archive_entries import ARCHIVE_ATTRIBUTES, ArchiveEntries
from ravenna.replica.api.files.archives import ArchiveBuilder
from ravenna.replica.api.files.charsets import CharsetChecker, is_utf8_text
from ravenna.replica.api.files.directories import Directories, DirectoryCache
from ravenna.replica.api.files.exported_files import ExportedFiles
from ravenna.replica.api.files.substitution import Substitution
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot, SnapshotLoader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

SERVICE = wire.DESCRIPTOR.services_by_name["Gateway"]

_VOLATILE_ARCHIVES_MAX = 4096  # that are remembered


class FilesService:
    """Implements the Gateway service of `internal.proto`, with one method for each call."""

    def __init__(
        self,
        snapshots: SnapshotLoader,
        files: FileReader,
        responses: ResponseCache,
        blobs: BlobStore,
        git: Git,
        runtime: Runtime,
    ) -> None:
        limits = runtime.limits
        self._snapshots = snapshots
        self._files = files
        self._responses = responses
        self._blobs = blobs
        self._git = git
        self._runtime = runtime
        self._limits = limits
        self._directory_cache: DirectoryCache = LruCache.of_bytes(
            limits.files.directory_memory_bytes_max, items_min=2
        )
        self._archive_slots = FairSemaphore(
            limits.files.archives_max, limits.node.slot_wait_seconds, "archives"
        )
        self._charsets = CharsetChecker(files, blobs, runtime)
        # The archives that have been found to be volatile: their placeholders tell of refs or of the time.
        self._volatile_archives: LruCache[ResponseKey, bool] = LruCache(_VOLATILE_ARCHIVES_MAX)

    def clear_memory(self) -> None:
        """Drop all the directories that are kept in memory."""
        self._directory_cache.clear()

    async def look(self, caller: Caller, request: wire.LookRequest) -> wire.ResolvedPath:
        """Describe what is at `REVISION/PATH`, with the listing of a directory or a small file's content."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            if request.revision_only:
                return await self._look_at(request.location, b"", request, snapshot)
            *shorter, longest = _ways_to_split(request.location, snapshot)
            for revision, path in shorter:
                with suppress(NotFound, InvalidArgument):  # It lacks the path, or is a tag of a blob.
                    return await self._look_at(revision, path, request, snapshot)
            return await self._look_at(*longest, request, snapshot)

    async def _look_at(
        self, revision: bytes, path: bytes, request: wire.LookRequest, snapshot: Snapshot
    ) -> wire.ResolvedPath:
        [resolved] = await snapshot.resolve(to_text(revision))
        is_published = _is_published(resolved, snapshot)
        directories = await Directories.open(snapshot, resolved, self._directory_cache, self._runtime)
        found = await directories.resolve(path)
        response = wire.ResolvedPath(
            repository_id=snapshot.repository.id,
            public=snapshot.state.header.settings.public and is_published,
            version=directories.oid,
            path=path,
            is_folder=found.record.mode == DIRECTORY,
            oid=found.record.oid,
            modified_seconds=found.record.modified_seconds,
        )
        if response.is_folder:
            response.content = b"" if request.revision_only else await directories.encoded_listing(found)
            return response

        await self._describe_file(response, found.path, directories)
        if response.HasField("content"):
            response.is_utf8_text = is_utf8_text(response.content)
        elif request.wants_charset:
            response.is_utf8_text = await self._charsets.is_utf8_text(response, snapshot.repository)
        return response

    async def _describe_file(self, response: wire.ResolvedPath, path: Path, directories: Directories) -> None:
        """Fill in the size of a file, and if it is small its content, or the LFS object that it points to."""
        response.size_bytes = await directories.size_of(response.oid)
        if response.size_bytes > self._limits.files.inline_file_bytes_max:
            return
        content = await directories.content_of(response.oid)
        if content is None:
            return
        pointer = await directories.lfs_pointer(path, content)
        if pointer:
            response.lfs_oid = pointer.oid
            response.size_bytes = pointer.size_bytes
            if not pointer.size_bytes:  # Git LFS uploads nothing for an empty file.
                response.content = b""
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
    ) -> AsyncGenerator[wire.ArchivePiece, None]:
        """Stream the archive of a commit or a tree. Equal requests share one, through the response cache."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            repository = snapshot.repository
            entries = await self._archive_entries(request, snapshot)
            key = _archive_key(request, repository)

            async def build(spool: ResponseSpool) -> bool:
                substitution = Substitution(
                    entries.directories.commit,
                    repository,
                    self._git,
                    self._runtime,
                    on_volatile=lambda: self._volatile_archives.put(key, True),
                )
                await self._build_archive(request, entries, substitution, repository, spool)
                return not substitution.is_volatile  # whether the response may be cached

            # An archive is marked before its refs are read. From then on, a request may join only one that
            # was begun at the same version, since any other may lack a tag that its caller has just pushed.
            is_volatile = key in self._volatile_archives
            job_key = _archive_key(request, repository, snapshot.version) if is_volatile else key
            is_sideband_framed = False  # For Git's protocol, the frontend frames it.
            job = ResponseJob(job_key, is_sideband_framed, build, lambda _: None)
            async with aclosing(self._responses.stream(job, progress=False)) as pieces:
                async for piece in pieces:
                    yield wire.ArchivePiece(data=piece, is_volatile=key in self._volatile_archives)
            if request.lists_paths:
                async with aclosing(entries.listing()) as listing:
                    async for lines in listing:
                        yield wire.ArchivePiece(listing=lines)

    async def _archive_entries(self, request: wire.ReadArchiveRequest, snapshot: Snapshot) -> ArchiveEntries:
        """Work out what a request asks to have archived."""
        [resolved] = await snapshot.resolve(request.version.hex())
        directories = await Directories.open(
            snapshot, resolved, self._directory_cache, self._runtime, ARCHIVE_ATTRIBUTES
        )
        if request.HasField("directory"):
            directories = await directories.subtree(parse_path(to_text(request.directory), may_be_root=True))
        pathspecs = [parse_pathspec(to_text(typed)) for typed in request.pathspecs]
        paths = await self._runtime.threads.run(PathFilter, pathspecs)  # Compiling patterns is slow.
        return ArchiveEntries(directories, paths, request.prefix, self._runtime)

    async def _build_archive(
        self,
        request: wire.ReadArchiveRequest,
        entries: ArchiveEntries,
        substitution: Substitution,
        repository: Repository,
        spool: ResponseSpool,
    ) -> None:
        level = request.compression_level if request.HasField("compression_level") else None
        writer = new_writer(request.format, entries.directories.commit, level)
        lfs = LfsObjects(repository.id, self._blobs, self._runtime)
        files = ExportedFiles(entries.directories, repository, self._files, lfs, substitution, self._runtime)
        async with self._archive_slots.hold():
            try:
                await ArchiveBuilder(entries, files, writer, spool, self._runtime).write()
            except TooLarge:
                raise LimitExceeded("a folder is too large for an archive; clone it") from None


def _archive_key(request: wire.ReadArchiveRequest, repository: Repository, version: int = 0) -> ResponseKey:
    """The key of an archive in the response cache. Only a volatile one has a version."""
    digest = hashlib.sha256(b"archive %d %s" % (version, request.SerializeToString())).hexdigest()
    return ResponseKey(repository.id, repository.cache_epoch, digest)


def _is_published(resolved: ResolvedRevision, snapshot: Snapshot) -> bool:
    """Tell whether an outsider could read this too, so that a shared HTTP cache may keep it.

    What a token reads by oid may be deleted work.
    """
    if snapshot.visibility.is_outsider:
        return True
    return bool(resolved.ref) and refnames.is_published(resolved.ref)


def _ways_to_split(location: bytes, snapshot: Snapshot) -> list[tuple[bytes, bytes]]:
    """Split `REVISION/PATH` in two, in each way that can be meant, since both parts may hold slashes.

    The revision is any start that names a ref, the shortest first, or else the first name alone. A full oid
    always stands for itself.
    """
    names = location.split(b"/", refnames.PARTS_MAX)
    starts_with_oid = len(names[0]) == 2 * snapshot.repository.format.oid_bytes and _is_hex(names[0])
    splits = [(b"/".join(names[:count]), b"/".join(names[count:])) for count in range(1, len(names) + 1)]
    if starts_with_oid:
        return splits[:1]
    return [(revision, path) for revision, path in splits if snapshot.has_ref(to_text(revision))] or splits[
        :1
    ]


def _is_hex(name: bytes) -> bool:
    return not name.lower().strip(b"0123456789abcdef")
