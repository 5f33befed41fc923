"""Damage a cached file as a failing disk would."""

from contextlib import suppress

from tests.support.large_file import flip


def flip_a_bit(paths, rng):
    """Flip one bit of one of these files, and keep its size, inode and time. Returns whether it did."""
    if not paths:
        return False
    path = rng.choice(sorted(paths))
    with suppress(FileNotFoundError):
        size_bytes = path.stat().st_size
        if size_bytes:
            flip(path, rng.randrange(size_bytes), 1 << rng.randrange(8))
            return True
    return False
