"""The envelope that gives every stored record a format version and a checksum."""

import zlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto.records_pb2 import Envelope
from ravenna.units import MIB

# Every record is written in this format. Each earlier one is a subset of it, and is read as it is.
FORMAT = 3
# Records up to this format may have a checksum of their body alone. Any flip of one bit in their number gives
# a number that is refused, or another of these, which reads the same.
_BODY_CHECKSUM_FORMAT_MAX = 3

# Protobuf's wire types for a number and for bytes, and the sizes of those that have a fixed one.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_VARINT_BYTES_MAX = 10

_PIECE_BYTES = 1 * MIB  # of a large record, which are decoded at once

M = TypeVar("M", bound=Message)


def wrap(record: Message) -> bytes:
    """Encode a record for storage. `unwrap` reads it back."""
    return wrap_serialized(record.SerializeToString())


def wrap_serialized(body: bytes) -> bytes:
    """Like `wrap`, for a record that is serialized already."""
    return Envelope(format=FORMAT, crc32=zlib.crc32(body, FORMAT), body=body).SerializeToString()


def wrap_parts(parts: Iterable[Message]) -> bytes:
    """Like `wrap`, for a large record that is the merge of some messages. Other threads run meanwhile.

    Protobuf holds the interpreter's lock while it copies a body, and `join` does not. So the body's field is
    written here.
    """
    pieces = [part.SerializeToString() for part in parts]
    crc32 = FORMAT
    for piece in pieces:
        crc32 = zlib.crc32(piece, crc32)
    head = Envelope(format=FORMAT, crc32=crc32).SerializeToString()
    tag = _varint(Envelope.BODY_FIELD_NUMBER << 3 | _LENGTH_DELIMITED)
    return b"".join([head, tag, _varint(sum(map(len, pieces))), *pieces])


def _varint(number: int) -> bytes:
    """Encode a number as protobuf does: seven bits to a byte, and the top bit set on all but the last."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def unwrap(record_type: type[M], data: bytes, where: str) -> M:
    """Decode a stored record. `where` names it in errors.

    Raises `DataLoss` if it is corrupt, and `FailedPrecondition` if a newer release wrote it.
    """
    try:
        envelope = Envelope.FromString(data)
        body = envelope.body
        _check(envelope, body, len(data), where)
        return record_type.FromString(body)
    except DecodeError:
        raise _corrupt(where) from None


def unwrap_large(record_type: type[M], data: bytes, where: str) -> M:
    """Like `unwrap`, for a thread. It decodes a piece at a time, so that other threads run meanwhile."""
    if len(data) <= _PIECE_BYTES:
        return unwrap(record_type, data, where)
    try:
        whole = memoryview(data)
        envelope = Envelope()
        body = whole[:0]
        field_start = 0
        for number, value_start, end in _fields(whole):
            if number == Envelope.BODY_FIELD_NUMBER:
                body = whole[value_start:end]
            else:
                envelope.MergeFromString(data[field_start:end])
            field_start = end
        _check(envelope, body, len(data), where)

        record = record_type()
        piece_start = 0
        for _, _, end in _fields(body):
            if end - piece_start >= _PIECE_BYTES or end == len(body):
                record.MergeFromString(bytes(body[piece_start:end]))
                piece_start = end
        return record
    except DecodeError:
        raise _corrupt(where) from None


def _check(envelope: Envelope, body: bytes | memoryview, stored_bytes: int, where: str) -> None:
    """Raise unless the envelope matches its checksum, and this release can read its format."""
    if not _is_intact(envelope, body, stored_bytes):
        raise _corrupt(where)
    if envelope.format > FORMAT:
        raise FailedPrecondition(
            f"{where} has storage format {envelope.format}, and this release reads only up to "
            f"{FORMAT}; upgrade Ravenna"
        )


def _is_intact(envelope: Envelope, body: bytes | memoryview, stored_bytes: int) -> bool:
    """Check an envelope's checksum. Every later format must keep this rule, or it is taken for damage."""
    if not envelope.format:  # Empty data decodes like this, and its checksum would match.
        return False
    if zlib.crc32(body, envelope.format) == envelope.crc32:
        return True
    # A flipped tag can hide both the body and the checksum, and the checksum of no bytes is zero.
    if not body and stored_bytes != Envelope(format=envelope.format).ByteSize():
        return False
    return envelope.format <= _BODY_CHECKSUM_FORMAT_MAX and zlib.crc32(body) == envelope.crc32


def _corrupt(where: str) -> DataLoss:
    return DataLoss(f"{where} is corrupt")


def _fields(message: memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield each field of an encoded message: its number, and where its value starts and ends."""
    end = 0
    while end < len(message):
        tag, start = _read_varint(message, end)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED:
            length, start = _read_varint(message, start)
            end = start + length
        elif wire_type == _VARINT:
            _, end = _read_varint(message, start)
        elif wire_type in _FIXED_BYTES:
            end = start + _FIXED_BYTES[wire_type]
        else:
            raise DecodeError("a field has an unknown wire type")
        if end > len(message):
            raise DecodeError("a field is cut short")
        yield number, start, end


def _read_varint(data: memoryview, start: int) -> tuple[int, int]:
    """Decode what `_varint` gives, and return the number and where it ends."""
    number = 0
    for position in range(start, min(start + _VARINT_BYTES_MAX, len(data))):
        number |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] <= 0x7F:
            return number, position + 1
    raise DecodeError("a number is cut short")


def copy_message(message: M) -> M:
    """Copy a message. A part of a message keeps the whole alive, so copy the parts that are kept for long."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
