"""Tell a repository's own objects from those that it may have inherited.

Forks in storage formats 1 and 2 were given all of their source's packs, and nothing records which
repositories are forks. So any repository of that time may hold another's deleted work, until a collection
has looked at it, which workers do at once. Meanwhile even its tokens read only what its refs and its retained
tips reach.
"""

import asyncio
from collections.abc import Set
from typing import Any, NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.concurrency.shared_run import SharedRun
from ravenna.git.process import Git, GitFailed
from ravenna.packs.locator import Locator
from ravenna.packs.objects import StoredObjects
from ravenna.packs.views import Views
from ravenna.refcas.archive import discarded_tips
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.runtime import Runtime


class _Listing(NamedTuple):
    """All that the refs have reached from the retention horizon through one version."""

    version: int
    discarded_tips: frozenset[bytes] = frozenset()
    closure: Closure = Closure()


class Retained:
    """The check of one repository. Its list only grows, since what was once its own was not inherited."""

    def __init__(
        self,
        locator: Locator,
        views: Views,
        reach_indexes: LruCache[Any, Any],
        reach_listings: FairSemaphore,
        refcas: RefCas,
        git: Git,
        runtime: Runtime,
    ) -> None:
        self._follower = locator.follower
        self._locator = locator
        self._views = views
        self._reach_indexes = reach_indexes
        self._reach_listings = reach_listings
        self._refcas = refcas
        self._git = git
        self._runtime = runtime
        self._key = self._follower.id, "retained"
        self._update = SharedRun(self._extend_listing, runtime.tasks)

    async def reached(self, oids: Set[bytes]) -> set[bytes]:
        """Those of the objects that any ref or retained tip reaches."""
        if not oids:
            return set()
        stored = set(await StoredObjects(self._locator).find(set(oids)))
        version = self._follower.state.version
        listing = self._last_listing()
        while True:
            found = await self._runtime.threads.run(listing.closure.among, stored)
            if found == stored or listing.version >= version:
                return found
            try:
                listing = await self._update()
            except GitFailed:
                if self._follower.state.header.own_objects_only:  # A collection has just dropped a tip.
                    return stored
                raise

    def _last_listing(self) -> _Listing:
        return self._reach_indexes.get(self._key) or _Listing(0)

    async def _extend_listing(self) -> _Listing:
        async with self._reach_listings.hold():
            old = self._last_listing()
            state = self._follower.state
            version = state.version
            tips = {ref.oid for ref in state.refs.targets.values()}
            after = max(old.version, state.header.horizon_version)
            discarded = old.discarded_tips | await self._discarded_between(after, version)
            async with self._views.open() as view:
                walker = ClosureBuilder(view, self._locator.format, self._git, self._runtime.threads)
                closure = await walker.extend(old.closure, discarded | tips)
        listing = _Listing(version, discarded, closure)
        self._reach_indexes.replace(self._key, listing, closure.size_bytes)
        return listing

    async def _discarded_between(self, after: int, through: int) -> set[bytes]:
        tips: set[bytes] = set()
        while after < through:
            for record in await self._refcas.read_log(self._follower.id, after, False):
                if record.first_version <= through:  # The view may not have what later ones name.
                    tips |= discarded_tips(record)
                after = record.last_version
            await asyncio.sleep(0)
        return tips
