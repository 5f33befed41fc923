"""Rebuild an object from its chain of deltas, which may lead through many packs.

A read walks down the chain until it meets a whole entry or content that is in memory, and then applies
the deltas on the way back up.

Which base. An entry of rank 0 has its base in its own pack. Any other takes a copy of lower rank, from
whichever pack has one. Not just any copy will do, since two objects can be stored as deltas on each other.

What is kept. Keeping every version that a walk rebuilds would fill the memory with a few chains. So only
every third is kept, as a waypoint: those of all the chains in use then fit, and no later walk is long.
Besides, a job remembers the last objects that it read, since the next is often a delta on one of them.

Who is to blame. Each entry that was found through an index is held to the checksum there, so damage is
caught in the pack that has it. That leaves the end of the chain: entries that were found by offset, or
content from memory. Both belong to the last pack of the walk, which is blamed if the result is wrong.
"""

import zlib

from ravenna.git import entries
from ravenna.git.entries import BadEntry, Truncated
from ravenna.git.hashes import ObjectFormat
from ravenna.limits import KIB
from ravenna.packs import compiled_reads
from ravenna.packs.locator import Location, Locator
from ravenna.packs.meter import INLINE_BYTES_MAX, STEP_BYTES, TURN_BYTES, Meter
from ravenna.packs.ranges import BLOCK_BYTES, ListedPack

_WAYPOINT_SPACING = 3
_WAYPOINT_BYTES_MAX = 256 * KIB  # One chain of a large file must not push out all others.
_SMALL_BYTES_MAX = 16 * KIB  # Rebuilding an object this small costs little more than keeping it would.
_REMEMBERED_MAX = 32
_DELTA_DEPTH_MAX = 100_000
_WINDOW_BYTES = 2 * KIB  # The objects of one small push lie together, and mostly fit.
_HEADER_BYTES_MAX = 64
_BLOCKS_AHEAD_MAX = 31
_COMPILED_BYTES_MAX = 512 * KIB  # for one object, since the loop gets no turn meanwhile


class Misread(BadEntry):
    """A chain read wrongly, by the fault of this pack."""

    def __init__(self, listed: ListedPack, problem: BadEntry) -> None:
        super().__init__(*problem.args)
        self.listed = listed


# One entry of a pack: its base (an offset in the same pack, an id, or None if it is whole), its bytes,
# and what they inflate to. A plain tuple, since a named one takes as long to make as the inflating does.
StoredEntry = tuple[int | bytes | None, bytes, bytes]


class ChainReader:
    """Reads entries and follows their deltas, for one job."""

    def __init__(self, locator: Locator, format: ObjectFormat, meter: Meter) -> None:
        self._locator = locator
        self._ranges = locator.ranges
        self._format = format
        self._meter = meter
        # Of the last small objects that were read, and found to match their ids:
        self._contents: dict[bytes, bytes] = {}
        self.entries: dict[bytes, tuple[bytes | None, bytes]] = {}  # those that are valid in any pack
        # The bytes that were last read from a pack, and where they lie in it, as a key of `ListedPack`.
        self._window = b""
        self._window_key = 0

    def read_at_hand(self, oid: bytes) -> tuple[int, bytes] | None:
        """An object's kind and checked content, if the compiled code can give them with no wait.

        Unlike `read`, this also finds the object and counts it against the budget.
        """
        if not compiled_reads.rebuild or self._meter.turn_bytes_left < 0:
            return None
        waypoints = self._ranges.waypoints
        found = compiled_reads.rebuild(
            self._locator.packs(),
            oid,
            self._contents,
            waypoints.get,
            self._ranges.cache.source_of,
            _COMPILED_BYTES_MAX,
        )
        if not found:
            return None
        kind, content, entry, versions, spent_bytes = found
        self._meter.pay_for_read(spent_bytes, len(versions), len(content))
        if len(versions) >= _WAYPOINT_SPACING:
            for key, version in versions[_WAYPOINT_SPACING - 1 :: _WAYPOINT_SPACING]:
                waypoints.put(key, version, len(version))
        if len(content) <= _SMALL_BYTES_MAX:
            self._remember(oid, content, entry)
        elif location := self._locator.at_hand(oid):
            waypoints.put(location.listed.key + location.offset, content, len(content))
        return kind, content

    async def read(self, oid: bytes | None, location: Location) -> bytes:
        """An object's content, checked against its id if that is given. Raises `Misread` and `Damaged`."""
        locator, meter, waypoints = self._locator, self._meter, self._ranges.waypoints
        current = location
        wanted_key = location.listed.key + location.offset
        wanted_entry = None
        deltas: list[tuple[int, bytes]] = []  # each with the key of its result
        try:
            while True:
                listed = current.listed
                key = listed.key + current.offset
                content: bytes | None = waypoints.get(key)
                if content:
                    meter.spend(len(content))
                    break

                entry = self.small_entry(listed, current.offset) or await self.entry(listed, current.offset)
                base, data, inflated = entry
                if current.crc32 is not None and zlib.crc32(data) != current.crc32:
                    raise BadEntry("it fails its checksum")
                if not deltas and not isinstance(base, int):
                    wanted_entry = base, data
                if base is None:
                    content = inflated
                    break

                deltas.append((key, inflated))
                if isinstance(base, int):
                    current = Location(listed, base, None, current.kind)
                elif base in self._contents:
                    content = self._contents[base]
                    break
                else:
                    found = locator.base_at_hand(base, listed, current.rank)
                    current = found or await locator.locate_base(base, listed, current.rank)
                if len(deltas) > _DELTA_DEPTH_MAX:
                    raise BadEntry("its deltas form a loop")
                if meter.ends_turn(STEP_BYTES):
                    await meter.next_turn()

            steps = 0
            while deltas:
                key, delta = deltas.pop()
                size = entries.delta_result_size(delta)
                if meter.spend(size):
                    await meter.next_turn()
                if size <= INLINE_BYTES_MAX:
                    content = entries.apply_stored_delta(content, delta)
                else:
                    content = await meter.run(size, entries.apply_stored_delta, content, delta)
                steps += 1
                if steps % _WAYPOINT_SPACING == 0 and size <= _WAYPOINT_BYTES_MAX:
                    waypoints.put(key, content, size)

            if len(content) <= INLINE_BYTES_MAX:
                actual = self._format.oid(location.kind, content)
            else:
                actual = await meter.run(len(content), self._format.oid, location.kind, content)
            if oid and actual != oid:
                raise BadEntry("its content does not match its id")
        except BadEntry as problem:
            raise Misread(listed, problem) from None

        if len(content) > _SMALL_BYTES_MAX:
            waypoints.put(wanted_key, content, len(content))
        elif oid:
            self._remember(oid, content, wanted_entry)
        return content

    def _remember(self, oid: bytes, content: bytes, entry: tuple[bytes | None, bytes] | None) -> None:
        if len(self._contents) >= _REMEMBERED_MAX:
            self._contents.clear()
            self.entries.clear()
        self._contents[oid] = content
        if entry:
            self.entries[oid] = entry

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
            if self._meter.ends_turn(len(chunk) + STEP_BYTES):
                await self._meter.next_turn()
        return base, b"".join(stored), b"".join(chunks)

    def small_entry(
        self, listed: ListedPack, offset: int, bytes_max: int = _SMALL_BYTES_MAX
    ) -> StoredEntry | None:
        """An entry that is small and can be read with no wait, as most can.

        It gives None for damage too: `entry` then says what is wrong.
        """
        window = self._window
        at = listed.key + offset - self._window_key
        if not 0 <= at < len(window) - _HEADER_BYTES_MAX:
            window = self._move_window(listed, offset, _WINDOW_BYTES)
            at = 0
        try:
            _, size, base, start = entries.read_header(window, at, self._format.oid_bytes, offset - at)
            if size > bytes_max:
                return None
            end = start + _sane_stream_bytes(size)
            if end > len(window):
                window = self._move_window(listed, offset, end - at + _WINDOW_BYTES)
                start, end, at = start - at, end - at, 0
            inflater = zlib.decompressobj()
            stream = window[start:end]
            inflated = inflater.decompress(stream, size + 1)
        except (BadEntry, zlib.error):
            return None
        if not inflater.eof or len(inflated) != size:
            return None
        self._meter.spend(size)
        return base, window[at : start + len(stream) - len(inflater.unused_data)], inflated

    def _move_window(self, listed: ListedPack, offset: int, length: int) -> bytes:
        self._window = self._ranges.peek(listed, offset, length)
        self._window_key = listed.key + offset
        return self._window


def _sane_stream_bytes(size: int) -> int:
    """zlib copies whatever follows a stream, so it is given little more than this size can need."""
    return size + (size >> 3) + 64
