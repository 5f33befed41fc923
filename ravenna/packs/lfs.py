"""A repository's Git LFS objects in the blob store. A blob is there only once it has matched its name."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss, InvalidArgument, RavennaError, Unavailable
from ravenna.git.lfs import OID, Pointer
from ravenna.limits import MIB
from ravenna.refcas.archive import repository_folder
from ravenna.runtime import Runtime

LFS = "lfs"

_PIECE_BYTES = 2 * MIB


class LfsObjects:
    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._folder = f"{repository_folder(repository_id)}/{LFS}"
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
        checked = self._checked(pointer, chunks, lambda why: InvalidArgument(f"the upload is refused: {why}"))
        try:
            await self._blobs.upload_stream(self._key(pointer.oid), checked, pointer.size_bytes)
        except Unavailable:  # On Azure, a rival that finishes first takes away the blocks of the others.
            if await self.size(pointer.oid) != pointer.size_bytes:
                raise

    def read(self, pointer: Pointer, wanted: range | None = None) -> AsyncGenerator[bytes, None]:
        """All of an object is checked, and if it is damaged, its last piece is withheld."""
        if wanted is not None and len(wanted) < pointer.size_bytes:
            return self._pieces(pointer.oid, wanted)
        return self._checked(
            pointer,
            self._pieces(pointer.oid, range(pointer.size_bytes)),
            lambda why: DataLoss(f"{self._key(pointer.oid)} is corrupt in the blob store: {why}"),
        )

    async def check(self, pointer: Pointer) -> None:
        async with aclosing(self.read(pointer)) as pieces:
            async for _ in pieces:
                pass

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
