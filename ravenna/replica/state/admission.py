"""Admission control: share the event loop fairly between the requests of a replica.

Design note

A *flow* is whose work a request is: a token, and a group, which is one repository's reads or its writes.
A *turn* is one iteration of the event loop. A request needs many turns, and a turn is as long as all the
work that was let into it. So a flood makes everyone's requests slow, wherever they stand in a queue. The
remedy is to keep the turns short while someone else needs them:

- Only so many requests are let into each turn. The others wait in a fair queue.
- A request of a *light* flow never waits. For a while after one, the replica counts as *contended*, and
  lets far fewer of the other requests into a turn. Responses that are already streaming go on, but only a
  few pieces at a time.
- While a light flow writes, no request of a heavy flow is let in. Such pauses take a bounded share of the
  time (`PauseBudget`), so the heavy flows cannot be starved.

A flow is light in one of two ways. Beside one token with many connections, it has far fewer requests in
flight than the average. In a fleet every token has about one, so there a writer is light if it comes far
less often than the average (`TokenRates`).
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.limits import Limits

_LIGHT_FACTOR = 8  # A flow is light if the average one has this many times its requests.
_RARE_FACTOR = 4  # A token is rare if the average one comes this many times as often.
_RATE_WINDOW_SECONDS = 1.0
_BUSY_REQUESTS = 16  # With fewer in flight, no one waits long enough to need precedence.
_PAUSE_POLL_SECONDS = 0.001
_LINGER_SECONDS = 0.004  # A pause outlasts a light write by this, since a push's second request follows.
_PRECEDENCE_SECONDS = 0.05  # A light write that takes longer is waiting for something other than the loop.


class PauseBudget:
    """Decides when the heavy flows are paused, which is for at most `share` of the time. No clock, no I/O.

    Time earns credit, and a pause spends it. Once it has run out, there is no pause until one can last
    `seconds`, since the work that was let in earlier would fill a shorter one.
    """

    def __init__(self, share: float, seconds: float) -> None:
        self._share = share
        self._pause_cost_seconds = seconds * (1 - share)  # A pause earns credit too, while it spends.
        self._credit_seconds = 0.0
        self._updated_seconds = 0.0
        self._is_paused = False
        self._is_exhausted = False

    def update(self, wanted: bool, now_seconds: float) -> bool:
        """Account for the time since the last call, and return whether to pause now, if that is wanted."""
        credit_per_second = self._share - 1 if self._is_paused else self._share
        earned_seconds = (now_seconds - self._updated_seconds) * credit_per_second
        self._credit_seconds = min(self._credit_seconds + earned_seconds, 2 * self._pause_cost_seconds)
        self._updated_seconds = now_seconds

        needed_seconds = self._pause_cost_seconds if self._is_exhausted else 0
        self._is_exhausted = self._credit_seconds <= needed_seconds
        self._is_paused = wanted and not self._is_exhausted
        return self._is_paused


class TokenRates:
    """Counts each token's writes in windows of time, to find the tokens that are rare. No clock, no I/O."""

    def __init__(self) -> None:
        self._current: dict[str, int] = {}
        self._previous: dict[str, int] = {}
        self._current_preludes: dict[str, int] = {}
        self._previous_preludes: dict[str, int] = {}
        self._rare_requests_max = 0  # in one window
        self._window_ends_seconds = 0.0

    def advance(self, now_seconds: float) -> None:
        """Start a new window if the current one is over. Its average sets what counts as rare in the next."""
        if now_seconds < self._window_ends_seconds:
            return
        is_adjacent = now_seconds < self._window_ends_seconds + _RATE_WINDOW_SECONDS
        self._previous = self._current if is_adjacent else {}
        self._current = {}
        self._previous_preludes = self._current_preludes if is_adjacent else {}
        self._current_preludes = {}
        requests = sum(self._previous.values())
        tokens = max(len(self._previous), 1)
        self._rare_requests_max = requests // (_RARE_FACTOR * tokens)
        self._window_ends_seconds = now_seconds + _RATE_WINDOW_SECONDS

    def count(self, token: str, is_prelude: bool = False) -> bool:
        """Count a write, and return whether its token is rare, in this window and in the one before.

        A prelude is judged as the write that follows it will be. Preludes are counted apart, for a token that
        sends nothing else.
        """
        count = self._current.get(token, 0) + 1
        if is_prelude:
            preludes = self._current_preludes.get(token, 0) + 1
            self._current_preludes[token] = preludes
            count = max(count, preludes, self._previous_preludes.get(token, 0))
        else:
            self._current[token] = count
        return count <= self._rare_requests_max and self._previous.get(token, 0) <= self._rare_requests_max


class _LightWriteReservation(Reservation):
    """The reservation of a light flow's write, which reports its release so that the pause can end."""

    __slots__ = ("_on_release",)

    def __init__(self, requests: Budget, flow: Flow, on_release: Callable[[], None]) -> None:
        super().__init__(requests, flow, 1)
        self._on_release = on_release

    def release(self) -> None:
        super().release()
        self._on_release()


class Admission:
    """Lets requests into the turns of the event loop, and bounds how many are in flight."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._requests = Budget(limits.fairness.requests_max, "requests")  # in flight, waiting ones too
        self._queue: FairQueue[asyncio.Future[None]] = FairQueue()
        self._has_waiters = False  # whether the queue holds a request
        self._loop: asyncio.AbstractEventLoop
        self._is_next_turn_scheduled = False
        self._places_left = limits.fairness.turn_requests_max  # in this turn

        # What the light flows bring about. The times are of the event loop's clock.
        self._contended_until_seconds = 0.0
        self._pause_wanted_until_seconds = 0.0
        self._light_writes = 0  # in flight
        self._pauses = PauseBudget(limits.fairness.pause_share, limits.fairness.pause_seconds)
        self._write_rates = TokenRates()
        self._contended_pieces = asyncio.Semaphore(limits.fairness.contended_pieces_max)

    async def enter(self, flow: Flow, is_prelude: bool = False) -> Reservation:
        """Wait until a request may run, and make `flow` that of its task. Release the result at its end.

        A *prelude* only leads up to a write, as a ref advertisement does. Most of those never come here, so
        to count the others as writes would make their tokens seem to write twice as often.

        Raises `Unavailable` if the replica, or this flow, has too many requests in flight.
        """
        FLOW.set(flow)
        if not self._is_next_turn_scheduled:
            self._is_next_turn_scheduled = True
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._next_turn)

        _, is_write = flow.group
        is_rare = is_write and self._write_rates.count(flow.token, is_prelude)
        if self._is_light(flow) or (is_rare and self._requests.total >= _BUSY_REQUESTS):
            return self._enter_light(flow)

        reservation = Reservation(self._requests, flow, 1)
        if self._places_left and not self._has_waiters:
            self._places_left -= 1
            return reservation
        admitted = self._loop.create_future()
        self._queue.put(flow, admitted)
        self._has_waiters = True
        try:
            await admitted
        except BaseException:
            reservation.release()
            raise
        return reservation

    @asynccontextmanager
    async def reading_piece(self) -> AsyncIterator[None]:
        """Hold this while a piece of a streamed response is read from the disk.

        It counts as a request in flight, since the fetch has released its own reservation by then. Such
        reads are bounded only under contention: a few in each long turn would starve clones.
        """
        flow = FLOW.get()
        is_contended = asyncio.get_running_loop().time() < self._contended_until_seconds
        is_bounded = is_contended and not self._is_light(flow)
        self._requests.add(flow, 1)
        try:
            async with self._contended_pieces if is_bounded else nullcontext():
                yield
        finally:
            self._requests.add(flow, -1)

    def _enter_light(self, flow: Flow) -> Reservation:
        """Let a light flow's request in at once, and hold the other flows back for a while."""
        now_seconds = self._loop.time()
        _, is_write = flow.group
        reservation: Reservation
        if is_write:
            reservation = _LightWriteReservation(self._requests, flow, self._light_write_ended)
            self._light_writes += 1
            self._pause_wanted_until_seconds = now_seconds + _PRECEDENCE_SECONDS
        else:  # A read takes too few turns to be worth a pause.
            reservation = Reservation(self._requests, flow, 1)
        self._contended_until_seconds = now_seconds + self._limits.fairness.contention_seconds
        return reservation

    def _is_light(self, flow: Flow) -> bool:
        """Whether a flow's group, or its token, has far fewer requests in flight than the average one.

        It compares the real total with the total that there would be if every group, or every token, had as
        many requests as this one, counting its new request.
        """
        by_group = self._requests.by_group
        by_token = self._requests.by_token
        light_total_max = self._requests.total // _LIGHT_FACTOR

        group_requests = by_group.get(flow.group, 0)
        group_count = len(by_group) if group_requests else len(by_group) + 1
        if (group_requests + 1) * group_count <= light_total_max:
            return True

        # In a fleet each token has a request or two, and none stands out.
        if len(by_token) > light_total_max:
            return False
        token_requests = by_token.get(flow.token, 0)
        token_count = len(by_token) if token_requests else len(by_token) + 1
        return (token_requests + 1) * token_count <= light_total_max

    def _light_write_ended(self) -> None:
        self._light_writes -= 1
        if not self._light_writes:
            soon_seconds = asyncio.get_running_loop().time() + _LINGER_SECONDS
            self._pause_wanted_until_seconds = min(self._pause_wanted_until_seconds, soon_seconds)

    def _next_turn(self) -> None:
        """Renew the places for a turn, and give them to waiters. It runs in each turn while any waits."""
        loop = asyncio.get_running_loop()
        limits = self._limits.fairness
        now_seconds = loop.time()
        self._write_rates.advance(now_seconds)

        is_pause_wanted = now_seconds < self._pause_wanted_until_seconds
        if self._pauses.update(is_pause_wanted, now_seconds):
            self._places_left = 0
            loop.call_later(_PAUSE_POLL_SECONDS, self._next_turn)
            return

        is_contended = now_seconds < self._contended_until_seconds
        self._places_left = limits.contended_turn_requests_max if is_contended else limits.turn_requests_max
        self._is_next_turn_scheduled = self._has_waiters  # With none, the next `enter` schedules it.
        if not self._has_waiters:
            return
        waiter_count = len(self._queue)
        while waiter_count and self._places_left:
            waiter_count -= 1
            admitted = self._queue.take()
            if not admitted.done():  # A cancelled request takes no place.
                admitted.set_result(None)
                self._places_left -= 1
        self._has_waiters = waiter_count > 0
        loop.call_soon(self._next_turn)
