"""What is known of a branch's history, kept from one landing to the next so that each costs little however
far the branch has moved since its author last fetched."""

import heapq
from bisect import insort
from collections.abc import Callable
from typing import Any

from ravenna.concurrency.lru import LruCache
from ravenna.git.commits import Hints
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.limits import MIB, Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.land.earlier_work import EarlierWorkCache

_MOVED_COMMITS_MAX = 4096
_CHANGES_BYTES_MAX = 4 * MIB
_CHANGE_BYTES = 512
_NAMESAKES_MAX = 8  # A fleet that shares one name makes many commits in a second.
_REVERTED_MAX = 64  # of one author


class Mainline:
    """The recent commits of a branch, and an index of their hints.

    Like git, it takes a commit to be no ancestor of those that are older than it.
    """

    def __init__(self, limits: Limits) -> None:
        self._commits_max = limits.landing.mainline_commits_max
        # These hold facts about commits, and not about the tip, so they outlive a reset.
        self._changes: LruCache[Any, Any] = LruCache.of_bytes(_CHANGES_BYTES_MAX)
        self.earlier_work = EarlierWorkCache(limits.landing.earlier_changes_max)
        self.reset()

    def reset(self) -> None:
        self.tip = b""
        self.reached: set[bytes] = set()  # the tip, and the ancestors that have been found
        self.copies: dict[bytes, list[bytes]] = {}  # those of them that claim to be landed from each commit
        self._frontier: list[tuple[int, bytes]] = []  # reached, but perhaps not their parents; newest first
        # The keys are hashes, since a name or a subject can be of any length.
        self._namesakes: dict[int, list[bytes]] = {}
        self._reverted: dict[int, list[tuple[int, bytes]]] = {}

    async def move_to(self, tip: bytes, objects: ObjectGraph) -> None:
        """What it knows still holds if the new tip descends from the old one."""
        old = self.tip
        if tip == old and len(self.reached) < self._commits_max:
            return
        self.tip, new, pending, descends = b"", dict[bytes, None](), [tip], False
        if tip and old and len(self.reached) < self._commits_max:
            since = (await objects.commit(old)).time if await objects.kind(old) else None
            for oid in pending:
                descends |= oid == old
                if (
                    since is not None
                    and oid not in self.reached
                    and oid not in new
                    and len(new) < _MOVED_COMMITS_MAX
                ):
                    new[oid] = None
                    if (commit := await objects.commit(oid)).time >= since or not descends:
                        pending += commit.parents
        if not descends:
            self.reset()
        for oid in new if descends else filter(None, [tip]):
            await self._reach(oid, objects)
        self.tip = tip

    def knows(self, oid: bytes) -> bool:
        return oid in self.reached or oid in self.copies

    async def has(self, oid: bytes, objects: ObjectGraph) -> bool:
        """Under its own id, or by a copy's claim. Raises `TooLarge` if that lies too far back."""
        return self.knows(oid) or await self._search(oid, objects, self.knows)

    async def has_ancestor(self, oid: bytes, objects: ObjectGraph) -> bool:
        """Under its own id. Raises `TooLarge` if that lies too far back."""
        return oid in self.reached or await self._search(oid, objects, self.reached.__contains__)

    async def look_back_to(self, oid: bytes, objects: ObjectGraph, commits_max: int) -> None:
        """Learn the hints of the commits since this one, or of so many more. Raises `TooLarge`."""
        enough = len(self.reached) + commits_max
        if oid not in self.reached:
            await self._search(oid, objects, lambda oid: oid in self.reached or len(self.reached) >= enough)

    def namesakes(self, hints: Hints, any_subject: bool) -> list[bytes]:
        """Some of the commits that have this author and author's time, and by default this subject."""
        found = self._namesakes.get(hash((hints.author, hints.subject)), [])
        if any_subject:
            return list(dict.fromkeys(found + self._namesakes.get(hash(hints.author), [])))
        return found

    def reverted(self, identity: bytes, since: int) -> list[bytes]:
        """The commits of this author that the branch's messages say were reverted, from that time on."""
        return [oid for time, oid in self._reverted.get(hash(identity), ()) if time >= since]

    async def changes_of(self, oid: bytes, objects: ObjectGraph) -> list[ChangedFile]:
        """What any commit changes in its first parent. One landing's is needed again by the agent's next."""
        changes: list[ChangedFile] | None = self._changes.get(oid)
        if changes is None:
            commit = await objects.commit(oid)
            before = (await objects.commit(commit.parents[0])).tree if commit.parents else objects.empty_tree
            changes = await changed_files(objects, before, commit.tree)
            self._changes.put(oid, changes, _CHANGE_BYTES * len(changes))
        return changes

    async def _search(self, oid: bytes, objects: ObjectGraph, is_found: Callable[[bytes], bool]) -> bool:
        if await objects.reader.kind(oid):
            time = (await objects.commit(oid)).time
            while not is_found(oid) and self._frontier and -self._frontier[0][0] >= time:
                if len(self.reached) >= self._commits_max:
                    raise TooLarge
                for parent in (await objects.commit(heapq.heappop(self._frontier)[1])).parents:
                    await self._reach(parent, objects)
        return is_found(oid)

    async def _reach(self, oid: bytes, objects: ObjectGraph) -> None:
        if oid in self.reached:
            return
        time = (await objects.commit(oid)).time
        hints = Hints.parse(await objects.read(oid))
        self.reached.add(oid)
        heapq.heappush(self._frontier, (-time, oid))
        if hints.landed_from:
            self.copies.setdefault(hints.landed_from, []).append(oid)
        for key in hash(hints.author), hash((hints.author, hints.subject)):
            namesakes = self._namesakes.setdefault(key, [])
            namesakes.append(oid)
            del namesakes[:-_NAMESAKES_MAX]
        for reverted in hints.reverts:
            if len(reverted) == len(oid) and await objects.kind(reverted) == COMMIT:
                # A merge brings the work of its last parent's author.
                parents = (await objects.commit(reverted)).parents
                work = parents[-1] if len(parents) > 1 else reverted
                identity = Hints.parse(await objects.read(work)).identity
                entries = self._reverted.setdefault(hash(identity), [])
                insort(entries, (time, reverted))
                del entries[:-_REVERTED_MAX]
