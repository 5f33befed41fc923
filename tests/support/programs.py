"""Finds the programs that `make servers` installs."""

import shutil
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / ".servers" / "bin"


def program(name):
    """Return the path of a program, preferring the copy that `make servers` installed."""
    found = shutil.which(name, path=BIN) or shutil.which(name)
    assert found, f"{name} is not installed: run `make servers`"
    return found
