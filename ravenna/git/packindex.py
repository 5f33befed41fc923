"""Write and search Git's version 2 pack index."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat

Row = tuple[bytes, int, int, int]  # id, offset, the entry's CRC-32, kind

_MAGIC = b"\xfftOc\0\0\0\2"
_OIDS_AT = len(_MAGIC) + 256 * 4
_LARGE = 1 << 31
_SCANNED_OBJECTS_MAX = 64


def encode(rows: Iterable[Row], pack_checksum: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """A pack's index, and the kind of each object in the index's order.

    dulwich has a writer, but it makes a call per field, and this runs for every batch of pushes.
    """
    ordered = sorted(rows)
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
    """A copy of the rows whose ids start with certain bytes, made for quick searches."""

    __slots__ = ("__weakref__", "_first_byte", "_oids", "_starts", "crcs", "kinds", "offsets")

    def __init__(
        self, first_byte: int, starts: Iterable[int], oids: bytes, offsets: Iterable[int], crcs: Iterable[int]
    ) -> None:
        self._first_byte = first_byte
        self._starts = array("I", starts)
        self._oids = oids
        self.offsets = array("Q", offsets)
        self.crcs = array("I", crcs)
        self.kinds = b""

    @property
    def size_bytes(self) -> int:
        return len(self._oids) + 13 * len(self.offsets) + 4 * len(self._starts)

    def row(self, oid: bytes) -> int:
        """Negative if the object is not here."""
        bucket = oid[0] - self._first_byte
        low, high = self._starts[bucket], self._starts[bucket + 1]
        if low == high:
            return -1
        oids, width = self._oids, len(oid)
        while high - low > _SCANNED_OBJECTS_MAX:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if oid < oids[middle * width : middle * width + width] else (middle, high)
            )
        at = oids.find(oid, low * width, high * width)
        while at > 0 and at % width:
            at = oids.find(oid, at + 1, high * width)
        return at // width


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
        fanout = (0, *struct.unpack_from(">256I", self._data, len(_MAGIC)))
        starts = fanout[first_bytes.start : first_bytes.stop + 1]
        low, high = starts[0], starts[-1]
        section = Section(
            first_bytes.start,
            [start - low for start in starts],
            self._data[_OIDS_AT + low * self._oid_bytes : _OIDS_AT + high * self._oid_bytes],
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
        return [offset if offset < _LARGE else self.offset(at) for at, offset in enumerate(small, low)]

    def offset(self, position: int) -> int:
        offset: int = struct.unpack_from(">I", self._data, self._offsets_at + 4 * position)[0]
        if offset >= _LARGE:
            at = self._offsets_at + 4 * self.count + 8 * (offset - _LARGE)
            offset = struct.unpack_from(">Q", self._data, at)[0]
        return offset
