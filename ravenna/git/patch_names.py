"""Read the names of files in the headers of a patch. Pure.

A name may be in quotes, and mostly has a *prefix*: a first directory, such as a/, that is not part of the
path. Each function returns an empty name if it finds none.
"""

import re
from itertools import islice

from ravenna.git.quoting import split_quoted
from ravenna.git.trees import PATH_BYTES_MAX

_LINE_BYTES_MAX = 8 * PATH_BYTES_MAX + 64  # two names, in which every byte is escaped
_SPACES_MAX = 64  # in a name that only the line `diff --git` gives
_DEV_NULL = re.compile(rb"/dev/null(\s|$)")
_TIMESTAMP = re.compile(rb" (?:\d\d)?\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?)?(?: [-+]\d\d:?\d\d)?$")
_NEAR_EPOCH = re.compile(rb"\t(1969-12-31|1970-01-01) (\d\d):(\d\d):00(?:\.0+)? ([-+])(\d\d):?(\d\d)$")


def is_dev_null(text: bytes) -> bool:
    """Whether the rest of a --- or +++ line says that there is no file."""
    return bool(_DEV_NULL.match(text))


def is_dated_at_epoch(text: bytes) -> bool:
    """Whether the rest of a --- or +++ line has the start of 1970, by which `diff -N` marks no file."""
    stamp = _NEAR_EPOCH.search(text)
    if not stamp:
        return False
    day, hours, minutes, sign, zone_hours, zone_minutes = stamp.groups()
    local_minutes = 60 * int(hours) + int(minutes) - (24 * 60 if day == b"1969-12-31" else 0)
    return local_minutes == int(sign + b"1") * (60 * int(zone_hours) + int(zone_minutes))


def name_of(text: bytes, has_prefix: bool) -> bytes:
    """Return the name with which the rest of a header's line starts."""
    quoted = split_quoted(text)
    name = quoted[0] if quoted else re.split(rb"[\t\r]", text, maxsplit=1)[0]
    return _without_prefix(name) if has_prefix else name


def plain_name_of(text: bytes, has_prefix: bool) -> bytes:
    """Like `name_of`, for `diff -u`. The tab before its timestamp may have been turned into spaces."""
    stamp = None if b"\t" in text else _TIMESTAMP.search(text)
    return name_of(text[: stamp.start()].rstrip(b" ") if stamp else text, has_prefix)


def name_in_diff_line(text: bytes) -> bytes:
    """Return the name that follows `diff --git` twice. Names that differ are given in other lines too."""
    text = text.rstrip(b"\r\n")
    if len(text) > _LINE_BYTES_MAX:
        return b""
    quoted = split_quoted(text)
    if quoted:
        name = _without_prefix(quoted[0])
        return name if name == name_of(quoted[1].lstrip(), has_prefix=True) else b""
    # A name may hold spaces, so each one is tried as the end of the first name.
    names = _without_prefix(text)
    for space in islice(re.finditer(b" ", names), _SPACES_MAX):
        name = names[: space.start()]
        if name == _without_prefix(names[space.end() :]):
            return name
    return b""


def _without_prefix(name: bytes) -> bytes:
    return name.partition(b"/")[2]
