"""The sequencer of one repository, which puts its Commits in order and keeps its state in memory.

The problem: thousands of Commits a second need one order, but an append to the log store takes a sync or a
round of Raft. And any process may stall or die, so none can be trusted to be the only writer.

The approach is group commit, with optimistic concurrency. A Commit goes through these steps:

1. `commit` queues it. All that arrives during an append becomes the next batch.
2. `_find_already_logged` looks for its id in the log, in case it is a retry.
3. `rules.decide` judges the batch against the state in memory, and builds one record.
4. `Journal.append` stores the record, but only if the log still ends at the state's version.
5. If it does not, another sequencer has written. This one catches up and goes back to step 2.

So any number of sequencers may run for one repository. A second one costs only speed.

The invariant: the state holds only what is in the log. It moves only in `_apply` and `_load`, between awaits.
So reads need no lock, and never wait for an append that has not landed.

The hazards, and what closes each:

- The state may be behind the log. A successful append proves that it was not, but a read or a rejection
  appends nothing. So those count only after a check of the head that began after the request did.
- A sender that lost its verdict sends the Commit again, which must not be applied twice. A Commit names the
  version that its sender knew before the first try, so only later records can hold it. If those cannot all be
  searched, the verdict is "unknown", and the Commit is not decided again.
- A log store that was restored from a backup has lost acknowledged writes. A head that is behind a version
  that someone has seen raises `DataLoss`.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from ravenna.concurrency.batcher import Batcher
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import DataLoss, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import large_records, rules
from ravenna.refcas.interface import CommitStatus, StateUpdate, Verdict
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import AppendResult
from ravenna.refcas.state import State
from ravenna.runtime import Runtime, set_result_if_pending

log = logging.getLogger(__name__)

_UNCHANGED = StateUpdate()


class _QueuedCommit(NamedTuple):
    """A Commit, and the future on which its sender waits."""

    commit: pb.Commit
    verdict: asyncio.Future[Verdict]


class _RecentRecords:
    """The newest records, for readers that are a little behind and for Commits that are sent again."""

    def __init__(self, version: int, bytes_max: int) -> None:
        self.after = version  # It holds every record after this version.
        self.entries: dict[bytes, pb.Entry] = {}  # by Commit id
        self._records: deque[tuple[pb.LogRecord, int]] = deque()  # oldest first, each with its size
        self._bytes_left = bytes_max

    def add(self, record: pb.LogRecord, size_bytes: int) -> None:
        """Add the next record, and drop the oldest to make room. The newest stays, whatever its size."""
        self._records.append((record, size_bytes))
        self._bytes_left -= size_bytes
        for entry in record.entries:
            self.entries[entry.commit.id] = entry
        while self._bytes_left < 0 and len(self._records) > 1:
            oldest, oldest_bytes = self._records.popleft()
            self._bytes_left += oldest_bytes
            self.after = oldest.last_version
            for entry in oldest.entries:
                self.entries.pop(entry.commit.id, None)

    def since(self, version: int) -> list[pb.LogRecord]:
        """Return the records that end after a version, oldest first."""
        newer = []
        for record, _ in reversed(self._records):  # Most readers want only the last few.
            if record.last_version <= version:
                break
            newer.append(record)
        newer.reverse()
        return newer


class Sequencer:
    """Decides and appends one repository's Commits, and serves reads of its state."""

    def __init__(self, repository_id: str, journal: Journal, runtime: Runtime) -> None:
        self._id = repository_id
        self._journal = journal
        self._runtime = runtime
        self._state = State.empty(repository_id)
        self._loaded = False  # The first check of the head loads the state.
        self._recent = _RecentRecords(version=0, bytes_max=0)
        # After awaiting this, the state holds every write that was acknowledged before. Callers share a run.
        self._check_head = SharedCheck(self._catch_up, runtime.limits.refcas.check_gather_seconds)
        self._queue: deque[_QueuedCommit] = deque()
        self._batcher = Batcher(self._queue.__len__, self._run_batch, runtime.tasks)
        self._record_applied = asyncio.Event()  # pulsed for each record, to wake `read_log`
        self._append_finished: asyncio.Event | None = None  # None unless an append is in flight

    @property
    def busy(self) -> bool:
        """Whether any Commit is queued or in flight."""
        return self._batcher.running > 0

    @property
    def pack_count(self) -> int:
        """How many packs the manifest lists, as far as this sequencer knows."""
        return len(self._state.packs)

    # Reads

    async def read(self, version: int) -> StateUpdate:
        """Return what brings a state at `version` up to date: recent records, or else a snapshot."""
        await self._check_head()
        if version == self._state.version:
            return _UNCHANGED
        if version > self._state.version:
            raise self._rolled_back_error(version)
        if version and version >= self._recent.after:
            return StateUpdate(records=self._recent.since(version))
        return StateUpdate(snapshot=self._state.copy())

    async def read_log(self, after: int, wait: bool) -> Sequence[pb.LogRecord]:
        """Return some of the records after a version, as `RefCas.read_log` describes."""
        if wait and self._loaded and after == self._state.version:
            # A record that another sequencer appends does not end this wait. The check below finds it.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._runtime.limits.events.log_wait_seconds):
                    await self._record_applied.wait()
        # A record is true however stale the state is. Only "there is none" needs the check.
        if after >= self._state.version:
            await self._check_head()
        if after > self._state.version:
            raise self._rolled_back_error(after)
        if after >= self._recent.after:
            return self._recent.since(after)
        async with aclosing(self._journal.history(after, self._state.version)) as history:
            return await anext(history)

    async def snapshot(self) -> State:
        """Return a copy of the current state, which the caller may keep."""
        await self._check_head()
        return self._state.copy()

    # Writes

    async def commit(self, commit: pb.Commit) -> Verdict:
        """Queue a Commit and wait for its verdict. Cancelling the wait does not withdraw the Commit."""
        if len(self._queue) >= self._runtime.limits.refcas.queued_commits_max:
            return _unavailable(commit, "the repository's log is busy; try again")
        verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedCommit(commit, verdict))
        self._batcher.wake()
        return await verdict

    async def _run_batch(self) -> None:
        """Take one batch from the queue, and give each of its senders a verdict, even after a failure."""
        batch = self._take_batch()
        # By id, since a retry may be in the same batch as its first try.
        commits = {commit.id: commit for commit, _ in batch}
        verdicts: dict[bytes, Verdict] = {}
        try:
            await self._sequence(commits, verdicts)
        except Exception as error:
            if not isinstance(error, RavennaError):
                log.exception("the sequencer failed", extra={"repository_id": self._id})
                error = OutcomeUnknown("internal error")  # The bug may have struck after the append.
            for commit_id, commit in commits.items():
                verdicts.setdefault(commit_id, failure_verdict(commit, error))
        for commit, future in batch:
            set_result_if_pending(future, verdicts[commit.id])

    def _take_batch(self) -> list[_QueuedCommit]:
        """Take the next record's Commits: a run of ref updates, or one of another kind, such as a rename."""
        first = self._queue.popleft()
        batch = [first]
        if rules.stands_alone(first.commit):
            return batch
        room = self._runtime.limits.refcas.record_transactions_max - len(first.commit.transactions)
        while self._queue and room > 0 and not rules.stands_alone(self._queue[0].commit):
            queued = self._queue.popleft()
            batch.append(queued)
            room -= len(queued.commit.transactions)
        return batch

    async def _sequence(self, commits: dict[bytes, pb.Commit], verdicts: dict[bytes, Verdict]) -> None:
        """Decide and append a batch, and put each Commit's verdict in `verdicts`, by its id.

        The verdicts are not returned, so that the caller keeps those that were reached before a failure.
        """
        if not self._loaded:
            await self._check_head()
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            # On every attempt: the sequencer that won the last append may have had a copy of these Commits.
            undecided = [commit for commit in commits.values() if commit.id not in verdicts]
            await self._find_already_logged(undecided, verdicts)
            undecided = [commit for commit in commits.values() if commit.id not in verdicts]
            if not undecided:
                return

            decided_at_version = self._state.version
            now_ms = self._runtime.now_ms()
            record, outcomes = await large_records.decide(
                self._state, undecided, now_ms, self._runtime.threads
            )
            appended = await self._append(record) if record else None
            if appended is not AppendResult.DONE:
                # Nothing was written, so nothing has yet shown that the state was current.
                await self._check_head()
                if self._state.version != decided_at_version:
                    continue
                if appended is AppendResult.HEAD_MOVED:  # It has moved, and not forwards.
                    raise self._rolled_back_error(decided_at_version)
                if appended is AppendResult.SWAP_REFUSED:  # Only a change of name swaps, and it stands alone.
                    outcomes = [rules.refuse_all(undecided[0], pb.Outcome.NAME_TAKEN, "the name is taken")]

            for commit, commit_outcomes in zip(undecided, outcomes, strict=True):
                all_refused = all(outcome.refusal for outcome in commit_outcomes)
                status = CommitStatus.REJECTED if all_refused else CommitStatus.COMMITTED
                verdicts[commit.id] = Verdict(status, commit_outcomes)
            return
        raise Unavailable("the repository's log is contended; try again")

    async def _find_already_logged(
        self, commits: Sequence[pb.Commit], verdicts: dict[bytes, Verdict]
    ) -> None:
        """Give a verdict to each Commit that is in the log already, or that cannot be shown not to be."""
        searched_after = self._recent.after  # Every record after this version is searched.
        oldest_searchable = self._state.version - self._runtime.limits.refcas.lookback_versions_max
        older = [commit for commit in commits if oldest_searchable <= commit.since_version < searched_after]
        if older:
            searched_after = await self._search_journal(older, verdicts)
        for commit in commits:
            entry = self._recent.entries.get(commit.id)
            if entry:
                verdicts[commit.id] = Verdict(CommitStatus.COMMITTED, entry.outcomes)
            elif commit.since_version < searched_after:
                verdicts.setdefault(commit.id, Verdict(CommitStatus.UNKNOWN, reason="the request is too old"))

    async def _search_journal(self, commits: Sequence[pb.Commit], verdicts: dict[bytes, Verdict]) -> int:
        """Look for Commits in the records that come before the recent ones, and give those found a verdict.

        Returns the version after which this search and the recent records together leave no gap.
        """
        commit_ids = {commit.id for commit in commits}
        after = min(commit.since_version for commit in commits)
        through = self._recent.after
        try:
            async for records in self._journal.history(after, through):
                for record in records:
                    for entry in record.entries:
                        if entry.commit.id in commit_ids:
                            verdicts[entry.commit.id] = Verdict(CommitStatus.COMMITTED, entry.outcomes)
        except DataLoss:  # They have been swept, or are damaged.
            after = through
        if through < self._recent.after:  # Records were dropped from the recent ones during the search.
            return self._recent.after
        return after

    async def _append(self, record: pb.LogRecord) -> AppendResult:
        """Append a record to the log, and apply it to the state if that succeeds."""
        finished = asyncio.Event()
        self._append_finished = finished
        try:
            appended = await self._journal.append(record, self._state.header)
            if appended is AppendResult.DONE:
                await self._apply(record)
            return appended
        finally:
            self._append_finished = None
            finished.set()

    # Following the log

    async def _catch_up(self) -> None:
        """Bring the state up to the log's head. Call it only through `_check_head`."""
        if not self._loaded:
            await self._load()
        # Read before the await: our own append may take the state past the head that is returned.
        known_version = self._state.version
        head_version = await self._journal.version()
        if head_version < known_version:
            raise self._rolled_back_error(known_version)
        if head_version > self._state.version and self._append_finished:
            await self._append_finished.wait()  # Most likely that append has landed, and spares a read.
        if head_version > self._state.version:
            try:
                async for records in self._journal.history(self._state.version, head_version):
                    for record in records:
                        await self._apply(record)
            except DataLoss:  # The next records are swept or damaged. A checkpoint may be past them.
                await self._load()

    async def _load(self) -> None:
        """Replace the state with one that is rebuilt from the stores, unless it has passed that meanwhile."""
        state = await self._journal.load()
        if state.version >= self._state.version:
            self._state = state
            self._loaded = True
            self._recent = _RecentRecords(state.version, self._runtime.limits.refcas.recent_records_bytes_max)

    async def _apply(self, record: pb.LogRecord) -> None:
        """Apply a record of the log to the state. An append and a catch-up may both bring the same one."""
        if record.last_version <= self._state.version:
            return
        size_bytes = record.ByteSize()
        if size_bytes > large_records.INLINE_BYTES_MAX:
            state = await large_records.applied_to_copy(self._state, record, self._runtime.threads)
            if record.last_version <= self._state.version:  # The other has applied it meanwhile.
                return
            self._state = state
        else:
            self._state.apply(record)
        self._recent.add(record, size_bytes)
        self._record_applied.set()
        self._record_applied.clear()

    def _rolled_back_error(self, seen_version: int) -> DataLoss:
        return DataLoss(f"the log of repository {self._id} has gone back to before version {seen_version}")


def failure_verdict(commit: pb.Commit, error: RavennaError) -> Verdict:
    """Return the verdict of a Commit whose try ended in an error.

    A store raises `OutcomeUnknown` whenever a write may have happened, so any other error is a rejection.
    """
    if isinstance(error, OutcomeUnknown):
        return Verdict(CommitStatus.UNKNOWN, reason=str(error))
    return _unavailable(commit, str(error))


def _unavailable(commit: pb.Commit, reason: str) -> Verdict:
    return Verdict(CommitStatus.REJECTED, rules.refuse_all(commit, pb.Outcome.UNAVAILABLE, reason))
