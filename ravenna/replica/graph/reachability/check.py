"""Decide whether a repository's published refs reach some objects. The package has the design note."""

import heapq
from collections.abc import Set
from contextlib import suppress
from itertools import islice

from ravenna.concurrency.shared_run import SharedRun
from ravenna.errors import Unavailable
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.git.process import Git, GitFailed
from ravenna.git.unpack import ReadBudget
from ravenna.packs.read.locator import Locator
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.packs.views.view import Views
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.graph.reachability.indexes import IndexCache, PublishedIndex
from ravenna.replica.graph.reachability.tips import Tips
from ravenna.runtime import Runtime

_WALK_STARTS_MAX = 32  # of a short walk, beside the tips that have replaced its goals
_LOOKUPS_ON_LOOP_MAX = 1024  # More oids than this are looked up in a thread.


class Reachability:
    """Tells which objects the published refs of one repository reach.

    It tracks the refs only once it has been asked something, so until then it costs a push nothing.
    """

    def __init__(
        self, locator: Locator, views: Views, indexes: IndexCache, git: Git, runtime: Runtime
    ) -> None:
        self._follower = locator.follower
        self._locator = locator
        self._views = views
        self._indexes = indexes
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._tips: Tips | None = None
        self._found_by_walks: set[bytes] = set()  # since a ref last changed
        self._shared_update = SharedRun(self._update_index, runtime.tasks)

    def refs_changed(self, names: list[bytes] | None) -> None:
        """Take note that these refs have moved. None means that any may have."""
        if not self._tips:
            return
        self._found_by_walks = set()  # A new set, since a walk under way may still add to the old one.
        if names is None:
            self._tips = None
        else:
            self._tips.update(self._follower.state, names)

    async def reached(self, oids: Set[bytes]) -> set[bytes]:
        """Return those of the objects that the refs reach, at the follower's version or a later one."""
        # First the tips.
        version = self._current_tips().version
        found = self._known_to_be_reached(oids)
        if len(found) == len(oids):
            return found

        # Then short walks, unless the index is current, and so is cheaper.
        index = self._indexes.published(self._follower.id)
        sought = set(oids - found)
        if index.version < version:
            object_types = await self._types_of_stored(sought)
            found |= await self._find_without_git(object_types, index, likely_tips=found)
            sought = object_types.keys() - found
        if not sought:
            return found

        # Last the index.
        while index.version < version:
            index = await self._shared_update()
        if len(sought) > _LOOKUPS_ON_LOOP_MAX:
            return found | await self._runtime.threads.run(index.among, sought)
        return found | index.among(sought)

    def _current_tips(self) -> Tips:
        if not self._tips:
            self._tips = Tips(self._follower.state)
        return self._tips

    def _default_tip(self) -> frozenset[bytes]:
        """Return the tip of the default branch as a set, which is empty if there is no such branch."""
        state = self._follower.state
        tip = state.refs.oid(state.header.head)
        return frozenset([tip] if tip else [])

    def _known_to_be_reached(self, oids: Set[bytes]) -> set[bytes]:
        """Return those of the objects that are tips, or that a walk has found lately."""
        tips = self._current_tips().oids
        return {oid for oid in oids if oid in tips or oid in self._found_by_walks}

    # Short walks

    def _new_reader(self) -> ObjectReader:
        budget = ReadBudget(
            objects=self._limits.reachability.reach_walk_commits_max,
            inflated_bytes=self._limits.fetch.quick_inflated_bytes_max,
        )
        return ObjectReader(self._locator, budget)

    async def _types_of_stored(self, oids: Set[bytes]) -> dict[bytes, int]:
        """Return the type of each object that is stored. The others drop out, so they cost no walk."""
        reader = self._new_reader()
        object_types = {oid: await reader.object_type(oid) for oid in oids}
        return {oid: object_type for oid, object_type in object_types.items() if object_type}

    async def _find_without_git(
        self, object_types: dict[bytes, int], stale_index: PublishedIndex, likely_tips: Set[bytes]
    ) -> set[bytes]:
        """Return some of the objects that are reached. The others may or may not be."""
        if len(object_types) > self._limits.reachability.reach_walk_commits_max:
            return set()
        # What the default branch once reached is still reached, if its tip of that time is.
        old_branch = stale_index.default_branch
        found = old_branch.among(object_types)
        if found and await self._walk_to(old_branch.roots, likely_tips) != old_branch.roots:
            found = set()
        commits = {oid for oid, object_type in object_types.items() if object_type == COMMIT}
        return found | await self._walk_to(commits - found, likely_tips)

    async def _walk_to(self, goals: Set[bytes], likely_tips: Set[bytes]) -> set[bytes]:
        """Return the goals that a short walk finds. It starts at the tips most likely to lead to them."""
        tips = self._current_tips()
        # Taken before the walk. If a ref moves meanwhile, this set is no longer the one in use.
        found_by_walks = self._found_by_walks
        found = self._known_to_be_reached(goals)
        if len(found) == len(goals):
            return found

        starts = tips.successors(goals) | self._default_tip()
        starts.update(islice((oid for oid in likely_tips if oid in tips.oids), _WALK_STARTS_MAX))
        if len(tips.oids) <= _WALK_STARTS_MAX:
            starts.update(tips.oids)
        found |= await _search_history(CommitWalker(self._new_reader()), starts, goals - found)
        if len(found_by_walks) < self._limits.reachability.reach_walk_commits_max:
            found_by_walks |= found
        return found

    # The index

    async def _update_index(self) -> PublishedIndex:
        repository_id = self._follower.id
        async with self._indexes.builds.hold():
            index = await self._build_index(self._indexes.published(repository_id))
        self._indexes.put_published(repository_id, index)
        return index

    async def _build_index(self, old: PublishedIndex) -> PublishedIndex:
        """Have git index the current version, starting from the old index where that is possible."""
        for _ in range(self._limits.refcas.fence_retries_max):
            # These are read before the first await, so that they are all of one version.
            version = self._follower.state.version
            default_tip = self._default_tip()
            other_tips = frozenset(self._current_tips().oids) - default_tip
            try:
                async with self._views.open_traced() as (view, trace):
                    builder = ClosureBuilder(
                        view, trace, self._locator.format, self._git, self._runtime.threads
                    )
                    return await _extend_index(old, version, default_tip, other_tips, builder)
            except GitFailed:
                # A collection may have dropped a tip: one of the old index, or one that was deleted just
                # now. If there can be neither, the failure is real.
                if not old.version and version == self._follower.state.version:
                    raise
                old = PublishedIndex()
        raise Unavailable("the repository's packs keep changing; try again")


async def _extend_index(
    old: PublishedIndex,
    version: int,
    default_tip: frozenset[bytes],
    other_tips: frozenset[bytes],
    builder: ClosureBuilder,
) -> PublishedIndex:
    """Index these tips. A part of the old index is reused only if its own tips are all still reached."""
    if not await builder.all_reached(old.default_branch.roots, default_tip):
        old = PublishedIndex()  # The other refs' part goes too, since it left out what that branch reached.
    elif not await builder.all_reached(old.other_refs.roots, default_tip | other_tips):
        old = old._replace(other_refs=Closure())
    default_branch = await builder.extend(old.default_branch, default_tip)
    other_refs = await builder.extend(old.other_refs, other_tips, listed_elsewhere=default_tip)
    return PublishedIndex(version, default_branch, other_refs)


async def _search_history(walker: CommitWalker, starts: Set[bytes], goals: Set[bytes]) -> set[bytes]:
    """Return the goals that are found below `starts`, walking newest commit first.

    The walk ends with the reader's budget, or once every commit left to it is older than all of the goals.
    """
    seen: set[bytes] = set()
    queue: list[tuple[int, bytes]] = []  # a heap of (negated time, oid)
    missing = set(goals)

    async def enqueue(oid: bytes) -> None:
        seen.add(oid)
        missing.discard(oid)
        commit = await walker.commit(oid)
        heapq.heappush(queue, (-commit.time, oid))

    with suppress(TooLarge, ObjectMissing):  # What has been found by then still counts.
        oldest_goal_time = min([(await walker.commit(oid)).time for oid in goals])
        for oid in starts:
            if await walker.reader.object_type(oid) == COMMIT:
                await enqueue(oid)
        while missing and queue:
            negated_time, oid = heapq.heappop(queue)
            if -negated_time < oldest_goal_time:
                break
            for parent in (await walker.commit(oid)).parents:
                if parent not in seen:
                    await enqueue(parent)
    return set(goals - missing)
