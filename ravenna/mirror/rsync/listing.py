"""Read what rsync prints in a dry run. Unlike --list-only, that shows hard links, and is never ambiguous:
no name holds two slashes together. Pure."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.manifest import SECONDS
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, SYMLINK

FORMAT = "//%i %B %l %M %n//%L"

_LINE = re.compile(
    rb"//.([fdL]).{9} ..(.).{6} (\d{1,18}) (\d+/\d\d/\d\d-\d\d:\d\d:\d\d) (.+?)/?//(?: ([-=])> (.*))?\n"
)
_ESCAPE = re.compile(rb"\\#([0-3][0-7]{2})")
_OUTSIDE = re.compile(rb"(?:\A|/)\.{0,2}(?:/|\Z)|\0")


class Entry(NamedTuple):
    path: bytes
    mode: bytes
    size_bytes: int
    modified_seconds: int
    target: bytes | None = None  # of a symlink that has no twin
    twin: bytes | None = None  # the path that it is a hard link to


def kept_seconds(seconds: float) -> int:
    return min(max(int(seconds // 1), SECONDS[0]), SECONDS[-1])


def parse_line(line: bytes) -> Entry | None:
    """None for the top folder, and for rsync's remarks."""
    if not line.startswith(b"//"):
        return None
    if not (match := _LINE.fullmatch(line)):
        raise FailedPrecondition(f"rsync lists something that is not understood: {show(line)}")
    kind, execute, size, time, path, arrow, link = match.groups()
    if path == b".":
        return None
    if _OUTSIDE.search(path := _unescaped(path)):
        raise FailedPrecondition(f"the upstream lists the unsafe path '{show(path)}'")
    if kind == b"d":
        return Entry(path, FOLDER, 0, _seconds(time))
    link, mode = (
        _unescaped(link or b""),
        SYMLINK if kind == b"L" else EXECUTABLE if execute in b"xs" else FILE,
    )
    if arrow == b"=":
        return Entry(path, mode, int(size), _seconds(time), twin=link)
    return Entry(
        path,
        mode,
        len(link) if mode == SYMLINK else int(size),
        _seconds(time),
        link if mode == SYMLINK else None,
    )


def _unescaped(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), text) if b"\\#" in text else text


@lru_cache(maxsize=4096)
def _seconds(text: bytes) -> int:
    year, month, day, hour, minute, second = map(int, re.split(rb"\D", text))
    try:
        return kept_seconds(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    except (ValueError, OverflowError):
        return SECONDS[-1 if year else 0]
