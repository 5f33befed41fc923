"""Stream the content of a Git blob, or a range of it, and verify every byte.

A blob's oid verifies only the whole of it, and only at the end. So a small blob is read and verified whole
before any of it is sent, and a large one is verified block by block against stored checksums.
`packs/checksums.py` has the design of those.

A mismatch mostly means that the disk cache is damaged. The cached pack is then repaired from the blob store.
"""

import logging
import zlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from ravenna.blob import BlobStore
from ravenna.concurrency.budget import Budget
from ravenna.errors import DataLoss, RavennaError
from ravenna.git import entries
from ravenna.git.block_checksums import BlockChecksums
from ravenna.git.entries import BadEntry, TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.process import Git
from ravenna.packs.checksums import (
    GIT_FILES,
    ChecksumCache,
    LargeFile,
    StoredChecksums,
    checked_part,
    checksums_of,
)
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import DamagedPack, retry_if_repacked
from ravenna.replica.graph.objects import READ_BUDGET
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 * MIB
_HASHED_ON_LOOP_BYTES_MAX = 64 * KIB  # Below this, a trip to a thread costs more.


class FileContent:
    """The content of one blob of a repository. Get one from `FileReader.open`."""

    def __init__(
        self,
        oid: bytes,
        repository: Repository,
        *,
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
        """Yield a range of the blob's bytes, each of which is verified before it is yielded.

        `size_bytes` is the size that the client is told, and that is verified too. Raises `DataLoss`.
        """
        if size_bytes <= self._runtime.limits.checksums.checked_whole_bytes_max:
            with suppress(TooLarge):  # It is a delta of a large file, so it is read as a large one.
                _, content = await self._new_reader().read(self._oid)
                await self._check_size(size_bytes, len(content))
                with self._buffered_bytes.reserve(len(content)):
                    for offset in wanted[::_CHUNK_BYTES]:
                        yield content[offset : min(offset + _CHUNK_BYTES, wanted.stop)]
                return

        checksums = await self._checksums.get(self._as_large_file())
        await self._check_size(size_bytes, checksums.size_bytes)
        repaired_at_offset = None
        while wanted:  # After a repair, it resumes at the first byte that has not been sent.
            try:
                async with (
                    aclosing(self._unverified_range(checksums.blocks_around(wanted), size_bytes)) as pieces,
                    aclosing(checked_part(pieces, checksums, wanted, self._runtime)) as verified,
                ):
                    async for piece in verified:
                        yield piece
                        wanted = wanted[len(piece) :]
            except DamagedPack:  # The blob store's own copy is at fault.
                raise
            except DataLoss as error:
                if repaired_at_offset == wanted.start:  # The repair did not help.
                    self._runtime.metrics.damaged_packs.inc()
                    raise DataLoss(f"blob {self._oid.hex()} is corrupt in the blob store: {error}") from None
                repaired_at_offset = wanted.start
                await self._repair_cache()

    async def whole(self) -> AsyncGenerator[bytes, None]:
        """Yield all of the blob, and raise `DataLoss` at the end if it did not match its oid.

        This needs no block checksums. But wrong bytes may have been sent by the time that it raises, so it
        is not for a download that the client can resume.
        """
        size_bytes = await self._new_reader().size(self._oid)
        hasher = self._repository.format.object_hasher(BLOB, size_bytes)
        async with aclosing(self._unverified_content()) as chunks:
            async for chunk in chunks:
                if len(chunk) < _HASHED_ON_LOOP_BYTES_MAX:
                    hasher.update(chunk)
                else:
                    await self._runtime.threads.run(hasher.update, chunk)
                yield chunk
        if hasher.digest() != self._oid:
            await self._repair_cache()
            raise DataLoss(f"blob {self._oid.hex()} did not match its id; try again")

    async def store_checksums(self) -> None:
        """Compute and store the blob's block checksums, unless they are stored already."""
        await self._checksums.load_or_make(self._as_large_file())

    def _new_reader(self) -> ObjectReader:
        return ObjectReader(self._repository.locator, READ_BUDGET)

    def _as_large_file(self) -> LargeFile:
        stored = StoredChecksums(self._repository.id, GIT_FILES, self._blobs, self._runtime)
        return LargeFile(stored, self._oid.hex(), self._compute_checksums, self._is_kept)

    async def _compute_checksums(self) -> BlockChecksums:
        try:
            return await checksums_of(self.whole(), self._runtime)
        except DamagedPack:
            raise
        except DataLoss:  # If the cache was at fault, `whole` has repaired it.
            return await checksums_of(self.whole(), self._runtime)

    async def _is_kept(self) -> bool:
        """Tell whether the blob is stored, and no collection has already condemned it."""
        repository = self._repository
        await repository.refresh()
        locate = partial(repository.locator.locate_trusted, self._oid)
        return await retry_if_repacked(repository, self._runtime, locate) is not None

    async def _check_size(self, announced_bytes: int, verified_bytes: int) -> None:
        """Raise if the announced size is wrong. It came from a pack entry's header, which has no checksum."""
        if announced_bytes != verified_bytes:
            await self._repair_cache()
            raise DataLoss(f"the stored size of blob {self._oid.hex()} is corrupt; try again")

    async def _repair_cache(self) -> None:
        """Renew what is cached of the blob's pack. Raises `DamagedPack` if the stored pack is at fault."""
        log.warning(
            "a file read wrongly", extra={"repository_id": self._repository.id, "oid": self._oid.hex()}
        )
        self._distrust_packs()
        await self._new_reader().repair_pack_of(self._oid)

    def _distrust_packs(self) -> None:
        """Have every cached pack verified before git next reads it. The bases of a delta may be in any."""
        self._cache.require_recheck(self._repository.id)

    async def _unverified_range(self, wanted: range, size_bytes: int) -> AsyncGenerator[bytes, None]:
        """Yield a range of the content, in the cheapest way that the blob's storage allows."""
        if len(wanted) < size_bytes:
            # Only a file that is stored uncompressed can be read from the middle.
            async with aclosing(self._new_reader().stream_part(self._oid, wanted)) as pieces:
                async for piece in pieces:
                    yield piece
                    wanted = wanted[len(piece) :]

        # For whatever is still wanted, read from the start and discard what comes before it.
        offset = 0
        async with aclosing(self._unverified_content()) as chunks:
            while wanted and offset < wanted.stop:
                chunk = await anext(chunks, b"")
                if not chunk:
                    break
                yield chunk[max(wanted.start - offset, 0) : wanted.stop - offset]
                offset += len(chunk)

    async def _unverified_content(self) -> AsyncGenerator[bytes, None]:
        """Yield the content from its start, without holding a large blob in memory."""
        reader = self._new_reader()
        if await reader.is_large(self._oid, _CHUNK_BYTES):
            async with aclosing(self._inflate_entry(reader)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        try:
            _, content = await reader.read(self._oid)
        except TooLarge:  # It is a large delta.
            async with aclosing(self._read_with_git()) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        with self._buffered_bytes.reserve(len(content)):
            for offset in range(0, len(content), _CHUNK_BYTES):
                yield content[offset : offset + _CHUNK_BYTES]

    async def _inflate_entry(self, reader: ObjectReader) -> AsyncGenerator[bytes, None]:
        """Yield the content of a blob that is not a delta, inflating its pack entry as that arrives."""
        inflater = zlib.decompressobj()
        is_first_piece = True
        async with aclosing(reader.stream_entry(self._oid)) as pieces:
            async for piece in pieces:
                # If the entry cannot be inflated, read on: the stream ends by reporting the damage.
                with suppress(BadEntry, zlib.error):
                    data_offset = 0
                    if is_first_piece:
                        _, _, _, data_offset = entries.read_header(piece, 0, reader.format.oid_bytes)
                    compressed = piece[data_offset:]
                    while not inflater.eof:
                        chunk = await self._runtime.threads.run(inflater.decompress, compressed, _CHUNK_BYTES)
                        if not chunk:
                            break
                        compressed = inflater.unconsumed_tail
                        yield chunk
                is_first_piece = False

    async def _read_with_git(self) -> AsyncGenerator[bytes, None]:
        try:
            async with (
                self._repository.views.open() as view,
                aclosing(self._git.stream(["cat-file", "blob", self._oid.hex()], view)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except RavennaError:  # Git may have met damage.
            self._distrust_packs()
            raise


class FileReader:
    """Opens the files of all of a replica's repositories, which share one cache of block checksums."""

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
        """Return a handle on the content of a blob. Nothing is read yet."""
        return FileContent(
            oid,
            repository,
            blobs=self._blobs,
            cache=self._cache,
            checksums=self._checksums,
            git=self._git,
            buffered_bytes=self._buffered_bytes,
            runtime=self._runtime,
        )

    async def store_checksums(self, oids: Sequence[bytes], repository: Repository) -> None:
        """Store the block checksums of the large files of a push, while the disk cache still has them.

        A failure is ignored, since a file's first reader computes the checksums if there are none.
        """
        with suppress(RavennaError):
            await repository.refresh()  # Its state may not list the push's pack yet.
            for oid in oids:
                await self.open(oid, repository).store_checksums()
