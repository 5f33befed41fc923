"""Git's pkt-line framing, and the side-band channels inside it. See gitprotocol-common(5).

LLLL PAYLOAD         a line: four hex digits give its length, and count themselves
LLLL BAND PAYLOAD    a side-band line, in which one byte says what the payload is
0000, 0001, 0002     the markers, whose lengths are too short for any line
"""

import enum
import re
from collections.abc import Iterator

from ravenna.errors import InvalidArgument, show

LINE_BYTES_MAX = 65520
FLUSH = b"0000"
DELIMITER = b"0001"
KEEPALIVE = b"0005\x01"  # an empty line on the data band

_LENGTH_BYTES = 4
_SIDEBAND_HEADER_BYTES = _LENGTH_BYTES + 1
_SIDEBAND_PAYLOAD_BYTES_MAX = LINE_BYTES_MAX - _SIDEBAND_HEADER_BYTES
_ERROR_MESSAGE_BYTES_MAX = 1000

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")


class Marker(enum.Enum):
    """A packet with no payload, which ends a message or a section of one."""

    FLUSH = 0
    DELIMITER = 1
    RESPONSE_END = 2


_SHORT_LENGTHS = {b"%04x" % length: length for length in range(_LENGTH_BYTES, 512)}
_MARKERS = {b"%04x" % marker.value: marker for marker in Marker}


class Band(enum.IntEnum):
    """A side-band channel. A client prints `PROGRESS`, and stops at `ERROR`."""

    DATA = 1
    PROGRESS = 2
    ERROR = 3


def encode(payload: bytes) -> bytes:
    """Frame a payload, which must fit, as one line."""
    length = _LENGTH_BYTES + len(payload)
    assert length <= LINE_BYTES_MAX
    return b"%04x%s" % (length, payload)


def sideband(band: Band, data: bytes) -> bytes:
    """Frame data on a band, in as many lines as it takes. No data gives no line."""
    if 0 < len(data) <= _SIDEBAND_PAYLOAD_BYTES_MAX:
        return b"%04x%c%s" % (_SIDEBAND_HEADER_BYTES + len(data), band, data)
    view = memoryview(data)  # so that the data is copied only once, by the join
    pieces: list[bytes | memoryview] = []
    for at in range(0, len(data), _SIDEBAND_PAYLOAD_BYTES_MAX):
        payload = view[at : at + _SIDEBAND_PAYLOAD_BYTES_MAX]
        header = b"%04x%c" % (_SIDEBAND_HEADER_BYTES + len(payload), band)
        pieces += (header, payload)
    return b"".join(pieces)


def error(message: str) -> bytes:
    """A line that makes git stop, and print the message."""
    return encode(b"ERR %s\n" % message.encode()[:_ERROR_MESSAGE_BYTES_MAX])


class Reader:
    """Parses lines out of a stream that arrives in pieces of any size.

    Once `next` has returned None, it buffers less than one line.
    """

    def __init__(self, data: bytes = b"") -> None:
        self._data = data
        self._at = 0

    def feed(self, data: bytes) -> None:
        """Append the next piece of the stream."""
        self._data = self.rest() + data
        self._at = 0

    def next(self) -> bytes | Marker | None:
        """The next line's payload or marker, or None if it has not all arrived. Raises `InvalidArgument`."""
        at = self._at
        payload_at = at + _LENGTH_BYTES
        head = self._data[at:payload_at]
        if len(head) < _LENGTH_BYTES:
            return None
        length = int(head, 16) if _LENGTH.match(head) else -1  # `int` alone would take signs and spaces.
        if head in _MARKERS:
            self._at = payload_at
            return _MARKERS[head]
        if not _LENGTH_BYTES <= length <= LINE_BYTES_MAX:
            raise InvalidArgument(f"protocol error: '{show(head)}' is not a pkt-line length")
        end = at + length
        if end > len(self._data):
            return None
        self._at = end
        return self._data[payload_at:end]

    def rest(self) -> bytes:
        """What has been fed and not read."""
        return self._data[self._at :]


def split(data: bytes) -> Iterator[bytes | Marker]:
    """The payloads and markers of a whole message. Raises `InvalidArgument` on reaching a bad line."""
    # Nearly all are short and sound, and a table is far quicker for those. `Reader` takes the rest.
    at = 0
    size = len(data)
    while at < size:
        head = data[at : at + _LENGTH_BYTES]
        length = _SHORT_LENGTHS.get(head)
        if length and at + length <= size:
            yield data[at + _LENGTH_BYTES : at + length]
            at += length
        elif head in _MARKERS:
            yield _MARKERS[head]
            at += _LENGTH_BYTES
        else:
            break
    reader = Reader(data[at:])
    yield from iter(reader.next, None)
    if reader.rest():
        raise InvalidArgument("protocol error: the request ends inside a pkt-line")
