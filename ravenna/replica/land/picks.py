"""Find the commit with which a branch has taken a change already, as by `git cherry-pick`.

`git rebase` leaves out a commit if one of the branch's has the same *patch id*. To compute that for every
commit that the branch has gained would cost each landing as much as its author is behind. So candidates are
narrowed in process, first by their paths and then by their lines, and git only confirms a match. Each commit
of the branch passes those steps once, and only after a landing has needed it.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from ravenna.git.entries import TooLarge
from ravenna.git.unpack import ReadBudget
from ravenna.limits import Limits
from ravenna.packs.read.reader import ObjectReader
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.mainline import Mainline

_CONFIRMED_MAX = 4  # candidates, for one commit
_SEARCHED_OBJECTS_MAX = 100_000  # by one landing


class PickFinder:
    """Finds the cherry-picks of one landing's commits, on the branch at `tip`."""

    def __init__(
        self, tip: bytes, mainline: Mainline, objects: ObjectGraph, git: GitRunner, limits: Limits
    ) -> None:
        self._tip = tip
        self._mainline = mainline
        self._objects = objects
        self._git = git
        self._commits_max = limits.landing.searched_picks_max
        self._bytes_max = limits.landing.searched_picks_bytes_max
        self._versions = FileVersions(objects, git)

    async def by_content(self, original: bytes, base: bytes) -> list[bytes]:
        """Return the branch's commits since `base` that seem to make the same change as the original."""
        objects = self._objects
        with suppress(TooLarge):  # Then only those that have been found so far count.
            await self._mainline.move_to(self._tip, objects)
            await self._mainline.look_back_past(base, objects, self._commits_max)
        try:
            paths_key = await self._paths_key(original)
            with objects.reading_with(self._search_reader), suppress(TooLarge):
                await self._index_by_paths()
                await self._index_by_lines(paths_key)
            index = self._mainline.patches
            if paths_key not in index.by_paths:  # A key stays there after its commits have moved on.
                return []
            return index.by_lines.get(await self._lines_key(original), [])
        except TooLarge:
            return []

    async def by_authorship(self, original: bytes) -> list[bytes]:
        """Like `by_content`, but only among the commits that the mainline can name with no search.

        Those have the original's author, time and subject, as `git cherry-pick` leaves them, or have the same
        author and were undone by `git revert`.
        """
        hints = await self._objects.hints_of(original)
        related = [
            *self._mainline.with_same_authorship(hints, any_subject=False),
            *self._mainline.reverted_commits(hints.identity, since_time=0),
        ]
        return [
            commit
            for commit in dict.fromkeys(related)
            if await self._paths_key(commit) == await self._paths_key(original)
            and await self._lines_key(commit) == await self._lines_key(original)
        ]

    async def confirmed(self, original: bytes, candidates: Iterable[bytes]) -> bytes | None:
        """Return a candidate that git takes for a cherry-pick of the original, if there is one."""
        for commit in list(candidates)[-_CONFIRMED_MAX:]:
            is_candidate = commit in self._mainline.ancestors and await self._has_one_parent(commit)
            if is_candidate and await self._git.is_same_patch(commit, original):
                return commit
        return None

    @cached_property
    def _search_reader(self) -> ObjectReader:
        """A reader for the branch's commits. Its budget ends the search, and not the landing."""
        return self._objects.new_reader(ReadBudget(_SEARCHED_OBJECTS_MAX, self._bytes_max))

    async def _index_by_paths(self) -> None:
        index = self._mainline.patches
        for _ in range(min(len(index.unread), self._commits_max)):
            commit = index.unread.pop()
            if await self._has_one_parent(commit):
                index.by_paths.setdefault(await self._paths_key(commit), []).append(commit)

    async def _index_by_lines(self, paths_key: int) -> None:
        index = self._mainline.patches
        same_paths = index.by_paths.get(paths_key, [])
        for _ in range(min(len(same_paths), self._commits_max)):
            commit = same_paths.pop()
            index.by_lines.setdefault(await self._lines_key(commit), []).append(commit)

    async def _has_one_parent(self, commit: bytes) -> bool:
        return len(await self._objects.parents_of(commit)) == 1

    async def _paths_key(self, commit: bytes) -> int:
        changes = await self._mainline.changes_of(commit, self._objects)
        return hash(frozenset(change.path for change in changes))

    async def _lines_key(self, commit: bytes) -> int:
        changes = await self._mainline.changes_of(commit, self._objects)
        return hash(
            frozenset([(change.path, await self._versions.fingerprint(change)) for change in changes])
        )
