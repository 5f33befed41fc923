"""Find the placeholders, `$Format:FORMAT$`, in a file that has the attribute `export-subst`. Pure.

A format is one of `git log`'s, and C git expands it. This module says what to give to git, and what is too
much to give.
"""

import re
from typing import NamedTuple

from ravenna.errors import LimitExceeded, show
from ravenna.units import KIB, MIB

MARKER = b"$Format:"

_PLACEHOLDERS_PER_FILE_MAX = 10_000
_FORMAT_BYTES_MAX = 64 * KIB  # It must fit in one argument.
_FIELDS_MAX = 100  # in one format
_GIT_MEMORY_BYTES_MAX = 256 * MIB  # Git has the whole result in memory before it prints any.

_PLACEHOLDER = re.compile(rb"\$Format:([^$]*+)\$")
# Each of these also matches `%%`, so that the second sign is not taken for the start of a field.
_DESCRIBE = re.compile(rb"%%|%(?P<modifier>[-+ ]?)(?P<field>\(describe)")
_VOLATILE = re.compile(rb"%%|%[-+ ]?(?P<field>[dD]|\(describe|\(decorate|[ac][rh])")
_INDENTS = re.compile(rb"%w\([^,)]*,([^)]*)\)")
_NUMBER = re.compile(rb"[0-9]{1,9}")


class Template(NamedTuple):
    """A file, split at its placeholders."""

    texts: list[bytes]  # what stands before, between and after them
    formats: list[bytes]
    may_describe: bool  # whether a later file may still have a `%(describe)` expanded

    def fill(self, expansions: list[bytes]) -> bytes:
        """The file, with what each of its formats has expanded to."""
        pairs = zip(self.texts, [*expansions, b""], strict=True)
        return b"".join(piece for pair in pairs for piece in pair)


def parse_template(content: bytes, may_describe: bool) -> Template:
    """Split a file. Raises `LimitExceeded`.

    Git expands only the first `%(describe)` of an archive, since each is costly. So the others are escaped.
    """

    def limit_describe(match: re.Match[bytes]) -> bytes:
        nonlocal may_describe
        if not match["field"]:
            return match[0]
        if may_describe:
            may_describe = False
            return match[0]
        return match["field"] if match["modifier"] else b"%" + match[0]

    if content.count(MARKER) > _PLACEHOLDERS_PER_FILE_MAX:
        raise LimitExceeded(f"a file has over the limit of {_PLACEHOLDERS_PER_FILE_MAX} placeholders")
    parts = _PLACEHOLDER.split(content)
    formats = []
    for written in parts[1::2]:
        format, _, _ = written.partition(b"\0")  # To git it is a C string.
        if has_fields(format) and (len(format) > _FORMAT_BYTES_MAX or format.count(b"%") > _FIELDS_MAX):
            raise _too_large(format)
        formats.append(_DESCRIBE.sub(limit_describe, format))
    return Template(parts[::2], formats, may_describe)


def has_fields(format: bytes) -> bool:
    """Whether a format can expand to anything but itself."""
    return b"%" in format


def is_volatile(format: bytes) -> bool:
    """Whether a format tells of refs or of the present time, so that one commit has many results."""
    return any(match["field"] for match in _VOLATILE.finditer(format))


def check_cost(format: bytes, commit_bytes: int) -> None:
    """Raise `LimitExceeded` if a format could take git too much memory, for a commit of this size.

    At worst each field is the whole message, and `%w` indents each byte of that.
    """
    indents = [int(number) for listed in _INDENTS.findall(format) for number in _NUMBER.findall(listed)]
    if format.count(b"%") * commit_bytes * (1 + max(indents, default=0)) > _GIT_MEMORY_BYTES_MAX:
        raise _too_large(format)


def _too_large(format: bytes) -> LimitExceeded:
    return LimitExceeded(f"the placeholder '$Format:{show(format, 60)}$' is too large to expand")
