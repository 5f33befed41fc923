"""A cache of the contents of the objects that the next thin pushes are likely to use as delta bases.

A push cannot be checked without its bases, and reading one from a pack means following a chain of deltas. But
an agent's next base is mostly its last result, so a replica keeps what was lately written or used.

The cache has two generations. Whatever is written or used goes into the young one. When that has filled half
of the room, the old one is dropped and the young one takes its place. Unlike in an `LruCache`, a hit is then
one lookup in a plain dict, which the compiled checker makes with no call of Python code.

Each generation has two dicts. A *written* object came in a write, and is dropped once a delta on it is
written. A *shared* object has had to be read from a pack twice, so it may be the base of many agents, and it
stays. After one read it counts as written: in a large fleet, most are one agent's, and dead after that push.

Git makes no delta on a commit that it does not send, so a written commit serves only to recognize one that
is sent again, which happens soon or never. Only the latest are kept, or they would come to fill the cache.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import repeat
from weakref import WeakSet

from ravenna.packs.ranks import UNTRUSTED, RankedObject

_ITEM_BYTES = 250  # what Python spends on a key, a value and their place
_COMMITS_MAX = 4096  # of one repository


class CachedBases(dict[bytes, RankedObject | None]):
    """The cached objects of one repository in one epoch. `bases[oid]` is None for one that is not cached.

    Within an epoch a trusted object stays trusted, and its least rank never rises, so an entry stays true.
    The dict itself holds the young generation's written objects.
    """

    # Each is equal only to itself, unlike a dict, so that `BaseCache` can hold it in a WeakSet.
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, cache: "BaseCache") -> None:
        self._cache = cache
        self._shared: dict[bytes, RankedObject] = {}
        self._old_written: dict[bytes, RankedObject | None] = {}
        self._old_shared: dict[bytes, RankedObject] = {}
        self._read_once: set[bytes] = set()  # in the young generation
        self._commits: deque[bytes] = deque()  # the oids of the written ones, oldest first

    def __missing__(self, oid: bytes) -> RankedObject | None:
        """Look in the other three dicts. An object of the old generation moves to the young one."""
        base = self._shared.get(oid)
        if base:
            return base
        base = self._old_written.pop(oid, None)
        if base:
            self[oid] = base
        else:
            base = self._old_shared.pop(oid, None)
            if not base:
                return None
            self._shared[oid] = base
        self._cache.count_growth(len(base.content) + _ITEM_BYTES)
        return base

    def add_read(self, oid: bytes, base: RankedObject) -> None:
        """Keep a base that had to be read from a pack."""
        if base.rank == UNTRUSTED or oid in self._shared or oid in self:
            return
        if oid in self._read_once:
            self._shared[oid] = base
            self._cache.count_growth(len(base.content) + _ITEM_BYTES)
        else:
            self._read_once.add(oid)
            self[oid] = base
            self._cache.count_growth(len(base.content) + 2 * _ITEM_BYTES)

    def add_written(
        self, objects: Mapping[bytes, RankedObject], content_bytes: int, bases: Iterable[bytes]
    ) -> None:
        """Keep the objects of committed writes, in place of the `bases` that they were deltas on.

        `content_bytes` is the size of all of their contents.

        An agent's next base is its last result, so the version before is mostly dead. If another agent does
        need it, it is read again, and soon stays for as long as it is used.
        """
        popped = map(self.pop, bases, repeat(None))  # `self.pop(oid, None)` for each, with no Python loop
        replaced = [*filter(None, popped)]
        self.update(objects)
        replaced_bytes = sum([len(content) for _, content, _ in replaced])
        self._cache.count_growth(
            content_bytes - replaced_bytes + _ITEM_BYTES * (len(objects) - len(replaced))
        )

    def note_commits(self, oids: Iterable[bytes]) -> None:
        """Note which of the objects that were just written are commits, and drop the oldest commits."""
        commits = self._commits
        commits.extend(oids)
        freed_bytes = 0
        while len(commits) > _COMMITS_MAX:
            dropped = self.pop(commits.popleft(), None)
            if dropped:
                freed_bytes += len(dropped.content) + _ITEM_BYTES
        self._cache.count_growth(-freed_bytes)

    def start_generation(self, keep_young: bool) -> None:
        """Drop the old generation. The young one becomes the old, or without `keep_young` is dropped too."""
        self._commits.clear()
        self._read_once.clear()
        self._old_written = dict(self) if keep_young else {}
        self._old_shared = self._shared if keep_young else {}
        self._shared = {}
        self.clear()


class BaseCache:
    """Bounds the `CachedBases` of all of a replica's repositories together."""

    def __init__(self, bytes_max: int) -> None:
        self._generation_bytes = bytes_max // 2
        self._young_bytes = 0
        self._members: WeakSet[CachedBases] = WeakSet()

    def new_bases(self) -> CachedBases:
        """An empty cache for one repository and epoch. It goes when its holder lets go of it."""
        bases = CachedBases(self)
        self._members.add(bases)
        return bases

    def clear(self) -> None:
        """Drop every repository's bases."""
        self._start_generations(keep_young=False)

    def count_growth(self, size_bytes: int) -> None:
        """Count bytes added to a young generation, and start new generations once those are full."""
        self._young_bytes += size_bytes
        if self._young_bytes > self._generation_bytes:
            # One batch of large files can overshoot by so much that keeping it would break the bound.
            self._start_generations(keep_young=self._young_bytes <= self._generation_bytes * 5 // 4)

    def _start_generations(self, keep_young: bool) -> None:
        for bases in self._members:
            bases.start_generation(keep_young)
        self._young_bytes = 0
