"""A response that is being made: its writer appends to a file, and each reader follows at its own pace."""

import asyncio
import logging
import os
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ravenna.errors import RavennaError, Unavailable, disk_errors
from ravenna.git import pktline
from ravenna.git.block_checksums import BlockChecksums, ChecksumBuilder, ChecksumsSoFar
from ravenna.git.pktline import Band
from ravenna.packs.store.rot import CacheDamaged
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

Checksums = BlockChecksums | ChecksumsSoFar

_MESSAGES_MAX = 32  # of progress; a reader that is further behind misses the older ones
_MESSAGE_BYTES_MAX = 4096


def read_exactly(descriptor: int, start: int, length: int) -> bytes:
    """Read a range of a cached file. It blocks, and raises `Unavailable` if the file is too short."""
    with disk_errors("read its cache"):
        data = os.pread(descriptor, length, start)
        if len(data) < length:
            raise Unavailable("the server's cache was cut short; try again")
    return data


def next_piece(blocks: Checksums, start: int, length: int) -> range:
    """Choose about `length` bytes to read. They end with a block, so that the next piece has none of it."""
    return range(start, blocks.blocks_around(range(start, start + length)).stop)


def read_checked(descriptor: int, blocks: Checksums, wanted: range) -> bytes:
    """Read a range of a response's file, and check the blocks that hold it. Blocks; raises `CacheDamaged`."""
    around = blocks.blocks_around(wanted)
    data = read_exactly(descriptor, around.start, len(around))
    if not blocks.match(around.start, data):
        log.warning("a cached file was damaged")
        raise CacheDamaged
    return data[wanted.start - around.start : wanted.stop - around.start]


class ResponseSpool:
    """A response with one writer and any number of readers.

    If the file cannot be written, or `path` is None, the rest passes through memory a piece at a time, and
    the writer waits for the slowest reader.

    A response that is `is_sideband_framed` is written in whole side-band lines, so progress and keep-alives
    can go between them.
    """

    def __init__(self, path: Path | None, is_sideband_framed: bool, runtime: Runtime) -> None:
        self.path = path
        self.is_sideband_framed = is_sideband_framed
        self.size_bytes = 0  # of all that has been written
        self.crc32 = 0  # of the same
        self.file_bytes = 0  # how much of that is in the file
        self._block_builder = ChecksumBuilder()
        self.blocks = self._block_builder.so_far()  # of the file
        self.is_all_in_file = path is not None
        self._runtime = runtime
        self._descriptor: int | None = None
        self._piece_in_memory = b""  # the last piece, if it is not in the file
        self._reader_offsets: dict[object, int] = {}
        self._messages: deque[bytes] = deque(maxlen=_MESSAGES_MAX)
        self._message_count = 0  # with those that `_messages` has dropped
        self._has_ended = False
        self._failure: RavennaError | None = None
        self._changed = asyncio.Event()

    async def write(self, data: bytes) -> None:
        """Add to the response. This waits for readers only if the data cannot go to the file."""
        if self.is_all_in_file:
            try:
                self.blocks = await self._runtime.run_to_completion(self._append, data)
                self.file_bytes += len(data)
            except OSError:
                self.is_all_in_file = False
        if not self.is_all_in_file:
            # Memory holds one piece, so every reader must have taken the one before.
            while any(offset < self.size_bytes for offset in self._reader_offsets.values()):
                await self._changed.wait()
            self._piece_in_memory = data
            self.crc32 = zlib.crc32(data, self.crc32)
        self.size_bytes += len(data)
        self._notify()

    def report_progress(self, message: bytes) -> None:
        """Send a message to the readers that want progress, once they have caught up. It is not cached."""
        self._messages.append(message[:_MESSAGE_BYTES_MAX])
        self._message_count += 1
        self._notify()

    def end(self, failure: RavennaError | None = None) -> None:
        """Say that no more will be written. Each reader raises the failure, if any, once it has read all."""
        self._has_ended = True
        self._failure = failure
        self._notify()

    def close(self) -> None:
        """Remove the file, unless it has been moved, once the writer and the readers have gone. It blocks."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self.path:
            with suppress(OSError):
                self.path.unlink()

    async def read(
        self,
        progress: bool,
        piece_bytes: Callable[[], int],
        read_file: Callable[[int, Checksums, range], Awaitable[bytes]],
    ) -> AsyncGenerator[bytes, None]:
        """Stream the response from its start, as it is written. Raises the writer's failure.

        A reader may start only while `is_all_in_file`, or before the first write. `piece_bytes` says how
        much to read next, and `read_file` runs `read_checked`.
        """
        loop = asyncio.get_running_loop()
        reader = object()
        offset = 0
        messages_seen = self._message_count
        last_sent_seconds = loop.time()
        self._reader_offsets[reader] = offset
        try:
            while True:
                if offset < self.file_bytes:
                    assert self._descriptor is not None
                    wanted = next_piece(self.blocks, offset, piece_bytes())
                    piece = await read_file(self._descriptor, self.blocks, wanted)
                    offset = wanted.stop
                elif offset < self.size_bytes:
                    piece = self._piece_in_memory
                    offset = self.size_bytes
                elif self._failure:
                    raise self._failure
                elif self._has_ended:
                    return
                elif progress and self.is_sideband_framed and messages_seen < self._message_count:
                    # This reader has caught up, and so is between two lines.
                    unseen = self._message_count - messages_seen
                    piece = pktline.sideband(Band.PROGRESS, b"".join(list(self._messages)[-unseen:]))
                    messages_seen = self._message_count
                elif await self._wait_for_change(last_sent_seconds):
                    continue
                else:
                    piece = pktline.KEEPALIVE
                self._reader_offsets[reader] = offset
                if not self.is_all_in_file:  # The writer may be waiting for this reader.
                    self._notify()
                yield piece
                last_sent_seconds = loop.time()
        finally:
            del self._reader_offsets[reader]
            self._notify()

    async def _wait_for_change(self, last_sent_seconds: float) -> bool:
        """Wait for the writer, or return False when it is time for a keep-alive.

        There is no other timeout, since what the writer waits for has deadlines of its own.
        """
        deadline = last_sent_seconds + self._runtime.limits.http.keepalive_seconds
        try:
            async with asyncio.timeout_at(deadline if self.is_sideband_framed else None):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _notify(self) -> None:
        """Wake the writer and all readers that are waiting now."""
        self._changed.set()
        self._changed = asyncio.Event()

    def _append(self, data: bytes) -> ChecksumsSoFar:
        """Write to the file, which the first call creates, and return the checksums of all of it. Blocks."""
        if self._descriptor is None:
            assert self.path
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        unwritten = memoryview(data)
        while unwritten:
            written_bytes = os.write(self._descriptor, unwritten)
            unwritten = unwritten[written_bytes:]
        self.crc32 = zlib.crc32(data, self.crc32)
        self._block_builder.update(data)
        return self._block_builder.so_far()
