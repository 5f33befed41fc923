"""Share what is scarce between repositories, and within each between tokens."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from ravenna.errors import Unavailable

T = TypeVar("T")

# The most of anything that one repository may hold, and one token. The second leaves room within the first.
_GROUP_SHARE, _TOKEN_SHARE = 0.75, 0.5
_OWED_REQUESTS = 8  # about what one git command makes
_YOUNG_SECONDS = 1.0


class Flow(Struct, frozen=True):
    """Whose work something is. A repository's reads and its writes are two groups."""

    group: tuple[str, bool] = ("", False)
    token: str = ""


# Set where a request reaches a replica. Tasks inherit it, so it need not be passed down.
FLOW: ContextVar[Flow] = ContextVar("flow", default=Flow())  # noqa: B039  It is immutable.


def _busy(what: str) -> Unavailable:
    return Unavailable(f"the server is busy with other {what}; try again")


class _Group(Generic[T]):
    """The items that one group has in a `FairQueue`."""

    __slots__ = ("items", "key", "turns")

    def __init__(self, key: object) -> None:
        self.key = key
        self.items: dict[str, deque[T]] = {}  # by token
        self.turns: deque[str] = deque()  # those tokens, with the next to be served first


class FairQueue(Generic[T]):
    """Groups take turns, and within a group tokens do. Its user bounds it."""

    def __init__(self) -> None:
        self._groups: dict[object, _Group[T]] = {}
        self._turns: deque[_Group[T]] = deque()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def put(self, flow: Flow, item: T) -> None:
        key = flow.group
        token = flow.token
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = _Group(key)
            self._turns.append(group)
        if token in group.items:
            group.items[token].append(item)
        else:
            group.items[token] = deque((item,))
            group.turns.append(token)
        self._length += 1

    def take(self) -> T:
        group = self._turns.popleft()
        token = group.turns.popleft()
        item = group.items[token].popleft()
        self._end_turn(group, token)
        return item

    def take_if(self, eligible: Callable[[T], bool]) -> T | None:
        """Like `take`, but it passes over the flows whose first item is not eligible."""
        for group in self._turns:
            for token in group.turns:
                item = group.items[token][0]
                if eligible(item):
                    self._remove(group, token, item)
                    return item
        return None

    def remove(self, flow: Flow, item: T) -> None:
        self._remove(self._groups[flow.group], flow.token, item)

    def _remove(self, group: _Group[T], token: str, item: T) -> None:
        self._turns.remove(group)
        group.turns.remove(token)
        group.items[token].remove(item)
        self._end_turn(group, token)

    def _end_turn(self, group: _Group[T], token: str) -> None:
        """The token and its group go to the back, unless they have nothing left."""
        self._length -= 1
        if group.items[token]:
            group.turns.append(token)
        else:
            del group.items[token]
        if group.turns:
            self._turns.append(group)
        else:
            del self._groups[group.key]


class Budget:
    """A bound on what all requests hold together, of which no token and no group gets all. Past it they
    are refused, and do not wait."""

    def __init__(self, amount: int, what: str) -> None:
        self.total = 0
        self.by_group: dict[object, int] = {}
        self.by_token: dict[str, int] = {}
        self.refusal = what
        self._amount = amount
        self._group_max = math.ceil(amount * _GROUP_SHARE)
        self._token_max = math.ceil(amount * _TOKEN_SHARE)

    def has_room(self, flow: Flow, amount: int) -> bool:
        within_shares = (
            self.by_group.get(flow.group, 0) + amount <= self._group_max
            and self.by_token.get(flow.token, 0) + amount <= self._token_max
        )
        return self.total + amount <= self._amount and (within_shares or flow == Flow())

    def take(self, flow: Flow, amount: int) -> None:
        """Like `add` for a positive amount, but it raises `Unavailable` if there is no room."""
        group = flow.group
        token = flow.token
        of_group = self.by_group.get(group, 0) + amount
        of_token = self.by_token.get(token, 0) + amount
        total = self.total + amount
        over_a_bound = total > self._amount or of_group > self._group_max or of_token > self._token_max
        if over_a_bound and not self.has_room(flow, amount):
            raise _busy(self.refusal)
        self.by_group[group] = of_group
        self.by_token[token] = of_token
        self.total = total

    def add(self, flow: Flow, amount: int) -> None:
        """A negative amount gives back."""
        group = flow.group
        token = flow.token
        self.total += amount
        if held := self.by_group.pop(group, 0) + amount:
            self.by_group[group] = held
        if held := self.by_token.pop(token, 0) + amount:
            self.by_token[token] = held

    def hold(self, amount: int = 0) -> "Reservation":
        return Reservation(self, FLOW.get(), amount)


class Reservation:
    """One request's part of an allowance."""

    __slots__ = ("_allowance", "_flow", "amount")

    def __init__(self, allowance: Budget, flow: Flow, amount: int = 0) -> None:
        if amount:
            allowance.take(flow, amount)
        self.amount = amount
        self._allowance = allowance
        self._flow = flow

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.release()

    def take(self, amount: int) -> None:
        """A negative amount gives back."""
        if amount > 0:
            self._allowance.take(self._flow, amount)
        elif amount:
            self._allowance.add(self._flow, amount)
        self.amount += amount

    def release(self) -> None:
        if self.amount:
            self._allowance.add(self._flow, -self.amount)
            self.amount = 0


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
                raise _busy(self._running.refusal)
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


class TokenBucket:
    """A rate, with bursts of a second's worth. Pure."""

    __slots__ = ("_at_seconds", "_used")

    def __init__(self) -> None:
        self._used = 0.0
        self._at_seconds = 0.0

    def take(self, per_second: int, now_seconds: float, may_owe: bool = False) -> int:
        """Zero, or else the seconds to wait. Work that is under way `may_owe` a second burst."""
        self._used = max(self._used - (now_seconds - self._at_seconds) * per_second, 0)
        self._at_seconds = now_seconds
        excess = self._used + 1 - (2 * per_second + _OWED_REQUESTS if may_owe else per_second)
        if excess > 0:
            return math.ceil(excess / per_second)
        self._used += 1
        return 0
