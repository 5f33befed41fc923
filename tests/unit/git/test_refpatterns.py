"""Parsing the patterns for refs that people type."""

import pytest

from ravenna.git import refpatterns


@pytest.mark.parametrize(
    ("typed", "patterns"),
    [
        ("refs/heads/a,refs/heads/b", [b"refs/heads/a", b"refs/heads/b"]),
        ("a, refs/tags/*", [b"refs/heads/a", b"refs/tags/*"]),
        ("refs/heads/a,b", [b"refs/heads/a,b"]),
        ("a\\x2cb", [b"refs/heads/a,b"]),
        ("refs/heads/heads/a", [b"refs/heads/heads/a"]),
    ],
)
def test_commas_part_patterns_except_within_a_full_name(typed, patterns):
    assert refpatterns.parse_grants([typed], 64) == patterns
