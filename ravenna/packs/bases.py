"""The contents of the objects on which the next thin pushes are likely to rest.

The cache has two generations. Whatever is written or used goes into the young one. When that has filled
half of the room, the old one is dropped and the young one takes its place. So a hit is one lookup in a
plain dict, which the compiled checker makes with no call of Python code.
"""

from collections.abc import Iterable, Mapping
from itertools import repeat
from weakref import WeakSet

from ravenna.packs.ranks import UNTRUSTED, Base

_ITEM_BYTES = 250  # what Python spends on a key, a value and their place


class Bases(dict[bytes, Base | None]):
    """The cached objects of one repository in one epoch. `bases[oid]` is None for one that is not cached.

    Within an epoch a trusted object stays trusted, and its least rank never rises, so an entry stays true.
    The dict itself holds the young objects that came in writes.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, cache: "BaseCache") -> None:
        self._cache = cache
        self._shared: dict[bytes, Base] = {}  # the young objects that stay when a delta on them is written
        self._old: tuple[dict[bytes, Base | None], dict[bytes, Base]] = {}, {}  # the last generation of both

    def __missing__(self, oid: bytes) -> Base | None:
        if base := self._shared.get(oid):
            return base
        old_written, old_shared = self._old
        if base := old_written.pop(oid, None):
            self[oid] = base
        elif base := old_shared.pop(oid, None):
            self._shared[oid] = base
        if base:
            self._cache.grew(len(base.content) + _ITEM_BYTES)
        return base

    def add_read(self, oid: bytes, base: Base) -> None:
        """Keep a base that had to be read from a pack."""
        if base.rank != UNTRUSTED and oid not in self._shared:
            self._shared[oid] = base
            self._cache.grew(len(base.content) + _ITEM_BYTES)

    def add_written(self, objects: Mapping[bytes, Base], content_bytes: int, bases: Iterable[bytes]) -> None:
        """Keep the objects of committed writes, in place of those that they were deltas on.

        An agent's next base is its last result, so the version before is mostly dead. If another agent does
        need it, it is read once, and then stays for as long as it is used.
        """
        replaced = [*filter(None, map(self.pop, bases, repeat(None)))]
        self.update(objects)
        replaced_bytes = sum([len(content) for _, content, _ in replaced])
        self._cache.grew(content_bytes - replaced_bytes + _ITEM_BYTES * (len(objects) - len(replaced)))

    def age(self, keep: bool) -> None:
        self._old = (dict(self), self._shared) if keep else ({}, {})
        self._shared = {}
        self.clear()


class BaseCache:
    """Bounds the `Bases` of all of a replica's repositories together."""

    def __init__(self, bytes_max: int) -> None:
        self._generation_bytes = bytes_max // 2
        self._young_bytes = 0
        self._members: WeakSet[Bases] = WeakSet()

    def new_bases(self) -> Bases:
        bases = Bases(self)
        self._members.add(bases)
        return bases

    def grew(self, size_bytes: int) -> None:
        self._young_bytes += size_bytes
        if self._young_bytes > self._generation_bytes:
            # One batch of large files can overshoot by so much that keeping it would break the bound.
            keep = self._young_bytes <= self._generation_bytes * 5 // 4
            for bases in self._members:
                bases.age(keep)
            self._young_bytes = 0
