"""Indexes of reachable objects, and the one cache that holds them for all of a replica's repositories."""

from collections.abc import Set
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.limits import Limits
from ravenna.replica.graph.reachability.closure import Closure


class PublishedIndex(NamedTuple):
    """All that the published refs reached at one version.

    Losing a tip means listing again, since git cannot say exactly what went with it. Other branches are
    deleted all the time, while the default one holds most of the objects. So the two are listed apart.
    """

    version: int = 0
    default_branch: Closure = Closure()
    other_refs: Closure = Closure()  # less some or all of what the default branch reaches

    def among(self, oids: Set[bytes]) -> set[bytes]:
        """Return those of the objects that are in the index."""
        return self.default_branch.among(oids) | self.other_refs.among(oids)


class RetainedIndex(NamedTuple):
    """All that any ref has reached, from the retention horizon through one version."""

    version: int = 0
    discarded_tips: frozenset[bytes] = frozenset()  # those that were replaced or deleted in that span
    closure: Closure = Closure()


class IndexCache:
    """Bounds what the indexes cost a replica: their memory, and how many are being built at once.

    An index that is not in the cache reads as an empty one of version 0, which its user then builds anew.
    """

    def __init__(self, limits: Limits) -> None:
        # Hold a slot of this while building an index.
        self.builds = FairSemaphore(
            limits.reachability.reach_listings_max, limits.node.slot_wait_seconds, "reads by id"
        )
        self._indexes: LruCache[tuple[str, type], PublishedIndex | RetainedIndex] = LruCache.of_bytes(
            limits.reachability.reach_memory_bytes_max, items_min=2
        )

    def published(self, repository_id: str) -> PublishedIndex:
        """Return the last index of a repository's published refs, which may be out of date."""
        index = self._indexes.get((repository_id, PublishedIndex))
        return index if isinstance(index, PublishedIndex) else PublishedIndex()

    def retained(self, repository_id: str) -> RetainedIndex:
        """Return the last index of a repository's refs and retained tips, which may be out of date."""
        index = self._indexes.get((repository_id, RetainedIndex))
        return index if isinstance(index, RetainedIndex) else RetainedIndex()

    def put_published(self, repository_id: str, index: PublishedIndex) -> None:
        """Replace the index of a repository's published refs."""
        size_bytes = index.default_branch.size_bytes + index.other_refs.size_bytes
        self._indexes.replace((repository_id, PublishedIndex), index, size_bytes)

    def put_retained(self, repository_id: str, index: RetainedIndex) -> None:
        """Replace the index of a repository's refs and retained tips."""
        self._indexes.replace((repository_id, RetainedIndex), index, index.closure.size_bytes)
