"""A queue for each branch that is being landed on.

Landings on one branch would race if each were worked out alone: all but one would have to start again. So
they wait in a queue, and all that arrives while a batch is in flight goes out as the next batch.

The queue is only for speed. Ref-CAS decides whether the branch moves, so any number of replicas may have a
queue for the same branch, and a queue that is lost has acknowledged nothing that is not stored.

Three orderings matter:

- Tokens take turns, and one token's landings keep their order. A landing that must be tried again goes back
  to the front, so that no later one overtakes it.
- A batch's landings are chosen before the repository is refreshed. A result that writes nothing, such as a
  conflict, is then based on a state that is newer than its request.
- A queue is dropped with no await after it was seen to be empty, so no landing is left in a dropped queue.

On a branch that requires checks, a batch only puts its landings into the merge queue (`merge_queue/`).
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ravenna.concurrency.batcher import Batcher
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.lru import LruCache
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable, error_for_user
from ravenna.refcas.gates import gate_of
from ravenna.replica.land.batch import LandingBatch
from ravenna.replica.land.conflicts.explainer import ConflictExplainer
from ravenna.replica.land.lander import Landing, LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.merge_queue.joining import JoiningBatch
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.result import QUEUED, LandingResult
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import set_result_if_pending

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.001  # of the event loop

_BranchKey = tuple[str, bytes]  # the repository's id, and the branch's full name


class LandingQueues:
    """The landing queues of all of a replica's branches. A queue exists only while landings are in it."""

    def __init__(
        self,
        registry: Registry,
        merge_queues: MergeQueues,
        explainer: ConflictExplainer,
        resources: LandingResources,
    ) -> None:
        self._registry = registry
        self._explainer = explainer
        self._merge_queues = merge_queues
        self._resources = resources
        self._runtime = resources.runtime
        self._limits = resources.runtime.limits
        self._queues: dict[_BranchKey, _BranchQueue] = {}
        # What dropped queues knew of their branches' history, for the next queue of each branch.
        self._idle_mainlines: LruCache[_BranchKey, Mainline] = LruCache(self._limits.landing.mainlines_max)

    async def land(self, repository: Repository, branch: bytes, landing: Landing) -> LandingResult:
        """Queue a landing, and return its result once that is committed.

        A conflict is a result, and any other refusal is raised. The caller has checked the right to land.
        If the outcome is `QUEUED`, the merge queue has the landing's end.
        """
        result = await self._queue_of(repository, branch).submit(landing)
        if isinstance(result, RavennaError):
            self._runtime.metrics.landings.labels("failed").inc()
            raise result
        self._runtime.metrics.landings.labels(result.outcome).inc()
        if result.outcome == QUEUED:
            self._merge_queues.wake(repository)
        if result.conflicts and isinstance(landing.head, bytes):
            self._explainer.shown.note(
                repository.id, landing.provenance.origin.token_id, landing.head, result
            )
        return await self._explainer.explain(repository, branch, result)

    async def drop_idle(self) -> None:
        """Forget the history of the branches whose repositories are no longer open."""
        for repository_id, branch in list(self._idle_mainlines):
            if not self._registry.is_open(repository_id):
                self._idle_mainlines.pop((repository_id, branch))

    def _queue_of(self, repository: Repository, branch: bytes) -> "_BranchQueue":
        key = repository.id, branch
        if key not in self._queues:
            self._queues[key] = _BranchQueue(
                repository,
                branch,
                mainline=self._idle_mainlines.pop(key) or Mainline(self._limits),
                on_idle=partial(self._drop_queue, key),
                merge_queues=self._merge_queues,
                resources=self._resources,
            )
        return self._queues[key]

    def _drop_queue(self, key: _BranchKey) -> None:
        queue = self._queues.pop(key)
        self._idle_mainlines.put(key, queue.mainline)


@dataclass
class _Waiter:
    """A landing in a queue, and the request that waits for its result."""

    landing: Landing
    result: "asyncio.Future[LandingResult | RavennaError]"
    deadline_seconds: float  # on the event loop's clock; no try starts after it
    tries: int = 0
    needs_own_batch: bool = False  # It was in a batch that failed as a whole for one member's fault.


class _BranchQueue:
    """The landings that wait for one branch, and the loop that runs them in batches."""

    def __init__(
        self,
        repository: Repository,
        branch: bytes,
        *,
        mainline: Mainline,
        on_idle: Callable[[], None],
        merge_queues: MergeQueues,
        resources: LandingResources,
    ) -> None:
        self.mainline = mainline
        self._repository = repository
        self._branch = branch
        self._merge_queues = merge_queues
        self._resources = resources
        self._limits = resources.runtime.limits
        self._arrivals: FairQueue[_Waiter] = FairQueue()  # Here tokens take turns.
        self._front: deque[_Waiter] = deque()  # Those whose turn has come. They go first, in this order.
        self._batcher = Batcher(self._has_waiters, self._run_batch, resources.runtime.tasks, on_idle)

    def submit(self, landing: Landing) -> "asyncio.Future[LandingResult | RavennaError]":
        """Add a landing, and return the future of its result. Raises `Unavailable` if the queue is full."""
        if len(self._arrivals) >= self._limits.landing.queued_landings_max:
            raise Unavailable("the branch is busy with other landings; try again")
        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + self._limits.node.slot_wait_seconds
        waiter = _Waiter(landing, loop.create_future(), deadline_seconds)
        self._arrivals.put(FLOW.get(), waiter)
        self._batcher.wake()
        return waiter.result

    def _has_waiters(self) -> bool:
        return bool(self._front or self._arrivals)

    async def _run_batch(self) -> None:
        """Try one batch. Each of its landings gets a result, or goes back to the front of the queue."""
        # The work is for many tokens, so it must not count against the one whose landing started the loop.
        FLOW.set(Flow(FLOW.get().group, "landings"))

        # Before the refresh: a result that changes nothing holds only by a check made after its request.
        while self._arrivals and len(self._front) < self._limits.landing.landing_batch_max:
            self._front.append(self._arrivals.take())

        members: list[_Waiter] = []
        try:
            await self._repository.refresh()
            is_gated = gate_of(self._repository.state.header.settings.rules, self._branch).checks
            if is_gated:
                await self._merge_queues.expect_entries(self._repository)
            batch_type = JoiningBatch if is_gated else LandingBatch
            batch = batch_type(self._repository, self._branch, self.mainline, self._resources)
            await self._fill(batch, members)
            results = await batch.commit()
        except Exception as error:
            self._handle_failed_batch(members, error)
            return
        for waiter, result in zip(members, results, strict=False):
            set_result_if_pending(waiter.result, result)
        self._retry(members[len(results) :])

    async def _fill(self, batch: LandingBatch | JoiningBatch, members: list[_Waiter]) -> None:
        """Move landings from the front of the queue into the batch.

        Each is appended to `members` before it is worked out, so the caller knows of it if this raises.
        """
        limits = self._limits.landing
        loop = asyncio.get_running_loop()
        # After a slow merge, the landings that are ready wait for no more.
        closing_seconds = loop.time() + limits.landing_batch_seconds
        turn_end_seconds = loop.time() + _TURN_SECONDS
        while self._front and not batch.is_full:
            waiter = self._front[0]
            if batch.has_idempotency_key_of(waiter.landing):
                break
            if members and (
                members[0].needs_own_batch or waiter.needs_own_batch or loop.time() > closing_seconds
            ):
                break
            self._front.popleft()
            waiter.tries += 1
            if waiter.tries > limits.landing_tries_max or loop.time() > waiter.deadline_seconds:
                set_result_if_pending(
                    waiter.result, Unavailable("the branch is too busy, and nothing landed; try again")
                )
            elif not waiter.result.done():  # Otherwise its request has ended.
                members.append(waiter)
                await batch.add(waiter.landing)
            if loop.time() > turn_end_seconds:  # Landings may need no I/O, and must not hold up the loop.
                await asyncio.sleep(0)
                turn_end_seconds = loop.time() + _TURN_SECONDS

    def _handle_failed_batch(self, members: list[_Waiter], error: Exception) -> None:
        """Fail the members of a batch that raised, or try each alone if only one may be at fault."""
        self.mainline.reset()
        if len(members) > 1 and isinstance(error, InvalidArgument | LimitExceeded):
            for waiter in members:
                waiter.needs_own_batch = True
            self._retry(members)
            return
        if not members:  # It failed before it took any, and the loop must not spin on the same ones.
            members = list(self._front)
            self._front.clear()
        failure = error_for_user(error, "a landing failed", repository_id=self._repository.id)
        for waiter in members:
            set_result_if_pending(waiter.result, failure)

    def _retry(self, waiters: list[_Waiter]) -> None:
        """Put landings back at the front of the queue, in their order."""
        self._front.extendleft(reversed(waiters))
