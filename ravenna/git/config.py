"""Read the files of a repository that have the syntax of git-config(1): .gitmodules and .lfsconfig. Pure.

    [SECTION "NAME"]
        KEY = VALUE

Git acts on what it has read before a syntax error, so this skips what it cannot read, where a library's
parser would give up. Nor does it follow an include.
"""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    rb"""\[(?P<section>[\w.-]+)(?:[ \t\r]+"(?P<name>(?:[^"\\\n]|\\.)*+)")?\]
       | (?P<key>[a-z][a-z0-9-]*+)
         (?:[ \t]*+=(?P<value>(?:"(?:[^"\\\n]|\\\r\n|\\.)*+"|[^"\\\n#;]|\\\r\n|\\.)*+))?
       | [#;][^\n]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ESCAPE = re.compile(rb'\\(.)|"', re.DOTALL)  # in a value: an escaped character, or a quote
_BLANKS = b" \t\r"
# Git skips blanks until a value has a character, but keeps those in quotes.
_LEADING_BLANKS = re.compile(rb'\A(?:[ \t\r]|\\\n|"(?:\\\n)*+")*+')
# What `_ESCAPE` stands for, by its group. An escaped newline joins two lines, and a quote is dropped.
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"\n": b"", None: b""}
_NEEDS_ESCAPE = {b"\n": b"\\n", b"\t": b"\\t", b'"': b'\\"', b"\\": b"\\\\"}
_NEEDS_QUOTES = re.compile(rb"\A | \Z|[#;\r]")


class Setting(NamedTuple):
    """One key and its value."""

    section: bytes  # SECTION, or SECTION.NAME. The settings under one header share this object.
    key: bytes  # in lower case
    value: bytes
    span: tuple[int, int]  # where the key and the value are written


def settings(data: bytes) -> Iterator[Setting]:
    """Each setting of a file, in order."""
    section = b""
    forced_key = None
    for token in _TOKEN.finditer(data):
        if token["section"]:
            section, forced_key = _parse_section(token)
        elif token["key"]:
            key = token["key"].lower() if forced_key is None else forced_key
            span = token.start(), token.start() + len(token[0].rstrip(_BLANKS))
            yield Setting(section, key, _parse_value(token["value"] or b""), span)


def without_sections(data: bytes, sections: Container[bytes]) -> bytes:
    """A file without these sections, each of which reaches up to the next header."""
    pieces = []
    start = 0
    is_kept = True
    for token in _TOKEN.finditer(data):
        if token["section"]:
            if is_kept:
                pieces.append(data[start : token.start()])
            start = token.start()
            is_kept = _parse_section(token)[0] not in sections
    return b"".join([*pieces, data[start:] if is_kept else b""])


def encode_setting(key: bytes, value: bytes) -> bytes:
    """Write a key and a value as `git config` does."""
    escaped = re.sub(rb'[\n\t"\\]', lambda match: _NEEDS_ESCAPE[match[0]], value)
    return b"%s = %s" % (key, b'"%s"' % escaped if _NEEDS_QUOTES.search(value) else escaped)


def _parse_section(token: re.Match[bytes]) -> tuple[bytes, bytes | None]:
    """The section that a header names, and the key that it forces on its settings, if any.

    Git joins section, name and key with dots, and a NUL ends that whole string. So if the header holds a NUL,
    what precedes it gives the key too.
    """
    section = token["section"].lower()
    if token["name"] is not None:
        section += b"." + re.sub(rb"\\(.)", rb"\1", token["name"])
    section, has_nul, _ = section.partition(b"\0")
    forced_key = None
    if has_nul:
        section, _, forced_key = section.rpartition(b".")
    return section, forced_key


def _parse_value(written: bytes) -> bytes:
    """A value with its quotes and escapes undone, up to any NUL."""
    # This comes first, since blanks before a closing quote count.
    trimmed = written.replace(b"\r\n", b"\n").rstrip(_BLANKS)
    value = _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), _LEADING_BLANKS.sub(b"", trimmed))
    return value.partition(b"\0")[0]
