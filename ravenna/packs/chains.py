"""Rebuild an object from its chain of deltas, which may lead through many packs.

A read walks down the chain until it meets a whole entry or content that is in memory, and then applies
the deltas on the way back up.

Which base. An entry of rank 0 has its base in its own pack. Any other takes a copy of lower rank, from
whichever pack has one. Not just any copy will do, since two objects can be stored as deltas on each other.

What is kept. Keeping every version that a walk rebuilds would fill the memory with a few chains. So only
every few are kept, as waypoints: those of all the chains in use then fit, and no walk is long. The object
that was asked for goes to another cache, where it does not push the waypoints out.

Who is to blame. Each entry that was found through an index is held to the checksum there, so damage is
caught in the pack that has it. That leaves the end of the chain: entries that were found by offset, or
content from memory. Both belong to the last pack of the walk, which is blamed if the result is wrong.
"""

import asyncio
import zlib
from typing import NamedTuple

from ravenna.git import entries
from ravenna.git.entries import BadEntry, Truncated
from ravenna.limits import KIB
from ravenna.packs.locator import Location, Locator
from ravenna.packs.meter import TURN_BYTES, Meter
from ravenna.packs.ranges import BLOCK_BYTES, ListedPack

_WAYPOINT_SPACING = 6
_DELTA_DEPTH_MAX = 100_000
_FIRST_READ_BYTES = 1 * KIB  # Most entries are shorter.
_BLOCKS_AHEAD_MAX = 31
_STEP_BYTES = 1 * KIB  # the weight of finding and reading an entry


class Misread(BadEntry):
    """A chain read wrongly, by the fault of this pack."""

    def __init__(self, listed: ListedPack, problem: BadEntry) -> None:
        super().__init__(*problem.args)
        self.listed = listed


class StoredEntry(NamedTuple):
    """One entry of a pack, both as it is stored and inflated."""

    base: int | bytes | None  # of a delta: an offset in the same pack, or an id
    data: bytes
    stream_start: int  # in `data`
    inflated: bytes


class ChainReader:
    """Reads entries and follows their deltas, for one job."""

    def __init__(self, locator: Locator, meter: Meter) -> None:
        self._locator = locator
        self._ranges = locator.ranges
        self._format = locator.format
        self._meter = meter

    async def read(self, oid: bytes, location: Location) -> bytes:
        """An object's content, checked against its id. Raises `Misread` and `Damaged`."""
        content, last_pack = await self.rebuild(location.listed, location.offset, location)
        if self._meter.fits_turn(len(content) // 2):
            actual = self._format.oid(location.kind, content)
        else:
            actual = await self._meter.run(len(content), self._format.oid, location.kind, content)
        if actual != oid:
            raise Misread(last_pack, BadEntry("its content does not match its id"))
        return content

    async def rebuild(
        self, listed: ListedPack, offset: int, location: Location | None
    ) -> tuple[bytes, ListedPack]:
        """The unchecked content of the entry at an offset, and the pack in which its chain ended.

        `location` is what the index says of that entry. Only one of rank 0 can do without it.
        """
        locator, meter = self._locator, self._meter
        recent, waypoints = self._ranges.memory, self._ranges.waypoints
        wanted_key = listed.key + offset
        deltas: list[tuple[int, bytes]] = []  # each with the key of its result
        try:
            while True:
                key = listed.key + offset
                content: bytes | None = recent.get(key) or waypoints.get(key)
                if content:
                    meter.spend(len(content))
                    break

                base, data, _, inflated = self._small_entry(listed, offset) or await self.entry(
                    listed, offset
                )
                if location and zlib.crc32(data) != location.crc32:
                    raise BadEntry("it fails its checksum")
                if meter.ends_turn(len(inflated) + _STEP_BYTES):
                    await asyncio.sleep(0)
                if base is None:
                    content = inflated
                    break

                deltas.append((key, inflated))
                if len(deltas) > _DELTA_DEPTH_MAX:
                    raise BadEntry("its deltas form a loop")
                if isinstance(base, int):
                    location = None
                    offset = base
                else:
                    rank = location.rank if location else 0
                    location = locator.base_at_hand(base, listed, rank) or await locator.locate_base(
                        base, listed, rank
                    )
                    listed = location.listed
                    offset = location.offset

            for step, (key, delta) in enumerate(reversed(deltas), 1):
                size = entries.delta_result_size(delta)
                meter.spend(size)
                if meter.fits_turn(size // 2):
                    content = entries.apply_stored_delta(content, delta)
                else:
                    content = await meter.run(size, entries.apply_stored_delta, content, delta)
                if step % _WAYPOINT_SPACING == 0:
                    waypoints.put(key, content, size)
        except BadEntry as problem:
            raise Misread(listed, problem) from None
        recent.put(wanted_key, content, len(content))
        return content, listed

    async def entry(self, listed: ListedPack, offset: int) -> StoredEntry:
        """An entry of any size, from wherever its pack is. Only inflating it shows where it ends."""
        number, at = divmod(offset, BLOCK_BYTES)
        block = await self._ranges.block(listed, number)
        _, size, base, start = entries.read_header(block, at, self._format.oid_bytes, offset - at)
        self._meter.spend(size)
        inflater = zlib.decompressobj()
        stored = [block[at:start]]
        chunks: list[bytes] = []
        left = size
        ahead = 0
        while not inflater.eof:
            if start >= BLOCK_BYTES:
                number += 1
                start -= BLOCK_BYTES
                ahead = min(2 * ahead + 1, left // BLOCK_BYTES, _BLOCKS_AHEAD_MAX)
                block = await self._ranges.block(listed, number, ahead)
            piece = block[start : min(start + _sane_stream_bytes(left), BLOCK_BYTES)]
            try:
                chunk = inflater.decompress(piece, min(left + 1, TURN_BYTES))
            except zlib.error:
                raise BadEntry("its data does not inflate") from None
            if not (piece or chunk or inflater.eof):
                raise Truncated
            used = len(piece) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            stored.append(piece[:used])
            chunks.append(chunk)
            start += used
            left -= len(chunk)
            if left < 0 or (left and inflater.eof):
                raise BadEntry(f"it does not inflate to the {size} bytes that it declares")
            if self._meter.ends_turn(len(chunk) + _STEP_BYTES):
                await asyncio.sleep(0)
        return StoredEntry(base, b"".join(stored), len(stored[0]), b"".join(chunks))

    def _small_entry(
        self, listed: ListedPack, offset: int
    ) -> tuple[int | bytes | None, bytes, int, bytes] | None:
        """The fields of a `StoredEntry`, if the entry is small and can be read with no wait, as most can.

        It gives None for damage too: `entry` then says what is wrong.
        """
        data = self._ranges.peek(listed, offset, _FIRST_READ_BYTES)
        if not data:
            return None
        try:
            _, size, base, start = entries.read_header(data, 0, self._format.oid_bytes, offset)
            if size > BLOCK_BYTES:
                return None
            if start + size > _FIRST_READ_BYTES // 2:
                data = self._ranges.peek(listed, offset, start + _sane_stream_bytes(size))
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(data[start:], size + 1)
        except (BadEntry, zlib.error):
            return None
        if not inflater.eof or len(inflated) != size:
            return None
        self._meter.spend(size)
        return base, data[: len(data) - len(inflater.unused_data)], start, inflated


def _sane_stream_bytes(size: int) -> int:
    """zlib copies whatever follows a stream, so it is given little more than this size can need."""
    return size + (size >> 3) + 64
