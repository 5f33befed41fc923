"""Write and search Git's version 2 pack index. See gitformat-pack(5).

An index has a row for each object, in the order of their oids. It is stored by column, and its numbers are
big-endian:

    magic and version   8 bytes
    fanout              256 x 4 bytes: for each byte, how many oids start with that byte or a lower one
    oids                an oid for each row
    CRC-32s             4 bytes for each row: the checksum of the entry's bytes in the pack
    offsets             4 bytes for each row: where the entry starts, or `LARGE_OFFSET` plus a slot below
    large offsets       8 bytes for each entry that starts 2 GiB or more into the pack
    checksums           the pack's trailer, and then the hash of all of the above

`PackIndex` searches the file in place. `Section` and `ReverseIndex` are copies that a reader keeps in memory.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import itemgetter

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat

# An oid, its entry's offset and CRC-32, and its kinds byte. It is a plain tuple, since one is made for
# every object of every push.
Row = tuple[bytes, int, int, int]

MAGIC = b"\xfftOc\0\0\0\2"
WORD_BYTES = 4
FANOUT_SLOTS = 256
_FANOUT_AT = len(MAGIC)
OIDS_AT = _FANOUT_AT + FANOUT_SLOTS * WORD_BYTES
COUNT_AT = OIDS_AT - WORD_BYTES  # The fanout's last slot counts all rows.
# From here on, an offset is kept in a table of its own, and this bit marks its slot in that table.
LARGE_OFFSET = 1 << 31

_FANOUT = struct.Struct(f">{FANOUT_SLOTS}I")
_LARGE_OFFSET_BYTES = 8

_BUCKETS = 256  # of a section
_SECTION_ROW_BYTES = 8 + 4 + 1  # besides the oid: an offset, a CRC and a kinds byte
_SCANNED_BYTES_MAX = 2048  # A larger bucket is bisected.
SCANNED_ROWS_PER_SEARCH = 16  # Reading this many rows costs about as much as searching for one.


def encode(rows: Iterable[Row], pack_checksum: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """Encode a pack's index, and the kinds bytes of its objects in the index's order.

    dulwich has a writer, but it makes a call per field, and this runs for every batch of pushes.
    """
    ordered = sorted(rows, key=itemgetter(0))
    oids, offsets, crcs, kinds = zip(*ordered, strict=True) if ordered else ((), (), (), ())

    count_by_first_byte = [0] * FANOUT_SLOTS
    for oid in oids:
        count_by_first_byte[oid[0]] += 1

    large_offsets = [offset for offset in offsets if offset >= LARGE_OFFSET]
    if large_offsets:
        slots = {offset: LARGE_OFFSET | slot for slot, offset in enumerate(large_offsets)}
        offsets = tuple(slots.get(offset, offset) for offset in offsets)

    index = b"".join(
        (
            MAGIC,
            _FANOUT.pack(*accumulate(count_by_first_byte)),
            *oids,
            struct.pack(f">{2 * len(oids)}I{len(large_offsets)}Q", *crcs, *offsets, *large_offsets),
            pack_checksum,
        )
    )
    return index + format.hasher(index).digest(), bytes(kinds)


class Section:
    """A copy in memory of the rows of an index whose oids start with certain bytes, made for quick searches.

    It covers `2**shift` values of the first byte. Its rows are divided into 256 buckets, by the first eight
    bits of their oids that differ within it, so a search looks at only a few rows.

    `csrc/stored.c` reads `starts`, `oids`, `offsets`, `crcs` and `kinds` by name, and relies on their item
    sizes.
    """

    __slots__ = ("__weakref__", "_shift", "crcs", "kinds", "offsets", "oids", "starts")

    def __init__(
        self,
        shift: int,
        starts: Iterable[int],
        oids: bytes,
        offsets: Iterable[int],
        crcs: Iterable[int],
        kinds: bytes,
    ) -> None:
        self._shift = shift
        self.starts = array("I", starts)  # the byte in `oids` at which each bucket starts, and the last ends
        self.oids = oids  # joined
        self.offsets = array("Q", offsets)
        self.crcs = array("I", crcs)
        self.kinds = kinds

    @property
    def size_bytes(self) -> int:
        """The memory that its columns take."""
        return len(self.oids) + _SECTION_ROW_BYTES * len(self.offsets) + WORD_BYTES * len(self.starts)

    def row(self, oid: bytes) -> int:
        """The object's row in the columns, or -1 if it is not here. This must be the oid's section."""
        first_two_bytes = oid[0] << 8 | oid[1]
        bucket = (first_two_bytes >> self._shift) % _BUCKETS
        low = self.starts[bucket]
        high = self.starts[bucket + 1]
        if high - low <= _SCANNED_BYTES_MAX:
            at = self.oids.find(oid, low, high)
            if at < 0:
                return -1
            if at % len(oid) == 0:
                return at // len(oid)
        return self._bisect(oid, low, high)

    def _bisect(self, oid: bytes, low: int, high: int) -> int:
        """Search a bucket that is crowded, or in which a scan matched across two oids."""
        oids = self.oids
        width = len(oid)
        row_starts = range(0, high, width)
        row = bisect_left(row_starts, oid, low // width, key=lambda at: oids[at : at + width])
        return row if oids.startswith(oid, row * width) else -1


class ReverseIndex:
    """A pack's reverse index: its entries in the order of their offsets.

    It says where an entry ends and which object is at an offset, so an entry can be copied without inflating
    it or its base.
    """

    __slots__ = ("__weakref__", "_offsets", "_oid_bytes", "_oids")

    def __init__(self, index: "PackIndex", pack_bytes: int, format: ObjectFormat) -> None:
        offsets = index.offsets()
        oids = index.oids()
        order = sorted(range(index.count), key=offsets.__getitem__)
        trailer_at = pack_bytes - format.oid_bytes  # where the last entry ends
        self._offsets = array("Q", [*map(offsets.__getitem__, order), trailer_at])
        self._oids = b"".join(map(oids.__getitem__, order))
        self._oid_bytes = format.oid_bytes

    @staticmethod
    def size_bytes(objects: int, format: ObjectFormat) -> int:
        """The memory that the reverse index of a pack of so many objects would take."""
        return objects * (8 + format.oid_bytes)

    def end_of(self, offset: int) -> int:
        """Where the entry that starts at this offset ends."""
        return self._offsets[bisect_left(self._offsets, offset) + 1]

    def oid_at(self, offset: int) -> bytes:
        """The oid of the entry that starts at this offset."""
        at = bisect_left(self._offsets, offset) * self._oid_bytes
        return self._oids[at : at + self._oid_bytes]


class PackIndex:
    """Reads an index file in place. The caller has verified its checksum.

    An object's *position* is the number of its row.
    """

    def __init__(self, data: Buffer, format: ObjectFormat) -> None:
        self._data = data
        self._oid_bytes = format.oid_bytes
        self.count: int = struct.unpack_from(">I", data, COUNT_AT)[0]
        self._crcs_at = OIDS_AT + self.count * format.oid_bytes
        self._offsets_at = self._crcs_at + WORD_BYTES * self.count

    def __contains__(self, oid: object) -> bool:
        return isinstance(oid, bytes) and self.position(oid) is not None

    def section(self, first_bytes: range, kinds: Buffer) -> Section:
        """Copy the rows whose oids start with one of these bytes. `kinds` is the whole pack's kinds bytes.

        The number of first bytes is a power of two, and the first of them a multiple of it.
        """
        first_rows = (0, *_FANOUT.unpack_from(self._data, _FANOUT_AT))  # by first byte
        low = first_rows[first_bytes.start]
        high = first_rows[first_bytes.stop]
        width = self._oid_bytes
        oids = self._data[OIDS_AT + low * width : OIDS_AT + high * width]

        # The first bytes share the buckets evenly, and each divides its own share by the second byte.
        second_bytes = oids[1::width]
        lowest_second_bytes = range(0, _BUCKETS, len(first_bytes))
        starts = []
        for first in first_bytes:
            its_low = first_rows[first] - low
            its_high = first_rows[first + 1] - low
            for second in lowest_second_bytes:
                starts.append(width * bisect_left(second_bytes, second, its_low, its_high))

        return Section(
            shift=len(first_bytes).bit_length() - 1,
            starts=[*starts, len(oids)],
            oids=oids,
            offsets=self.offsets(low, high),
            crcs=struct.unpack_from(f">{high - low}I", self._data, self._crcs_at + WORD_BYTES * low),
            kinds=kinds[low:high],
        )

    def rows_of(self, first_byte: int) -> range:
        """The positions of the oids that start with this byte."""
        first_rows = (0, *_FANOUT.unpack_from(self._data, _FANOUT_AT))
        return range(first_rows[first_byte], first_rows[first_byte + 1])

    def byte_ranges(self, rows: range) -> list[range]:
        """Where in the file these rows lie: a range in each column, and the whole table of large offsets."""
        columns = (OIDS_AT, self._oid_bytes), (self._crcs_at, WORD_BYTES), (self._offsets_at, WORD_BYTES)
        ranges = [range(at + width * rows.start, at + width * rows.stop) for at, width in columns]
        large_offsets_at = self._offsets_at + WORD_BYTES * self.count
        return [*ranges, range(large_offsets_at, len(self._data) - 2 * self._oid_bytes)]

    def oid(self, position: int) -> bytes:
        """The oid at a position."""
        at = OIDS_AT + position * self._oid_bytes
        return self._data[at : at + self._oid_bytes]

    def oids(self) -> list[bytes]:
        """Every oid, in order."""
        data = self._data
        width = self._oid_bytes
        return [data[at : at + width] for at in range(OIDS_AT, self._crcs_at, width)]

    def position(self, oid: bytes) -> int | None:
        """An object's position, or None if it is not in the pack."""
        # The fanout's slot for the first byte, and the slot before it, bound the search.
        first_byte = oid[0]
        low, high = struct.unpack_from(">II", self._data, _FANOUT_AT + WORD_BYTES * (first_byte - 1))
        if first_byte == 0:
            low = 0  # No slot comes before, and what was read is the version.
        position = bisect_left(range(self.count), oid, low, high, key=self.oid)
        return position if position < high and self.oid(position) == oid else None

    def positions(self, oids: set[bytes]) -> Iterator[tuple[bytes, int]]:
        """Each of the oids that is in the pack, with its position. The cost follows the smaller set."""
        if self.count < SCANNED_ROWS_PER_SEARCH * len(oids):
            for row, oid in enumerate(self.oids()):
                if oid in oids:
                    yield oid, row
            return
        for oid in oids:
            position = self.position(oid)
            if position is not None:
                yield oid, position

    def offsets(self, low: int = 0, high: int | None = None) -> list[int]:
        """The offsets in the pack of the entries at positions `low` up to `high`, or by default of all."""
        if high is None:
            high = self.count
        words = struct.unpack_from(f">{high - low}I", self._data, self._offsets_at + WORD_BYTES * low)
        if max(words, default=0) < LARGE_OFFSET:
            return list(words)
        return [word if word < LARGE_OFFSET else self.offset(at) for at, word in enumerate(words, low)]

    def offset(self, position: int) -> int:
        """The offset in the pack of the entry at a position."""
        offset: int = struct.unpack_from(">I", self._data, self._offsets_at + WORD_BYTES * position)[0]
        if offset >= LARGE_OFFSET:
            table_at = self._offsets_at + WORD_BYTES * self.count
            slot = offset - LARGE_OFFSET
            offset = struct.unpack_from(">Q", self._data, table_at + _LARGE_OFFSET_BYTES * slot)[0]
        return offset
