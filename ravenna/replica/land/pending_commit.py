"""A commit that the API has been asked for. It is made only once the tip that it goes on is known."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.commits import CommitText, Person
from ravenna.git.lfs import Pointer
from ravenna.git.trees import Path, join
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files, check_checkout
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.result import COMMITTED, REBASED, UNCHANGED, LandingResult, Refused

# A three-way merge: from the oids of the base tree, ours and theirs to the merged one. It raises `Conflict`.
MergeTrees = Callable[[bytes, bytes, bytes], Awaitable[bytes]]

_CHANGES_FIELD = b"ravenna-changes"  # only in the commit that a merge queue's entry holds


class EditedTree(NamedTuple):
    """The result of applying a commit's changes to a tree."""

    oid: bytes
    lfs_contents: Mapping[Pointer, bytes]  # of the files for which the tree has pointers
    checked_paths: Collection[Path] = ()  # where only replacements and patches have changed the content


# Makes the recorded changes of a pending commit to a tree.
ReplayChanges = Callable[[bytes, LfsObjects, ObjectGraph, bytes], Awaitable[EditedTree]]


class PendingCommit(NamedTuple):
    """All of a commit but its parent, and so its tree."""

    base: bytes  # the commit that its changes are to; if empty, whatever the branch is at
    start_point: bytes  # its parent if the branch does not exist and there is no base; may be empty
    edit: Callable[[ObjectGraph, bytes], Awaitable[EditedTree]]  # applies its changes to a tree
    author: Person
    message: bytes
    allow_empty: bool
    may_overwrite: bool  # Otherwise it may only add files, and change those of `checked_paths`.
    # If this gives anything, a merge queue makes those changes again, and does not merge the commit.
    record_changes: Callable[[], bytes] = bytes


async def make_commit(
    objects: ObjectGraph,
    tip: bytes,
    pending: PendingCommit,
    committer: Person,
    lfs_files: LfsFiles,
    merge_trees: MergeTrees | None = None,
    *,
    is_for_queue: bool = False,
) -> LandingResult:
    """Create a pending commit on top of `tip`, which is empty if the branch does not exist.

    A commit with a base needs `merge_trees`. Only its own changes go in, whether or not the base is on the
    branch. The new objects are added to `objects`, and only the content of LFS files is stored.
    With `is_for_queue` the commit keeps its recorded changes, for `recorded_changes_of`.
    """
    parent = tip or pending.base or pending.start_point
    base_tree = await _tree_or_empty(objects, pending.base or parent)
    parent_tree = await _tree_or_empty(objects, parent)
    edited_tree, lfs_contents, checked_paths = await pending.edit(objects, base_tree)
    new_tree = await merge_trees(base_tree, parent_tree, edited_tree) if merge_trees else edited_tree

    changes = await changed_files(objects, parent_tree, new_tree)
    if tip and not pending.may_overwrite:
        _refuse_overwriting([change for change in changes if change.path not in checked_paths])
    await check_checkout(objects, changes)
    await lfs_files.store(lfs_contents, new_tree)
    await lfs_files.check(parent_tree, new_tree, changes)

    # `allow_empty` is for a commit that is empty in itself, not for one whose changes the branch has already.
    is_meant_to_be_empty = pending.allow_empty and edited_tree == base_tree
    if new_tree != parent_tree or is_meant_to_be_empty:
        parents = [parent] if parent else []
        fields = [(b"author", pending.author.encode())]
        recorded_changes = pending.record_changes() if is_for_queue else b""
        if recorded_changes:
            fields.append((_CHANGES_FIELD, b64encode(recorded_changes)))
        content = CommitText(fields, pending.message).encode_onto(new_tree, parents, committer)
        outcome = COMMITTED if pending.base in (b"", parent) else REBASED
        return LandingResult(outcome, await objects.add_commit(content, new_tree))
    if not parent:
        raise InvalidArgument("the first commit of a repository needs a file, or `allow_empty`")
    # No commit is made. A branch that does not exist is created even so, at the parent.
    return LandingResult(UNCHANGED if tip else COMMITTED, parent)


def recorded_changes_of(commit: CommitText) -> bytes:
    """Return the changes that `make_commit` has kept in a commit for a merge queue, if any."""
    return b64decode(commit.field(_CHANGES_FIELD))


async def _tree_or_empty(objects: ObjectGraph, commit: bytes) -> bytes:
    return await objects.tree_of(commit) if commit else objects.empty_tree


def _refuse_overwriting(changes: list[ChangedFile]) -> None:
    """Raise `Refused` if any change is to an existing file.

    With no base, nothing shows whether the caller has seen what others have landed in that file.
    """
    existing = [change.path for change in changes if change.before]
    if existing:
        raise Refused(
            f"'{show(join(min(existing)))}' exists on the branch, and a landing with no base may only add "
            "files, replace text and apply patches; send the commit that you read it from as `expected` "
            "(with the command, --expect)"
        )
