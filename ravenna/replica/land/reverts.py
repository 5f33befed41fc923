"""Find out whether new work stands on a commit of its own author that `git revert` has taken back.

This is for commits that the branch has under their own ids, as after a fast-forward or an API commit. History
does not say whose work those are, so the author has to. A revert of someone else's commit is a concurrent
change like any other.
"""

from collections.abc import Collection
from typing import NamedTuple

from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile
from ravenna.replica.land.file_versions import Contents
from ravenna.replica.land.mainline import Mainline


class RevertedChange(NamedTuple):
    """A commit's change to one file, which the branch no longer has."""

    commit: bytes
    change: ChangedFile


async def own_reverted_changes(
    identity: bytes,
    bases: Collection[bytes],
    tip: bytes,
    mainline: Mainline,
    objects: ObjectGraph,
    contents: Contents,
) -> list[RevertedChange]:
    """Those that one of the bases has. Work that brings back what no base has does so on purpose."""
    if not mainline.reverted(identity, since=0):
        return []
    since = min([(await objects.commit(base)).time for base in bases], default=0)
    found = []
    for commit in mainline.reverted(identity, since):
        for change in await mainline.changes_of(commit, objects):
            if not await contents.any_shows(change, bases) or await contents.any_shows(change, [tip]):
                continue
            # Later edits can blur the signs of a revert, so it counts unless the change is back whole.
            if not await contents.holds(change, await contents.version(tip, change.path)):
                found.append(RevertedChange(commit, change))
    return found
