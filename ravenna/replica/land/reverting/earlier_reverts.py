"""Find out whether a branch has reverted a change already.

A merge cannot always tell. Once others have edited the lines that a revert has put back, a second revert
conflicts with them, or even applies again. So the branch's messages say where to look, and since anyone can
write a message, the files decide whether that commit is a true revert.

A revert **stands** unless it has been reverted in its turn. The change may be **back** even so, as after a
cherry-pick.
"""

from collections.abc import Sequence
from contextlib import suppress

from ravenna.git.hashes import COMMIT
from ravenna.git.trees import TreeEntry
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, changed_files
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.pending_commit import MergeTrees
from ravenna.replica.land.result import Conflict
from ravenna.replica.land.reverting.later_versions import LaterVersions
from ravenna.replica.land.reverting.messages import claimed_range
from ravenna.replica.land.reverting.targets import RevertTarget

_CLAIMS_MAX = 4  # that are tried for one target
_CHAIN_MAX = 16  # reverts of reverts. Beyond that, only the merge decides.


async def tree_before(target: RevertTarget, objects: ObjectGraph) -> bytes:
    """Return the tree to which a revert of this target goes back."""
    return await objects.tree_of(target.before) if target.before else objects.empty_tree


class EarlierReverts:
    """Searches the history of one tip for reverts."""

    def __init__(
        self, tip: bytes, objects: ObjectGraph, git: GitRunner, merge_trees: MergeTrees, commits_max: int
    ) -> None:
        self._tip = tip
        self._objects = objects
        self._git = git
        self._merge_trees = merge_trees
        self._commits_max = commits_max  # of a landing whose commits may have been reverted one by one
        self._versions = FileVersions(objects, git)
        self._claims: dict[bytes, list[bytes]] = {}  # for a commit, those that say they revert it

    async def search(self, commits: Sequence[bytes]) -> None:
        """Look for the claims on these commits, given newest first, in one run of git."""
        commits = [oid for oid in commits if oid not in self._claims]
        if not commits:
            return
        # A revert that was made in a clone may name the original of a commit that was rebased.
        commit_by_name = {oid: oid for oid in commits}
        for oid in commits:
            originals = (await self._objects.hints_of(oid)).originals
            if len(originals) == 1:
                commit_by_name.setdefault(originals[0], oid)
            self._claims[oid] = []
        for claimant in await self._git.commits_mentioning(commit_by_name, self._tip, since=commits[-1]):
            named = set((await self._objects.hints_of(claimant)).reverts)
            whole = claimed_range((await self._objects.commit_text(claimant)).message)
            if whole:
                named.add(whole.after)
            for oid in {commit_by_name[name] for name in named & commit_by_name.keys()}:
                self._claims[oid].append(claimant)

    async def standing(self, target: RevertTarget) -> list[bytes]:
        """Return the standing reverts that together take all of a target back, or else none."""
        revert = await self._standing_revert(target)
        if revert:
            return [revert]
        if not target.is_landing or not self._claims[target.after]:
            return []
        commits = await self._git.commits_between(target.before, target.after, self._commits_max + 1)
        if len(commits) > self._commits_max:
            return []
        await self.search(commits)
        reverts = []
        for oid in commits:
            parents = await self._objects.parents_of(oid)
            if len(parents) != 1:
                return []
            revert = await self._standing_revert(RevertTarget(parents[0], oid))
            if not revert:
                return []
            reverts.append(revert)
        return reverts

    async def is_back(self, reverts: Sequence[bytes], commit: bytes, siblings: Sequence[bytes]) -> bool:
        """Tell whether a later commit has again any part of what these reverts took out.

        What one of the `siblings`, the reverts of the other targets, has put back does not count. If a commit
        adds a file and the next deletes it, then the revert of the first deletes it again.
        """
        objects = self._objects
        for revert in reverts:
            [parent] = await objects.parents_of(revert)
            taken_out = await changed_files(
                objects, await objects.tree_of(revert), await objects.tree_of(parent)
            )
            later = LaterVersions(revert, commit, self._versions, self._git)
            for change in taken_out:
                _, version = await later.find(change.path)
                is_there = await self._has_part_of(change, version)
                if is_there and not await self._is_put_back_by(siblings, change, since=revert):
                    return True
        return False

    async def _is_put_back_by(self, commits: Sequence[bytes], change: ChangedFile, since: bytes) -> bool:
        """Tell whether one of these commits has made a change again, after the commit `since`."""
        for commit in commits:
            [parent] = await self._objects.parents_of(commit)
            old = await self._versions.at(parent, change.path)
            new = await self._versions.at(commit, change.path)
            if old == new or await self._has_part_of(change, old):
                continue
            if await self._has_part_of(change, new) and await self._git.is_ancestor(since, commit):
                return True
        return False

    async def _has_part_of(self, change: ChangedFile, version: TreeEntry | None) -> bool:
        """Tell whether a version that derives from the change's old side has made any of the change."""
        if version == change.before:
            return False
        if version == change.after or await self._versions.has_any_added_line(change, version):
            return True
        if not change.before:  # Someone has only used the file's name again.
            return False
        return await self._versions.undoes(ChangedFile(change.path, change.after, change.before), version)

    async def _standing_revert(self, target: RevertTarget) -> bytes | None:
        """Return the newest true revert of a target, unless that has been reverted too."""
        chain: list[bytes] = []  # Each reverts the one before it.
        while len(chain) <= _CHAIN_MAX:
            revert = await self._newest_revert(target)
            if not revert:
                return chain[0] if len(chain) % 2 else None
            chain.append(revert)
            [parent] = await self._objects.parents_of(revert)
            target = RevertTarget(parent, revert)
        return None

    async def _newest_revert(self, target: RevertTarget) -> bytes | None:
        await self.search([target.after])
        for claimant in self._claims[target.after][:_CLAIMS_MAX]:
            has_one_parent = len(await self._objects.parents_of(claimant)) == 1
            if has_one_parent and await self._is_true_claim(claimant, target):
                return claimant
        return None

    async def _is_true_claim(self, claimant: bytes, target: RevertTarget) -> bool:
        """Tell whether a commit takes the target back: by itself, or with the rest of its landing."""
        if await self._takes_back(claimant, target):
            return True
        whole = claimed_range((await self._objects.commit_text(claimant)).message)
        if not whole or not whole.is_landing or whole == target:
            return False
        for oid in (whole.before, whole.after):  # A message can name anything.
            if len(oid) != len(claimant) or await self._objects.object_type(oid) != COMMIT:
                return False
        # The landing must hold all of the target.
        if not target.before or not await self._git.is_ancestor(target.after, whole.after):
            return False
        if not await self._git.is_ancestor(whole.before, target.before):
            is_one_commit = await self._objects.parents_of(target.after) == (target.before,)
            if not is_one_commit or await self._git.is_ancestor(target.after, whole.before):
                return False
        return await self._takes_back(claimant, whole)

    async def _takes_back(self, revert: bytes, target: RevertTarget) -> bool:
        """Tell whether a commit has the files that a revert of the target on its parent would have."""
        objects = self._objects
        [parent] = await objects.parents_of(revert)
        old_tree = await tree_before(target, objects)
        new_tree = await objects.tree_of(target.after)
        revert_tree = await objects.tree_of(revert)
        savepoint = objects.savepoint()
        try:
            with suppress(Conflict):
                if await self._merge_trees(new_tree, await objects.tree_of(parent), old_tree) == revert_tree:
                    return True
        finally:
            objects.roll_back(savepoint)  # The merge is only a trial.
        # Its author may have settled a conflict by hand, or changed more in the same commit.
        for change in await changed_files(objects, old_tree, new_tree):
            if not await self._versions.undoes(change, await self._versions.at(revert, change.path)):
                return False
        return True
