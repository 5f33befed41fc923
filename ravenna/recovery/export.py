"""`ravenna export`: write an ordinary bare repository from the blob store alone. It changes nothing there."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.blob.folder import sync_folder
from ravenna.concurrency.fan_out import each
from ravenna.errors import AlreadyExists, DataLoss, FailedPrecondition, NotFound, Unavailable
from ravenna.git import bare
from ravenna.git.lfs import Pointer
from ravenna.git.process import Git, run_git
from ravenna.git.refnames import OWN
from ravenna.packs.completing import complete_locally
from ravenna.packs.lfs import LfsObjects
from ravenna.packs.stored import DamagedPack, PackStore
from ravenna.packs.workspace import ProgressCallback, workspace
from ravenna.recovery import adoption
from ravenna.recovery.archived import archived_state
from ravenna.refcas import installation
from ravenna.refcas.archive import Archive
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

_AT_ONCE = 8


class Exported(NamedTuple):
    id: str
    version: int
    refs: int
    lfs_objects: int
    last_change_ms: int  # of a ref
    complete_ms: int  # Every write acknowledged before this is there.


class Export:
    def __init__(self, blobs: BlobStore, git: Git, runtime: Runtime, report: ProgressCallback) -> None:
        self._blobs = blobs
        self._git = git
        self._runtime = runtime
        self._report = report

    async def run(self, name: str, repository_id: str, target: Path) -> Exported:
        """The target gets its name only once it is whole."""
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise AlreadyExists(f"{target} exists; give a new or an empty folder")
        if not (found := (await installation.read_from_store(self._blobs))[0]):
            raise FailedPrecondition("the blob store holds no installation; check --data or --blob")
        repository_id = repository_id or await self._find(name)
        state = await self._state(repository_id)
        if state.header.name != name or state.header.purged:
            raise NotFound(f"the blob store holds no repository {name} with the id {repository_id}")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            made = Path(scratch, "whole")
            state = await self._copy_one_version(state, made)
            self._report("repacking")  # That leaves out retained tips, as a clone would.
            copies = list(made.glob("objects/pack/*"))
            await run_git(self._git, ["repack", "-a", "-n"], made)
            for path in copies:  # Git deletes only packs that it has named.
                path.unlink()
            lfs_objects = await self._copy_lfs_objects(repository_id, made)
            later = await self._state(repository_id)
            if later.header.purged:
                raise NotFound(f"repository {name} was erased meanwhile")
            if later.may_have_lost_lfs_objects(state.version):
                raise Unavailable(f"LFS objects of {name} were erased meanwhile; try again")
            await self._runtime.threads.run(_publish, made, target)
        refs = sum(not ref.startswith(OWN) for ref in state.refs.targets)
        complete_ms = max(found.archived_ms, state.updated_ms, state.header.created_ms)
        return Exported(repository_id, state.version, refs, lfs_objects, state.updated_ms, complete_ms)

    async def _state(self, repository_id: str) -> State:
        archive = Archive(repository_id, self._blobs, self._runtime)
        with suppress(DataLoss):  # A running server may have swept the checkpoint that was listed.
            return await archived_state(archive, repository_id)
        return await archived_state(archive, repository_id)

    async def _find(self, name: str) -> str:
        """The catalog is in the log store, so every archive is asked for its name."""
        self._report("listing the blob store")
        ids, done = await adoption.repository_ids(self._blobs), 0
        live, deleted, damaged = list[str](), list[str](), list[str]()

        async def look(repository_id: str) -> None:
            nonlocal done
            self._report("reading the archives", done := done + 1, len(ids))
            try:
                header = (await self._state(repository_id)).header
            except (DataLoss, FailedPrecondition) as error:
                damaged.append(str(error))
                return
            if header.name == name and not header.purged:
                (deleted if header.deleted_ms else live).append(repository_id)

        await each(ids, look, _AT_ONCE)
        if len(live) == 1:
            return live[0]
        if live:  # One has lost the name since it was last archived.
            raise FailedPrecondition(f"several are named {name}; choose with --id: {', '.join(live)}")
        if deleted:
            raise NotFound(f"repository {name} has been deleted; export it with --id: {', '.join(deleted)}")
        if damaged:
            raise DataLoss(f"no readable archive is that of {name}, and one is damaged: {damaged[0]}")
        raise NotFound(f"the blob store holds no repository {name}; a new one is there within a minute")

    async def _copy_one_version(self, state: State, folder: Path) -> State:
        repository_id, runtime = state.header.repository_id, self._runtime
        async with workspace(folder.parent, repository_id, PackStore(self._blobs, runtime), runtime) as space:
            for _ in range(runtime.limits.refcas.fence_retries_max):
                try:
                    thin = await space.fetch([p for p in state.packs.values() if p.thin], self._report)
                    packs = await space.fetch([p for p in state.packs.values() if not p.thin], self._report)
                except DamagedPack as damage:
                    if damage.name in (state := await self._state(repository_id)).packs:
                        raise
                    continue
                if thin:
                    stem = str(space.new_path())
                    format_name = state.header.object_format
                    packs.append(await runtime.threads.run(complete_locally, thin, packs, stem, format_name))
                (await space.view(state, packs)).rename(folder)
                bare.initialize(folder, state.header.object_format, state.header.head)
                return state
        raise Unavailable("the repository changes faster than it can be copied; try again")

    async def _copy_lfs_objects(self, repository_id: str, folder: Path) -> int:
        objects, done = LfsObjects(repository_id, self._blobs, self._runtime), 0
        pointers = [pointer async for pointer in objects.list()]
        copied: list[Pointer] = []

        async def copy(pointer: Pointer) -> None:
            nonlocal done
            self._report("copying LFS objects", done := done + 1, len(pointers))
            path = folder / pointer.path
            path.parent.mkdir(parents=True, exist_ok=True)
            async with objects.unless_erased(pointer.oid):
                with path.open("wb") as file:
                    async for piece in objects.read(pointer):
                        await self._runtime.to_completion(file.write, piece)
                copied.append(pointer)
                return
            path.unlink()

        await each(pointers, copy, _AT_ONCE)
        return len(copied)


def _publish(made: Path, target: Path) -> None:
    for path in (*made.rglob("*"), made):
        sync_folder(path)  # It syncs a file just as well.
    os.replace(made, target)
    sync_folder(target.parent)
