"""Split the history of a landing into the commits that are new, and those that seem to be on the branch."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import LimitExceeded
from ravenna.git.content import Commit
from ravenna.git.entries import TooLarge
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.earlier_work import EarlierWork
from ravenna.replica.land.git_runner import GitMerger
from ravenna.replica.land.mainline import Mainline


class FalseClaim(Exception):
    """A commit of the branch claims to be a copy and is none, so these commits must not be skipped."""

    def __init__(self, originals: Sequence[bytes]) -> None:
        self.originals = originals


class Series(NamedTuple):
    """The commits that are to land."""

    commits: dict[bytes, Commit]
    bases: set[bytes]  # their parents on the branch; or with no commits, the head itself
    earlier: list[EarlierWork]  # for each base that is there only as a copy


class SeriesFinder:
    """For one landing. It asks the mainline, and git where that cannot answer."""

    def __init__(
        self,
        tip: bytes,
        head: bytes,
        mainline: Mainline,
        objects: ObjectGraph,
        native: GitMerger,
        limits: Limits,
    ) -> None:
        self._tip = tip
        self._head = head
        self._mainline = mainline
        self._objects = objects
        self._native = native
        self._limits = limits
        self._from_git: Mapping[bytes, Sequence[bytes]] | None = None  # what `commits_beyond` has said

    async def find(self, distrusted: Set[bytes]) -> Series:
        """Claims to be a copy of a `distrusted` commit are ignored. Raises `FalseClaim`."""
        if self._from_git is None:
            with suppress(TooLarge):
                await self._mainline.move_to(self._tip, self._objects)
                commits = await self._new_commits(distrusted)
                if any(map(self._mainline.knows, commits)):  # The search for an older one has passed it.
                    commits = await self._new_commits(distrusted)
                # If a root is among them, a wrong clock may have misled the search.
                if all(commit.parents for commit in commits.values()):
                    return await self._series_of(commits)
            self._from_git = await self._native.commits_beyond(self._tip, self._head)
        try:
            commits = await self._new_commits(distrusted)
        except TooLarge:
            limit = self._limits.landing.series_commits_max
            raise LimitExceeded(f"over the limit of {limit} commits would land; land them in steps") from None
        return await self._series_of(commits)

    async def copies_of(self, oid: bytes, work: EarlierWork) -> Sequence[bytes]:
        """The commits of the branch that claim to be landed from this commit of that work."""
        if self._from_git is None:
            try:
                if oid not in self._mainline.copies:  # Every copy is newer than the fork.
                    await self._mainline.has_ancestor(work.fork, self._objects)
                return self._mainline.copies.get(oid, ())
            except TooLarge:
                self._mainline.reset()
                self._from_git = await self._native.commits_beyond(self._tip, self._head)
        return self._from_git.get(oid, ())

    async def _new_commits(self, distrusted: Set[bytes]) -> dict[bytes, Commit]:
        commits: dict[bytes, Commit] = {}
        pending = [self._head]
        for oid in pending:
            if oid in commits:
                continue
            is_old = self._is_ancestor if oid in distrusted else self._is_ancestor_or_copied
            if not await is_old(oid):
                if len(commits) >= self._limits.landing.series_commits_max:
                    raise TooLarge
                commits[oid] = await self._objects.commit(oid)
                pending += commits[oid].parents
        return commits

    async def _series_of(self, commits: dict[bytes, Commit]) -> Series:
        parents = {parent for commit in commits.values() for parent in commit.parents}
        bases = parents - commits.keys() if commits else {self._head}
        earlier = [await self._earlier_work(base) for base in bases if not self._is_known_ancestor(base)]
        return Series(commits, bases, [work for work in earlier if work.last != work.fork])

    async def _earlier_work(self, last: bytes) -> EarlierWork:
        objects = self._objects
        cache = self._mainline.earlier_work
        run: list[bytes] = []  # newest first
        oid = last
        while oid not in cache and (oid == last or not await self._is_ancestor(oid)):
            parents = (await objects.commit(oid)).parents
            if len(parents) != 1:  # The server never rebases such a commit.
                raise TooLarge if self._from_git is None else FalseClaim([*run, oid])
            run.append(oid)
            oid = parents[0]
        # The search for an older commit may have passed some of these.
        for position, commit in enumerate(run):
            if self._is_known_ancestor(commit):
                oid = commit
                del run[position:]
                break
        work = cache.take(oid) or EarlierWork(oid)
        for commit in reversed(run):
            work.append(commit, await self._mainline.changes_of(commit, objects))
        cache.put(work.last, work)
        return work

    def _is_known_ancestor(self, oid: bytes) -> bool:
        return oid in self._mainline.reached if self._from_git is None else oid not in self._from_git

    async def _is_ancestor(self, oid: bytes) -> bool:
        if self._from_git is None:
            return await self._mainline.has_ancestor(oid, self._objects)
        return oid not in self._from_git

    async def _is_ancestor_or_copied(self, oid: bytes) -> bool:
        if self._from_git is None:
            return await self._mainline.has(oid, self._objects)
        return oid not in self._from_git or bool(self._from_git[oid])
