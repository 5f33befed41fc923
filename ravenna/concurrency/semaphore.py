"""A bound on how many of something run at once, for which the others wait in a fair queue."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from ravenna.concurrency.budget import Budget, busy_error
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow

_YOUNG_SECONDS = 1.0


class _Waiter(NamedTuple):
    """One caller of `hold`."""

    flow: Flow
    turn: asyncio.Future[None]  # done once the caller has a slot


class FairSemaphore:
    """A semaphore whose waiters take turns by flow, and give up after `wait_seconds`.

    No one flow gets all `count` slots: see `Budget`. `what` names the jobs in a refusal.

    With `young_max`, only so many running jobs may have started in the last second. Short jobs then do not
    crowd the cores, and long ones, which mostly wait for their clients, can still be many.
    """

    def __init__(self, count: int, wait_seconds: float, what: str, young_max: int | None = None) -> None:
        self._running = Budget(count, what)
        self._young: set[_Waiter] = set()
        self._young_max = young_max or count
        self._queue: FairQueue[_Waiter] = FairQueue()
        self._count = count
        self._wait_seconds = wait_seconds

    @asynccontextmanager
    async def hold(self, wait_seconds: float | None = None) -> AsyncIterator[None]:
        """Hold a slot for the length of the block. Raises `Unavailable` if none is free in time.

        `wait_seconds` is for a caller that cannot wait as long as the others.
        """
        loop = asyncio.get_running_loop()
        waiter = _Waiter(FLOW.get(), loop.create_future())
        timer = None
        self._queue.put(waiter.flow, waiter)
        self._admit()
        try:
            if not waiter.turn.done():
                await asyncio.wait([waiter.turn], timeout=wait_seconds or self._wait_seconds)
            if not waiter.turn.done():
                raise busy_error(self._running.refusal)
            timer = loop.call_later(_YOUNG_SECONDS, self._no_longer_young, waiter)
            yield
        finally:
            if timer:
                timer.cancel()
            if waiter.turn.done():  # A caller that was cancelled may have been given a slot meanwhile.
                self._running.add(waiter.flow, -1)
                self._no_longer_young(waiter)
            else:
                self._queue.remove(waiter.flow, waiter)

    def _no_longer_young(self, waiter: _Waiter) -> None:
        self._young.discard(waiter)
        self._admit()

    def _admit(self) -> None:
        """Give the free slots to the waiters whose turn it is, and whose flows are within their shares."""
        while len(self._young) < self._young_max and self._running.total < self._count:
            waiter = self._queue.take_if(lambda queued: self._running.has_room(queued.flow, 1))
            if not waiter:
                return
            self._running.add(waiter.flow, 1)
            self._young.add(waiter)
            waiter.turn.set_result(None)
