"""Make a commit's tree from its parent's, and a list of changes to files."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, InvalidArgument, show
from ravenna.git.hashes import BLOB
from ravenna.git.trees import (
    EXECUTABLE,
    FILE,
    FOLDER,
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

_MODES = (FILE, EXECUTABLE, SYMLINK)
_TURN_EDITS = 64


class Edit(NamedTuple):
    path: Path
    content: bytes | None
    source: Path  # of a rename
    mode: bytes
    deletes: bool


def parse_edits(changes: Sequence[api.FileChange]) -> list[Edit]:
    edits, written = [], set[Path]()
    for change in changes:
        path, action, mode = parse_path(change.path), change.WhichOneof("action"), change.mode.encode()
        content = (
            change.text.encode() if action == "text" else change.content if action == "content" else None
        )
        source = parse_path(change.rename_from) if action == "rename_from" else ()
        if mode and (mode not in _MODES or change.delete):
            problem = "a mode is 100644, 100755 or 120000, and a deletion has none"
        elif content is None and not (source or mode or change.delete):
            problem = "give its content, a mode, a path to rename from, or delete it"
        elif content is not None and path in written:
            problem = "its content is given twice"
        elif source and path[: len(source)] == source:
            problem = "it cannot be renamed to itself, or into itself"
        else:
            edits.append(Edit(path, content, source, mode, change.delete))
            written.discard(source)
            written.update([path] if content is not None else [])
            continue
        raise InvalidArgument(f"bad change of '{show(join(path))}': {problem}")
    return _with_modes(edits)


def _with_modes(edits: list[Edit]) -> list[Edit]:
    """Give each content the mode that a later change sets for its path, as the client sends them apart."""
    modes: dict[Path, bytes] = {}
    completed = []
    for edit in reversed(edits):
        if edit.deletes or edit.source:  # What comes before is about another file.
            modes.clear()
        elif edit.content is None:
            modes[edit.path] = edit.mode
        elif not edit.mode:
            edit = edit._replace(mode=modes.get(edit.path, b""))
        completed.append(edit)
    return completed[::-1]


class _Folder:
    """A stored tree, and what has changed in it."""

    def __init__(self, oid: bytes) -> None:
        self.oid = oid
        self.height = 0  # how deep its changed folders go, at most
        self.changed: dict[bytes, _Folder | TreeEntry | None] = {}


async def apply_edits(edits: Sequence[Edit], objects: ObjectGraph, root: bytes) -> bytes:
    """The new tree. Like git, it leaves no empty folder."""
    editor = _Editor(objects, root)
    for count, edit in enumerate(edits, 1):
        await editor.apply(edit)
        if not count % _TURN_EDITS:
            await asyncio.sleep(0)
    return await editor.write(editor.root)


class _Editor:
    def __init__(self, objects: ObjectGraph, root: bytes) -> None:
        self.root = _Folder(root)
        self._objects = objects

    async def apply(self, edit: Edit) -> None:
        path = edit.path
        if edit.deletes:
            await self._take(path)
            return
        node = await self._take(edit.source) if edit.source else None
        height = node.height + 1 if isinstance(node, _Folder) else 0
        if len(path) + height > PATH_NAMES_MAX + 1:
            raise _refusal(path, f"would hold a path of over the limit of {PATH_NAMES_MAX} names")
        folder = await self._folder(path[:-1], height)
        there = await self._get(folder, path[-1])
        if node and there:
            raise _refusal(path, "exists already; delete it first")
        if edit.content is not None:
            if not edit.mode and isinstance(there, TreeEntry) and there.mode == SYMLINK:
                raise _refusal(
                    path,
                    "is a symlink; write to the file that it points to, or give a mode: "
                    "100644 to replace it with a file, or 120000 to set its target",
                )
            mode = edit.mode or (there.mode if isinstance(there, TreeEntry) else FILE)
            if isinstance(there, _Folder) or mode == SUBMODULE:
                raise _refusal(path, "is a folder or a submodule; delete it first")
            node = TreeEntry(mode, await self._objects.add(BLOB, edit.content))
        elif edit.mode:
            if not isinstance(node := node or there, TreeEntry) or node.mode == SUBMODULE:
                raise _refusal(
                    path, "is not a file, so it has no mode to change" if node else "does not exist"
                )
            node = node._replace(mode=edit.mode)
        folder.changed[path[-1]] = node

    async def _take(self, path: Path) -> _Folder | TreeEntry:
        folder = await self._folder(path[:-1])
        if not (node := await self._get(folder, path[-1])):
            raise _refusal(path, "does not exist")
        folder.changed[path[-1]] = None
        return node

    async def _folder(self, path: Path, height: int = 0) -> _Folder:
        """`height` is that of the changes which it is about to hold."""
        folder = self.root
        for depth, name in enumerate(path, 1):
            if isinstance(node := await self._get(folder, name, as_folder=True), TreeEntry):
                raise _refusal(path[:depth], "is a file, where a folder must be")
            folder.changed[name] = node = node or _Folder(self._objects.empty_tree)
            folder, node.height = node, max(node.height, len(path) - depth + height)
        return folder

    async def _get(self, folder: _Folder, name: bytes, as_folder: bool = False) -> _Folder | TreeEntry | None:
        """A folder that has been emptied is not there, unless it is asked for as one."""
        node = (
            folder.changed[name]
            if name in folder.changed
            else (await self._objects.tree(folder.oid)).get(name)
        )
        if isinstance(node, TreeEntry):
            return _Folder(node.oid) if node.mode == FOLDER else node
        return node if node and (as_folder or not await self._is_empty(node)) else None

    async def _is_empty(self, folder: _Folder) -> bool:
        if any(name not in folder.changed for name, _ in (await self._objects.tree(folder.oid)).after(b"")):
            return False
        for node in folder.changed.values():
            if node and (isinstance(node, TreeEntry) or not await self._is_empty(node)):
                return False
        return True

    async def write(self, folder: _Folder) -> bytes:
        changes: dict[bytes, TreeEntry | None] = {}
        for name, node in folder.changed.items():
            if isinstance(node, _Folder):
                oid = await self.write(node)
                node = None if oid == self._objects.empty_tree else TreeEntry(FOLDER, oid)
            changes[name] = node
        return await self._objects.edit(folder.oid, changes) if changes else folder.oid


def _refusal(path: Path, problem: str) -> FailedPrecondition:
    return FailedPrecondition(f"'{show(join(path))}' {problem}")
