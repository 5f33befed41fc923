"""Read single objects, and their stored entries, on the event loop and a little at a time.

Most requests need a few small objects, and a thread or a git process would cost more than the reading. So
they read on the loop, each through an `ObjectReader` of its own. That finds an object (`locator.py`), gets
its bytes (`ranges.py`) and follows its deltas (`chains.py`).

Sharing the loop. A `Meter` weighs all work. It gives the loop a turn about every millisecond, and raises
`TooLarge` past the job's budget, which tells the caller to do the job in another way.

Two speeds. A method whose name ends in `_nowait` uses only what needs no wait, and otherwise gives None. The
coroutines try that first.

Two things can go wrong under a read, and `_with_location` recovers from both:

- A merge or a collection has replaced the pack, and its blob is gone. The read catches up with the log, and
  starts again. It is data loss only if the pack is still listed.
- Cached bytes are corrupt, since ranges are read with no check of the whole file. The pack that is to blame
  is checked, and downloaded again if need be. It is data loss only if the same pack then fails again, or if
  the blob store's copy is corrupt too.
"""

import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple, TypeVar

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, Unavailable
from ravenna.git import entries, uncompressed
from ravenna.git.entries import REF_DELTA, TYPE_MASK, TYPE_SHIFT, BadEntry
from ravenna.git.hashes import TYPE_NAMES
from ravenna.git.packindex import ReverseIndex
from ravenna.git.unpack import ReadBudget
from ravenna.packs import ranks
from ravenna.packs.read.chains import BadChain, ChainReader
from ravenna.packs.read.locator import Location, Locator
from ravenna.packs.read.meter import Meter
from ravenna.packs.read.ranges import BLOCK_BYTES, ListedPack
from ravenna.packs.store.stored import DamagedPack, retry_if_repacked
from ravenna.proto import records_pb2 as pb
from ravenna.units import KIB

T = TypeVar("T")

_SEARCH_BYTES = 2 * KIB  # the weight of finding an object
_DEFLATING_WEIGHT = 16  # times that of inflating
_TINY_BYTES_MAX = 1 * KIB  # See `_tiny_entry`.
_PART_BYTES = 1024 * KIB  # what `stream_part` reads at once
_DELTA_HEADER_BYTES = 20  # the two sizes with which a delta starts take at most this
_DELTA_START_BYTES = 4 * KIB  # ample to inflate those from


class ObjectMissing(DataLoss):
    """No listed pack holds an object. That is no loss if a collection has just dropped it."""


class PackedObject(NamedTuple):
    """An entry that is valid at any place in any pack."""

    base: bytes | None  # the oid of its base, if it is a delta
    data: bytes  # its header and its stream


class _Header(NamedTuple):
    """The header of an entry, and the block of its pack in which that starts."""

    block: bytes
    size: int  # inflated
    base: int | bytes | None  # as `entries.read_header` gives it
    stream_at: int  # in the block


class _UncompressedEntry(NamedTuple):
    """Where an object is whose stream has the length that `git/uncompressed.py` would give it."""

    location: Location
    stream_at: int  # in the pack
    size: int  # of the object


class ObjectReader:
    """Reads one repository's objects for one job.

    Past its budget, or at an object over the size limit, it raises `TooLarge`. For an object that is not
    there it raises `ObjectMissing`, unless a method says otherwise. Whatever it gives whole has matched the
    object's oid, or the checksum that the index has for the entry.
    """

    def __init__(self, locator: Locator, budget: ReadBudget) -> None:
        self.format = locator.format
        self._locator = locator
        self._ranges = locator.ranges
        self._packed_objects = locator.ranges.packed_objects
        self._runtime = locator.ranges.runtime
        self.meter = Meter(budget, self._runtime)  # The job counts its own work here too.
        self._chains = ChainReader(locator, self.format, self.meter)
        # What `read` gives, or None if it might have to wait.
        self.read_nowait = self._chains.read_nowait
        self._large: dict[bytes, Location] = {}  # what `is_large` has found, for `stream_entry`

    @property
    def objects_left(self) -> int:
        """How many more objects the budget allows."""
        return self.meter.objects_left

    async def object_type(self, oid: bytes) -> int:
        """An object's type, or zero if no listed pack holds it. This is not held to the budget."""
        if self.meter.ends_turn(_SEARCH_BYTES):
            await self.meter.next_turn()
        found = self._locator.lookup_nowait(oid) or await retry_if_repacked(
            self._locator.follower, self._runtime, lambda: self._locator.locate(oid)
        )
        return found.object_type if found else 0

    async def read(self, oid: bytes) -> tuple[int, bytes]:
        """An object's type and content."""
        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        found = self.read_nowait(oid)
        if found:
            return found
        self.meter.count_object()
        location = self._locator.lookup_nowait(oid)
        if location:
            try:
                return location.object_type, await self._chains.read(oid, location)
            except (BadEntry, DamagedPack):
                pass  # It is tried again below, where that is looked into.
        return await self._with_location(oid, self._read)

    def base_nowait(self, oid: bytes) -> ranks.RankedObject | None:
        """What `base` gives, or None if it might have to wait."""
        location = self._locator.lookup_nowait(oid)
        if not location or location.listed.pack.status == pb.Pack.CONDEMNED:
            return None
        # Any copy will do for the content, since that is checked against the oid.
        found = self.read_nowait(oid)
        if not found:
            return None
        _, content = found
        return ranks.RankedObject(location.object_type, content, location.rank)

    async def base(self, oid: bytes) -> ranks.RankedObject | None:
        """An object for a pushed delta to be stored on, or None if it is not listed.

        Its rank is that of a copy in a pack that is not condemned, or `UNTRUSTED` if there is none.
        """

        async def read(_: bytes, location: Location) -> ranks.RankedObject:
            trusted = await self._locator.locate_trusted(oid)
            content = await self._chains.read(oid, trusted or location)
            return ranks.RankedObject(
                location.object_type, content, trusted.rank if trusted else ranks.UNTRUSTED
            )

        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        found = self.base_nowait(oid)
        if found:
            return found
        self.meter.count_object()
        try:
            return await self._with_location(oid, read)
        except ObjectMissing:
            return None

    def entry_nowait(self, oid: bytes) -> PackedObject | None:
        """What `entry` gives, or None if it might have to wait."""
        if self.meter.turn_bytes_left < 0:
            return None
        packed: PackedObject | None
        just_read = self._chains.entries.get(oid)
        if just_read:
            packed = PackedObject(*just_read)
        else:
            location = self._locator.lookup_nowait(oid)
            if not location:
                return None
            reverse_index = location.listed.reverse_index()
            packed = (
                self._entry_by_reverse_index(location, reverse_index)
                if reverse_index
                else self._tiny_entry(location)
            )
        if packed:
            self.meter.count_object()
        return packed

    async def entry(self, oid: bytes) -> PackedObject:
        """An object's entry as it is stored, to copy into another pack. A delta names its base by oid."""
        if self.meter.turn_bytes_left < 0:
            await self.meter.next_turn()
        packed = self.entry_nowait(oid)
        if packed:
            return packed
        self.meter.count_object()
        return await self._with_location(oid, self._entry)

    async def whole_entry(self, oid: bytes) -> PackedObject:
        """An entry that holds an object with no delta, for a client that lacks the base."""
        if self.meter.count_object():
            await self.meter.next_turn()
        return await self._with_location(oid, self._whole_entry)

    async def size(self, oid: bytes) -> int:
        """An object's size in bytes, found without rebuilding it."""

        async def read_size(_: bytes, location: Location) -> int:
            number = location.offset // BLOCK_BYTES
            first_block = await self._ranges.checked_block(location.listed, number)
            block, size, base, start = self._header_in(first_block, location)
            if base is None:
                return size
            # A delta starts with the size of its result, so only its first bytes are inflated.
            stream = block[start:]
            if len(stream) < _DELTA_START_BYTES:
                following = await self._ranges.checked_block(location.listed, number + 1)
                stream = (block[:BLOCK_BYTES] + following)[start:]  # Blocks overlap.
            try:
                delta_start = zlib.decompressobj().decompress(stream, _DELTA_HEADER_BYTES)
            except zlib.error:
                raise BadEntry("its data does not inflate") from None
            return entries.delta_sizes(delta_start)[1]

        if self.meter.count_object():
            await self.meter.next_turn()
        return await self._with_location(oid, read_size)

    async def is_large(self, oid: bytes, size_bytes: int) -> bool:
        """Whether an object is stored whole, and is over this size. `stream_entry` can then give it."""

        async def look(_: bytes, location: Location) -> bool:
            header = await self._header(location)
            if header.base is None and header.size > size_bytes:
                self._large[oid] = location
            return oid in self._large

        if self.meter.count_object():
            await self.meter.next_turn()
        return await self._with_location(oid, look)

    async def stream_entry(self, oid: bytes) -> AsyncGenerator[bytes, None]:
        """Yield, in pieces, the stored entry of an object for which `is_large` has said yes.

        If the entry is damaged, that shows only at its end. If its pack is replaced meanwhile, the stream
        goes on from the new pack, provided that the entry there has the same bytes.
        """
        location = self._large[oid]
        crc = 0
        done_bytes = 0
        for tries_left in reversed(range(self._runtime.limits.refcas.fence_retries_max)):
            try:
                start = location.offset + done_bytes
                end = await self._locator.end_of(location)
                async with aclosing(self._ranges.stream(location.listed, start, end)) as pieces:
                    async for piece in pieces:
                        crc = await self._runtime.threads.run(zlib.crc32, piece, crc)
                        done_bytes += len(piece)
                        yield piece
                break
            except DamagedPack as damage:
                if await self._is_lost(location, damage) or not tries_left:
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
        """Yield a range of a large object's content, with nothing else read. The caller must check it.

        It ends early, mostly at once, unless the object is stored uncompressed.
        """
        entry = await self._with_location(oid, self._uncompressed_entry)
        while entry and wanted:
            part = wanted[:_PART_BYTES]
            frames = uncompressed.frames_of(part, entry.size)
            try:
                data = await self._ranges.read(
                    entry.location.listed, entry.stream_at + frames.start, len(frames)
                )
            except DamagedPack as damage:
                if await self._is_lost(entry.location, damage):
                    raise
                entry = await self._with_location(oid, self._uncompressed_entry)
                continue
            content = uncompressed.decode(data, part, entry.size)
            if content is None:
                return
            yield content
            wanted = wanted[_PART_BYTES:]

    async def repair_pack_of(self, oid: bytes) -> None:
        """Renew whatever is cached of the pack of an object that streamed wrongly. Raises `DamagedPack`."""

        async def renew(_: bytes, location: Location) -> None:
            listed = location.listed
            if self._ranges.cache.lookup_nowait(listed.repository_id, listed.pack.name):
                await self._ranges.repair(listed)
            else:  # The bytes came from the blob store, so downloading the pack would not help.
                listed.forget()

        await self._with_location(oid, renew)

    async def for_each(self, oids: Iterable[bytes], work: Callable[[bytes], Awaitable[object]]) -> None:
        """Run `work` for each oid: one after another, and several at once as soon as the blob store is read.

        Reading from memory or the disk gains nothing from more tasks, while requests to the blob store do.
        """
        pending = iter(oids)
        reads_before = self._ranges.blob_store_reads
        for oid in pending:
            await work(oid)
            if self._ranges.blob_store_reads != reads_before:  # Then `for_each` takes all that are left.
                await for_each(pending, work, self._runtime.limits.objects.downloads_max)

    async def _is_lost(self, location: Location, damage: DamagedPack) -> bool:
        """Whether a pack that failed to read is still listed. If so, the damage is reported."""
        follower = self._locator.follower
        await follower.refresh()
        if location.listed.pack.name not in follower.state.packs:
            return False
        damage.report(follower.id, self._runtime)
        return True

    async def _header(self, location: Location) -> _Header:
        block = await self._ranges.block(location.listed, location.offset // BLOCK_BYTES)
        return self._header_in(block, location)

    def _header_in(self, block: bytes, location: Location) -> _Header:
        at = location.offset % BLOCK_BYTES
        _, size, base, start = entries.read_header(block, at, self.format.oid_bytes, location.offset - at)
        return _Header(block, size, base, start)

    async def _uncompressed_entry(self, _: bytes, location: Location) -> _UncompressedEntry | None:
        """None unless the entry is whole, and exactly as long as it would be if it were uncompressed."""
        header = await self._header(location)
        if header.base is not None:
            return None
        block_at = location.offset - location.offset % BLOCK_BYTES
        stream_at = block_at + header.stream_at
        end = await self._locator.end_of(location)
        if end != stream_at + uncompressed.stream_bytes(header.size):
            return None
        return _UncompressedEntry(location, stream_at, header.size)

    def _tiny_entry(self, location: Location) -> PackedObject | None:
        """An entry so short that inflating it finds its end as cheaply as a reverse index would."""
        entry = self._chains.small_entry(location.listed, location.offset, _TINY_BYTES_MAX)
        if not entry:
            return None
        base, data, _ = entry
        if isinstance(base, int) or zlib.crc32(data) != location.crc32:
            return None
        return PackedObject(base, data)

    def _entry_by_reverse_index(self, location: Location, reverse_index: ReverseIndex) -> PackedObject | None:
        """An entry that needs no wait and no inflating, since the reverse index says where it ends."""
        listed = location.listed
        offset = location.offset
        length = reverse_index.end_of(offset) - offset
        if length > BLOCK_BYTES:
            return None
        data = self._ranges.peek(listed, offset, length)
        if len(data) < length or zlib.crc32(data) != location.crc32:
            return None
        if data[0] >> TYPE_SHIFT & TYPE_MASK in TYPE_NAMES:  # It is whole, so its header need not be parsed.
            return PackedObject(None, data)
        _, size, base, start = entries.read_header(data, 0, self.format.oid_bytes, offset)
        if isinstance(base, int):
            base = reverse_index.oid_at(base)
            data = entries.encode_header(REF_DELTA, size) + base + data[start:]
        return PackedObject(base, data)

    async def _with_location(self, oid: bytes, job: Callable[[bytes, Location], Awaitable[T]]) -> T:
        """Run a job on a copy of an object, and again if a pack is replaced or reads wrongly meanwhile."""
        repaired: set[ListedPack] = set()

        async def attempt() -> T:
            while True:
                location = await self._locator.locate(oid)
                if not location:
                    raise ObjectMissing(f"object {oid.hex()} is in no listed pack")
                try:
                    return await job(oid, location)
                except BadEntry as problem:
                    blamed = problem.listed if isinstance(problem, BadChain) else location.listed
                    if blamed in repaired:
                        self._runtime.metrics.damaged_packs.inc()
                        raise _corrupt(oid, blamed, str(problem) or "it is cut short") from None
                    repaired.add(blamed)
                    await self._ranges.repair(blamed)

        return await retry_if_repacked(self._locator.follower, self._runtime, attempt)

    async def _read(self, oid: bytes, location: Location) -> tuple[int, bytes]:
        return location.object_type, await self._chains.read(oid, location)

    async def _entry(self, oid: bytes, location: Location) -> PackedObject:
        """Read an entry the slow way, by inflating it, and keep it for other jobs."""
        listed = location.listed
        offset = location.offset
        if not listed.reverse_index():
            await self._locator.maybe_load_reverse_index(listed)
        key = listed.key, offset, "entry"
        packed = self._packed_objects.get(key)
        if packed:
            return packed
        base, data, _ = self._chains.small_entry(listed, offset) or await self._chains.entry(listed, offset)
        if zlib.crc32(data) != location.crc32:
            raise BadEntry("it fails its checksum")
        if isinstance(base, int):
            # An index leads from oids to offsets, and not back, so the base is rebuilt and hashed.
            content = await self._chains.read(None, Location(listed, base, None, location.object_type))
            base = await self.meter.run(len(content), self.format.oid, location.object_type, content)
            _, size, _, start = entries.read_header(data, 0, self.format.oid_bytes, offset)
            data = entries.encode_header(REF_DELTA, size) + base + data[start:]
        packed = PackedObject(base, data)
        self._packed_objects.put(key, packed, len(data))
        return packed

    async def _whole_entry(self, oid: bytes, location: Location) -> PackedObject:
        """Rebuild an object and encode it whole, and keep that for other jobs."""
        key = location.listed.key, location.offset, "whole"
        packed = self._packed_objects.get(key)
        if not packed:
            content = await self._chains.read(oid, location)
            weight = len(content) * _DEFLATING_WEIGHT
            data = await self.meter.run(weight, entries.encode_quickly, location.object_type, content)
            packed = PackedObject(None, data)
            self._packed_objects.put(key, packed, len(packed.data))
        return packed


async def _itself(_: bytes, location: Location) -> Location:
    """The job for `_with_location` that only finds the object."""
    return location


def _corrupt(oid: bytes, listed: ListedPack, problem: str) -> DataLoss:
    return DataLoss(f"object {oid.hex()} in pack {listed.pack.name} is corrupt: {problem}")
