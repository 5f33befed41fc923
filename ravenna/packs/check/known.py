"""Remember which objects are present, so that most pushes are checked without opening an index.

Like `bases.py`, it keeps two generations in place of an `LruCache`, so that all the links of a push are
looked up by one operation on sets. Whatever is added or used is in the young generation. Forgetting anything
costs only a lookup.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count
from weakref import WeakSet

from ravenna.git.hashes import TYPE_NAMES
from ravenna.packs.check.bases import BaseCache, CachedBases
from ravenna.packs.ranks import TYPE_OF

_scopes = count()
# For each object type, a table that translates a kinds byte to 1 if it is of that type, and else to 0.
_IS_OF_TYPE = {object_type: bytes(map(object_type.__eq__, TYPE_OF)) for object_type in TYPE_NAMES}


def oids_of_type(object_type: int, oids: Iterable[bytes], kinds: bytes) -> Iterator[bytes]:
    """Select the oids of one type, given the kinds bytes of all in the same order."""
    return compress(oids, kinds.translate(_IS_OF_TYPE[object_type]))


def _empty_generation() -> dict[int, set[bytes]]:
    """A set of oids for each object type."""
    return {object_type: set() for object_type in TYPE_NAMES}


class KnownObjects:
    """What is known to be in one repository's trusted packs, in one epoch.

    That set only grows within an epoch, so an entry holds until the epoch changes.
    """

    def __init__(self, epoch: int, pool: "KnownPool", bases: CachedBases) -> None:
        self.bases = bases  # the contents of some of the objects
        self.epoch = epoch
        self.scope = next(_scopes)  # a name for this repository in this epoch, within the process
        self.safe_files: set[tuple[bytes, int]] = set()  # blobs that have passed the checks of these flags
        self.absent: set[bytes] = set()  # Only for hints: oids that no trusted pack had as commits.
        self._pool = pool
        # For some trees, a number of levels that is known to fit above them. See `replica/write/nesting.py`.
        self._headrooms: dict[bytes, int] = {}
        self._old_headrooms: dict[bytes, int] = {}
        self._young = _empty_generation()
        self._old = _empty_generation()

    def unknown(self, object_type: int, oids: set[bytes]) -> set[bytes]:
        """Those of the oids that are not known to be present with this type."""
        rest = oids - self._young[object_type]
        if rest:
            old = rest & self._old[object_type]
            if old:
                self.add(object_type, old)  # They are in use, so they move to the young generation.
                rest -= old
        return rest

    def unknown_links(self, links: Mapping[int, set[bytes]]) -> dict[int, set[bytes]]:
        """Like `unknown`, for oids by object type. A type of which all are known is left out."""
        unknown = {}
        for object_type, oids in links.items():
            if oids <= self._young[object_type]:  # This usual case makes no new set.
                continue
            rest = self.unknown(object_type, oids)
            if rest:
                unknown[object_type] = rest
        return unknown

    def add_pack(self, oids: Collection[bytes], kinds: bytes) -> None:
        """Note the objects of a trusted pack, given their kinds bytes in the same order."""
        for object_type in TYPE_NAMES:
            self.add(object_type, oids_of_type(object_type, oids, kinds))

    def add(self, object_type: int, oids: Iterable[bytes]) -> None:
        """Note that trusted packs hold these objects, all of one type."""
        young = self._young[object_type]
        before = len(young)
        young.update(oids)
        self._pool.count_growth(len(young) - before)

    def add_safe_file(self, oid: bytes, flags: int) -> None:
        """Note that a blob has passed the checks for .gitmodules or the like that `flags` name."""
        self.safe_files.add((oid, flags))
        self._pool.count_growth(1)

    def lacking_headroom(self, depths: Mapping[bytes, int]) -> dict[bytes, int]:
        """Those of the trees that are not known to fit at their depths."""
        lacking = {}
        for oid, depth in depths.items():
            if self._headrooms.get(oid, 0) < depth:
                if self._old_headrooms.get(oid, 0) < depth:
                    lacking[oid] = depth
                else:
                    self._headrooms[oid] = self._old_headrooms.pop(oid)
                    self._pool.count_growth(1)
        return lacking

    def add_headrooms(self, depths: Mapping[bytes, int]) -> None:
        """Note that these trees fit at these depths."""
        self._headrooms.update(depths)
        self._pool.count_growth(len(depths))

    def add_absent(self, oids: set[bytes]) -> None:
        """Note that these oids were sought as commits in trusted packs, and not found."""
        self.absent |= oids
        self._pool.count_growth(len(oids))

    def start_generation(self, keep_young: bool) -> None:
        """Drop the old generation. The young one becomes the old, or without `keep_young` is dropped too."""
        self.safe_files = set()
        self.absent = set()
        self._old_headrooms = self._headrooms if keep_young else {}
        self._headrooms = {}
        self._old = self._young if keep_young else _empty_generation()
        self._young = _empty_generation()


class KnownPool:
    """Bounds the `KnownObjects` of all of a replica's repositories together.

    Each time half of the bound has been added, whatever has not been used since the time before is forgotten.
    """

    def __init__(self, entries_max: int, base_cache: BaseCache) -> None:
        self._base_cache = base_cache
        self._entries_max = entries_max
        self._added = 0
        self._members: WeakSet[KnownObjects] = WeakSet()

    def new(self, epoch: int) -> KnownObjects:
        """Empty `KnownObjects` for one repository and epoch. They go when their holder lets go of them."""
        known = KnownObjects(epoch, self, self._base_cache.new_bases())
        self._members.add(known)
        return known

    def count_growth(self, entries: int) -> None:
        """Count entries added to a young generation, and start new generations once those are full."""
        self._added += entries
        if self._added >= self._entries_max // 2:
            # One large pack can overshoot by so much that keeping it would break the bound.
            keep_young = self._added <= self._entries_max
            for known in self._members:
                known.start_generation(keep_young)
            self._added = 0
