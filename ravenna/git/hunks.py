"""Apply the hunks of a patch to a file's content, as `git apply` does with its default settings. Pure.

All the old lines of a hunk must match exactly. Its line numbers only say where to start looking.
"""

import io
import string
import zlib
from base64 import b85decode
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ravenna.errors import show
from ravenna.git.entries import BadEntry, apply_delta, delta_sizes
from ravenna.git.replacing import Mismatch, describe_nearest
from ravenna.units import size_text

LINES_MAX = 1_000_000  # of a patch, and of a file that is patched

# The first letter of a line of base 85 says how many bytes the line holds, from 1.
_LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
# In bulk, so many lines cost as much as one step of a search.
_COMPARED_LINES_PER_STEP = 8
_MOVED_LINES_PER_STEP = 256


class Hunk(NamedTuple):
    """One stretch of lines, before and after. Both lists include the context, and lines keep their ends."""

    header: bytes
    old_start: int  # from 1
    new_start: int
    old_lines: list[bytes]
    new_lines: list[bytes]
    ends_in_context: bool

    @property
    def must_start_file(self) -> bool:
        """Whether it fits only at the start of a file."""
        return self.old_start <= 1

    @property
    def must_end_file(self) -> bool:
        """Whether it fits only at the end of a file: anywhere else, diff would have put context after it."""
        return not self.ends_in_context


class BinaryHunk(NamedTuple):
    """A file's new content, or a delta to it, deflated and in base 85."""

    is_delta: bool
    size_bytes: int  # once it is inflated
    lines: list[bytes]


def split_lines(content: bytes) -> list[bytes]:
    """Split content after each LF. Unlike for `splitlines`, a CR alone ends no line."""
    return io.BytesIO(content).readlines()


def apply_hunks(content: bytes, hunks: Sequence[Hunk], spend: Callable[[int], None]) -> bytes:
    """Return the patched content. Raises `Mismatch`.

    `spend` is told of the work, in steps of about one line, and may raise to end it.
    """
    line_count = content.count(b"\n")
    if line_count > LINES_MAX:
        raise Mismatch(f"has over the limit of {LINES_MAX} lines for a patch; replace text in it instead")
    spend(line_count)
    lines = split_lines(content)
    # Here None stands for a line that a hunk has written, since no later hunk may match that.
    unpatched: list[bytes | None] = list(lines)
    for number, hunk in enumerate(hunks, 1):
        start = _find(hunk, unpatched, spend)
        if start is None:
            cause = _why_not(hunk, content)
            raise Mismatch(f"does not take hunk {number} of the patch ({show(hunk.header)}): {cause}")
        spend((len(lines) - start) // _MOVED_LINES_PER_STEP)
        end = start + len(hunk.old_lines)
        lines[start:end] = hunk.new_lines
        unpatched[start:end] = [None] * len(hunk.new_lines)
    return b"".join(lines)


def _find(hunk: Hunk, lines: list[bytes | None], spend: Callable[[int], None]) -> int | None:
    """Return the index of the line at which a hunk fits, or None."""
    wanted = hunk.old_lines
    last_start = len(lines) - len(wanted)
    for start in _places(hunk, last_start):
        spend(1 + len(wanted) // _COMPARED_LINES_PER_STEP)
        found = lines[start : start + len(wanted)]
        if found == wanted:
            return start
        if start == last_start and hunk.ends_in_context and _differ_in_last_newline(found, wanted):
            return start
    return None


def _places(hunk: Hunk, last_start: int) -> Iterator[int]:
    """Yield where a hunk may start: the nearest to its line number first, and of two the later."""
    if last_start < 0:
        return
    if hunk.must_start_file:
        if last_start == 0 or not hunk.must_end_file:
            yield 0
    elif hunk.must_end_file:
        yield last_start
    else:
        # The new number allows for what the hunks before have added and removed.
        stated = min(max(hunk.new_start - 1, 0), last_start)
        yield stated
        for distance in range(1, max(stated, last_start - stated) + 1):
            if stated + distance <= last_start:
                yield stated + distance
            if distance <= stated:
                yield stated - distance


def _differ_in_last_newline(found: list[bytes | None], wanted: list[bytes]) -> bool:
    """Whether the file has a last line end that the hunk's context lacks. Git overlooks that."""
    return found[-1] in (wanted[-1] + b"\n", wanted[-1] + b"\r\n") and found[:-1] == wanted[:-1]


def _why_not(hunk: Hunk, content: bytes) -> str:
    old_text = b"".join(hunk.old_lines)
    at = (b"\n" + content).find(b"\n" + old_text)
    if at < 0:
        return f"its old lines are not in the file; {describe_nearest(content, old_text)}"
    if hunk.must_start_file and not content.startswith(old_text):
        line = content.count(b"\n", 0, at) + 1
        return f"a hunk for line 1 must match at the start of the file, and its old lines are at line {line}"
    if hunk.must_end_file and not (
        content == old_text if hunk.must_start_file else content.endswith(old_text)
    ):
        return "a hunk with no context after it must match at the end of the file; add a line of context"
    if old_text and not old_text.endswith(b"\n") and not content.endswith(old_text):
        return "it says that the file ends with no newline there, and the file goes on"
    return "its old lines overlap those of an earlier hunk"


def apply_binary_hunk(content: bytes, hunk: BinaryHunk, bytes_max: int) -> bytes:
    """Return the patched content, which may have at most `bytes_max`. Raises `Mismatch`."""
    too_large = Mismatch(f"would be over the limit of {size_text(bytes_max)} for a binary patch")
    if hunk.size_bytes > bytes_max:
        raise too_large
    try:
        deflated = b"".join(b85decode(line[1:-1])[: _LINE_LENGTHS.index(line[0]) + 1] for line in hunk.lines)
        data = zlib.decompressobj().decompress(deflated, hunk.size_bytes + 1)
        if len(data) != hunk.size_bytes:
            raise ValueError("wrong size")
        if not hunk.is_delta:
            return data
        if delta_sizes(data)[1] > bytes_max:
            raise too_large
        return apply_delta(content, data)
    except (ValueError, zlib.error, BadEntry):
        raise Mismatch("has a binary patch that is corrupt") from None
