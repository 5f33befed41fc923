"""Checksums for the blocks of a large file, with which a part of it can be checked alone. Pure."""

import struct
import zlib
from typing import NamedTuple

from ravenna.git import uncompressed

# The same blocks as those of a file that is stored uncompressed, so checking one reads no more of it.
BLOCK_BYTES = uncompressed.BLOCK_BYTES

_CRC = struct.Struct(">I")


class BlockChecksums(NamedTuple):
    """A file's size, and the CRC-32 of each of its blocks."""

    size_bytes: int
    crc32s: bytes  # four bytes for each block, big-endian

    def blocks_around(self, wanted: range) -> range:
        """Widen a range of the file's bytes to the whole blocks that hold it."""
        start = wanted.start - wanted.start % BLOCK_BYTES
        stop = wanted.stop + -wanted.stop % BLOCK_BYTES
        return range(start, min(stop, self.size_bytes))

    def match(self, start: int, blocks: bytes) -> bool:
        """Whether these are the file's blocks from byte `start` on, which must be the start of a block."""
        first_block = start // BLOCK_BYTES
        return self.crc32s.startswith(_crc32s_of(blocks), first_block * _CRC.size)


class ChecksumBuilder:
    """Computes a file's `BlockChecksums` from its content, as a hasher computes a digest."""

    def __init__(self) -> None:
        self._size_bytes = 0
        self._crc32s = bytearray()
        self._unfinished_block = b""

    def update(self, piece: bytes) -> None:
        """Add the next piece of the content, which may be of any size."""
        data = self._unfinished_block + piece
        whole_bytes = len(data) - len(data) % BLOCK_BYTES
        self._crc32s += _crc32s_of(memoryview(data)[:whole_bytes])
        self._unfinished_block = data[whole_bytes:]
        self._size_bytes += len(piece)

    def finish(self) -> BlockChecksums:
        """The checksums of all that has been added. The last block may be short."""
        return BlockChecksums(self._size_bytes, bytes(self._crc32s) + _crc32s_of(self._unfinished_block))


def _crc32s_of(blocks: bytes | memoryview) -> bytes:
    view = memoryview(blocks)
    starts = range(0, len(view), BLOCK_BYTES)
    return b"".join(_CRC.pack(zlib.crc32(view[start : start + BLOCK_BYTES])) for start in starts)
