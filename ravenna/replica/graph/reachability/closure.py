"""Lists of all the objects that some tips reach, made by C git."""

from collections.abc import AsyncGenerator, Collection, Set
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ravenna.git.hashes import ObjectFormat
from ravenna.git.indexcolumns import Oids
from ravenna.git.process import Git
from ravenna.runtime import Threads

_REV_LIST = ("rev-list", "--objects", "--no-object-names", "--use-bitmap-index", "--stdin")
_RUN_GROWTH = 4
_ROOT_BYTES = 128  # in a set


@dataclass(frozen=True)
class Closure:
    """The objects that `roots` reach, as sorted runs of ids.

    Each extension adds a run, and runs of a like size are merged. So there are few, and a small extension
    does not copy the large ones.
    """

    roots: frozenset[bytes] = frozenset()
    runs: tuple[Oids, ...] = ()

    @property
    def size_bytes(self) -> int:
        return _ROOT_BYTES * len(self.roots) + sum(run.nbytes for run in self.runs)

    def among(self, oids: Collection[bytes]) -> set[bytes]:
        """Those of the objects that it holds."""
        if not (oids and self.runs):
            return set()
        sought = list(oids)
        column = np.frombuffer(b"".join(sought), self.runs[0].dtype)
        is_held = np.zeros(len(sought), np.bool_)
        for run in self.runs:
            is_held |= run.take(run.searchsorted(column), mode="clip") == column
        return {sought[at] for at in np.flatnonzero(is_held).tolist()}

    def with_run(self, run: Oids) -> "Closure":
        """Blocks."""
        if not len(run):
            return self
        runs = list(self.runs)
        while runs and len(runs[-1]) < _RUN_GROWTH * len(run):
            run = np.union1d(runs.pop(), run)
        return replace(self, runs=(*runs, run))


class ClosureBuilder:
    """Runs git's walks in one view. Each raises `GitFailed` if the view lacks a tip."""

    def __init__(self, view: Path, format: ObjectFormat, git: Git, threads: Threads) -> None:
        self._view = view
        self._format = format
        self._git = git
        self._threads = threads

    async def objects(self, tips: Set[bytes], excluded: Set[bytes] = frozenset()) -> Oids:
        """What the tips reach, in order. Git leaves out only some of what `excluded` reach as well."""
        ids = bytearray()
        unfinished_line = b""
        async with aclosing(self._rev_list(tips, excluded)) as chunks:
            async for chunk in chunks:
                lines, _, unfinished_line = (unfinished_line + chunk).rpartition(b"\n")
                ids += bytes.fromhex(lines.decode())
        column = np.frombuffer(ids, f"S{self._format.oid_bytes}")
        await self._threads.run(column.sort)
        return column

    async def all_reached(self, oids: Set[bytes], tips: Set[bytes]) -> bool:
        """Whether the tips reach all of these. For odd histories git may say no when they do."""
        async with aclosing(self._rev_list(oids - tips, tips)) as chunks:
            return await anext(chunks, None) is None

    async def extend(
        self, closure: Closure, roots: frozenset[bytes], beside: Set[bytes] = frozenset()
    ) -> Closure:
        """The closure of `roots`, which must reach the old roots. It may lack what `beside` reach."""
        known = closure.roots | beside
        run = await self.objects(roots - known, known)
        return replace(await self._threads.run(closure.with_run, run), roots=roots)

    async def _rev_list(self, tips: Set[bytes], excluded: Set[bytes]) -> AsyncGenerator[bytes, None]:
        if not tips:
            return
        revisions = await self._threads.run(_revisions, tips, excluded)
        async with aclosing(self._git.stream(_REV_LIST, self._view, revisions)) as chunks:
            async for chunk in chunks:
                yield chunk


def _revisions(tips: Set[bytes], excluded: Set[bytes]) -> bytes:
    lines = [f"{oid.hex()}\n" for oid in tips]
    lines += [f"^{oid.hex()}\n" for oid in excluded]
    return "".join(lines).encode()
