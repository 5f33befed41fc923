"""Run the merge queues of all of a replica's repositories, and let requests wait for their entries.

Each repository that has a queue gets a task, which steps the queues until nothing is left to do, and then
sleeps. A write through this replica wakes it. It also polls, for timeouts and for other replicas' writes.
Frontends send a repository's landings and statuses to one replica, so mostly only that one has such a task.
"""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from ravenna.concurrency.flow import FLOW, WRITES, Flow
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import DeadlineExceeded, NotFound, Unavailable, error_for_user
from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import queue_markers
from ravenna.refcas.interface import Catalog
from ravenna.replica.land.lander import LandingResources
from ravenna.replica.land.merge_queue.driver import QueueDriver
from ravenna.replica.land.merge_queue.progress import QueueProgress
from ravenna.replica.land.merge_queue.steps import QUEUE_ACTOR, QueueSnapshot
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Tasks, raise_if_cancelled

log = logging.getLogger(__name__)

_RENEWALS_PER_MARKER = 4  # A marker is renewed this often within the time that it lasts.
# The time between two looks at an entry that has not ended. It grows when many wait, to bound their cost.
_PROGRESS_SECONDS_MIN = 1.0
_PROGRESS_SECONDS_MAX = 5.0
_LOOKS_PER_SECOND = 1000


class _RepositoryQueues:
    """What a replica keeps while it runs one repository's queues."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.drivers: dict[bytes, QueueDriver] = {}
        self.has_news = asyncio.Event()  # The task is to look at once.
        self.has_stepped = asyncio.Event()  # It is set and replaced whenever the task has read a new state.
        # By entry id, one for each request that waits. They keep their order, for the simulation's sake.
        self.endings: dict[int, list[asyncio.Event]] = {}
        self.progress: dict[bytes, QueueProgress] = {}  # by branch, made on demand for the latest state
        self.problem = ""  # why the last step failed, if it did


class _MarkerLease:
    """When this replica last renewed a repository's marker, and the renewal that requests share."""

    def __init__(self, renew: Callable[[], Awaitable[None]]) -> None:
        self.renewed_seconds = -math.inf
        self.renew = SharedCheck(renew)


class MergeQueues:
    """The merge queues that one replica runs.

    `is_preferred` says whether frontends send the landings of the repository of some name to this replica.
    """

    def __init__(
        self,
        registry: Registry,
        catalog: Catalog,
        resources: LandingResources,
        is_preferred: Callable[[str], bool],
    ) -> None:
        self._registry = registry
        self._catalog = catalog
        self._resources = resources
        self._runtime = resources.runtime
        self._limits = resources.runtime.limits.queue
        self._is_preferred = is_preferred
        self._running: dict[str, _RepositoryQueues] = {}  # by repository id
        self._tasks = Tasks()
        self._is_stopped = False
        self._has_started = asyncio.Event()  # It is set and replaced whenever a repository's task starts.
        self._marker_of = PerRepository(
            lambda repository: _MarkerLease(partial(self._renew_marker, repository))
        )

    async def expect_entries(self, repository: Repository) -> None:
        """See to it that some replica will look at a repository's queues, even if this one dies."""
        lease = self._marker_of(repository)
        age_seconds = asyncio.get_running_loop().time() - lease.renewed_seconds
        if age_seconds > self._limits.queue_marker_seconds / _RENEWALS_PER_MARKER:
            await lease.renew()

    def wake(self, repository: Repository) -> None:
        """Have a repository's queues take whatever steps they can, as after a new entry or status."""
        self.resume(repository)
        if repository.id in self._running:
            self._running[repository.id].has_news.set()

    def resume(self, repository: Repository) -> None:
        """Start to run a repository's queues, unless this replica does so already."""
        if not self._is_stopped and repository.id not in self._running:
            self._running[repository.id] = _RepositoryQueues(repository)
            self._tasks.spawn_shared(self._run(self._running[repository.id]))
            self._has_started.set()
            self._has_started = asyncio.Event()

    async def wait_for_step(self, repository: Repository) -> None:
        """Wait until a repository's queues may have changed, or for as long as a poll would take."""
        if self._is_stopped:
            raise Unavailable("the server is stopping; try again")
        running = self._running.get(repository.id)
        await _wait(running.has_stepped if running else self._has_started, self._limits.queue_poll_seconds)

    async def follow(
        self, repository: Repository, entry_id: int, seconds_max: float
    ) -> AsyncGenerator[api.QueueEntry | pb.QueueResult, None]:
        """Yield how an entry stands every second or few, and last its result.

        The entry is not affected if this ends early, or raises `Unavailable` or `DeadlineExceeded`.
        """
        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + seconds_max
        has_ended = asyncio.Event()
        await repository.refresh()
        while branch := repository.state.queues.branch_of(entry_id):
            still_queued = f"the change stays in the queue as entry {entry_id}; land it again to follow it"
            if repository.state.header.deleted_ms:
                raise NotFound("the repository has been deleted")
            if self._is_stopped:
                raise Unavailable(f"the server is stopping, and {still_queued}")
            if loop.time() > deadline_seconds:
                raise DeadlineExceeded(f"there is no result yet, and {still_queued}")
            self.resume(repository)
            running = self._running[repository.id]
            if running.repository.state.version < repository.state.version:
                running.has_news.set()
            waiting = running.endings.setdefault(entry_id, [])
            waiting.append(has_ended)
            try:
                yield self._describe(running, repository, branch, entry_id)
                seconds = max(len(running.endings) / _LOOKS_PER_SECOND, _PROGRESS_SECONDS_MIN)
                await _wait(has_ended, min(seconds, _PROGRESS_SECONDS_MAX))
            finally:
                waiting.remove(has_ended)
                if not waiting:
                    running.endings.pop(entry_id, None)
            has_ended.clear()
            if running.repository.state.version >= repository.state.version:
                repository = running.repository  # It is the one that is kept up to date.
        result = repository.state.queues.results.get(entry_id)
        if not result:
            raise NotFound(f"there is no entry {entry_id} in a queue, nor a result of one that is still kept")
        yield result

    async def resume_orphans(self) -> None:
        """Run the queues that are this replica's to run and that it is not running, as after a restart."""
        async for marker in queue_markers.read_all(self._catalog):
            if marker.repository_id in self._running or not self._is_preferred(marker.note.name):
                continue
            repository = await self._registry.find_by_id(marker.repository_id, marker.note.name)
            if repository and _has_work(repository):
                self.resume(repository)
            elif self._runtime.now_ms() - marker.note.time_ms > self._limits.queue_marker_seconds * 1000:
                await queue_markers.remove(self._catalog, marker)

    async def stop(self) -> None:
        """Stop running queues, and end the requests that wait. Any replica can go on from the log."""
        self._is_stopped = True
        await self._tasks.cancel()

    async def _renew_marker(self, repository: Repository) -> None:
        began_seconds = asyncio.get_running_loop().time()
        note = pb.QueueMarker(name=repository.state.header.name, time_ms=self._runtime.now_ms())
        await queue_markers.renew(self._catalog, repository.id, note)
        self._marker_of(repository).renewed_seconds = began_seconds

    async def _run(self, running: _RepositoryQueues) -> None:
        """Step a repository's queues until they are empty, or are another replica's to run."""
        repository_id = running.repository.id
        FLOW.set(Flow((running.repository.state.header.name, WRITES), QUEUE_ACTOR))
        try:
            while True:
                was_woken = running.has_news.is_set()
                running.has_news.clear()
                if await self._step_all(running):
                    continue
                is_wanted = (
                    was_woken or running.endings or self._is_preferred(running.repository.state.header.name)
                )
                is_idle = not running.problem and not _has_work(running.repository)
                if not running.has_news.is_set() and (is_idle or not is_wanted):
                    return
                await _wait(running.has_news, self._limits.queue_poll_seconds)
        finally:
            del self._running[repository_id]
            self._tell_waiters(running, everyone=True)

    async def _step_all(self, running: _RepositoryQueues) -> bool:
        """Read the newest state, and take a step of each queue. Returns whether there was any to take."""
        problem = ""
        has_stepped = False
        try:
            await self._refresh(running)
            if _has_work(running.repository):
                await self.expect_entries(running.repository)
        except Exception as error:
            self._note_problem(running, _problem_of(error, running))
            return False
        repository = running.repository
        branches = list(repository.state.queues.by_branch) if _has_work(repository) else []
        running.drivers = {
            branch: running.drivers.get(branch) or QueueDriver(branch, self._catalog, self._resources)
            for branch in branches
        }
        for driver in running.drivers.values():
            try:
                has_stepped |= await driver.step(repository)
            except Exception as error:  # One queue's trouble must not hold up the others.
                problem = _problem_of(error, running)
        self._note_problem(running, problem)
        return has_stepped

    async def _refresh(self, running: _RepositoryQueues) -> None:
        """Read the newest state, which keeps the repository open, and tell of the entries that ended."""
        name = running.repository.state.header.name
        repository = await self._registry.find_by_id(running.repository.id, name)
        if repository:
            running.repository = repository
        else:
            await running.repository.refresh()  # It then shows that it has been deleted.
        running.progress.clear()
        self._tell_waiters(running, everyone=not repository)

    def _tell_waiters(self, running: _RepositoryQueues, everyone: bool) -> None:
        results = running.repository.state.queues.results
        for entry_id, waiting in running.endings.items():
            if everyone or entry_id in results:
                for has_ended in waiting:
                    has_ended.set()
        running.has_stepped.set()
        running.has_stepped = asyncio.Event()

    def _note_problem(self, running: _RepositoryQueues, problem: str) -> None:
        if problem:
            self._runtime.metrics.background_failures.labels("merge_queue").inc()
        if problem and problem != running.problem:  # It is tried again twice a second.
            log.error(
                "a merge queue is held up", extra={"repository_id": running.repository.id, "cause": problem}
            )
        running.problem = problem

    def _describe(
        self, running: _RepositoryQueues, repository: Repository, branch: bytes, entry_id: int
    ) -> api.QueueEntry:
        """Describe an entry that `repository` has in a queue. All who wait share one reading of that."""
        progress = running.progress.get(branch)
        if not progress or entry_id not in progress.snapshot.queue.entries:
            progress = QueueProgress(QueueSnapshot.of(repository.state, branch, self._runtime.now_ms()))
            running.progress[branch] = progress
        described = progress.describe(entry_id)
        if running.problem:
            described.progress += f" (the queue is held up: {running.problem})"
        return described


def _has_work(repository: Repository) -> bool:
    """Whether any queue has an entry or a candidate. One that is only paused has not."""
    state = repository.state
    queues = state.queues.by_branch.values()
    return not state.header.deleted_ms and any(queue.entries or queue.candidates for queue in queues)


def _problem_of(error: Exception, running: _RepositoryQueues) -> str:
    raise_if_cancelled()
    return str(error_for_user(error, "a merge queue failed", repository_id=running.repository.id))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
