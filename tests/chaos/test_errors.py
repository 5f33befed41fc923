"""Which errors the chaos test lets a fault explain."""

import pytest

from tests.chaos.errors import (
    CUT_SHORT,
    DISCONNECTED,
    FLIP,
    KILL,
    OVERLOAD,
    PAUSE,
    ClientError,
    Fault,
    explains,
)


@pytest.mark.parametrize(
    ("fault", "operation", "code", "expected"),
    [
        ((KILL, "frontend", "ours"), "push", DISCONNECTED, True),
        ((KILL, "frontend", "other"), "push", DISCONNECTED, False),
        ((KILL, "frontend", "other"), "push", "unavailable", False),
        ((PAUSE, "frontend", "ours"), "push", DISCONNECTED, False),
        ((KILL, "replica", "other"), "clone", CUT_SHORT, True),
        ((KILL, "replica", "other"), "clone", DISCONNECTED, False),
        ((KILL, "replica", "other"), "clone", "data_loss", False),
        ((KILL, "compactor", "other"), "collect", "unknown", True),
        ((KILL, "compactor", "other"), "push", "unavailable", False),
        ((PAUSE, "etcd", ""), "land", "unknown", True),
        ((PAUSE, "etcd", ""), "land", "not_found", False),
        ((FLIP, "replica", "other"), "clone", "data_loss", False),
        ((OVERLOAD, "", ""), "fork", "deadline_exceeded", True),
        ((OVERLOAD, "", ""), "fork", "internal", False),
    ],
)
def test_a_fault_explains_only_what_its_victim_takes_part_in(fault, operation, code, expected):
    assert explains(Fault(*fault, 10, 20), ClientError(operation, code, "ours", 12, 13)) == expected


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(1, 9, False), (1, 11, True), (22, 23, True), (26, 27, False)]
)
def test_a_fault_explains_only_errors_of_its_time(start, end, expected):
    error = ClientError("push", "unavailable", "ours", start, end)
    assert explains(Fault(KILL, "refcas", "other", 10, 20), error) == expected
