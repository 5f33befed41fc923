"""Give the lines of a diff their HTML: coloured as code, with the changed part of each marked.

A hunk may start inside a comment or a string, which a highlighter can only know from the lines before it. So
where the file is at hand, its hunks are highlighted as one *passage*, with the lines that the patch leaves
out filled in. Otherwise each hunk is a passage by itself. The two sides of a passage are highlighted apart.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.services.frontend.console.diffs.patch import Hunk, Line

# In a highlighted line: what stands for one character, or else a tag, or else plain text.
_PIECE = re.compile(r'(<span class="hidden-character"[^>]*>[^<]?</span>|&[#\w]+;)|(<[^>]*>)|([^<&]+)')


class Side(NamedTuple):
    """The lines of a passage as they are before the change, or after it."""

    path: str
    lines: list[Line]

    @property
    def text(self) -> str:
        """The text to highlight. The highlighter drops one CR from each line, which must not be its own."""
        return "".join(f"{line.text}\r\n" for line in self.lines)


def sides_to_highlight(path: str, hunks: Sequence[Hunk], new_lines: Sequence[str] | None) -> list[Side]:
    """Return the texts that hold every line of the hunks. `new_lines` are the file's after the change."""
    passages = [_filled_in(hunks, new_lines)] if new_lines else [hunk.lines for hunk in hunks]
    sides = []
    for passage in passages:
        if any(line.kind == "removed" for line in passage):
            sides.append(Side(path, [line for line in passage if line.kind != "added"]))
        sides.append(Side(path, [line for line in passage if line.kind != "removed"]))
    return sides


def _filled_in(hunks: Sequence[Hunk], new_lines: Sequence[str]) -> list[Line]:
    """Return the lines of the hunks, each hunk after the unchanged lines that lead to it."""
    passage: list[Line] = []
    last_number = 0
    for hunk in hunks:
        numbers = [line.new_number for line in hunk.lines if line.new_number]
        if numbers:
            passage += (Line("context", 0, 0, text) for text in new_lines[last_number : numbers[0] - 1])
            last_number = numbers[-1]
        passage += hunk.lines
    return passage


def apply_colours(sides: Sequence[Side], highlighted: Sequence[Sequence[str]]) -> None:
    """Give each line its HTML, from what the highlighter made of each side."""
    for side, html_lines in zip(sides, highlighted, strict=True):
        for line, html in zip(side.lines, html_lines, strict=True):
            line.html = with_mark(html, line.changed) if line.changed else html


def with_mark(html: str, changed: range) -> str:
    """Put `mark` elements around some characters of a highlighted line, inside its own elements."""
    pieces = []
    position = 0
    for character, tag, text in _PIECE.findall(html):
        if tag:
            pieces.append(tag)
        elif character:
            pieces.append(f"<mark>{character}</mark>" if position in changed else character)
            position += 1
        else:
            start = max(changed.start - position, 0)
            stop = max(changed.stop - position, 0)
            inside = text[start:stop]
            pieces.append(f"{text[:start]}<mark>{inside}</mark>{text[stop:]}" if inside else text)
            position += len(text)
    return "".join(pieces).replace("</mark><mark>", "")
