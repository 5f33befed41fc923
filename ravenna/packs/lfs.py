"""A repository's Git LFS objects in the blob store. A blob is there only once it has matched its name."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial

from ravenna.blob import BlobStore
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
from ravenna.refcas.archive import repository_folder
from ravenna.runtime import Runtime

LFS = "lfs"

_PIECE_BYTES = 2 * MIB


class LfsObjects:
    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._folder = f"{repository_folder(repository_id)}/{LFS}"
        self.checksums = StoredChecksums(repository_id, LFS_FILES, blobs, runtime)
        self._blobs = blobs
        self._runtime = runtime

    async def size(self, oid: str) -> int | None:
        return await self._blobs.size(self._key(oid))

    async def signed_url(self, oid: str) -> str | None:
        return await self._blobs.signed_url(self._key(oid), self._runtime.limits.signed_url_seconds)

    async def list(self) -> AsyncIterator[Pointer]:
        async for blob in self._blobs.list(self._folder):
            if OID.fullmatch(oid := blob.key.rpartition("/")[2]) and blob.key == self._key(oid):
                yield Pointer(oid, blob.size_bytes)

    async def put(self, pointer: Pointer, chunks: AsyncIterator[bytes]) -> None:
        """Raises `InvalidArgument`, and stores nothing, unless the content is the pointer's."""
        builder = ChecksumBuilder()
        is_large = pointer.size_bytes > self._runtime.limits.checked_whole_bytes_max

        async def checksummed() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                await self._runtime.threads.run(builder.update, chunk)
                yield chunk

        checked = self._checked(
            pointer,
            checksummed() if is_large else chunks,
            lambda why: InvalidArgument(f"the upload is refused: {why}"),
        )
        try:
            await self._blobs.upload_stream(self._key(pointer.oid), checked, pointer.size_bytes)
        except Unavailable:  # On Azure, a rival that finishes first takes away the blocks of the others.
            if await self.size(pointer.oid) != pointer.size_bytes:
                raise
            return  # Not all of this upload has been checked, and the rival stores the checksums.
        if is_large:
            await self.checksums.save(pointer.oid, builder.finish(), partial(self._exists, pointer.oid))

    async def read_part(
        self, pointer: Pointer, wanted: range, cache: ChecksumCache
    ) -> AsyncGenerator[bytes, None]:
        """Gives no wrong byte, and checks the pointer's size too."""
        if pointer.size_bytes <= self._runtime.limits.checked_whole_bytes_max:
            content = b"".join([piece async for piece in self.read(pointer)])
            yield content[wanted.start : wanted.stop]
            return
        checksums = await cache.get(self._as_large_file(pointer))
        try:
            if checksums.size_bytes != pointer.size_bytes:
                raise BlockDamaged(f"it has {pointer.size_bytes} bytes, and not {checksums.size_bytes}")
            if wanted:
                async with (
                    aclosing(self._pieces(pointer.oid, checksums.blocks_around(wanted))) as pieces,
                    aclosing(checked_part(pieces, checksums, wanted, self._runtime)) as checked,
                ):
                    async for piece in checked:
                        yield piece
        except BlockDamaged as error:
            raise DataLoss(f"{self._key(pointer.oid)} is corrupt in the blob store: {error}") from None

    def read(self, pointer: Pointer) -> AsyncGenerator[bytes, None]:
        """All of an object. Damage shows only at the end, so it is not for a download that resumes."""
        return self._checked(
            pointer,
            self._pieces(pointer.oid, range(pointer.size_bytes)),
            lambda why: DataLoss(f"{self._key(pointer.oid)} is corrupt in the blob store: {why}"),
        )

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

    def _key(self, oid: str) -> str:
        return f"{self._folder}/{oid[:2]}/{oid}"

    async def _pieces(self, oid: str, wanted: range) -> AsyncGenerator[bytes, None]:
        async def get(at: int) -> bytes:
            length = min(_PIECE_BYTES, wanted.stop - at)
            if len(data := await self._blobs.get(self._key(oid), at, length)) < length:
                raise DataLoss(f"{self._key(oid)} is cut short in the blob store")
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
