"""A bound on how many of something run at once, for which the others wait in a fair queue."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from ravenna.concurrency.budget import Budget, busy
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow

_YOUNG_SECONDS = 1.0


class _Waiter(NamedTuple):
    flow: Flow
    turn: asyncio.Future[None]


class FairSemaphore:
    """Bounds how many of something run at once, and how long one waits for its turn.

    With `young_max`, only so many may have started in the last second. Short jobs then do not crowd the
    cores, and long ones, which mostly wait for their clients, can still be many.
    """

    def __init__(self, count: int, wait_seconds: float, what: str, young_max: int | None = None) -> None:
        self._running = Budget(count, what)
        self._young: set[_Waiter] = set()
        self._young_max = young_max or count
        self._queue: FairQueue[_Waiter] = FairQueue()
        self._count = count
        self._wait_seconds = wait_seconds

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        waiter, timer = _Waiter(FLOW.get(), loop.create_future()), None
        self._queue.put(waiter.flow, waiter)
        self._admit()
        try:
            if not waiter.turn.done():
                await asyncio.wait([waiter.turn], timeout=self._wait_seconds)
            if not waiter.turn.done():
                raise busy(self._running.refusal)
            timer = loop.call_later(_YOUNG_SECONDS, self._age, waiter)
            yield
        finally:
            if timer:
                timer.cancel()
            if waiter.turn.done():
                self._running.add(waiter.flow, -1)
                self._age(waiter)
            else:
                self._queue.remove(waiter.flow, waiter)

    def _age(self, waiter: _Waiter) -> None:
        self._young.discard(waiter)
        self._admit()

    def _admit(self) -> None:
        while len(self._young) < self._young_max and self._running.total < self._count:
            if not (waiter := self._queue.take_if(lambda each: self._running.has_room(each.flow, 1))):
                return
            self._running.add(waiter.flow, 1)
            self._young.add(waiter)
            waiter.turn.set_result(None)
