"""The contents of the objects on which the next thin pushes are likely to rest."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from ravenna.git.hashes import COMMIT
from ravenna.packs.ranks import UNTRUSTED, Base

_ITEM_BYTES = 400  # what Python spends on a key, a value and their place
_ITEMS_MIN = 16  # No one object may take more than this part of the cache.


class BaseCache:
    """Trees and files that were lately written or used as a base, in all of a replica's repositories.

    A *scope* stands for one repository in one epoch. Within it, a trusted object stays trusted, and its
    least rank never rises, so an entry stays true. The entries of an old scope are never asked for, and
    leave as the least recently used do.
    """

    def __init__(self, bytes_max: int) -> None:
        self._items: OrderedDict[tuple[int, bytes], Base] = OrderedDict()
        self._written: set[tuple[int, bytes]] = set()  # those that came in a write, and not from a pack
        self._bytes_left = bytes_max
        self._item_bytes_max = bytes_max // _ITEMS_MIN

    def get(self, scope: int, oid: bytes) -> Base | None:
        key = scope, oid
        base = self._items.get(key)
        if base:
            self._items.move_to_end(key)
        return base

    def add_read(self, scope: int, oid: bytes, base: Base) -> None:
        """Keep a base that had to be read from a pack."""
        if base.rank != UNTRUSTED:
            self._add((scope, oid), base)
            self._shrink()

    def add_written(self, scope: int, objects: Mapping[bytes, Base], bases: Iterable[bytes]) -> None:
        """Keep the objects of a write that has been committed, in place of those that they were deltas on.

        An agent's next base is its last result, so the version before is mostly dead. If another agent does
        need it, it is read once, and then stays for as long as it is used.
        """
        written = self._written
        for oid in bases:
            key = scope, oid
            if key in written:
                written.remove(key)
                self._bytes_left += len(self._items.pop(key).content) + _ITEM_BYTES
        for oid, base in objects.items():
            if base.kind != COMMIT:  # Git makes no thin delta of a commit.
                key = scope, oid
                if self._add(key, base):
                    written.add(key)
        if self._bytes_left < 0:
            self._shrink()

    def _add(self, key: tuple[int, bytes], base: Base) -> bool:
        size_bytes = len(base.content) + _ITEM_BYTES
        if size_bytes > self._item_bytes_max or self._items.setdefault(key, base) is not base:
            return False
        self._bytes_left -= size_bytes
        return True

    def _shrink(self) -> None:
        while self._bytes_left < 0:
            key, base = self._items.popitem(last=False)
            self._written.discard(key)
            self._bytes_left += len(base.content) + _ITEM_BYTES
