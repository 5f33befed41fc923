"""Finds the servers that `make servers` installs."""

import shutil
from pathlib import Path

_BIN = Path(__file__).resolve().parents[2] / ".servers" / "bin"


def program(name):
    found = shutil.which(name, path=_BIN) or shutil.which(name)
    assert found, f"{name} is not installed: run `make servers`"
    return found
