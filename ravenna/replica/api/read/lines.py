"""Cut a range of lines out of a file of any size, as its content streams by.

As in git, only a newline ends a line, and what follows the last newline is a line too. Nothing says where a
line starts, so the first page reads the whole file. Its token then saves later pages from counting again.
"""

import asyncio
from bisect import bisect_left
from contextlib import aclosing, suppress
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.proto import contents_pb2 as api
from ravenna.replica.graph.file_content import FileContent

_NO_LAST_LINE = 2**64
_CONTINUATION_BYTES = range(0x80, 0xC0)  # of a character in UTF-8
_CHARACTER_BYTES_MAX = 4


class Position(NamedTuple):
    """A place in a file, and the line that it is in."""

    offset_bytes: int = 0
    line_number: int = 1


class Excerpt(NamedTuple):
    """As much of a range of lines as one page holds."""

    start: Position
    content: bytes
    has_more: bool  # The range goes on after it.

    @property
    def end(self) -> Position:
        """The place just after it."""
        offset_bytes, line_number = self.start
        return Position(offset_bytes + len(self.content), line_number + self.content.count(b"\n"))


class LineScanner:
    """Is fed a file in chunks, from `start` on. It counts the lines, and keeps a page of those wanted."""

    def __init__(self, wanted: range, bytes_max: int, start: Position) -> None:
        self._wanted = wanted
        self._bytes_max = bytes_max
        self._position = start
        self._is_mid_line = False
        self._kept = bytearray()  # One byte more than a page holds shows that another page follows.
        self._kept_from = start

    @property
    def line_count(self) -> int:
        """How many lines the file has, once all of it has been fed."""
        line_number = self._position.line_number
        return line_number if self._is_mid_line else line_number - 1

    @property
    def has_page(self) -> bool:
        """Whether no further chunk could change the excerpt."""
        return len(self._kept) > self._bytes_max or self._position.line_number >= self._wanted.stop

    def feed(self, chunk: bytes) -> None:
        """Take the next piece of the file, which is not empty."""
        offset_bytes, line_number = self._position
        if not self.has_page:
            begin = _offset_after_lines(chunk, self._wanted.start - line_number)
            end = _offset_after_lines(chunk, self._wanted.stop - line_number)
            if not self._kept:
                self._kept_from = Position(offset_bytes + begin, max(line_number, self._wanted.start))
            room_bytes = self._bytes_max + 1 - len(self._kept)
            self._kept += chunk[begin : min(end, begin + room_bytes)]
        self._position = Position(offset_bytes + len(chunk), line_number + chunk.count(b"\n"))
        self._is_mid_line = not chunk.endswith(b"\n")

    def excerpt(self) -> Excerpt:
        """Return the page. It ends with a whole line, unless its one line is too long for it."""
        kept = bytes(self._kept)
        if len(kept) <= self._bytes_max:
            return Excerpt(self._kept_from, kept, has_more=False)
        size_bytes = kept.rfind(b"\n", 0, self._bytes_max) + 1
        if not size_bytes:
            size_bytes = _start_of_character(kept, self._bytes_max)
        return Excerpt(self._kept_from, kept[:size_bytes], has_more=True)


def parse_range(start_line: int, end_line: int) -> range:
    """Return the line numbers that a request asks for. Zero leaves an end open."""
    if end_line and end_line < start_line:
        raise InvalidArgument(f"bad range of lines {start_line}:{end_line}: it ends before it starts")
    return range(start_line or 1, (end_line or _NO_LAST_LINE) + 1)


async def read_first_page(
    content: FileContent, size_bytes: int, wanted: range, bytes_max: int
) -> tuple[Excerpt, int]:
    """Return the start of a range of lines, and how many lines the whole file has."""
    scanner = LineScanner(wanted, bytes_max, Position())
    await _scan(content, size_bytes, range(size_bytes), scanner)
    return scanner.excerpt(), scanner.line_count


async def read_later_page(
    content: FileContent, size_bytes: int, wanted: range, bytes_max: int, start: Position
) -> Excerpt:
    """Return the part of a range of lines that begins where an earlier page ended."""
    scanner = LineScanner(wanted, bytes_max, start)
    end_bytes = min(size_bytes, start.offset_bytes + bytes_max + 1)
    await _scan(content, size_bytes, range(start.offset_bytes, end_bytes), scanner)
    return scanner.excerpt()


async def count_lines(content: FileContent, size_bytes: int) -> int:
    """Return how many lines a file has."""
    _, line_count = await read_first_page(content, size_bytes, wanted=range(0), bytes_max=0)
    return line_count


def describe_excerpt(excerpt: Excerpt, as_text: bool) -> api.LinePage:
    """Describe an excerpt for the API. With `as_text`, content that is valid UTF-8 is given as text."""
    page = api.LinePage(content=excerpt.content)
    if excerpt.content:
        ends_with_newline = excerpt.content.endswith(b"\n")
        page.start_line = excerpt.start.line_number
        page.end_line = excerpt.end.line_number - 1 if ends_with_newline else excerpt.end.line_number
        page.ends_mid_line = excerpt.has_more and not ends_with_newline
    if as_text:
        with suppress(UnicodeDecodeError):
            page.text = excerpt.content.decode()  # The two fields are a `oneof`, so this clears the other.
    return page


async def _scan(content: FileContent, size_bytes: int, part: range, scanner: LineScanner) -> None:
    async with aclosing(content.read(size_bytes, part)) as chunks:
        async for chunk in chunks:
            if chunk:
                scanner.feed(chunk)
            await asyncio.sleep(0)  # The chunks of a file that is in memory come with no wait.


def _offset_after_lines(chunk: bytes, count: int) -> int:
    """Return the offset after this many newlines, or the chunk's end if it has fewer."""
    if count <= 0:
        return 0
    if count > chunk.count(b"\n"):
        return len(chunk)
    # A chunk can hold a million lines, so this counts in C, and does not visit each.
    return bisect_left(range(len(chunk)), count, key=lambda end: chunk.count(b"\n", 0, end))


def _start_of_character(text: bytes, offset: int) -> int:
    """Move an offset back so that it splits no character of UTF-8, though never to zero."""
    for start in range(offset, max(offset - _CHARACTER_BYTES_MAX, 0), -1):
        if text[start] not in _CONTINUATION_BYTES:
            return start
    return offset
