"""A commit that the API has been asked for. It is made only once the tip that it goes on is known."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.git.commits import Person, compose
from ravenna.replica.landing.result import COMMITTED, REBASED, UNCHANGED, Result
from ravenna.replica.objects import Objects

MergeTrees = Callable[[bytes, bytes, bytes], Awaitable[bytes]]


class Draft(NamedTuple):
    base: bytes  # the commit that its changes are to; if empty, whatever the branch is at
    start: bytes  # for a branch that does not exist
    edit: Callable[[Objects, bytes], Awaitable[bytes]]  # from a tree to the new one
    author: Person
    message: bytes
    allow_empty: bool


async def make_commit(
    objects: Objects, tip: bytes, draft: Draft, committer: Person, merge: MergeTrees | None = None
) -> Result:
    """`merge` is for a draft with a base. Only its own changes go in, whether or not that is on the
    branch."""
    parent = tip or draft.base or draft.start
    before, ours = [
        (await objects.commit(oid)).tree if oid else objects.empty_tree
        for oid in (draft.base or parent, parent)
    ]
    after = await draft.edit(objects, before)
    tree = await merge(before, ours, after) if merge else after
    if tree != ours or (draft.allow_empty and before == after):
        data = compose(tree, [parent] if parent else [], draft.author, committer, draft.message)
        return Result(
            COMMITTED if draft.base in (b"", parent) else REBASED, await objects.add_commit(data, tree)
        )
    if not parent:
        raise InvalidArgument("the first commit of a repository needs a file, or `allow_empty`")
    return Result(UNCHANGED if tip else COMMITTED, parent)
