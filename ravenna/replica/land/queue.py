"""A queue for each branch that is being landed on. It only spares the landings a race with each other:
Ref-CAS decides, so any number of replicas may have one for the same branch."""

import asyncio
import logging
from collections import OrderedDict, deque
from dataclasses import dataclass

from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable, presentable
from ravenna.git.process import Git
from ravenna.packs.cache import PackCache
from ravenna.replica.land.batch import Landing, LandingBatch
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.result import LandingResult
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.pipeline import Pipeline
from ravenna.runtime import Runtime, settle

log = logging.getLogger(__name__)


@dataclass
class _Waiting:
    landing: Landing
    answer: "asyncio.Future[LandingResult | RavennaError]"
    deadline: float
    tries: int = 0
    alone: bool = False  # It was in a batch that one of its members spoiled.


class _Queue:
    def __init__(self, repository: Repository, branch: bytes, mainline: Mainline) -> None:
        self.repository = repository
        self.branch = branch
        self.mainline = mainline
        self.new: FairQueue[_Waiting] = FairQueue()
        self.next: deque[_Waiting] = deque()  # These go first, in order.


class LandingQueues:
    def __init__(
        self, registry: Registry, pipeline: Pipeline, cache: PackCache, git: Git, runtime: Runtime
    ) -> None:
        self._registry = registry
        self._pipeline = pipeline
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._queues: dict[tuple[str, bytes], _Queue] = {}
        self._resting: OrderedDict[tuple[str, bytes], Mainline] = OrderedDict()

    async def land(self, repository: Repository, branch: bytes, landing: Landing) -> LandingResult:
        """Returns once the result is committed. The caller has the right to land."""
        loop, key = asyncio.get_running_loop(), (repository.id, branch)
        if not (queue := self._queues.get(key)):
            mainline = self._resting.pop(key, None) or Mainline(self._limits)
            queue = self._queues[key] = _Queue(repository, branch, mainline)
            self._runtime.tasks.share(self._drain(queue))
        if len(queue.new) >= self._limits.landing.queued_landings_max:
            raise Unavailable("the branch is busy with other landings; try again")
        waiting = _Waiting(landing, loop.create_future(), loop.time() + self._limits.node.slot_wait_seconds)
        queue.new.put(FLOW.get(), waiting)
        result = await waiting.answer
        outcome = "failed" if isinstance(result, RavennaError) else result.outcome
        self._runtime.metrics.landings.labels(outcome).inc()
        if isinstance(result, RavennaError):
            raise result
        return result

    async def drop_idle(self) -> None:
        for key in list(self._resting):
            if not self._registry.is_open(key[0]):
                del self._resting[key]

    async def _drain(self, queue: _Queue) -> None:
        """All that arrives while a batch is in flight goes out as the next one."""
        key = queue.repository.id, queue.branch
        FLOW.set(Flow(FLOW.get().group, "landings"))
        try:
            while queue.next or queue.new:
                await self._try_batch(queue)
        finally:
            del self._queues[key]
            self._resting[key] = queue.mainline
            if len(self._resting) > self._limits.landing.mainlines_max:
                self._resting.popitem(last=False)

    async def _try_batch(self, queue: _Queue) -> None:
        # A result that changes nothing holds only by a check that began after its request.
        while queue.new and len(queue.next) < self._limits.landing.landing_batch_max:
            queue.next.append(queue.new.take())
        taken: list[_Waiting] = []
        try:
            await queue.repository.refresh()
            batch = LandingBatch(
                queue.repository, queue.branch, queue.mainline, self._cache, self._git, self._runtime
            )
            await self._fill(batch, queue.next, taken)
            results = await batch.commit(self._pipeline)
        except Exception as error:
            queue.mainline.reset()
            if len(taken) > 1 and isinstance(error, InvalidArgument | LimitExceeded):
                for waiting in taken:
                    waiting.alone = True
                results = []
            else:
                if not taken:
                    taken, queue.next = list(queue.next), deque()
                results = [presentable(error, "a landing failed", repository_id=queue.repository.id)] * len(
                    taken
                )
        for waiting, result in zip(taken, results, strict=False):
            settle(waiting.answer, result)
        queue.next.extendleft(reversed(taken[len(results) :]))

    async def _fill(self, batch: LandingBatch, pending: deque[_Waiting], taken: list[_Waiting]) -> None:
        loop = asyncio.get_running_loop()
        until = loop.time() + self._limits.landing.landing_batch_seconds
        while pending and not batch.is_full and not batch.holds_key_of(pending[0].landing):
            if taken and (taken[0].alone or pending[0].alone or loop.time() > until):
                break
            waiting = pending.popleft()
            waiting.tries += 1
            if waiting.tries > self._limits.landing.landing_tries_max or loop.time() > waiting.deadline:
                settle(waiting.answer, Unavailable("the branch is too busy, and nothing landed; try again"))
            elif not waiting.answer.done():  # Otherwise its request has ended.
                taken.append(waiting)
                await batch.add(waiting.landing)
                await asyncio.sleep(0)
