"""Get the snapshot that a call of the API works on, of the current version or of a historical one.

The current version costs nothing, since its snapshot shares the repository's live state. The refs of a
historical one are rebuilt from the log, which is slow. So few are rebuilt at once, and they are cached.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ravenna.access import Caller, rights
from ravenna.blob import BlobStore
from ravenna.concurrency.flow import Flow
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import LimitExceeded
from ravenna.git.entries import TooLarge
from ravenna.refcas.archive import Archive
from ravenna.refcas.history import LogHistory, check_version
from ravenna.refcas.history_index.search import IndexedHistory
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.replica.graph.snapshot.one_version import Snapshot
from ravenna.replica.graph.visibility import Visibility, VisibilityPolicy
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import size_text

_REF_MEMORY_BYTES = 320


class SnapshotLoader:
    """Gives out snapshots of all of a replica's repositories."""

    def __init__(
        self,
        registry: Registry,
        admission: Admission,
        policy: VisibilityPolicy,
        refcas: RefCas,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        limits = runtime.limits
        self._registry = registry
        self._admission = admission
        self._policy = policy
        self._refcas = refcas
        self._blobs = blobs
        self._runtime = runtime
        self._limits = limits
        # By repository id and version.
        self._historical_states: LruCache[tuple[str, int], State] = LruCache.of_bytes(
            limits.api.past_states_bytes_max
        )
        # Hold a slot of this while reading from `log_history`.
        self.history_reads = FairSemaphore(
            limits.api.past_reads_max, limits.node.slot_wait_seconds, "reads of the past"
        )

    @asynccontextmanager
    async def enter(
        self, caller: Caller, name: str, version: int = 0, writes: bool = False
    ) -> AsyncIterator[Snapshot]:
        """Admit a call of the API, check that the caller may open the repository, and give its snapshot.

        Version 0 means the newest. Do all of the call's work inside the block: it counts against the
        caller's fair share until it leaves, and `TooLarge` raised there becomes an error for the user.
        """
        with await self._admission.enter(Flow((name, writes), caller.quota_key)):
            permission = rights.Permission.WRITE if writes else rights.Permission.READ
            try:
                repository = await self._registry.get(caller, name, permission)
                yield await self.at(repository, version, self._policy.for_caller(caller, repository))
            except TooLarge:
                raise LimitExceeded(
                    "the request reads over the limit of one call, or a commit or a tree of over "
                    f"{size_text(self._limits.fetch.read_object_bytes_max)}; ask for less, or clone"
                ) from None

    async def at(
        self, repository: Repository, version: int = 0, visibility: Visibility | None = None
    ) -> Snapshot:
        """Return a snapshot for a call that has been admitted already. Version 0 means the newest.

        With no `visibility`, it shows what a caller with a token for the repository may read.
        """
        visibility = visibility or self._policy.for_any_token(repository)
        if version > repository.state.version:  # This node may be allowed to lag.
            await repository.refresh()
        state = repository.state
        if version not in (0, state.version):
            check_version(version, state.oldest_version, state.header.horizon_version, state.version)
            state = await self._historical_state(repository, version)
        return Snapshot(repository, state, visibility, self._runtime)

    def log_history(self, repository: Repository) -> LogHistory:
        """Return a reader of the repository's log. Use it while holding a slot of `history_reads`."""
        return IndexedHistory(repository.id, self._refcas, self._blobs, self._runtime)

    async def _historical_state(self, repository: Repository, version: int) -> State:
        """Return the header and the refs of an earlier version. Objects are read from the current packs."""
        key = repository.id, version
        state = self._historical_states.get(key)
        if state:
            return state
        async with self.history_reads.hold():
            state = self._historical_states.get(key)  # Another call may have rebuilt it during the wait.
            if not state:
                archive = Archive(repository.id, self._blobs, self._runtime)
                state = await self.log_history(repository).state_at(version, archive)
        without_packs = State(state.header, version, state.refs)
        self._historical_states.put(key, without_packs, _REF_MEMORY_BYTES * len(without_packs.refs.targets))
        return without_packs
