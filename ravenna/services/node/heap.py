"""Keep a long-running process's memory from creeping up."""

import ctypes

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """Make all threads allocate from one heap. Call this before any thread starts.

    glibc gives each thread a heap of its own, and each grows to the largest pack that its thread has handled.
    The threads take turns at the interpreter anyway, so sharing one does not slow them.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # Not every C library has it.
    if mallopt:
        mallopt(_M_ARENA_MAX, 1)
