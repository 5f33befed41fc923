"""Parse the upstream's file list, as rsync prints it in a dry run. Nothing here does I/O.

Unlike --list-only, a dry run shows hard links, and takes a format. Ours is never ambiguous: it sets the path
apart with two slashes, which no path holds. The plain list is only for a daemon that refuses dry runs.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.mirror_manifest import SECONDS
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, SYMLINK

# For --out-format: the summary of changes, the permissions, the size, the time, the path, and any link.
FORMAT = "//%i %B %l %M %n//%L"

_LINE = re.compile(
    rb"//.([fdL]).{9}"  # a file, a directory or a symlink
    rb" ..(.).{6}"  # the owner's execute bit
    rb" (\d{1,18})"
    rb" (\d+/\d\d/\d\d-\d\d:\d\d:\d\d)"
    rb" (.+?)/?//"
    rb"(?: ([-=])> (.*))?\n"  # -> for a symlink's target, and => for a hard link
)
_PLAIN_LINE = re.compile(
    rb"([-dl])..(.).{6}"  # the type, and the owner's execute bit
    rb" +(\d{1,18})"
    rb" (\d+/\d\d/\d\d \d\d:\d\d:\d\d)"
    rb" (.+)\n"  # the path, and for a symlink an arrow and its target
)
_PLAIN_START = re.compile(rb"[-dl][-rwxsStT]{9} ")
_SPECIAL_FILE = re.compile(rb"skipping non-regular file|[bcps][-rwxsStT]{9} ")
_ARROW = b" -> "
_ESCAPE = re.compile(rb"\\#([0-3][0-7]{2})")  # rsync writes a byte that it will not print as \#OCTAL
_UNSAFE_PATH = re.compile(rb"(?:\A|/)\.{0,2}(?:/|\Z)|\0")  # It has an empty name, `.`, `..` or a NUL.


class Entry(NamedTuple):
    """A file, a directory or a symlink, as the upstream lists it."""

    path: bytes
    mode: bytes  # as in a Git tree
    size_bytes: int
    modified_seconds: int
    target: bytes | None = None  # of a symlink, unless it is a hard link to another
    hard_link_to: bytes | None = None  # the path of the entry whose content it shares


def clamp_seconds(seconds: float) -> int:
    """The nearest Unix time, in whole seconds rounded down, that a manifest can hold."""
    return min(max(int(seconds // 1), SECONDS[0]), SECONDS[-1])


def parse_line(line: bytes) -> Entry | None:
    """Parse one line of the list. Returns None for the root directory, and for rsync's remarks.

    Raises `FailedPrecondition` for a line that is not understood, or a path that could lead outside.
    """
    if not line.startswith(b"//"):
        return None
    match = _LINE.fullmatch(line)
    if not match:
        raise _not_understood(line)
    file_type, execute_bit, size, time, path, arrow, link = match.groups(b"")
    return _entry(file_type, execute_bit, size, time, unescape(path), unescape(link), arrow == b"=")


def parse_plain_line(line: bytes) -> Entry | None:
    """Like `parse_line`, for the list that rsync prints when it is given no target."""
    if not _PLAIN_START.match(line):
        return None
    match = _PLAIN_LINE.fullmatch(line)
    if not match:
        raise _not_understood(line)
    file_type, execute_bit, size, time, text = match.groups()
    text = unescape(text)
    if file_type != b"l":
        return _entry(file_type, execute_bit, size, time, text)

    path, *targets = text.split(_ARROW)
    if len(targets) == 1:
        return _entry(b"L", execute_bit, size, time, path, targets[0])
    # The path or the target has an arrow of its own. A symlink's size is the length of its target.
    path, target = text[: -int(size)], text[-int(size) :]
    if not path.endswith(_ARROW):
        raise _not_understood(line)
    return _entry(b"L", execute_bit, size, time, path.removesuffix(_ARROW), target)


def is_special_file(line: bytes) -> bool:
    """Whether a line of either list is about a device, a socket or a pipe."""
    return bool(_SPECIAL_FILE.match(line))


def _not_understood(line: bytes) -> FailedPrecondition:
    return FailedPrecondition(f"rsync lists something that is not understood: {show(line)}")


def _entry(
    file_type: bytes,
    execute_bit: bytes,
    size: bytes,
    time: bytes,
    path: bytes,
    link: bytes = b"",
    is_hard_link: bool = False,
) -> Entry | None:
    """Make an entry of a line's fields, or None for the root directory."""
    if path == b".":
        return None
    if _UNSAFE_PATH.search(path):
        raise FailedPrecondition(f"the upstream lists the unsafe path '{show(path)}'")

    seconds = _parse_time(time)
    if file_type == b"d":
        return Entry(path, DIRECTORY, 0, seconds)
    if file_type == b"L":
        mode = SYMLINK
    elif execute_bit in b"xs":
        mode = EXECUTABLE
    else:
        mode = FILE

    if is_hard_link:
        return Entry(path, mode, int(size), seconds, hard_link_to=link)
    if mode == SYMLINK:
        return Entry(path, mode, len(link), seconds, target=link)
    return Entry(path, mode, int(size), seconds)


def unescape(text: bytes) -> bytes:
    """Put back the bytes that rsync has printed as escapes."""
    if b"\\#" not in text:
        return text
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), text)


@lru_cache(maxsize=4096)
def _parse_time(text: bytes) -> int:
    year, month, day, hour, minute, second = map(int, re.split(rb"\D", text))
    try:
        return clamp_seconds(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    except (ValueError, OverflowError):  # Python has only the years 1 to 9999.
        return SECONDS[-1] if year else SECONDS[0]
