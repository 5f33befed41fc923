"""A three-way merge of trees, in process, for changes to separate paths.

Most landings touch other files than the branch has touched since, and a run of git costs far more than such
a merge. So this takes each entry from the side that changed it, and gives up wherever both sides did.

Where it gives a result, that is the result of `git merge-tree`, although this knows nothing of renames. Git
looks for a rename only from a path that one side deleted, and that matters only if the other side changed or
deleted the same path; or from a directory that one side removed, if the other side changed anything in it.
Both are changes to one path by both sides, which are left to git.
"""

from ravenna.git.trees import DIRECTORY, TreeEntry
from ravenna.replica.graph.objects import TREE_ENTRY_WEIGHT_BYTES, ObjectGraph

_DEPTH_MAX = 128  # The merge recurses, so deeper trees are left to git.


class NeedsGit(Exception):
    """The trees cannot be merged in process, mostly because both sides changed a path. Only git can tell."""


async def merge_trees_in_process(objects: ObjectGraph, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Merge two trees on a base tree, and return the oid of the result. Raises `NeedsGit`.

    New trees are added to `objects`, and some may be left there if it raises.
    """
    if ours == theirs:
        return ours
    return await _merge_directory(objects, base, ours, theirs, depth=0)


async def _merge_directory(
    objects: ObjectGraph, base: bytes, ours: bytes, theirs: bytes, depth: int
) -> bytes:
    """Apply to our tree the changes that theirs makes to the base."""
    if ours == base:
        return theirs
    if theirs == base:
        return ours
    base_tree = await objects.tree(base)
    our_tree = await objects.tree(ours)
    their_tree = await objects.tree(theirs)
    # Git would normalize a mode that is spelled in an old way, so such a tree is left to it.
    if (
        depth > _DEPTH_MAX
        or base_tree.has_noncanonical_modes
        or our_tree.has_noncanonical_modes
        or their_tree.has_noncanonical_modes
    ):
        raise NeedsGit

    changes: dict[bytes, TreeEntry | None] = {}
    weight_bytes = TREE_ENTRY_WEIGHT_BYTES * (len(base_tree) + len(their_tree))
    for name in await objects.compute(weight_bytes, base_tree.names_changed_in, their_tree):
        base_entry = base_tree.get(name)
        our_entry = our_tree.get(name)
        their_entry = their_tree.get(name)
        if our_entry == base_entry:  # Only they changed it.
            changes[name] = their_entry
        elif (
            not our_entry
            or not their_entry
            or _mixes_files_and_directories(base_entry, our_entry, their_entry)
        ):  # A deletion may be half of a rename.
            raise NeedsGit
        elif our_entry.mode == DIRECTORY:
            # Even equal directories are entered, since they may hide a file that both sides deleted.
            base_subtree = objects.subtree_or_empty(base_entry)
            merged = await _merge_directory(objects, base_subtree, our_entry.oid, their_entry.oid, depth + 1)
            changes[name] = None if merged == objects.empty_tree else TreeEntry(DIRECTORY, merged)
        elif our_entry != their_entry:
            raise NeedsGit
    return await objects.edit_tree(ours, changes)


def _mixes_files_and_directories(*entries: TreeEntry | None) -> bool:
    is_directory = [entry.mode == DIRECTORY for entry in entries if entry]
    return any(is_directory) and not all(is_directory)
