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
from ravenna.packs.read import compiled_reads
from ravenna.packs.read.locator import Location, Locator
from ravenna.packs.read.meter import INLINE_BYTES_MAX, STEP_BYTES, TURN_BYTES, Meter
from ravenna.packs.read.ranges import BLOCK_BYTES, ListedPack
from ravenna.units import KIB

_WAYPOINT_SPACING = 3
_WAYPOINT_BYTES_MAX = 256 * KIB  # One chain of a large file must not push out all others.
_SMALL_BYTES_MAX = 16 * KIB  # Rebuilding an object this small costs little more than keeping it would.
_REMEMBERED_MAX = 32  # objects, for one job
_DELTA_DEPTH_MAX = 100_000  # A longer chain is taken for a loop.
_WINDOW_BYTES = 2 * KIB  # The objects of one small push lie together, and mostly fit.
_HEADER_BYTES_MAX = 64  # of an entry, with the oid of its base
_BLOCKS_AHEAD_MAX = 31  # With the block that is needed, that makes a read of 2 MiB.
_COMPILED_BYTES_MAX = 512 * KIB  # for one object, since the loop gets no turn meanwhile


class BadChain(BadEntry):
    """A chain of deltas cannot be read, and the pack `listed` is to blame."""

    def __init__(self, listed: ListedPack, problem: BadEntry) -> None:
        super().__init__(*problem.args)
        self.listed = listed


# One entry of a pack: its base (an offset in the same pack, an oid, or None if it is whole), its bytes,
# and what they inflate to. A plain tuple, since a named one takes as long to make as the inflating does.
StoredEntry = tuple[int | bytes | None, bytes, bytes]


class ChainReader:
    """Reads entries and follows their deltas, for one job."""

    def __init__(self, locator: Locator, format: ObjectFormat, meter: Meter) -> None:
        self._locator = locator
        self._ranges = locator.ranges
        self._format = format
        self._meter = meter
        # The last small objects that were read and found to match their oids. The compiled code reads this.
        self._contents: dict[bytes, bytes] = {}
        # The base and the stored bytes of those of them whose entries are valid in any pack.
        self.entries: dict[bytes, tuple[bytes | None, bytes]] = {}
        # The bytes that were last read from a pack, and where they start: that pack's key plus their offset.
        self._window = b""
        self._window_key = 0

    def read_nowait(self, oid: bytes) -> tuple[int, bytes] | None:
        """An object's type and checked content, or None unless the compiled code can give them at once.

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
        object_type, content, entry, versions, spent_bytes = found
        self._meter.pay_for_read(spent_bytes, len(versions), len(content))
        if len(versions) >= _WAYPOINT_SPACING:
            for key, version in versions[_WAYPOINT_SPACING - 1 :: _WAYPOINT_SPACING]:
                waypoints.put(key, version, len(version))
        if len(content) <= _SMALL_BYTES_MAX:
            self._remember(oid, content, entry)
        else:
            location = self._locator.lookup_nowait(oid)
            if location:
                waypoints.put(location.listed.key + location.offset, content, len(content))
        return object_type, content

    async def read(self, oid: bytes | None, location: Location) -> bytes:
        """The content of the object at a location, checked against its oid if that is given.

        Raises `BadChain`, `DamagedPack` and `TooLarge`. It is one long function, since it runs for every
        object that the compiled code does not read, and a coroutine for each step would be slow.
        """
        locator = self._locator
        meter = self._meter
        waypoints = self._ranges.waypoints
        current = location
        wanted_key = location.listed.key + location.offset
        wanted_entry = None  # the object's own entry, if it is valid in any pack
        deltas: list[tuple[int, bytes]] = []  # each with the key of its result
        try:
            # Walk down the chain, collecting deltas, until some content is known.
            while True:
                listed = current.listed
                key = listed.key + current.offset
                content = waypoints.get(key)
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
                    # Its rank is 0, and its CRC unknown.
                    current = Location(listed, base, None, current.object_type)
                elif base in self._contents:
                    content = self._contents[base]
                    break
                else:
                    found = locator.base_nowait(base, listed, current.rank)
                    current = found or await locator.locate_base(base, listed, current.rank)
                if len(deltas) > _DELTA_DEPTH_MAX:
                    raise BadEntry("its deltas form a loop")
                if meter.ends_turn(STEP_BYTES):
                    await meter.next_turn()

            # Apply the deltas on the way back up. A large one is applied in a thread.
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
                actual_oid = self._format.oid(location.object_type, content)
            else:
                actual_oid = await meter.run(len(content), self._format.oid, location.object_type, content)
            if oid and actual_oid != oid:
                raise BadEntry("its content does not match its id")
        except BadEntry as problem:
            raise BadChain(listed, problem) from None

        if len(content) > _SMALL_BYTES_MAX:
            waypoints.put(wanted_key, content, len(content))
        elif oid:
            self._remember(oid, content, wanted_entry)
        return content

    def _remember(self, oid: bytes, content: bytes, entry: tuple[bytes | None, bytes] | None) -> None:
        """Keep a small object for the rest of this job, or until too many others have been read."""
        if len(self._contents) >= _REMEMBERED_MAX:
            self._contents.clear()
            self.entries.clear()
        self._contents[oid] = content
        if entry:
            self.entries[oid] = entry

    async def entry(self, listed: ListedPack, offset: int) -> StoredEntry:
        """Read an entry of any size, from wherever its pack is. Raises `BadEntry`.

        Only inflating an entry shows where it ends, so it is read and inflated block by block.
        """
        block_number, at = divmod(offset, BLOCK_BYTES)
        block = await self._ranges.block(listed, block_number)
        _, size, base, start = entries.read_header(block, at, self._format.oid_bytes, origin=offset - at)
        self._meter.spend(size)

        inflater = zlib.decompressobj()
        stored = [block[at:start]]
        chunks: list[bytes] = []
        bytes_left = size
        blocks_ahead = 0
        while not inflater.eof:
            if start >= BLOCK_BYTES:
                block_number += 1
                start -= BLOCK_BYTES
                # The stream's length is not known, so reads double in size while that much may be left.
                blocks_ahead = min(2 * blocks_ahead + 1, bytes_left // BLOCK_BYTES, _BLOCKS_AHEAD_MAX)
                block = await self._ranges.block(listed, block_number, blocks_ahead)
            piece = block[start : min(start + _sane_stream_bytes(bytes_left), BLOCK_BYTES)]
            try:
                chunk = inflater.decompress(piece, min(bytes_left + 1, TURN_BYTES))
            except zlib.error:
                raise BadEntry("its data does not inflate") from None
            if not (piece or chunk or inflater.eof):
                raise Truncated

            unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            used_bytes = len(piece) - len(unread)
            stored.append(piece[:used_bytes])
            chunks.append(chunk)
            start += used_bytes
            bytes_left -= len(chunk)
            if bytes_left < 0 or (bytes_left and inflater.eof):
                raise BadEntry(f"it does not inflate to the {size} bytes that it declares")
            if self._meter.ends_turn(len(chunk) + STEP_BYTES):
                await self._meter.next_turn()
        return base, b"".join(stored), b"".join(chunks)

    def small_entry(
        self, listed: ListedPack, offset: int, bytes_max: int = _SMALL_BYTES_MAX
    ) -> StoredEntry | None:
        """Read an entry that is small and needs no wait, as most do, or else return None.

        It gives None for damage too: `entry` then says what is wrong.
        """
        window = self._window
        at = listed.key + offset - self._window_key  # far out of range if the window is on another pack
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
                start -= at
                end -= at
                at = 0
            inflater = zlib.decompressobj()
            stream = window[start:end]
            inflated = inflater.decompress(stream, size + 1)
        except (BadEntry, zlib.error):
            return None
        if not inflater.eof or len(inflated) != size:
            return None
        self._meter.spend(size)
        end = start + len(stream) - len(inflater.unused_data)
        return base, window[at:end], inflated

    def _move_window(self, listed: ListedPack, offset: int, length: int) -> bytes:
        self._window = self._ranges.peek(listed, offset, length)
        self._window_key = listed.key + offset
        return self._window


def _sane_stream_bytes(size: int) -> int:
    """A little more than a sensible zlib stream needs for content of this size.

    zlib copies whatever follows a stream, so it is given no more than this at once.
    """
    return size + (size >> 3) + 64
