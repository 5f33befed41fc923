"""Get the snapshot of a current or a historical version."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from ravenna.access import Caller, rights
from ravenna.blob import BlobStore
from ravenna.concurrency.flow import Flow
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import LimitExceeded
from ravenna.git.entries import TooLarge
from ravenna.limits import size_text
from ravenna.refcas.archive import Archive
from ravenna.refcas.history import LogHistory, check_version
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.replica.graph.snapshot.one_version import Snapshot
from ravenna.replica.graph.visibility import Visibility, VisibilityPolicy
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_REF_BYTES = 320  # in memory


class Snapshots:
    def __init__(
        self,
        registry: Registry,
        admission: Admission,
        policy: VisibilityPolicy,
        refcas: RefCas,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        limits = self._limits = runtime.limits
        self._registry = registry
        self._admission = admission
        self._policy = policy
        self._refcas = refcas
        self._blobs = blobs
        self._runtime = runtime
        self._past_states: LruCache[Any, Any] = LruCache.of_bytes(limits.api.past_states_bytes_max)
        self.past_reads = FairSemaphore(
            limits.api.past_reads_max, limits.node.slot_wait_seconds, "reads of the past"
        )

    @asynccontextmanager
    async def enter(
        self, caller: Caller, name: str, version: int = 0, writes: bool = False
    ) -> AsyncIterator[Snapshot]:
        with await self._admission.enter(Flow((name, writes), caller.key)):
            need = rights.Permission.WRITE if writes else rights.Permission.READ
            try:
                repository = await self._registry.get(caller, name, need)
                yield await self.at(repository, version, self._policy.of(caller, repository))
            except TooLarge:
                raise LimitExceeded(
                    "the request reads over the limit of one call, or a commit or a tree of over "
                    f"{size_text(self._limits.fetch.read_object_bytes_max)}; ask for less, or clone"
                ) from None

    async def at(
        self, repository: Repository, version: int = 0, visibility: Visibility | None = None
    ) -> Snapshot:
        """With no `visibility`, it is for a caller that has a token for the repository."""
        visibility = visibility or self._policy.of_any_token(repository)
        if version > repository.state.version:  # This node may be allowed to lag.
            await repository.refresh()
        if version in (0, (state := repository.state).version):
            return Snapshot(repository, state, visibility, self._runtime)
        check_version(version, state.oldest_version, state.header.horizon_version, state.version)
        if not (past := self._past_states.get(key := (repository.id, version))):
            async with self.past_reads.hold():
                archive = Archive(repository.id, self._blobs, self._runtime)
                past = self._past_states.get(key) or await self.past(repository).state_at(version, archive)
            past = State(past.header, version, past.refs)
            self._past_states.put(key, past, _REF_BYTES * len(past.refs.targets))
        return Snapshot(repository, past, visibility, self._runtime)

    def past(self, repository: Repository) -> LogHistory:
        return LogHistory(repository.id, self._refcas, self._runtime.threads)
