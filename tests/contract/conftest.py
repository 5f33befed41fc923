"""The local stores are held to their contracts on a real disk."""

from tests.support.disk import tmp_path  # noqa: F401 (fixture)
