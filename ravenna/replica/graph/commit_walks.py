"""Walks over commits, in process: for fetch negotiation, shallow fetches and fast-forward checks.

Commit dates can be wrong. So they decide only how soon a walk ends, and never what a client is taken to
have. A wrong date can make a pack larger than it need be, but not incomplete.
"""

import heapq
import math
from collections.abc import Collection, Container, Iterable

from ravenna.git.entries import TooLarge
from ravenna.git.links import Commit, parse_commit
from ravenna.packs.read.reader import ObjectReader

# How far `commits_to_send` goes on through the client's history once it has found every commit that it may
# send.
_SLACK_COMMITS = 100


class CommitWalker:
    """Walks the history of one repository for one request, and parses each commit once.

    The reader's budget bounds every walk. Past it, a walk raises `TooLarge`.
    """

    def __init__(self, reader: ObjectReader) -> None:
        self.reader = reader
        self._commits: dict[bytes, Commit] = {}

    async def commit(self, oid: bytes) -> Commit:
        """Return a parsed commit, which is read only the first time."""
        commit = self._commits.get(oid)
        if not commit:
            _, content = await self.reader.read(oid)
            commit = parse_commit(content, self.reader.format)
            self._commits[oid] = commit
        return commit

    async def within_depth(self, tips: Iterable[bytes], depth: int) -> tuple[set[bytes], set[bytes]]:
        """Return the commits that lie above this depth, and those that lie exactly at it.

        Tips have depth 1. The second set is the boundary of a shallow fetch.
        """
        above: set[bytes] = set()
        boundary = set(tips)
        for _ in range(depth - 1):
            if not boundary:
                break
            above |= boundary
            await self._read_all(boundary)
            boundary = self._parents_of(boundary) - above
        return above, boundary

    async def all_reach(self, tips: Iterable[bytes], haves: Collection[bytes]) -> bool:
        """Tell whether each tip leads to a have, or to a parent of one.

        This is C git's rule for ending the negotiation of a fetch.
        """
        await self._read_all(haves)
        oldest_time = min(self._commits[oid].time for oid in haves)
        goals = self._parents_of(haves).union(haves)
        for tip in tips:
            if not await self.reaches([tip], goals, oldest_time):
                return False
            goals.add(tip)  # A later walk can stop here.
        return True

    async def reaches(
        self, tips: Iterable[bytes], goals: Collection[bytes], oldest_time: float = -math.inf
    ) -> bool:
        """Tell whether any tip is one of the goals, or descends from one.

        The walk does not go on to the parents of a commit that is older than `oldest_time` (Unix seconds).
        """
        seen = set(tips)
        pending = list(seen)
        for oid in pending:  # The list grows as it is read, which makes the walk breadth-first.
            if oid in goals:
                return True
            commit = await self.commit(oid)
            if commit.time >= oldest_time:
                pending += [parent for parent in commit.parents if parent not in seen]
                seen.update(commit.parents)
        return False

    async def commits_to_send(
        self,
        haves: Collection[bytes],
        tips: Collection[bytes],
        shallow: Container[bytes],
        excluded: Container[bytes],
    ) -> list[bytes]:
        """Return the commits to send: those that the tips reach, and that the haves are not seen to reach.

        Each commit comes after its parents. The commits in `shallow` count as having no parents. The walk
        stops at those in `excluded`, which leaves them out together with their history.

        Like `git rev-list TIPS --not HAVES`, it walks both histories at once, newest commit first.
        """
        client_has = set(haves)
        seen: set[bytes] = set()  # all that has ever been in the queue
        undecided: set[bytes] = set()  # in the queue, and not known to be the client's
        selected: set[bytes] = set()  # to be sent, unless a have turns out to reach them
        queue: list[tuple[int, int, bytes]] = []  # a heap of (negated time, order of arrival, oid)

        def parents(oid: bytes) -> tuple[bytes, ...]:
            return () if oid in shallow else self._commits[oid].parents

        async def enqueue(oids: Iterable[bytes]) -> None:
            for oid in oids:
                if oid not in seen and oid not in excluded:
                    seen.add(oid)
                    commit = await self.commit(oid)
                    heapq.heappush(queue, (-commit.time, len(seen), oid))
                    if oid not in client_has:
                        undecided.add(oid)

        def mark_as_clients(oids: list[bytes]) -> None:
            for oid in oids:
                client_has.add(oid)
                undecided.discard(oid)
                if oid in selected:  # Then its parents may have been selected too.
                    selected.remove(oid)
                    oids += parents(oid)

        await enqueue([*sorted(haves), *sorted(tips)])
        oldest_selected_time = math.inf
        slack_left = _SLACK_COMMITS
        while queue:
            if not undecided:
                # Only the client's commits are left. One that is no older than a selected commit may yet
                # turn out to reach it.
                newest_queued_time = -queue[0][0]
                slack_left -= 1
                if not selected or newest_queued_time < oldest_selected_time or not slack_left:
                    break
            _, _, oid = heapq.heappop(queue)
            if oid in client_has:
                mark_as_clients([*parents(oid)])
            else:
                undecided.remove(oid)
                selected.add(oid)
                oldest_selected_time = min(oldest_selected_time, self._commits[oid].time)
            await enqueue(parents(oid))
        return _parents_first({oid: parents(oid) for oid in sorted(selected)})

    async def _read_all(self, oids: Iterable[bytes]) -> None:
        """Read several commits at once. If the budget cannot cover them all, give up before reading any."""
        unread = sorted(oid for oid in oids if oid not in self._commits)
        if len(unread) > self.reader.objects_left:
            raise TooLarge
        await self.reader.for_each(unread, self.commit)

    def _parents_of(self, oids: Iterable[bytes]) -> set[bytes]:
        """Return the parents of commits that have been read."""
        return {parent for oid in oids for parent in self._commits[oid].parents}


def _parents_first(parents: dict[bytes, tuple[bytes, ...]]) -> list[bytes]:
    """Sort commits topologically. Parents that are not among the keys are ignored."""
    ordered: dict[bytes, None] = {}  # an ordered set
    stack = list(parents)
    while stack:
        unplaced_parents = [oid for oid in parents[stack[-1]] if oid in parents and oid not in ordered]
        if unplaced_parents:
            stack += unplaced_parents
        else:
            ordered[stack.pop()] = None
    return list(ordered)
