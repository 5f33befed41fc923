"""The one queue in which repositories, and within each tokens, take turns."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from ravenna.concurrency.flow import Flow

T = TypeVar("T")


class _Group(Generic[T]):
    """The items that one group has in a `FairQueue`."""

    __slots__ = ("items", "key", "turns")

    def __init__(self, key: object) -> None:
        self.key = key
        self.items: dict[str, deque[T]] = {}  # by token
        self.turns: deque[str] = deque()  # those tokens, with the next to be served first


class FairQueue(Generic[T]):
    """A round-robin queue: groups take turns, and within a group tokens do.

    The items of one flow keep their order. The queue has no bound, so its user must set one.
    """

    def __init__(self) -> None:
        self._groups: dict[object, _Group[T]] = {}
        self._turns: deque[_Group[T]] = deque()  # the groups, with the next to be served first
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def put(self, flow: Flow, item: T) -> None:
        """Add an item behind the others of its flow."""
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
        """Remove and return the item whose turn it is. The queue must not be empty."""
        group = self._turns.popleft()
        token = group.turns.popleft()
        item = group.items[token].popleft()
        self._end_turn(group, token)
        return item

    def take_if(self, eligible: Callable[[T], bool]) -> T | None:
        """Like `take`, but skip each flow whose first item is not eligible. None if no item is."""
        for group in self._turns:
            for token in group.turns:
                item = group.items[token][0]
                if eligible(item):
                    self._remove(group, token, item)
                    return item
        return None

    def remove(self, flow: Flow, item: T) -> None:
        """Remove an item that is in the queue. This counts as its flow's turn."""
        self._remove(self._groups[flow.group], flow.token, item)

    def _remove(self, group: _Group[T], token: str, item: T) -> None:
        self._turns.remove(group)
        group.turns.remove(token)
        group.items[token].remove(item)
        self._end_turn(group, token)

    def _end_turn(self, group: _Group[T], token: str) -> None:
        """Send a token and its group to the back after an item has left, or drop them if they are empty."""
        self._length -= 1
        if group.items[token]:
            group.turns.append(token)
        else:
            del group.items[token]
        if group.turns:
            self._turns.append(group)
        else:
            del self._groups[group.key]
