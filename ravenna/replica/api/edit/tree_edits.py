"""Make a commit's tree from its parent's, and a list of changes to files.

The changes apply in order, each to the result of those before, as commands in a work tree would. They are
collected in memory, on top of the stored trees, and each changed directory is written once at the end.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, show
from ravenna.git.hashes import BLOB
from ravenna.git.patches import FILES_MAX, FileDiff, parse_patch
from ravenna.git.trees import (
    DIRECTORY,
    EXECUTABLE,
    FILE,
    PATH_NAMES_MAX,
    SUBMODULE,
    SYMLINK,
    Path,
    TreeEntry,
    join,
    parse_path,
)
from ravenna.proto import changes_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.result import Refused

_SETTABLE_MODES = (FILE, EXECUTABLE, SYMLINK)
_PATCH_ACTIONS = ("patch", "patch_text")
_EDITS_PER_TURN = 64  # of the event loop
_CHANGE_WEIGHT_BYTES = 512  # the work of parsing one change, beside its content
_PATCH_WEIGHT = 16  # for each byte


class Replacement(NamedTuple):
    """New text for the place of old text, which must occur exactly once."""

    old: bytes
    new: bytes


class PatchedFile(NamedTuple):
    """One diff of a patch, with its names checked. A path is empty where there is no file."""

    old_path: Path
    new_path: Path
    diff: FileDiff


class Edit(NamedTuple):
    """One change to a path: new content, a replacement, a rename, a new mode or a deletion. Or a patch.

    The first three may set a mode too.
    """

    path: Path  # empty for a patch
    content: bytes | None
    rename_from: Path  # empty unless it is a rename
    mode: bytes  # empty to keep the file's mode
    deletes: bool
    replacement: Replacement | None = None
    patch: Sequence[PatchedFile] = ()

    @property
    def checks_content(self) -> bool:
        """Whether it fails if the text that it changes is not as its author saw it."""
        return bool(self.replacement or self.patch)

    @property
    def paths(self) -> list[Path]:
        """Every path that it changes."""
        paths = [self.path, self.rename_from]
        for old_path, new_path, diff in self.patch:
            paths += [new_path] if diff.is_copy else [old_path, new_path]
        return [path for path in paths if path]


def parsing_weight(changes: Sequence[api.FileChange], size_bytes: int) -> int:
    """Estimate the work of `parse_edits` for changes of this size, as `ObjectGraph.compute` weighs it."""
    weight_bytes = size_bytes + _CHANGE_WEIGHT_BYTES * len(changes)
    has_patch = any(change.WhichOneof("action") in _PATCH_ACTIONS for change in changes)
    return weight_bytes * (_PATCH_WEIGHT if has_patch else 1)


def parse_edits(changes: Sequence[api.FileChange]) -> list[Edit]:
    """Turn a request's changes into edits. Raises `InvalidArgument` for one that fits no tree."""
    edits = []
    paths_with_content: set[Path] = set()
    patched_count = 0
    for change in changes:
        if change.WhichOneof("action") in _PATCH_ACTIONS:
            patches = _parse_patch(change)
            patched_count += sum(len(edit.patch) for edit in patches)
            if patched_count > FILES_MAX:
                raise LimitExceeded(f"the patches have over the limit of {FILES_MAX} files in all")
            edits += patches
            continue
        edit = _parse_edit(change)
        problem = _edit_problem(edit, paths_with_content)
        if problem:
            raise InvalidArgument(f"bad change of '{show(join(edit.path))}': {problem}")
        edits.append(edit)
        paths_with_content.discard(edit.rename_from)  # A file has left that path, so another may come.
        if edit.content is not None:
            paths_with_content.add(edit.path)
    return _with_later_modes(edits)


def _parse_edit(change: api.FileChange) -> Edit:
    path = parse_path(change.path)
    action = change.WhichOneof("action")
    content = None
    if action == "text":
        content = change.text.encode()
    elif action == "content":
        content = change.content
    rename_from = parse_path(change.rename_from) if action == "rename_from" else ()
    replacement = None
    if action == "replace":
        given = change.replace
        replacement = Replacement(given.old or given.old_text.encode(), given.new or given.new_text.encode())
    return Edit(path, content, rename_from, change.mode.encode(), change.delete, replacement)


def _parse_patch(change: api.FileChange) -> list[Edit]:
    """Return the edit for a patch, or one for each mail of a series."""
    if change.path or change.mode:
        raise InvalidArgument("a patch names its own paths and modes, so give it neither")
    edits = []
    for diffs in parse_patch(change.patch or change.patch_text.encode()):
        files = [PatchedFile(_path_of(diff.old_name), _path_of(diff.new_name), diff) for diff in diffs]
        edits.append(Edit(path=(), content=None, rename_from=(), mode=b"", deletes=False, patch=files))
    return edits


def _path_of(name: bytes) -> Path:
    return parse_path(to_text(name)) if name else ()


def _edit_problem(edit: Edit, paths_with_content: set[Path]) -> str | None:
    if edit.mode and (edit.mode not in _SETTABLE_MODES or edit.deletes):
        return "a mode is 100644, 100755 or 120000, and a deletion has none"
    if edit.content is None and not (edit.rename_from or edit.mode or edit.deletes or edit.replacement):
        return "give its content, a mode, a path to rename from, or delete it, or replace some text"
    if edit.replacement and not edit.replacement.old:
        return "the old text of a replacement cannot be empty"
    if edit.content is not None and edit.path in paths_with_content:
        return "its content is given twice"
    if edit.rename_from and edit.path[: len(edit.rename_from)] == edit.rename_from:
        return "it cannot be renamed to itself, or into itself"
    return None


def _with_later_modes(edits: list[Edit]) -> list[Edit]:
    """Give each content the mode that a later change sets for its path, as the client sends them apart.

    Without that, a write to a symlink would be refused for having no mode.
    """
    later_modes: dict[Path, bytes] = {}
    completed = []
    for edit in reversed(edits):
        if edit.deletes or edit.rename_from:  # What comes before may be about another file.
            later_modes.clear()
        elif edit.content is None:
            if edit.mode:
                later_modes[edit.path] = edit.mode
        elif not edit.mode:
            edit = edit._replace(mode=later_modes.get(edit.path, b""))
        completed.append(edit)
    return completed[::-1]


class _Directory:
    """A stored tree, and what has changed in it."""

    def __init__(self, oid: bytes, origin: Path | None) -> None:
        self.oid = oid
        self.origin = origin  # where the tree was before the edits; None for a new directory
        self.changed: dict[bytes, _Directory | File | None] = {}  # None marks a name as removed.
        # How deep the changed directories below it go, at most. Renames could otherwise stack those
        # without bound, and writing them recurses.
        self.height = 0

    def origin_of(self, name: bytes) -> Path | None:
        """Where the stored entry of this name was before the edits."""
        return None if self.origin is None else (*self.origin, name)


class File(NamedTuple):
    """A file, a symlink or a submodule: either one that is stored, or new content."""

    mode: bytes
    oid: bytes = b""
    origin: Path | None = None  # of a stored one, where it was before the edits
    content: bytes | None = None


class TreeEditor:
    """A tree that is being edited. In it, a *node* is a `_Directory` or a `File`.

    Its methods raise `FailedPrecondition` for an edit that does not fit the tree. Like git, it leaves no
    empty directory.
    """

    def __init__(self, objects: ObjectGraph, root: bytes) -> None:
        # `write` fills in these two. Their keys are paths in the new tree.
        self.written: dict[Path, bytes] = {}  # the new content of regular files
        self.moved: dict[Path, Path] = {}  # where each stored file or directory that was renamed came from
        self._objects = objects
        self._root = _Directory(root, origin=())

    async def apply_all(self, edits: Iterable[Edit]) -> None:
        """Apply edits in order, none of which `checks_content`. No object is created until `write`."""
        for count, edit in enumerate(edits, 1):
            await self._apply(edit)
            if count % _EDITS_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _apply(self, edit: Edit) -> None:
        """Apply one edit in memory."""
        path = edit.path
        if edit.deletes:
            await self.remove(path)
            return
        moved = await self.remove(edit.rename_from) if edit.rename_from else None
        height = moved.height + 1 if isinstance(moved, _Directory) else 0
        if len(path) + height > PATH_NAMES_MAX + 1:
            raise refusal(path, f"would hold a path of over the limit of {PATH_NAMES_MAX} names")

        parent = await self._open_directory(path[:-1], height)
        name = path[-1]
        existing = await self._get(parent, name)
        if moved and existing:
            raise refusal(path, "exists already; delete it first")
        if edit.content is not None:
            mode = _mode_for_content(edit, existing)
            parent.changed[name] = File(mode, content=edit.content)
        elif edit.mode:
            parent.changed[name] = _with_mode(edit, moved or existing)
        else:
            parent.changed[name] = moved

    async def file_at(self, path: Path) -> File | None:
        """Return the file at a path as the edits so far have left it. None if there is none, or a folder."""
        node: _Directory | File | None = self._root
        for name in path:
            if not isinstance(node, _Directory):
                return None
            node = await self._get_even_if_empty(node, name)
        return node if isinstance(node, File) else None

    async def set_file(self, path: Path, file: File) -> None:
        """Put a file at a path, in the place of any file that is there."""
        parent = await self._open_directory(path[:-1])
        if isinstance(await self._get(parent, path[-1]), _Directory):
            raise refusal(path, "is a folder; delete it first")
        parent.changed[path[-1]] = file

    async def write(self) -> bytes:
        """Create every new blob and changed tree, and return the oid of the root."""
        return await self._write_directory(self._root, ())

    async def remove(self, path: Path) -> _Directory | File:
        """Remove the node at a path, and return it."""
        parent = await self._open_directory(path[:-1])
        node = await self._get(parent, path[-1])
        if not node:
            raise refusal(path, "does not exist")
        parent.changed[path[-1]] = None
        return node

    async def _open_directory(self, path: Path, height: int = 0) -> _Directory:
        """Return the directory at a path, ready to be changed. It and those above it are created if need be.

        `height` is that of the changes which it is about to hold.
        """
        directory = self._root
        for depth, name in enumerate(path, 1):
            node = await self._get_even_if_empty(directory, name)
            if isinstance(node, File):
                raise refusal(path[:depth], "is a file, where a folder must be")
            if not node:
                node = _Directory(self._objects.empty_tree, origin=None)
            node.height = max(node.height, len(path) - depth + height)
            directory.changed[name] = node
            directory = node
        return directory

    async def _get(self, directory: _Directory, name: bytes) -> _Directory | File | None:
        """Return the node of this name, or None. A directory that the edits have emptied is not there."""
        node = await self._get_even_if_empty(directory, name)
        if name in directory.changed and isinstance(node, _Directory) and await self._is_empty(node):
            return None
        return node

    async def _get_even_if_empty(self, directory: _Directory, name: bytes) -> _Directory | File | None:
        if name in directory.changed:
            return directory.changed[name]
        stored = await self._objects.tree(directory.oid)
        entry = stored.get(name)
        if not entry:
            return None
        if entry.mode == DIRECTORY:
            return _Directory(entry.oid, directory.origin_of(name))
        return File(entry.mode, entry.oid, directory.origin_of(name))

    async def _is_empty(self, directory: _Directory) -> bool:
        stored = await self._objects.tree(directory.oid)
        if any(name not in directory.changed for name, _ in stored.entries_from(b"")):
            return False
        for node in directory.changed.values():
            if isinstance(node, File):
                return False
            if isinstance(node, _Directory) and not await self._is_empty(node):
                return False
        return True

    async def _write_directory(self, directory: _Directory, path: Path) -> bytes:
        if not directory.changed:
            return directory.oid
        changes: dict[bytes, TreeEntry | None] = {}
        for count, (name, node) in enumerate(directory.changed.items(), 1):
            if node and node.origin not in (None, directory.origin_of(name)):
                assert node.origin
                self.moved[*path, name] = node.origin
            if isinstance(node, _Directory):
                oid = await self._write_directory(node, (*path, name))
                changes[name] = None if oid == self._objects.empty_tree else TreeEntry(DIRECTORY, oid)
            else:
                changes[name] = await self._write_file(node, (*path, name)) if node else None
            if count % _EDITS_PER_TURN == 0:
                await asyncio.sleep(0)
        return await self._objects.edit_tree(directory.oid, changes)

    async def _write_file(self, file: File, path: Path) -> TreeEntry:
        if file.content is None:
            return TreeEntry(file.mode, file.oid)
        if file.mode != SYMLINK:
            self.written[path] = file.content
        return TreeEntry(file.mode, await self._objects.add(BLOB, file.content))


def _mode_for_content(edit: Edit, existing: _Directory | File | None) -> bytes:
    """Return the mode of the file that an edit writes: as given, or else as it was, or else plain."""
    old_mode = existing.mode if isinstance(existing, File) else FILE
    if old_mode == SYMLINK and not edit.mode:
        raise refusal(
            edit.path,
            "is a symlink; write to the file that it points to, or give a mode: "
            "100644 to replace it with a file, or 120000 to set its target",
        )
    mode = edit.mode or old_mode
    if isinstance(existing, _Directory) or mode == SUBMODULE:
        raise refusal(edit.path, "is a folder or a submodule; delete it first")
    return mode


def _with_mode(edit: Edit, node: _Directory | File | None) -> File:
    """Return a file's entry with the mode that the edit sets."""
    if not node:
        raise refusal(edit.path, "does not exist")
    if isinstance(node, _Directory) or node.mode == SUBMODULE:
        raise refusal(edit.path, "is not a file, so it has no mode to change")
    return node._replace(mode=edit.mode)


def refusal(path: Path, problem: str) -> FailedPrecondition:
    """The error for an edit that does not fit the tree. `problem` follows the path."""
    return Refused(f"'{show(join(path))}' {problem}")
