"""Split the history of a landing into the commits that are new, and those that seem to be on the branch.

A commit seems to be there if it is an ancestor of the tip, or if an ancestor claims to be its copy. Claims
are taken at their word here, and `audit.py` checks them afterwards.

There are two sources of those facts. The mainline is in memory, but it trusts commit dates and reaches back
only so far. Where it cannot tell, C git is asked once, and the rest of the landing uses only what git said.
"""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import LimitExceeded
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.git.links import Commit
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.land.earlier_work import EarlierWork
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.mainline import Mainline

_SQUASHES_MAX = 4  # that are tried, of the commits that claim one head


class FalseClaim(Exception):
    """A commit of the branch claims to be a copy and is none, so these originals must not be skipped."""

    def __init__(self, originals: Sequence[bytes]) -> None:
        self.originals = originals


class Series(NamedTuple):
    """The commits that are to land, and what they stand on."""

    commits: dict[bytes, Commit]
    bases: set[bytes]  # their parents that the branch has; or with no commits, the head itself
    earlier_work: list[EarlierWork]  # for each base that the branch has only as a copy


class SeriesFinder:
    """Finds the series of one landing, of `head` onto `tip`."""

    def __init__(
        self,
        *,
        tip: bytes,
        head: bytes,
        mainline: Mainline,
        objects: ObjectGraph,
        git: GitRunner,
        limits: Limits,
    ) -> None:
        self._tip = tip
        self._head = head
        self._mainline = mainline
        self._objects = objects
        self._git = git
        self._limits = limits
        # The head's commits that are no ancestors of the tip, each with its copies, as git has listed them.
        # None for as long as the mainline is the source.
        self._listed_by_git: Mapping[bytes, Sequence[bytes]] | None = None

    async def find(self, distrusted: Set[bytes]) -> Series:
        """Return the series, ignoring any claim to be a copy of a `distrusted` commit.

        Raises `FalseClaim` if a claim cannot be true, and `LimitExceeded` if too many commits are new.
        """
        if self._listed_by_git is None:
            with suppress(TooLarge):
                series = await self._find_with_mainline(distrusted)
                if series:
                    return series
            self._listed_by_git = await self._git.commits_beyond(self._tip, self._head)
        try:
            commits = await self._new_commits(distrusted)
        except TooLarge:
            limit = self._limits.landing.series_commits_max
            raise LimitExceeded(f"over the limit of {limit} commits would land; land them in steps") from None
        return await self._series_of(commits)

    async def copies_of(self, oid: bytes, work: EarlierWork) -> Sequence[bytes]:
        """Return the commits of the branch that claim to be copies of this commit of that work."""
        if self._listed_by_git is None:
            try:
                if not self._mainline.known_copies(oid):
                    # Every copy is newer than the fork point, so a search for that indexes them all.
                    await self._mainline.has_ancestor(work.fork_point, self._objects)
                return self._mainline.known_copies(oid)
            except TooLarge:
                self._listed_by_git = await self._git.commits_beyond(self._tip, self._head)
        return self._listed_by_git.get(oid, ())

    async def _find_with_mainline(self, distrusted: Set[bytes]) -> Series | None:
        """Find the series in memory. Git must be asked if this returns None or raises `TooLarge`."""
        await self._mainline.move_to(self._tip, self._objects)
        commits = await self._new_commits(distrusted)
        # A commit may have been taken for new, and then been met in the search for an older one.
        if any(self._mainline.knows(oid) for oid in commits):
            commits = await self._new_commits(distrusted)
        # If a root is among them, a wrong clock may have misled the search.
        if any(not commit.parents for commit in commits.values()):
            return None
        return await self._series_of(commits)

    async def _new_commits(self, distrusted: Set[bytes]) -> dict[bytes, Commit]:
        """Walk down from the head, and stop at each commit that the branch has. Raises `TooLarge`."""
        commits: dict[bytes, Commit] = {}
        pending = [self._head]
        for oid in pending:  # The list grows as it is read.
            if oid in commits:
                continue
            if oid in distrusted:
                is_on_branch = await self._is_ancestor(oid)
            else:
                is_on_branch = await self._is_ancestor_or_copied(oid)
            if is_on_branch:
                continue
            if len(commits) >= self._limits.landing.series_commits_max:
                raise TooLarge
            commits[oid] = await self._objects.commit(oid)
            pending += commits[oid].parents
        return commits

    async def _series_of(self, commits: dict[bytes, Commit]) -> Series:
        if commits:
            parents = {parent for commit in commits.values() for parent in commit.parents}
            bases = parents - commits.keys()
        else:
            bases = {self._head}
        works = [await self._earlier_work(base) for base in bases if not self._is_known_ancestor(base)]
        # A work has no commits if its base has turned out to be an ancestor after all.
        return Series(commits, bases, [work for work in works if work.last != work.fork_point])

    async def _earlier_work(self, last: bytes) -> EarlierWork:
        """Return the earlier work that ends at this commit. A cached work is extended if there is one."""
        cache = self._mainline.earlier_work
        squash_bases: dict[bytes, bytes] = {}
        start, run = await self._uncached_run(last, squash_bases)
        work = cache.pop(start) or EarlierWork(fork_point=start)
        for oid in reversed(run):
            if oid in squash_bases:
                work.squash_bases[oid] = squash_bases[oid]
                trees = [await self._objects.tree_of(commit) for commit in (squash_bases[oid], oid)]
                work.append(oid, await changed_files(self._objects, *trees))
            else:
                work.append(oid, await self._mainline.changes_of(oid, self._objects))
        cache.pop(work.last)
        cache.put(work.last, work, work.cache_weight)  # One that outweighs the whole cache is not kept.
        return work

    async def _uncached_run(self, last: bytes, squash_bases: dict[bytes, bytes]) -> tuple[bytes, list[bytes]]:
        """Walk down from `last` to an ancestor of the tip, or to the end of a cached work.

        Return the commit at which the walk stopped, and those above it, newest first. It goes from the head
        of a squash straight to its base, and notes that in `squash_bases`.
        """
        run: list[bytes] = []
        oid = last
        while oid not in self._mainline.earlier_work:
            if oid != last and await self._is_ancestor(oid):
                break
            parents = await self._objects.parents_of(oid)
            squash_base = await self._base_if_squashed(oid)
            if squash_base:
                squash_bases[oid] = squash_base
                parents = (squash_base,)
            if len(parents) != 1:
                # The server never rebases such a commit. So the claim is false, unless dates have misled
                # the mainline, which git must rule out first.
                if self._listed_by_git is None:
                    raise TooLarge
                raise FalseClaim([*run, oid])
            run.append(oid)
            oid = parents[0]
        # The search for an older commit may have shown some of these to be ancestors.
        for position, commit in enumerate(run):
            if self._is_known_ancestor(commit):
                return commit, run[:position]
        return oid, run

    async def squash_base(self, head: bytes, copy: bytes) -> bytes | None:
        """Return the commit on which a squash's originals stand. None if the copy is no squash of `head`.

        It is also None unless each of the copy's claims is in the head's history.
        """
        objects = self._objects
        originals = (await objects.hints_of(copy)).originals
        if originals[-1:] != [head] or await objects.object_type(head) != COMMIT:
            return None
        if len(originals) == 1 and len(await objects.parents_of(head)) == 1:  # It is as any rebased copy.
            return None
        claimed = set(originals)
        reached = {head}
        pending = [head]
        for oid in pending:  # The list grows as it is read.
            parents = set(await objects.parents_of(oid)) - reached
            reached |= parents
            pending += parents & claimed
        if not claimed <= reached:
            return None
        bases = reached - claimed
        if len(bases) > 1:  # They had merged the branch in, and so stand on what they merged last.
            bases = await self._git.merge_bases(copy, head)
        return min(bases, default=None)

    async def _base_if_squashed(self, head: bytes) -> bytes | None:
        listed = self._listed_by_git
        copies = self._mainline.known_copies(head) if listed is None else listed.get(head, ())
        for copy in copies[-_SQUASHES_MAX:]:
            base = await self.squash_base(head, copy)
            if base:
                return base
        return None

    # Each of these asks the source that is in use.

    def _is_known_ancestor(self, oid: bytes) -> bool:
        """Like `_is_ancestor`, but with no search of older history."""
        if self._listed_by_git is None:
            return self._mainline.knows_ancestor(oid)
        return oid not in self._listed_by_git

    async def _is_ancestor(self, oid: bytes) -> bool:
        if self._listed_by_git is None:
            return await self._mainline.has_ancestor(oid, self._objects)
        return oid not in self._listed_by_git

    async def _is_ancestor_or_copied(self, oid: bytes) -> bool:
        if self._listed_by_git is None:
            return await self._mainline.has_ancestor_or_copy(oid, self._objects)
        return oid not in self._listed_by_git or bool(self._listed_by_git[oid])
