"""Keep the block checksums of large files, and check what is read against them.

An object's oid proves only the whole of it, and only at its end. That is too late for a range, and too late
even for a whole download: a client that is cut off asks for the rest, and keeps what it already has. So
no byte of a large file is sent until its block has matched a checksum.

Checksums are made only from content that has matched its oid. They are stored beside the object, under its
oid, and so outlive merges. They can always be made again: a reader that finds none, or damaged ones, reads
the file once and stores them. They go when their object does. A writer stores first and then looks whether
the object is still there, and a collection drops the object first and then lists, so one sees the other.
"""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DataLoss, FailedPrecondition, RavennaError
from ravenna.git.block_checksums import BLOCK_BYTES, BlockChecksums, ChecksumBuilder
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.archive import repository_prefix
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

# Their keys are repos/ID/checksums/git/OID and repos/ID/checksums/lfs/SHA256.
CHECKSUMS = "checksums"
GIT_FILES = "git"
LFS_FILES = "lfs"

_OID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class BlockDamaged(DataLoss):
    """What was read of a file does not match its checksums."""


class StoredChecksums:
    """The stored checksums of one repository's large files, by their oids in hex.

    `file_source` is `GIT_FILES` or `LFS_FILES`.
    """

    def __init__(self, repository_id: str, file_source: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._prefix = f"{repository_prefix(repository_id)}/{CHECKSUMS}/{file_source}"
        self._blobs = blobs
        self._runtime = runtime

    def key(self, oid: str) -> str:
        """The key in the blob store of a file's checksums."""
        return f"{self._prefix}/{oid}"

    async def oids(self) -> set[str]:
        """List the files that have checksums."""
        names = {blob.key.removeprefix(self.key("")) async for blob in self._blobs.list(self._prefix)}
        return set(filter(_OID.fullmatch, names))

    async def load(self, oid: str) -> BlockChecksums | None:
        """A file's checksums, or None if it has none. Raises `DataLoss` if they are damaged."""
        key = self.key(oid)
        try:
            data = await self._blobs.get(key)
            record = unwrap(pb.BlockChecksums, data, key)
        except BlobMissing:
            return None
        except FailedPrecondition:  # No checksum covers the number of the format.
            raise DataLoss(f"{key} is corrupt") from None
        if record.oid != oid:
            raise DataLoss(f"{key} belongs to another object")
        self._runtime.metrics.downloaded_bytes.inc(len(data))
        return BlockChecksums(record.size_bytes, record.crc32s)

    async def create(self, oid: str, checksums: BlockChecksums) -> None:
        """Store the checksums of an object that cannot be erased meanwhile. For any other, use `save`."""
        record = pb.BlockChecksums(oid=oid, size_bytes=checksums.size_bytes, crc32s=checksums.crc32s)
        await self._blobs.create(self.key(oid), wrap(record))

    async def save(self, oid: str, checksums: BlockChecksums, exists: Callable[[], Awaitable[bool]]) -> None:
        """Store an object's checksums, and delete them again if the object was erased meanwhile.

        `exists` says whether the object is still stored. A failure is only logged, since it only costs a
        later reader time.
        """
        try:
            await self.create(oid, checksums)
            if not await exists():
                await self.delete(oid)
        except RavennaError as error:
            log.warning("a file's checksums were not stored", extra={"cause": str(error)})

    async def delete(self, oid: str) -> None:
        """Delete a file's checksums, if it has any."""
        await self._blobs.delete(self.key(oid))


class LargeFile(NamedTuple):
    """What it takes to find or make a file's checksums."""

    stored: StoredChecksums
    oid: str
    compute: Callable[[], Awaitable[BlockChecksums]]  # reads all of its content
    exists: Callable[[], Awaitable[bool]]  # says whether it is still stored


class ChecksumCache:
    """The checksums that one process has used lately. Readers of one file share the work of getting them."""

    def __init__(self, runtime: Runtime) -> None:
        limits = runtime.limits
        self._runtime = runtime
        self._memory: LruCache[str, BlockChecksums] = LruCache.of_bytes(
            limits.checksums.checksum_memory_bytes_max
        )
        self._slots = FairSemaphore(
            limits.checksums.checksum_jobs_max, limits.node.slot_wait_seconds, "checks of large files"
        )
        self._obtaining: dict[str, asyncio.Task[BlockChecksums]] = {}

    async def get(self, file: LargeFile) -> BlockChecksums:
        """A file's checksums: from memory, else from the blob store, else computed from its content.

        The work goes on if the caller leaves, so a client that times out can succeed when it retries.
        """
        key = file.stored.key(file.oid)
        checksums = self._memory.get(key)
        if checksums is None:
            if key not in self._obtaining:
                self._obtaining[key] = self._runtime.tasks.spawn_shared(self.load_or_make(file))
                self._obtaining[key].add_done_callback(lambda _: self._obtaining.pop(key))
            checksums = await asyncio.shield(self._obtaining[key])
            self._memory.put(key, checksums, len(checksums.crc32s))
        return checksums

    async def load_or_make(self, file: LargeFile) -> BlockChecksums:
        """Load a file's checksums from the blob store, or compute and store them, whatever is in memory."""
        try:
            checksums = await file.stored.load(file.oid)
            if checksums:
                return checksums
        except DataLoss as error:
            log.warning("a file's checksums are made again", extra={"cause": str(error)})
            with suppress(RavennaError):  # A store that takes no writes can still be read.
                await file.stored.delete(file.oid)
        async with self._slots.hold():
            checksums = await file.compute()
        await file.stored.save(file.oid, checksums, file.exists)
        return checksums


async def checksums_of(content: AsyncGenerator[bytes, None], runtime: Runtime) -> BlockChecksums:
    """Compute the checksums of a stream of content, and close it.

    `content` must raise, at the latest at its end, unless it matches the file's oid.
    """
    builder = ChecksumBuilder()
    async with aclosing(content):
        async for piece in content:
            await runtime.threads.run(builder.update, piece)
    return builder.finish()


async def checked_part(
    pieces: AsyncIterator[bytes], checksums: BlockChecksums, wanted: range, runtime: Runtime
) -> AsyncGenerator[bytes, None]:
    """Yield the `wanted` range of a file, each block only once it has matched its checksum.

    `pieces`, which may be of any size, must make up `checksums.blocks_around(wanted)`. Raises `BlockDamaged`.
    """
    unchecked = checksums.blocks_around(wanted)
    held = b""
    async for piece in pieces:
        held += piece
        whole_block_bytes = len(held) - len(held) % BLOCK_BYTES
        has_all = len(held) >= len(unchecked)  # Only then may a short block be the file's last.
        ready_bytes = len(unchecked) if has_all else whole_block_bytes
        if not ready_bytes:
            continue
        blocks = held[:ready_bytes]
        held = held[ready_bytes:]
        start = unchecked.start
        if not await runtime.threads.run(checksums.match, start, blocks):
            raise BlockDamaged(f"bytes {start} to {start + ready_bytes - 1} fail their checksum")
        yield blocks[max(wanted.start - start, 0) : wanted.stop - start]
        unchecked = unchecked[ready_bytes:]
        if not unchecked:
            return
    raise BlockDamaged(f"it cannot be read from byte {unchecked.start} on")
