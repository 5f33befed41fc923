"""A scratch folder for one job, with checked copies of stored packs. Jobs that decide what may be
deleted read the blob store itself, and never a cache."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from ravenna.concurrency.fan_out import each
from ravenna.errors import disk_errors
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import PARTS, PackStore, piece
from ravenna.packs.views import write_view
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class ProgressCallback(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None: ...


def quietly(stage: str, done: int = 0, total: int = 0) -> None:
    """The report of a job that no one is watching."""


class Workspace:
    def __init__(self, folder: Path, repository_id: str, store: PackStore, runtime: Runtime) -> None:
        self.folder = folder
        self._id = repository_id
        self._store = store
        self._runtime = runtime
        self._fetched: dict[str, LocalPack] = {}

    def new_path(self) -> Path:
        return self.folder / self._runtime.new_id()

    async def fetch(self, packs: Sequence[pb.Pack], report: ProgressCallback = quietly) -> list[LocalPack]:
        """Raises `Damaged`. Each pack is downloaded once."""
        lacking = [pack for pack in packs if pack.name not in self._fetched]
        before = len(self._fetched)

        async def download(pack: pb.Pack) -> None:
            report("reading packs", len(self._fetched) - before, len(lacking))
            stem = str(self.folder / pack.name)
            for part in PARTS:
                await self._store.download(piece(self._id, pack, part), Path(stem + part))
            self._fetched[pack.name] = LocalPack(pack.name, stem)

        await each(lacking, download, self._runtime.limits.objects.downloads_max)
        return [self._fetched[pack.name] for pack in packs]

    def adopt(self, packs: Sequence[LocalPack]) -> None:
        """Spare the download of packs that this job has made, and listed under these names."""
        self._fetched.update((pack.name, pack) for pack in packs)

    async def view(self, state: State, packs: list[LocalPack]) -> Path:
        folder = self.new_path()
        await self._runtime.threads.run(write_view, folder, state, packs)
        return folder


@asynccontextmanager
async def workspace(
    scratch: Path, repository_id: str, store: PackStore, runtime: Runtime
) -> AsyncIterator[Workspace]:
    folder = scratch / runtime.new_id()
    try:
        with disk_errors("use its scratch space"):
            await runtime.threads.run(lambda: folder.mkdir(parents=True))
            yield Workspace(folder, repository_id, store, runtime)
    finally:
        await runtime.threads.run(shutil.rmtree, folder, True)
