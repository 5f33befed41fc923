"""Find out whether new work stands on a commit of its own author that `git revert` has undone.

This is for commits that the branch has under their own oids, as after a fast-forward or an API commit.
History does not say whose work those are, so the author has to. A revert of someone else's commit is a
concurrent change like any other.
"""

from collections.abc import Collection
from typing import NamedTuple

from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.mainline import Mainline


class RevertedChange(NamedTuple):
    """A commit's change to one file, which the branch no longer has."""

    commit: bytes
    change: ChangedFile


async def own_reverted_changes(
    author: bytes,
    *,
    bases: Collection[bytes],
    tip: bytes,
    mainline: Mainline,
    objects: ObjectGraph,
    versions: FileVersions,
) -> list[RevertedChange]:
    """Return the changes of this author that one of the bases still has, and that the branch has reverted.

    The bases are the commits on which the new work was made. Work that brings back what no base has does so
    on purpose, so that does not count.
    """
    if not mainline.reverted_commits(author, since_time=0):  # The usual case, which needs no read.
        return []
    base_times = [(await objects.commit(base)).time for base in bases]
    reverted = []
    for commit in mainline.reverted_commits(author, since_time=min(base_times, default=0)):
        for change in await mainline.changes_of(commit, objects):
            if not await versions.any_shows(change, bases):
                continue
            if await versions.any_shows(change, [tip]):
                continue
            # Later edits can blur the signs of a revert, so it counts unless the change is back whole.
            on_branch = await versions.at(tip, change.path)
            if not await versions.holds(change, on_branch):
                reverted.append(RevertedChange(commit, change))
    return reverted
