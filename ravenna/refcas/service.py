"""Ref-CAS in this process: a sequencer for each active repository, and the archiver."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import each
from ravenna.errors import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog, installation, rules, schedule
from ravenna.refcas.interface import Archived, Due, StateUpdate, Status, Verdict, Work
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import Appended, LogStore, Swap
from ravenna.refcas.sequencer import Sequencer, failure_verdict
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_ARCHIVE_PAGE = 256
_ARCHIVES_AT_ONCE = 4


class RefCasService:
    def __init__(self, log_store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
        self._log = log_store
        self._blobs = blobs
        self._runtime = runtime
        self._sequencers: OrderedDict[str, Sequencer] = OrderedDict()  # least recently used first
        self._used: set[str] = set()
        self._busy: dict[str, float] = {}  # until when, by the loop's clock
        self._became_busy = asyncio.Event()
        self._archived_ms = 0  # when the last whole pass of the archiver began

    async def resolve(self, name: str) -> str | None:
        return await catalog.resolve(self._log, name)

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        return await catalog.list_names(self._log, prefix, after, limit)

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._log.get_many(keys)

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        return await self._log.scan(prefix, after, limit)

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        return await self._log.swap(swaps)

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        return await self._sequencer(repository_id).read(version)

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        return await self._sequencer(repository_id).read_log(after, wait)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        sequencer, limits = self._sequencer(repository_id), self._runtime.limits
        verdict = await sequencer.commit(commit)
        if commit.packs and sequencer.pack_count >= limits.merge.segment_packs:
            self._busy[repository_id] = asyncio.get_running_loop().time() + limits.compactor.work_wait_seconds
            self._became_busy.set()
        return verdict

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        if first is None:
            return await self.commit(repository_id, creation)
        # No one else knows the id yet, so the two need no sequencer to share a record.
        state, now_ms = State.empty(repository_id), self._runtime.now_ms()
        record, _ = rules.decide(state, [creation], now_ms)
        assert record
        header = state.header
        state.apply(record)
        rest, [outcomes] = rules.decide(state, [first], now_ms)
        if rest is None:
            return Verdict(Status.REJECTED, outcomes)
        record.entries.extend(rest.entries)
        record.last_version = rest.last_version
        try:
            appended = await self._journal(repository_id).append(record, header)
        except RavennaError as error:
            return failure_verdict(first, error)
        if appended is Appended.SWAP_REFUSED:
            return Verdict(
                Status.REJECTED, rules.refuse_all(first, pb.Outcome.NAME_TAKEN, "the name is taken")
            )
        if appended is Appended.HEAD_MOVED:  # By an earlier try, or by the sweep of too slow an upload.
            return await self.commit(repository_id, first)
        return Verdict(Status.COMMITTED, outcomes)

    async def load(self, repository_id: str) -> State:
        return await self._journal(repository_id).load()

    async def archive_log(self, repository_id: str, checkpoint: bool) -> Archived:
        await installation.begin_archive_round(self._log, self._blobs)  # An old log must not lead to a sweep.
        return await self._archive(repository_id, checkpoint)

    async def read_clock(self, repository_id: str) -> int:
        return self._runtime.now_ms()

    async def find_work(self) -> Work:
        self._forget_busy()
        due = await schedule.due(self._log, self._runtime.now_ms(), _ARCHIVE_PAGE)
        if not self._busy and not due:
            self._became_busy.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._runtime.limits.compactor.work_wait_seconds):
                    await self._became_busy.wait()
        return Work(list(self._busy), due)

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[Due]) -> None:
        await schedule.schedule(self._log, self._runtime, repository_id, time_ms, done)

    async def archive(self) -> None:
        """Archive and trim every log that has a tail, whichever node wrote it."""
        failures: list[RavennaError] = []

        async def archive(repository_id: str) -> None:
            try:
                await self._archive(repository_id, checkpoint=False)
            except RavennaError as error:  # One repository's trouble must not hold up the others.
                log.error("archiving failed", extra={"repository_id": repository_id, "cause": str(error)})
                failures[:] = [error]

        started_ms = self._runtime.now_ms()
        page = await self._log.untrimmed("", _ARCHIVE_PAGE)
        if page:
            await installation.begin_archive_round(self._log, self._blobs, self._archived_ms)
        while page:
            await each(page, archive, _ARCHIVES_AT_ONCE)
            page = await self._log.untrimmed(page[-1], _ARCHIVE_PAGE)
        if failures:
            raise failures[0]
        self._archived_ms = started_ms

    async def drop_idle(self) -> None:
        """Forget the repositories that have not been used since the last call."""
        for repository_id, sequencer in list(self._sequencers.items()):
            if repository_id not in self._used and not sequencer.busy:
                del self._sequencers[repository_id]
        self._used.clear()
        self._forget_busy()

    def _forget_busy(self) -> None:
        now = asyncio.get_running_loop().time()
        self._busy = {repository_id: until for repository_id, until in self._busy.items() if until > now}

    async def _archive(self, repository_id: str, checkpoint: bool) -> Archived:
        # Every write passes here, and this comes before the trim, so no crash hides one from the workers.
        head = await self._log.head(repository_id)
        if head.trimmed < head.version:
            await schedule.schedule(self._log, self._runtime, repository_id, 0)
        journal = self._journal(repository_id)
        return await journal.archive(lambda: self._sequencer(repository_id).snapshot(), checkpoint)

    def _journal(self, repository_id: str) -> Journal:
        return Journal(repository_id, self._log, self._blobs, self._runtime)

    def _sequencer(self, repository_id: str) -> Sequencer:
        self._used.add(repository_id)
        if sequencer := self._sequencers.get(repository_id):
            self._sequencers.move_to_end(repository_id)
            return sequencer
        if len(self._sequencers) >= self._runtime.limits.node.repositories_open_max:
            self._sequencers.popitem(last=False)  # If it is busy it finishes, as any second sequencer may.
        sequencer = Sequencer(repository_id, self._journal(repository_id), self._runtime)
        self._sequencers[repository_id] = sequencer
        return sequencer
