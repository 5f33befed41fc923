"""A zlib stream of uncompressed blocks that are all full but the last, so that the place of any byte is
known. Pure."""

import struct
import zlib
from collections.abc import Iterable, Iterator

BLOCK_BYTES = 65535
START = b"\x78\x01"

_HEAD = struct.Struct("<BHH")
FRAME_BYTES = _HEAD.size + BLOCK_BYTES


def _head(start: int, size_bytes: int) -> bytes:
    """Of the block at this place in the content."""
    length = min(size_bytes - start, BLOCK_BYTES)
    return _HEAD.pack(start + length == size_bytes, length, length ^ 0xFFFF)


def encode(chunks: Iterable[bytes], size_bytes: int) -> Iterator[bytes]:
    """There is a chunk, and each but the last is whole blocks."""
    done, adler, pieces = 0, 1, list[bytes | memoryview]([START])
    for chunk in chunks:
        for at in range(0, max(len(chunk), 1), BLOCK_BYTES):
            pieces += _head(done + at, size_bytes), memoryview(chunk)[at : at + BLOCK_BYTES]
        done, adler = done + len(chunk), zlib.adler32(chunk, adler)
        yield b"".join([*pieces, adler.to_bytes(4) if done == size_bytes else b""])
        pieces.clear()


def stream_bytes(size_bytes: int) -> int:
    return len(START) + size_bytes + _HEAD.size * max(-(-size_bytes // BLOCK_BYTES), 1) + 4


def frames_of(wanted: range, size_bytes: int) -> range:
    """Where in the stream the blocks are that hold this part of the content."""
    first, last = wanted[0] // BLOCK_BYTES, wanted[-1] // BLOCK_BYTES
    end = min(len(START) + (last + 1) * FRAME_BYTES, stream_bytes(size_bytes) - 4)
    return range(len(START) + first * FRAME_BYTES, end)


def decode(frames: bytes, wanted: range, size_bytes: int) -> bytes | None:
    """From what `frames_of` names. None if the stream is not of this kind."""
    skipped, blocks = wanted[0] % BLOCK_BYTES, []
    for number, at in enumerate(range(0, len(frames), FRAME_BYTES), wanted[0] // BLOCK_BYTES):
        if not frames.startswith(_head(number * BLOCK_BYTES, size_bytes), at):
            return None
        blocks.append(memoryview(frames)[at + _HEAD.size : at + FRAME_BYTES])
    return b"".join(blocks)[skipped : skipped + len(wanted)]
