"""What the cloud stores share: deadlines, retries, lost replies, and moving large blobs in pieces."""

import asyncio
import math
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from ravenna.blob.faults import ConditionFailed, Fault, Missing, PastTheEnd
from ravenna.blob.store import BlobInfo, BlobMissing, Tagged
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Unavailable
from ravenna.runtime import Runtime
from ravenna.units import MIB

T = TypeVar("T")
# This is awaited before each write or delete, and again before each retry. It forbids that by raising.
WriteGuard = Callable[[], Awaitable[None]]

# The SDKs show progress only by whole requests, so these two set the slowest link that works, as
# well as a transfer's memory. S3 takes no smaller part.
PIECE_BYTES = 5 * MIB
PIECES_AT_ONCE = 2
_PARTS_MAX = 10_000  # in one upload to S3. Azure takes 50,000 blocks.
_UPLOAD_ATTEMPTS_MAX = 3
WRITE_ID = "writeid"  # the field of a blob's metadata that tells which call has written it
# For error messages: "the server cannot ... its blob store"
WRITE = "write to"
_READ = "read"
_DELETE = "delete from"
_BACKOFF_SECONDS_MIN = 0.05
_BACKOFF_SECONDS_MAX = 1.0
_WHOLE_BLOB_BYTES = 2**62
# A request that has used this share of its time is taken to hang, unless the store has lately been as slow.
_HUNG_SHARE = 0.25
_SLOW_MEMORY_SECONDS = 60.0


def part_bytes_for(size_bytes: int) -> int:
    """Return the size of the parts in which a blob is uploaded: `PIECE_BYTES`, unless they are too many."""
    return max(PIECE_BYTES, math.ceil(size_bytes / _PARTS_MAX))


class UploadTimedOut(Unavailable):
    """The store has ended an upload in which a part stood still. Starting it again is safe, and may work."""


class ReadResult(NamedTuple):
    """The response to one read of a blob or of a range."""

    data: bytes
    blob_bytes: int  # the size of the whole blob
    tag: str


class Page(NamedTuple):
    """The response to one request of a listing."""

    blobs: Sequence[BlobInfo]  # Their keys still have the store's prefix.
    next_marker: str | None  # where to go on, or None after the last page


class _UploadSource:
    """The parts of an upload, read as one blob. It blocks if any part is a file."""

    def __init__(self, parts: Sequence[bytes | Path]) -> None:
        self._parts = parts
        self._part_sizes = [len(part) if isinstance(part, bytes) else part.stat().st_size for part in parts]
        self.size_bytes = sum(self._part_sizes)
        self._piece_bytes = part_bytes_for(self.size_bytes)
        self.piece_starts = range(0, self.size_bytes, self._piece_bytes)

    def piece(self, start: int) -> bytes:
        """Read the piece that starts at this offset of the blob."""
        slices = []
        part_start = 0
        for part, part_bytes in zip(self._parts, self._part_sizes, strict=True):
            # The range of this part that lies within the piece
            low = max(start - part_start, 0)
            high = min(start + self._piece_bytes - part_start, part_bytes)
            if low < high:
                slices.append(part[low:high] if isinstance(part, bytes) else _read_file(part, low, high))
            part_start += part_bytes
        return b"".join(slices)


class CloudStore(ABC):
    """A `BlobStore` on an object storage service, built from the single requests that a subclass makes.

    A subclass implements the abstract methods at the end. They take a blob's *name*, which is its key with
    the store's prefix, and raise only `Fault`. Its SDK's retries must be off, since only here is it known
    whether a write was sent twice, and how much time is left.
    """

    def __init__(self, prefix: str, runtime: Runtime) -> None:
        prefix = prefix.strip("/")
        self.guard: WriteGuard | None = None
        self._prefix = f"{prefix}/" if prefix else ""
        self._runtime = runtime
        self._slow_until = -math.inf  # by the loop's clock

    async def create(self, key: str, data: bytes) -> bool:
        """Write a blob unless the key is taken, in one request however large it is."""
        return await self._write_if(self._prefix + key, data, tag=None)

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        """Overwrite a blob if it still has this ETag."""
        return await self._write_if(self._prefix + key, data, tag)

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        """Write the parts as one blob: in one request if that is small, and otherwise in pieces."""
        name = self._prefix + key
        threads = self._runtime.threads
        in_memory = all(isinstance(part, bytes) for part in parts)
        with _local_disk_errors("read a file for"):
            source = _UploadSource(parts) if in_memory else await threads.run(_UploadSource, parts)
            if source.size_bytes > PIECE_BYTES:
                await self._upload_large(name, source)
            else:
                data = source.piece(0) if in_memory else await threads.run(source.piece, 0)
                await self._with_retries(WRITE, lambda: self._put(name, data))

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        """Write a blob as it arrives. A small one is first gathered in memory."""
        if size_bytes > PIECE_BYTES:
            pieces = _in_pieces(chunks, part_bytes_for(size_bytes))
            await self._put_pieces(self._prefix + key, pieces, size_bytes)
        else:
            await self.upload(key, [chunk async for chunk in chunks])

    async def size(self, key: str) -> int | None:
        """Return a blob's size, by reading its first byte.

        A HEAD would not do: its response has no error code to tell a missing blob from a missing bucket.
        """

        async def read_size() -> int | None:
            try:
                first_byte = await self._read(self._prefix + key, range(1))
            except PastTheEnd:
                return 0
            except Missing:
                return None
            return first_byte.blob_bytes

        return await self._with_retries(_READ, read_size)

    async def signed_url(self, key: str, seconds: int) -> str | None:
        """Return a URL for reading a blob, or None if the store's credentials cannot sign one."""
        lifetime = timedelta(seconds=seconds)
        return await self._with_retries(_READ, lambda: self._sign(self._prefix + key, lifetime))

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        """Read a blob or a range of it, in pieces that are joined in a thread."""
        pieces: dict[int, bytes] = {}

        async def keep(offset: int, data: bytes) -> None:
            pieces[offset] = data

        await self._read_pieces(key, start, _WHOLE_BLOB_BYTES if length is None else length, keep)
        if len(pieces) == 1:
            return pieces[0]
        in_order = [pieces[offset] for offset in sorted(pieces)]
        return await self._runtime.threads.run(b"".join, in_order)

    async def get_tagged(self, key: str) -> Tagged | None:
        """Read a small blob in one request, with its ETag."""

        async def read() -> Tagged | None:
            try:
                found = await self._read(self._prefix + key, None)
            except Missing:
                return None
            return Tagged(found.data, found.tag)

        return await self._with_retries(_READ, read)

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        """Copy a range of a blob to a file, a few pieces at a time."""

        def write(offset: int, data: bytes) -> None:
            mode = "r+b" if offset else "wb"  # The piece at 0 comes first, and creates the file.
            with target.open(mode) as sink:
                sink.seek(offset)
                sink.write(data)

        async def write_in_thread(offset: int, data: bytes) -> None:
            await self._runtime.run_to_completion(write, offset, data)

        with _local_disk_errors("copy from"):
            await self._read_pieces(key, start, length, write_in_thread)

    async def delete(self, key: str) -> None:
        """Delete a blob, if there is one."""
        await self._delete_counting_tries(key)

    async def delete_for_reuse(self, key: str) -> None:
        """Delete a blob, and fail unless the first try did. Not every store can make a delete conditional."""
        if await self._delete_counting_tries(key) > 1:
            raise unavailable(_DELETE, "a request that failed may yet take effect, so wait a few minutes")

    async def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        """List the blobs under a prefix, or with "" all of them, in pages that have a deadline each."""
        name_prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        marker = None
        while True:
            page = await self._with_retries("list", partial(self._list, name_prefix, marker))
            for blob in page.blobs:
                yield blob._replace(key=blob.key.removeprefix(self._prefix))
            marker = page.next_marker
            if not marker:  # An empty page need not be the last.
                return

    async def _delete_counting_tries(self, key: str) -> int:
        """Delete a blob, if there is one, and return how many requests that took."""
        tries = 0

        async def delete_if_there() -> None:
            nonlocal tries
            tries += 1
            with suppress(Missing):
                await self._delete(self._prefix + key)

        await self._with_retries(_DELETE, delete_if_there)
        return tries

    async def _upload_large(self, name: str, source: _UploadSource) -> None:
        """Write a blob in pieces, and start again if the store ends the upload for standing still."""

        async def upload() -> None:
            pieces = (await self._runtime.threads.run(source.piece, start) for start in source.piece_starts)
            await self._put_pieces(name, pieces, source.size_bytes)

        for _ in range(_UPLOAD_ATTEMPTS_MAX - 1):
            with suppress(UploadTimedOut):
                await upload()
                return
        await upload()

    async def _write_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """Write a blob if it has this tag, or with None, if it does not exist. True if this call wrote it."""
        write_id = self._runtime.new_id()

        async def write() -> bool:
            with suppress(ConditionFailed, Missing):
                await self._put_if(name, data, tag, write_id)
                return True
            # We may have lost to an earlier try of our own, whose reply never came, even one that aiohttp
            # repeated unasked. The content would not tell, since a rival's can be the same.
            return await self._write_id(name) == write_id

        return await self._with_retries(WRITE, write, pieces=len(data) / PIECE_BYTES)

    async def _read_pieces(
        self, key: str, start: int, length: int, on_piece: Callable[[int, bytes], Awaitable[None]]
    ) -> None:
        """Read a range of a blob, and pass each piece to `on_piece` with its offset within the range.

        The piece at 0 comes first, even if it is empty, and the others in any order.
        """

        async def read_once(offset: int) -> ReadResult:
            # At least a byte is read, since HTTP has no empty range, and a missing blob must be noticed.
            end = min(offset + PIECE_BYTES, max(length, 1))
            try:
                return await self._read(self._prefix + key, range(start + offset, start + end))
            except PastTheEnd:
                return ReadResult(b"", blob_bytes=0, tag="")
            except Missing:
                raise BlobMissing(f"{key} is missing from the blob store") from None

        # The first piece tells the blob's size, and which version of it the others must come from.
        first = await self._with_retries(_READ, lambda: read_once(0))
        await on_piece(0, first.data[:length])

        async def read_later_piece(offset: int) -> None:
            piece = await self._with_retries(_READ, lambda: read_once(offset))
            if piece.tag != first.tag:
                raise unavailable(_READ, f"{key} changed meanwhile")
            await on_piece(offset, piece.data)

        later_offsets = range(PIECE_BYTES, min(length, first.blob_bytes - start), PIECE_BYTES)
        if later_offsets:
            await for_each(later_offsets, read_later_piece, PIECES_AT_ONCE)

    async def _with_retries(self, action: str, request: Callable[[], Awaitable[T]], pieces: float = 1) -> T:
        """Repeat a request while its failures are transient. Raises `Unavailable` if it does not succeed.

        The tries share one deadline, which is the usual time for each of the request's `pieces`. A dead
        connection gives no sign, so the first try that seems to hang is dropped, and the time starts again.
        """
        now = asyncio.get_running_loop().time
        timeout_seconds = self._runtime.limits.stores.blob_seconds * max(pieces, 1)
        hung_seconds = _HUNG_SHARE * timeout_seconds
        deadline = now() + timeout_seconds
        has_hung = False
        cause = f"it did not answer in {timeout_seconds:.3g} s"
        backoff_seconds = _BACKOFF_SECONDS_MIN
        while now() < deadline:
            if self.guard and action in (WRITE, _DELETE):
                await self.guard()
            began = now()
            # On a slow link, dropping a try early would only waste what it has moved.
            patience_seconds = timeout_seconds if began < self._slow_until else hung_seconds
            try:
                async with asyncio.timeout_at(deadline if has_hung else began + patience_seconds):
                    result = await request()
            except TimeoutError:
                if has_hung:
                    break
                has_hung = True
                deadline = now() + timeout_seconds
            except Fault as fault:
                cause = str(fault)
                if not fault.is_transient:
                    break
                jitter = self._runtime.randomness.uniform(0.5, 1)
                await asyncio.sleep(min(backoff_seconds * jitter, deadline - now()))
                backoff_seconds = min(2 * backoff_seconds, _BACKOFF_SECONDS_MAX)
            else:
                if now() - began > hung_seconds:
                    self._slow_until = now() + _SLOW_MEMORY_SECONDS
                return result
        raise unavailable(action, cause)

    @abstractmethod
    async def _put(self, name: str, data: bytes) -> None:
        """Write a blob, whether or not it exists."""

    @abstractmethod
    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        """Write a blob, with `write_id` in its metadata, if it has this tag; or with None, if it is absent.

        Otherwise raise `ConditionFailed`, or `Missing`.
        """

    @abstractmethod
    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Write a large blob, which must appear only once `pieces` has ended well.

        Unlike the others, this makes many requests, sees to their retries, and raises `Unavailable`.
        Waiting for a piece counts against no deadline. All but the last have `part_bytes_for(size_bytes)`.
        """

    @abstractmethod
    async def _sign(self, name: str, lifetime: timedelta) -> str | None:
        """Make a URL for reading a blob, or return None if the credentials cannot sign one."""

    @abstractmethod
    async def _write_id(self, name: str) -> str | None:
        """Return the id that `_put_if` has stored with a blob. None if it has none, or is missing."""

    @abstractmethod
    async def _read(self, name: str, byte_range: range | None) -> ReadResult:
        """Read a range of a blob, or with None all of it. Raises `Missing` or `PastTheEnd`."""

    @abstractmethod
    async def _delete(self, name: str) -> None:
        """Delete a blob. It may raise `Missing`."""

    @abstractmethod
    async def _list(self, prefix: str, marker: str | None) -> Page:
        """Return one page of the blobs whose names start with `prefix`, in order. None asks for the first."""


def unavailable(action: str, cause: str) -> Unavailable:
    """Make the error for a call that has failed. `action` is a verb, such as `WRITE`."""
    return Unavailable(f"the server cannot {action} its blob store: {cause}; try again")


async def _in_pieces(chunks: AsyncIterator[bytes], piece_bytes: int) -> AsyncIterator[bytes]:
    """Cut a stream anew, into pieces of one size and a shorter last one."""
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= piece_bytes:
            yield bytes(memoryview(pending)[:piece_bytes])
            del pending[:piece_bytes]
    if pending:
        yield bytes(pending)


@contextmanager
def _local_disk_errors(action: str) -> Iterator[None]:
    """Report a failure of this machine's own disk as `Unavailable`, like one of the store."""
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
