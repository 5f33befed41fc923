"""Parse one file's patch into numbered lines, and find the part of each line that has changed. Pure."""

import re
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Literal

Kind = Literal["context", "added", "removed"]

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_KINDS: dict[str, Kind] = {" ": "context", "+": "added", "-": "removed"}
_WORD = re.compile(r"\w+|.", re.DOTALL)
_COMPARED_LINE_CHARS_MAX = 1000


@dataclass(slots=True)
class Line:
    """One line of a hunk. Its number is zero on the side that lacks it."""

    kind: Kind
    old_number: int
    new_number: int
    text: str  # without its ending
    ends_in_crlf: bool = False
    lacks_newline: bool = False
    changed: range = range(0)  # the characters in which it differs from its counterpart
    ending_changed: bool = False  # Its counterpart ends in LF, and it in CRLF.
    html: str = ""  # the text as safe HTML, once it has been coloured


@dataclass(slots=True)
class Hunk:
    """A stretch of changed lines, with some context around them."""

    header: str
    lines: list[Line] = field(default_factory=list)


def parse_patch(patch: str) -> list[Hunk]:
    """Return the hunks of what `git diff` prints for one file, which may have been cut after any line."""
    hunks: list[Hunk] = []
    hunk = None
    old_number = new_number = 0
    for row in patch.split("\n"):  # `splitlines` would also split at a form feed, or at a lone CR.
        if header := _HUNK_HEADER.match(row):
            old_number, new_number = int(header[1]), int(header[2])
            hunk = Hunk(row.removesuffix("\r"))
            hunks.append(hunk)
        elif row.startswith("diff "):  # A change of type has two patches, each with its own head.
            hunk = None
        elif hunk and row.startswith("\\") and hunk.lines:
            _note_missing_newline(hunk.lines[-1])
        elif hunk and (kind := _KINDS.get(row[:1])):
            line = Line(
                kind,
                old_number=0 if kind == "added" else old_number,
                new_number=0 if kind == "removed" else new_number,
                text=row[1:].removesuffix("\r"),
                ends_in_crlf=row.endswith("\r"),
            )
            hunk.lines.append(line)
            old_number += kind != "added"
            new_number += kind != "removed"
    return hunks


def _note_missing_newline(line: Line) -> None:
    line.lacks_newline = True
    if line.ends_in_crlf:  # With no LF after it, the CR is part of the text.
        line.ends_in_crlf = False
        line.text += "\r"


def slice_hunks(hunks: list[Hunk], start: int, stop: int) -> list[Hunk]:
    """Return the lines from `start` to `stop`, counted through all hunks, each under its hunk's header."""
    sliced = []
    for hunk in hunks:
        lines = hunk.lines[max(start, 0) : max(stop, 0)]
        if lines:
            sliced.append(Hunk(hunk.header, lines))
        start -= len(hunk.lines)
        stop -= len(hunk.lines)
    return sliced


def mark_changes(hunk: Hunk) -> None:
    """Note what differs within lines, wherever some lines are replaced by as many others."""
    runs = [list(run) for _, run in groupby(hunk.lines, key=lambda line: line.kind)]
    for removed, added in pairwise(runs):
        if removed[0].kind != "removed" or added[0].kind != "added" or len(removed) != len(added):
            continue
        for old, new in zip(removed, added, strict=True):
            old.changed, new.changed = changed_parts(old.text, new.text)
            old.ending_changed = old.ends_in_crlf and not new.ends_in_crlf
            new.ending_changed = new.ends_in_crlf and not old.ends_in_crlf


def changed_parts(old: str, new: str) -> tuple[range, range]:
    """Return what is left of each line without the words with which both start and end.

    Both are empty for lines that have nothing but spaces in common, since to mark everything says nothing.
    """
    if max(len(old), len(new)) > _COMPARED_LINE_CHARS_MAX:
        return range(0), range(0)
    start = _common_chars(_WORD.findall(old), _WORD.findall(new))
    end = _common_chars(_WORD.findall(old[start:])[::-1], _WORD.findall(new[start:])[::-1])
    if not (old[:start] + old[len(old) - end :]).strip():
        return range(0), range(0)
    return range(start, len(old) - end), range(start, len(new) - end)


def _common_chars(first: list[str], second: list[str]) -> int:
    """Return the length of the words with which both lists start."""
    chars = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        chars += len(one)
    return chars
