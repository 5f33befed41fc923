"""A three-way merge of trees, in process, for changes to separate paths. Where it answers, the answer is
that of `git merge-tree`.

Git looks for a rename only from a path that one side deleted, and that matters only if the other side
changed or deleted the same path; or from a folder that one side removed, if the other side changed
anything in it. Both are changes to one path by both sides, which are left to git."""

from ravenna.git.trees import FOLDER, TreeEntry
from ravenna.replica.graph.objects import ObjectGraph

_DEPTH_MAX = 128


class Overlap(Exception):
    """Only git can tell."""


async def combine(objects: ObjectGraph, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    return ours if ours == theirs else await _folders(objects, base, ours, theirs, 0)


async def _folders(objects: ObjectGraph, base: bytes, ours: bytes, theirs: bytes, depth: int) -> bytes:
    if base in (ours, theirs):
        return theirs if base == ours else ours
    trees = base_tree, _, their_tree = [await objects.tree(oid) for oid in (base, ours, theirs)]
    if depth > _DEPTH_MAX or any(tree.is_odd for tree in trees):
        raise Overlap
    changes: dict[bytes, TreeEntry | None] = {}
    weight = 64 * (len(base_tree) + len(their_tree))
    for name in await objects.heavy(weight, base_tree.names_changed_in, their_tree):
        old, our, their = (tree.get(name) for tree in trees)
        if our == old:
            changes[name] = their
        elif not (our and their) or len({item.mode == FOLDER for item in (old, our, their) if item}) > 1:
            raise Overlap
        elif our.mode == FOLDER:  # Equal ones too, which may hide a file that both deleted.
            oid = await _folders(
                objects, old.oid if old else objects.empty_tree, our.oid, their.oid, depth + 1
            )
            changes[name] = None if oid == objects.empty_tree else TreeEntry(FOLDER, oid)
        elif our != their:
            raise Overlap
    return await objects.edit(ours, changes)
