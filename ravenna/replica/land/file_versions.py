"""Compare versions of one file, to tell whether a change to it is still there.

A *version* of a file is its tree entry, or None where there is no such file. Given a change and some later
version, there are four questions:

- `holds`: is all of the change there? This is the exact test, and may run git.
- `shows`: are its distinctive lines there? This is the quick test. `lines.py` says which lines those are.
- `lacks`: are none of them there?
- `undoes`: are none of them there because the change was reverted, and not because it was rewritten?

Binary files, large files and submodules have no lines, and are compared only by their oids and modes.
"""

from collections.abc import Iterable

from ravenna.concurrency.lru import LruCache
from ravenna.git.hashes import TREE
from ravenna.git.trees import FILE, SUBMODULE, Path, TreeEntry
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lines import LineEdit, Lines, fingerprint
from ravenna.replica.land.result import Conflict
from ravenna.units import KIB, MIB

_TEXT_BYTES_MAX = 4 * MIB  # A larger file is compared whole, as a binary one is.
_BINARY_PROBE_BYTES = 8 * KIB  # A NUL this near the start makes a file binary.
_CACHED_LINES_BYTES_MAX = 32 * MIB
_LINE_WEIGHT_BYTES = 64  # what a line costs in work and in memory, beside its content
_LOOKUP_WEIGHT_BYTES = 1 * KIB
_TRIAL_FILE_NAME = b"file"


class FileVersions:
    """Reads and compares versions of files, for one landing."""

    def __init__(self, objects: ObjectGraph, git: GitRunner) -> None:
        self._objects = objects
        self._git = git
        self._lines_by_oid: LruCache[bytes, Lines] = LruCache.of_bytes(_CACHED_LINES_BYTES_MAX)

    async def at(self, commit: bytes, path: Path) -> TreeEntry | None:
        """Return the version of a file that a commit has."""
        # Trees that are parsed already are found with no wait, so many lookups could hold up the event loop.
        meter = self._objects.reader.meter
        if meter.ends_turn(_LOOKUP_WEIGHT_BYTES):
            await meter.next_turn()
        root = await self._objects.tree_of(commit)
        return as_file(await self._objects.find(root, path))

    # A change, and a later version

    async def holds(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether the version has all of the change. This is the exact test, and may run git."""
        _, before, after = change
        if version == after:
            return True
        if not version or not after or _lacks_new_mode(change, version):
            return False
        changes_only_mode = before and before.oid == after.oid
        if version.oid == after.oid or changes_only_mode:
            return True
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        applied_again = await self._apply_with_git(change, version)
        if applied_again:
            return applied_again == version.oid
        # To git, an edit of the very next line is a conflict too. So count the lines instead.
        return await self._objects.compute(_weight_bytes(lines), edit.is_whole_in, lines)

    async def shows(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether the change has distinctive lines, and the version has them as the change left them."""
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        if not version or not edit or lines is None:
            return False
        return edit.shows_in(lines)

    async def has_any_added_line(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether the version has at least one of the distinctive lines that the change adds."""
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        return not edit.added.isdisjoint(lines)

    async def lacks(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether the version has no line of the change, be it reverted or rewritten."""
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        return edit.is_gone_from(lines)

    async def undoes(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether the version has reverted the change. To rewrite it is not to revert it."""
        _, before, after = change
        if version == before:
            return True
        if version == after:
            return False
        if not before or not version:  # A new file has been edited, or an old one deleted.
            return False
        if not after or _lacks_new_mode(change, version):  # A deleted file is back, or the mode is not kept.
            return True

        # From here on only the content matters.
        if after.oid in (before.oid, version.oid):
            return False
        if version.oid == before.oid:
            return True
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        if edit.has_distinctive_lines:
            return await self._objects.compute(_weight_bytes(lines), edit.is_undone_in, lines)
        # With no line to look for, it was reverted if it applies cleanly again and makes a difference.
        applied_again = await self._apply_with_git(change, version)
        return applied_again is not None and applied_again != version.oid

    async def restores_part(
        self, change: ChangedFile, version: TreeEntry | None, restored: TreeEntry | None
    ) -> bool:
        """Tell whether `version` has reverted some lines of the change that `restored` has."""
        edit = await self._line_edit(change)
        lines = await self._lines(version)
        restored_lines = await self._lines(restored)
        if not version or not edit or lines is None or restored_lines is None:
            return False
        return await self._objects.compute(
            _weight_bytes(lines), edit.is_partly_restored, lines, restored_lines
        )

    # A change, and some commits

    async def any_shows(self, change: ChangedFile, commits: Iterable[bytes]) -> bool:
        """Tell whether one of the commits seems to have the change, by the quick test."""
        for commit in commits:
            version = await self.at(commit, change.path)
            if version == change.after or await self.shows(change, version):
                return True
        return False

    async def any_has_new_mode(self, change: ChangedFile, commits: Iterable[bytes]) -> bool:
        """Tell whether the change gives an existing file another mode, and one of the commits has it so."""
        path, before, after = change
        if not before or not after or before.mode == after.mode:
            return False
        versions = [await self.at(commit, path) for commit in commits]
        return any(version and version.mode == after.mode for version in versions)

    # Two changes

    async def fingerprint(self, change: ChangedFile) -> int:
        """Return a number that two changes share if they are the same patch, and seldom otherwise."""
        before = await self._lines(change.before)
        after = await self._lines(change.after)
        if before is None or after is None:
            return hash(tuple(side and side.oid for side in (change.before, change.after)))
        weight_bytes = _weight_bytes(before) + _weight_bytes(after)
        return await self._objects.compute(weight_bytes, fingerprint, before, after)

    async def are_same(self, one: ChangedFile, other: ChangedFile) -> bool:
        """Tell whether they are the same change, though perhaps to different versions of the file."""
        if one.after == other.after:
            return True
        if not one.after or not other.after or _lacks_new_mode(one, other.after):
            return False
        edit = await self._line_edit(one)
        other_edit = await self._line_edit(other)
        if not edit or not other_edit:
            return False
        lines = await self._lines(one.after)
        return await self._objects.compute(_weight_bytes(lines or ()), edit.has_same_lines_as, other_edit)

    async def overlap(self, one: ChangedFile, other: ChangedFile) -> bool:
        """Tell whether two changes to a file have some part in common."""
        if one.after == other.after:
            return True
        edit = await self._line_edit(one)
        other_edit = await self._line_edit(other)
        if not edit or not other_edit:
            return False
        return edit.overlaps(other_edit)

    async def _line_edit(self, change: ChangedFile) -> LineEdit | None:
        """Return the change as an edit of lines, or None unless both of its sides are text."""
        before = await self._lines(change.before)
        after = await self._lines(change.after)
        if before is None or after is None:
            return None
        weight_bytes = _weight_bytes(before) + _weight_bytes(after)
        return await self._objects.compute(weight_bytes, LineEdit, before, after)

    async def _lines(self, version: TreeEntry | None) -> Lines | None:
        """Return a version's lines, or None if it is not text. A missing file counts as an empty one."""
        if not version:
            return ()
        lines = self._lines_by_oid.get(version.oid)
        if lines is not None:
            return lines
        if version.mode == SUBMODULE or await self._objects.size(version.oid) > _TEXT_BYTES_MAX:
            return None
        content = await self._objects.read(version.oid)
        if b"\0" in content[:_BINARY_PROBE_BYTES]:
            return None
        lines = await self._objects.compute(len(content), content.split, b"\n")
        self._lines_by_oid.put(version.oid, lines, len(content) + _weight_bytes(lines))
        return lines

    async def _apply_with_git(self, change: ChangedFile, version: TreeEntry) -> bytes | None:
        """Return the blob that git makes by applying the change to the version, or None if they conflict."""
        objects = self._objects
        savepoint = objects.savepoint()
        base = await self._add_trial_tree(change.before)
        ours = await self._add_trial_tree(version)
        theirs = await self._add_trial_tree(change.after)
        try:
            merged_tree = await self._git.merge_trees(base, ours, theirs)
            merged = await objects.find(merged_tree, (_TRIAL_FILE_NAME,))
        except Conflict:
            return None
        finally:
            objects.roll_back(savepoint)
        return merged.oid if merged else None

    async def _add_trial_tree(self, version: TreeEntry | None) -> bytes:
        """Create a tree that holds only this version as a plain file, since `git merge-tree` takes trees."""
        content = b"%s %s\0%s" % (FILE, _TRIAL_FILE_NAME, version.oid) if version else b""
        return await self._objects.add(TREE, content)


def _lacks_new_mode(change: ChangedFile, version: TreeEntry) -> bool:
    """Tell whether the change gives an existing file a mode that the version does not have."""
    _, before, after = change
    if not before or not after:
        return False
    return before.mode != after.mode and version.mode != after.mode


def _weight_bytes(lines: Lines) -> int:
    return _LINE_WEIGHT_BYTES * len(lines)
