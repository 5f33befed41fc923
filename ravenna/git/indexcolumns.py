"""A version 2 pack index as whole columns, for jobs that handle millions of rows and search none.

`packindex.py` shows the layout of the file.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import COUNT_AT, FANOUT_SLOTS, LARGE_OFFSET, MAGIC, OIDS_AT, WORD_BYTES

Numbers = NDArray[np.int64]
# Take an oid out with `tobytes` on a slice. A single element loses any zero bytes at its end.
Oids = NDArray[np.bytes_]


class Columns(NamedTuple):
    """The rows of an index, in the order of their oids, as one array for each field."""

    oids: Oids
    crcs: NDArray[np.uint32]
    offsets: Numbers


def decode(index: Buffer, format: ObjectFormat) -> Columns:
    """Read an index whose checksum the caller has verified. The columns do not refer to its memory."""
    count = int.from_bytes(index[COUNT_AT:OIDS_AT])
    crcs_at = OIDS_AT + count * format.oid_bytes
    offsets_at = crcs_at + WORD_BYTES * count
    large_offsets_at = offsets_at + WORD_BYTES * count
    checksums_at = len(index) - 2 * format.oid_bytes

    oids = np.frombuffer(index[OIDS_AT:crcs_at], f"S{format.oid_bytes}")
    crcs = np.frombuffer(index[crcs_at:offsets_at], ">u4").astype(np.uint32)
    offsets = np.frombuffer(index[offsets_at:large_offsets_at], ">u4").astype(np.int64)
    large_offsets = np.frombuffer(index[large_offsets_at:checksums_at], ">u8")

    is_large = offsets >= LARGE_OFFSET
    offsets[is_large] = large_offsets[offsets[is_large] - LARGE_OFFSET]
    return Columns(oids, crcs, offsets)


def encode(columns: Columns, pack_checksum: bytes, format: ObjectFormat) -> bytes:
    """The index file of the pack that has these rows, and whose trailer is `pack_checksum`."""
    first_bytes = columns.oids.view(np.uint8)[:: format.oid_bytes]
    fanout = np.bincount(first_bytes, minlength=FANOUT_SLOTS).cumsum()

    offsets = columns.offsets.copy()
    is_large = offsets >= LARGE_OFFSET
    large_offsets = offsets[is_large]
    offsets[is_large] = LARGE_OFFSET + np.arange(len(large_offsets))

    parts = (
        fanout.astype(">u4"),
        columns.oids,
        columns.crcs.astype(">u4"),
        offsets.astype(">u4"),
        large_offsets.astype(">u8"),
    )
    index = b"".join([MAGIC, *(part.data for part in parts), pack_checksum])
    return index + format.hasher(index).digest()
