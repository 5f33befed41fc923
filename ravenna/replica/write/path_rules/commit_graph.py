"""Questions of ancestry, answered in process, over commits that need not be stored yet.

The walks go from the newest commit to the oldest. A client chooses the dates of its commits, so those decide
only how soon a walk ends: a wrong date never hides a new commit or a merge base.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from ravenna.git.entries import TooLarge
from ravenna.git.trees import Path, TreeEntry
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import as_file

# What a walk has found to reach a commit.
_OURS = 1
_THEIRS = 2
_BOTH = _OURS | _THEIRS
_BELOW_BASE = 4  # A common ancestor reaches it, so it is no merge base.

_STEP_WEIGHT_BYTES = 1024  # of one step, as the reader's meter counts work
_NESTED_BASES_MAX = 64  # Merge bases are merged on their own bases, by recursion.

# In place of a file that both sides of a merge have changed. It equals no real entry.
CONFLICTING = TreeEntry(b"", b"")


class CommitGraph:
    """The history that one check looks at. Past `steps_max` commits and files, it raises `TooLarge`."""

    def __init__(self, objects: ObjectGraph, steps_max: int) -> None:
        self._objects = objects
        self._steps_left = steps_max
        self._bases: dict[tuple[Sequence[bytes], bytes], tuple[bytes, ...]] = {}

    async def step(self) -> None:
        """Pay for a look at one commit or file, and let the event loop do other work now and then."""
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooLarge
        meter = self._objects.reader.meter
        if meter.ends_turn(_STEP_WEIGHT_BYTES):
            await meter.next_turn()

    async def commits_beyond(self, known: Collection[bytes], tip: bytes) -> list[bytes]:
        """Return the commits that the tip reaches and the known ones do not, roughly oldest first.

        It may also return some that the known commits do reach: the tip, or any whose dates mislead.
        """
        if tip in known:
            return []
        parents = await self._objects.parents_of(tip)
        if all(parent in known for parent in parents):  # the usual push, of one commit
            return [tip]
        marks = await self._walk(known, tip, while_queued=[_THEIRS])
        return [oid for oid in reversed(marks) if marks[oid] == _THEIRS]

    async def history_down_to(self, tips: Iterable[bytes], commit: bytes) -> set[bytes]:
        """Return part of the tips' history. It includes the commit if they reach it, whatever the dates."""
        marks = await self._walk(tips, commit, while_queued=[_OURS])
        return {oid for oid, mark in marks.items() if mark & _OURS}

    async def merge_bases(self, ours: tuple[bytes, ...], theirs: bytes) -> tuple[bytes, ...]:
        """Return the best common ancestors of a commit and of several others, and perhaps some of theirs."""
        if (ours, theirs) not in self._bases:
            marks = await self._walk(ours, theirs, while_queued=[_OURS, _THEIRS, _BOTH])
            self._bases[ours, theirs] = tuple(oid for oid, mark in marks.items() if mark == _BOTH)
        return self._bases[ours, theirs]

    async def file_at(self, commit: bytes, path: Path) -> TreeEntry | None:
        """Return the file, symlink or submodule that a commit has at a path, if any."""
        await self.step()
        return as_file(await self._objects.find(await self._objects.tree_of(commit), path))

    async def merged_file(self, commits: tuple[bytes, ...], path: Path, depth: int = 0) -> TreeEntry | None:
        """Return what a merge of the commits has at a path, if no one edits it, or else `CONFLICTING`.

        A file is taken whole from the side that has changed it. Several merge bases are merged first, as git
        does. With no commit there is no file.
        """
        if not commits:
            return None
        if depth > _NESTED_BASES_MAX:
            raise TooLarge
        merged = await self.file_at(commits[0], path)
        for index in range(1, len(commits)):
            theirs = await self.file_at(commits[index], path)
            if theirs == merged:
                continue
            bases = await self.merge_bases(commits[:index], commits[index])
            base = await self.merged_file(bases, path, depth + 1)
            if base == CONFLICTING or base not in (merged, theirs):
                return CONFLICTING
            if base == merged:
                merged = theirs
        return merged

    async def _walk(
        self, ours: Iterable[bytes], theirs: bytes, while_queued: Sequence[int]
    ) -> dict[bytes, int]:
        """Mark commits with the sides that reach them, until none that waits has a mark of `while_queued`."""
        marks: dict[bytes, int] = {}
        heap: list[tuple[int, int, bytes]] = []  # of (negated time, order of arrival, oid)
        queued: set[bytes] = set()
        queued_by_mark: Counter[int] = Counter()
        arrivals = count()

        async def add_mark(oid: bytes, added: int) -> None:
            await self.step()
            before = marks.get(oid, 0)
            if before | added == before:
                return
            marks[oid] = before | added
            queued_by_mark[before | added] += 1
            if oid in queued:
                queued_by_mark[before] -= 1
            else:  # It may have had its turn. Then it gets another, to hand the new mark down.
                queued.add(oid)
                commit = await self._objects.commit(oid)
                heapq.heappush(heap, (-commit.time, next(arrivals), oid))

        for oid in ours:
            await add_mark(oid, _OURS)
        await add_mark(theirs, _THEIRS)
        while any(queued_by_mark[mark] for mark in while_queued):
            _, _, oid = heapq.heappop(heap)
            mark = marks[oid]
            queued.remove(oid)
            queued_by_mark[mark] -= 1
            for parent in await self._objects.parents_of(oid):
                await add_mark(parent, mark | _BELOW_BASE if mark == _BOTH else mark)
        return marks
