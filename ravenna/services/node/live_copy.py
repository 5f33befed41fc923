"""Tell a data folder that was copied while its server ran from one whose server was only killed.

A running server keeps a file in its folder, and leaves another in its place when it stops. The file says how
the folder can be recognized, in two ways, since each fails for some folders that are no copies:

- By the file's own inode and time of modification. Some file systems number inodes anew at each mount.
- By the change time (ctime) of the lock file, which no copy can keep. But `chown -R` moves that too.

Each start and each stop touches the lock file, so a copy that is put back later is not recognized either.

A folder that is recognized in neither way is a copy. A snapshot of a volume is recognized, and is as sound as
after a power cut. But a copy that is put back over a killed server's folder may be recognized too, since that
can look just like `chown -R`. So recognition spares a folder only the wait for its checks, and the one check
that reads every LFS record.

All of this blocks.
"""

import fcntl
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from ravenna.blob import folder_of
from ravenna.layout import read_line
from ravenna.services.node.data_folder import LOCK_FILE

MARK_FILE = "running"
DAMAGED_LOG = "the log in the data folder is damaged; see docs/operating.md#a-torn-copy"
_STOPPED_FILE = "stopped"

_MARK = re.compile(r"(?P<file>\d+:\d+:\d+) (?P<lock>\d+)")
_FS_IOC_GETVERSION = 0x80087601  # from Linux's fs.h


def is_copy(folder: Path, blob_url: str) -> bool:
    """Whether the folder is known to be such a copy, and its blobs are files."""
    return bool(folder_of(blob_url)) and _recognizes(folder / MARK_FILE) is False


def may_be_copy(folder: Path) -> bool:
    """Whether the folder has the mark of a running server, as it does after a crash too.

    A failure to look for the mark must not pass for a clean stop, or for the operator's consent.
    """
    with suppress(OSError):
        return MARK_FILE in os.listdir(folder)
    return True


def is_known(folder: Path) -> bool:
    """Whether a server has run in this very folder, and did not stop with damage in it."""
    return any(_recognizes(folder / name) for name in (MARK_FILE, _STOPPED_FILE))


def set_mark(folder: Path) -> None:
    """Mark a folder as that of a running server, and as no copy."""
    with suppress(OSError):  # A full disk must not stop a start.
        _write_mark(folder / MARK_FILE)
        (folder / _STOPPED_FILE).unlink(missing_ok=True)


def clear_mark(folder: Path, is_damaged: bool = False) -> None:
    """Mark a folder as one that can be copied."""
    with suppress(OSError):
        (folder / MARK_FILE).unlink()
        _write_mark(folder / _STOPPED_FILE)
        if is_damaged:
            (folder / _STOPPED_FILE).unlink()


def mark_as_doubtful(folder: Path) -> None:
    """Leave a mark by which a folder may be a copy, and is known neither to be one nor to be the original."""
    with suppress(OSError):
        (folder / MARK_FILE).write_text("")


def _write_mark(path: Path) -> None:
    with suppress(FileNotFoundError):
        os.utime(path.parent / LOCK_FILE)
    with path.open("w") as file:
        # A time that is past, so that no later write has it, and even, so that any file system can store it.
        modified_seconds = int(path.stat().st_mtime) // 2 * 2 - 2
        print(f"{_inode_of(path)}:{modified_seconds} {_lock_changed_ns(path.parent)}", file=file, flush=True)
        os.utime(file.fileno(), (modified_seconds, modified_seconds))


def _inode_of(path: Path) -> str:
    """A file's inode number, and the generation that tells it from a reuse of that number, or else 0."""
    generation = bytes(8)
    with path.open("rb") as file:
        if sys.platform == "linux":
            with suppress(OSError):
                generation = fcntl.ioctl(file, _FS_IOC_GETVERSION, generation)
        return f"{os.fstat(file.fileno()).st_ino}:{int.from_bytes(generation)}"


def _recognizes(path: Path) -> bool | None:
    """Whether a mark is in the folder for which it was written. None if there is no mark to tell by."""
    with suppress(OSError):
        # A full disk leaves the file empty, and a power cut may leave zeros in it.
        if mark := _MARK.fullmatch(read_line(path)):
            is_same_file = mark["file"] == f"{_inode_of(path)}:{int(path.stat().st_mtime)}"
            is_same_lock = 0 < int(mark["lock"]) == _lock_changed_ns(path.parent)
            return is_same_file or is_same_lock
    return None


def _lock_changed_ns(folder: Path) -> int:
    """The change time of the lock file, or zero if there is none."""
    with suppress(FileNotFoundError):
        return (folder / LOCK_FILE).stat().st_ctime_ns
    return 0
