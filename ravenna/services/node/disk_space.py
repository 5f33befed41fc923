"""Keep enough room on a node's disk to recover from its filling up.

Making room takes room: a deletion is a record in the log, and a collection writes before it deletes. So:

- The last part of the disk is a **reserve**. Writes that bring objects are refused before they would use it,
  and everything else may: reads, deletions, the archive and the compactors.
- Another program can fill the disk even so. For that the data folder has a **ballast**, a file that only
  takes up space, and is deleted when the disk is nearly full. Some of the cache goes with it.
"""

import logging
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import DiskFull, disk_errors
from ravenna.limits import Limits
from ravenna.refcas.archive import SPILLS
from ravenna.runtime import Runtime
from ravenna.units import MIB

log = logging.getLogger(__name__)

BALLAST_FILE = "ballast"

_RESERVE_SHARE_MAX = 1 / 8  # of a disk
_BALLAST_BYTES_MAX = 8 * MIB
_ADVICE = (
    "reads and deletions still work; add room, or delete branches and run `ravenna gc NAME --retain 0s --now`"
)


class Room(NamedTuple):
    """The space on one disk."""

    free_bytes: int
    reserve_bytes: int

    @property
    def spare_bytes(self) -> int:
        """What is free beyond the reserve. It is negative once the reserve is in use."""
        return self.free_bytes - self.reserve_bytes

    @property
    def lacking_bytes(self) -> int:
        """How much must be freed to have half of the reserve. If any must, the disk is nearly full."""
        return max(self.reserve_bytes // 2 - self.free_bytes, 0)


def measure(folder: Path, limits: Limits) -> Room:
    """Return the room on the disk that has a folder. This blocks."""
    with disk_errors("measure its disk"):
        usage = shutil.disk_usage(folder)
    return Room(usage.free, min(limits.node.disk_reserve_bytes_max, int(usage.total * _RESERVE_SHARE_MAX)))


def adjust_ballast(data_folder: Path, limits: Limits) -> None:
    """Delete the ballast if the disk is nearly full, and make it if there is room to spare. This blocks."""
    room = measure(data_folder, limits)
    path = data_folder / BALLAST_FILE
    size_bytes = min(_BALLAST_BYTES_MAX, room.reserve_bytes // 2)
    with suppress(OSError):  # A server can do without it.
        if room.lacking_bytes:
            path.unlink(missing_ok=True)
        elif room.spare_bytes > 2 * size_bytes and not path.exists():
            path.write_bytes(os.urandom(size_bytes))  # Zeros would take no room on a disk that compresses.


async def _no_cache(size_bytes: int) -> None:
    pass


class DiskWatch:
    """Knows whether a node's disks are full, and admits uploads. Call `check` often.

    `blob_folder` is where the blob store is, if that is a folder.
    """

    def __init__(self, data_folder: Path, blob_folder: Path | None, runtime: Runtime) -> None:
        self.problem = ""  # for the operator; empty while there is room
        self.shrink_cache: Callable[[int], Awaitable[None]] = _no_cache  # by so many bytes
        self._data_folder = data_folder
        self._blob_folder = blob_folder
        self._runtime = runtime
        self._spare_bytes = 0  # for blobs: as last measured, less the uploads since
        self._refused_bytes = 0  # what the last upload needed, if it was refused
        self._was_nearly_full = False

    async def check(self) -> None:
        """Measure the disks, bring `problem` up to date, and give up some space if they are nearly full."""
        limits = self._runtime.limits
        room = await self._measure(self._data_folder)
        await self._runtime.threads.run(adjust_ballast, self._data_folder, limits)
        # Only once, since otherwise each read would lose what it has just cached.
        if room.lacking_bytes and not self._was_nearly_full:
            await self.shrink_cache(room.lacking_bytes)
        self._was_nearly_full = bool(room.lacking_bytes)

        if self._blob_folder:
            self._spare_bytes = (await self._measure(self._blob_folder)).spare_bytes
        if self._spare_bytes >= self._refused_bytes:
            self._refused_bytes = 0
        self._report(is_full=self._spare_bytes < self._refused_bytes or bool(room.lacking_bytes))

    async def admit(self, size_bytes: int) -> None:
        """Raise `DiskFull` unless the blob store can take so much more, and leave the reserve free."""
        if not self._blob_folder:
            return
        if size_bytes > self._spare_bytes:  # Room may have been made just now.
            self._spare_bytes = (await self._measure(self._blob_folder)).spare_bytes
        if size_bytes > self._spare_bytes:
            self._refused_bytes = 2 * size_bytes  # A large push is on the disk once more while it is checked.
            self._report(is_full=True)
            raise DiskFull(f"the server's disk is full (No space left on device); {_ADVICE}")
        self._spare_bytes -= size_bytes
        self._refused_bytes = 0

    async def make_room(self) -> None:
        """Empty the cache if the disk is full, so that a collection has space to work in."""
        await self.check()
        if self.problem:
            await self.shrink_cache(sys.maxsize)

    async def _measure(self, folder: Path) -> Room:
        return await self._runtime.threads.run(measure, folder, self._runtime.limits)

    def _report(self, is_full: bool) -> None:
        if is_full and not self.problem:
            log.error("the disk is full", extra={"advice": _ADVICE})
        elif self.problem and not is_full:
            log.info("the disk has room again")
        self.problem = f"the disk is full: {_ADVICE}" if is_full else ""
        self._runtime.metrics.disk_full.set(is_full)


class ReservingStore:
    """Passes every call on to a blob store, but refuses the uploads that would use the disk's reserve."""

    def __init__(self, store: BlobStore, disk: DiskWatch, runtime: Runtime) -> None:
        self._store = store
        self._disk = disk
        self._threads = runtime.threads

    def __getattr__(self, method: str) -> Any:
        return getattr(self._store, method)

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        """Upload a blob if there is room. A record of the log always goes, since it may delete refs."""
        if f"/{SPILLS}/" not in key:
            size_bytes = sum(len(part) for part in parts if isinstance(part, bytes))
            files = [part for part in parts if isinstance(part, Path)]
            if files:
                with disk_errors("read its cache"):
                    size_bytes += await self._threads.run(lambda: sum(file.stat().st_size for file in files))
            await self._disk.admit(size_bytes)
        await self._store.upload(key, parts)

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        """Upload a blob as it arrives, if there is room for all of it."""
        await self._disk.admit(size_bytes)
        await self._store.upload_stream(key, chunks, size_bytes)
