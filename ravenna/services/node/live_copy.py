"""Tell a data folder that was copied while its server ran from one whose server was only killed.

A running server keeps a file in its folder that holds the file's own inode number, and removes it when it
stops. In a copy the file is there, and has another inode. All of this blocks.
"""

import os
from contextlib import suppress
from pathlib import Path

from ravenna.blob import folder_of
from ravenna.layout import read_line
from ravenna.recovery.completeness import LiveCopy

MARK_FILE = "running"


def detect(folder: Path, blob_url: str) -> LiveCopy | None:
    """Return what is needed to check the folder, if it is such a copy and its blobs are files."""
    blob_folder = folder_of(blob_url)
    path = folder / MARK_FILE
    with suppress(OSError):
        inode_text = read_line(path)  # It is empty if the disk was full.
        if blob_folder and inode_text and inode_text != str(path.stat().st_ino):
            return LiveCopy(blob_folder, scratch=folder / "cache" / "check")
    return None


def set_mark(folder: Path) -> None:
    """Mark a folder as that of a running server, and as no copy."""
    with suppress(OSError), (folder / MARK_FILE).open("w") as file:  # A full disk must not stop a start.
        print(os.fstat(file.fileno()).st_ino, file=file)


def clear_mark(folder: Path) -> None:
    """Mark a folder as one that can be copied."""
    with suppress(OSError):
        (folder / MARK_FILE).unlink()
