"""Cutting lines out of a stream, wherever its chunks and its pages end."""

import io
import random

from ravenna.replica.api.read.lines import LineScanner, Position, parse_range


def scan(content, wanted, bytes_max, start, rng):
    scanner = LineScanner(wanted, bytes_max, start)
    offset = start.offset_bytes
    while offset < len(content):
        size = rng.randint(1, 9)
        scanner.feed(content[offset : offset + size])
        offset += size
    return scanner


def test_the_pages_of_a_range_join_to_exactly_its_lines():
    rng = random.Random(1)
    for _ in range(3000):
        content = b"".join(
            rng.choices([b"\n", b"\n", b"a", b"\r", "€".encode(), b"\x80"], k=rng.randrange(25))
        )
        lines = io.BytesIO(content).readlines()
        first = rng.randint(1, 8)
        last = rng.choice([0, first + rng.randrange(5)])
        wanted = parse_range(first, last)
        bytes_max = rng.randint(1, 12)

        scanner = scan(content, wanted, bytes_max, Position(), rng)
        assert scanner.line_count == len(lines)
        pages = [scanner.excerpt()]
        while pages[-1].has_more:
            pages.append(scan(content, wanted, bytes_max, pages[-1].end, rng).excerpt())
            assert pages[-1].content and pages[-1].start == pages[-2].end
        assert b"".join(page.content for page in pages) == b"".join(lines[first - 1 : last or None])
        assert all(len(page.content) <= bytes_max for page in pages)
