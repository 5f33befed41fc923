"""Make a commit's tree from its parent's, and a list of changes to files.

The changes apply in order, each to the result of those before, as commands in a work tree would. They are
collected in memory, on top of the stored trees, and each changed directory is written once at the end.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, InvalidArgument, show
from ravenna.git.hashes import BLOB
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
from ravenna.replica.graph.objects import ObjectGraph

_SETTABLE_MODES = (FILE, EXECUTABLE, SYMLINK)
_EDITS_PER_TURN = 64  # of the event loop


class Edit(NamedTuple):
    """One change to a path: new content, a rename, a new mode or a deletion. The first two may set a mode."""

    path: Path
    content: bytes | None
    rename_from: Path  # empty unless it is a rename
    mode: bytes  # empty to keep the file's mode
    deletes: bool


def parse_edits(changes: Sequence[api.FileChange]) -> list[Edit]:
    """Turn a request's changes into edits. Raises `InvalidArgument` for one that fits no tree."""
    edits = []
    paths_with_content: set[Path] = set()
    for change in changes:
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
    return Edit(path, content, rename_from, mode=change.mode.encode(), deletes=change.delete)


def _edit_problem(edit: Edit, paths_with_content: set[Path]) -> str | None:
    if edit.mode and (edit.mode not in _SETTABLE_MODES or edit.deletes):
        return "a mode is 100644, 100755 or 120000, and a deletion has none"
    if edit.content is None and not (edit.rename_from or edit.mode or edit.deletes):
        return "give its content, a mode, a path to rename from, or delete it"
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
            later_modes[edit.path] = edit.mode
        elif not edit.mode:
            edit = edit._replace(mode=later_modes.get(edit.path, b""))
        completed.append(edit)
    return completed[::-1]


async def apply_edits(edits: Sequence[Edit], objects: ObjectGraph, root: bytes) -> bytes:
    """Apply edits to a tree, and return the oid of the new tree. Like git, it leaves no empty directory.

    Raises `FailedPrecondition` for an edit that does not fit this tree.
    """
    editor = _TreeEditor(objects, root)
    for count, edit in enumerate(edits, 1):
        await editor.apply(edit)
        if count % _EDITS_PER_TURN == 0:
            await asyncio.sleep(0)
    return await editor.write()


class _Directory:
    """A stored tree, and what has changed in it."""

    def __init__(self, oid: bytes) -> None:
        self.oid = oid
        self.changed: dict[bytes, _Directory | TreeEntry | None] = {}  # None marks a name as removed.
        # How deep the changed directories below it go, at most. Renames could otherwise stack those
        # without bound, and writing them recurses.
        self.height = 0


class _TreeEditor:
    """A tree that is being edited. In it, a *node* is a `_Directory`, or the `TreeEntry` of anything else."""

    def __init__(self, objects: ObjectGraph, root: bytes) -> None:
        self._objects = objects
        self._root = _Directory(root)

    async def apply(self, edit: Edit) -> None:
        """Apply one edit in memory."""
        path = edit.path
        if edit.deletes:
            await self._remove(path)
            return
        moved = await self._remove(edit.rename_from) if edit.rename_from else None
        height = moved.height + 1 if isinstance(moved, _Directory) else 0
        if len(path) + height > PATH_NAMES_MAX + 1:
            raise _refusal(path, f"would hold a path of over the limit of {PATH_NAMES_MAX} names")

        parent = await self._open_directory(path[:-1], height)
        name = path[-1]
        existing = await self._get(parent, name)
        if moved and existing:
            raise _refusal(path, "exists already; delete it first")
        if edit.content is not None:
            mode = _mode_for_content(edit, existing)
            parent.changed[name] = TreeEntry(mode, await self._objects.add(BLOB, edit.content))
        elif edit.mode:
            parent.changed[name] = _with_mode(edit, moved or existing)
        else:
            parent.changed[name] = moved

    async def write(self) -> bytes:
        """Create every changed tree, and return the oid of the root."""
        return await self._write_directory(self._root)

    async def _remove(self, path: Path) -> _Directory | TreeEntry:
        """Remove the node at a path, and return it."""
        parent = await self._open_directory(path[:-1])
        node = await self._get(parent, path[-1])
        if not node:
            raise _refusal(path, "does not exist")
        parent.changed[path[-1]] = None
        return node

    async def _open_directory(self, path: Path, height: int = 0) -> _Directory:
        """Return the directory at a path, ready to be changed. It and those above it are created if need be.

        `height` is that of the changes which it is about to hold.
        """
        directory = self._root
        for depth, name in enumerate(path, 1):
            node = await self._get_even_if_empty(directory, name)
            if isinstance(node, TreeEntry):
                raise _refusal(path[:depth], "is a file, where a folder must be")
            if not node:
                node = _Directory(self._objects.empty_tree)
            node.height = max(node.height, len(path) - depth + height)
            directory.changed[name] = node
            directory = node
        return directory

    async def _get(self, directory: _Directory, name: bytes) -> _Directory | TreeEntry | None:
        """Return the node of this name, or None. A directory that the edits have emptied is not there."""
        node = await self._get_even_if_empty(directory, name)
        if name in directory.changed and isinstance(node, _Directory) and await self._is_empty(node):
            return None
        return node

    async def _get_even_if_empty(self, directory: _Directory, name: bytes) -> _Directory | TreeEntry | None:
        if name in directory.changed:
            return directory.changed[name]
        stored = await self._objects.tree(directory.oid)
        entry = stored.get(name)
        if entry and entry.mode == DIRECTORY:
            return _Directory(entry.oid)
        return entry

    async def _is_empty(self, directory: _Directory) -> bool:
        stored = await self._objects.tree(directory.oid)
        if any(name not in directory.changed for name, _ in stored.entries_from(b"")):
            return False
        for node in directory.changed.values():
            if isinstance(node, TreeEntry):
                return False
            if isinstance(node, _Directory) and not await self._is_empty(node):
                return False
        return True

    async def _write_directory(self, directory: _Directory) -> bytes:
        if not directory.changed:
            return directory.oid
        changes: dict[bytes, TreeEntry | None] = {}
        for name, node in directory.changed.items():
            if isinstance(node, _Directory):
                oid = await self._write_directory(node)
                changes[name] = None if oid == self._objects.empty_tree else TreeEntry(DIRECTORY, oid)
            else:
                changes[name] = node
        return await self._objects.edit_tree(directory.oid, changes)


def _mode_for_content(edit: Edit, existing: _Directory | TreeEntry | None) -> bytes:
    """Return the mode of the file that an edit writes: as given, or else as it was, or else plain."""
    old_mode = existing.mode if isinstance(existing, TreeEntry) else FILE
    if old_mode == SYMLINK and not edit.mode:
        raise _refusal(
            edit.path,
            "is a symlink; write to the file that it points to, or give a mode: "
            "100644 to replace it with a file, or 120000 to set its target",
        )
    mode = edit.mode or old_mode
    if isinstance(existing, _Directory) or mode == SUBMODULE:
        raise _refusal(edit.path, "is a folder or a submodule; delete it first")
    return mode


def _with_mode(edit: Edit, node: _Directory | TreeEntry | None) -> TreeEntry:
    """Return a file's entry with the mode that the edit sets."""
    if not node:
        raise _refusal(edit.path, "does not exist")
    if isinstance(node, _Directory) or node.mode == SUBMODULE:
        raise _refusal(edit.path, "is not a file, so it has no mode to change")
    return node._replace(mode=edit.mode)


def _refusal(path: Path, problem: str) -> FailedPrecondition:
    return FailedPrecondition(f"'{show(join(path))}' {problem}")
