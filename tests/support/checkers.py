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
