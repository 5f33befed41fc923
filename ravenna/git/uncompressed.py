"""Encode and read a zlib stream that is not compressed, so that any range of it can be read alone. Pure.

Every block but the last is full, so the place of any byte of the content is known. See RFC 1950 and 1951.

    78 01                 zlib's header
    a frame per block     a byte that is 1 in the last frame, and else 0
                          the block's length, and then its complement: two bytes each, little-endian
                          the block, of up to 65,535 bytes
    Adler-32              of all of the content: four bytes, big-endian
"""

import struct
import zlib
from collections.abc import Iterable, Iterator

BLOCK_BYTES = 65535
ZLIB_HEADER = b"\x78\x01"

_FRAME_HEADER = struct.Struct("<BHH")
_FRAME_BYTES = _FRAME_HEADER.size + BLOCK_BYTES
_ADLER_BYTES = 4


def _frame_header(start: int, size_bytes: int) -> bytes:
    """The header of the block that begins at byte `start` of content of this size."""
    length = min(size_bytes - start, BLOCK_BYTES)
    is_last = start + length == size_bytes
    return _FRAME_HEADER.pack(is_last, length, length ^ 0xFFFF)


def encode(chunks: Iterable[bytes], size_bytes: int) -> Iterator[bytes]:
    """Encode content of this size, and yield a piece of the stream for each chunk of it.

    There must be at least one chunk, and each but the last must be a whole number of blocks.
    """
    done_bytes = 0
    adler = zlib.adler32(b"")
    pieces: list[bytes | memoryview] = [ZLIB_HEADER]
    for chunk in chunks:
        for at in range(0, max(len(chunk), 1), BLOCK_BYTES):  # Empty content still takes a frame.
            pieces.append(_frame_header(done_bytes + at, size_bytes))
            pieces.append(memoryview(chunk)[at : at + BLOCK_BYTES])
        done_bytes += len(chunk)
        adler = zlib.adler32(chunk, adler)
        if done_bytes == size_bytes:
            pieces.append(adler.to_bytes(_ADLER_BYTES))
        yield b"".join(pieces)
        pieces.clear()


def stream_bytes(size_bytes: int) -> int:
    """The length of the stream that holds content of this size."""
    frames = max((size_bytes + BLOCK_BYTES - 1) // BLOCK_BYTES, 1)
    return len(ZLIB_HEADER) + frames * _FRAME_HEADER.size + size_bytes + _ADLER_BYTES


def frames_of(wanted: range, size_bytes: int) -> range:
    """The range of the stream whose frames hold the `wanted` range of the content, which is not empty."""
    first_block = wanted[0] // BLOCK_BYTES
    last_block = wanted[-1] // BLOCK_BYTES
    start = len(ZLIB_HEADER) + first_block * _FRAME_BYTES
    end = len(ZLIB_HEADER) + (last_block + 1) * _FRAME_BYTES
    return range(start, min(end, stream_bytes(size_bytes) - _ADLER_BYTES))


def decode(frames: bytes, wanted: range, size_bytes: int) -> bytes | None:
    """Extract the `wanted` content from the range of the stream that `frames_of` gave for it.

    Returns None if the stream was encoded in another way.
    """
    first_block, skipped_bytes = divmod(wanted[0], BLOCK_BYTES)
    blocks = []
    for number, at in enumerate(range(0, len(frames), _FRAME_BYTES), first_block):
        if not frames.startswith(_frame_header(number * BLOCK_BYTES, size_bytes), at):
            return None
        blocks.append(memoryview(frames)[at + _FRAME_HEADER.size : at + _FRAME_BYTES])
    return b"".join(blocks)[skipped_bytes : skipped_bytes + len(wanted)]
