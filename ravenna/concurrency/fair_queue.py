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
