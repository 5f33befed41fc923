"""Compare the compiled pack checker with the Python one."""

import importlib.util
import shutil
import tempfile
from typing import NamedTuple

from ravenna.git.hashes import SHA1, ObjectFormat
from ravenna.git.unpack import ReadBudget
from ravenna.limits import Limits
from ravenna.packs.check.checker import PackContents, check_in_python
from ravenna.packs.ranks import RankedObject

LIMITS = Limits()


class Case(NamedTuple):
    """Everything that a checker is given."""

    pack: bytes
    stored: dict[bytes, RankedObject]
    format: ObjectFormat = SHA1
    budget: ReadBudget = ReadBudget(2048, 16 * 2**20)

    def given_to(self, accept):
        """Call a compiled checker's `accept` on this case."""
        return accept(self.pack, self.format.oid_bytes, self.stored.get, *self.budget)


def compare(accept, case):
    """Return what the compiled checker found, or None if it left the pack to Python.

    If it accepted the pack, Python must accept it too and find the same.
    """
    accepted = case.given_to(accept)
    if accepted is None:
        return None
    found = PackContents(*accepted)
    assert found == check_in_python(case.pack, case.format, LIMITS, case.budget, case.stored.get)
    return found


def load_copy(path):
    """Load a separate instance of the extension at `path`, not yet linked to zlib and OpenSSL."""
    with tempfile.TemporaryDirectory() as directory:
        spec = importlib.util.spec_from_file_location("_checker", shutil.copy(path, directory))
        return importlib.util.module_from_spec(spec)
