"""Read single objects, and their stored entries, on the event loop and a little at a time."""

import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple, TypeVar

from ravenna.concurrency.fan_out import each
from ravenna.errors import DataLoss, Unavailable
from ravenna.git import entries, uncompressed
from ravenna.git.entries import REF_DELTA, BadEntry
from ravenna.git.hashes import KIND_NAMES
from ravenna.git.packindex import Layout
from ravenna.git.unpack import ReadBudget
from ravenna.limits import KIB
from ravenna.packs import ranks
from ravenna.packs.chains import ChainReader, Misread
from ravenna.packs.locator import Location, Locator
from ravenna.packs.meter import Meter
from ravenna.packs.ranges import BLOCK_BYTES, ListedPack
from ravenna.packs.stored import DamagedPack, following_manifest
from ravenna.proto import records_pb2 as pb

T = TypeVar("T")

_SEARCH_BYTES = 2 * KIB  # the weight of finding an object
_DEFLATING_WEIGHT = 16  # times that of inflating
_TINY_BYTES_MAX = 1 * KIB
_PART_BYTES = 1024 * KIB
_DELTA_HEADER_BYTES = 20
_DELTA_START_BYTES = 4 * KIB  # ample to inflate those from


class ObjectMissing(DataLoss):
    """No loss if a collection has just dropped it."""


class PackedObject(NamedTuple):
    """An entry that is valid at any place in any pack."""

    base: bytes | None  # set if it is a delta
    data: bytes


class ObjectReader:
    """For one job. Past its budget, or at an object over the size limit, it raises `TooLarge`. Whatever it
    gives whole has matched the object's id, or the checksum that the index has for the entry."""

    def __init__(self, locator: Locator, budget: ReadBudget) -> None:
        self.format = locator.format
        self._locator = locator
        self._ranges = locator.ranges
        self._memory = locator.ranges.memory
        self._runtime = locator.ranges.runtime
        self.meter = Meter(budget, self._runtime)  # The job counts its own work here too.
        self._chains = ChainReader(locator, self.format, self.meter)
        # What `read` gives, or None if it might have to wait.
        self.read_at_hand = self._chains.read_at_hand
        self._large: dict[bytes, Location] = {}

    @property
    def objects_left(self) -> int:
        return self.meter.objects_left

    async def kind(self, oid: bytes) -> int:
        """Zero if the object is not listed. This is not held to the budget."""
        if self.meter.ends_turn(_SEARCH_BYTES):
            await self.meter.next_turn()
        found = self._locator.at_hand(oid) or await following_manifest(
            self._locator.follower, self._runtime, lambda: self._locator.locate(oid)
        )
        return found.kind if found else 0

    async def read(self, oid: bytes) -> tuple[int, bytes]:
        """Its kind and content."""
        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        if found := self.read_at_hand(oid):
            return found
        self.meter.count_object()
        location = self._locator.at_hand(oid)
        if location:
            try:
                return location.kind, await self._chains.read(oid, location)
            except (BadEntry, DamagedPack):
                pass  # It is tried again below, where that is looked into.
        return await self._with_location(oid, self._read)

    async def base(self, oid: bytes) -> ranks.Base | None:
        """An object for a pushed delta to be stored on, or None if it is not listed.

        Its rank is that of a copy in a pack that is not condemned, or `UNTRUSTED` if there is none.
        """

        async def read(_: bytes, location: Location) -> ranks.Base:
            trusted = await self._locator.locate_trusted(oid)
            content = await self._chains.read(oid, trusted or location)
            return ranks.Base(location.kind, content, trusted.rank if trusted else ranks.UNTRUSTED)

        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        location = self._locator.at_hand(oid)
        # Any copy will do for the content, since that is checked against the id.
        if (
            location
            and location.listed.pack.status != pb.Pack.CONDEMNED
            and (found := self.read_at_hand(oid))
        ):
            return ranks.Base(location.kind, found[1], location.rank)
        self.meter.count_object()
        try:
            return await self._with_location(oid, read)
        except ObjectMissing:
            return None

    def entry_at_hand(self, oid: bytes) -> PackedObject | None:
        """What `entry` gives, or None if it might have to wait."""
        if self.meter.turn_bytes_left < 0:
            return None
        if just_read := self._chains.entries.get(oid):
            packed: PackedObject | None = PackedObject(*just_read)
        elif location := self._locator.at_hand(oid):
            layout = location.listed.layout()
            packed = self._entry_by_layout(location, layout) if layout else self._tiny_entry(location)
        else:
            return None
        if packed:
            self.meter.count_object()
        return packed

    async def entry(self, oid: bytes) -> PackedObject:
        """As it is stored."""
        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        if packed := self.entry_at_hand(oid):
            return packed
        self.meter.count_object()
        return await self._with_location(oid, self._entry)

    async def whole_entry(self, oid: bytes) -> PackedObject:
        if self.meter.count_object():
            await self.meter.next_turn()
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

        if self.meter.count_object():
            await self.meter.next_turn()
        return await self._with_location(oid, look)

    async def is_large(self, oid: bytes, size_bytes: int) -> bool:
        """Whether it is stored whole, and is over this size. `stream_entry` then gives it."""

        async def look(_: bytes, location: Location) -> bool:
            size, base = (await self._header(location))[1:3]
            if base is None and size > size_bytes:
                self._large[oid] = location
            return oid in self._large

        if self.meter.count_object():
            await self.meter.next_turn()
        return await self._with_location(oid, look)

    async def stream_entry(self, oid: bytes) -> AsyncGenerator[bytes, None]:
        """If the entry is damaged, that shows only at its end."""
        location, crc, done = self._large[oid], 0, 0
        for tries_left in reversed(range(self._runtime.limits.refcas.fence_retries_max)):
            try:
                start, end = location.offset + done, await self._locator.end_of(location)
                async with aclosing(self._ranges.stream(location.listed, start, end)) as pieces:
                    async for piece in pieces:
                        crc, done = await self._runtime.threads.run(zlib.crc32, piece, crc), done + len(piece)
                        yield piece
                break
            except DamagedPack:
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
            raise _corrupt(oid, location.listed, "it fails its checksum; try again")

    async def stream_part(self, oid: bytes, wanted: range) -> AsyncGenerator[bytes, None]:
        """A part of a large object's content, with nothing else read. The caller must check it.

        It ends early, mostly at once, unless the object is stored uncompressed.
        """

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
            except DamagedPack:
                await self._locator.follower.refresh()
                if location.listed.pack.name in self._locator.follower.state.packs:
                    raise
                found = await self._with_location(oid, layout)
                continue
            if (content := uncompressed.decode(data, part, size)) is None:
                return
            yield content
            wanted = wanted[_PART_BYTES:]

    async def mend(self, oid: bytes) -> None:
        """For an object that streamed wrongly: renew whatever is cached of its pack. Raises `DamagedPack`."""

        async def renew(_: bytes, location: Location) -> None:
            listed = location.listed
            if self._ranges.cache.at_hand(listed.repository_id, listed.pack.name):
                await self._ranges.repair(listed)
            else:  # The bytes came from the blob store, so downloading the pack would not help.
                listed.forget()

        await self._with_location(oid, renew)

    async def for_each(self, oids: Iterable[bytes], work: Callable[[bytes], Awaitable[object]]) -> None:
        """One after another, and several at once from the moment that one needs the blob store."""
        pending, far_reads = iter(oids), self._ranges.far_reads
        for oid in pending:
            await work(oid)
            if self._ranges.far_reads != far_reads:
                await each(pending, work, self._runtime.limits.objects.downloads_max)

    async def _header(self, location: Location) -> tuple[bytes, int, int | bytes | None, int]:
        """An entry's block, its inflated size, its base, and where in the block its stream starts."""
        number, at = divmod(location.offset, BLOCK_BYTES)
        block = await self._ranges.block(location.listed, number)
        return block, *entries.read_header(block, at, self.format.oid_bytes, location.offset - at)[1:]

    def _tiny_entry(self, location: Location) -> PackedObject | None:
        """An entry so short that inflating it to find its end costs no more than asking a layout would."""
        entry = self._chains.small_entry(location.listed, location.offset, _TINY_BYTES_MAX)
        if not entry:
            return None
        base, data, _ = entry
        if isinstance(base, int) or zlib.crc32(data) != location.crc32:
            return None
        return PackedObject(base, data)

    def _entry_by_layout(self, location: Location, layout: Layout) -> PackedObject | None:
        """An entry that needs neither a wait nor inflating, since its pack's layout says where it ends."""
        listed, offset = location.listed, location.offset
        length = layout.end_of(offset) - offset
        if length > BLOCK_BYTES:
            return None
        data = self._ranges.peek(listed, offset, length)
        if len(data) < length or zlib.crc32(data) != location.crc32:
            return None
        if data[0] >> 4 & 7 in KIND_NAMES:
            return PackedObject(None, data)
        _, size, base, start = entries.read_header(data, 0, self.format.oid_bytes, offset)
        if isinstance(base, int):
            base = layout.oid_at(base)
            data = entries.encode_header(REF_DELTA, size) + base + data[start:]
        return PackedObject(base, data)

    async def _with_location(self, oid: bytes, job: Callable[[bytes, Location], Awaitable[T]]) -> T:
        """Run a job on a copy of an object, and again if a pack that it reads is replaced or misread."""
        repaired: set[ListedPack] = set()

        async def attempt() -> T:
            while True:
                location = await self._locator.locate(oid)
                if not location:
                    raise ObjectMissing(f"object {oid.hex()} is in no listed pack")
                try:
                    return await job(oid, location)
                except BadEntry as problem:
                    misread = problem.listed if isinstance(problem, Misread) else location.listed
                    if misread in repaired:
                        raise _corrupt(oid, misread, str(problem) or "it is cut short") from None
                    repaired.add(misread)
                    await self._ranges.repair(misread)

        return await following_manifest(self._locator.follower, self._runtime, attempt)

    async def _read(self, oid: bytes, location: Location) -> tuple[int, bytes]:
        return location.kind, await self._chains.read(oid, location)

    async def _entry(self, oid: bytes, location: Location) -> PackedObject:
        listed, offset = location.listed, location.offset
        if not listed.layout():
            await self._locator.note_copy(listed)
        key = listed.key, offset, "entry"
        packed: PackedObject | None = self._memory.get(key)
        if packed:
            return packed
        base, data, _ = self._chains.small_entry(listed, offset) or await self._chains.entry(listed, offset)
        if zlib.crc32(data) != location.crc32:
            raise BadEntry("it fails its checksum")
        if isinstance(base, int):  # An index leads from ids to offsets, and not back.
            content = await self._chains.read(None, Location(listed, base, None, location.kind))
            base = await self.meter.run(len(content), self.format.oid, location.kind, content)
            _, size, _, start = entries.read_header(data, 0, self.format.oid_bytes, offset)
            data = entries.encode_header(REF_DELTA, size) + base + data[start:]
        packed = PackedObject(base, data)
        self._memory.put(key, packed, len(data))
        return packed

    async def _whole_entry(self, oid: bytes, location: Location) -> PackedObject:
        key = location.listed.key, location.offset, "whole"
        packed: PackedObject | None = self._memory.get(key)
        if not packed:
            content = await self._chains.read(oid, location)
            weight = len(content) * _DEFLATING_WEIGHT
            packed = PackedObject(
                None, await self.meter.run(weight, entries.encode_quickly, location.kind, content)
            )
            self._memory.put(key, packed, len(packed.data))
        return packed


async def _itself(_: bytes, location: Location) -> Location:
    return location


def _corrupt(oid: bytes, listed: ListedPack, problem: str) -> DataLoss:
    return DataLoss(f"object {oid.hex()} in pack {listed.pack.name} is corrupt: {problem}")
