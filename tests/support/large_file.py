"""A large file, and ways to damage its stored copies."""

import hashlib
import os
import random

from ravenna.git.lfs import Pointer
from ravenna.units import MIB
from tests.support import packs

CONTENT = random.Random(1).randbytes(9 * MIB)
SIZE = len(CONTENT)
DAMAGED_AT = 5 * MIB
HEADER = packs.header(packs.TYPES["blob"], SIZE)
POINTER = Pointer(hashlib.sha256(CONTENT).hexdigest(), SIZE)


def flipped(data, at, bit=1):
    """Return `data` with some bits of one byte inverted."""
    return data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]


def flip(path, at, bit=1):
    """Damage one byte of a file as a disk does it, with no change to the file's time."""
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), flipped(os.pread(file.fileno(), 1, at), 0, bit), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
