"""Git's pkt-line framing, and the side-band channels inside it."""

import enum
import re
from collections.abc import Iterator

from ravenna.errors import InvalidArgument, show

LINE_BYTES_MAX = 65520
FLUSH, DELIMITER = b"0000", b"0001"
KEEPALIVE = b"0005\x01"

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")


class Marker(enum.Enum):
    FLUSH = 0
    DELIMITER = 1
    RESPONSE_END = 2


_SHORT_LENGTHS = {b"%04x" % length: length for length in range(4, 512)}
_MARKERS = {b"%04x" % marker.value: marker for marker in Marker}


class Band(enum.IntEnum):
    DATA = 1
    PROGRESS = 2
    ERROR = 3


def encode(payload: bytes) -> bytes:
    assert len(payload) + 4 <= LINE_BYTES_MAX
    return b"%04x%s" % (len(payload) + 4, payload)


def sideband(band: Band, data: bytes) -> bytes:
    if 0 < len(data) <= LINE_BYTES_MAX - 5:
        return b"%04x%c%s" % (len(data) + 5, band, data)
    step, view, pieces = LINE_BYTES_MAX - 5, memoryview(data), list[bytes | memoryview]()
    for at in range(0, len(data), step):
        pieces += b"%04x%c" % (len(piece := view[at : at + step]) + 5, band), piece
    return b"".join(pieces)


def error(message: str) -> bytes:
    """A line that makes git stop, and print the message."""
    return encode(b"ERR %s\n" % message.encode()[:1000])


class Reader:
    """Takes a stream in pieces of any size. Read out, it holds back less than one line."""

    def __init__(self, data: bytes = b"") -> None:
        self._data = data
        self._at = 0

    def feed(self, data: bytes) -> None:
        self._data = self.rest() + data
        self._at = 0

    def next(self) -> bytes | Marker | None:
        """The next line's payload or marker, or None if it has not all arrived."""
        at = self._at
        head = self._data[at : at + 4]
        if len(head) < 4:
            return None
        length = int(head, 16) if _LENGTH.match(head) else -1
        if 0 <= length < 3:
            self._at = at + 4
            return Marker(length)
        if not 4 <= length <= LINE_BYTES_MAX:
            raise InvalidArgument(f"protocol error: '{show(head)}' is not a pkt-line length")
        if at + length > len(self._data):
            return None
        self._at = at + length
        return self._data[at + 4 : at + length]

    def rest(self) -> bytes:
        """What has been fed and not read."""
        return self._data[self._at :]


def split(data: bytes) -> Iterator[bytes | Marker]:
    """The lines of a whole message."""
    # Nearly all are short and sound, and a table is far quicker for those. `Reader` takes the rest.
    at, size = 0, len(data)
    while at < size:
        head = data[at : at + 4]
        if (length := _SHORT_LENGTHS.get(head)) and at + length <= size:
            yield data[at + 4 : at + length]
            at += length
        elif marker := _MARKERS.get(head):
            yield marker
            at += 4
        else:
            break
    reader = Reader(data[at:])
    yield from iter(reader.next, None)
    if reader.rest():
        raise InvalidArgument("protocol error: the request ends inside a pkt-line")
