"""Compare versions of one file, to tell whether a change to it is still there."""

from collections.abc import Iterable
from typing import Any

from ravenna.concurrency.lru import LruCache
from ravenna.git.hashes import TREE
from ravenna.git.trees import FILE, SUBMODULE, Path, TreeEntry
from ravenna.limits import KIB, MIB
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file
from ravenna.replica.land.git_runner import GitMerger
from ravenna.replica.land.lines import LineEdit, Lines
from ravenna.replica.land.result import Conflict

_TEXT_BYTES_MAX = 4 * MIB  # A larger file is compared whole, as a binary one is.
_BINARY_PROBE_BYTES = 8 * KIB
_SPLIT_BYTES_MAX = 32 * MIB
_LINE_WEIGHT_BYTES = 64
_LOOKUP_WEIGHT_BYTES = 1 * KIB


class Contents:
    """For one landing. A version of a file is its tree entry, or None where there is no such file."""

    def __init__(self, objects: ObjectGraph, native: GitMerger) -> None:
        self._objects = objects
        self._native = native
        self._split: LruCache[Any, Any] = LruCache.of_bytes(_SPLIT_BYTES_MAX)

    async def version(self, commit: bytes, path: Path) -> TreeEntry | None:
        meter = self._objects.reader.meter
        if meter.ends_turn(_LOOKUP_WEIGHT_BYTES):  # Trees that are parsed already are found with no wait.
            await meter.next_turn()
        return as_file(await self._objects.find((await self._objects.commit(commit)).tree, path))

    async def holds(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Whether the version has all of the change. This is the exact test, and may run git."""
        _, before, after = change
        if version == after:
            return True
        if not (version and after) or _lacks_mode(change, version):
            return False
        if after.oid in (version.oid, before and before.oid):
            return True
        edit = await self._edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        merged = await self._applied(change, version)
        if merged:
            return merged == version.oid
        # To git, an edit of the very next line is a conflict too.
        return await self._objects.heavy(_weight(lines), edit.is_whole_in, lines)

    async def any_shows(self, change: ChangedFile, commits: Iterable[bytes]) -> bool:
        """Whether one of the commits seems to have the change. This is the quick test."""
        for commit in commits:
            version = await self.version(commit, change.path)
            if version == change.after or await self.shows(change, version):
                return True
        return False

    async def any_has_new_mode(self, change: ChangedFile, commits: Iterable[bytes]) -> bool:
        """Whether the change gives an existing file another mode, and one of the commits has it so."""
        path, before, after = change
        if not (before and after) or before.mode == after.mode:
            return False
        versions = [await self.version(commit, path) for commit in commits]
        return any(version and version.mode == after.mode for version in versions)

    async def shows(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Whether the change has telltale lines, and the version has them as the change left them."""
        edit = await self._edit(change)
        lines = await self._lines(version)
        return bool(version and edit and lines is not None and edit.shows_in(lines))

    async def undoes(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Whether the version has taken the change back. To rewrite it is not to take it back."""
        _, before, after = change
        if version in (before, after):
            return version == before
        if not (before and version):
            return False
        if not after or _lacks_mode(change, version):
            return True
        if before.oid == after.oid or version.oid in (before.oid, after.oid):
            return version.oid == before.oid != after.oid
        edit = await self._edit(change)
        lines = await self._lines(version)
        if not edit or lines is None:
            return False
        if edit.has_telltales:
            return await self._objects.heavy(_weight(lines), edit.is_undone_in, lines)
        return await self._applied(change, version) not in (None, version.oid)

    async def lacks(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Whether the version has no line of the change, be it undone or rewritten."""
        edit = await self._edit(change)
        lines = await self._lines(version)
        return bool(edit and lines is not None and edit.is_gone_from(lines))

    async def restores_part(
        self, change: ChangedFile, version: TreeEntry | None, restored: TreeEntry | None
    ) -> bool:
        """Whether `version` has undone some lines of the change that `restored` has."""
        edit = await self._edit(change)
        lines = await self._lines(version)
        restored_lines = await self._lines(restored)
        if not (edit and version) or lines is None or restored_lines is None:
            return False
        return await self._objects.heavy(_weight(lines), edit.is_partly_restored, lines, restored_lines)

    async def are_same(self, one: ChangedFile, other: ChangedFile) -> bool:
        """Whether they are the same change, though perhaps to different versions of the file."""
        if one.after == other.after:
            return True
        if not (one.after and other.after) or _lacks_mode(one, other.after):
            return False
        edit = await self._edit(one)
        other_edit = await self._edit(other)
        if not (edit and other_edit):
            return False
        weight = _weight(await self._lines(one.after) or ())
        return await self._objects.heavy(weight, edit.has_same_lines_as, other_edit)

    async def overlap(self, one: ChangedFile, other: ChangedFile) -> bool:
        """Whether two changes to a file have some part in common."""
        if one.after == other.after:
            return True
        edit = await self._edit(one)
        other_edit = await self._edit(other)
        return bool(edit and other_edit and edit.overlaps(other_edit))

    async def _edit(self, change: ChangedFile) -> LineEdit | None:
        before = await self._lines(change.before)
        after = await self._lines(change.after)
        if before is None or after is None:
            return None
        return await self._objects.heavy(_weight(before) + _weight(after), LineEdit, before, after)

    async def _lines(self, version: TreeEntry | None) -> Lines | None:
        """None unless it is text."""
        if not version:
            return ()
        lines: Lines | None = self._split.get(version.oid)
        if lines is not None:
            return lines
        if version.mode == SUBMODULE or await self._objects.size(version.oid) > _TEXT_BYTES_MAX:
            return None
        data = await self._objects.read(version.oid)
        if b"\0" in data[:_BINARY_PROBE_BYTES]:
            return None
        lines = await self._objects.heavy(len(data), data.split, b"\n")
        self._split.put(version.oid, lines, len(data) + _weight(lines))
        return lines

    async def _applied(self, change: ChangedFile, version: TreeEntry) -> bytes | None:
        """The blob that git makes by applying the change to the version, or None if they conflict."""
        objects = self._objects
        counts = len(objects.made), len(objects.pushed)
        trees = [
            await objects.add(TREE, b"%s file\0%s" % (FILE, item.oid) if item else b"")
            for item in (change.before, version, change.after)
        ]
        try:
            merged = await objects.find(await self._native.merge_trees(*trees), (b"file",))
        except Conflict:
            return None
        finally:
            objects.keep_first(*counts)
        return merged.oid if merged else None


def _lacks_mode(change: ChangedFile, version: TreeEntry) -> bool:
    """Whether the change sets a mode that the version does not have."""
    _, before, after = change
    return bool(before and after and before.mode != after.mode != version.mode)


def _weight(lines: Lines) -> int:
    return _LINE_WEIGHT_BYTES * len(lines)
