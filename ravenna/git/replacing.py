"""Replace text that occurs exactly once in a file, and say what is nearest to text that does not. Pure."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from ravenna.errors import show
from ravenna.units import KIB, MIB

_COUNTED_MATCHES_MAX = 1000
_COMPARED_BYTES_MAX = 64 * MIB  # in counting the matches of a long text
_LISTED_LINES_MAX = 10
_SHOWN_BYTES_MAX = 1 * KIB
_SEARCHED_LINES_MAX = 500_000  # for the nearest text
# The nearest text is where most of these short samples of the wanted text are found.
_SAMPLES_MAX = 64
_SAMPLE_BYTES = 4
_SAMPLE_MATCHES_MAX = 200


class Mismatch(Exception):
    """An edit does not fit a file's content. The message follows the file's path."""


def replace_once(content: bytes, old: bytes, new: bytes) -> bytes:
    """Return the content with `new` in the place of `old`. Raises `Mismatch` unless that occurs once."""
    count_max = max(2, min(_COUNTED_MATCHES_MAX, _COMPARED_BYTES_MAX // len(old)))
    offsets = _offsets_of(old, content, count_max)
    if len(offsets) == 1:
        return b"".join((content[: offsets[0]], new, content[offsets[0] + len(old) :]))
    if not offsets:
        raise Mismatch(
            f"has 0 matches of the old text, which must occur exactly once; {describe_nearest(content, old)}"
        )
    count = f"at least {count_max}" if len(offsets) == count_max else len(offsets)
    lines = [str(content.count(b"\n", 0, offset) + 1) for offset in offsets[:_LISTED_LINES_MAX]]
    more = " and later" if len(offsets) > len(lines) else ""
    raise Mismatch(
        f"has {count} matches of the old text, at lines {', '.join(lines)}{more}; "
        "it must occur exactly once, so include more of the text around it"
    )


def describe_nearest(content: bytes, wanted: bytes) -> str:
    """Say which lines of the content are most like a text that is not in it, and how they differ."""
    lines = content.split(b"\n", _SEARCHED_LINES_MAX)
    # With no whitespace, a text is found however it is indented or wrapped.
    squeezed_lines = [_squeezed(line) for line in lines]
    line_ends = list(accumulate(map(len, squeezed_lines)))
    squeezed = b"".join(squeezed_lines)
    squeezed_wanted = _squeezed(wanted)

    difference = ""
    unix_content = content.replace(b"\r\n", b"\n")
    unix_wanted = wanted.replace(b"\r\n", b"\n")
    line_count = wanted.removesuffix(b"\n").count(b"\n") + 1
    if unix_wanted in unix_content:
        first = unix_content.count(b"\n", 0, unix_content.find(unix_wanted))
        last = first + line_count - 1
        has_crlf = any(line.endswith(b"\r") for line in lines[first : last + 1])
        difference = f", which differs only in its line ends (the file has {'CRLF' if has_crlf else 'LF'})"
    elif squeezed_wanted and squeezed_wanted in squeezed:
        at = squeezed.find(squeezed_wanted)
        first = bisect_right(line_ends, at)
        last = bisect_right(line_ends, at + len(squeezed_wanted) - 1)
        difference = ", which differs only in whitespace"
    else:
        likeliest = _likeliest_line(squeezed, line_ends, wanted)
        if likeliest is None:
            return "nothing in the file is like it"
        first, last = likeliest, likeliest + line_count - 1
    text = show(b"\n".join(lines[first : last + 1]), _SHOWN_BYTES_MAX)
    return f"the nearest is at line {first + 1}{difference}: '{text}'"


def _likeliest_line(squeezed: bytes, line_ends: list[int], wanted: bytes) -> int | None:
    """Return the index of the line at which a text like `wanted` starts. Rare samples count for more."""
    wanted_lines = [_squeezed(line) for line in wanted[:_SHOWN_BYTES_MAX].split(b"\n")]
    samples = [
        (index, line[at : at + _SAMPLE_BYTES])
        for index, line in enumerate(wanted_lines)
        for at in range(max(len(line) - _SAMPLE_BYTES + 1, 1))
        if line
    ]
    votes: defaultdict[int, float] = defaultdict(float)
    for index, sample in samples[:: len(samples) // _SAMPLES_MAX + 1]:
        offsets = _offsets_of(sample, squeezed, _SAMPLE_MATCHES_MAX)
        for line in {bisect_right(line_ends, offset) for offset in offsets}:
            votes[max(line - index, 0)] += len(offsets) ** -0.5
    return max(sorted(votes), key=votes.__getitem__, default=None)


def _offsets_of(text: bytes, content: bytes, count_max: int) -> list[int]:
    """Return where the first matches of a text start. They may overlap."""
    offsets: list[int] = []
    at = content.find(text)
    while at >= 0 and len(offsets) < count_max:
        offsets.append(at)
        at = content.find(text, at + 1)
    return offsets


def _squeezed(text: bytes) -> bytes:
    return text.translate(None, b" \t\r\n\f\v")
