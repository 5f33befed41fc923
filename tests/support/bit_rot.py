"""Damage a cached file as a failing disk would."""

import os
from contextlib import suppress


def flip_a_bit(paths, rng):
    """Flip one bit of one of these files, and keep its size, inode and time. Returns whether it did."""
    if not paths:
        return False
    with suppress(FileNotFoundError), rng.choice(sorted(paths)).open("r+b", buffering=0) as file:
        before = os.fstat(file.fileno())
        if before.st_size:
            offset = rng.randrange(before.st_size)
            [byte] = os.pread(file.fileno(), 1, offset)
            os.pwrite(file.fileno(), bytes([byte ^ 1 << rng.randrange(8)]), offset)
            os.utime(file.fileno(), ns=(before.st_atime_ns, before.st_mtime_ns))
            return True
    return False
