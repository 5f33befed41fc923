"""Supply a checker with the stored objects on which one thin pack's deltas rest."""

from ravenna.git.entries import TooLarge
from ravenna.git.unpack import ReadBudget
from ravenna.limits import Limits
from ravenna.packs.check.bases import CachedBases
from ravenna.packs.ranks import RankedObject
from ravenna.packs.read.locator import Locator
from ravenna.packs.read.reader import ObjectReader


class BaseFinder:
    """Finds the bases of one pack: in the cache, or else in the repository's packs.

    A checker cannot await. So if a base would need a wait, the checker is told that it is not here. It is
    run again once the bases that it missed have been loaded.
    """

    __slots__ = ("_cache", "_limits", "_loaded", "_locator", "_reader", "missed")

    def __init__(self, cache: CachedBases, locator: Locator, limits: Limits) -> None:
        self.missed: list[bytes] = []
        self._cache = cache
        self._locator = locator
        self._limits = limits
        self._loaded: dict[bytes, RankedObject | None] = {}  # None for one that is not stored
        self._reader: ObjectReader | None = None  # Most pushes need none.

    def find_on_loop(self, oid: bytes) -> RankedObject | None:
        """Find a base for a checker on the event loop. The reader bounds how long this may hold the loop."""
        cached = self._cache[oid]
        if cached:
            return cached
        # The reader does not count a try that fails, so there is only one such.
        if oid not in self._loaded and not self.missed:
            self._reader = self._reader or self._new_reader()
            try:
                base = self._reader.base_nowait(oid)
            except TooLarge:  # `load_missed` will find that too.
                base = None
            if base:
                self._keep(oid, base)
        return self.find_loaded(oid)

    def find_loaded(self, oid: bytes) -> RankedObject | None:
        """Find a base for a checker in a thread, which may not touch the event loop's cache."""
        if oid not in self._loaded:
            self.missed.append(oid)
        return self._loaded.get(oid)

    async def load_missed(self) -> None:
        """Load the bases that a checker has missed. Raises `TooLarge` if they are too much for memory."""
        reader = self._new_reader()
        bytes_left = self._limits.check.memory_inflated_bytes_max

        async def load(oid: bytes) -> None:
            nonlocal bytes_left
            base = self._cache[oid]
            if base:
                self._loaded[oid] = base
            else:
                base = await reader.base(oid)
                self._keep(oid, base)
            if base:
                bytes_left -= len(base.content)
                if bytes_left < 0:
                    raise TooLarge

        distinct_oids = dict.fromkeys(self.missed)
        self.missed = []
        await reader.for_each(distinct_oids, load)

    def _keep(self, oid: bytes, base: RankedObject | None) -> None:
        self._loaded[oid] = base
        if base:
            self._cache.add_read(oid, base)

    def _new_reader(self) -> ObjectReader:
        limits = self._limits
        budget = ReadBudget(limits.check.memory_objects_max, limits.fetch.read_inflated_bytes_max)
        return ObjectReader(self._locator, budget)
