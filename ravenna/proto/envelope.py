"""The envelope that gives every stored record a format version and a checksum."""

import zlib
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto.records_pb2 import Envelope

# Every record is written in this format. Each earlier one is a subset of it, and is read as it is.
FORMAT = 3

M = TypeVar("M", bound=Message)


def wrap(record: Message) -> bytes:
    return wrap_serialized(record.SerializeToString())


def wrap_serialized(body: bytes) -> bytes:
    return Envelope(format=FORMAT, crc32=zlib.crc32(body), body=body).SerializeToString()


def unwrap(kind: type[M], data: bytes, where: str) -> M:
    """Decode a stored record. `where` names it in errors."""
    try:
        envelope = Envelope.FromString(data)
        if envelope.format > FORMAT:
            raise FailedPrecondition(
                f"{where} has storage format {envelope.format}, and this release reads only up to "
                f"{FORMAT}; upgrade Ravenna"
            )
        body = envelope.body
        if envelope.format and zlib.crc32(body) == envelope.crc32:
            return kind.FromString(body)
    except DecodeError:
        pass
    raise DataLoss(f"{where} is corrupt")


def detached(message: M) -> M:
    """A copy. A part of a message keeps the whole alive, so copy the parts that are kept for long."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
