"""Directories on a real file system, for when pytest's own are in memory: see `pytest_configure`."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def directory_on_disk():
    """A new directory among the system's temporary files, which is removed when the block ends."""
    with tempfile.TemporaryDirectory(prefix="ravenna-test-", ignore_cleanup_errors=True) as directory:
        yield Path(directory).resolve()


@pytest.fixture
def tmp_path():
    """Pytest's fixture of this name, but on the disk. A conftest.py imports this to replace it."""
    with directory_on_disk() as directory:
        yield directory
