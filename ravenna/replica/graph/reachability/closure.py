"""Closures: compact sets of all the objects that some tips reach, as listed by C git."""

from collections.abc import AsyncGenerator, Collection, Set
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ravenna.git.hashes import ObjectFormat
from ravenna.git.indexcolumns import Oids
from ravenna.git.process import Git
from ravenna.packs.views.trace import Trace
from ravenna.runtime import Threads

_REV_LIST = ("rev-list", "--objects", "--no-object-names", "--use-bitmap-index", "--stdin")
_RUN_GROWTH = 4  # Each run is at least this many times as long as the next.
_ROOT_MEMORY_BYTES = 128  # for an oid in a Python set


@dataclass(frozen=True)
class Closure:
    """The objects that `roots` reach, as runs: sorted arrays of oids.

    Each extension adds a run, and runs of a like size are merged. So there are few, and a small extension
    does not copy the large ones.
    """

    roots: frozenset[bytes] = frozenset()
    runs: tuple[Oids, ...] = ()  # longest first

    @property
    def size_bytes(self) -> int:
        """About how much memory it takes."""
        return _ROOT_MEMORY_BYTES * len(self.roots) + sum(run.nbytes for run in self.runs)

    def among(self, oids: Collection[bytes]) -> set[bytes]:
        """Return those of the objects that it holds."""
        if not (oids and self.runs):
            return set()
        sought = list(oids)
        sought_array = np.frombuffer(b"".join(sought), self.runs[0].dtype)
        is_held = np.zeros(len(sought), np.bool_)
        for run in self.runs:
            # A binary search for all at once. An oid above the run's last is clipped to that, and differs.
            positions = run.searchsorted(sought_array)
            is_held |= run.take(positions, mode="clip") == sought_array
        return {sought[index] for index in np.flatnonzero(is_held).tolist()}

    def with_run(self, run: Oids) -> "Closure":
        """Return a closure that also holds these sorted oids. This blocks, so call it in a thread."""
        if not len(run):
            return self
        runs = list(self.runs)
        while runs and len(runs[-1]) < _RUN_GROWTH * len(run):
            run = np.union1d(runs.pop(), run)
        return replace(self, runs=(*runs, run))


class ClosureBuilder:
    """Builds closures with `git rev-list` in one view. Each method raises `GitFailed` if that lacks a tip."""

    def __init__(self, view: Path, trace: Trace, format: ObjectFormat, git: Git, threads: Threads) -> None:
        self._view = view
        self._trace = trace
        self._format = format
        self._git = git
        self._threads = threads

    async def all_reached(self, oids: Set[bytes], tips: Set[bytes]) -> bool:
        """Tell whether the tips reach all of these objects. For odd histories git may say no when they do."""
        async with aclosing(self._rev_list(oids - tips, excluded=tips)) as chunks:
            return await anext(chunks, None) is None

    async def extend(
        self, closure: Closure, roots: frozenset[bytes], listed_elsewhere: Set[bytes] = frozenset()
    ) -> Closure:
        """Return the closure of `roots`, which must reach the roots of the closure that is extended.

        The result may lack objects that the tips in `listed_elsewhere` reach.
        """
        known_roots = closure.roots | listed_elsewhere
        run = await self._list_objects(roots - known_roots, excluded=known_roots)
        extended = await self._threads.run(closure.with_run, run)
        return replace(extended, roots=roots)

    async def _list_objects(self, tips: Set[bytes], excluded: Set[bytes]) -> Oids:
        """Return what the tips reach, sorted. Git leaves out only some of what `excluded` reach as well."""
        joined_oids = bytearray()
        unfinished_line = b""
        async with aclosing(self._rev_list(tips, excluded)) as chunks:
            async for chunk in chunks:
                lines, _, unfinished_line = (unfinished_line + chunk).rpartition(b"\n")
                joined_oids += bytes.fromhex(lines.decode())  # This skips the newlines.
        oids = np.frombuffer(joined_oids, f"S{self._format.oid_bytes}")
        await self._threads.run(oids.sort)
        return oids

    async def _rev_list(self, tips: Set[bytes], excluded: Set[bytes]) -> AsyncGenerator[bytes, None]:
        if not tips:
            return
        stdin = await self._threads.run(_rev_list_input, tips, excluded)
        # The excluded tips may be many, and a flipped type there only makes git leave out less.
        tip_lines, _, _ = stdin.partition(b"^")
        env = self._trace.environment(_REV_LIST, tip_lines)
        async with aclosing(self._git.stream(_REV_LIST, self._view, stdin, env)) as chunks:
            async for chunk in chunks:
                yield chunk


def _rev_list_input(tips: Set[bytes], excluded: Set[bytes]) -> bytes:
    lines = [f"{oid.hex()}\n" for oid in tips]
    lines += [f"^{oid.hex()}\n" for oid in excluded]
    return "".join(lines).encode()
