"""A repository as a compactor sees it, and the steps that all of a compactor's jobs share."""

import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import TypeVar, TypeVarTuple

from ravenna.blob import BlobStore
from ravenna.compaction.plan import total_weight
from ravenna.errors import Aborted, DataLoss, RavennaError, Unavailable, disk_errors
from ravenna.git.process import Git
from ravenna.packs import helper
from ravenna.packs.helper import Helpers
from ravenna.packs.store.stored import DamagedPack, NewPack, PackStore, stored_bytes
from ravenna.packs.store.workspace import Workspace, workspace
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import Archive
from ravenna.refcas.follower import Follower
from ravenna.refcas.history_index.store import IndexStore
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

T = TypeVar("T")
Args = TypeVarTuple("Args")

ACTOR = "ravenna"  # who the log says made a compactor's transactions

_COLLECTION_COPIES = 4  # the download, the pack that git writes, its verified copy, and the upload


async def _no_caches(repository_id: str, version: int) -> list[str]:
    return []


@dataclass(frozen=True)
class JobResources:
    """What a compactor process works with. There is no pack cache, since jobs read from the blob store."""

    runtime: Runtime
    refcas: RefCas
    blobs: BlobStore
    git: Git
    helpers: Helpers
    scratch: Path  # the directory in which jobs make their workspaces
    # The time on each of the cluster's nodes, by the heartbeats that they have recorded. By default, none.
    node_times_ms: Callable[[], Sequence[int]] = tuple
    # Has every replica drop what it has cached of a repository from before a version. Returns the problems.
    scrub_caches: Callable[[str, int], Awaitable[list[str]]] = _no_caches
    blob_folder: Path | None = None  # where the blob store is, if it is a folder


class MaintainedRepository(Follower):
    """One repository, for a compactor: its state as of the last `refresh`, its stores, and `change`.

    Several jobs may share it, so the state can move at any await. A job that needs one version copies it.
    """

    def __init__(self, repository_id: str, resources: JobResources) -> None:
        super().__init__(repository_id, resources.refcas)
        self.resources = resources
        self.runtime = resources.runtime
        self.limits = resources.runtime.limits
        self.store = PackStore(resources.blobs, resources.runtime)
        self.archive = Archive(repository_id, resources.blobs, resources.runtime)
        self.index = IndexStore(repository_id, resources.blobs, resources.runtime.threads)

    @property
    def format_name(self) -> str:
        """The name of the object format, "sha1" or "sha256". It never changes."""
        return self.state.header.object_format

    async def agreed_time_ms(self) -> int:
        """Return the time by which retention ends. No one clock that runs fast can bring it forward.

        It is not past the clock that dates the log's records. That one may be on this machine, so it is
        not past the time that most nodes have reached either. These clocks move with no write, so things
        come due in a quiet repository too.
        """
        times_ms = [await self.resources.refcas.read_clock(self.id), self.runtime.now_ms()]
        node_times_ms = self.resources.node_times_ms()
        if node_times_ms:
            times_ms.append(median_low(node_times_ms))
        return min(times_ms)

    def workspace(self) -> AbstractAsyncContextManager[Workspace]:
        """Open a scratch directory for one job's packs, which is removed at the end of the block."""
        return workspace(self.resources.scratch, self.id, self.store, self.runtime)

    @asynccontextmanager
    async def reading_log_of(self, state: State) -> AsyncIterator[None]:
        """Raise `Aborted` in place of a `DataLoss`, if the log may have been swept since this state."""
        try:
            yield
        except DataLoss:
            await self.abort_if_overtaken(state.header.horizon_version, state.history_version)
            raise

    async def abort_if_overtaken(self, horizon_version: int, history_version: int) -> None:
        """Raise `Aborted` if the horizon or the history has moved past these, so the log may be swept."""
        await self.refresh()
        state = self.state
        if state.header.horizon_version > horizon_version or state.history_version > history_version:
            raise Aborted("another collection has ended meanwhile") from None

    async def is_short_of_room(self) -> bool:
        """Tell whether the blob store is a folder, whose disk has too little room for a usual collection."""
        folder = self.resources.blob_folder
        if not folder:
            return False
        with disk_errors("measure its disk"):
            usage = await self.runtime.threads.run(shutil.disk_usage, folder)
        return usage.free < _COLLECTION_COPIES * sum(map(stored_bytes, self.state.packs.values()))

    def fit_in_memory(self, packs: Sequence[pb.Pack]) -> bool:
        """Tell whether these packs are small enough to be worked on in the compactor's own memory."""
        return total_weight(packs) <= self.limits.merge.merge_in_memory_bytes_max

    async def run_blocking(self, packs: Sequence[pb.Pack], job: Callable[[*Args], T], *arguments: *Args) -> T:
        """Run a blocking job in a thread, or in a helper process if it is large.

        `packs` are not passed to the job. They only say how large it is.
        """
        if self.fit_in_memory(packs):
            return await self.runtime.threads.run(job, *arguments)
        return await helper.call(self.resources.helpers, job, *arguments)

    async def change(
        self,
        transaction: pb.Transaction,
        new_packs: Sequence[NewPack] = (),
        settings_version: int | None = None,
        actor: str = ACTOR,
    ) -> list[pb.Pack]:
        """Upload packs under new names, and commit a transaction that lists them. Returns them as listed.

        If the transaction was decided from the repository's settings, pass their version, so that it is
        refused if they have changed. Raises `Aborted` if Ref-CAS refuses it. On success the state has it.
        """
        await self.refresh()
        packs = await self._upload_and_verify(new_packs)
        if packs:  # The uploads took time.
            await self.refresh()
        commit = change_commit(self.state, transaction, actor, self.runtime)
        commit.packs.extend(packs)
        if settings_version is not None:
            commit.settings_version = settings_version

        # If this raises, the packs may have been listed, so they are left for the sweep to judge.
        verdict = await until_definite(partial(self.resources.refcas.commit, self.id, commit), self.limits)
        [outcome] = verdict.outcomes
        if outcome.refusal:
            await self._abandon(packs)
            if outcome.refusal == pb.Outcome.UNAVAILABLE:
                raise Unavailable(outcome.reason)
            raise Aborted(outcome.reason)
        self.runtime.metrics.rewritten_bytes.inc(sum(map(stored_bytes, packs)))
        await self.refresh()
        return packs

    async def _upload_and_verify(self, new_packs: Sequence[NewPack]) -> list[pb.Pack]:
        """Upload packs in the current epoch, and read them back, since others will go on their strength."""
        epoch = self.state.header.epoch
        packs: list[pb.Pack] = []
        try:
            for new in new_packs:
                packs.append(await self.store.upload(self.id, epoch, new))
            for pack in packs:
                await self.store.check(self.id, pack)
        except DamagedPack as damage:
            await self._abandon(packs)
            await self.refresh()
            if self.state.header.epoch != epoch:  # Then the sweep was free to delete it.
                raise Aborted("a garbage collection has moved on") from None
            raise Unavailable(f"a new pack did not read back as it was written: {damage}") from None
        except RavennaError:
            await self._abandon(packs)
            raise
        return packs

    async def _abandon(self, packs: Sequence[pb.Pack]) -> None:
        """Delete uploads that will certainly never be listed."""
        for pack in packs:
            await self.store.abandon(self.id, pack)
