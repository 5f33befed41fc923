"""Tell a repository's own objects from those that it may have inherited.

Forks in storage formats 1 and 2 were given all of their source's packs, and nothing records which
repositories are forks. So any repository of that time may hold another's deleted work, until a collection
has looked at it, which compactors do at once. Meanwhile even its tokens read only what its refs and its
retained tips reach.
"""

import asyncio
from collections.abc import Set

from ravenna.concurrency.shared_run import SharedRun
from ravenna.git.process import Git, GitFailed
from ravenna.packs.read.bulk import StoredObjects
from ravenna.packs.read.locator import Locator
from ravenna.packs.views.view import Views
from ravenna.refcas.archive import HistoryGone, discarded_tips
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.reachability.closure import ClosureBuilder
from ravenna.replica.graph.reachability.indexes import IndexCache, RetainedIndex
from ravenna.runtime import Runtime


class RetainedReachability:
    """Tells which objects the refs and the retained tips of one repository reach.

    Its index only grows, since what was once the repository's own was not inherited.
    """

    def __init__(
        self, locator: Locator, views: Views, indexes: IndexCache, refcas: RefCas, git: Git, runtime: Runtime
    ) -> None:
        self._follower = locator.follower
        self._locator = locator
        self._views = views
        self._indexes = indexes
        self._refcas = refcas
        self._git = git
        self._runtime = runtime
        self._shared_update = SharedRun(self._extend_index, runtime.tasks)

    async def reached(self, oids: Set[bytes]) -> set[bytes]:
        """Return those of the objects that any ref or retained tip reaches."""
        if not oids:
            return set()
        stored = set(await StoredObjects(self._locator).find(set(oids)))
        version = self._follower.state.version
        index = self._indexes.retained(self._follower.id)
        while True:
            found = await self._runtime.threads.run(index.closure.among, stored)
            # An old index is good enough to say yes. Only a current one can say no.
            if found == stored or index.version >= version:
                return found
            try:
                index = await self._shared_update()
            except GitFailed:
                # A collection has just dropped a tip, and with it anything that was inherited.
                if self._follower.state.header.own_objects_only:
                    return stored
                raise

    async def _extend_index(self) -> RetainedIndex:
        async with self._indexes.builds.hold():
            old = self._indexes.retained(self._follower.id)
            state = self._follower.state
            version = state.version
            tips = {ref.oid for ref in state.refs.targets.values()}
            after_version = max(old.version, state.header.horizon_version)
            discarded = old.discarded_tips | await self._tips_discarded_between(after_version, version)
            async with self._views.open_traced() as (view, trace):
                builder = ClosureBuilder(view, trace, self._locator.format, self._git, self._runtime.threads)
                closure = await builder.extend(old.closure, discarded | tips)
        index = RetainedIndex(version, discarded, closure)
        self._indexes.put_retained(self._follower.id, index)
        return index

    async def _tips_discarded_between(self, after_version: int, through_version: int) -> set[bytes]:
        """Read from the log which tips were replaced or deleted in a span of versions."""
        tips: set[bytes] = set()
        while after_version < through_version:
            try:
                records = await self._refcas.read_log(self._follower.id, after_version, False)
            except HistoryGone:
                await self._follower.refresh()
                horizon_version = self._follower.state.header.horizon_version
                if horizon_version <= after_version:
                    raise
                after_version = horizon_version  # Those records have left retention meanwhile.
                continue
            for record in records:
                if record.first_version <= through_version:  # The view may not have what later ones name.
                    tips |= discarded_tips(record)
                after_version = record.last_version
            await asyncio.sleep(0)
        return tips
