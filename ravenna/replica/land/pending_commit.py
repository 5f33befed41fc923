"""A commit that the API has been asked for. It is made only once the tip that it goes on is known."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.commits import Person, compose
from ravenna.git.trees import join
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files, check_checkout
from ravenna.replica.land.result import COMMITTED, REBASED, UNCHANGED, LandingResult, Refused

MergeTrees = Callable[[bytes, bytes, bytes], Awaitable[bytes]]


class PendingCommit(NamedTuple):
    base: bytes  # the commit that its changes are to; if empty, whatever the branch is at
    start: bytes  # for a branch that does not exist
    edit: Callable[[ObjectGraph, bytes], Awaitable[bytes]]  # from a tree to the new one
    author: Person
    message: bytes
    allow_empty: bool
    may_overwrite: bool  # Otherwise it may only add files.


async def make_commit(
    objects: ObjectGraph, tip: bytes, draft: PendingCommit, committer: Person, merge: MergeTrees | None = None
) -> LandingResult:
    """`merge` is for a draft with a base. Only its own changes go in, whether or not that is on the
    branch."""
    parent = tip or draft.base or draft.start
    before, ours = [
        (await objects.commit(oid)).tree if oid else objects.empty_tree
        for oid in (draft.base or parent, parent)
    ]
    after = await draft.edit(objects, before)
    tree = await merge(before, ours, after) if merge else after
    changes = await changed_files(objects, ours, tree)
    if tip and not draft.may_overwrite:
        _refuse_overwriting(changes)
    await check_checkout(objects, changes)
    if tree != ours or (draft.allow_empty and before == after):
        data = compose(tree, [parent] if parent else [], draft.author, committer, draft.message)
        return LandingResult(
            COMMITTED if draft.base in (b"", parent) else REBASED, await objects.add_commit(data, tree)
        )
    if not parent:
        raise InvalidArgument("the first commit of a repository needs a file, or `allow_empty`")
    return LandingResult(UNCHANGED if tip else COMMITTED, parent)


def _refuse_overwriting(changes: list[ChangedFile]) -> None:
    """With no base, nothing shows whether the caller has seen what others have landed in a file."""
    if existing := [change.path for change in changes if change.before]:
        raise Refused(
            f"'{show(join(min(existing)))}' exists on the branch, and a landing with no base may only add "
            "files; send the commit that you read it from as `expected` (with the command, --expect)"
        )
