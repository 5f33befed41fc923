"""Tell by `stat` whether a cached file is still the one that was checked."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Stamp(NamedTuple):
    """A file's identity and state. It changes if the file is replaced or written to."""

    size: int
    inode: int
    modified_ns: int


def stamp(path: str) -> Stamp | None:
    """The stamp of the file at a path, or None if there is none. Blocks."""
    try:
        return stamp_of(os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp_of(status: os.stat_result) -> Stamp:
    """The stamp in the result of a `stat`."""
    return Stamp(status.st_size, status.st_ino, status.st_mtime_ns)


def stamps(paths: Iterable[str]) -> list[Stamp | None]:
    """The `stamp` of each path, so that many take one trip to a thread. Blocks."""
    return [stamp(path) for path in paths]


def stamps_by_path(paths: Iterable[str]) -> dict[str, Stamp | None]:
    """Like `stamps`, as a mapping. Blocks."""
    return {path: stamp(path) for path in paths}


def any_replaced(earlier: Mapping[str, Stamp | None]) -> bool:
    """Whether any of these paths now names another file, or one that has been written to. Blocks."""
    return any(stamp(path) not in (None, seen) for path, seen in earlier.items())


def oldest_first(directory: str) -> list[tuple[str, Stamp]]:
    """The path and the stamp of each file in a directory, which is made if it is missing. Blocks."""
    os.makedirs(directory, exist_ok=True)
    files = []
    for entry in os.scandir(directory):
        file_stamp = stamp(entry.path)
        if file_stamp:
            files.append((entry.path, file_stamp))
    return sorted(files, key=lambda file: file[1].modified_ns)
