"""Read single objects, and their stored entries, on the event loop and a little at a time."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple, TypeVar, TypeVarTuple

from ravenna.errors import DataLoss, Unavailable
from ravenna.git import entries, uncompressed
from ravenna.git.entries import REF_DELTA, BadEntry, TooLarge, Truncated
from ravenna.git.hashes import KIND_NAMES
from ravenna.git.unpack import Budget
from ravenna.limits import KIB
from ravenna.packs.locator import Location, Locator
from ravenna.packs.ranges import BLOCK_BYTES, ListedPack
from ravenna.packs.stored import Damaged, following_manifest
from ravenna.runtime import each

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Work is counted in inflated bytes. The loop gets a turn after about a millisecond's worth.
_TURN_BYTES = 192 * KIB
_OBJECT_BYTES = 4 * KIB
_SEARCH_BYTES = 2 * KIB
_INLINE_BYTES_MAX = 256 * KIB
_INLINE_DEFLATED_BYTES_MAX = 16 * KIB
_BLOCKS_AHEAD_MAX = 31
_PART_BYTES = 1024 * KIB
_DELTA_DEPTH_MAX = 100_000
_DELTA_HEADER_BYTES = 20
_DELTA_START_BYTES = 4 * KIB  # ample to inflate those from


class ObjectMissing(DataLoss):
    """No loss if a collection has just dropped it."""


class Packed(NamedTuple):
    """An entry that is valid at any place in any pack."""

    base: bytes | None  # set if it is a delta
    data: bytes


class _Stored(NamedTuple):
    kind: int
    base: int | bytes | None
    header: bytes
    stream: bytes
    inflated: bytes


class Reader:
    """For one job. Past its budget, or at an object over the size limit, it raises `TooLarge`. Whatever it
    gives whole has matched the object's id, or the checksum that the index has for the entry."""

    def __init__(self, locator: Locator, budget: Budget) -> None:
        self.format = locator.format
        self._locator = locator
        self._ranges = locator.ranges
        self._memory = locator.ranges.memory
        self._runtime = locator.ranges.runtime
        self._objects_left, self._bytes_left = budget
        self._turn_bytes_left = _TURN_BYTES
        self._large: dict[bytes, Location] = {}

    @property
    def objects_left(self) -> int:
        return self._objects_left

    async def kind(self, oid: bytes) -> int:
        """Zero if the object is not listed. This is not held to the budget."""
        if self._is_tired(_SEARCH_BYTES):
            await asyncio.sleep(0)
        found = self._locator.at_hand(oid) or await following_manifest(
            self._locator.follower, self._runtime, lambda: self._locator.locate(oid)
        )
        return found.kind if found else 0

    async def read(self, oid: bytes) -> tuple[int, bytes]:
        """Its kind and content."""
        if self._count_object():
            await asyncio.sleep(0)
        location = self._locator.at_hand(oid)
        if (
            location
            and (content := self._plain_content(location))
            and self.format.oid(location.kind, content) == oid
        ):
            return location.kind, content
        return await self._with_location(oid, self._read)

    async def entry(self, oid: bytes) -> Packed:
        """As it is stored."""
        if self._count_object():
            await asyncio.sleep(0)
        location = self._locator.at_hand(oid)
        if location and (packed := self._plain_entry(location)):
            return packed
        return await self._with_location(oid, self._entry)

    async def whole_entry(self, oid: bytes) -> Packed:
        if self._count_object():
            await asyncio.sleep(0)
        return await self._with_location(oid, self._whole_entry)

    async def size(self, oid: bytes) -> int:
        async def look(_: bytes, location: Location) -> int:
            block, size, base, start = await self._header(location)
            if base is None:
                return size
            stream = block[start:]
            if len(stream) < _DELTA_START_BYTES:
                following = await self._ranges.block(location.listed, location.offset // BLOCK_BYTES + 1)
                stream = (block[:BLOCK_BYTES] + following)[start:]
            try:
                return entries.delta_sizes(zlib.decompressobj().decompress(stream, _DELTA_HEADER_BYTES))[1]
            except zlib.error:
                raise BadEntry("its data does not inflate") from None

        if self._count_object():
            await asyncio.sleep(0)
        return await self._with_location(oid, look)

    async def is_large(self, oid: bytes, size_bytes: int) -> bool:
        """Whether it is stored whole, and is over this size. `stream_entry` then gives it."""

        async def look(_: bytes, location: Location) -> bool:
            size, base = (await self._header(location))[1:3]
            if base is None and size > size_bytes:
                self._large[oid] = location
            return oid in self._large

        if self._count_object():
            await asyncio.sleep(0)
        return await self._with_location(oid, look)

    async def stream_entry(self, oid: bytes) -> AsyncGenerator[bytes, None]:
        """If the entry is damaged, that shows only at its end."""
        location, crc, done = self._large[oid], 0, 0
        for tries_left in reversed(range(self._runtime.limits.fence_retries_max)):
            try:
                start, end = location.offset + done, await self._locator.end_of(location)
                async with aclosing(self._ranges.stream(location.listed, start, end)) as pieces:
                    async for piece in pieces:
                        crc, done = await self._runtime.threads.run(zlib.crc32, piece, crc), done + len(piece)
                        yield piece
                break
            except Damaged:
                await self._locator.follower.refresh()
                if location.listed.pack.name in self._locator.follower.state.packs or not tries_left:
                    raise
            # Merges copy an entry as it is, and so mostly do collections.
            moved = await self._with_location(oid, _itself)
            if moved.crc32 != location.crc32:
                raise Unavailable(f"object {oid.hex()} was repacked while it was read; try again")
            location = moved
        if crc != location.crc32:
            await self._ranges.repair(location.listed)
            raise _corrupt(oid, location, "it fails its checksum; try again")

    async def stream_part(self, oid: bytes, wanted: range) -> AsyncGenerator[bytes, None]:
        """A part of a large object's content, unchecked, with nothing else read. It ends early, mostly at
        once, unless the object is stored uncompressed."""

        async def layout(_: bytes, location: Location) -> tuple[Location, int, int] | None:
            _, size, base, start = await self._header(location)
            start += location.offset - location.offset % BLOCK_BYTES
            fits = base is None and await self._locator.end_of(location) == start + uncompressed.stream_bytes(
                size
            )
            return (location, start, size) if fits else None

        found = await self._with_location(oid, layout)
        while found and wanted:
            (location, start, size), part = found, wanted[:_PART_BYTES]
            frames = uncompressed.frames_of(part, size)
            try:
                data = await self._ranges.read(location.listed, start + frames.start, len(frames))
            except Damaged:
                await self._locator.follower.refresh()
                if location.listed.pack.name in self._locator.follower.state.packs:
                    raise
                found = await self._with_location(oid, layout)
                continue
            if (content := uncompressed.decode(data, part, size)) is None:
                return
            yield content
            wanted = wanted[_PART_BYTES:]

    async def for_each(self, oids: Iterable[bytes], work: Callable[[bytes], Awaitable[object]]) -> None:
        """One after another, and several at once from the moment that one needs the blob store."""
        pending, far_reads = iter(oids), self._ranges.far_reads
        for oid in pending:
            await work(oid)
            if self._ranges.far_reads != far_reads:
                await each(pending, work, self._runtime.limits.downloads_max)

    async def _header(self, location: Location) -> tuple[bytes, int, int | bytes | None, int]:
        """An entry's block, its inflated size, its base, and where in the block its stream starts."""
        number, at = divmod(location.offset, BLOCK_BYTES)
        block = await self._ranges.block(location.listed, number)
        return block, *entries.read_header(block, at, self.format.oid_bytes, location.offset - at)[1:]

    def _plain_content(self, location: Location) -> bytes | None:
        """Most objects are small, stored whole, and inside a block that is in memory. They need no wait. For
        any other, and for damage, it is None."""
        number, at = divmod(location.offset, BLOCK_BYTES)
        if not (block := self._ranges.at_hand(location.listed, number)):
            return None
        try:
            _, size, base, start = entries.read_header(block, at, self.format.oid_bytes, location.offset - at)
            if base is not None or size > BLOCK_BYTES:
                return None
            inflater, piece = zlib.decompressobj(), block[start : start + _sane_stream_bytes(size)]
            content = inflater.decompress(piece, size + 1)
        except (BadEntry, zlib.error):
            return None
        if not inflater.eof:
            return None
        self._spend(size)
        self._turn_bytes_left -= size
        return content

    def _plain_entry(self, location: Location) -> Packed | None:
        """Likewise, if its pack's layout is at hand too. Otherwise only inflating it shows where it ends."""
        listed, offset = location.listed, location.offset
        number, at = divmod(offset, BLOCK_BYTES)
        if not ((layout := listed.layout()) and (block := self._ranges.at_hand(listed, number))):
            return None
        data = block[at : at + (length := layout.end_of(offset) - offset)]
        if len(data) < length or zlib.crc32(data) != location.crc32:
            return None
        if data[0] >> 4 & 7 in KIND_NAMES:
            return Packed(None, data)
        _, size, base, start = entries.read_header(data, 0, self.format.oid_bytes, offset)
        if isinstance(base, int):
            base = layout.oid_at(base)
            data = entries.encode_header(REF_DELTA, size) + base + data[start:]
        return Packed(base, data)

    async def _with_location(self, oid: bytes, job: Callable[[bytes, Location], Awaitable[T]]) -> T:
        async def attempt() -> T:
            for repaired in False, True:
                if not (location := await self._locator.locate(oid)):
                    raise ObjectMissing(f"object {oid.hex()} is in no listed pack")
                try:
                    return await job(oid, location)
                except BadEntry as problem:
                    if repaired:
                        raise _corrupt(oid, location, str(problem) or "it is cut short") from None
                    await self._ranges.repair(location.listed)
            raise AssertionError

        return await following_manifest(self._locator.follower, self._runtime, attempt)

    async def _read(self, oid: bytes, location: Location) -> tuple[int, bytes]:
        kind, content = await self._resolve(location.listed, location.offset)
        if await self._heavy(len(content), self.format.oid, kind, content) != oid:
            raise BadEntry("its content does not match its id")
        return kind, content

    async def _entry(self, oid: bytes, location: Location) -> Packed:
        listed, offset = location.listed, location.offset
        if not listed.layout():
            await self._locator.note_copy(listed)
        packed: Packed | None = self._memory.get(key := (listed.key, offset, "entry"))
        if not packed:
            _, base, header, stream, inflated = await self._inflate(listed, offset)
            if zlib.crc32(stream, zlib.crc32(header)) != location.crc32:
                raise BadEntry("it fails its checksum")
            if isinstance(base, int):  # An index leads from ids to offsets, and not back.
                kind, content = await self._resolve(listed, base)
                base = await self._heavy(len(content), self.format.oid, kind, content)
                header = entries.encode_header(REF_DELTA, len(inflated)) + base
            packed = Packed(base, header + stream)
            self._memory.put(key, packed, len(packed.data))
        return packed

    async def _whole_entry(self, oid: bytes, location: Location) -> Packed:
        packed: Packed | None = self._memory.get(key := (location.listed.key, location.offset, "whole"))
        if not packed:
            kind, content = await self._read(oid, location)
            weight = len(content) * (_INLINE_BYTES_MAX // _INLINE_DEFLATED_BYTES_MAX)
            packed = Packed(None, await self._heavy(weight, entries.encode_quickly, kind, content))
            self._memory.put(key, packed, len(packed.data))
        return packed

    async def _resolve(self, listed: ListedPack, offset: int) -> tuple[int, bytes]:
        deltas: list[tuple[int, bytes]] = []
        while not (found := self._memory.get((listed.key, offset))):
            kind, base, _, _, inflated = await self._inflate(listed, offset)
            if base is None:
                self._memory.put((listed.key, offset), found := (kind, inflated), len(inflated))
                break
            deltas.append((offset, inflated))
            if len(deltas) > _DELTA_DEPTH_MAX:
                raise BadEntry("its deltas form a loop")
            offset = base if isinstance(base, int) else await self._locator.offset_in(listed, base)
        else:
            self._spend(len(found[1]))
        kind, content = found
        for offset, delta in reversed(deltas):
            self._spend(size := entries.delta_sizes(delta)[1])
            content = await self._heavy(size, entries.apply_delta, content, delta)
            self._memory.put((listed.key, offset), (kind, content), size)
        return kind, content

    async def _inflate(self, listed: ListedPack, offset: int) -> _Stored:
        number, at = divmod(offset, BLOCK_BYTES)
        block = await self._ranges.block(listed, number)
        kind, size, base, start = entries.read_header(block, at, self.format.oid_bytes, offset - at)
        self._spend(size)
        header, inflater, left = block[at:start], zlib.decompressobj(), size
        streams, chunks, ahead = list[bytes](), list[bytes](), 0
        while not inflater.eof:
            if start >= BLOCK_BYTES:
                number, start = number + 1, start - BLOCK_BYTES
                ahead = min(2 * ahead + 1, left // BLOCK_BYTES, _BLOCKS_AHEAD_MAX)
                block = await self._ranges.block(listed, number, ahead)
            piece = block[start : min(start + _sane_stream_bytes(left), BLOCK_BYTES)]
            try:
                chunks.append(chunk := inflater.decompress(piece, min(left + 1, _TURN_BYTES)))
            except zlib.error:
                raise BadEntry("its data does not inflate") from None
            if not (piece or chunk or inflater.eof):
                raise Truncated
            used = len(piece) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            streams.append(piece[:used])
            start, left = start + used, left - len(chunk)
            if left < 0 or (left and inflater.eof):
                raise BadEntry(f"it does not inflate to the {size} bytes that it declares")
            await self._pace(len(chunk) + _SEARCH_BYTES // 2)
        return _Stored(kind, base, header, b"".join(streams), b"".join(chunks))

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0 or size_bytes > self._runtime.limits.read_object_bytes_max:
            raise TooLarge

    def _count_object(self) -> bool:
        """Whether to give the loop a turn."""
        self._objects_left -= 1
        if self._objects_left < 0:
            raise TooLarge
        return self._is_tired(_OBJECT_BYTES)

    def _is_tired(self, weight_bytes: int) -> bool:
        self._turn_bytes_left -= weight_bytes
        if tired := self._turn_bytes_left < 0:
            self._turn_bytes_left = _TURN_BYTES
        return tired

    async def _pace(self, weight_bytes: int) -> None:
        if self._is_tired(weight_bytes):
            await asyncio.sleep(0)

    async def _heavy(self, weight_bytes: int, job: Callable[[*Args], T], *args: *Args) -> T:
        if weight_bytes > _INLINE_BYTES_MAX:
            return await self._runtime.threads.run(job, *args)
        await self._pace(weight_bytes // 2)
        return job(*args)


async def _itself(_: bytes, location: Location) -> Location:
    return location


def _sane_stream_bytes(size: int) -> int:
    """zlib copies whatever follows a stream, so it is given little more than this size can need."""
    return size + (size >> 3) + 64


def _corrupt(oid: bytes, location: Location, problem: str) -> DataLoss:
    return DataLoss(f"object {oid.hex()} in pack {location.listed.pack.name} is corrupt: {problem}")
