"""A repository's Git LFS objects in the blob store.

A blob is there only once its content has matched its oid. An object that is erased and uploaded again gets
the next *generation*, and with it another key, so a late deletion of the old copy cannot take the new one.
The object's record (`records.py`) says which generation counts. `compaction/lfs.py` has the design of
erasure, and says how the records keep it from harming a user.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, InvalidArgument, RavennaError, Unavailable
from ravenna.git.block_checksums import BlockChecksums, ChecksumBuilder
from ravenna.git.lfs import OID, Pointer
from ravenna.packs.checksums import (
    LFS_FILES,
    BlockDamaged,
    ChecksumCache,
    LargeFile,
    StoredChecksums,
    checked_part,
    checksums_of,
)
from ravenna.packs.lfs.records import LfsRecord, LfsRecords
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.refcas.archive import repository_prefix
from ravenna.runtime import Runtime
from ravenna.units import MIB

LFS = "lfs"

_PIECE_BYTES = 2 * MIB
_FILE_NAME = re.compile(rf"({OID.pattern})(?:\.([0-9]+))?")  # SHA256, or SHA256.GENERATION


class LfsBlob(NamedTuple):
    """One stored copy of an object. Only that of the generation in the object's record counts."""

    oid: str
    generation: int
    size_bytes: int
    modified_ms: int


class LfsObjects:
    """Stores and reads the LFS objects of one repository. An oid here is a SHA-256 in hex.

    Whoever calls `put` or `claim` gives the node's `upload_notes`, if it keeps any.
    """

    def __init__(
        self,
        repository_id: str,
        blobs: BlobStore,
        runtime: Runtime,
        upload_notes: UploadNoteWriter | None = None,
    ) -> None:
        self._repository_id = repository_id
        self._upload_notes = upload_notes
        self._prefix = f"{repository_prefix(repository_id)}/{LFS}"
        self.checksums = StoredChecksums(repository_id, LFS_FILES, blobs, runtime)
        self.records = LfsRecords(repository_id, blobs, runtime)
        self._blobs = blobs
        self._runtime = runtime

    async def size(self, oid: str) -> int | None:
        """An object's size in bytes, or None unless it can be downloaded."""
        record = await self.records.get(oid)
        if record.condemned:
            return None
        return await self._blobs.size(self._key(oid, record.generation))

    async def is_erased(self, oid: str) -> bool:
        """Whether it was here, has been erased or is about to be, and has not been uploaded since."""
        record = await self.records.get(oid)
        if record.condemned:
            return True
        if record.used_ms or not record.generation:  # It is in use, or has never been erased.
            return False
        # An upload may have stored the blob, and died before it wrote the record.
        return await self._blobs.size(self._key(oid, record.generation)) is None

    async def is_lost(self, oid: str, noted_generation: int | None = None) -> bool:
        """Whether it cannot be had, though its record or a note of its upload says that it is in use."""
        record = await self.records.get(oid)
        is_noted = noted_generation is not None and noted_generation >= record.generation
        if record.condemned:  # It is being erased, unless the record is older than the note.
            return (noted_generation or 0) > record.generation
        if not (record.used_ms or is_noted):
            return False
        if await self._blobs.size(self._key(oid, record.generation)) is not None:
            return False
        return await self.records.get(oid) == record  # Otherwise it has just been erased.

    async def lost(self, noted: Mapping[str, int], read_every_record: bool = False) -> set[str]:
        """Return the objects that are lost, given `noted_uploads`.

        Without `read_every_record`, the first blob of an object hides the loss of a later upload that has no
        note any more. That blob is still there only if its deletion has failed.
        """
        expected = await self.records.oids() | noted.keys()  # first, since a blob is stored before both
        if not expected:
            return set()
        stored = {blob.oid: blob.generation async for blob in self.blobs()}  # Generation 0 is listed first.
        lost = set()

        async def look_up(oid: str) -> None:
            try:
                if await self.is_lost(oid, noted.get(oid)):
                    lost.add(oid)
            except DataLoss:
                # A caller that reads every record also reads every stored object, and so meets this one's.
                if not (read_every_record and oid in stored):
                    raise

        if not read_every_record:
            # The listing is enough for an object that has never been erased, as nearly all have not.
            expected -= {oid for oid, generation in stored.items() if not (generation or noted.get(oid))}
        await for_each(sorted(expected), look_up, self._runtime.limits.objects.downloads_max)
        return lost

    async def claim(self, oid: str) -> int | None:
        """Start an object's retention anew, for a client that would otherwise upload it.

        Returns its size, or None if the client must upload it after all. A condemned object can still be
        claimed.
        """
        record = await self.records.get(oid)
        size_bytes = await self._blobs.size(self._key(oid, record.generation))
        if size_bytes is None or not await self._note_use(oid, record):
            return None
        return size_bytes

    async def signed_url(self, oid: str) -> str | None:
        """A short-lived URL at which the blob store itself serves an object, or None if it gives none."""
        key = await self._current_key(oid)
        return await self._blobs.signed_url(key, self._runtime.limits.lfs.signed_url_seconds)

    async def blobs(self) -> AsyncIterator[LfsBlob]:
        """List every stored copy, of any generation. Blobs with other keys are passed over."""
        async for blob in self._blobs.list(self._prefix):
            match = _FILE_NAME.fullmatch(blob.key.rpartition("/")[2])
            if not match:
                continue
            oid = match[1]
            generation = int(match[2] or 0)
            if blob.key == self._key(oid, generation):
                yield LfsBlob(oid, generation, blob.size_bytes, blob.modified_ms)

    async def list(self) -> AsyncIterator[Pointer]:
        """List each object once. Some may be erased by the time that they are read: see `unless_erased`."""
        last_oid = ""
        async for blob in self.blobs():
            if blob.oid != last_oid:
                yield Pointer(blob.oid, blob.size_bytes)
            last_oid = blob.oid

    @asynccontextmanager
    async def unless_erased(self, oid: str) -> AsyncIterator[None]:
        """Suppress the `BlobMissing` of a block that fails because the object has been erased."""
        try:
            yield
        except BlobMissing:
            if await self._exists(oid):
                raise

    async def delete(self, oid: str, generation: int) -> None:
        """Delete the copy of a generation that is over, and the object's checksums.

        If a new upload loses its checksums this way, they are made again.
        """
        await self.checksums.delete(oid)
        await self._blobs.delete(self._key(oid, generation))

    async def put(
        self,
        pointer: Pointer,
        chunks: AsyncIterator[bytes],
        check_not_banned: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Store an uploaded object, and start its retention.

        Raises `InvalidArgument`, and stores nothing, unless the content is the pointer's. Raises
        `Unavailable` if the client should upload it again.

        `check_not_banned` is awaited if the object has ever been erased, since that may have been by a purge
        that came after the caller's own check. A later purge ends the generation that this upload writes to.
        """
        builder = ChecksumBuilder()
        is_large = pointer.size_bytes > self._runtime.limits.checksums.checked_whole_bytes_max

        async def checksummed() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                await self._runtime.threads.run(builder.update, chunk)
                yield chunk

        checked = self._verified(
            pointer,
            checksummed() if is_large else chunks,
            lambda why: InvalidArgument(f"the upload is refused: {why}"),
        )
        record = await self.records.get(pointer.oid)
        if record.generation and check_not_banned:
            await check_not_banned()
        key = self._key(pointer.oid, record.generation)
        try:
            await self._blobs.upload_stream(key, checked, pointer.size_bytes)
        except Unavailable:  # On Azure, the first upload to finish takes away the blocks of the others.
            if await self.claim(pointer.oid) != pointer.size_bytes:
                raise
            return  # Not all of this upload has been checked, and the other one stores the checksums.
        if not await self._note_use(pointer.oid, record):
            await self._blobs.delete(key)
            raise Unavailable("an older copy of the object was erased during the upload; upload it again")
        if is_large:
            await self.checksums.save(pointer.oid, builder.finish(), partial(self._exists, pointer.oid))

    async def read_part(
        self, pointer: Pointer, wanted: range, cache: ChecksumCache
    ) -> AsyncGenerator[bytes, None]:
        """Yield a range of an object, with no byte that has not been checked. Raises `DataLoss`.

        It checks the pointer's size too. A small object is checked whole, and a large one block by block.
        """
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
        """Yield all of an object, and check it against its oid. Raises `DataLoss`.

        Damage shows only at the end, so this is not for a download that resumes.
        """
        key = await self._current_key(pointer.oid)

        def make_error(why: str) -> DataLoss:
            return DataLoss(f"{key} is corrupt in the blob store: {why}")

        async with (
            aclosing(self._pieces(key, range(pointer.size_bytes))) as pieces,
            aclosing(self._verified(pointer, pieces, make_error)) as checked,
        ):
            async for piece in checked:
                yield piece

    async def check(self, pointer: Pointer) -> None:
        """Read all of an object, only to raise `DataLoss` if it is damaged."""
        async with aclosing(self.read(pointer)) as pieces:
            async for _ in pieces:
                pass

    async def _note_use(self, oid: str, record: LfsRecord) -> bool:
        """Record the use of an object whose blob is stored. False if that generation has been erased."""
        # The note comes first, so a record that shows a use needs no other.
        if self._upload_notes and not record.used_ms:
            await self._upload_notes.note(self._repository_id, oid, record.generation)
        return await self.records.note_use(oid, record)

    def _as_large_file(self, pointer: Pointer) -> LargeFile:
        async def compute() -> BlockChecksums:
            return await checksums_of(self.read(pointer), self._runtime)

        return LargeFile(self.checksums, pointer.oid, compute, partial(self._exists, pointer.oid))

    async def _exists(self, oid: str) -> bool:
        return await self.size(oid) is not None

    async def _current_key(self, oid: str) -> str:
        return self._key(oid, (await self.records.get(oid)).generation)

    def _key(self, oid: str, generation: int) -> str:
        key = f"{self._prefix}/{oid[:2]}/{oid}"
        return f"{key}.{generation}" if generation else key

    async def _pieces(self, key: str, wanted: range) -> AsyncGenerator[bytes, None]:
        """Yield a range of a blob in pieces, unchecked."""

        async def get(at: int) -> bytes:
            length = min(_PIECE_BYTES, wanted.stop - at)
            data = await self._blobs.get(key, at, length)
            if len(data) < length:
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

    async def _verified(
        self, pointer: Pointer, chunks: AsyncIterator[bytes], make_error: Callable[[str], RavennaError]
    ) -> AsyncGenerator[bytes, None]:
        """Pass chunks on, and raise `make_error(why)` unless together they are the pointer's content.

        The last chunk is held back until then, so that wrong content never reaches its consumer whole.
        """
        hasher = hashlib.sha256()
        size = 0
        held = b""
        async for chunk in chunks:
            size += len(chunk)
            if size > pointer.size_bytes:
                raise make_error(f"it has over the {pointer.size_bytes} bytes that were declared")
            if held:
                yield held
            held = chunk
            await self._runtime.threads.run(hasher.update, chunk)
        if size < pointer.size_bytes:
            raise make_error(f"it has {size} bytes, and not {pointer.size_bytes}")
        if hasher.hexdigest() != pointer.oid:
            raise make_error(f"its SHA-256 is {hasher.hexdigest()}, and not {pointer.oid}")
        if held:
            yield held
