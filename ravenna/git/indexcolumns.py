"""A version 2 pack index as whole columns, for jobs that handle millions of rows and search none."""

import struct
import sys
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat

_MAGIC = b"\xfftOc\0\0\0\2"
_FANOUT = struct.Struct(">256I")
# From here on, an offset is kept in a table of its own, and this bit marks its place in that table.
_LARGE = 1 << 31


class Columns(NamedTuple):
    """An index's rows, which are in the order of their ids."""

    fanout: Sequence[int]  # for each value of an id's first byte, how many ids start with that or less
    oids: bytes | bytearray  # one after another
    crcs: "array[int]"
    offsets: "array[int]"


def decode(index: Buffer, format: ObjectFormat) -> Columns:
    """The caller has verified the index's checksum."""
    fanout = _FANOUT.unpack_from(index, len(_MAGIC))
    count = fanout[-1]
    oids_at = len(_MAGIC) + _FANOUT.size
    crcs_at = oids_at + count * format.oid_bytes
    offsets_at = crcs_at + 4 * count
    large_at = offsets_at + 4 * count

    offsets = array("Q", _swapped(array("I", index[offsets_at:large_at])))
    large = _swapped(array("Q", index[large_at : -2 * format.oid_bytes]))
    if large:
        offsets = array("Q", (offset if offset < _LARGE else large[offset - _LARGE] for offset in offsets))
    return Columns(fanout, index[oids_at:crcs_at], _swapped(array("I", index[crcs_at:offsets_at])), offsets)


def encode(columns: Columns, pack_checksum: bytes, format: ObjectFormat) -> bytes:
    offsets = columns.offsets
    large = array("Q")
    if max(offsets, default=0) >= _LARGE:
        offsets = offsets[:]
        for row, offset in enumerate(offsets):
            if offset >= _LARGE:
                offsets[row] = _LARGE | len(large)
                large.append(offset)
    numbers = [_swapped(column) for column in (columns.crcs[:], array("I", offsets), large)]
    parts = [_MAGIC, _FANOUT.pack(*columns.fanout), columns.oids, *numbers, pack_checksum]
    hasher = format.hasher(b"")
    views = [memoryview(part) for part in parts]
    for view in views:
        hasher.update(view)
    return b"".join([*views, hasher.digest()])


def _swapped(numbers: "array[int]") -> "array[int]":
    """Convert, in place, between this machine's byte order and the index's."""
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers
