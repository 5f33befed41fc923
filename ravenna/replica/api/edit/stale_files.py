"""Refuse a file that settles a conflict, and may have been written before the source last moved.

A caller who merges a busy branch by its name has read some earlier commit of it. A whole file from then would
silently take back what has landed in that file since.

A settled file must keep each change of the source that did not conflict, since no refusal shows those. It
must also keep each that came after the caller was last shown the conflict. If the server does not remember
when that was, it takes the earliest time possible: when the conflict began.

A refusal from here does not count as showing the conflict. Its reply may be lost, and the client would then
send the same file again.
"""

from collections.abc import Callable, Sequence

from ravenna.errors import FailedPrecondition, show
from ravenna.git.trees import TreeEntry
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.result import ConflictingFile

_CONFLICT_START = b"<<<<<<<"
_CONFLICT_END = b">>>>>>>"
_LINES_WEIGHT = 8  # of comparing lines, for each byte
_EVERY_PATH = b"."


class StaleFiles:
    """Checks the settled files of one merge, of the commit `source` into a branch that is at `tip`.

    `find_shown` gives the commit against which the caller last saw a path conflict, if that is known.
    """

    def __init__(
        self,
        objects: ObjectGraph,
        git: GitRunner,
        tip: bytes,
        source: bytes,
        find_shown: Callable[[bytes], bytes | None],
    ) -> None:
        self._find_shown = find_shown
        self._objects = objects
        self._git = git
        self._tip = tip
        self._source = source
        self._conflicts_by_commit: dict[bytes, dict[bytes, ConflictingFile]] = {}  # and then by path

    async def check(
        self, conflicts: Sequence[ConflictingFile], merged_tree: bytes, settled_tree: bytes
    ) -> None:
        """Raise `FailedPrecondition` if a settled file undoes a change that its writer may not have seen.

        `merged_tree` is git's result, with conflict markers.
        """
        for file in conflicts:
            path = tuple(file.path.split(b"/"))
            settled_entry = await self._objects.find(settled_tree, path)
            settled = await self._read(settled_entry)
            merged = await self._read(await self._objects.find(merged_tree, path))
            ours = await self._read(file.ours)
            if ours is not None and merged is not None and settled is not None:
                await self._check_clean_changes(file, ours, merged, settled)
            if settled_entry != file.theirs:
                await self._check_later_changes(file, merged, settled)

    async def _check_clean_changes(
        self, file: ConflictingFile, ours: bytes, merged: bytes, settled: bytes
    ) -> None:
        weight_bytes = _LINES_WEIGHT * (len(ours) + len(merged) + len(settled))
        line = await self._objects.compute(weight_bytes, _undone_clean_line, ours, merged, settled)
        if line:
            raise FailedPrecondition(
                f"'{show(file.path)}' undoes a change to the line '{show(line)}', which did not conflict, so "
                "the source may have moved since you read it; settle the file again, or if you mean that, "
                f"merge the commit {self._source.hex()} by its id"
            )

    async def _check_later_changes(
        self, file: ConflictingFile, merged: bytes | None, settled: bytes | None
    ) -> None:
        """Raise if the settled file undoes what the source has done to it since the caller saw it."""
        seen = await self._as_shown(file)
        if seen:
            since = "you were last shown the conflict"
            versions = [seen.theirs] if seen.theirs != file.theirs else []
        else:
            since = "the conflict began"
            versions = await self._earlier_versions(file)
        theirs = await self._read(file.theirs) if versions else None
        for version in versions:
            earlier = await self._read(version)
            what = "a change"  # A binary file, or one that a side has deleted, has no lines to go by.
            if earlier and theirs and settled and merged and _CONFLICT_START in merged:
                weight_bytes = _LINES_WEIGHT * (len(earlier) + len(theirs) + len(settled))
                line = await self._objects.compute(weight_bytes, _undone_line, earlier, theirs, settled)
                if not line:
                    continue
                what = f"a change to the line '{show(line)}'"
            raise FailedPrecondition(
                f"'{show(file.path)}' undoes {what} that the source made after {since}; merge with no files "
                "to see both sides as they are now, and settle it again, or if you mean that, merge the "
                f"commit {self._source.hex()} by its id"
            )

    async def _as_shown(self, file: ConflictingFile) -> ConflictingFile | None:
        """Return a file's conflict as it was when the caller last saw it, if that is known."""
        commit = self._find_shown(file.path)
        if commit == self._source:
            return file
        if not commit or not await self._objects.object_type(commit):  # It may never have landed.
            return None
        return (await self._conflicts_with(commit)).get(file.path)

    async def _earlier_versions(self, file: ConflictingFile) -> list[TreeEntry | None]:
        """Return the source's other versions of a file since it began to conflict. None is a deletion."""
        is_renamed = await self._find(self._source, file.path) != file.theirs
        path = _EVERY_PATH if is_renamed else file.path
        commits = await self._git.commits_changing(path, self._source, [self._tip])

        # Bisect for the oldest commit that has the conflict. The newest comes first, and is known to have it.
        oldest_with = 0
        newest_without = len(commits)
        first_version = file.theirs
        while newest_without - oldest_with > 1:
            middle = (oldest_with + newest_without) // 2
            conflict = (await self._conflicts_with(commits[middle])).get(file.path)
            if conflict:
                oldest_with = middle
                first_version = conflict.theirs
            else:
                newest_without = middle

        versions = [first_version]
        if not is_renamed:
            versions += [await self._find(commit, file.path) for commit in commits[1:oldest_with]]
        return [version for version in dict.fromkeys(versions) if version != file.theirs]

    async def _conflicts_with(self, commit: bytes) -> dict[bytes, ConflictingFile]:
        """Return the conflicts that a merge of an earlier commit of the source would have, by path."""
        if commit not in self._conflicts_by_commit:
            conflicts: list[ConflictingFile] = []
            if await self._git.merge_bases(self._tip, commit):  # The source may have joined two histories.
                _, conflicts = await self._git.merge_with_markers(self._tip, commit)
            self._conflicts_by_commit[commit] = {file.path: file for file in conflicts}
        return self._conflicts_by_commit[commit]

    async def _find(self, commit: bytes, path: bytes) -> TreeEntry | None:
        return await self._objects.find(await self._objects.tree_of(commit), tuple(path.split(b"/")))

    async def _read(self, entry: TreeEntry | None) -> bytes | None:
        return await self._objects.read(entry.oid) if entry and entry.is_regular_file else None


def _undone_line(earlier: bytes, later: bytes, settled: bytes) -> bytes | None:
    """Return a line that the later version of a file has added or removed, and `settled` has not."""
    earlier_lines = set(earlier.splitlines())
    later_lines = set(later.splitlines())
    return _first_undone(later_lines - earlier_lines, earlier_lines - later_lines, settled)


def _undone_clean_line(ours: bytes, merged: bytes, settled: bytes) -> bytes | None:
    """Return a line that git has cleanly added to our file or removed from it, and `settled` has not."""
    our_lines = set(ours.splitlines())
    merged_lines = merged.splitlines()
    added = _outside_conflicts(merged_lines) - our_lines
    return _first_undone(added, our_lines.difference(merged_lines), settled)


def _first_undone(added: set[bytes], removed: set[bytes], settled: bytes) -> bytes | None:
    settled_lines = set(settled.splitlines())
    undone = (added - settled_lines) | (removed & settled_lines)
    return min((line for line in undone if line.strip()), default=None)


def _outside_conflicts(lines: Sequence[bytes]) -> set[bytes]:
    outside = set()
    is_in_conflict = False
    for line in lines:
        if line.startswith(_CONFLICT_START):
            is_in_conflict = True
        elif line.startswith(_CONFLICT_END):
            is_in_conflict = False
        elif not is_in_conflict:
            outside.add(line)
    return outside
