"""One answer while it is being made: its maker writes to a file, and each reader follows at its own pace."""

import asyncio
import os
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ravenna.errors import RavennaError, Unavailable, disk_errors
from ravenna.git import pktline
from ravenna.git.pktline import Band
from ravenna.runtime import Runtime

_MESSAGES_MAX = 32
_MESSAGE_BYTES_MAX = 4096


def read_exactly(descriptor: int, start: int, length: int) -> bytes:
    with disk_errors("read its cache"):
        if len(data := os.pread(descriptor, length, start)) < length:
            raise Unavailable("the server's cache was cut short; try again")
    return data


class ResponseSpool:
    """If the file cannot be written, or there is to be none, the rest passes through memory a piece at a
    time, and the maker waits for the slowest reader.

    An answer that is `in_band` is written in whole side-band lines, so progress can go between them.
    """

    def __init__(self, path: Path | None, in_band: bool, runtime: Runtime) -> None:
        self.path = path
        self.size_bytes = self.crc32 = 0
        self.filed_bytes = 0
        self.on_file = path is not None  # whether all of it is, so far
        self.in_band = in_band
        self._runtime = runtime
        self._descriptor: int | None = None
        self._passing = b""  # the last piece, if it is not in the file
        self._positions: dict[object, int] = {}  # of the readers
        self._messages: deque[bytes] = deque(maxlen=_MESSAGES_MAX)
        self._said = 0
        self._ended = False
        self._failure: RavennaError | None = None
        self._changed = asyncio.Event()

    async def write(self, data: bytes) -> None:
        if self.on_file:
            try:
                await self._runtime.to_completion(self._append, data)
                self.filed_bytes += len(data)
            except OSError:
                self.on_file = False
        if not self.on_file:
            while any(position < self.size_bytes for position in self._positions.values()):
                await self._changed.wait()
            self._passing = data
            self.crc32 = zlib.crc32(data, self.crc32)
        self.size_bytes += len(data)
        self._wake()

    def say(self, progress: bytes) -> None:
        """To those readers that have caught up, and want it. It is no part of the answer."""
        self._messages.append(progress[:_MESSAGE_BYTES_MAX])
        self._said += 1
        self._wake()

    def end(self, failure: RavennaError | None = None) -> None:
        self._ended, self._failure = True, failure
        self._wake()

    def close(self) -> None:
        """Once the maker and the readers have gone. Blocks."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self.path:
            with suppress(OSError):
                self.path.unlink()

    async def read(
        self,
        progress: bool,
        piece_bytes: Callable[[], int],
        read_file: Callable[[int, int, int], Awaitable[bytes]],
    ) -> AsyncGenerator[bytes, None]:
        """A reader may start only while `on_file`, or before the first write. Raises the maker's failure."""
        reader, at, heard, loop = object(), 0, self._said, asyncio.get_running_loop()
        self._positions[reader], quiet_since = at, loop.time()
        try:
            while True:
                if at < self.filed_bytes:
                    assert self._descriptor is not None
                    length = min(self.filed_bytes - at, piece_bytes())
                    piece = await read_file(self._descriptor, at, length)
                    at += length
                elif at < self.size_bytes:
                    piece, at = self._passing, self.size_bytes
                elif self._failure:
                    raise self._failure
                elif self._ended:
                    return
                elif progress and self.in_band and heard < self._said:
                    piece = pktline.sideband(Band.PROGRESS, b"".join([*self._messages][heard - self._said :]))
                    heard = self._said
                elif await self._await_change(quiet_since):
                    continue
                else:
                    piece = pktline.KEEPALIVE
                self._positions[reader] = at
                if not self.on_file:
                    self._wake()
                yield piece
                quiet_since = loop.time()
        finally:
            del self._positions[reader]
            self._wake()

    async def _await_change(self, quiet_since: float) -> bool:
        """False if it is time for a keep-alive. What the maker waits for has deadlines of its own."""
        deadline = quiet_since + self._runtime.limits.http.keepalive_seconds
        try:
            async with asyncio.timeout_at(deadline if self.in_band else None):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _append(self, data: bytes) -> None:
        if self._descriptor is None:
            assert self.path
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        view = memoryview(data)
        while view:
            view = view[os.write(self._descriptor, view) :]
        self.crc32 = zlib.crc32(data, self.crc32)
