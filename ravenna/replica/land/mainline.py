"""What is known of a branch's history, kept from one landing to the next.

A landing must find out which of its commits the branch has. To walk the branch for each would cost as much as
the branch has moved since the author last fetched. So the commits that have been seen are remembered. That
set grows upwards as the tip moves, and downwards only as far as some question needs.

It is only a cache. Whoever may have left it wrong or half updated calls `reset`.
"""

import heapq
from bisect import insort
from collections.abc import Callable, Iterable

from ravenna.concurrency.lru import LruCache
from ravenna.git.commits import CommitHints
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.land.earlier_work import EarlierWork
from ravenna.units import MIB

_NEW_COMMITS_MAX = 4096  # that are walked to get from a new tip to the old one
_CACHED_CHANGES_BYTES_MAX = 4 * MIB
_CHANGE_MEMORY_BYTES = 512
_SAME_AUTHORSHIP_MAX = 8  # A fleet that shares one name makes many commits in a second.
_COPIES_PER_COMMIT = 4  # on average, before the index counts as full. A squash is a copy of many.
_REVERTS_MAX = 64  # of one author's commits


class PatchIndex:
    """A branch's commits by what they change. `picks.py` moves each from one stage to the next on demand."""

    def __init__(self) -> None:
        self.unread: list[bytes] = []
        self.by_paths: dict[int, list[bytes]] = {}  # by a hash of the paths that they change
        self.by_lines: dict[int, list[bytes]] = {}  # by a hash of those, and of the changed lines


class Mainline:
    """The recent commits of a branch, indexed by what they say of copies, authors and reverts.

    Like git, it takes a commit to be no ancestor of those that are older than it.
    """

    def __init__(self, limits: Limits) -> None:
        self._commits_max = limits.landing.mainline_commits_max
        # These hold facts about commits, and not about the tip, so they outlive a reset.
        self._changes_by_commit: LruCache[bytes, list[ChangedFile]] = LruCache.of_bytes(
            _CACHED_CHANGES_BYTES_MAX
        )
        # By its last commit. Pop a work before extending it, since that changes its key and its weight.
        self.earlier_work: LruCache[bytes, EarlierWork] = LruCache(limits.landing.earlier_changes_max)
        self.reset()

    def reset(self) -> None:
        """Forget the branch's history. The next `move_to` starts afresh."""
        self.tip = b""
        self.ancestors: set[bytes] = set()  # the tip, and those of its ancestors that have been found
        self.copies: dict[bytes, list[bytes]] = {}  # for each original, the ancestors that claim to copy it
        self.patches = PatchIndex()
        # The ancestors whose parents may not have been found yet, as a heap of (negated time, oid).
        self._frontier: list[tuple[int, bytes]] = []
        # The keys of these two are hashes, since a name or a subject can be of any length.
        self._by_authorship: dict[int, list[bytes]] = {}
        self._reverts_by_author: dict[int, list[tuple[int, bytes]]] = {}  # (when, reverted commit), sorted

    async def move_to(self, tip: bytes, objects: ObjectGraph) -> None:
        """Follow the branch to this tip. What is known is kept if the new tip descends from the old one.

        An index that is full starts afresh too.
        """
        old_tip = self.tip
        has_room = max(len(self.ancestors), len(self.copies) // _COPIES_PER_COMMIT) < self._commits_max
        if tip == old_tip and has_room:
            return
        self.tip = b""  # If an error stops this halfway, the next call starts afresh.
        new_commits = None
        if tip and old_tip and has_room:
            new_commits = await self._commits_since(old_tip, tip, objects)
        if new_commits is None:
            self.reset()
            new_commits = [tip] if tip else []
        for oid in new_commits:
            await self._add_ancestor(oid, objects)
        self.tip = tip

    def knows(self, oid: bytes) -> bool:
        """Tell whether a commit has been seen on the branch so far, under its own oid or as a copy."""
        return oid in self.ancestors or oid in self.copies

    async def has_ancestor_or_copy(self, oid: bytes, objects: ObjectGraph) -> bool:
        """Tell whether the branch has a commit, under its own oid or by a copy's claim.

        Raises `TooLarge` if the commit lies too far back to tell.
        """
        if self.knows(oid):
            return True
        return await self._search_back(oid, objects, is_found=self.knows)

    async def has_ancestor(self, oid: bytes, objects: ObjectGraph) -> bool:
        """Tell whether the branch has a commit under its own oid.

        Raises `TooLarge` if the commit lies too far back to tell.
        """
        if oid in self.ancestors:
            return True
        return await self._search_back(oid, objects, is_found=self.ancestors.__contains__)

    async def look_back_to(self, oid: bytes, objects: ObjectGraph, commits_max: int) -> None:
        """Index the commits since this one, or at most about `commits_max` more. Raises `TooLarge`."""
        enough = len(self.ancestors) + commits_max

        def is_far_enough(goal: bytes) -> bool:
            return goal in self.ancestors or len(self.ancestors) >= enough

        if oid not in self.ancestors:
            await self._search_back(oid, objects, is_found=is_far_enough)

    async def look_back_past(self, oid: bytes, objects: ObjectGraph, commits_max: int) -> None:
        """Like `look_back_to`, but go on through what merges have brought in, until all is older."""
        enough = len(self.ancestors) + commits_max
        await self._search_back(oid, objects, is_found=lambda _: len(self.ancestors) >= enough)

    def with_same_authorship(self, hints: CommitHints, any_subject: bool) -> list[bytes]:
        """Return some commits that have this author and author's time, and unless `any_subject` this subject.

        An amend keeps those, so these are the commits of which the one with these hints may be an amend.
        """
        same_subject = self._by_authorship.get(hash((hints.author, hints.subject)), [])
        if not any_subject:
            return same_subject
        same_author = self._by_authorship.get(hash(hints.author), [])
        return list(dict.fromkeys(same_subject + same_author))

    def reverted_commits(self, author: bytes, since_time: int) -> list[bytes]:
        """Return the commits of this author that the branch's messages say were reverted.

        Only reverts from `since_time` (Unix seconds) on count.
        """
        reverts = self._reverts_by_author.get(hash(author), ())
        return [oid for revert_time, oid in reverts if revert_time >= since_time]

    async def changes_of(self, oid: bytes, objects: ObjectGraph) -> list[ChangedFile]:
        """Return how a commit differs from its first parent. It need not be on the branch.

        The result is cached, because the changes of one landing are needed again by the agent's next.
        """
        changes = self._changes_by_commit.get(oid)
        if changes is None:
            commit = await objects.commit(oid)
            parent_tree = await objects.tree_of(commit.parents[0]) if commit.parents else objects.empty_tree
            changes = await changed_files(objects, parent_tree, commit.tree)
            self._changes_by_commit.put(oid, changes, _CHANGE_MEMORY_BYTES * len(changes))
        return changes

    async def _commits_since(
        self, old_tip: bytes, tip: bytes, objects: ObjectGraph
    ) -> Iterable[bytes] | None:
        """Return the commits that the new tip adds, or None if it is not seen to descend from the old tip."""
        if not await objects.object_type(old_tip):  # It was never stored, or has been collected.
            return None
        old_tip_time = (await objects.commit(old_tip)).time
        new_commits: dict[bytes, None] = {}  # an ordered set
        has_met_old_tip = False
        pending = [tip]
        for oid in pending:  # The list grows as it is read.
            if oid == old_tip:
                has_met_old_tip = True
            if oid in self.ancestors or oid in new_commits or len(new_commits) >= _NEW_COMMITS_MAX:
                continue
            new_commits[oid] = None
            commit = await objects.commit(oid)
            # A merge can bring in old history. That stays on the frontier until a question needs it.
            if commit.time >= old_tip_time or not has_met_old_tip:
                pending += commit.parents
        return new_commits if has_met_old_tip else None

    async def _search_back(self, oid: bytes, objects: ObjectGraph, is_found: Callable[[bytes], bool]) -> bool:
        """Index ever older commits, until `is_found(oid)` or until all that are left are older than it."""
        # A commit that is not stored is no older than this batch, so older history cannot have it.
        if await objects.reader.object_type(oid):
            sought_time = (await objects.commit(oid)).time
            while not is_found(oid) and self._frontier:
                negated_time, newest = self._frontier[0]
                if -negated_time < sought_time:
                    break
                if len(self.ancestors) >= self._commits_max:
                    raise TooLarge
                heapq.heappop(self._frontier)
                for parent in await objects.parents_of(newest):
                    await self._add_ancestor(parent, objects)
        return is_found(oid)

    async def _add_ancestor(self, oid: bytes, objects: ObjectGraph) -> None:
        """Enter a commit of the branch in every index."""
        if oid in self.ancestors:
            return
        time = (await objects.commit(oid)).time
        hints = await objects.hints_of(oid)
        self.ancestors.add(oid)
        self.patches.unread.append(oid)
        heapq.heappush(self._frontier, (-time, oid))
        for original in hints.originals:
            self.copies.setdefault(original, []).append(oid)
        for key in (hash(hints.author), hash((hints.author, hints.subject))):
            commits = self._by_authorship.setdefault(key, [])
            commits.append(oid)
            del commits[:-_SAME_AUTHORSHIP_MAX]
        for reverted in hints.reverts:
            # A message can name anything, even an oid of another object format.
            if len(reverted) == len(oid) and await objects.object_type(reverted) == COMMIT:
                await self._add_revert(reverted, time, objects)

    async def _add_revert(self, reverted: bytes, revert_time: int, objects: ObjectGraph) -> None:
        """Note under a commit's author that it was reverted."""
        parents = await objects.parents_of(reverted)
        # A merge brings the work of its last parent's author.
        authored_commit = parents[-1] if len(parents) > 1 else reverted
        author = (await objects.hints_of(authored_commit)).identity
        reverts = self._reverts_by_author.setdefault(hash(author), [])
        insort(reverts, (revert_time, reverted))
        del reverts[:-_REVERTS_MAX]
