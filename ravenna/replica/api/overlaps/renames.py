"""The files that a branch has lately renamed.

Two changes that started before and after a rename know one file by two names, and a landing merges them even
so. Each commit of the branch is read once, in process. Git is asked what a commit renamed only if that both
adds and deletes files, and one of them is asked about.
"""

from collections.abc import Iterable
from contextlib import suppress

from ravenna.git.entries import TooLarge
from ravenna.git.trees import join
from ravenna.limits import OverlapLimits
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.land.git_runner import GitRunner

_RENAMES_MAX = 8  # of one file, in a row


class RenameLog:
    """The renames by a run of first parents that ends at a branch's tip. It grows at both ends."""

    def __init__(self, limits: OverlapLimits) -> None:
        self._limits = limits
        self._reset()

    def _reset(self) -> None:
        self._tip = b""
        self._next_older = b""  # the first parent of the oldest commit that has been read
        self._commit_count = 0
        # By the hash of a path, the newest commit that may have renamed a file from it, or to it.
        self._deleted_by: dict[int, bytes] = {}
        self._added_by: dict[int, bytes] = {}
        self._renames_by_commit: dict[bytes, dict[bytes, bytes]] = {}  # the new path for each old one

    async def cover(self, tip: bytes, since_time: int, objects: ObjectGraph) -> None:
        """Read the commits from `since_time` (Unix seconds) up to the tip, as far as the limits allow."""
        with objects.reading_with(objects.new_reader(READ_BUDGET)), suppress(TooLarge):
            await self._move_to(tip, objects)
            await self._look_back(since_time, objects)

    async def later_name(self, path: bytes, objects: ObjectGraph, git: GitRunner) -> bytes:
        """Return the name that a file which has left this path was last given, or else the same path."""
        for _ in range(_RENAMES_MAX):
            renames = await self._renames_by(self._deleted_by.get(hash(path)), objects, git)
            if path not in renames:
                break
            path = renames[path]
        return path

    async def earlier_names(self, paths: Iterable[bytes], objects: ObjectGraph, git: GitRunner) -> set[bytes]:
        """Return the names that the files at these paths have had."""
        earlier: set[bytes] = set()
        names = set(paths)
        for _ in range(_RENAMES_MAX):
            older_names = set()
            for commit in {self._added_by.get(hash(name)) for name in names}:
                renames = await self._renames_by(commit, objects, git)
                older_names |= {old for old, new in renames.items() if new in names}
            names = older_names - earlier
            earlier |= names
        return earlier

    async def _move_to(self, tip: bytes, objects: ObjectGraph) -> None:
        """Read the commits between the old tip and the new. Start afresh if the old one is not met soon."""
        new_commits: list[bytes] = []
        oid = tip
        while self._tip and oid != self._tip and len(new_commits) < self._limits.rename_commits_max:
            commit = await objects.commit(oid)
            if not commit.parents or commit.time < (await objects.commit(self._tip)).time:
                break
            new_commits.append(oid)
            oid = commit.parents[0]
        if oid != self._tip or self._is_full:
            self._reset()
            self._tip = self._next_older = tip
            return
        for oid in reversed(new_commits):
            await self._read(oid, objects, is_newest=True)
            self._tip = oid

    async def _look_back(self, since_time: int, objects: ObjectGraph) -> None:
        while self._next_older and self._commit_count < self._limits.rename_commits_max:
            commit = await objects.commit(self._next_older)
            if commit.time < since_time:
                break
            await self._read(self._next_older, objects, is_newest=False)
            self._next_older = commit.parents[0] if commit.parents else b""

    @property
    def _is_full(self) -> bool:
        return len(self._deleted_by) + len(self._added_by) > self._limits.renamed_paths_max

    async def _read(self, oid: bytes, objects: ObjectGraph, is_newest: bool) -> None:
        """Index a commit by the paths that it deletes and adds, if it does both."""
        self._commit_count += 1
        commit = await objects.commit(oid)
        changes = []
        if commit.parents:
            with suppress(TooLarge):
                changes = await changed_files(objects, await objects.tree_of(commit.parents[0]), commit.tree)
        if len(changes) > self._limits.changed_paths_max or self._is_full:
            return
        deleted = [change.path for change in changes if not change.after]
        added = [change.path for change in changes if not change.before]
        if not deleted or not added:
            return
        for paths, index in (deleted, self._deleted_by), (added, self._added_by):
            for key in (hash(join(path)) for path in paths):
                if is_newest or key not in index:
                    index[key] = oid

    async def _renames_by(
        self, oid: bytes | None, objects: ObjectGraph, git: GitRunner
    ) -> dict[bytes, bytes]:
        if not oid:
            return {}
        if oid not in self._renames_by_commit:
            parents = await objects.parents_of(oid)
            self._renames_by_commit[oid] = await git.renames(parents[0], oid)
        return self._renames_by_commit[oid]
