"""Find the stretches of lines that both sides of a merge have changed, and describe them. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.replica.land.git_runner import LineChange


class Versions(NamedTuple):
    """A file's content in the three trees of a merge. None where a tree has no such file."""

    base: bytes | None
    ours: bytes | None
    theirs: bytes | None


class Hunk(NamedTuple):
    """One conflicting stretch. Each field has the base's value, then ours, then theirs."""

    starts: tuple[int, ...]  # from 0
    texts: tuple[bytes, ...]


def conflicting_hunks(
    versions: Versions, our_changes: Sequence[LineChange], their_changes: Sequence[LineChange]
) -> list[Hunk]:
    """Return the hunks that conflict, given how each side differs from the base.

    As in git, changes conflict if they overlap or touch. If one side has deleted the file, each change of the
    other side is a hunk.
    """
    base, ours, theirs = (_lines_of(content or b"") for content in versions)
    sides = (ours, theirs)
    changes = (our_changes if ours else (), their_changes if theirs else ())
    if versions.base is None:
        return _hunks_with_no_base(ours, theirs) if ours != theirs else []

    hunks = []
    growth = [0, 0]  # how many lines each side has gained before the stretch
    for start, end, members in _stretches(changes):
        starts = [start]
        texts = [b"".join(base[start:end])]
        for side, lines in enumerate(sides):
            side_start = start + growth[side]
            growth[side] += sum(change.growth for its_side, change in members if its_side == side)
            starts.append(side_start if lines else 0)
            texts.append(b"".join(lines[side_start : end + growth[side]]))
        is_contested = len({side for side, _ in members}) == 2 and texts[1] != texts[2]
        if is_contested or not ours or not theirs:
            hunks.append(Hunk(tuple(starts), tuple(texts)))
    return hunks


def describe_hunk(hunk: Hunk, side_bytes_max: int) -> tuple[FileConflict.Hunk, bool]:
    """Describe a hunk for the API, and tell whether any of its text was left out."""
    kept = [_start_of(text, side_bytes_max) for text in hunk.texts]
    base, ours, theirs = texts = [text.decode(errors="replace") for text in kept]
    base_line, ours_line, theirs_line = (start + 1 for start in hunk.starts)
    described = FileConflict.Hunk(
        base_line=base_line,
        ours_line=ours_line,
        theirs_line=theirs_line,
        base=base,
        ours=ours,
        theirs=theirs,
        lossy=[text.encode() for text in texts] != kept,
    )
    return described, tuple(kept) != hunk.texts


def _stretches(
    changes: Sequence[Sequence[LineChange]],
) -> list[tuple[int, int, list[tuple[int, LineChange]]]]:
    """Group the changes that overlap or touch. Gives each group's range in the base, and (side, change)."""
    tagged = [(side, change) for side, its_changes in enumerate(changes) for change in its_changes]
    stretches: list[tuple[int, int, list[tuple[int, LineChange]]]] = []
    for side, change in sorted(tagged, key=lambda item: item[1]):
        if stretches and change.start <= stretches[-1][1]:
            start, end, members = stretches[-1]
            members.append((side, change))
            stretches[-1] = (start, max(end, change.end), members)
        else:
            stretches.append((change.start, change.end, [(side, change)]))
    return stretches


def _hunks_with_no_base(ours: list[bytes], theirs: list[bytes]) -> list[Hunk]:
    """Return one hunk, of all but the lines with which both sides start and end."""
    start = _common_length(ours, theirs)
    common_end = _common_length(ours[start:][::-1], theirs[start:][::-1])
    texts = (b"".join(lines[start : len(lines) - common_end]) for lines in (ours, theirs))
    return [Hunk((0, start, start), (b"", *texts))]


def _common_length(first: list[bytes], second: list[bytes]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _lines_of(content: bytes) -> list[bytes]:
    """Split as git does: only a line feed ends a line."""
    *whole, rest = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def _start_of(text: bytes, bytes_max: int) -> bytes:
    """Shorten a text to whole lines, or else to whole characters."""
    if len(text) <= bytes_max:
        return text
    end = text.rfind(b"\n", 0, bytes_max) + 1
    if not end:
        end = bytes_max
        while end > max(bytes_max - 3, 0) and text[end] & 0xC0 == 0x80:  # It continues a UTF-8 character.
            end -= 1
    return text[:end]
