"""Walks over commits. Dates decide only how soon one ends, and never what a client is taken to have."""

import heapq
import math
from collections.abc import Collection, Container, Iterable

from ravenna.git.content import Commit, parse_commit
from ravenna.git.entries import TooLarge
from ravenna.packs.reader import ObjectReader

_SLACK_COMMITS = 100


class CommitWalker:
    """Its reader's budget bounds every walk."""

    def __init__(self, reader: ObjectReader) -> None:
        self.reader = reader
        self._commits: dict[bytes, Commit] = {}

    async def commit(self, oid: bytes) -> Commit:
        if not (commit := self._commits.get(oid)):
            commit = self._commits[oid] = parse_commit((await self.reader.read(oid))[1], self.reader.format)
        return commit

    async def within_depth(self, tips: Iterable[bytes], depth: int) -> tuple[set[bytes], set[bytes]]:
        """The commits that are less deep than this, and those that are just so deep. Tips have depth 1."""
        inner, edge = set[bytes](), set(tips)
        for _ in range(depth - 1):
            if not edge:
                break
            inner |= edge
            await self._read_all(edge)
            edge = {parent for oid in edge for parent in self._commits[oid].parents} - inner
        return inner, edge

    async def all_reach(self, tips: Iterable[bytes], haves: Collection[bytes]) -> bool:
        """Whether to end the negotiation, by C git's rule: each tip leads to a have or to a parent of one."""
        await self._read_all(haves)
        oldest = min(self._commits[oid].time for oid in haves)
        good = {*haves, *(parent for oid in haves for parent in self._commits[oid].parents)}
        for tip in tips:
            if not await self.reaches([tip], good, oldest):
                return False
            good.add(tip)
        return True

    async def reaches(
        self, tips: Iterable[bytes], goals: Collection[bytes], oldest: float = -math.inf
    ) -> bool:
        """It does not go on from commits that are older than `oldest`."""
        seen = set(tips)
        pending = list(seen)
        for oid in pending:
            if oid in goals:
                return True
            if (commit := await self.commit(oid)).time >= oldest:
                pending += [parent for parent in commit.parents if parent not in seen]
                seen.update(commit.parents)
        return False

    async def between(
        self,
        haves: Collection[bytes],
        tips: Collection[bytes],
        cuts: Container[bytes],
        ends: Container[bytes],
    ) -> list[bytes]:
        """What the tips reach and the haves are not seen to, each commit after its parents. `cuts` count as
        having no parents, and `ends` are left out with all their history."""
        had, seen, waiting, taken = set(haves), set[bytes](), set[bytes](), set[bytes]()
        queue: list[tuple[int, int, bytes]] = []  # newest first

        def parents(oid: bytes) -> tuple[bytes, ...]:
            return () if oid in cuts else self._commits[oid].parents

        async def enqueue(oids: Iterable[bytes]) -> None:
            for oid in oids:
                if oid not in seen and oid not in ends:
                    seen.add(oid)
                    heapq.heappush(queue, (-(await self.commit(oid)).time, len(seen), oid))
                    if oid not in had:
                        waiting.add(oid)

        def mark_as_had(oids: list[bytes]) -> None:
            for oid in oids:
                had.add(oid)
                waiting.discard(oid)
                if oid in taken:
                    taken.remove(oid)
                    oids += parents(oid)

        await enqueue([*sorted(haves), *sorted(tips)])
        oldest, slack = math.inf, _SLACK_COMMITS
        # With none waiting, a have that is no older than what was taken may yet turn out to reach that.
        while waiting or (taken and queue and -queue[0][0] >= oldest and (slack := slack - 1)):
            if (oid := heapq.heappop(queue)[2]) in had:
                mark_as_had([*parents(oid)])
            else:
                waiting.remove(oid)
                taken.add(oid)
                oldest = min(oldest, self._commits[oid].time)
            await enqueue(parents(oid))
        return _parents_first({oid: parents(oid) for oid in sorted(taken)})

    async def _read_all(self, oids: Iterable[bytes]) -> None:
        if len(unread := sorted(oid for oid in oids if oid not in self._commits)) > self.reader.objects_left:
            raise TooLarge
        await self.reader.for_each(unread, self.commit)


def _parents_first(parents: dict[bytes, tuple[bytes, ...]]) -> list[bytes]:
    ordered: dict[bytes, None] = {}
    pending = list(parents)
    while pending:
        if before := [oid for oid in parents[pending[-1]] if oid in parents and oid not in ordered]:
            pending += before
        else:
            ordered[pending.pop()] = None
    return list(ordered)
