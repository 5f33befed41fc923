"""The files in which two trees differ, and whether git can check out the new ones."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git import attributes, checkout
from ravenna.git.entries import TooLarge
from ravenna.git.filenames import GIT_DIRECTORY
from ravenna.git.hashes import ObjectFormat
from ravenna.git.large_trees import LARGE_TREE_BYTES_MIN
from ravenna.git.links import without_shared_ends
from ravenna.git.tree_deltas import without_shared_entries
from ravenna.git.trees import DIRECTORY, SYMLINK, Path, Tree, TreeEntry, join
from ravenna.replica.graph.objects import ObjectGraph

# A few small trees can name each other so often that they hold billions of paths.
_PATHS_MAX = 1_000_000
_NAMES_PER_COUNTED_PATH = 16  # A deep path takes more memory, so it counts as several.
_CHANGE_WEIGHT_BYTES = 1024  # the work of handling one changed entry, as the reader's meter counts it


class ChangedFile(NamedTuple):
    """A change to a file, a symlink or a submodule. A side is None if it lacks it, or has a tree there."""

    path: Path
    before: TreeEntry | None
    after: TreeEntry | None


class _ChangedEntry(NamedTuple):
    """A name whose entry differs between two trees."""

    name: bytes
    old: TreeEntry | None
    new: TreeEntry | None


async def changed_files(
    objects: ObjectGraph,
    old_root: bytes,
    new_root: bytes,
    *,
    on_directory: Callable[[], Awaitable[None]] | None = None,
) -> list[ChangedFile]:
    """Return the files that differ between two trees, at any depth and in no order.

    A rename shows as a deletion and an addition. Raises `TooLarge`. `on_directory` is called for each
    directory that differs, so that a caller can bound its work over many comparisons.
    """
    if old_root == new_root:
        return []
    meter = objects.reader.meter
    changes: list[ChangedFile] = []
    pending: list[tuple[Path, bytes, bytes]] = [((), old_root, new_root)]
    paths_left = _PATHS_MAX
    while pending:
        directory, old_tree, new_tree = pending.pop()
        if on_directory:
            await on_directory()
        old_content = await objects.read(old_tree)
        new_content = await objects.read(new_tree)
        weight_bytes = max(len(old_content), len(new_content))
        entries = await objects.compute(
            weight_bytes, _changed_entries, old_content, new_content, objects.format
        )
        paths_left -= len(entries) * (1 + len(directory) // _NAMES_PER_COUNTED_PATH)
        if paths_left < 0:
            raise TooLarge

        # A name can be a tree on one side and a file on the other, so both tests apply to each.
        for name, old, new in entries:
            path = (*directory, name)
            old_subtree = objects.subtree_or_empty(old)
            new_subtree = objects.subtree_or_empty(new)
            if old_subtree != new_subtree:
                pending.append((path, old_subtree, new_subtree))
            if as_file(old) != as_file(new):
                changes.append(ChangedFile(path, as_file(old), as_file(new)))
        if meter.ends_turn(weight_bytes + _CHANGE_WEIGHT_BYTES * len(entries)):
            await meter.next_turn()
    return changes


def _changed_entries(old_content: bytes, new_content: bytes, format: ObjectFormat) -> list[_ChangedEntry]:
    """Compare two trees, without descending. Little of what they share is parsed."""
    without_shared = (
        without_shared_ends if len(old_content) < LARGE_TREE_BYTES_MIN else without_shared_entries
    )
    old_part, new_part = without_shared(old_content, new_content, format)
    old = Tree(old_part, format)
    new = Tree(new_part, format)
    return [_ChangedEntry(name, old.get(name), new.get(name)) for name in old.names_changed_in(new)]


def as_file(entry: TreeEntry | None) -> TreeEntry | None:
    """Return the entry, or None if it is a directory."""
    return None if entry and entry.mode == DIRECTORY else entry


async def check_checkout(objects: ObjectGraph, changes: list[ChangedFile]) -> None:
    """Raise `FailedPrecondition` if git could not check out one of the new files.

    A fault in a file that is not changed is ignored, so that it holds up no other change and can be repaired.
    """
    meter = objects.reader.meter
    for change in changes:
        if meter.ends_turn(_CHANGE_WEIGHT_BYTES):
            await meter.next_turn()
        if not change.after:
            continue
        problem = await _checkout_problem(objects, change.path, change.after)
        if problem:
            raise FailedPrecondition(f"'{show(join(change.path))}' {problem}, which git cannot check out")


async def _checkout_problem(objects: ObjectGraph, path: Path, entry: TreeEntry) -> str | None:
    """Say what is wrong with a file's path, a symlink's target or a `.gitattributes`, if anything is."""
    if GIT_DIRECTORY in path:  # A tree that the admin has accepted can have one.
        return "is in a directory named '.git'"
    problem = checkout.path_problem(join(path))
    if problem:
        return problem
    if entry.mode == SYMLINK:
        if await objects.size(entry.oid) > checkout.PATH_BYTES_MAX:
            return checkout.LONG_TARGET
        return checkout.symlink_problem(await objects.read(entry.oid))
    if path[-1] == attributes.FILE_NAME and entry.is_regular_file:
        content = await objects.read(entry.oid)
        return await objects.compute(len(content), checkout.attributes_problem, content)
    return None
