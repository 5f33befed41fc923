"""Share the event loop between the requests of a replica.

A request needs many turns of the loop, and a turn is as long as the work let into it. So while a light flow
runs beside a heavy one, the heavy one gets little of each turn, and for a bounded share of the time none.
Answers that are already streaming go on, a few pieces at a time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from ravenna.fairness import FLOW, Allowance, FairQueue, Flow, Hold
from ravenna.limits import Limits

_LIGHT = 8  # A flow is light if the average one has this many times its requests.
_TICK_SECONDS = 0.001
_LINGER_SECONDS = 0.004  # A push is two requests, and the second follows at once.
_PRECEDENCE_SECONDS = 0.05  # A request that takes longer is waiting for something else.


class Pauses:
    """Whether heavy flows stand still. They do for at most `share` of the time, and once that is spent,
    not again until a pause can last `seconds`: work that was let in earlier fills a shorter one. Pure."""

    def __init__(self, share: float, seconds: float) -> None:
        self._share = share
        self._needed = seconds * (1 - share)
        self._credit = self._at_seconds = 0.0
        self._paused = self._spent = False

    def update(self, wanted: bool, now_seconds: float) -> bool:
        earned = (now_seconds - self._at_seconds) * (self._share - self._paused)
        self._credit, self._at_seconds = min(self._credit + earned, 2 * self._needed), now_seconds
        self._spent = self._credit <= (self._needed if self._spent else 0)
        self._paused = wanted and not self._spent
        return self._paused


class _LightHold(Hold):
    __slots__ = ("_left",)

    def __init__(self, allowance: Allowance, flow: Flow, left: Callable[[], None]) -> None:
        super().__init__(allowance, flow)
        self._left = left

    def release(self) -> None:
        super().release()
        self._left()


class Turnstile:
    """Whoever has to wait, waits in a fair queue."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._requests = Allowance(limits.requests_max, "requests")
        self._queue: FairQueue[asyncio.Future[None]] = FairQueue()
        self._pauses = Pauses(limits.pause_share, limits.pause_seconds)
        self._turning = False
        self._room = limits.turn_requests_max  # in this turn
        self._contended_until = self._precedence_until = 0.0
        self._light_writes = 0
        self._pieces = asyncio.Semaphore(limits.contended_pieces_max)

    async def enter(self, flow: Flow) -> Hold:
        """Release the hold once the request is answered."""
        FLOW.set(flow)
        loop, light = asyncio.get_running_loop(), self._is_light(flow)
        if light and flow.group[1]:  # A read takes too few turns to be worth a pause.
            hold: Hold = _LightHold(self._requests, flow, self._light_write_left)
            hold.take(1)
            self._light_writes += 1
            self._precedence_until = loop.time() + _PRECEDENCE_SECONDS
        else:
            hold = Hold(self._requests, flow)
            hold.take(1)
        if not self._turning:
            self._turning = True
            loop.call_soon(self._next_turn)
        if light:
            self._contended_until = loop.time() + self._limits.contention_seconds
        elif self._room and not self._queue:
            self._room -= 1
        else:
            self._queue.put(flow, turn := loop.create_future())
            try:
                await turn
            except BaseException:
                hold.release()
                raise
        return hold

    @asynccontextmanager
    async def piece(self) -> AsyncIterator[None]:
        """Held while a piece of an answer is read from the disk. It counts as a request, since a fetch has
        left by then. Only contention bounds these: a few in each long turn would starve clones."""
        flow, contended = FLOW.get(), asyncio.get_running_loop().time() < self._contended_until
        bounded = contended and not self._is_light(flow)
        self._requests.add(flow, 1)
        try:
            async with self._pieces if bounded else nullcontext():
                yield
        finally:
            self._requests.add(flow, -1)

    def _is_light(self, flow: Flow) -> bool:
        """Compares the total with what it would be if all had as many as this flow, its new request too."""
        groups, tokens = self._requests.by_group, self._requests.by_token
        of_group, of_token = groups.get(flow.group, 0), tokens.get(flow.token, 0)
        by_group = (of_group + 1) * (len(groups) + (not of_group))
        by_token = (of_token + 1) * (len(tokens) + (not of_token))
        return _LIGHT * min(by_group, by_token) < self._requests.total + 1

    def _light_write_left(self) -> None:
        self._light_writes -= 1
        if not self._light_writes:
            soon = asyncio.get_running_loop().time() + _LINGER_SECONDS
            self._precedence_until = min(self._precedence_until, soon)

    def _next_turn(self) -> None:
        loop, limits = asyncio.get_running_loop(), self._limits
        now = loop.time()
        if self._pauses.update(now < self._precedence_until, now):
            self._room = 0
            loop.call_later(_TICK_SECONDS, self._next_turn)
            return
        contended = now < self._contended_until
        self._room = limits.contended_turn_requests_max if contended else limits.turn_requests_max
        self._turning = bool(self._queue)
        if self._turning:
            while self._queue and self._room:
                if not (turn := self._queue.take()).done():
                    turn.set_result(None)
                    self._room -= 1
            loop.call_soon(self._next_turn)
