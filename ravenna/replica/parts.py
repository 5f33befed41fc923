"""What all of a replica's repositories share."""

from collections.abc import Callable
from dataclasses import dataclass

from ravenna.concurrency.fairness import Budget, FairSemaphore
from ravenna.concurrency.lru import LruCache
from ravenna.git.process import Git
from ravenna.packs import compiled
from ravenna.packs.bases import BaseCache
from ravenna.packs.cache import PackCache
from ravenna.packs.checksums import ChecksumCache
from ravenna.packs.compiled import Accept
from ravenna.packs.helper import Helpers
from ravenna.packs.known import KnownPool
from ravenna.packs.ranges import RangeReader
from ravenna.packs.stored import PackStore
from ravenna.refcas.interface import RefCas
from ravenna.replica.fetch.prepared import PreparedViews
from ravenna.replica.fetch.response_cache import ResponseCache
from ravenna.replica.state.admission import Admission
from ravenna.runtime import Runtime


@dataclass
class Parts:
    runtime: Runtime
    refcas: RefCas
    store: PackStore
    cache: PackCache
    git: Git
    helpers: Helpers
    compiled_checker: Accept | None = compiled.accept
    # Where this process alone has the log: `SqliteLog.announced_version`.
    announced_version: Callable[[str], int | None] | None = None

    def __post_init__(self) -> None:
        limits = self.runtime.limits
        self.known = KnownPool(limits.known_objects_max, BaseCache(limits.base_cache_bytes_max))
        self.buffered_bytes = Budget(limits.buffered_bytes_max, "requests")
        self.spools = Budget(limits.spooled_pushes_max, "large pushes")
        self.ranges = RangeReader(self.cache, self.store, self.runtime)
        self.checksums = ChecksumCache(self.runtime)
        self.packings = FairSemaphore(limits.packings_max, limits.slot_wait_seconds, "fetches")
        self.reach_indexes = LruCache(limits.reach_memory_bytes_max, items_min=2)  # by repository id
        self.reach_listings = FairSemaphore(
            limits.reach_listings_max, limits.slot_wait_seconds, "reads by id"
        )
        self.admission = Admission(self.runtime.limits)
        self.responses = ResponseCache(self.cache, self.admission, self.runtime)
        self.prepared = PreparedViews(self.cache, self.helpers, self.runtime)
