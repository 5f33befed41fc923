"""`ravenna export`: write an ordinary bare repository from the blob store alone. It changes nothing there."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.blob.folder import sync_directory
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import AlreadyExists, DataLoss, FailedPrecondition, NotFound, Unavailable
from ravenna.git import bare
from ravenna.git.lfs import Pointer
from ravenna.git.process import Git, run_git
from ravenna.git.refnames import INTERNAL, QUEUED
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.repack.completing import complete_locally
from ravenna.packs.store.stored import DamagedPack, PackStore
from ravenna.packs.store.workspace import ProgressCallback, workspace
from ravenna.recovery import adoption
from ravenna.recovery.archived import archived_state
from ravenna.refcas import installation
from ravenna.refcas.archive import Archive
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

_AT_ONCE = 8


class ExportResult(NamedTuple):
    """What an export has written."""

    id: str  # of the repository
    version: int
    refs: int  # without the server's own
    lfs_objects: int
    last_change_ms: int  # of a ref
    complete_ms: int  # Every write acknowledged before this is there.


class Export:
    """Exports a repository as it was last archived. It needs no server, and one may run meanwhile."""

    def __init__(self, blobs: BlobStore, git: Git, runtime: Runtime, report: ProgressCallback) -> None:
        self._blobs = blobs
        self._git = git
        self._runtime = runtime
        self._report = report

    async def run(self, name: str, repository_id: str, target: Path) -> ExportResult:
        """Write a bare repository, with its LFS objects, which appears at `target` only once it is whole.

        `repository_id` may be empty, unless the repository is deleted or the name is ambiguous.
        """
        if target.exists() and not _is_empty_directory(target):
            raise AlreadyExists(f"{target} exists; give a new or an empty folder")
        owner, _ = await installation.read_from_store(self._blobs)
        if not owner:
            raise FailedPrecondition("the blob store holds no installation; check --data or --blob")
        if not repository_id:
            repository_id = await self._find_id(name)
        state = await self._read_state(repository_id)
        if state.header.name != name or state.header.destroyed:
            raise NotFound(f"the blob store holds no repository {name} with the id {repository_id}")

        target.parent.mkdir(parents=True, exist_ok=True)
        # The scratch directory is beside the target, so that the result can be renamed into place.
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            staged = Path(scratch, "whole")
            state = await self._copy_one_version(state, staged)
            await self._repack(staged)
            lfs_objects = await self._copy_lfs_objects(repository_id, staged)

            # Erased LFS objects were passed over, which is right only if the exported version needs none.
            later = await self._read_state(repository_id)
            if later.header.destroyed:
                raise NotFound(f"repository {name} was erased meanwhile")
            if later.may_have_lost_lfs_objects(state.version):
                raise Unavailable(f"LFS objects of {name} were erased meanwhile; try again")
            await self._runtime.threads.run(_sync_and_rename, staged, target)

        return ExportResult(
            id=repository_id,
            version=state.version,
            refs=sum(1 for ref in state.refs.targets if not ref.startswith(INTERNAL)),
            lfs_objects=lfs_objects,
            last_change_ms=state.updated_ms,
            complete_ms=max(owner.archived_ms, state.updated_ms, state.header.created_ms),
        )

    async def _read_state(self, repository_id: str) -> State:
        archive = Archive(repository_id, self._blobs, self._runtime)
        # It tries twice, since a running server may have swept the checkpoint that was listed.
        with suppress(DataLoss):
            return await archived_state(archive, repository_id)
        return await archived_state(archive, repository_id)

    async def _find_id(self, name: str) -> str:
        """Find the live repository of a name. The catalog is in the log store, so every archive is read."""
        self._report("listing the blob store")
        all_ids = await adoption.repository_ids(self._blobs)
        live: list[str] = []
        deleted: list[str] = []
        damage: list[str] = []
        started = 0

        async def read_name(repository_id: str) -> None:
            nonlocal started
            started += 1
            self._report("reading the archives", started, len(all_ids))
            try:
                state = await self._read_state(repository_id)
            except (DataLoss, FailedPrecondition) as error:
                damage.append(str(error))
                return
            header = state.header
            if header.name != name or header.destroyed:
                return
            if header.deleted_ms:
                deleted.append(repository_id)
            else:
                live.append(repository_id)

        await for_each(all_ids, read_name, _AT_ONCE)
        if len(live) == 1:
            return live[0]
        if live:  # One has lost the name since it was last archived.
            raise FailedPrecondition(f"several are named {name}; choose with --id: {', '.join(live)}")
        if deleted:
            raise NotFound(f"repository {name} has been deleted; export it with --id: {', '.join(deleted)}")
        if damage:
            raise DataLoss(f"no readable archive is that of {name}, and one is damaged: {damage[0]}")
        raise NotFound(f"the blob store holds no repository {name}; a new one is there within a minute")

    async def _copy_one_version(self, state: State, directory: Path) -> State:
        """Make a bare repository of a state, or of a later one if its packs are swept meanwhile.

        Returns the state that was copied.
        """
        repository_id = state.header.repository_id
        runtime = self._runtime
        store = PackStore(self._blobs, runtime)
        async with workspace(directory.parent, repository_id, store, runtime) as space:
            for _ in range(runtime.limits.refcas.fence_retries_max):
                listed = state.packs.values()
                try:
                    thin = await space.fetch([pack for pack in listed if pack.thin], self._report)
                    complete = await space.fetch([pack for pack in listed if not pack.thin], self._report)
                except DamagedPack as damage:
                    state = await self._read_state(repository_id)
                    if damage.name in state.packs:  # It is still listed, so the damage is real.
                        raise
                    continue
                header = state.header
                if thin:  # Git cannot read a pack whose deltas rest on other packs.
                    stem = str(space.new_path())
                    completed = await runtime.threads.run(
                        complete_locally, thin, complete, stem, header.object_format
                    )
                    complete.append(completed)
                _drop_queue_refs(state)
                view = await space.view(state, complete)
                view.rename(directory)
                bare.initialize(directory, header.object_format, header.head)
                return state
        raise Unavailable("the repository changes faster than it can be copied; try again")

    async def _repack(self, directory: Path) -> None:
        """Replace the copied packs by one of what the refs reach. Like a clone, it lacks retained tips."""
        self._report("repacking")
        copied_files = list(directory.glob("objects/pack/*"))
        await run_git(self._git, ["repack", "-a", "-n"], directory)
        for path in copied_files:  # Git deletes only packs that it has named.
            path.unlink()

    async def _copy_lfs_objects(self, repository_id: str, directory: Path) -> int:
        """Copy the LFS objects that are not erased meanwhile to where Git LFS looks. Returns how many."""
        objects = LfsObjects(repository_id, self._blobs, self._runtime)
        pointers = [pointer async for pointer in objects.list()]
        started = 0
        copied = 0

        async def copy(pointer: Pointer) -> None:
            nonlocal started, copied
            started += 1
            self._report("copying LFS objects", started, len(pointers))
            path = directory / pointer.path
            path.parent.mkdir(parents=True, exist_ok=True)
            async with objects.unless_erased(pointer.oid):
                with path.open("wb") as file:
                    async for piece in objects.read(pointer):
                        await self._runtime.run_to_completion(file.write, piece)
                copied += 1
                return
            path.unlink()  # Only an erasure leaves the block before its end with no error.

        await for_each(pointers, copy, _AT_ONCE)
        return copied


def _drop_queue_refs(state: State) -> None:
    """Delete the candidates, and the refs that keep queued commits. Without their queue they mean nothing."""
    for name in [*state.queues.candidate_refs(), *state.refs.under(QUEUED)]:
        state.refs.put(name, oid=b"", peeled=b"", time_ms=0)


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _sync_and_rename(staged: Path, target: Path) -> None:
    """Give a directory its final name, durably, once all that is in it is durable. It blocks."""
    for path in (*staged.rglob("*"), staged):
        sync_directory(path)  # It syncs a file just as well.
    os.replace(staged, target)
    sync_directory(target.parent)
