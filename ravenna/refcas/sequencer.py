"""The sequencer of one repository: its state in memory, group commit, and version checks."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import NamedTuple

from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import DataLoss, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import rules
from ravenna.refcas.archive import HistoryGone
from ravenna.refcas.interface import StateUpdate, Status, Verdict
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import Appended
from ravenna.refcas.state import State
from ravenna.runtime import Runtime, settle

log = logging.getLogger(__name__)

_UNCHANGED = StateUpdate()


class _Waiting(NamedTuple):
    commit: pb.Commit
    answer: asyncio.Future[Verdict]


class _Recent:
    """The newest records, for readers that are a little behind and for Commits that are sent again."""

    def __init__(self, version: int, bytes_max: int) -> None:
        self.after = version  # It holds every record after this version.
        self.entries: dict[bytes, pb.Entry] = {}  # by Commit id
        self._records: deque[tuple[pb.LogRecord, int]] = deque()
        self._bytes_left = bytes_max

    def add(self, record: pb.LogRecord) -> None:
        size = record.ByteSize()
        self._records.append((record, size))
        self._bytes_left -= size
        for entry in record.entries:
            self.entries[entry.commit.id] = entry
        while self._bytes_left < 0 and len(self._records) > 1:
            oldest, size = self._records.popleft()
            self._bytes_left += size
            self.after = oldest.last_version
            for entry in oldest.entries:
                self.entries.pop(entry.commit.id, None)

    def since(self, version: int) -> list[pb.LogRecord]:
        newer = takewhile(lambda pair: pair[0].last_version > version, reversed(self._records))
        return [record for record, _ in newer][::-1]


class Sequencer:
    """Any number may run for one repository: the conditional append keeps them in order.

    The state holds only what is in the log, and moves only in `_absorb`, between awaits. So reads
    need no lock, and never wait for an append that has not landed.
    """

    def __init__(self, repository_id: str, journal: Journal, runtime: Runtime) -> None:
        self._id = repository_id
        self._journal = journal
        self._runtime = runtime
        self._state = State.empty(repository_id)
        self._loaded = False
        self._recent = _Recent(0, 0)
        self._confirm = SharedCheck(self._catch_up, runtime.limits.refcas.check_gather_seconds)
        self._queue: deque[_Waiting] = deque()
        self._draining = False
        self._grown = asyncio.Event()
        self._appending: asyncio.Event | None = None

    @property
    def busy(self) -> bool:
        return self._draining

    @property
    def pack_count(self) -> int:
        return len(self._state.packs)

    async def read(self, version: int) -> StateUpdate:
        await self._confirm()
        if version == self._state.version:
            return _UNCHANGED
        if version > self._state.version:
            raise self._gone_back(version)
        if version and version >= self._recent.after:
            return StateUpdate(records=self._recent.since(version))
        return StateUpdate(snapshot=self._state.copy())

    async def read_log(self, after: int, wait: bool) -> Sequence[pb.LogRecord]:
        if wait and self._loaded and after == self._state.version:
            with suppress(TimeoutError):  # A record that another sequencer appends is not heard of.
                async with asyncio.timeout(self._runtime.limits.events.log_wait_seconds):
                    await self._grown.wait()
        if after >= self._state.version:
            await self._confirm()
        if after > self._state.version:
            raise self._gone_back(after)
        if after >= self._recent.after:
            return self._recent.since(after)
        async with aclosing(self._journal.history(after, self._state.version)) as history:
            return await anext(history)

    async def snapshot(self) -> State:
        await self._confirm()
        return self._state.copy()

    async def commit(self, commit: pb.Commit) -> Verdict:
        if len(self._queue) >= self._runtime.limits.refcas.queued_commits_max:
            return _unavailable(commit, "the repository's log is busy; try again")
        answer: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(commit, answer))
        if not self._draining:
            self._draining = True
            self._runtime.tasks.share(self._drain())
        return await answer

    async def _drain(self) -> None:
        """All that arrives while an append is in flight goes out as the next record."""
        try:
            while self._queue:
                batch = self._take_batch()
                commits = {commit.id: commit for commit, _ in batch}  # A retry may meet its first try.
                verdicts: dict[bytes, Verdict] = {}
                try:
                    await self._sequence(commits, verdicts)
                except Exception as error:
                    if not isinstance(error, RavennaError):
                        log.exception("the sequencer failed", extra={"repository_id": self._id})
                        error = OutcomeUnknown("internal error")
                    for id, commit in commits.items():
                        verdicts.setdefault(id, failure_verdict(commit, error))
                for commit, answer in batch:
                    settle(answer, verdicts[commit.id])
        finally:
            self._draining = False

    def _take_batch(self) -> list[_Waiting]:
        batch = [self._queue.popleft()]
        if not rules.stands_alone(batch[0].commit):
            left = self._runtime.limits.refcas.record_transactions_max - len(batch[0].commit.transactions)
            while self._queue and left > 0 and not rules.stands_alone(self._queue[0].commit):
                batch.append(self._queue.popleft())
                left -= len(batch[-1].commit.transactions)
        return batch

    async def _sequence(self, commits: dict[bytes, pb.Commit], verdicts: dict[bytes, Verdict]) -> None:
        """Give every Commit its verdict. A failure leaves those that were reached by then."""
        if not self._loaded:
            await self._confirm()
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            await self._recall([c for c in commits.values() if c.id not in verdicts], verdicts)
            fresh = [commit for commit in commits.values() if commit.id not in verdicts]
            if not fresh:
                return
            version = self._state.version
            record, outcomes = rules.decide(self._state, fresh, self._runtime.now_ms())
            appended = await self._append(record) if record else None
            if appended is not Appended.DONE:
                await self._confirm()
                if self._state.version != version:
                    continue
                if appended is Appended.HEAD_MOVED:
                    raise self._gone_back(version)
                if appended is Appended.SWAP_REFUSED:
                    outcomes = [rules.refuse_all(fresh[0], pb.Outcome.NAME_TAKEN, "the name is taken")]
            for commit, its_outcomes in zip(fresh, outcomes, strict=True):
                accepted = not all(outcome.refusal for outcome in its_outcomes)
                verdicts[commit.id] = Verdict(Status.COMMITTED if accepted else Status.REJECTED, its_outcomes)
            return
        raise Unavailable("the repository's log is contended; try again")

    async def _recall(self, commits: Sequence[pb.Commit], verdicts: dict[bytes, Verdict]) -> None:
        """Answer the Commits that are in the log already, and those that cannot be shown not to be."""
        searched_after = searched_through = self._recent.after
        horizon = self._state.version - self._runtime.limits.refcas.lookback_versions_max
        if old := {c.id: c.since_version for c in commits if horizon <= c.since_version < searched_after}:
            try:
                async for records in self._journal.history(min(old.values()), searched_through):
                    for entry in (e for record in records for e in record.entries if e.commit.id in old):
                        verdicts[entry.commit.id] = Verdict(Status.COMMITTED, entry.outcomes)
                searched_after = min(old.values())
            except HistoryGone:
                pass
        if searched_through < self._recent.after:  # Records came and went during the search.
            searched_after = self._recent.after
        for commit in commits:
            if recent := self._recent.entries.get(commit.id):
                verdicts[commit.id] = Verdict(Status.COMMITTED, recent.outcomes)
            elif commit.since_version < searched_after:
                verdicts.setdefault(commit.id, Verdict(Status.UNKNOWN, reason="the request is too old"))

    async def _append(self, record: pb.LogRecord) -> Appended:
        self._appending = finished = asyncio.Event()
        try:
            appended = await self._journal.append(record, self._state.header)
            if appended is Appended.DONE:
                self._absorb(record)
            return appended
        finally:
            self._appending = None
            finished.set()

    async def _catch_up(self) -> None:
        if not self._loaded:
            await self._load()
        known = self._state.version
        head = await self._journal.version()
        if head < known:
            raise self._gone_back(known)
        if head > self._state.version and self._appending:
            await self._appending.wait()  # Most likely that append has landed, and spares a read.
        if head > self._state.version:
            try:
                async for records in self._journal.history(self._state.version, head):
                    for record in records:
                        self._absorb(record)
            except HistoryGone:
                await self._load()

    async def _load(self) -> None:
        state = await self._journal.load()
        if state.version >= self._state.version:
            self._state, self._loaded = state, True
            self._recent = _Recent(state.version, self._runtime.limits.refcas.recent_records_bytes_max)

    def _absorb(self, record: pb.LogRecord) -> None:
        if record.last_version > self._state.version:
            self._state.apply(record)
            self._recent.add(record)
            self._grown.set()
            self._grown.clear()

    def _gone_back(self, version: int) -> DataLoss:
        return DataLoss(f"the log of repository {self._id} has gone back to before version {version}")


def failure_verdict(commit: pb.Commit, error: RavennaError) -> Verdict:
    """A store says `OutcomeUnknown` whenever a write may have happened, so any other fault rejects."""
    if isinstance(error, OutcomeUnknown):
        return Verdict(Status.UNKNOWN, reason=str(error))
    return _unavailable(commit, str(error))


def _unavailable(commit: pb.Commit, reason: str) -> Verdict:
    return Verdict(Status.REJECTED, rules.refuse_all(commit, pb.Outcome.UNAVAILABLE, reason))
