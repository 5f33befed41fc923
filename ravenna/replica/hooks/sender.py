"""One hook at work: read the log from its position, and deliver each move once the one before is accepted."""

import asyncio
import logging
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ravenna.concurrency.flow import FLOW, READS, Flow
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import FailedPrecondition, error_for_user
from ravenna.git import refnames
from ravenna.git.process import Git
from ravenna.limits import HookLimits
from ravenna.refcas.history import ChangeRange, LogHistory, RefChange
from ravenna.refcas.interface import RefCas
from ravenna.replica.hooks import payloads
from ravenna.replica.hooks.commits import MoveReader
from ravenna.replica.hooks.lease import HookLease
from ravenna.replica.hooks.receiver import Receiver
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime, raise_if_cancelled

log = logging.getLogger(__name__)

_ACTOR = "webhooks"  # for fair shares
_DOUBLINGS_MAX = 30
_PASSED_PER_TURN = 4096  # versions, so that a filter that matches none does not hold the event loop


class SenderResources(NamedTuple):
    """What all senders of a replica share."""

    registry: Registry
    refcas: RefCas
    git: Git
    describing: FairSemaphore  # held while a move's commits are read, and never during a request
    runtime: Runtime


def backoff_seconds(failures: int, limits: HookLimits) -> float:
    """Return the pause after so many failures in a row."""
    doubled = limits.retry_first_seconds * 2.0 ** min(failures - 1, _DOUBLINGS_MAX)
    return min(doubled, limits.retry_seconds_max)


class Sender:
    """Delivers for one hook, while this replica has its lease. It notes each step in the lease's progress."""

    def __init__(self, lease: HookLease, resources: SenderResources) -> None:
        self.found_deleted = False  # whether it ended because the repository is deleted
        self._lease = lease
        self._hook = lease.hook
        self._progress = lease.progress
        self._resources = resources
        self._runtime = resources.runtime
        self._limits = resources.runtime.limits.hooks
        self._history = LogHistory(self._hook.repository_id, resources.refcas, self._runtime.threads)
        self._receiver = Receiver(self._hook, self._runtime)
        self._matches = refnames.selector(list(self._hook.refs))
        self._is_finishing = False

    def finish(self) -> None:
        """Have `run` return once the request in flight has ended."""
        self._is_finishing = True

    async def run(self) -> None:
        """Deliver until a try fails, the repository has been quiet for a while, or `finish` is called."""
        FLOW.set(Flow((self._hook.first_name, READS), _ACTOR))
        try:
            await self._follow()
        except Exception as error:
            raise_if_cancelled()
            self._note_failure(str(error_for_user(error, "a hook has a bug", hook=self._hook.id)))
        finally:
            await self._receiver.close()

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        quiet_since = loop.time()
        while not self._is_finishing and loop.time() - quiet_since < self._limits.hook_idle_seconds:
            try:
                stretch = await self._history.changes_after(self._progress.version, wait=True)
            except FailedPrecondition:
                repository = await self._repository()
                if repository and self._progress.version >= repository.state.history_version:
                    raise
                if not (repository and await self._report_gap(repository)):
                    return
                continue
            if stretch.through > self._progress.version:
                if not await self._deliver_all(stretch):
                    return
                quiet_since = loop.time()
                # So that a hook which wants few of a busy log's records reads many at a time.
                await asyncio.sleep(self._runtime.limits.events.feed_pause_seconds)
            else:
                self._note_success()  # Only reading the log can have failed.

    async def _deliver_all(self, stretch: ChangeRange) -> bool:
        """Deliver the wanted moves that follow the position. Returns whether it got to the end."""
        progress = self._progress
        repository = None
        for count, (version, group) in enumerate(groupby(stretch.changes, attrgetter("version")), 1):
            if count % _PASSED_PER_TURN == 0:
                await asyncio.sleep(0)
            if version <= progress.version:
                continue
            progress.version = version - 1
            changes = list(group)
            if not changes[0].ref:  # It may be the repository's deletion, at which the hook waits.
                repository = await self._repository()
                if not repository:
                    return False
            wanted = [change for change in changes if self._is_wanted(change.ref)]
            for change in wanted[progress.refs_done :]:
                repository = repository or await self._repository()
                if not (repository and await self._deliver(repository, change)):
                    return False
                progress.refs_done += 1
            progress.version = version
            progress.refs_done = 0
        progress.version = stretch.through
        self._note_success()
        return True

    def _is_wanted(self, ref: bytes) -> bool:
        return bool(ref) and not ref.startswith(refnames.INTERNAL) and self._matches(ref)

    async def _deliver(self, repository: Repository, change: RefChange) -> bool:
        """Try once to deliver a move. Returns whether the hook may pass it."""
        progress = self._progress
        progress.pending_ms = change.time_ms
        if progress.skips_next:
            self._note_skipped(f"a move in version {change.version}, at the admin's request")
            return True
        async with self._resources.describing.hold():
            pushed = await MoveReader(repository, self._resources.git, self._runtime).read(change)
        if not await self._send(payloads.push(self._hook, repository.state.header, change, pushed)):
            return False
        progress.delivered += 1
        return True

    async def _report_gap(self, repository: Repository) -> bool:
        """Tell the receiver that the log after the position is erased, and then go on with what is left."""
        progress = self._progress
        first = progress.version + 1
        last = repository.state.history_version
        gap = {"first_version": first, "last_version": last}
        notice = payloads.ping(self._hook, repository.state.header, f"gap {first} {last}", skipped=gap)
        if not (progress.skips_next or await self._send(notice)):
            return False
        progress.version = last
        progress.refs_done = 0
        self._note_skipped(f"versions {first} to {last}, which passed retention before they were delivered")
        return True

    async def _repository(self) -> Repository | None:
        repository = await self._resources.registry.find_by_id(self._hook.repository_id)
        self.found_deleted = repository is None
        return repository

    async def _send(self, delivery: payloads.Delivery) -> bool:
        """Make one request, if this replica still may. Returns whether the receiver has accepted it."""
        if self._is_finishing or not self._lease.covers_a_delivery:
            return False
        response = await self._receiver.post(delivery)
        if response.error:
            self._progress.stopped = response.is_gone
            self._note_failure(response.error)
            return False
        self._note_success()
        return True

    def _note_success(self) -> None:
        progress = self._progress
        progress.failures = 0
        progress.retry_ms = 0
        progress.pending_ms = 0
        progress.skips_next = False

    def _note_failure(self, error: str) -> None:
        progress = self._progress
        if not progress.failures or error != progress.last_error:
            log.warning("a hook fails", extra={**self._log_fields(), "cause": error})
        progress.failures += 1
        progress.last_error = error
        progress.last_error_ms = self._runtime.now_ms()
        pause_seconds = backoff_seconds(progress.failures, self._limits)
        progress.retry_ms = progress.last_error_ms + int(pause_seconds * 1000)

    def _note_skipped(self, what: str) -> None:
        self._note_success()
        self._progress.skipped = what
        self._runtime.metrics.hook_skips.inc()
        log.error("a hook has skipped", extra={**self._log_fields(), "skipped": what})

    def _log_fields(self) -> dict[str, str]:
        return {"hook": self._hook.id, "repository_id": self._hook.repository_id}
