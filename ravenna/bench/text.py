"""Made-up source code, and changes to it. The same seed gives the same text. Pure."""

import random
from functools import cache
from itertools import accumulate

from ravenna.bench.deltas import Splice

_CHANGED_LINES_MAX = 6
_SYLLABLES = "re con de in pro ex ter ver al ent or ing ser quest load path text key form set app er".split()  # noqa: SIM905
_LINE_SHAPES = (
    "",
    "",
    "def {0}_{1}(self, {2}, {3}=None):",
    '    """Return the {0} of a {1}, if it has {2}."""',
    "    # The {0} is {1} before the {2} {3}.",
    "    if {0} is not None:",
    "    for {0} in self.{1}:",
    "        {0} = self.{1}({2})",
    "        self.{0} = {0}",
    "        return {0}.{1}",
    "    assert {0}.{1} == {2}",
)
_WORDS_PER_FILE = 400


@cache
def _vocabulary() -> tuple[list[str], list[float]]:
    """Words, and their cumulative weights. As in any language, a few are far commoner than the rest."""
    randomness = random.Random("words")
    words = ["".join(randomness.choices(_SYLLABLES, k=randomness.randint(2, 3))) for _ in range(3000)]
    return words, list(accumulate(1 / rank for rank in range(1, len(words) + 1)))


def words(randomness: random.Random, count: int) -> list[str]:
    """Pick so many made-up words, with repeats."""
    vocabulary, weights = _vocabulary()
    return randomness.choices(vocabulary, cum_weights=weights, k=count)


def source_file(randomness: random.Random, size_bytes: int) -> bytes:
    """Make up whole lines, of at least this size. They deflate to about a third, as real code does."""
    own_words = words(randomness, _WORDS_PER_FILE)
    content = bytearray()
    while len(content) < size_bytes:
        line = randomness.choice(_LINE_SHAPES).format(*randomness.choices(own_words, k=4))
        content += f"{line}\n".encode()
    return bytes(content)


@cache
def _new_lines() -> list[bytes]:
    """A stock of lines for edits to take from, which is quicker than making them up each time."""
    return source_file(random.Random("new lines"), 100_000).splitlines(keepends=True)


def replace_lines(randomness: random.Random, content: bytes) -> Splice:
    """Choose an edit that replaces a few neighbouring lines by as many, so that no file keeps growing."""
    start = content.rfind(b"\n", 0, int(randomness.random() * len(content))) + 1
    wanted = 1 + int(randomness.random() * _CHANGED_LINES_MAX)
    end = start
    count = 0
    while count < wanted and end < len(content):
        newline = content.find(b"\n", end)
        end = len(content) if newline < 0 else newline + 1
        count += 1

    # The first line is unique, so that no edit makes an object that the server has already.
    unique = b"    checksum = 0x%012x\n" % randomness.getrandbits(48)
    lines = _new_lines()
    first = int(randomness.random() * (len(lines) - count))
    return start, end, unique + b"".join(lines[first : first + count - 1])
