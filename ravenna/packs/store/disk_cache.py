"""A replica's disk cache of packs and accelerators.

The cache is never synced, and may be wiped or damaged at any time, so a file proves nothing by being there.

Trust. A file is given to a job only after this process has checked it against the manifest's checksum, and
only while its *stamp* (size, inode and time) is the same as then. `peek`, `source_of` and `read_range` are
the exceptions: they check nothing, and their caller checks each entry that it reads. A file can also rot with
no change of stamp (`rot.py`), so all of a job's files are checked after it has failed. `checked.py` is for
the jobs that rot would not fail.

Eviction. The least recently used files go when the cache is over its size. A file is *pinned* while a job
uses it, and then stays, even if that keeps the cache over its size.

One task for a file. A file is *busy* while a task checks, writes or removes it. Whoever else needs it waits
for that task, so a slow removal cannot delete a file that has been downloaded again. The task goes on if its
caller is cancelled.

Recent packs. The newest small packs stay in memory instead. The next pushes mostly refer to them, most are
merged before C git needs them, and making three files for each would cost more than its upload.

    packs/ID-NAME.SUFFIX    one part of a pack, or one accelerator, of the repository with that id
    scratch/RANDOM          downloads under way, views and the like; emptied at each start
"""

import asyncio
import os
import shutil
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncIterator, Collection, Container, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.lru import LruCache
from ravenna.errors import DataLoss, DiskFull, RavennaError, disk_errors
from ravenna.git.block_checksums import BlockChecksums
from ravenna.packs.helper import HelperDied
from ravenna.packs.read.local import PACK, LocalPack
from ravenna.packs.store.descriptors import OpenFile
from ravenna.packs.store.file_stamps import Stamp, any_replaced, oldest_first, stamp, stamp_of, stamps_by_path
from ravenna.packs.store.index_rows import RowChecker
from ravenna.packs.store.rot import CacheDamaged, FileChecksum, damaged_files
from ravenna.packs.store.scratch import Scratch
from ravenna.packs.store.stored import PARTS, BlobPart, NewPack, PackStore, blob_part, file_chunks
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime
from ravenna.units import MIB

_NO_INODE = 0  # in the stamp of a file that must be checked again
_PACK_BLOCKS_BYTES_MAX = 64 * MIB  # of memory, which is enough for 1 TiB of packs


class PackCache:
    """The cached packs of all of a replica's repositories. Call `open` before anything else."""

    def __init__(self, directory: Path, store: PackStore, runtime: Runtime) -> None:
        self.directory = directory.absolute()
        self._packs_directory = f"{directory.absolute()}/packs"
        self.scratch = Scratch(self.directory / "scratch", runtime)
        self._store = store
        self.runtime = runtime

        # The stamp that each file had when it was checked, by path, least recently used first. It is not an
        # `LruCache`, since eviction must pass over pinned and busy files.
        self._files: OrderedDict[str, Stamp] = OrderedDict()
        self._by_repository: dict[str, dict[str, None]] = {}  # the same paths, as ordered sets
        self._used_bytes = 0  # by those files, and by the others that `count_external_bytes` has counted
        self._pins: Counter[str] = Counter()  # how many jobs are using each path
        self._busy: dict[str, asyncio.Task[None]] = {}  # the task that is at work on each path
        self.rows = RowChecker()
        # The checksums of the blocks of the packs that C git has read. See `views/traced_reads.py`.
        self.pack_blocks: LruCache[tuple[str, FileChecksum], BlockChecksums] = LruCache.of_bytes(
            _PACK_BLOCKS_BYTES_MAX
        )
        # The repository's id and the version of each view, by its directory. A view has links to these files.
        self.views: dict[Path, tuple[str, int]] = {}
        # How often a file has proved damaged. Replacing it does not mend a view's link to it.
        self.damage_count = 0

        # The parts of the packs in memory, by stem. The oldest goes first, however much it is used.
        self._recent: OrderedDict[str, dict[str, bytes]] = OrderedDict()
        self._recent_bytes = 0
        self._spare_memory_bytes = runtime.limits.objects.full_disk_memory_bytes_max
        self._open_files: dict[str, OpenFile] = {}  # packs that are read in parts, by stem, oldest first

    async def open(self) -> None:
        """Empty the scratch directory, and take over the files that an earlier process left."""

        def scan() -> list[tuple[str, Stamp]]:
            shutil.rmtree(self.scratch.folder, ignore_errors=True)
            return oldest_first(self._packs_directory)

        with disk_errors("open its cache"):
            for path, seen in await self.runtime.threads.run(scan):
                self._record(path, seen)
        self.require_recheck()  # A power cut may have torn any of them.
        self._shrink()

    @asynccontextmanager
    async def pinned(
        self, repository_id: str, packs: Sequence[pb.Pack], parts: Sequence[str], on_disk: bool = False
    ) -> AsyncIterator[list[LocalPack]]:
        """Have these parts of the packs at hand, and checked, until the block ends. Raises `DamagedPack`.

        A recent pack is given in memory, and so is any if the disk is full, unless `on_disk` asks for files.
        """
        local = []
        blob_parts = []
        for pack in packs:
            stem = self.stem(repository_id, pack.name)
            parts_in_memory = None if on_disk else self._recent.get(stem)
            local.append(LocalPack(pack.name, stem, parts_in_memory))
            if not parts_in_memory:
                blob_parts += [blob_part(repository_id, pack, part) for part in parts]
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self.files(repository_id, blob_parts))
            except DiskFull:
                size_bytes = sum(part.length for part in blob_parts)
                if on_disk or size_bytes > self._spare_memory_bytes:
                    raise
                self._spare_memory_bytes -= size_bytes
                stack.callback(self._return_memory, size_bytes)
                local = await self._read_into_memory(local, blob_parts)
            yield local

    def _return_memory(self, size_bytes: int) -> None:
        self._spare_memory_bytes += size_bytes

    async def _read_into_memory(self, local: list[LocalPack], blob_parts: list[BlobPart]) -> list[LocalPack]:
        """Return the packs with these parts of them in memory, and checked. Raises `DamagedPack`."""
        parts_by_name: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

        async def read(wanted: BlobPart) -> None:
            data = await self._store.read_range(wanted, 0, wanted.length)
            if not await self.runtime.threads.run(wanted.matches, [data]):
                raise self._store.corrupt(wanted)
            parts_by_name[wanted.name][wanted.suffix] = data

        await for_each(blob_parts, read, self.runtime.limits.objects.downloads_max)
        return [pack._replace(in_memory=pack.in_memory or parts_by_name[pack.name]) for pack in local]

    @asynccontextmanager
    async def files(self, repository_id: str, blob_parts: Sequence[BlobPart]) -> AsyncIterator[list[str]]:
        """Have the parts on disk, and checked, until the block ends. Gives their paths.

        Raises `DamagedPack`.
        """
        wanted = {self.stem(repository_id, part.name) + part.suffix: part for part in blob_parts}
        # They are pinned before the first await, so that none is evicted while the others are downloaded.
        self._pins.update(wanted.keys())
        before = {path: self._files.get(path) for path in wanted}
        try:
            opened = await self._stamps(wanted)
            lacking = []
            for path, current in opened.items():
                if current and current == self._files.get(path) and path not in self._busy:
                    self._files.move_to_end(path)
                else:
                    lacking.append(path)
            if lacking:
                at_once = self.runtime.limits.objects.downloads_max
                await for_each(lacking, lambda path: self._obtain(path, wanted[path], before[path]), at_once)
                opened |= await self._stamps(lacking)
            try:
                yield list(wanted)
            except CacheDamaged:
                self._note_damage(wanted)
                raise
            except Exception as error:
                if isinstance(error, DataLoss | HelperDied) or not isinstance(error, RavennaError):
                    await self._blame_rot(wanted, opened)
                raise
        finally:
            for path in wanted:
                self._pins[path] -= 1
                if not self._pins[path]:
                    del self._pins[path]
            self._shrink()

    async def _stamps(self, paths: Collection[str]) -> dict[str, Stamp | None]:
        with disk_errors("read its cache"):
            return await self.runtime.threads.run(stamps_by_path, paths) if paths else {}

    async def _blame_rot(self, wanted: dict[str, BlobPart], opened: dict[str, Stamp | None]) -> None:
        """After a job has failed, raise `CacheDamaged` if a file that it used has rotted."""
        checksums = {path: FileChecksum(part.length, part.crc32) for path, part in wanted.items()}

        def has_rotted() -> bool:
            # Another job may have met the damage first, and had the file replaced.
            return bool(damaged_files(checksums)) or any_replaced(opened)

        if not wanted:
            return
        if await self.runtime.threads.run(has_rotted):
            self._note_damage(wanted)
            raise CacheDamaged

    def _note_damage(self, suspects: Iterable[str]) -> None:
        self.damage_count += 1
        self._distrust(suspects)

    async def keep(self, repository_id: str, pack: pb.Pack, new: NewPack) -> None:
        """Take in a pack that was just uploaded, to spare its download. Any files of it are moved here."""
        stem = self.stem(repository_id, pack.name)
        in_memory = {part: data for part, data in new.parts.items() if isinstance(data, bytes)}
        if in_memory:
            self._recent[stem] = in_memory
            self._recent_bytes += sum(map(len, in_memory.values()))
            while self._recent_bytes > self.runtime.limits.objects.recent_packs_bytes_max:
                _, oldest = self._recent.popitem(last=False)
                self._recent_bytes -= sum(map(len, oldest.values()))
            return

        sources = {stem + part: path for part, path in new.parts.items() if isinstance(path, Path)}

        async def move() -> None:
            moved = await self.runtime.threads.run(_move_all, sources)
            for path, seen in moved.items():
                self._record(path, seen)
            self._shrink()

        if self._busy.keys().isdisjoint(sources):  # Otherwise another task is at work on the same files.
            await asyncio.shield(self._start(list(sources), move()))

    def in_memory(self, repository_id: str, name: str) -> bool:
        """Whether a pack is among the recent ones that are kept in memory."""
        return self.stem(repository_id, name) in self._recent

    def lookup_nowait(self, repository_id: str, name: str) -> LocalPack | None:
        """A pack whose entries seem to be here, or None. They are neither checked nor pinned."""
        stem = self.stem(repository_id, name)
        recent = self._recent.get(stem)
        if recent:
            return LocalPack(name, stem, recent)
        if stem + PACK not in self._files:
            return None
        self._files.move_to_end(stem + PACK)
        return LocalPack(name, stem)

    def peek(self, stem: str, start: int, length: int) -> bytes:
        """As much of the start of a range of a pack as is here with no wait. It is not checked."""
        file = self._open_files.get(stem)
        if file:
            self._files.move_to_end(file.path)
            return file.peek(start, length)
        recent = self._recent.get(stem)
        return recent[PACK][start : start + length] if recent else b""

    def source_of(self, stem: str) -> int | bytes | None:
        """What `peek` would read, for the compiled code: a descriptor of a pack's file, or its bytes.

        Use it before the next await, after which the descriptor may be closed.
        """
        file = self._open_files.get(stem)
        if file:
            self._files.move_to_end(file.path)
            return file.descriptor
        recent = self._recent.get(stem)
        return recent[PACK] if recent else None

    async def read_range(self, stem: str, start: int, length: int) -> bytes | None:
        """A range of a pack, unchecked, or None if it is not here. The file stays open for `peek`."""
        recent = self._recent.get(stem)
        if recent:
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
            file, data = await self.runtime.threads.run(read, self._open_files.get(stem))
        except OSError:
            return None
        if self._files.get(path) is recorded:  # Otherwise the path may name another file by now.
            self._open_files[stem] = file
            if len(self._open_files) > self.runtime.limits.objects.open_packs_max:
                oldest = next(iter(self._open_files.values()))
                self._close(oldest.path)
        return data if len(data) == length else None

    def require_recheck(self, repository_id: str = "", name: str = "") -> None:
        """Have the files of a pack, of a repository, or by default all, checked again before their next use.

        A disk can corrupt a file with no change of its stamp.
        """
        paths: Iterable[str] = self._files
        if name:
            stem = self.stem(repository_id, name)
            paths = self._files.keys() & {stem + part for part in PARTS}
        elif repository_id:
            paths = self._by_repository.get(repository_id, ())
        self._distrust(paths)

    def _distrust(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._files:
                # No file has this stamp. The size stays, since it still counts against the cache's.
                self._files[path] = Stamp(self._files[path].size, inode=_NO_INODE, modified_ns=0)

    def count_external_bytes(self, size_bytes: int) -> None:
        """Count other files against the cache's size, or with a negative size, stop counting them."""
        self._used_bytes += size_bytes
        self._shrink()

    def repositories(self) -> list[str]:
        """The ids of the repositories that have files here."""
        return list(self._by_repository)

    def names_of(self, repository_id: str) -> set[str]:
        """The names of a repository's packs and accelerators that have files here, or are getting them."""
        paths = [*self._by_repository.get(repository_id, ()), *self._pins, *self._busy]
        return {name for owner, name in map(_owner_of, paths) if owner == repository_id}

    def has_view_before(self, repository_id: str, version: int) -> bool:
        """Whether a view of an earlier version of a repository is still on disk."""
        return any(owner == repository_id and shown < version for owner, shown in self.views.values())

    def retain(self, repository_id: str, names: Container[str]) -> None:
        """Drop a repository's files. Those of these packs stay, and so do any that are in use."""
        unwanted = []
        for path in self._by_repository.get(repository_id, ()):
            _, pack_name = _owner_of(path)
            if pack_name not in names and self._is_free(path):
                unwanted.append(path)
        self._remove(unwanted)

    def forget_recent(self) -> None:
        """Drop all the packs that are in memory. They are in the blob store too."""
        self._recent.clear()
        self._recent_bytes = 0

    def stem(self, repository_id: str, name: str) -> str:
        """The path of a pack's files, less their suffix."""
        return f"{self._packs_directory}/{repository_id}-{name}"

    def _close(self, path: str) -> None:
        """Let go of a file that `peek` reads, if it is one. It closes when its last reference goes."""
        # Only this list is to refer to it, so that the thread which clears the list is the one to close it.
        files = [self._open_files.pop(path.removesuffix(PACK), None)]

        async def release() -> None:
            # Closing a file that has been deleted frees its blocks, which can be slow.
            await self.runtime.threads.run(files.clear)

        if files[0]:
            self.runtime.tasks.spawn(release())

    def _is_free(self, path: str) -> bool:
        return path not in self._pins and path not in self._busy

    def _start(self, paths: list[str], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task on these files, which are busy until it ends. None of them may be busy already."""

        async def run() -> None:
            try:
                await work
            finally:
                for path in paths:
                    del self._busy[path]

        task = self.runtime.tasks.spawn_shared(run())
        self._busy.update(dict.fromkeys(paths, task))
        return task

    async def _obtain(self, path: str, wanted: BlobPart, before: Stamp | None) -> None:
        """Wait until a file is not busy, and then make it hold the part.

        `before` is the stamp that was recorded when the request came. Another one means that the file has
        been fetched or checked since. If each waiter did that again, the file would stay busy for as long as
        requests kept coming, and every one of them would wait for all before it.
        """
        while path in self._busy:
            await asyncio.shield(self._busy[path])
        recorded = self._files.get(path)
        if recorded and recorded is not before and recorded.inode != _NO_INODE:
            return
        await asyncio.shield(self._start([path], self._fetch(path, wanted)))

    async def _fetch(self, path: str, wanted: BlobPart) -> None:
        """Check the file that is there, replace it unless it is good, and record its stamp."""
        with disk_errors("write to its cache"):
            good = await self.runtime.threads.run(self._verify, path, wanted, self._files.get(path))
            if not good:
                self.damage_count += path in self._files
                good = await self._replace(path, wanted)
        self._record(path, good)

    async def _replace(self, path: str, wanted: BlobPart) -> Stamp:
        """Write a part to a scratch file, from memory or the blob store, and move that into place."""
        in_thread = self.runtime.threads.run
        download = self.scratch.new_path()
        try:
            recent = self._recent.get(path.removesuffix(wanted.suffix))
            if recent:
                await in_thread(download.write_bytes, recent[wanted.suffix])
            else:
                await self._store.download(wanted, download)
            return await in_thread(_move, download, path)
        except BaseException:
            await in_thread(partial(download.unlink, missing_ok=True))
            raise

    def _verify(self, path: str, wanted: BlobPart, trusted: Stamp | None) -> Stamp | None:
        """The file's stamp if it holds the part, and else None. Blocks."""
        seen = stamp(path)
        if seen and (seen == trusted or wanted.matches(file_chunks(path))):
            return seen
        # A download is to follow, and the whole cache may have been wiped.
        os.makedirs(self._packs_directory, exist_ok=True)
        os.makedirs(self.scratch.folder, exist_ok=True)
        return None

    def _record(self, path: str, seen: Stamp) -> None:
        """Note the stamp of a file, as the most recently used."""
        self._close(path)  # A descriptor may be of the file that was there before.
        old = self._files.pop(path, None)
        self._files[path] = seen
        repository_id, _ = _owner_of(path)
        self._by_repository.setdefault(repository_id, {})[path] = None
        self._used_bytes += seen.size - (old.size if old else 0)

    def _shrink(self) -> None:
        """Evict the least recently used files that are free, until the cache is within its size."""
        self.evict(self._used_bytes - self.runtime.limits.objects.cache_bytes_max)

    def evict(self, excess_bytes: int) -> None:
        """Evict so many bytes of the least recently used files, as far as they are free."""
        victims = []
        for path, seen in self._files.items():
            if excess_bytes <= 0:
                break
            if self._is_free(path):
                victims.append(path)
                excess_bytes -= seen.size
        self._remove(victims)

    def _remove(self, paths: list[str]) -> None:
        """Forget these files at once, and delete them in the background."""

        async def unlink() -> None:
            await self.runtime.threads.run(unlink_all, paths)

        for path in paths:
            self._close(path)
            self.rows.forget(path)
            self._used_bytes -= self._files.pop(path).size
            repository_id, _ = _owner_of(path)
            del self._by_repository[repository_id][path]
            if not self._by_repository[repository_id]:
                del self._by_repository[repository_id]
        if paths:
            self.scratch.track_removal(self._start(paths, unlink()))


def _owner_of(path: str) -> tuple[str, str]:
    """The repository's id and the pack's name in the path of a cached file."""
    repository_id, _, rest = path.rpartition("/")[2].partition("-")
    return repository_id, rest.partition(".")[0]


def _move(source: Path, path: str) -> Stamp:
    status = source.stat()
    source.replace(path)
    return stamp_of(status)


def _move_all(sources: dict[str, Path]) -> dict[str, Stamp]:
    """Move files to the paths that are their keys, and give the stamps of those moved before any error."""
    moved = {}
    with suppress(OSError):
        for path, source in sources.items():
            moved[path] = _move(source, path)
    return moved


def unlink_all(paths: list[str]) -> None:
    """Delete files, and ignore any that cannot be deleted. Blocks."""
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
