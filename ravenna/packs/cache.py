"""The disk cache of packs. It is never synced, and may be wiped or damaged at any time."""

import asyncio
import os
import shutil
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Container, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ravenna.concurrency.fan_out import each
from ravenna.errors import disk_errors
from ravenna.packs.descriptors import OpenFile
from ravenna.packs.local import PACK, LocalPack
from ravenna.packs.stored import PARTS, NewPack, PackStore, Piece, file_chunks, piece
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime

T = TypeVar("T")


class Stamp(NamedTuple):
    """Changes if the file is replaced or written to."""

    size: int
    inode: int
    modified_ns: int


def stamp(path: str) -> Stamp | None:
    try:
        return stamp_of(os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp_of(status: os.stat_result) -> Stamp:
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
        self.folder = folder.absolute()
        self._packs = f"{folder.absolute()}/packs"
        self._scratch = f"{folder.absolute()}/scratch"
        self._store = store
        self._runtime = runtime
        self._files: OrderedDict[str, Stamp] = OrderedDict()  # least recently used first
        self._by_repository: dict[str, dict[str, None]] = {}
        self._bytes = 0
        self._pins: Counter[str] = Counter()
        self._busy: dict[str, asyncio.Task[None]] = {}  # files that are being written or removed
        self._recent: OrderedDict[str, dict[str, bytes]] = OrderedDict()  # by stem, oldest first
        self._recent_bytes = 0
        self._removals: set[asyncio.Task[None]] = set()
        self._open: dict[str, OpenFile] = {}  # packs that are read in parts, by stem, oldest first

    async def open(self) -> None:
        def scan() -> list[tuple[str, Stamp]]:
            shutil.rmtree(self._scratch, ignore_errors=True)
            os.makedirs(self._packs, exist_ok=True)
            found = [(entry.path, seen) for entry in os.scandir(self._packs) if (seen := stamp(entry.path))]
            return sorted(found, key=lambda pair: pair[1].modified_ns)

        with disk_errors("open its cache"):
            for path, seen in await self._runtime.threads.run(scan):
                self._record(path, seen)
        self.distrust()  # A power cut may have torn any of them.
        self._shrink()

    def scratch_path(self) -> Path:
        """A new path beside the cached files. Its user makes its parent, and removes it afterwards."""
        return Path(self._scratch, self._runtime.new_id())

    def remove_scratch(self, path: Path) -> None:
        self.remove_in_background(partial(shutil.rmtree, path, ignore_errors=True))

    def remove_in_background(self, removal: Callable[[], None]) -> None:
        """Run a job that deletes files beside the cached ones, in a thread."""

        async def remove() -> None:
            await self._runtime.threads.run(removal)

        self._track_removal(self._runtime.tasks.spawn(remove()))

    async def finish_removals(self) -> None:
        """Wait until the files that have been dropped so far are off the disk."""
        if self._removals:
            await asyncio.wait(self._removals)

    def _track_removal(self, task: asyncio.Task[None]) -> None:
        self._removals.add(task)
        task.add_done_callback(self._removals.remove)

    @asynccontextmanager
    async def scratch_folder(self) -> AsyncIterator[Path]:
        """An empty folder, until the block ends."""
        folder = self.scratch_path()
        try:
            with disk_errors("write to its cache"):
                await self._runtime.to_completion(lambda: folder.mkdir(parents=True))
            yield folder
        finally:
            self.remove_scratch(folder)

    async def read(
        self,
        repository_id: str,
        packs: Sequence[pb.Pack],
        parts: Sequence[str],
        job: Callable[[list[LocalPack]], T],
    ) -> T:
        """Run a job on these parts of the packs, in a thread."""
        async with self.pinned(repository_id, packs, parts) as local:
            with disk_errors("read its cache"):
                return await self._runtime.threads.run(job, local)

    @asynccontextmanager
    async def pinned(
        self, repository_id: str, packs: Sequence[pb.Pack], parts: Sequence[str], on_disk: bool = False
    ) -> AsyncIterator[list[LocalPack]]:
        """Have these parts of the packs at hand until the block ends. Raises `Damaged`."""
        local, pieces = [], []
        for pack in packs:
            stem = self.stem(repository_id, pack.name)
            local.append(LocalPack(pack.name, stem, None if on_disk else self._recent.get(stem)))
            if not local[-1].in_memory:
                pieces += [piece(repository_id, pack, part) for part in parts]
        async with self.files(repository_id, pieces):
            yield local

    @asynccontextmanager
    async def files(self, repository_id: str, pieces: Sequence[Piece]) -> AsyncIterator[list[str]]:
        """Have the pieces on disk until the block ends. Gives their paths."""
        wanted = {self.stem(repository_id, piece.name) + piece.suffix: piece for piece in pieces}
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
                at_once = self._runtime.limits.objects.downloads_max
                await each(lacking, lambda path: self._obtain(path, wanted[path]), at_once)
            yield list(wanted)
        finally:
            for path in wanted:
                self._pins[path] -= 1
                if not self._pins[path]:
                    del self._pins[path]
            self._shrink()

    async def keep(self, repository_id: str, pack: pb.Pack, new: NewPack) -> None:
        """Spare the download of a pack that was just uploaded. Any files of it are moved here."""
        stem = self.stem(repository_id, pack.name)
        if in_memory := {part: data for part, data in new.parts.items() if isinstance(data, bytes)}:
            self._recent[stem] = in_memory
            self._recent_bytes += sum(map(len, in_memory.values()))
            while self._recent_bytes > self._runtime.limits.objects.recent_packs_bytes_max:
                self._recent_bytes -= sum(map(len, self._recent.popitem(last=False)[1].values()))
            return
        sources = {stem + part: path for part, path in new.parts.items() if isinstance(path, Path)}

        async def move() -> None:
            for path, moved in (await self._runtime.threads.run(_move_all, sources)).items():
                self._record(path, moved)
            self._shrink()

        if self._busy.keys().isdisjoint(sources):
            await asyncio.shield(self._start(list(sources), move()))

    def in_memory(self, repository_id: str, name: str) -> bool:
        return self.stem(repository_id, name) in self._recent

    def at_hand(self, repository_id: str, name: str) -> LocalPack | None:
        """A pack whose entries may be here. They are neither checked nor pinned."""
        stem = self.stem(repository_id, name)
        if recent := self._recent.get(stem):
            return LocalPack(name, stem, recent)
        if stem + PACK not in self._files:
            return None
        self._files.move_to_end(stem + PACK)
        return LocalPack(name, stem)

    def peek(self, stem: str, start: int, length: int) -> bytes:
        """As much of the start of a range of a pack as is here with no wait. It is not checked."""
        if file := self._open.get(stem):
            self._files.move_to_end(file.path)
            return file.peek(start, length)
        if recent := self._recent.get(stem):
            return recent[PACK][start : start + length]
        return b""

    def source_of(self, stem: str) -> int | bytes | None:
        """What `peek` would read: the descriptor of a pack's file, or its bytes. Use it at once."""
        if file := self._open.get(stem):
            self._files.move_to_end(file.path)
            return file.descriptor
        recent = self._recent.get(stem)
        return recent[PACK] if recent else None

    async def read_range(self, stem: str, start: int, length: int) -> bytes | None:
        """A range of a pack, unchecked, or None if it is not here. The file stays open for `peek`."""
        if recent := self._recent.get(stem):
            return recent[PACK][start : start + length]
        path = stem + PACK
        recorded = self._files.get(path)
        if not recorded:
            return None
        self._files.move_to_end(path)

        def read(file: OpenFile | None) -> tuple[OpenFile, bytes]:
            file = file or OpenFile(path)
            return file, file.read(start, length)

        try:
            file, data = await self._runtime.threads.run(read, self._open.get(stem))
        except OSError:
            return None
        if self._files.get(path) is recorded:  # Otherwise the path may name another file by now.
            self._open[stem] = file
            if len(self._open) > self._runtime.limits.objects.open_packs_max:
                self._close(next(iter(self._open.values())).path)
        return data if len(data) == length else None

    def distrust(self, repository_id: str = "", name: str = "") -> None:
        """Have one pack's files, or all, checked again before their next use: a disk can rot with no change
        of stamp."""
        stem = self.stem(repository_id, name)
        for path in self._files.keys() & {stem + part for part in PARTS} if name else self._files:
            self._files[path] = Stamp(self._files[path].size, 0, 0)

    def share_room(self, size_bytes: int) -> None:
        """Count other files against the cache's size, or with a negative size, cease to."""
        self._bytes += size_bytes
        self._shrink()

    def repositories(self) -> list[str]:
        """The ids of those that have files here."""
        return list(self._by_repository)

    def retain(self, repository_id: str, names: Container[str]) -> None:
        """Drop a repository's files but for those of these packs, and any that are in use."""
        paths = self._by_repository.get(repository_id, ())
        self._remove([path for path in paths if _owner(path)[1] not in names and self._is_free(path)])

    def stem(self, repository_id: str, name: str) -> str:
        """The path of a pack's files, less their suffix."""
        return f"{self._packs}/{repository_id}-{name}"

    def _close(self, path: str) -> None:
        """Let go of a file that `peek` reads, if it is one."""
        files = [self._open.pop(path.removesuffix(PACK), None)]

        async def release() -> None:
            # Closing a file that has been deleted frees its blocks, which can be slow.
            await self._runtime.threads.run(files.clear)

        if files[0]:
            self._runtime.tasks.spawn(release())

    def _is_free(self, path: str) -> bool:
        return path not in self._pins and path not in self._busy

    def _start(self, paths: list[str], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the only work on these files. It goes on if whoever asked for it leaves."""

        async def run() -> None:
            try:
                await work
            finally:
                for path in paths:
                    del self._busy[path]

        task = self._runtime.tasks.share(run())
        self._busy.update(dict.fromkeys(paths, task))
        return task

    async def _obtain(self, path: str, wanted: Piece) -> None:
        while other := self._busy.get(path):
            await asyncio.shield(other)
        await asyncio.shield(self._start([path], self._fetch(path, wanted)))

    async def _fetch(self, path: str, wanted: Piece) -> None:
        run = self._runtime.threads.run
        with disk_errors("write to its cache"):
            if not (good := await run(self._verify, path, wanted, self._files.get(path))):
                download = self.scratch_path()
                try:
                    if recent := self._recent.get(path.removesuffix(wanted.suffix)):
                        await run(download.write_bytes, recent[wanted.suffix])
                    else:
                        await self._store.download(wanted, download)
                    good = await run(_move, download, path)
                except BaseException:
                    await run(download.unlink, True)
                    raise
        self._record(path, good)

    def _verify(self, path: str, wanted: Piece, trusted: Stamp | None) -> Stamp | None:
        seen = stamp(path)
        if seen and (seen == trusted or wanted.matches(file_chunks(path))):
            return seen
        os.makedirs(self._packs, exist_ok=True)
        os.makedirs(self._scratch, exist_ok=True)
        return None

    def _record(self, path: str, seen: Stamp) -> None:
        self._close(path)
        old = self._files.pop(path, None)
        self._files[path] = seen
        self._by_repository.setdefault(_owner(path)[0], {})[path] = None
        self._bytes += seen.size - (old.size if old else 0)

    def _shrink(self) -> None:
        excess, victims = self._bytes - self._runtime.limits.objects.cache_bytes_max, []
        for path, seen in self._files.items():
            if excess <= 0:
                break
            if self._is_free(path):
                victims.append(path)
                excess -= seen.size
        self._remove(victims)

    def _remove(self, paths: list[str]) -> None:
        async def remove() -> None:
            await self._runtime.threads.run(unlink_all, paths)

        for path in paths:
            self._close(path)
            self._bytes -= self._files.pop(path).size
            repository_id, _ = _owner(path)
            del self._by_repository[repository_id][path]
            if not self._by_repository[repository_id]:
                del self._by_repository[repository_id]
        if paths:
            self._track_removal(self._start(paths, remove()))


def _owner(path: str) -> tuple[str, str]:
    """The repository's id and the pack's name."""
    repository_id, _, rest = path.rpartition("/")[2].partition("-")
    return repository_id, rest.partition(".")[0]


def _move(source: Path, path: str) -> Stamp:
    status = source.stat()
    source.replace(path)
    return stamp_of(status)


def _move_all(sources: dict[str, Path]) -> dict[str, Stamp]:
    moved = {}
    with suppress(OSError):
        for path, source in sources.items():
            moved[path] = _move(source, path)
    return moved


def unlink_all(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
