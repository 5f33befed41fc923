"""What is known of a branch's history, kept from one landing to the next.

A landing must find out which of its commits the branch has. To walk the branch for each would cost as much as
the branch has moved since the author last fetched. So the commits that have been seen are remembered. That
set grows upwards as the tip moves, and downwards only as far as some question needs. Far down, only
ids are kept (`distant_history.py`).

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
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.land.distant_history import DistantHistory
from ravenna.replica.land.earlier_work import EarlierWork
from ravenna.units import MIB

_NEW_COMMITS_MAX = 4096  # that are walked to get from a new tip to the old one
_SEARCHED_COMMITS_MAX = 100_000  # for one question. The next goes on from there.
# An index that a search has filled leaves this much room for the tip to move, before it starts afresh.
_HEADROOM = 1.25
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
        self._distant_bytes_max = limits.landing.distant_history_bytes_max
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
        self.ancestors: set[bytes] = set()  # the tip, and those of its ancestors that are indexed in full
        self._copies: dict[bytes, list[bytes]] = {}  # for each original, the ancestors that claim to copy it
        self._distant = DistantHistory()  # the ancestors that were found once those two were full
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
        has_room = self._indexed_count < _HEADROOM * self._commits_max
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
        return self.knows_ancestor(oid) or bool(self.known_copies(oid))

    def knows_ancestor(self, oid: bytes) -> bool:
        """Tell whether a commit has been seen on the branch so far, under its own oid."""
        return oid in self.ancestors or oid in self._distant

    def known_copies(self, original: bytes) -> list[bytes]:
        """Return the commits seen on the branch so far that claim to be copies of this one."""
        return self._distant.copies_of(original) + self._copies.get(original, [])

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
        if self.knows_ancestor(oid):
            return True
        return await self._search_back(oid, objects, is_found=self.knows_ancestor)

    async def look_back_to(self, oid: bytes, objects: ObjectGraph, commits_max: int) -> None:
        """Index the commits since this one, or at most about `commits_max` more. Raises `TooLarge`."""
        enough = self._found_count + commits_max

        def is_far_enough(goal: bytes) -> bool:
            return self.knows_ancestor(goal) or self._found_count >= enough

        if not self.knows_ancestor(oid):
            await self._search_back(oid, objects, is_found=is_far_enough)

    async def look_back_past(self, oid: bytes, objects: ObjectGraph, commits_max: int) -> None:
        """Like `look_back_to`, but go on through what merges have brought in, until all is older."""
        enough = self._found_count + commits_max
        await self._search_back(oid, objects, is_found=lambda _: self._found_count >= enough)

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

    @property
    def _found_count(self) -> int:
        return len(self.ancestors) + len(self._distant)

    @property
    def _indexed_count(self) -> int:
        return max(len(self.ancestors), len(self._copies) // _COPIES_PER_COMMIT)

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
            if self.knows_ancestor(oid) or oid in new_commits or len(new_commits) >= _NEW_COMMITS_MAX:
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
        if not await objects.reader.object_type(oid):
            return is_found(oid)
        sought_time = (await objects.commit(oid)).time

        def must_go_on() -> bool:
            return bool(self._frontier) and -self._frontier[0][0] >= sought_time and not is_found(oid)

        if must_go_on():
            found_max = self._found_count + _SEARCHED_COMMITS_MAX
            # A long search must leave the landing its own budget.
            with objects.reading_with(objects.new_reader(READ_BUDGET)):
                while must_go_on():
                    if self._found_count >= found_max:
                        raise TooLarge
                    await self._step_back(objects)
        return is_found(oid)

    async def _step_back(self, objects: ObjectGraph) -> None:
        """Add the parents of the frontier's newest commit. After `TooLarge` that is still on the frontier."""
        is_distant = self._indexed_count >= self._commits_max
        if is_distant and self._distant.size_bytes >= self._distant_bytes_max:
            raise TooLarge
        negated_time, newest = heapq.heappop(self._frontier)
        try:
            for parent in await objects.parents_of(newest):
                await self._add_ancestor(parent, objects, is_distant)
        except TooLarge:
            heapq.heappush(self._frontier, (negated_time, newest))
            raise

    async def _add_ancestor(self, oid: bytes, objects: ObjectGraph, is_distant: bool = False) -> None:
        """Enter a commit of the branch in every index, or only in the distant history."""
        if self.knows_ancestor(oid):
            return
        time = (await objects.commit(oid)).time
        hints = await objects.hints_of(oid)
        heapq.heappush(self._frontier, (-time, oid))
        if is_distant:
            self._distant.add(oid, hints.originals)
            return
        self.ancestors.add(oid)
        self.patches.unread.append(oid)
        for original in hints.originals:
            self._copies.setdefault(original, []).append(oid)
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
