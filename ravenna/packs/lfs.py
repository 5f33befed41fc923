"""A repository's Git LFS objects in the blob store. A blob is there only once it has matched its name."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, InvalidArgument, RavennaError, Unavailable
from ravenna.git.blocks import BlockChecksums, ChecksumBuilder
from ravenna.git.lfs import OID, Pointer
from ravenna.limits import MIB
from ravenna.packs.checksums import (
    LFS_FILES,
    BlockDamaged,
    ChecksumCache,
    LargeFile,
    StoredChecksums,
    checked_part,
    checksums_of,
)
from ravenna.packs.lfs_records import LfsRecords
from ravenna.refcas.archive import repository_folder
from ravenna.runtime import Runtime

LFS = "lfs"

_PIECE_BYTES = 2 * MIB
_FILE_NAME = re.compile(rf"({OID.pattern})(?:\.([0-9]+))?")


class LfsBlob(NamedTuple):
    """One stored copy of an object. Only that of the generation in the object's record counts."""

    oid: str
    generation: int
    size_bytes: int
    modified_ms: int


class LfsObjects:
    """Of one repository. `compaction/lfs.py` says how their records keep an erasure from harming a user."""

    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._folder = f"{repository_folder(repository_id)}/{LFS}"
        self.checksums = StoredChecksums(repository_id, LFS_FILES, blobs, runtime)
        self.records = LfsRecords(repository_id, blobs, runtime)
        self._blobs = blobs
        self._runtime = runtime

    async def size(self, oid: str) -> int | None:
        """None unless it can be downloaded."""
        record = await self.records.get(oid)
        return None if record.condemned else await self._blobs.size(self._key(oid, record.generation))

    async def is_erased(self, oid: str) -> bool:
        """Whether it was here, has been erased or is about to be, and has not been uploaded since."""
        record = await self.records.get(oid)
        if record.condemned:
            return True
        if record.used_ms or not record.generation:
            return False
        # An upload may have stored the blob, and died before it wrote the record.
        return await self._blobs.size(self._key(oid, record.generation)) is None

    async def claim(self, oid: str) -> int | None:
        """Like `size`, for a client that would otherwise upload it. Its retention starts anew."""
        record = await self.records.get(oid)
        size_bytes = await self._blobs.size(self._key(oid, record.generation))
        if size_bytes is None or not await self.records.note_use(oid, record):
            return None
        return size_bytes

    async def signed_url(self, oid: str) -> str | None:
        return await self._blobs.signed_url(
            await self._current_key(oid), self._runtime.limits.lfs.signed_url_seconds
        )

    async def blobs(self) -> AsyncIterator[LfsBlob]:
        async for blob in self._blobs.list(self._folder):
            if match := _FILE_NAME.fullmatch(blob.key.rpartition("/")[2]):
                oid = match[1]
                generation = int(match[2] or 0)
                if blob.key == self._key(oid, generation):
                    yield LfsBlob(oid, generation, blob.size_bytes, blob.modified_ms)

    async def list(self) -> AsyncIterator[Pointer]:
        """Some may be erased by the time that they are read: see `unless_erased`."""
        last_oid = ""
        async for blob in self.blobs():
            if blob.oid != last_oid:
                yield Pointer(blob.oid, blob.size_bytes)
            last_oid = blob.oid

    @asynccontextmanager
    async def unless_erased(self, oid: str) -> AsyncIterator[None]:
        """Ends the block with no error if it fails because the object has gone since it was listed."""
        try:
            yield
        except BlobMissing:
            if await self._exists(oid):
                raise

    async def delete(self, oid: str, generation: int) -> None:
        """For a generation that is over. Checksums that a new upload loses this way are made again."""
        await self.checksums.delete(oid)
        await self._blobs.delete(self._key(oid, generation))

    async def put(self, pointer: Pointer, chunks: AsyncIterator[bytes]) -> None:
        """Raises `InvalidArgument`, and stores nothing, unless the content is the pointer's."""
        builder = ChecksumBuilder()
        is_large = pointer.size_bytes > self._runtime.limits.checksums.checked_whole_bytes_max

        async def checksummed() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                await self._runtime.threads.run(builder.update, chunk)
                yield chunk

        checked = self._checked(
            pointer,
            checksummed() if is_large else chunks,
            lambda why: InvalidArgument(f"the upload is refused: {why}"),
        )
        record = await self.records.get(pointer.oid)
        key = self._key(pointer.oid, record.generation)
        try:
            await self._blobs.upload_stream(key, checked, pointer.size_bytes)
        except Unavailable:  # On Azure, a rival that finishes first takes away the blocks of the others.
            if await self.claim(pointer.oid) != pointer.size_bytes:
                raise
            return  # Not all of this upload has been checked, and the rival stores the checksums.
        if not await self.records.note_use(pointer.oid, record):
            await self._blobs.delete(key)
            raise Unavailable("an older copy of the object was erased during the upload; upload it again")
        if is_large:
            await self.checksums.save(pointer.oid, builder.finish(), partial(self._exists, pointer.oid))

    async def read_part(
        self, pointer: Pointer, wanted: range, cache: ChecksumCache
    ) -> AsyncGenerator[bytes, None]:
        """Gives no wrong byte, and checks the pointer's size too."""
        if pointer.size_bytes <= self._runtime.limits.checksums.checked_whole_bytes_max:
            content = b"".join([piece async for piece in self.read(pointer)])
            yield content[wanted.start : wanted.stop]
            return
        checksums = await cache.get(self._as_large_file(pointer))
        key = await self._current_key(pointer.oid)
        try:
            if checksums.size_bytes != pointer.size_bytes:
                raise BlockDamaged(f"it has {pointer.size_bytes} bytes, and not {checksums.size_bytes}")
            if wanted:
                async with (
                    aclosing(self._pieces(key, checksums.blocks_around(wanted))) as pieces,
                    aclosing(checked_part(pieces, checksums, wanted, self._runtime)) as checked,
                ):
                    async for piece in checked:
                        yield piece
        except BlockDamaged as error:
            raise DataLoss(f"{key} is corrupt in the blob store: {error}") from None

    async def read(self, pointer: Pointer) -> AsyncGenerator[bytes, None]:
        """All of an object. Damage shows only at the end, so it is not for a download that resumes."""
        key = await self._current_key(pointer.oid)

        def fault(why: str) -> DataLoss:
            return DataLoss(f"{key} is corrupt in the blob store: {why}")

        async with (
            aclosing(self._pieces(key, range(pointer.size_bytes))) as pieces,
            aclosing(self._checked(pointer, pieces, fault)) as checked,
        ):
            async for piece in checked:
                yield piece

    async def check(self, pointer: Pointer) -> None:
        async with aclosing(self.read(pointer)) as pieces:
            async for _ in pieces:
                pass

    def _as_large_file(self, pointer: Pointer) -> LargeFile:
        async def compute() -> BlockChecksums:
            return await checksums_of(self.read(pointer), self._runtime)

        return LargeFile(self.checksums, pointer.oid, compute, partial(self._exists, pointer.oid))

    async def _exists(self, oid: str) -> bool:
        return await self.size(oid) is not None

    async def _current_key(self, oid: str) -> str:
        return self._key(oid, (await self.records.get(oid)).generation)

    def _key(self, oid: str, generation: int) -> str:
        key = f"{self._folder}/{oid[:2]}/{oid}"
        return f"{key}.{generation}" if generation else key

    async def _pieces(self, key: str, wanted: range) -> AsyncGenerator[bytes, None]:
        async def get(at: int) -> bytes:
            length = min(_PIECE_BYTES, wanted.stop - at)
            if len(data := await self._blobs.get(key, at, length)) < length:
                raise DataLoss(f"{key} is cut short in the blob store")
            self._runtime.metrics.downloaded_bytes.inc(length)
            return data

        reads: list[asyncio.Task[bytes]] = []  # The next is read while one is sent.
        try:
            for at in wanted[::_PIECE_BYTES]:
                reads.append(self._runtime.tasks.spawn(get(at)))
                if len(reads) > 1:
                    yield await reads.pop(0)
            for read in reads:
                yield await read
        finally:
            for read in reads:
                read.cancel()

    async def _checked(
        self, pointer: Pointer, chunks: AsyncIterator[bytes], fault: Callable[[str], RavennaError]
    ) -> AsyncGenerator[bytes, None]:
        hasher, size, held = hashlib.sha256(), 0, b""
        async for chunk in chunks:
            if (size := size + len(chunk)) > pointer.size_bytes:
                raise fault(f"it has over the {pointer.size_bytes} bytes that were declared")
            if held:
                yield held
            await self._runtime.threads.run(hasher.update, held := chunk)
        if size < pointer.size_bytes:
            raise fault(f"it has {size} bytes, and not {pointer.size_bytes}")
        if hasher.hexdigest() != pointer.oid:
            raise fault(f"its SHA-256 is {hasher.hexdigest()}, and not {pointer.oid}")
        if held:
            yield held
