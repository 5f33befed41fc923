"""Remember which objects are present, so that most pushes are checked without opening an index."""

from collections.abc import Collection, Iterable, Mapping
from itertools import compress, count
from weakref import WeakSet

from ravenna.git.hashes import KIND_NAMES
from ravenna.packs.bases import BaseCache, Bases
from ravenna.packs.ranks import KIND_OF

_scopes = count()
# For each kind, a table that translates a kinds byte to whether it is of that kind.
_IS_OF_KIND = {kind: bytes(map(kind.__eq__, KIND_OF)) for kind in KIND_NAMES}


class KnownObjects:
    """Objects in one repository's trusted packs. That set only grows within an epoch, so an entry
    holds until the epoch changes."""

    def __init__(self, epoch: int, pool: "KnownPool", bases: Bases) -> None:
        self.bases = bases  # the contents of some
        self.epoch = epoch
        self.scope = next(_scopes)  # a name for this repository in this epoch, within the process
        self.safe_files: set[tuple[bytes, int]] = set()  # blobs that have passed the checks of these flags
        self.absent: set[bytes] = set()  # Only for hints: these were no trusted commits when last sought.
        self._pool = pool
        # For some trees, a number of levels that is known to fit above them. See `replica/write/nesting.py`.
        self._headrooms: dict[bytes, int] = {}
        self._old_headrooms: dict[bytes, int] = {}
        self._young: dict[int, set[bytes]] = {kind: set() for kind in KIND_NAMES}
        self._old: dict[int, set[bytes]] = {kind: set() for kind in KIND_NAMES}

    def unknown(self, kind: int, oids: set[bytes]) -> set[bytes]:
        """Those that are not known to be present with this kind."""
        if (rest := oids - self._young[kind]) and (aged := rest & self._old[kind]):
            self.add(kind, aged)
            rest -= aged
        return rest

    def unknown_links(self, links: Mapping[int, set[bytes]]) -> dict[int, set[bytes]]:
        """The same for ids of several kinds. A kind that has none left is left out."""
        unknown = {}
        for kind, oids in links.items():
            if not oids <= self._young[kind] and (rest := self.unknown(kind, oids)):
                unknown[kind] = rest
        return unknown

    def add_pack(self, oids: Collection[bytes], kinds: bytes) -> None:
        """Note the objects of a trusted pack, given their kinds bytes in the same order."""
        for kind, is_of_kind in _IS_OF_KIND.items():
            self.add(kind, compress(oids, kinds.translate(is_of_kind)))

    def add(self, kind: int, oids: Iterable[bytes]) -> None:
        young = self._young[kind]
        before = len(young)
        young.update(oids)
        self._pool.grew(len(young) - before)

    def add_safe_file(self, oid: bytes, flags: int) -> None:
        self.safe_files.add((oid, flags))
        self._pool.grew(1)

    def lacking_headroom(self, depths: Mapping[bytes, int]) -> dict[bytes, int]:
        """Those of the trees that are not known to fit at their depths."""
        lacking = {}
        for oid, depth in depths.items():
            if self._headrooms.get(oid, 0) < depth:
                if self._old_headrooms.get(oid, 0) < depth:
                    lacking[oid] = depth
                else:
                    self._headrooms[oid] = self._old_headrooms.pop(oid)
                    self._pool.grew(1)
        return lacking

    def add_headrooms(self, depths: Mapping[bytes, int]) -> None:
        """Note that these trees fit at these depths."""
        self._headrooms.update(depths)
        self._pool.grew(len(depths))

    def add_absent(self, oids: set[bytes]) -> None:
        self.absent |= oids
        self._pool.grew(len(oids))

    def age(self, keep: bool) -> None:
        self.safe_files = set()
        self.absent = set()
        self._old_headrooms = self._headrooms if keep else {}
        self._headrooms = {}
        self._old = self._young if keep else {kind: set() for kind in KIND_NAMES}
        self._young = {kind: set() for kind in KIND_NAMES}


class KnownPool:
    """Bounds the entries of all repositories together. Each time half of the bound has been added,
    whatever has not been used since the time before is forgotten."""

    def __init__(self, entries_max: int, base_cache: BaseCache) -> None:
        self._base_cache = base_cache
        self._entries_max = entries_max
        self._added = 0
        self._members: WeakSet[KnownObjects] = WeakSet()

    def new(self, epoch: int) -> KnownObjects:
        known = KnownObjects(epoch, self, self._base_cache.new_bases())
        self._members.add(known)
        return known

    def grew(self, entries: int) -> None:
        self._added += entries
        if self._added >= self._entries_max // 2:
            for known in self._members:
                known.age(keep=self._added <= self._entries_max)
            self._added = 0
