"""The C-style quotes in which Git writes a path that holds odd bytes. Pure."""

import re

_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_LETTERS = dict(zip(b'abfnrtv"\\', b'\a\b\f\n\r\t\v"\\', strict=True))
_NEEDS_ESCAPE = re.compile(rb'[\0-\x1f"\\]')


def quote(text: bytes) -> bytes:
    """Put text in quotes."""
    return b'"%s"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], text)


def split_quoted(line: bytes) -> tuple[bytes, bytes] | None:
    """The quoted text with which a line starts, and the rest of the line. None if there is no such text."""
    match = _QUOTED.match(line)
    if not match:
        return None
    return _ESCAPE.sub(_unescape, match[1]), line[match.end() :]


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8) if code.isdigit() else _LETTERS[code[0]]])
