"""A cache in memory, bounded by bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_ITEM_BYTES = 320  # what Python spends on a key, a value and their place


class LruCache:
    """The least recently used go first."""

    def __init__(self, bytes_max: int, items_min: int = 8) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes_left = bytes_max
        self.item_bytes_max = bytes_max // items_min

    def get(self, key: Hashable) -> Any:
        if item := self._items.get(key):
            self._items.move_to_end(key)
            return item[0]
        return None

    def replace(self, key: Hashable, value: object, size_bytes: int) -> None:
        """For a value that is too costly to make for each request, so it is kept even if it is too large."""
        if item := self._items.pop(key, None):
            self._bytes_left += item[1]
        self.put(key, value, min(size_bytes, self.item_bytes_max))

    def put(self, key: Hashable, value: object, size_bytes: int) -> None:
        if size_bytes <= self.item_bytes_max and key not in self._items:
            self._items[key] = value, size_bytes + _ITEM_BYTES
            self._bytes_left -= size_bytes + _ITEM_BYTES
            while self._bytes_left < 0:
                self._bytes_left += self._items.popitem(last=False)[1][1]
