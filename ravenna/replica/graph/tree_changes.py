"""The files in which two trees differ, and whether git can check out the new ones."""

from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git import checkout
from ravenna.git.content import without_shared_ends
from ravenna.git.entries import TooLarge
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, SYMLINK, Path, Tree, TreeEntry, join
from ravenna.replica.graph.objects import ObjectGraph

# A few small trees can name each other so often that they hold billions of paths.
_PATHS_MAX = 1_000_000
_ENTRY_WEIGHT_BYTES = 1024  # as the meter weighs work


class ChangedFile(NamedTuple):
    """A file, a symlink or a submodule. It is None on a side that lacks it, or has a folder there."""

    path: Path
    before: TreeEntry | None
    after: TreeEntry | None


async def changed_files(objects: ObjectGraph, old_root: bytes, new_root: bytes) -> list[ChangedFile]:
    """In no order. Raises `TooLarge`."""
    if old_root == new_root:
        return []
    changes: list[ChangedFile] = []
    pending: list[tuple[Path, bytes, bytes]] = [((), old_root, new_root)]
    paths_left = _PATHS_MAX
    while pending:
        folder, old_oid, new_oid = pending.pop()
        old_data = await objects.read(old_oid)
        new_data = await objects.read(new_oid)
        weight = max(len(old_data), len(new_data))
        entries = await objects.heavy(weight, _changed_entries, objects, old_data, new_data)
        paths_left -= len(entries) * (1 + len(folder) // 16)  # A deep path takes more memory.
        if paths_left < 0:
            raise TooLarge
        for name, old, new in entries:
            path = (*folder, name)
            old_tree = old.oid if old and old.mode == FOLDER else objects.empty_tree
            new_tree = new.oid if new and new.mode == FOLDER else objects.empty_tree
            if old_tree != new_tree:
                pending.append((path, old_tree, new_tree))
            if as_file(old) != as_file(new):
                changes.append(ChangedFile(path, as_file(old), as_file(new)))
        if objects.reader.meter.ends_turn(weight + _ENTRY_WEIGHT_BYTES * len(entries)):
            await objects.reader.meter.next_turn()
    return changes


def _changed_entries(
    objects: ObjectGraph, old: bytes, new: bytes
) -> list[tuple[bytes, TreeEntry | None, TreeEntry | None]]:
    old_part, new_part = without_shared_ends(old, new, objects.format)
    old_tree = Tree(old_part, objects.format)
    new_tree = Tree(new_part, objects.format)
    return [(name, old_tree.get(name), new_tree.get(name)) for name in old_tree.names_changed_in(new_tree)]


def as_file(item: TreeEntry | None) -> TreeEntry | None:
    return None if item and item.mode == FOLDER else item


async def check_checkout(objects: ObjectGraph, changes: list[ChangedFile]) -> None:
    """Raise if git could not check out one of the new files.

    A fault that was there before is let be, so that it holds up no other change and can be repaired.
    """
    meter = objects.reader.meter
    for path, _, item in changes:
        if meter.ends_turn(_ENTRY_WEIGHT_BYTES):
            await meter.next_turn()
        if item and (problem := await _checkout_problem(objects, path, item)):
            raise FailedPrecondition(f"'{show(join(path))}' {problem}, which git cannot check out")


async def _checkout_problem(objects: ObjectGraph, path: Path, item: TreeEntry) -> str | None:
    if problem := checkout.path_problem(join(path)):
        return problem
    if item.mode == SYMLINK:
        if await objects.size(item.oid) > checkout.PATH_BYTES_MAX:
            return checkout.LONG_TARGET
        return checkout.symlink_problem(await objects.read(item.oid))
    if path[-1] == checkout.ATTRIBUTES and item.mode in (FILE, EXECUTABLE):
        content = await objects.read(item.oid)
        return await objects.heavy(len(content), checkout.attributes_problem, content)
    return None
