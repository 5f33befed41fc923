"""What the cloud stores share: deadlines, retries, lost replies, and moving large blobs in pieces."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

from ravenna.blob.faults import ConditionFailed, Fault, Missing, PastTheEnd
from ravenna.blob.store import BlobInfo, BlobMissing, Tagged
from ravenna.concurrency.fan_out import each
from ravenna.errors import Unavailable
from ravenna.limits import MIB
from ravenna.runtime import Runtime

T = TypeVar("T")

# The SDKs show progress only by whole requests, so these two set the slowest link that works, as
# well as a transfer's memory. S3 takes no smaller part, and at most 10,000 of them.
PIECE_BYTES = 5 * MIB
PIECES_AT_ONCE = 2
WRITE_ID = "writeid"  # a blob's metadata field
WRITE = "write to"
_PAUSE_SECONDS_MIN = 0.05
_PAUSE_SECONDS_MAX = 1.0


class Read(NamedTuple):
    data: bytes
    blob_bytes: int
    tag: str


class Page(NamedTuple):
    blobs: Sequence[BlobInfo]
    next_marker: str | None


class _Source:
    """The parts of an upload, read as one blob."""

    def __init__(self, parts: Sequence[bytes | Path]) -> None:
        self._parts = [(p, len(p) if isinstance(p, bytes) else p.stat().st_size) for p in parts]
        self.size_bytes = sum(size for _, size in self._parts)
        self.starts = range(0, self.size_bytes, PIECE_BYTES)

    def piece(self, start: int) -> bytes:
        found = []
        for part, size in self._parts:
            low, high = max(start, 0), min(start + PIECE_BYTES, size)
            if low < high:
                found.append(part[low:high] if isinstance(part, bytes) else _read_file(part, low, high))
            start -= size
        return b"".join(found)


class CloudStore(ABC):
    """A subclass makes single requests, on whole names, with its SDK's retries turned off: only here
    is it known whether a write was sent twice, and how much time is left."""

    def __init__(self, prefix: str, runtime: Runtime) -> None:
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._runtime = runtime

    async def create(self, key: str, data: bytes) -> bool:
        return await self._write_if(self._prefix + key, data, None)

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        return await self._write_if(self._prefix + key, data, tag)

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        name, threads = self._prefix + key, self._runtime.threads
        in_memory = all(isinstance(part, bytes) for part in parts)
        with _own_disk("read a file for"):
            source = _Source(parts) if in_memory else await threads.run(_Source, parts)
            if source.size_bytes > PIECE_BYTES:
                pieces = (await threads.run(source.piece, start) for start in source.starts)
                await self._put_pieces(name, pieces, source.size_bytes)
            else:
                data = source.piece(0) if in_memory else await threads.run(source.piece, 0)
                await self._call(WRITE, lambda: self._put(name, data))

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        if size_bytes > PIECE_BYTES:
            await self._put_pieces(self._prefix + key, _in_pieces(chunks), size_bytes)
        else:
            await self.upload(key, [chunk async for chunk in chunks])

    async def size(self, key: str) -> int | None:
        async def look() -> int | None:
            try:  # The answer to a HEAD has no code, to tell a missing blob from a missing bucket.
                return (await self._read(self._prefix + key, range(1))).blob_bytes
            except PastTheEnd:
                return 0
            except Missing:
                return None

        return await self._call("read", look)

    async def signed_url(self, key: str, seconds: int) -> str | None:
        return await self._call("read", lambda: self._sign(self._prefix + key, timedelta(seconds=seconds)))

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        pieces: dict[int, bytes] = {}

        async def keep(at: int, data: bytes) -> None:
            pieces[at] = data

        await self._read_pieces(key, start, 2**62 if length is None else length, keep)
        if len(pieces) == 1:
            return pieces[0]
        return await self._runtime.threads.run(b"".join, [pieces[at] for at in sorted(pieces)])

    async def get_tagged(self, key: str) -> Tagged | None:
        async def read() -> Tagged | None:
            with suppress(Missing):
                found = await self._read(self._prefix + key, None)
                return Tagged(found.data, found.tag)
            return None

        return await self._call("read", read)

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        def write(at: int, data: bytes) -> None:
            with target.open("r+b" if at else "wb") as sink:
                sink.seek(at)
                sink.write(data)

        with _own_disk("copy from"):
            await self._read_pieces(key, start, length, lambda *it: self._runtime.to_completion(write, *it))

    async def delete(self, key: str) -> None:
        async def delete() -> None:
            with suppress(Missing):
                await self._delete(self._prefix + key)

        await self._call("delete from", delete)

    async def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        async def page(marker: str | None) -> Page:
            return await self._call("list", lambda: self._list(f"{self._prefix}{folder}/", marker))

        marker = None
        while True:
            blobs, marker = await page(marker)
            for blob in blobs:
                yield blob._replace(key=blob.key.removeprefix(self._prefix))
            if not marker:  # An empty page need not be the last.
                return

    async def _write_if(self, name: str, data: bytes, tag: str | None) -> bool:
        write_id = self._runtime.new_id()

        async def write() -> bool:
            with suppress(ConditionFailed, Missing):
                await self._put_if(name, data, tag, write_id)
                return True
            # We may have lost to an earlier try of our own, whose reply never came, even one that aiohttp
            # repeated unasked. The content would not tell, since a rival's can be the same.
            return await self._write_id(name) == write_id

        return await self._call(WRITE, write, pieces=len(data) / PIECE_BYTES)

    async def _read_pieces(
        self, key: str, start: int, length: int, take: Callable[[int, bytes], Awaitable[None]]
    ) -> None:
        """The piece at 0 is taken first, even if it is empty, and the others in any order."""

        async def read(at: int) -> Read:
            # HTTP has no empty range, and a missing blob must still be noticed.
            wanted = range(start + at, start + min(at + PIECE_BYTES, max(length, 1)))
            try:
                return await self._read(self._prefix + key, wanted)
            except PastTheEnd:
                return Read(b"", 0, "")
            except Missing:
                raise BlobMissing(f"{key} is missing from the blob store") from None

        async def copy(at: int) -> None:
            piece = await self._call("read", lambda: read(at))
            if piece.tag != first.tag:
                raise unavailable("read", f"{key} changed meanwhile")
            await take(at, piece.data)

        first = await self._call("read", lambda: read(0))
        await take(0, first.data[:length])
        if rest := range(PIECE_BYTES, min(length, first.blob_bytes - start), PIECE_BYTES):
            await each(rest, copy, PIECES_AT_ONCE)

    async def _call(self, action: str, request: Callable[[], Awaitable[T]], pieces: float = 1) -> T:
        """Repeat a request while its failures may pass. It gets the usual time for each of its pieces."""
        seconds = self._runtime.limits.stores.blob_seconds * max(pieces, 1)
        cause, pause = f"it did not answer in {seconds:.3g} s", _PAUSE_SECONDS_MIN
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        return await request()
                    except Fault as fault:
                        cause = str(fault)
                        if not fault.passing:
                            break
                    await asyncio.sleep(pause * self._runtime.randomness.uniform(0.5, 1))
                    pause = min(2 * pause, _PAUSE_SECONDS_MAX)
        raise unavailable(action, cause)

    @abstractmethod
    async def _put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        """With no tag, the condition is that there is no such blob."""

    @abstractmethod
    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Unlike the others, this makes many requests, sees to their retries, and raises `Unavailable`.
        Waiting for a piece counts against no deadline."""

    @abstractmethod
    async def _sign(self, name: str, life: timedelta) -> str | None: ...

    @abstractmethod
    async def _write_id(self, name: str) -> str | None: ...

    @abstractmethod
    async def _read(self, name: str, wanted: range | None) -> Read: ...

    @abstractmethod
    async def _delete(self, name: str) -> None: ...

    @abstractmethod
    async def _list(self, prefix: str, marker: str | None) -> Page: ...


async def _in_pieces(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held = bytearray()
    async for chunk in chunks:
        held += chunk
        while len(held) >= PIECE_BYTES:
            yield bytes(memoryview(held)[:PIECE_BYTES])
            del held[:PIECE_BYTES]
    if held:
        yield bytes(held)


def unavailable(action: str, cause: str) -> Unavailable:
    return Unavailable(f"the server cannot {action} its blob store: {cause}; try again")


@contextmanager
def _own_disk(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unavailable(action, error.strerror or str(error)) from error


def _read_file(path: Path, low: int, high: int) -> bytes:
    with path.open("rb") as file:
        data = os.pread(file.fileno(), high - low, low)
    if len(data) < high - low:
        raise OSError("the file has shrunk")
    return data
