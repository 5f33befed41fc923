"""The checker of histories that the chaos test rests on."""

import pytest

from tests.chaos.history import FAILED, OK, UNKNOWN, Operation, problems


def write(start, end, outcome=OK, **changes):
    read, written = ({ref: pair[side] for ref, pair in changes.items()} for side in (0, 1))
    return Operation(start, end, outcome, read, written)


def read(start, end, **refs):
    return Operation(start, end, OK, refs)


@pytest.mark.parametrize(
    ("history", "last", "problem"),
    [
        ([write(1, 4, a=(0, 1)), read(2, 3, a=0), read(2.5, 3.5, a=1)], (1, 0), None),
        ([write(1, 2, UNKNOWN, a=(0, 1)), read(3, 4, a=0), read(5, 6, a=1)], (1, 0), None),
        ([write(1, 2, UNKNOWN, a=(0, 1)), write(3, 4, a=(0, 2))], (2, 0), None),
        ([write(1, 2, a=(0, 1)), read(3, 4, a=0)], (1, 0), "no order fits"),  # a stale read
        ([write(1, 9, a=(0, 1)), read(2, 3, a=1), read(4, 5, a=0)], (1, 0), "no order fits"),
        ([write(1, 9, a=(0, 1), b=(0, 1)), read(2, 3, a=1, b=0)], (1, 1), "no order fits"),
        ([read(1, 2, a=1), write(3, 4, a=(0, 1))], (1, 0), "no order fits"),
        ([write(1, 2, a=(0, 1))], (0, 0), "lost write"),
        ([write(1, 3, a=(0, 1)), write(2, 4, a=(0, 2))], (2, 0), "lost write"),
        ([write(1, 2, FAILED, a=(0, 1))], (1, 0), "was refused"),
        ([write(1, 2, UNKNOWN, a=(0, 1), b=(0, 1))], (1, 0), "only in part"),
        ([write(1, 2, UNKNOWN, a=(0, 1)), read(3, 4, a=1)], (0, 0), "where it never was"),
    ],
)
def test_the_checker_tells_sound_histories_from_others(history, last, problem):
    found = problems(history, {"a": 0, "b": 0}, dict(zip("ab", last, strict=True)))
    assert [problem in text for text in found] == [True] * bool(problem)
