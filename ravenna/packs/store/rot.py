"""Find cached files that have *rotted*: whose bytes have changed, while their stamps have not.

Only reading a file shows that. Where the reader is our own code, it checks each entry or block as it goes.
But C git checks little, and nor do the jobs that map a whole file. So their indexes are read through
before and after a use, their packs before it as far as a budget allows, and everything after a failure.
"""

import logging
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ravenna.errors import Unavailable
from ravenna.git.block_checksums import BlockChecksums, ChecksumBuilder
from ravenna.packs.read.local import PACK
from ravenna.packs.store.stored import checksum, file_chunks

log = logging.getLogger(__name__)


class CacheDamaged(Unavailable):
    """A cached file was damaged. It has been dropped, so the next try does not meet it."""

    def __init__(self, message: str = "the server's cache was damaged; try again") -> None:
        super().__init__(message)


class FileChecksum(NamedTuple):
    """What a file must hold."""

    size_bytes: int
    crc32: int


def file_checksums(paths: Iterable[str]) -> dict[str, FileChecksum]:
    """Read files that have just been written, and return their checksums by path. Blocks."""
    return {path: FileChecksum(*checksum(file_chunks(path))) for path in paths}


def read_checksums(path: str) -> tuple[BlockChecksums, int]:
    """Read a file, and return the checksums of its blocks and the CRC-32 of all of it. Blocks."""
    builder = ChecksumBuilder()
    crc32 = 0
    for chunk in file_chunks(path):
        builder.update(chunk)
        crc32 = zlib.crc32(chunk, crc32)
    return builder.finish(), crc32


def within_budget(files: Mapping[str, FileChecksum], pack_bytes_max: int) -> dict[str, FileChecksum]:
    """Choose the files to check: the smallest packs, up to so many bytes, and all that is not a pack.

    Packs can be spared, since each entry's compressed data has a checksum that its reader checks.
    """
    chosen = {path: file for path, file in files.items() if not path.endswith(PACK)}
    for path in sorted(files.keys() - chosen.keys(), key=lambda path: (files[path].size_bytes, path)):
        pack_bytes_max -= files[path].size_bytes
        if pack_bytes_max < 0:
            break
        chosen[path] = files[path]
    return chosen


def damaged_files(files: Mapping[str, FileChecksum]) -> list[str]:
    """Return the paths of the files that fail their checksums, or cannot be read. Blocks.

    A file that has gone is not among them. Its stamp shows that, and whoever has it open is unharmed.
    """
    damaged = []
    for path, expected in files.items():
        try:
            if checksum(file_chunks(path)) != expected:
                log.warning("a cached file was damaged", extra={"path": path})
                damaged.append(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            damaged.append(path)
    return damaged
