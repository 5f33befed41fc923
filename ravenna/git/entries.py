"""The encoding of one entry of a pack: its header, its zlib stream and its delta. See gitformat-pack(5).

An entry is a header and then a zlib stream. Nothing gives the stream's length, so only inflating it shows
where the entry ends.

    first byte    M TTT SSSS    M: another byte follows. T: the entry's type. S: the low bits of the size.
    later bytes   M SSSSSSS     the next higher bits of the size, which is that of the inflated stream
    base          of an OFS_DELTA, how many bytes before this entry its base starts (`encode_distance`);
                  of a REF_DELTA, the base's oid; of a whole object, nothing
    stream        the object's content, or the delta

An entry's type is an object type, or one of the two delta types. A delta inflates to the size of its base,
the size of its result, and instructions that each copy a range of the base or insert bytes. Those two sizes
are *varints*: seven bits to a byte, lowest first, with M as above.
"""

import mmap
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from dulwich.errors import ApplyDeltaError
from dulwich.pack import apply_delta as dulwich_apply_delta

from ravenna.git.hashes import TYPE_NAMES

OFS_DELTA = 6  # a delta that names its base by offset
REF_DELTA = 7  # a delta that names its base by oid

PACK_SIGNATURE = b"PACK"
PACK_HEADER_BYTES = 12  # the signature, the version and the number of entries, with four bytes each
CHUNK_BYTES = 1024**2  # how much of a large pack or object is handled at once

# An entry's type is `first_byte >> TYPE_SHIFT & TYPE_MASK`.
TYPE_SHIFT = 4
TYPE_MASK = 0b111
_FIRST_SIZE_BITS = 4
_FIRST_SIZE_MASK = 0b1111
_SIZE_SHIFT_MAX = 53  # so a size has at most 60 bits

# In a number of several bytes, each byte has a flag and seven bits of the value.
_MORE = 0x80
_VALUE_MASK = 0x7F
_VALUE_BITS = 7
_VARINT_BYTES_MAX = 9

_DELTA_BYTES_MIN = 4  # Git refuses any shorter delta.

Buffer = bytes | mmap.mmap  # a pack or an index, in memory or mapped from a file

# dulwich ignores a bad last instruction that C git refuses, and a stored delta like that would
# break every clone. So a delta is applied with this instruction after it, the longest insertion
# there is: only a delta that is sound to its end reaches its first byte in step, and any other
# fails on its zeros.
_SENTINEL_BYTES = 127
_SENTINEL = bytes([_SENTINEL_BYTES]) + bytes(_SENTINEL_BYTES)

_UNDEFLATED_BYTES_MAX = 1024
# zlib's header, and the first byte of a block that is uncompressed and the last. See `uncompressed.py`.
_UNDEFLATED_START = b"\x78\x01\x01"


class BadEntry(Exception):
    """An entry cannot be decoded. The caller knows whether a sender or a disk is to blame."""


class Truncated(BadEntry):
    """The data ends inside an entry."""


class TooLarge(Exception):
    """An object, or a whole job, is larger than the caller allowed for."""


class Entry(NamedTuple):
    """An object in a form that can be written into any pack, without inflating it."""

    oid: bytes
    object_type: int  # the object type; or a kinds byte, if the entry is to be stored with a rank
    base: bytes | None  # the oid of its base, if it is a delta
    delta_bytes: int  # the inflated size of a delta
    # source[start:end] is the whole entry; or of a delta, whose header depends on its place, the stream.
    source: Buffer
    start: int
    end: int


def encode_whole(object_type: int, data: bytes, level: int = zlib.Z_DEFAULT_COMPRESSION) -> bytes:
    """The entry, header and stream, that holds an object with no delta. `level` is zlib's."""
    return encode_header(object_type, len(data)) + zlib.compress(data, level)


def encode_delta(base: bytes, delta: bytes) -> bytes:
    """The entry, header and stream, that holds a delta on the object with this oid."""
    return encode_header(REF_DELTA, len(delta)) + base + zlib.compress(delta, zlib.Z_BEST_SPEED)


def encode_quickly(object_type: int, data: bytes) -> bytes:
    """Like `encode_whole`, but favours speed over size, for an entry that is sent once and not stored."""
    size = len(data)
    if size > _UNDEFLATED_BYTES_MAX:
        return encode_whole(object_type, data, zlib.Z_BEST_SPEED)
    # For a small object, setting zlib up costs far more than the few bytes that it would save.
    stored_block = struct.pack("<3sHH", _UNDEFLATED_START, size, size ^ 0xFFFF) + data
    return encode_header(object_type, size) + stored_block + zlib.adler32(data).to_bytes(4)


def whole_entry(oid: bytes, object_type: int, data: bytes) -> Entry:
    """Compress an object's content, lightly, into an `Entry` that is not a delta."""
    encoded = encode_whole(object_type, data, zlib.Z_BEST_SPEED)
    return Entry(oid, object_type, base=None, delta_bytes=0, source=encoded, start=0, end=len(encoded))


def read_header(
    data: Buffer, offset: int, oid_bytes: int, origin: int = 0
) -> tuple[int, int, int | bytes | None, int]:
    """Parse the header of the entry at `offset`. Raises `BadEntry`.

    Returns the entry's type, its inflated size, its base, and where in `data` its stream starts. The base is
    an offset for an OFS_DELTA, an oid for a REF_DELTA, and None for a whole object.

    If `data` is only a part of a pack, `origin` is where that part starts. A base's offset is always from the
    start of the pack.
    """
    try:
        byte = data[offset]
        entry_type = byte >> TYPE_SHIFT & TYPE_MASK
        size = byte & _FIRST_SIZE_MASK
        shift = _FIRST_SIZE_BITS
        at = offset + 1
        while byte & _MORE:
            if shift > _SIZE_SHIFT_MAX:
                raise BadEntry("its size is out of range")
            byte = data[at]
            size |= (byte & _VALUE_MASK) << shift
            shift += _VALUE_BITS
            at += 1

        if entry_type in TYPE_NAMES:
            return entry_type, size, None, at
        if entry_type == REF_DELTA:
            return entry_type, size, data[at : at + oid_bytes], at + oid_bytes
        if entry_type != OFS_DELTA:
            raise BadEntry(f"it has the unknown type {entry_type}")

        # This undoes `encode_distance`. Starting from -1 lets the first byte pass through the same step.
        pack_offset = origin + offset
        distance = -1
        byte = _MORE
        while byte & _MORE and distance < pack_offset:
            byte = data[at]
            distance = (distance + 1) << _VALUE_BITS | byte & _VALUE_MASK
            at += 1
    except IndexError:
        raise Truncated from None
    if not 0 < distance <= pack_offset - PACK_HEADER_BYTES:
        raise BadEntry("its delta base is out of range")
    return entry_type, size, pack_offset - distance, at


def encode_header(entry_type: int, size: int) -> bytes:
    """The bytes that give an entry's type and inflated size. For a delta, the caller appends the base."""
    if size <= _FIRST_SIZE_MASK:
        return b"%c" % (entry_type << TYPE_SHIFT | size)
    first_byte = _MORE | entry_type << TYPE_SHIFT | size & _FIRST_SIZE_MASK
    return b"%c%s" % (first_byte, encode_varint(size >> _FIRST_SIZE_BITS))


def encode_distance(distance: int) -> bytes:
    """The bytes by which an OFS_DELTA says how far back its base starts.

    Unlike a varint, it has the highest bits first. Each byte but the last also stands for one more than it
    holds, so that no number has two spellings.
    """
    encoded = [distance & _VALUE_MASK]
    distance >>= _VALUE_BITS
    while distance:
        distance -= 1
        encoded.append(_MORE | distance & _VALUE_MASK)
        distance >>= _VALUE_BITS
    return bytes(reversed(encoded))


def inflate(data: Buffer, start: int, size: int) -> tuple[bytes, int]:
    """Inflate the stream at `start`, and return its content and where it ends.

    Raises `BadEntry` unless the content has exactly `size` bytes.
    """
    if size <= CHUNK_BYTES:
        # zlib copies whatever follows the stream, so it gets little more than a sane stream needs.
        piece = data[start : start + size + (size >> 3) + 64]
        inflater = zlib.decompressobj()
        try:
            content = inflater.decompress(piece, size + 1)  # One byte more shows a stream that is too long.
        except zlib.error:
            raise BadEntry("its data does not inflate") from None
        if inflater.eof and len(content) == size:
            return content, start + len(piece) - len(inflater.unused_data)

    # The stream is large, wastefully encoded or faulty.
    chunks = list(inflate_chunks(data, start, size))
    _, end = chunks[-1]
    return b"".join([chunk for chunk, _ in chunks]), end


def inflate_chunks(data: Buffer, start: int, size: int) -> Iterator[tuple[bytes, int]]:
    """Like `inflate`, in chunks of bounded size, each with the offset up to which `data` has been read."""
    inflater = zlib.decompressobj()
    at = start
    bytes_left = size
    while not inflater.eof:
        piece = data[at : at + CHUNK_BYTES // 4]
        try:
            chunk = inflater.decompress(piece, min(bytes_left + 1, CHUNK_BYTES))
        except zlib.error:
            raise BadEntry("its data does not inflate") from None
        if not piece and not chunk and not inflater.eof:
            raise Truncated
        unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        at += len(piece) - len(unread)
        bytes_left -= len(chunk)
        if bytes_left < 0 or (bytes_left and inflater.eof):
            raise BadEntry(f"it does not inflate to the {size} bytes that it declares")
        yield chunk, at


def delta_sizes(delta: bytes) -> tuple[int, int, int]:
    """The sizes of a delta's base and result, and where its instructions start."""
    base_size, at = _read_varint(delta, 0)
    result_size, at = _read_varint(delta, at)
    return base_size, result_size, at


def apply_delta(base: bytes, delta: bytes) -> bytes:
    """Apply an inflated delta that is not trusted. Raises `BadEntry` for any that C git would refuse.

    The caller must first have checked the size of the result, which `delta_sizes` gives.
    """
    base_size, result_size, at = delta_sizes(delta)
    if base_size != len(base) or len(delta) < _DELTA_BYTES_MIN:
        raise BadEntry("its delta does not fit its base")
    sizes = encode_varint(base_size) + encode_varint(result_size + _SENTINEL_BYTES)
    try:
        result = b"".join(dulwich_apply_delta(base, b"".join((sizes, delta[at:], _SENTINEL))))
    except ApplyDeltaError:
        raise BadEntry("its delta is malformed") from None
    return result[:result_size]


def delta_result_size(delta: bytes) -> int:
    """The size of a delta's result, found more quickly than by `delta_sizes`."""
    # In most deltas each of the two sizes takes two bytes.
    if len(delta) >= 4 and delta[0] >= _MORE > delta[1] and delta[2] >= _MORE > delta[3]:
        return delta[2] & _VALUE_MASK | delta[3] << _VALUE_BITS
    return delta_sizes(delta)[1]


def apply_stored_delta(base: bytes, delta: bytes) -> bytes:
    """A quicker `apply_delta`, for a delta that passed that when it was pushed."""
    try:
        return b"".join(dulwich_apply_delta(base, delta))
    except ApplyDeltaError:
        raise BadEntry("its delta does not fit its base") from None


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The value of the varint at `start`, and where it ends."""
    value = shift = 0
    for end, byte in enumerate(data[start : start + _VARINT_BYTES_MAX], start + 1):
        value |= (byte & _VALUE_MASK) << shift
        shift += _VALUE_BITS
        if byte < _MORE:
            return value, end
    raise BadEntry("its delta is malformed")


def encode_varint(value: int) -> bytes:
    """The bytes of a varint, such as each of the two sizes with which a delta starts."""
    if value < _MORE:
        return b"%c" % value
    return b"%c%s" % (_MORE | value & _VALUE_MASK, encode_varint(value >> _VALUE_BITS))
