"""The envelope that gives every stored record a format version and a checksum."""

import zlib
from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto.records_pb2 import Envelope

# Every record is written in this format. Each earlier one is a subset of it, and is read as it is.
FORMAT = 3

_LENGTH_DELIMITED = 2  # protobuf's wire type for bytes

M = TypeVar("M", bound=Message)


def wrap(record: Message) -> bytes:
    """Encode a record for storage. `unwrap` reads it back."""
    return wrap_serialized(record.SerializeToString())


def wrap_serialized(body: bytes) -> bytes:
    """Like `wrap`, for a record that is serialized already."""
    return Envelope(format=FORMAT, crc32=zlib.crc32(body), body=body).SerializeToString()


def wrap_parts(parts: Iterable[Message]) -> bytes:
    """Like `wrap`, for a large record that is the merge of some messages. Other threads run meanwhile.

    Protobuf holds the interpreter's lock while it copies a body, and `join` does not. So the body's field is
    written here.
    """
    pieces = [part.SerializeToString() for part in parts]
    crc32 = 0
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
        if envelope.format > FORMAT:
            raise FailedPrecondition(
                f"{where} has storage format {envelope.format}, and this release reads only up to "
                f"{FORMAT}; upgrade Ravenna"
            )
        body = envelope.body
        # Empty data decodes as an envelope of format 0, whose checksum matches.
        if envelope.format and zlib.crc32(body) == envelope.crc32:
            return record_type.FromString(body)
    except DecodeError:
        pass
    raise DataLoss(f"{where} is corrupt")


def copy_message(message: M) -> M:
    """Copy a message. A part of a message keeps the whole alive, so copy the parts that are kept for long."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
