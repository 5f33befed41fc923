"""The envelope that gives every stored record a format version and a checksum."""

import zlib
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ravenna.errors import DataLoss, FailedPrecondition
from ravenna.proto.records_pb2 import ArchiveSegment, Checkpoint, Envelope, LogRecord, Settings

FORMAT = 2  # the newest

M = TypeVar("M", bound=Message)


def wrap(record: Message) -> bytes:
    body = record.SerializeToString()
    return Envelope(
        format=2 if _needs_format_2(record) else 1, crc32=zlib.crc32(body), body=body
    ).SerializeToString()


def _needs_format_2(record: Message) -> bool:
    """A record has the lowest format that is enough, so nodes can be upgraded one at a time."""
    match record:
        case ArchiveSegment():
            return any(map(_needs_format_2, record.records))
        case LogRecord() if record.entries and record.entries[0].commit.transactions:
            change = record.entries[0].commit.transactions[0]  # A change has its record to itself.
            return change.HasField("undelete") or _needs_format_2(change.configure)
        case Checkpoint():
            return _needs_format_2(record.header.settings)
        case Settings():
            return any(rule.land_only for rule in record.rules)
    return False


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
