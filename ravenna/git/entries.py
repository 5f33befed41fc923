"""The encoding of one entry of a pack: its header, its zlib stream and its delta."""

import mmap
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from dulwich.errors import ApplyDeltaError
from dulwich.pack import apply_delta as dulwich_apply_delta

from ravenna.git.hashes import KIND_NAMES

OFS_DELTA, REF_DELTA = 6, 7
PACK_HEADER_BYTES = 12
CHUNK_BYTES = 1024**2

Buffer = bytes | mmap.mmap

# dulwich ignores a bad last instruction that C git refuses, and a stored delta like that would
# break every clone. So a delta is applied with this instruction after it, the longest insertion
# there is: only a delta that is sound to its end reaches its first byte in step, and any other
# fails on its zeros.
_SENTINEL_BYTES = 127
_SENTINEL = bytes([_SENTINEL_BYTES]) + bytes(_SENTINEL_BYTES)

_UNDEFLATED_BYTES_MAX = 1024


class BadEntry(Exception):
    """The caller knows whether a sender or a disk is to blame."""


class Truncated(BadEntry):
    pass


class TooLarge(Exception):
    """More than the caller allowed for."""


class Entry(NamedTuple):
    """An object in a form that can be written into any pack, without inflating it."""

    oid: bytes
    kind: int
    base: bytes | None  # set if it is a delta
    delta_bytes: int  # the inflated size of a delta
    # source[start:end] is the whole entry; or of a delta, whose header depends on its place, the stream.
    source: Buffer
    start: int
    end: int


def encode_whole(kind: int, data: bytes, level: int = zlib.Z_DEFAULT_COMPRESSION) -> bytes:
    return encode_header(kind, len(data)) + zlib.compress(data, level)


def encode_quickly(kind: int, data: bytes) -> bytes:
    """For an entry that is sent once, and not stored.

    For a small object, setting zlib up costs far more than the few bytes that it would save.
    """
    if (size := len(data)) > _UNDEFLATED_BYTES_MAX:
        return encode_whole(kind, data, zlib.Z_BEST_SPEED)
    stored_block = struct.pack("<3sHH", b"\x78\x01\x01", size, size ^ 0xFFFF) + data
    return encode_header(kind, size) + stored_block + zlib.adler32(data).to_bytes(4)


def whole_entry(oid: bytes, kind: int, data: bytes) -> Entry:
    encoded = encode_whole(kind, data, 1)
    return Entry(oid, kind, None, 0, encoded, 0, len(encoded))


def read_header(
    data: Buffer, offset: int, oid_bytes: int, origin: int = 0
) -> tuple[int, int, int | bytes | None, int]:
    """An entry's type, its inflated size, its base's offset or id, and where its stream starts. If `data` is
    a part of a pack, `origin` is where that starts, and only the base's offset is from the pack's start."""
    try:
        byte = data[offset]
        kind, size, shift, at = byte >> 4 & 7, byte & 15, 4, offset + 1
        while byte & 128:
            if shift > 53:
                raise BadEntry("its size is out of range")
            byte = data[at]
            size |= (byte & 127) << shift
            shift += 7
            at += 1
        if kind in KIND_NAMES:
            return kind, size, None, at
        if kind == REF_DELTA:
            return kind, size, data[at : at + oid_bytes], at + oid_bytes
        if kind != OFS_DELTA:
            raise BadEntry(f"it has the unknown type {kind}")
        distance, byte, offset = -1, 128, origin + offset
        while byte & 128 and distance < offset:
            byte = data[at]
            distance = (distance + 1) << 7 | byte & 127
            at += 1
    except IndexError:
        raise Truncated from None
    if not 0 < distance <= offset - PACK_HEADER_BYTES:
        raise BadEntry("its delta base is out of range")
    return kind, size, offset - distance, at


def encode_header(kind: int, size: int) -> bytes:
    if size < 16:
        return b"%c" % (kind << 4 | size)
    return b"%c%s" % (128 | kind << 4 | size & 15, _encode_varint(size >> 4))


def encode_distance(distance: int) -> bytes:
    encoded = [distance & 127]
    while distance := distance >> 7:
        distance -= 1
        encoded.append(128 | distance & 127)
    return bytes(reversed(encoded))


def inflate(data: Buffer, start: int, size: int) -> tuple[bytes, int]:
    """The content of the stream at `start`, which must be `size` bytes, and where the stream ends."""
    if size <= CHUNK_BYTES:
        # zlib copies whatever follows the stream, so it gets little more than a sane stream needs.
        inflater, piece = zlib.decompressobj(), data[start : start + size + (size >> 3) + 64]
        try:
            content = inflater.decompress(piece, size + 1)
        except zlib.error:
            raise BadEntry("its data does not inflate") from None
        if inflater.eof and len(content) == size:
            return content, start + len(piece) - len(inflater.unused_data)
    chunks = list(inflate_chunks(data, start, size))
    return b"".join([chunk for chunk, _ in chunks]), chunks[-1][1]


def inflate_chunks(data: Buffer, start: int, size: int) -> Iterator[tuple[bytes, int]]:
    """Like `inflate`, in bounded pieces, each with how far the stream has been read."""
    inflater, at, left = zlib.decompressobj(), start, size
    while not inflater.eof:
        piece = data[at : at + CHUNK_BYTES // 4]
        try:
            chunk = inflater.decompress(piece, min(left + 1, CHUNK_BYTES))
        except zlib.error:
            raise BadEntry("its data does not inflate") from None
        if not piece and not chunk and not inflater.eof:
            raise Truncated
        at += len(piece) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
        left -= len(chunk)
        if left < 0 or (left and inflater.eof):
            raise BadEntry(f"it does not inflate to the {size} bytes that it declares")
        yield chunk, at


def delta_sizes(delta: bytes) -> tuple[int, int, int]:
    """The sizes of a delta's base and result, and where its instructions start."""
    base_size, at = _read_varint(delta, 0)
    result_size, at = _read_varint(delta, at)
    return base_size, result_size, at


def apply_delta(base: bytes, delta: bytes) -> bytes:
    """The caller has checked the size of the result."""
    base_size, result_size, at = delta_sizes(delta)
    if base_size != len(base) or len(delta) < 4:  # Git refuses any shorter delta.
        raise BadEntry("its delta does not fit its base")
    sizes = _encode_varint(base_size) + _encode_varint(result_size + _SENTINEL_BYTES)
    try:
        result = b"".join(dulwich_apply_delta(base, b"".join((sizes, delta[at:], _SENTINEL))))
    except ApplyDeltaError:
        raise BadEntry("its delta is malformed") from None
    return result[:result_size]


def delta_result_size(delta: bytes) -> int:
    """The second of `delta_sizes`."""
    if len(delta) >= 4 and delta[0] >= 128 > delta[1] and delta[2] >= 128 > delta[3]:
        return delta[2] & 127 | delta[3] << 7  # Both sizes take two bytes, as most do.
    return delta_sizes(delta)[1]


def apply_stored_delta(base: bytes, delta: bytes) -> bytes:
    """A quicker `apply_delta`, for a delta that passed that when it was pushed."""
    try:
        return b"".join(dulwich_apply_delta(base, delta))
    except ApplyDeltaError:
        raise BadEntry("its delta does not fit its base") from None


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    value = shift = 0
    for at, byte in enumerate(data[start : start + 9], start + 1):
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return value, at
    raise BadEntry("its delta is malformed")


def _encode_varint(value: int) -> bytes:
    if value < 128:
        return b"%c" % value
    return b"%c%s" % (128 | value & 127, _encode_varint(value >> 7))
