"""The one cache in memory that drops what was least recently used."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ITEM_BYTES = 320  # what Python spends on a key, a value and their place


class LruCache(Generic[K, V]):
    """A mapping whose items have a bounded total weight. By default each weighs 1, which bounds their number.

    `on_evict` is told of each item that is dropped to make room, and not of one that is popped or replaced.
    """

    def __init__(self, capacity: int, on_evict: Callable[[K, V], object] | None = None) -> None:
        self.capacity = capacity
        self.weight = 0  # of all items together
        self.item_weight_max = capacity
        self._item_overhead = 0
        self._on_evict = on_evict
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()  # least recently used first

    @classmethod
    def of_bytes(cls, bytes_max: int, items_min: int = 8) -> "LruCache[K, V]":
        """A cache whose weights are bytes of memory. It refuses an item that would push out many others."""
        cache = cls(bytes_max)
        cache.item_weight_max = bytes_max // items_min
        cache._item_overhead = _ITEM_BYTES
        return cache

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: K) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[K]:
        """The keys, least recently used first."""
        return iter(self._items)

    def items(self) -> list[tuple[K, V]]:
        """A copy of the keys and values, least recently used first."""
        return [(key, value) for key, (value, _) in self._items.items()]

    def values(self) -> list[V]:
        """A copy of the values, least recently used first."""
        return [value for value, _ in self._items.values()]

    def get(self, key: K) -> V | None:
        """The value, if it is there. This counts as a use."""
        item = self._items.get(key)
        if item is None:
            return None
        self._items.move_to_end(key)
        return item[0]

    def peek(self, key: K) -> V | None:
        """Like `get`, but it does not count as a use."""
        item = self._items.get(key)
        return None if item is None else item[0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        """Add an item, unless the key is there already or the item weighs over `item_weight_max`."""
        if weight > self.item_weight_max or key in self._items:
            return
        weight += self._item_overhead
        self._items[key] = (value, weight)
        self.weight += weight
        while self.weight > self.capacity:
            oldest_key, (oldest_value, oldest_weight) = self._items.popitem(last=False)
            self.weight -= oldest_weight
            if self._on_evict:
                self._on_evict(oldest_key, oldest_value)

    def replace(self, key: K, value: V, weight: int = 1) -> None:
        """Add or overwrite an item. One that is too heavy is kept too, and counts as `item_weight_max`."""
        self.pop(key)
        self.put(key, value, min(weight, self.item_weight_max))

    def pop(self, key: K) -> V | None:
        """Remove an item, and return its value if it was there."""
        item = self._items.pop(key, None)
        if item is None:
            return None
        value, weight = item
        self.weight -= weight
        return value

    def clear(self) -> None:
        """Remove every item."""
        self._items.clear()
        self.weight = 0
