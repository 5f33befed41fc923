"""Show text as lines of HTML, with nothing in it hidden. Pure."""

import html
import re

# Control characters, those that have no width or reorder the text around them, and bytes that were not UTF-8.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # what the error handler "surrogateescape" makes of 0x80 to 0xff
# HTML's parser would drop a NUL and make a newline of a CR, and UTF-8 has no surrogates.
_UNWRITABLE = re.compile("[\x00\r\ud800-\udfff]")
# A mark is a hundred times the size of its character, so a text that is full of them gets a plainer sign.
_MARKS_MAX = 1000


def split_lines(text: str) -> list[str]:
    """Split text as Git counts lines, at newlines alone, and drop each line's LF or CRLF."""
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return [line.removesuffix("\r") for line in lines]


def without_excess_marks(text: str) -> str:
    """Put the replacement character for hidden characters, if there are too many to mark each."""
    replaced, count = _HIDDEN.subn("\ufffd", text.replace("\r\n", "\n"))
    return replaced if count > _MARKS_MAX else text


def escape_line(text: str) -> str:
    """Return a line, or a part of one, as HTML. A character that would not be seen gets a visible mark."""
    return _HIDDEN.sub(_mark, html.escape(text, quote=False))


def plain_lines(text: str) -> list[str]:
    """Return the HTML of each line of a text, with no colours."""
    return [escape_line(line) for line in split_lines(without_excess_marks(text))]


def _mark(found: re.Match[str]) -> str:
    """The style sheet shows the label. The character itself stays inside, so that a copy has it."""
    code = ord(found[0])
    label = f"\\x{code & 0xFF:02x}" if code in _ESCAPED_BYTES else f"U+{code:04X}"
    kept = _UNWRITABLE.sub("", found[0])
    return f'<span class="hidden-character" data-label="{label}">{kept}</span>'
