"""Write and search Git's version 2 pack index."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import itemgetter

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat

Row = tuple[bytes, int, int, int]  # id, offset, the entry's CRC-32, kind

_MAGIC = b"\xfftOc\0\0\0\2"
_OIDS_AT = len(_MAGIC) + 256 * 4
_LARGE = 1 << 31
_SCANNED_BYTES_MAX = 2048


def encode(rows: Iterable[Row], pack_checksum: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """A pack's index, and the kind of each object in the index's order.

    dulwich has a writer, but it makes a call per field, and this runs for every batch of pushes.
    """
    ordered = sorted(rows, key=itemgetter(0))
    oids, offsets, crcs, kinds = zip(*ordered, strict=True) if ordered else ((), (), (), ())
    fanout = [0] * 256
    for oid in oids:
        fanout[oid[0]] += 1
    large = [offset for offset in offsets if offset >= _LARGE]
    if large:
        slots = {offset: _LARGE | slot for slot, offset in enumerate(large)}
        offsets = tuple(slots.get(offset, offset) for offset in offsets)
    index = b"".join(
        (
            _MAGIC,
            struct.pack(">256I", *accumulate(fanout)),
            *oids,
            struct.pack(f">{2 * len(oids)}I{len(large)}Q", *crcs, *offsets, *large),
            pack_checksum,
        )
    )
    return index + format.hasher(index).digest(), bytes(kinds)


class Section:
    """A copy of the rows whose ids start with certain bytes, made for quick searches.

    Its rows are divided into 256 buckets, by the first eight bits of their ids that differ within it.
    `csrc/stored.c` reads the columns too.
    """

    __slots__ = ("__weakref__", "_shift", "crcs", "kinds", "offsets", "oids", "starts")

    def __init__(
        self, shift: int, starts: Iterable[int], oids: bytes, offsets: Iterable[int], crcs: Iterable[int]
    ) -> None:
        self._shift = shift  # It covers 2**shift first bytes.
        self.starts = array("I", starts)  # of each bucket in `oids`, and the end of the last
        self.oids = oids
        self.offsets = array("Q", offsets)
        self.crcs = array("I", crcs)
        self.kinds = b""

    @property
    def size_bytes(self) -> int:
        return len(self.oids) + 13 * len(self.offsets) + 4 * len(self.starts)

    def row(self, oid: bytes) -> int:
        """Negative if the object is not here."""
        bucket = (oid[0] << 8 | oid[1]) >> self._shift & 255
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
        """For a bucket that is crowded, or in which a scan matched across two ids."""
        oids, width = self.oids, len(oid)
        starts = range(0, high, width)
        row = bisect_left(starts, oid, low // width, key=lambda at: oids[at : at + width])
        return row if oids.startswith(oid, row * width) else -1


class Layout:
    """An index turned round. With it an entry can be copied without inflating it or its base."""

    __slots__ = ("__weakref__", "_offsets", "_oid_bytes", "_oids")

    def __init__(self, index: "PackIndex", pack_bytes: int, format: ObjectFormat) -> None:
        offsets, oids = index.offsets(), index.oids()
        order = sorted(range(index.count), key=offsets.__getitem__)
        self._offsets = array("Q", [*map(offsets.__getitem__, order), pack_bytes - format.oid_bytes])
        self._oids = b"".join(map(oids.__getitem__, order))
        self._oid_bytes = format.oid_bytes

    @staticmethod
    def size_bytes(objects: int, format: ObjectFormat) -> int:
        return objects * (8 + format.oid_bytes)

    def end_of(self, offset: int) -> int:
        return self._offsets[bisect_left(self._offsets, offset) + 1]

    def oid_at(self, offset: int) -> bytes:
        at = bisect_left(self._offsets, offset) * self._oid_bytes
        return self._oids[at : at + self._oid_bytes]


class PackIndex:
    """Over an index whose checksum the caller has verified. Objects are known by their position."""

    def __init__(self, data: Buffer, format: ObjectFormat) -> None:
        self._data = data
        self._oid_bytes = format.oid_bytes
        self.count: int = struct.unpack_from(">I", data, _OIDS_AT - 4)[0]
        self._crcs_at = _OIDS_AT + self.count * format.oid_bytes
        self._offsets_at = self._crcs_at + 4 * self.count

    def __contains__(self, oid: object) -> bool:
        return isinstance(oid, bytes) and self.position(oid) is not None

    def section(self, first_bytes: range, kinds: Buffer) -> Section:
        """The number of first bytes is a power of two, and the first of them a multiple of it."""
        fanout = (0, *struct.unpack_from(">256I", self._data, len(_MAGIC)))
        low, high = fanout[first_bytes.start], fanout[first_bytes.stop]
        width = self._oid_bytes
        oids = self._data[_OIDS_AT + low * width : _OIDS_AT + high * width]
        second_bytes = oids[1::width]
        starts = [
            width * bisect_left(second_bytes, second, fanout[first] - low, fanout[first + 1] - low)
            for first in first_bytes
            for second in range(0, 256, len(first_bytes))
        ]
        section = Section(
            len(first_bytes).bit_length() - 1,
            [*starts, len(oids)],
            oids,
            self.offsets(low, high),
            struct.unpack_from(f">{high - low}I", self._data, self._crcs_at + 4 * low),
        )
        section.kinds = kinds[low:high]
        return section

    def oid(self, position: int) -> bytes:
        at = _OIDS_AT + position * self._oid_bytes
        return self._data[at : at + self._oid_bytes]

    def oids(self) -> list[bytes]:
        data, step = self._data, self._oid_bytes
        return [data[at : at + step] for at in range(_OIDS_AT, self._crcs_at, step)]

    def position(self, oid: bytes) -> int | None:
        low, high = struct.unpack_from(">II", self._data, len(_MAGIC) + 4 * oid[0] - 4)
        position = bisect_left(range(self.count), oid, low if oid[0] else 0, high, key=self.oid)
        return position if position < high and self.oid(position) == oid else None

    def positions(self, oids: set[bytes]) -> Iterator[tuple[bytes, int]]:
        """Of those that are here, in time that follows the smaller of the two sets."""
        if self.count < 16 * len(oids):
            return ((oid, position) for position, oid in enumerate(self.oids()) if oid in oids)
        return ((oid, position) for oid in oids if (position := self.position(oid)) is not None)

    def offsets(self, low: int = 0, high: int | None = None) -> list[int]:
        count = (self.count if high is None else high) - low
        small = struct.unpack_from(f">{count}I", self._data, self._offsets_at + 4 * low)
        if max(small, default=0) < _LARGE:
            return list(small)
        return [offset if offset < _LARGE else self.offset(at) for at, offset in enumerate(small, low)]

    def offset(self, position: int) -> int:
        offset: int = struct.unpack_from(">I", self._data, self._offsets_at + 4 * position)[0]
        if offset >= _LARGE:
            at = self._offsets_at + 4 * self.count + 8 * (offset - _LARGE)
            offset = struct.unpack_from(">Q", self._data, at)[0]
        return offset
