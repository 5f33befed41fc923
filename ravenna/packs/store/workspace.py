"""A scratch directory for one job, with checked copies of stored packs.

Jobs that decide what may be deleted read the blob store itself, and never a cache.
"""

import os
import shutil
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import disk_errors
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack, mapped
from ravenna.packs.store.stored import PARTS, BlobPart, PackStore, blob_part
from ravenna.packs.views.view import write_view
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class ProgressCallback(Protocol):
    """Is told which stage a long job is at, and how many of that stage's items are done."""

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Report progress. A `total` of zero means that the stage is not counted."""


def ignore_progress(stage: str, done: int = 0, total: int = 0) -> None:
    """The `ProgressCallback` of a job that no one is watching."""


class Workspace:
    """One job's scratch directory, and the packs of one repository that it has downloaded there."""

    def __init__(self, directory: Path, repository_id: str, store: PackStore, runtime: Runtime) -> None:
        self.directory = directory
        self._repository_id = repository_id
        self._store = store
        self._runtime = runtime
        self._fetched: dict[str, LocalPack] = {}
        self._linked: dict[str, LocalPack] = {}

    def new_path(self) -> Path:
        """A path in the workspace at which there is nothing yet."""
        return self.directory / self._runtime.new_id()

    async def fetch(
        self, packs: Sequence[pb.Pack], report: ProgressCallback = ignore_progress
    ) -> list[LocalPack]:
        """Download and check the packs that are not here yet, and return all of them in the order given.

        Raises `DamagedPack`.
        """
        lacking = [pack for pack in packs if pack.name not in self._fetched]
        fetched_before = len(self._fetched)

        async def download(pack: pb.Pack) -> None:
            report("reading packs", len(self._fetched) - fetched_before, len(lacking))
            stem = str(self.directory / pack.name)
            for part in PARTS:
                await self._store.download(blob_part(self._repository_id, pack, part), Path(stem + part))
            self._fetched[pack.name] = LocalPack(pack.name, stem)

        await for_each(lacking, download, self._runtime.limits.objects.downloads_max)
        return [self._fetched[pack.name] for pack in packs]

    async def fetch_in_place(
        self, packs: Sequence[pb.Pack], blob_folder: Path | None, report: ProgressCallback = ignore_progress
    ) -> list[LocalPack]:
        """Like `fetch`, but take next to no room if the blob store is a folder on the same disk.

        A blob starts with its pack, so a hard link to it will do, though not for C git.
        """
        lacking = [pack for pack in packs if pack.name not in self._fetched and pack.name not in self._linked]

        async def link(pack: pb.Pack) -> None:
            assert blob_folder
            stem = str(self.new_path())
            wanted = blob_part(self._repository_id, pack, PACK)
            if await self._runtime.threads.run(_link_checked, blob_folder, wanted, stem + PACK):
                for part in INDEX, KINDS:
                    await self._store.download(blob_part(self._repository_id, pack, part), Path(stem + part))
                self._linked[pack.name] = LocalPack(pack.name, stem, pack_bytes=pack.pack_bytes)

        if blob_folder:
            await for_each(lacking, link, self._runtime.limits.objects.downloads_max)
        await self.fetch([pack for pack in lacking if pack.name not in self._linked], report)
        return [self._fetched.get(pack.name) or self._linked[pack.name] for pack in packs]

    def adopt(self, packs: Sequence[LocalPack]) -> None:
        """Spare the download of packs that this job has made, and listed under these names."""
        self._fetched.update((pack.name, pack) for pack in packs)

    async def view(self, state: State, packs: list[LocalPack]) -> Path:
        """Write a bare repository for C git with this state's refs and these complete packs."""
        directory = self.new_path()
        await self._runtime.threads.run(write_view, directory, state, packs)
        return directory


def _link_checked(blob_folder: Path, wanted: BlobPart, path: str) -> bool:
    """Link a pack's blob to a path, and tell whether it is there and sound. If not, a download says why."""
    try:
        os.link(blob_folder / wanted.key, path)
    except OSError:
        return False
    if os.path.getsize(path) < wanted.length:
        return False
    with mapped(path, wanted.length) as data:
        return zlib.crc32(data) == wanted.crc32


@asynccontextmanager
async def workspace(
    scratch: Path, repository_id: str, store: PackStore, runtime: Runtime
) -> AsyncIterator[Workspace]:
    """Provide a new workspace under `scratch`, and remove it with all its files when the block ends."""
    directory = scratch / runtime.new_id()
    try:
        with disk_errors("use its scratch space"):
            await runtime.threads.run(lambda: directory.mkdir(parents=True))
            yield Workspace(directory, repository_id, store, runtime)
    finally:
        await runtime.threads.run(lambda: shutil.rmtree(directory, ignore_errors=True))
