"""Share the event loop between the requests of a replica.

A request needs many turns of the loop, and a turn is as long as the work let into it. So while a light flow
runs beside a heavy one, the heavy one gets little of each turn, and for a bounded share of the time none.
Answers that are already streaming go on, a few pieces at a time.

A flow is light in one of two ways. Beside one token with many connections, it has far fewer requests in
flight. In a fleet every token has about one, so there a writer is light if it comes far less often.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.limits import Limits

_LIGHT = 8  # A flow is light if the average one has this many times its requests.
_RARE = 4  # A token is rare if the average one comes this many times as often.
_RATE_WINDOW_SECONDS = 1.0
_CROWD_REQUESTS = 16  # With fewer in flight, no one waits long enough to need precedence.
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


class Rates:
    """How often each token came in the current window of time, and in the one before it. Pure."""

    def __init__(self) -> None:
        self._current: dict[str, int] = {}
        self._previous: dict[str, int] = {}
        self._rare_max = 0
        self._window_ends_seconds = 0.0

    def advance(self, now_seconds: float) -> None:
        if now_seconds < self._window_ends_seconds:
            return
        is_adjacent = now_seconds < self._window_ends_seconds + _RATE_WINDOW_SECONDS
        self._previous = self._current if is_adjacent else {}
        self._current = {}
        self._rare_max = sum(self._previous.values()) // (_RARE * max(len(self._previous), 1))
        self._window_ends_seconds = now_seconds + _RATE_WINDOW_SECONDS

    def count(self, token: str) -> bool:
        """Count a request, and say whether its token is rare."""
        count = self._current[token] = self._current.get(token, 0) + 1
        return count <= self._rare_max and self._previous.get(token, 0) <= self._rare_max


class _LightHold(Reservation):
    __slots__ = ("_left",)

    def __init__(self, allowance: Budget, flow: Flow, left: Callable[[], None]) -> None:
        super().__init__(allowance, flow, 1)
        self._left = left

    def release(self) -> None:
        super().release()
        self._left()


class Admission:
    """Whoever has to wait, waits in a fair queue."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._requests = Budget(limits.fairness.requests_max, "requests")
        self._queue: FairQueue[asyncio.Future[None]] = FairQueue()
        self._pauses = Pauses(limits.fairness.pause_share, limits.fairness.pause_seconds)
        self._write_rates = Rates()
        self._loop: asyncio.AbstractEventLoop
        self._turning = False  # whether the next turn is scheduled
        self._waiting = False  # whether the queue holds a request
        self._room = limits.fairness.turn_requests_max  # in this turn
        self._contended_until = self._precedence_until = 0.0
        self._light_writes = 0
        self._pieces = asyncio.Semaphore(limits.fairness.contended_pieces_max)

    async def enter(self, flow: Flow) -> Reservation:
        """Release the hold once the request is answered."""
        FLOW.set(flow)
        if not self._turning:
            self._turning = True
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._next_turn)
        _, writes = flow.group
        is_rare = writes and self._write_rates.count(flow.token)
        if self._is_light(flow) or (is_rare and self._requests.total >= _CROWD_REQUESTS):
            return self._enter_light(flow)
        hold = Reservation(self._requests, flow, 1)
        if self._room and not self._waiting:
            self._room -= 1
            return hold
        turn = self._loop.create_future()
        self._queue.put(flow, turn)
        self._waiting = True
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

    def _enter_light(self, flow: Flow) -> Reservation:
        """A light flow never waits."""
        now = self._loop.time()
        _, writes = flow.group
        if writes:  # A read takes too few turns to be worth a pause.
            hold: Reservation = _LightHold(self._requests, flow, self._light_write_left)
            self._light_writes += 1
            self._precedence_until = now + _PRECEDENCE_SECONDS
        else:
            hold = Reservation(self._requests, flow, 1)
        self._contended_until = now + self._limits.fairness.contention_seconds
        return hold

    def _is_light(self, flow: Flow) -> bool:
        """Compares the total with what it would be if all had as many as this flow, its new request too."""
        requests = self._requests
        groups = requests.by_group
        tokens = requests.by_token
        light_max = requests.total // _LIGHT
        of_group = groups.get(flow.group, 0)
        if (of_group + 1) * (len(groups) + (not of_group)) <= light_max:
            return True
        if len(tokens) > light_max:  # In a fleet each token has a request or two, and none stands out.
            return False
        of_token = tokens.get(flow.token, 0)
        return (of_token + 1) * (len(tokens) + (not of_token)) <= light_max

    def _light_write_left(self) -> None:
        self._light_writes -= 1
        if not self._light_writes:
            soon = asyncio.get_running_loop().time() + _LINGER_SECONDS
            self._precedence_until = min(self._precedence_until, soon)

    def _next_turn(self) -> None:
        loop, limits = asyncio.get_running_loop(), self._limits
        now = loop.time()
        self._write_rates.advance(now)
        if self._pauses.update(now < self._precedence_until, now):
            self._room = 0
            loop.call_later(_TICK_SECONDS, self._next_turn)
            return
        contended = now < self._contended_until
        self._room = (
            limits.fairness.contended_turn_requests_max if contended else limits.fairness.turn_requests_max
        )
        self._turning = self._waiting
        if self._waiting:
            waiting = len(self._queue)
            while waiting and self._room:
                waiting -= 1
                turn = self._queue.take()
                if not turn.done():
                    turn.set_result(None)
                    self._room -= 1
            self._waiting = waiting > 0
            loop.call_soon(self._next_turn)
