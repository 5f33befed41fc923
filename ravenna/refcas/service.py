"""Ref-CAS in this process: a sequencer for each active repository, and the archiver."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.lru import LruCache
from ravenna.errors import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog, installation, large_records, rules, schedule
from ravenna.refcas.interface import ArchiveProgress, CommitStatus, ScheduledJob, StateUpdate, Verdict, Work
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import AppendResult, LogStore, Swap
from ravenna.refcas.sequencer import Sequencer, failure_verdict
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_ARCHIVE_PAGE_LOGS = 256
_DUE_JOBS_MAX = 256
_ARCHIVES_AT_ONCE = 4


class RefCasService:
    """The `RefCas` that works on the stores directly. `interface.py` has each method's contract.

    Its owner calls `archive` and `drop_idle` periodically.
    """

    def __init__(self, log_store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
        self._log_store = log_store
        self._blobs = blobs
        self._runtime = runtime
        # One that is evicted while it is busy finishes its work, as any second sequencer may.
        self._sequencers: LruCache[str, Sequencer] = LruCache(runtime.limits.node.repositories_open_max)
        self._recently_used: set[str] = set()  # the repositories used since the last `drop_idle`
        # The repositories that `find_work` reports as busy, and until when, by the loop's clock.
        self._busy_until: dict[str, float] = {}
        self._became_busy = asyncio.Event()
        self._archived_ms = 0  # when the last whole pass of the archiver began

    async def resolve(self, name: str) -> str | None:
        """Look a name up in the catalog."""
        return await catalog.resolve(self._log_store, name)

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """Read one page of names from the catalog."""
        return await catalog.list_names(self._log_store, prefix, after, limit)

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read keys straight from the log store."""
        return await self._log_store.get_many(keys)

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Scan keys straight from the log store."""
        return await self._log_store.scan(prefix, after, limit)

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        """Swap keys straight in the log store."""
        return await self._log_store.swap(swaps)

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        """Ask the repository's sequencer what has changed since a version."""
        return await self._sequencer(repository_id).read(version)

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        """Ask the repository's sequencer for the records after a version."""
        return await self._sequencer(repository_id).read_log(after, wait)

    async def read_versions(self, repository_ids: Sequence[str]) -> list[int]:
        """Read versions straight from the log store."""
        return await self._log_store.versions(repository_ids)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        """Pass a Commit to the repository's sequencer, and wake the compactors if packs are piling up."""
        sequencer = self._sequencer(repository_id)
        limits = self._runtime.limits
        verdict = await sequencer.commit(commit)
        if commit.packs and sequencer.pack_count >= limits.merge.segment_packs:
            now = asyncio.get_running_loop().time()
            self._busy_until[repository_id] = now + limits.compactor.work_wait_seconds
            self._became_busy.set()
        return verdict

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        """Create a repository. With `first`, both Commits go into one record, or neither does."""
        if first is None:
            return await self.commit(repository_id, creation)

        # No one else knows the id yet, so the two need no sequencer to share a record.
        state = State.empty(repository_id)
        now_ms = self._runtime.now_ms()
        record = rules.decide(state, [creation], now_ms).record
        assert record
        header_before = state.header
        state.apply(record)
        record_of_first, [outcomes] = await large_records.decide(
            state, [first], now_ms, self._runtime.threads
        )
        if record_of_first is None:
            return Verdict(CommitStatus.REJECTED, outcomes)
        record.entries.extend(record_of_first.entries)
        record.last_version = record_of_first.last_version

        try:
            appended = await self._journal(repository_id).append(record, header_before)
        except RavennaError as error:
            return failure_verdict(first, error)
        if appended is AppendResult.SWAP_REFUSED:
            return Verdict(
                CommitStatus.REJECTED, rules.refuse_all(first, pb.Outcome.NAME_TAKEN, "the name is taken")
            )
        if appended is AppendResult.HEAD_MOVED:
            # The log was started by an earlier try, or by the sweep of too slow an upload. The sequencer
            # finds out which.
            return await self.commit(repository_id, first)
        return Verdict(CommitStatus.COMMITTED, outcomes)

    async def load(self, repository_id: str) -> State:
        """Rebuild the state from the journal, bypassing the sequencer."""
        return await self._journal(repository_id).load()

    async def archive_log(self, repository_id: str, checkpoint: bool) -> ArchiveProgress:
        """Archive one repository's log now."""
        # This raises if the log store is an old copy, which must not lead to a sweep.
        await installation.begin_archive_round(self._log_store, self._blobs)
        return await self._archive(repository_id, checkpoint)

    async def read_clock(self, repository_id: str) -> int:
        """Return this process's time, which is what its sequencers put in records."""
        return self._runtime.now_ms()

    async def find_work(self) -> Work:
        """Return the due jobs and this node's busy repositories, after a short wait if there are none."""
        self._expire_busy()
        due = await schedule.due(self._log_store, self._runtime.now_ms(), _DUE_JOBS_MAX)
        if not self._busy_until and not due:
            self._became_busy.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._runtime.limits.compactor.work_wait_seconds):
                    await self._became_busy.wait()
        return Work(list(self._busy_until), due)

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[ScheduledJob]) -> None:
        """Add and clear scheduled jobs in the catalog."""
        await schedule.schedule(self._log_store, self._runtime, repository_id, time_ms, done)

    async def archive(self) -> None:
        """Archive and trim every log that has a tail, whichever node wrote it."""
        last_failure: RavennaError | None = None

        async def archive_one(repository_id: str) -> None:
            nonlocal last_failure
            try:
                await self._archive(repository_id, checkpoint=False)
            except RavennaError as error:  # One repository's trouble must not hold up the others.
                log.error("archiving failed", extra={"repository_id": repository_id, "cause": str(error)})
                last_failure = error

        started_ms = self._runtime.now_ms()
        page = await self._log_store.untrimmed("", _ARCHIVE_PAGE_LOGS)
        if page:
            await installation.begin_archive_round(self._log_store, self._blobs, self._archived_ms)
        while page:
            await for_each(page, archive_one, _ARCHIVES_AT_ONCE)
            page = await self._log_store.untrimmed(page[-1], _ARCHIVE_PAGE_LOGS)
        if last_failure:
            raise last_failure
        self._archived_ms = started_ms

    async def drop_idle(self) -> None:
        """Forget the repositories that have not been used since the last call."""
        for repository_id, sequencer in self._sequencers.items():
            if repository_id not in self._recently_used and not sequencer.busy:
                self._sequencers.pop(repository_id)
        self._recently_used.clear()
        self._expire_busy()

    def _expire_busy(self) -> None:
        now = asyncio.get_running_loop().time()
        self._busy_until = {
            repository_id: until for repository_id, until in self._busy_until.items() if until > now
        }

    async def _archive(self, repository_id: str, checkpoint: bool) -> ArchiveProgress:
        """Archive one log, and schedule a compactor's job for the repository if it has been written to."""
        # Every write passes here, and the job is scheduled before the trim. So no crash can hide a write
        # from the compactors.
        head = await self._log_store.head(repository_id)
        if head.trimmed < head.version:
            await schedule.schedule(self._log_store, self._runtime, repository_id, time_ms=0)
        journal = self._journal(repository_id)
        return await journal.archive(lambda: self._sequencer(repository_id).snapshot(), checkpoint)

    def _journal(self, repository_id: str) -> Journal:
        return Journal(repository_id, self._log_store, self._blobs, self._runtime)

    def _sequencer(self, repository_id: str) -> Sequencer:
        """Return the repository's sequencer. A new one loads its state when it is first used."""
        self._recently_used.add(repository_id)
        sequencer = self._sequencers.get(repository_id)
        if sequencer is None:
            sequencer = Sequencer(repository_id, self._journal(repository_id), self._runtime)
            self._sequencers.put(repository_id, sequencer)
        return sequencer
