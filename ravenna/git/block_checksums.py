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
        return _blocks_around(wanted, self.size_bytes)

    def match(self, start: int, blocks: bytes) -> bool:
        """Whether these are the file's blocks from byte `start` on, which must be the start of a block."""
        first_block = start // BLOCK_BYTES
        return self.crc32s.startswith(_crc32s_of(blocks), first_block * _CRC.size)


class ChecksumsSoFar(NamedTuple):
    """The checksums of the start of a file that is growing. Unlike a copy, this is cheap to make."""

    size_bytes: int
    whole_crc32s: bytearray  # the builder's own, which only ever grows
    short_crc32: int  # of the last block, if that is not whole

    def blocks_around(self, wanted: range) -> range:
        """Widen a range of the file's bytes to the blocks that hold it."""
        return _blocks_around(wanted, self.size_bytes)

    def match(self, start: int, blocks: bytes) -> bool:
        """Whether these are the file's blocks from byte `start` on, which must be the start of a block."""
        view = memoryview(blocks)
        whole_bytes = len(view) - len(view) % BLOCK_BYTES
        if whole_bytes < len(view) and zlib.crc32(view[whole_bytes:]) != self.short_crc32:
            return False
        return self.whole_crc32s.startswith(_crc32s_of(view[:whole_bytes]), start // BLOCK_BYTES * _CRC.size)


class ChecksumBuilder:
    """Computes a file's `BlockChecksums` from its content, as a hasher computes a digest."""

    def __init__(self) -> None:
        self._size_bytes = 0
        self._whole_crc32s = bytearray()
        self._short_crc32 = 0

    def update(self, piece: bytes) -> None:
        """Add the next piece of the content, which may be of any size."""
        rest = memoryview(piece)
        while rest:
            part = rest[: BLOCK_BYTES - self._size_bytes % BLOCK_BYTES]
            rest = rest[len(part) :]
            self._short_crc32 = zlib.crc32(part, self._short_crc32)
            self._size_bytes += len(part)
            if not self._size_bytes % BLOCK_BYTES:
                self._whole_crc32s += _CRC.pack(self._short_crc32)
                self._short_crc32 = 0

    def so_far(self) -> ChecksumsSoFar:
        """The checksums of all that has been added, which stay right when more is."""
        return ChecksumsSoFar(self._size_bytes, self._whole_crc32s, self._short_crc32)

    def finish(self) -> BlockChecksums:
        """The checksums of all that has been added. The last block may be short."""
        short = _CRC.pack(self._short_crc32) if self._size_bytes % BLOCK_BYTES else b""
        return BlockChecksums(self._size_bytes, bytes(self._whole_crc32s) + short)


def _blocks_around(wanted: range, size_bytes: int) -> range:
    start = wanted.start - wanted.start % BLOCK_BYTES
    stop = wanted.stop + -wanted.stop % BLOCK_BYTES
    return range(start, min(stop, size_bytes))


def _crc32s_of(blocks: bytes | memoryview) -> bytes:
    view = memoryview(blocks)
    starts = range(0, len(view), BLOCK_BYTES)
    return b"".join(_CRC.pack(zlib.crc32(view[start : start + BLOCK_BYTES])) for start in starts)
