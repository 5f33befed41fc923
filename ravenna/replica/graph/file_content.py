"""Stream the content of a Git file, or a part of it, checked. `packs/checksums.py` has the design."""

import logging
import zlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from ravenna.blob import BlobStore
from ravenna.concurrency.budget import Budget
from ravenna.errors import DataLoss, RavennaError
from ravenna.git import entries
from ravenna.git.blocks import BlockChecksums
from ravenna.git.entries import BadEntry, TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.process import Git
from ravenna.limits import KIB, MIB
from ravenna.packs.cache import PackCache
from ravenna.packs.checksums import (
    GIT_FILES,
    ChecksumCache,
    LargeFile,
    StoredChecksums,
    checked_part,
    checksums_of,
)
from ravenna.packs.reader import ObjectReader
from ravenna.packs.stored import DamagedPack, following_manifest
from ravenna.replica.graph.objects import BUDGET
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 * MIB
_HASHED_ON_LOOP_BYTES_MAX = 64 * KIB  # Below this, a trip to a thread costs more.


class FileContent:
    """One blob of a repository. Damage that it meets in the disk cache is mended from the blob store."""

    def __init__(
        self,
        oid: bytes,
        repository: Repository,
        blobs: BlobStore,
        cache: PackCache,
        checksums: ChecksumCache,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._oid = oid
        self._repository = repository
        self._blobs = blobs
        self._cache = cache
        self._checksums = checksums
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime

    async def read(self, size_bytes: int, wanted: range) -> AsyncGenerator[bytes, None]:
        """Gives no wrong byte. `size_bytes` is what the client is told, and that is checked too."""
        if size_bytes <= self._runtime.limits.checksums.checked_whole_bytes_max:
            with suppress(TooLarge):  # It is a delta of a large file.
                _, content = await self._reader().read(self._oid)
                await self._check_size(size_bytes, len(content))
                with self._buffered_bytes.hold(len(content)):
                    for at in wanted[::_CHUNK_BYTES]:
                        yield content[at : min(at + _CHUNK_BYTES, wanted.stop)]
                return
        checksums = await self._checksums.get(self._as_large_file())
        await self._check_size(size_bytes, checksums.size_bytes)
        mended_at = None
        while wanted:
            try:
                async with (
                    aclosing(self._unchecked(checksums.blocks_around(wanted), size_bytes)) as pieces,
                    aclosing(checked_part(pieces, checksums, wanted, self._runtime)) as checked,
                ):
                    async for piece in checked:
                        yield piece
                        wanted = wanted[len(piece) :]
            except DamagedPack:  # The blob store's own copy is at fault.
                raise
            except DataLoss as error:
                if mended_at == wanted.start:
                    raise DataLoss(f"blob {self._oid.hex()} is corrupt in the blob store: {error}") from None
                mended_at = wanted.start
                await self._mend()

    async def whole(self) -> AsyncGenerator[bytes, None]:
        """Needs no checksums, but damage shows only at the end. So it is not for a download that resumes."""
        hasher = self._repository.format.object_hasher(BLOB, await self._reader().size(self._oid))
        async with aclosing(self._from_start()) as chunks:
            async for chunk in chunks:
                if len(chunk) < _HASHED_ON_LOOP_BYTES_MAX:
                    hasher.update(chunk)
                else:
                    await self._runtime.threads.run(hasher.update, chunk)
                yield chunk
        if hasher.digest() != self._oid:
            await self._mend()
            raise DataLoss(f"blob {self._oid.hex()} did not match its id; try again")

    async def store_checksums(self) -> None:
        await self._checksums.load_or_make(self._as_large_file())

    def _reader(self) -> ObjectReader:
        return ObjectReader(self._repository.locator, BUDGET)

    def _as_large_file(self) -> LargeFile:
        stored = StoredChecksums(self._repository.id, GIT_FILES, self._blobs, self._runtime)
        return LargeFile(stored, self._oid.hex(), self._compute_checksums, self._is_kept)

    async def _compute_checksums(self) -> BlockChecksums:
        try:
            return await checksums_of(self.whole(), self._runtime)
        except DamagedPack:
            raise
        except DataLoss:  # If the cache was at fault, it has been mended.
            return await checksums_of(self.whole(), self._runtime)

    async def _is_kept(self) -> bool:
        """Whether it is stored, and no collection has already condemned it."""
        repository = self._repository
        await repository.refresh()
        locate = partial(repository.locator.locate_trusted, self._oid)
        return await following_manifest(repository, self._runtime, locate) is not None

    async def _check_size(self, told_bytes: int, true_bytes: int) -> None:
        """A size is read from the header of a pack's entry, which has no checksum of its own."""
        if told_bytes != true_bytes:
            await self._mend()
            raise DataLoss(f"the stored size of blob {self._oid.hex()} is corrupt; try again")

    async def _mend(self) -> None:
        log.warning(
            "a file read wrongly", extra={"repository_id": self._repository.id, "oid": self._oid.hex()}
        )
        self._distrust_packs()
        await self._reader().mend(self._oid)

    async def _unchecked(self, wanted: range, size_bytes: int) -> AsyncGenerator[bytes, None]:
        """Only a file that is stored uncompressed can be read from the middle."""
        if len(wanted) < size_bytes:
            async with aclosing(self._reader().stream_part(self._oid, wanted)) as pieces:
                async for piece in pieces:
                    yield piece
                    wanted = wanted[len(piece) :]
        at = 0
        async with aclosing(self._from_start()) as chunks:
            while wanted and at < wanted.stop and (chunk := await anext(chunks, b"")):
                yield chunk[max(wanted.start - at, 0) : wanted.stop - at]
                at += len(chunk)

    async def _from_start(self) -> AsyncGenerator[bytes, None]:
        reader = self._reader()
        if await reader.is_large(self._oid, _CHUNK_BYTES):
            async with aclosing(self._inflated(reader)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        try:
            _, content = await reader.read(self._oid)
        except TooLarge:  # It is a large delta.
            async with aclosing(self._from_git()) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        with self._buffered_bytes.hold(len(content)):
            for at in range(0, len(content), _CHUNK_BYTES):
                yield content[at : at + _CHUNK_BYTES]

    async def _inflated(self, reader: ObjectReader) -> AsyncGenerator[bytes, None]:
        inflater = zlib.decompressobj()
        has_header = True
        async with aclosing(reader.stream_entry(self._oid)) as pieces:
            async for piece in pieces:
                with suppress(BadEntry, zlib.error):  # The stream ends with the news that it is damaged.
                    start = entries.read_header(piece, 0, reader.format.oid_bytes)[3] if has_header else 0
                    rest = piece[start:]
                    while not inflater.eof:
                        chunk = await self._runtime.threads.run(inflater.decompress, rest, _CHUNK_BYTES)
                        if not chunk:
                            break
                        rest = inflater.unconsumed_tail
                        yield chunk
                has_header = False

    async def _from_git(self) -> AsyncGenerator[bytes, None]:
        repository = self._repository
        try:
            async with (
                repository.views.open() as view,
                aclosing(self._git.stream(["cat-file", "blob", self._oid.hex()], view)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except RavennaError:  # Git may have met damage.
            self._distrust_packs()
            raise

    def _distrust_packs(self) -> None:
        """Have them checked before git next reads them. The bases of a delta may be in any."""
        for name in self._repository.state.packs:
            self._cache.distrust(self._repository.id, name)


class FileReader:
    """Opens the files of all of a replica's repositories."""

    def __init__(
        self, blobs: BlobStore, cache: PackCache, git: Git, buffered_bytes: Budget, runtime: Runtime
    ) -> None:
        self._blobs = blobs
        self._cache = cache
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._checksums = ChecksumCache(runtime)

    def open(self, oid: bytes, repository: Repository) -> FileContent:
        """The content of a blob. Nothing is read yet."""
        return FileContent(
            oid,
            repository,
            self._blobs,
            self._cache,
            self._checksums,
            self._git,
            self._buffered_bytes,
            self._runtime,
        )

    async def store_checksums(self, oids: Sequence[bytes], repository: Repository) -> None:
        """For the large files of a push, while the disk cache has them. What fails is left to readers."""
        with suppress(RavennaError):
            await repository.refresh()  # Its state may not list the push's pack yet.
            for oid in oids:
                await self.open(oid, repository).store_checksums()
