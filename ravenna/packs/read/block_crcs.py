"""Checksums for the blocks in which a cached pack is read, for a reader that has no other check.

An object's size is in its entry's first bytes, and the index has a checksum only for the whole entry. So
the pack is read through once, and after that a size costs the check of one block.
"""

import zlib
from array import array

from ravenna.packs.read.local import mapped
from ravenna.packs.store.rot import FileChecksum


def read_block_crcs(
    path: str, expected: FileChecksum, step_bytes: int, block_bytes: int
) -> "array[int] | None":
    """Return the CRC-32 of each block of a file, or None if the file is damaged. Blocks.

    A block starts every `step_bytes`, and may overlap the next.
    """
    crcs = array("L")
    whole_crc = 0
    with mapped(path) as data:
        for start in range(0, len(data), step_bytes):
            block = data[start : start + block_bytes]
            crcs.append(zlib.crc32(block))
            whole_crc = zlib.crc32(block[:step_bytes], whole_crc)
        return crcs if (len(data), whole_crc) == expected else None
