"""A repository as a worker sees it, and the steps that all of a worker's jobs share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import TypeVar, TypeVarTuple

from ravenna.blob import BlobStore
from ravenna.errors import Aborted, Unavailable
from ravenna.git.process import Git
from ravenna.packs import helper
from ravenna.packs.helper import Helpers
from ravenna.packs.stored import DamagedPack, NewPack, PackStore, stored_bytes, weight
from ravenna.packs.workspace import Workspace, workspace
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import Archive
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.runtime import Runtime

T = TypeVar("T")
Args = TypeVarTuple("Args")

ACTOR = "ravenna"


@dataclass(frozen=True)
class JobResources:
    runtime: Runtime
    refcas: RefCas
    blobs: BlobStore
    git: Git
    helpers: Helpers
    scratch: Path
    # The time on each of the cluster's nodes, by the heartbeats that they have recorded.
    node_times_ms: Callable[[], Sequence[int]] = tuple


class MaintainedRepository(Follower):
    def __init__(self, repository_id: str, tools: JobResources) -> None:
        super().__init__(repository_id, tools.refcas)
        self.tools = tools
        self.runtime = tools.runtime
        self.limits = tools.runtime.limits
        self.store = PackStore(tools.blobs, tools.runtime)
        self.archive = Archive(repository_id, tools.blobs, tools.runtime)

    async def agreed_time_ms(self) -> int:
        """The time by which retention ends. No one clock that runs fast can bring it forward.

        It is not past the clock that dates the log's records. That one may be on this machine, so it is
        not past the time that most nodes have reached either. These clocks move with no write, so things
        come due in a quiet repository too.
        """
        times_ms = [await self.tools.refcas.read_clock(self.id), self.runtime.now_ms()]
        if node_times_ms := self.tools.node_times_ms():
            times_ms.append(median_low(node_times_ms))
        return min(times_ms)

    def workspace(self) -> AbstractAsyncContextManager[Workspace]:
        return workspace(self.tools.scratch, self.id, self.store, self.runtime)

    def fit_in_memory(self, packs: Sequence[pb.Pack]) -> bool:
        return sum(map(weight, packs)) <= self.limits.merge.merge_in_memory_bytes_max

    async def work_on(self, packs: Sequence[pb.Pack], job: Callable[[*Args], T], *arguments: *Args) -> T:
        """Run a blocking job whose cost follows these packs: in a thread, or if large in a helper."""
        if self.fit_in_memory(packs):
            return await self.runtime.threads.run(job, *arguments)
        return await helper.call(self.tools.helpers, job, *arguments)

    async def change(
        self, transaction: pb.Transaction, new: Sequence[NewPack] = (), settings_version: int | None = None
    ) -> list[pb.Pack]:
        """Upload the packs under new names, and commit. Raises `Aborted` if the rules refuse it."""
        await self.refresh()
        epoch = self.state.header.epoch
        packs = [await self.store.upload(self.id, epoch, pack) for pack in new]
        try:
            for pack in packs:  # Others are about to be deleted on the strength of it.
                await self.store.check(self.id, pack)
        except DamagedPack as damage:
            await self._abandon(packs)
            await self.refresh()
            if self.state.header.epoch != epoch:  # Then the sweep was free to take it.
                raise Aborted("a garbage collection has moved on") from None
            raise Unavailable(f"a new pack did not read back as it was written: {damage}") from None
        if packs:
            await self.refresh()
        commit = change_commit(self.state, transaction, ACTOR, self.runtime)
        commit.packs.extend(packs)
        if settings_version is not None:
            commit.settings_version = settings_version
        [outcome] = (
            await until_definite(partial(self.tools.refcas.commit, self.id, commit), self.limits)
        ).outcomes
        if outcome.refusal:
            await self._abandon(packs)
            raise (Unavailable if outcome.refusal == pb.Outcome.UNAVAILABLE else Aborted)(outcome.reason)
        self.runtime.metrics.rewritten_bytes.inc(sum(map(stored_bytes, packs)))
        await self.refresh()
        return packs

    async def _abandon(self, packs: Sequence[pb.Pack]) -> None:
        for pack in packs:
            await self.store.abandon(self.id, pack)
