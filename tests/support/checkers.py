"""Run a test with either pack checker."""

from pathlib import Path

import pytest

# Runs a test that uses the fixture `site` or `checker` once with each checker.
with_each_checker = pytest.mark.parametrize("checker", ["compiled", "python"])

# For each checker, the environment in which a real server or command uses it.
CHECKER_ENV = {
    "compiled": {},
    "python": {"PYTHONPATH": str(Path(__file__).with_name("no_compiled_checker"))},
}

# With these limits the smallest pack is checked in a thread, or from a file.
PLACES = {
    "loop": {},
    "thread": {"inline_objects_max": 0},
    "file": {"inline_pack_bytes_max": 0, "memory_pack_bytes_max": 0},
}
