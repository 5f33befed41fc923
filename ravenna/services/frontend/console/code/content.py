"""Read the start of a file, and decide how it can be shown."""

import codecs
import posixpath
from dataclasses import dataclass

from ravenna.git.lfs import Pointer, parse_pointer
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.page import Page

_SNIFFED_BYTES = 8000  # Git calls a file binary if these hold a NUL.
_PREVIEW_OF_EXTENSION = {
    **dict.fromkeys((".md", ".markdown", ".mdown", ".mkd"), "markdown"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".avif", ".bmp", ".gif", ".ico", ".jpeg", ".jpg", ".png", ".svg", ".webp"), "image"),
}


@dataclass(frozen=True)
class Content:
    """A file, or as much of its start as one page shows."""

    text: str | None  # None if it is binary. A byte that is not UTF-8 is a surrogate.
    is_whole: bool
    encoding: str = ""  # in words, if that is anything but UTF-8
    pointer: Pointer | None = None  # if the file stands for an LFS object

    @property
    def line_endings(self) -> str:
        """In words, if they are anything but LF."""
        text = self.text or ""
        crlf_count = text.count("\r\n")
        if not crlf_count:
            return ""
        return "CRLF" if crlf_count == text.count("\n") else "Mixed line endings"


def preview_of(path: str) -> str:
    """Return "markdown", "table" or "image" if a file's name says that it is one, and otherwise nothing."""
    _, extension = posixpath.splitext(path.lower())
    return _PREVIEW_OF_EXTENSION.get(extension, "")


def describe(data: bytes, is_whole: bool) -> Content:
    """Decode a file, or the start of one. No encoding is guessed: only a byte order mark tells of UTF-16."""
    if is_whole and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
        return Content(None if "\0" in text else text, is_whole, "UTF-16")
    if b"\0" in data[:_SNIFFED_BYTES]:
        return Content(None, is_whole)
    try:
        return Content(data.decode("utf-8-sig"), is_whole, pointer=parse_pointer(data) if is_whole else None)
    except UnicodeDecodeError:
        return Content(data.decode(errors="surrogateescape"), is_whole, "Not UTF-8")


async def read_lines(page: Page, oid: str, path: str, start_line: int = 0, end_line: int = 0) -> api.LinePage:
    """Read some lines of a file at a commit, up to the bytes that one page shows."""
    request = api.ReadLinesRequest(
        name=page.name,
        revision=oid,
        path=path,
        start_line=start_line,
        end_line=end_line,
        page_bytes=page.limits.browsing.shown_bytes_max,
    )
    lines: api.LinePage = await page.call("Contents/ReadLines", request)
    return lines


async def read(page: Page, oid: str, entry: api.TreeEntry) -> Content | None:
    """Read a file, or its start. Returns None if it is too large for a page to read at all."""
    if entry.size > page.limits.browsing.browsed_file_bytes_max:
        return None
    lines = await read_lines(page, oid, entry.path)
    return describe(lines.content, is_whole=not lines.next_page_token)
