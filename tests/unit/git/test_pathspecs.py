"""Where a pathspec can match, as the size of a diff needs it."""

import pytest

from ravenna.git.pathspecs import parse_pathspec, roots_of


@pytest.mark.parametrize(
    ("paths", "roots"),
    [
        ([], [()]),
        ([":!a"], [()]),
        (["a/b/*.c", "a/b/c", "d", ":!e"], [(b"a", b"b"), (b"d",)]),
        (["a/b", ":(icase)c/d"], [()]),
        ([":(literal)a/*"], [(b"a", b"*")]),
    ],
)
def test_the_size_of_a_diff_is_measured_wherever_it_can_match(paths, roots):
    assert roots_of([parse_pathspec(path) for path in paths]) == roots
