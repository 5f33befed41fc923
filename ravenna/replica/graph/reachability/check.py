"""Decide whether a repository's published refs reach some objects."""

import heapq
from collections.abc import Set
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.concurrency.shared_run import SharedRun
from ravenna.errors import Unavailable
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.git.process import Git, GitFailed
from ravenna.git.unpack import ReadBudget
from ravenna.packs.locator import Locator
from ravenna.packs.reader import ObjectMissing, ObjectReader
from ravenna.packs.views import Views
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.graph.reachability.tips import Tips
from ravenna.runtime import Runtime

_STARTS_MAX = 32  # of a short walk, beside the tips that have replaced its goals
_INLINE_OIDS_MAX = 1024


class Index(NamedTuple):
    """All that the published refs reached at one version.

    Losing a tip means listing again, since git cannot say exactly what went with it. Other branches are
    deleted all the time, while the default one holds most of the objects. So the two are listed apart.
    """

    version: int = 0
    default_branch: Closure = Closure()
    other_refs: Closure = Closure()  # less some or all of what the default branch reaches

    def among(self, oids: Set[bytes]) -> set[bytes]:
        return self.default_branch.among(oids) | self.other_refs.among(oids)


class Reachability:
    """The checks of one repository. It costs a push nothing until the first is asked for."""

    def __init__(
        self,
        locator: Locator,
        views: Views,
        reach_indexes: LruCache[Any, Any],
        reach_listings: FairSemaphore,
        git: Git,
        runtime: Runtime,
    ) -> None:
        self._follower = locator.follower
        self._locator = locator
        self._views = views
        self._reach_indexes = reach_indexes
        self._reach_listings = reach_listings
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._tips: Tips | None = None
        self._walked: set[bytes] = set()  # the goals that short walks have found since a ref last changed
        self._shared_update = SharedRun(self._update_index, runtime.tasks)

    def refs_changed(self, names: list[bytes] | None) -> None:
        """None means that any may have."""
        if not self._tips:
            return
        self._walked = set()
        if names is None:
            self._tips = None
        else:
            self._tips.update(self._follower.state, names)

    async def reached(self, oids: Set[bytes]) -> set[bytes]:
        """Those of the objects that the refs reach, at the follower's version or a later one."""
        version = self._current_tips().version
        found = self._known(oids)
        if len(found) == len(oids):
            return found

        index: Index = self._reach_indexes.get(self._follower.id) or Index()
        sought = set(oids - found)
        if index.version < version:
            kinds = await self._kinds(sought)
            found |= await self._found_quickly(kinds, index, found)
            sought = kinds.keys() - found
        if not sought:
            return found
        while index.version < version:
            index = await self._shared_update()
        if len(sought) > _INLINE_OIDS_MAX:
            return found | await self._runtime.threads.run(index.among, sought)
        return found | index.among(sought)

    def _current_tips(self) -> Tips:
        self._tips = self._tips or Tips(self._follower.state)
        return self._tips

    def _known(self, oids: Set[bytes]) -> set[bytes]:
        """Those that are tips, or that a walk has found lately."""
        tips = self._current_tips().oids
        return {oid for oid in oids if oid in tips or oid in self._walked}

    def _new_reader(self) -> ObjectReader:
        budget = ReadBudget(
            self._limits.reachability.reach_walk_commits_max, self._limits.fetch.quick_inflated_bytes_max
        )
        return ObjectReader(self._locator, budget)

    async def _kinds(self, oids: Set[bytes]) -> dict[bytes, int]:
        """Of those that are stored. So an id that was made up costs no walk."""
        reader = self._new_reader()
        kinds = {oid: await reader.kind(oid) for oid in oids}
        return {oid: kind for oid, kind in kinds.items() if kind}

    async def _found_quickly(self, kinds: dict[bytes, int], index: Index, hints: Set[bytes]) -> set[bytes]:
        """Some of the objects that are reached, with no run of git. `index` is out of date."""
        if len(kinds) > self._limits.reachability.reach_walk_commits_max:
            return set()
        # What the default branch once reached is still reached, if its tip of that time is.
        old = index.default_branch
        found = old.among(kinds)
        if found and await self._walk_to(old.roots, hints) != old.roots:
            found = set()
        commits = {oid for oid, kind in kinds.items() if kind == COMMIT}
        return found | await self._walk_to(commits - found, hints)

    async def _walk_to(self, goals: Set[bytes], hints: Set[bytes]) -> set[bytes]:
        """The commits that a short walk finds. It starts at likely tips, such as those among `hints`."""
        tips = self._current_tips()
        walked = self._walked  # If a ref moves meanwhile, this set is no longer the one in use.
        found = self._known(goals)
        if len(found) == len(goals):
            return found
        starts = tips.successors(goals) | self._default_tip()
        starts.update(islice((oid for oid in hints if oid in tips.oids), _STARTS_MAX))
        if len(tips.oids) <= _STARTS_MAX:
            starts.update(tips.oids)
        found |= await _search(CommitWalker(self._new_reader()), starts, goals - found)
        if len(walked) < self._limits.reachability.reach_walk_commits_max:
            walked |= found
        return found

    def _default_tip(self) -> frozenset[bytes]:
        state = self._follower.state
        tip = state.refs.oid(state.header.head)
        return frozenset([tip] if tip else [])

    async def _update_index(self) -> Index:
        memory = self._reach_indexes
        async with self._reach_listings.hold():
            index = await self._next_index(memory.get(self._follower.id) or Index())
        size_bytes = index.default_branch.size_bytes + index.other_refs.size_bytes
        memory.replace(self._follower.id, index, size_bytes)
        return index

    async def _next_index(self, old: Index) -> Index:
        for _ in range(self._limits.refcas.fence_retries_max):
            version = self._follower.state.version
            default_tip = self._default_tip()
            other_tips = frozenset(self._current_tips().oids) - default_tip
            try:
                async with self._views.open() as view:
                    walker = ClosureBuilder(view, self._locator.format, self._git, self._runtime.threads)
                    return await _advance(old, version, default_tip, other_tips, walker)
            except GitFailed:
                # A collection may have dropped a tip: an old one, or one that was deleted just now.
                if not old.version and version == self._follower.state.version:
                    raise
                old = Index()
        raise Unavailable("the repository's packs keep changing; try again")


async def _advance(
    old: Index,
    version: int,
    default_tip: frozenset[bytes],
    other_tips: frozenset[bytes],
    walker: ClosureBuilder,
) -> Index:
    if not await walker.all_reached(old.default_branch.roots, default_tip):
        old = Index()
    elif not await walker.all_reached(old.other_refs.roots, default_tip | other_tips):
        old = old._replace(other_refs=Closure())
    default_branch = await walker.extend(old.default_branch, default_tip)
    other_refs = await walker.extend(old.other_refs, other_tips, beside=default_tip)
    return Index(version, default_branch, other_refs)


async def _search(history: CommitWalker, starts: Set[bytes], goals: Set[bytes]) -> set[bytes]:
    """Walk down from `starts`, newest first, until the budget ends or the goals are newer than the rest."""
    seen: set[bytes] = set()
    queue: list[tuple[int, bytes]] = []
    missing = set(goals)

    async def visit(oid: bytes) -> None:
        seen.add(oid)
        missing.discard(oid)
        heapq.heappush(queue, (-(await history.commit(oid)).time, oid))

    with suppress(TooLarge, ObjectMissing):
        oldest = min([(await history.commit(oid)).time for oid in goals])
        for oid in starts:
            if await history.reader.kind(oid) == COMMIT:
                await visit(oid)
        while missing and queue and -queue[0][0] >= oldest:
            _, oid = heapq.heappop(queue)
            for parent in (await history.commit(oid)).parents:
                if parent not in seen:
                    await visit(parent)
    return set(goals - missing)
