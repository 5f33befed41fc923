"""The disk cache of packs. It is never synced, and may be wiped or damaged at any time."""

import asyncio
import os
import shutil
import zlib
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ravenna.errors import DataLoss, disk_errors
from ravenna.limits import MIB
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import Extent, NewPack, PackStore, extent, pack_key
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime, each


class Stamp(NamedTuple):
    """Changes if the file is replaced or written to."""

    size: int
    inode: int
    modified_ns: int


def stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_size, status.st_ino, status.st_mtime_ns)


def stamps(paths: Iterable[str]) -> list[Stamp | None]:
    return [stamp(path) for path in paths]


class PackCache:
    """A file is used only after this process has checked it against the manifest's checksum, and
    only while its stamp is the same. The least recently used go when the cache is over its size.

    The newest small packs stay in memory instead. The next pushes mostly refer to them, most are
    merged before C git needs them, and making three files for each would cost more than its upload.
    """

    def __init__(self, folder: Path, store: PackStore, runtime: Runtime) -> None:
        self._packs = f"{folder.absolute()}/packs"
        self._scratch = f"{folder.absolute()}/scratch"
        self._store = store
        self._runtime = runtime
        self._files: OrderedDict[str, Stamp] = OrderedDict()  # least recently used first
        self._bytes = 0
        self._pins: Counter[str] = Counter()
        self._busy: dict[str, asyncio.Task[None]] = {}  # files that are being written or removed
        self._recent: OrderedDict[str, dict[str, bytes]] = OrderedDict()  # by stem, oldest first
        self._recent_bytes = 0

    async def open(self) -> None:
        def scan() -> list[tuple[str, Stamp]]:
            shutil.rmtree(self._scratch, ignore_errors=True)
            os.makedirs(self._packs, exist_ok=True)
            found = [(entry.path, seen) for entry in os.scandir(self._packs) if (seen := stamp(entry.path))]
            return sorted(found, key=lambda pair: pair[1].modified_ns)

        with disk_errors("open its cache"):
            for path, seen in await self._runtime.threads.run(scan):
                self._record(path, Stamp(seen.size, 0, 0))  # A power cut may have torn it.
        self._shrink()

    def scratch_path(self) -> Path:
        """A new path beside the cached files. Its user makes its parent, and removes it afterwards."""
        return Path(self._scratch, self._runtime.new_id())

    def remove_scratch(self, path: Path) -> None:
        async def remove() -> None:
            await self._runtime.threads.run(shutil.rmtree, path, True)

        self._runtime.tasks.spawn(remove())

    @asynccontextmanager
    async def pinned(
        self, repository_id: str, packs: Sequence[pb.Pack], parts: Sequence[str], on_disk: bool = False
    ) -> AsyncIterator[list[LocalPack]]:
        """Have these parts of the packs at hand until the block ends. Raises `BlobMissing`."""
        local, wanted = [], {}
        for pack in packs:
            stem = self._stem(repository_id, pack)
            local.append(LocalPack(pack.name, stem, None if on_disk else self._recent.get(stem)))
            if not local[-1].in_memory:
                wanted.update({stem + part: (pack, part) for part in parts})
        self._pins.update(wanted.keys())
        try:
            lacking = []
            with disk_errors("read its cache"):
                seen = await self._runtime.threads.run(stamps, wanted) if wanted else []
            for path, current in zip(wanted, seen, strict=True):
                if current and current == self._files.get(path) and path not in self._busy:
                    self._files.move_to_end(path)
                else:
                    lacking.append(path)
            if lacking:
                at_once = self._runtime.limits.downloads_max
                await each(lacking, lambda path: self._obtain(path, repository_id, *wanted[path]), at_once)
            yield local
        finally:
            for path in wanted:
                self._pins[path] -= 1
                if not self._pins[path]:
                    del self._pins[path]
            self._shrink()

    async def keep(self, repository_id: str, pack: pb.Pack, new: NewPack) -> None:
        """Spare the download of a pack that was just uploaded. Any files of it are moved here."""
        stem = self._stem(repository_id, pack)
        if in_memory := {part: data for part, data in new.parts.items() if isinstance(data, bytes)}:
            self._recent[stem] = in_memory
            self._recent_bytes += sum(map(len, in_memory.values()))
            while self._recent_bytes > self._runtime.limits.recent_packs_bytes_max:
                self._recent_bytes -= sum(map(len, self._recent.popitem(last=False)[1].values()))
            return
        sources = {stem + part: path for part, path in new.parts.items() if isinstance(path, Path)}

        async def move() -> None:
            for path, moved in (await self._runtime.threads.run(_move_all, sources)).items():
                self._record(path, moved)
            self._shrink()

        if self._busy.keys().isdisjoint(sources):
            await asyncio.shield(self._start(list(sources), move()))

    def _stem(self, repository_id: str, pack: pb.Pack) -> str:
        return f"{self._packs}/{repository_id}-{pack.name}"

    def _start(self, paths: list[str], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the only work on these files. It goes on if whoever asked for it leaves."""

        async def run() -> None:
            try:
                await work
            finally:
                for path in paths:
                    del self._busy[path]

        task = self._runtime.tasks.spawn(run())
        self._busy.update(dict.fromkeys(paths, task))
        return task

    async def _obtain(self, path: str, repository_id: str, pack: pb.Pack, part: str) -> None:
        while other := self._busy.get(path):
            await asyncio.shield(other)
        await asyncio.shield(self._start([path], self._fetch(path, repository_id, pack, part)))

    async def _fetch(self, path: str, repository_id: str, pack: pb.Pack, part: str) -> None:
        run, expected = self._runtime.threads.run, extent(pack, part)
        with disk_errors("write to its cache"):
            if not (good := await run(self._verify, path, expected, self._files.get(path))):
                download = self.scratch_path()
                try:
                    if recent := self._recent.get(self._stem(repository_id, pack)):
                        await run(download.write_bytes, recent[part])
                    else:
                        await self._store.download(repository_id, pack, part, download)
                    good = await run(self._install, download, path, expected)
                except BaseException:
                    await run(download.unlink, True)
                    raise
                if not good:
                    key = pack_key(repository_id, pack.name)
                    raise DataLoss(f"{key} is corrupt in the blob store: its {part} part fails its checksum")
        self._record(path, good)

    def _verify(self, path: str, expected: Extent, trusted: Stamp | None) -> Stamp | None:
        seen = stamp(path)
        if seen and (seen == trusted or _matches(path, expected)):
            return seen
        os.makedirs(self._packs, exist_ok=True)
        os.makedirs(self._scratch, exist_ok=True)
        return None

    def _install(self, download: Path, path: str, expected: Extent) -> Stamp | None:
        if not _matches(str(download), expected):
            download.unlink()
            return None
        download.replace(path)
        return stamp(path)

    def _record(self, path: str, seen: Stamp) -> None:
        old = self._files.pop(path, None)
        self._files[path] = seen
        self._bytes += seen.size - (old.size if old else 0)

    def _shrink(self) -> None:
        excess, victims = self._bytes - self._runtime.limits.cache_bytes_max, []
        for path, seen in self._files.items():
            if excess <= 0:
                break
            if path not in self._pins and path not in self._busy:
                victims.append(path)
                excess -= seen.size
        self._remove(victims)

    def _remove(self, paths: list[str]) -> None:
        async def remove() -> None:
            await self._runtime.threads.run(_unlink_all, paths)

        if paths:
            self._bytes -= sum(self._files.pop(path).size for path in paths)
            self._start(paths, remove())


def _matches(path: str, expected: Extent) -> bool:
    size = crc = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(min(MIB, expected.length + 1)):
            size, crc = size + len(chunk), zlib.crc32(chunk, crc)
    return (size, crc) == (expected.length, expected.crc32)


def _move_all(sources: dict[str, Path]) -> dict[str, Stamp]:
    with suppress(OSError):
        for path, source in sources.items():
            source.replace(path)
    return {path: moved for path, source in sources.items() if not source.exists() and (moved := stamp(path))}


def _unlink_all(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
