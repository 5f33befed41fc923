"""The fixtures of these tests."""

from tests.support.opening import connect, runtime  # noqa: F401 (fixtures)
