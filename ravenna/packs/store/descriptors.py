"""Read small parts of files on the event loop, where that cannot block."""

import os
import weakref

# With this flag Linux reads only what is in its page cache. Other systems lack it.
_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)


class OpenFile:
    """A file that stays open for as long as anything refers to it. Opening it blocks."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)

    def read(self, start: int, length: int) -> bytes:
        """Read a range, or less at the end of the file. Blocks."""
        return os.pread(self.descriptor, length, start)

    def peek(self, start: int, length: int) -> bytes:
        """As much of the start of a range as can be read with no wait, which may be nothing."""
        if not _NO_WAIT:
            return b""
        buffer = bytearray(length)
        try:
            count = os.preadv(self.descriptor, [buffer], start, _NO_WAIT)
        except OSError:  # It would have to wait, or the file system cannot tell.
            return b""
        return bytes(buffer if count == length else buffer[:count])
