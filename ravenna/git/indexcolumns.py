"""A version 2 pack index as whole columns, for jobs that handle millions of rows and search none."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat

Numbers = NDArray[np.int64]
# Take an id out with `tobytes` on a slice. A single element loses any zero bytes at its end.
Oids = NDArray[np.bytes_]

_MAGIC = b"\xfftOc\0\0\0\2"
_OIDS_AT = len(_MAGIC) + 256 * 4
# From here on, an offset is kept in a table of its own, and this bit marks its place in that table.
_LARGE = 1 << 31


class Columns(NamedTuple):
    """An index's rows, which are in the order of their ids."""

    oids: Oids
    crcs: NDArray[np.uint32]
    offsets: Numbers


def decode(index: Buffer, format: ObjectFormat) -> Columns:
    """The caller has verified the index's checksum."""
    count = int.from_bytes(index[_OIDS_AT - 4 : _OIDS_AT])
    crcs_at = _OIDS_AT + count * format.oid_bytes
    offsets_at = crcs_at + 4 * count
    large_at = offsets_at + 4 * count

    offsets = np.frombuffer(index[offsets_at:large_at], ">u4").astype(np.int64)
    large = np.frombuffer(index[large_at : -2 * format.oid_bytes], ">u8")
    is_large = offsets >= _LARGE
    offsets[is_large] = large[offsets[is_large] - _LARGE]
    oids = np.frombuffer(index[_OIDS_AT:crcs_at], f"S{format.oid_bytes}")
    crcs = np.frombuffer(index[crcs_at:offsets_at], ">u4").astype(np.uint32)
    return Columns(oids, crcs, offsets)


def encode(columns: Columns, pack_checksum: bytes, format: ObjectFormat) -> bytes:
    first_bytes = columns.oids.view(np.uint8)[:: format.oid_bytes]
    fanout = np.bincount(first_bytes, minlength=256).cumsum()
    offsets = columns.offsets.copy()
    is_large = offsets >= _LARGE
    large = offsets[is_large]
    offsets[is_large] = _LARGE + np.arange(len(large))
    parts = (
        fanout.astype(">u4"),
        columns.oids,
        columns.crcs.astype(">u4"),
        offsets.astype(">u4"),
        large.astype(">u8"),
    )
    index = b"".join([_MAGIC, *(part.data for part in parts), pack_checksum])
    return index + format.hasher(index).digest()
