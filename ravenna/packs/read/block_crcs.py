"""Checksums for the blocks in which a cached pack is read, for a reader that has no other check.

An object's size is in its entry's first bytes, and the index has a checksum only for the whole entry. So
the pack is read through once, and after that a size costs the check of one block.
"""

import os
import zlib
from array import array

from ravenna.packs.store.rot import FileChecksum


def read_block_crcs(
    path: str, expected: FileChecksum, step_bytes: int, block_bytes: int
) -> "array[int] | None":
    """Return the CRC-32 of each block of a file, or None if the file is damaged. Blocks.

    A block starts every `step_bytes`, and may overlap the next.
    """
    crcs = array("L")
    whole_crc = 0
    # It is not mapped, since all of a large pack would then count as the server's memory.
    with open(path, "rb", buffering=0) as file:
        size_bytes = file.seek(0, os.SEEK_END)
        for start in range(0, size_bytes, step_bytes):
            block = os.pread(file.fileno(), block_bytes, start)
            crcs.append(zlib.crc32(block))
            whole_crc = zlib.crc32(block[:step_bytes], whole_crc)
    return crcs if (size_bytes, whole_crc) == expected else None
