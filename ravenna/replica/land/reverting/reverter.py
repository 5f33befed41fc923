"""Make the commits of a revert, in memory, on the tip of a branch.

Each is a three-way merge, as in `git revert`: the base is the tree after the change, ours is the branch, and
theirs is the tree before the change.
"""

from contextlib import suppress

from ravenna.errors import FailedPrecondition, show
from ravenna.git.commits import Person, compose
from ravenna.git.entries import TooLarge
from ravenna.git.trees import join
from ravenna.limits import Limits
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import changed_files, check_checkout
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import MergeTrees
from ravenna.replica.land.result import REVERTED, UNCHANGED, LandingResult, Refused, short_oid
from ravenna.replica.land.reverting import messages
from ravenna.replica.land.reverting.earlier_reverts import EarlierReverts, tree_before
from ravenna.replica.land.reverting.later_versions import LaterVersions
from ravenna.replica.land.reverting.targets import PendingRevert, RevertTarget


class Reverter:
    """Works out one revert, and adds its commits and trees to the batch's objects."""

    def __init__(
        self,
        *,
        mainline: Mainline,
        objects: ObjectGraph,
        git: GitRunner,
        merge_trees: MergeTrees,
        lfs_files: LfsFiles,
        limits: Limits,
    ) -> None:
        self._mainline = mainline
        self._objects = objects
        self._git = git
        self._merge_trees = merge_trees
        self._lfs_files = lfs_files
        self._commits_max = limits.landing.reverted_commits_max

    async def revert(self, tip: bytes, pending: PendingRevert, committer: Person) -> LandingResult:
        """Revert each target on the result of the one before. Raises `Conflict` if any of them conflicts."""
        objects = self._objects
        await self._check_on_branch(tip, pending)
        earlier = self._reverts_below(tip)
        await earlier.search([target.after for target in pending.targets])
        standing = {target: await earlier.standing(target) for target in pending.targets}
        all_standing = [revert for reverts in standing.values() for revert in reverts]

        head = tip
        for target, reverts in standing.items():
            if reverts and head != tip:  # One of the new commits may have reverted the revert.
                reverts = await self._reverts_below(head).standing(target)
            if reverts and (pending.only_once or not await earlier.is_back(reverts, head, all_standing)):
                continue
            head = await self._revert_one(head, target, pending.message, committer)
        if head == tip:
            return LandingResult(UNCHANGED, tip)

        tip_tree = await objects.tree_of(tip)
        tree = await objects.tree_of(head)
        await self._lfs_files.check(tip_tree, tree, await changed_files(objects, tip_tree, tree))
        return LandingResult(REVERTED, head)

    def _reverts_below(self, commit: bytes) -> EarlierReverts:
        return EarlierReverts(commit, self._objects, self._git, self._merge_trees, self._commits_max)

    async def _check_on_branch(self, tip: bytes, pending: PendingRevert) -> None:
        """Raise unless the branch has every target. It may have been forced elsewhere since the request."""
        if not tip:
            raise FailedPrecondition("the branch does not exist, so it has nothing to revert")
        if pending.checked_tip == tip:
            return
        if pending.checked_tip and await self._objects.object_type(pending.checked_tip):
            with suppress(TooLarge):
                await self._mainline.move_to(tip, self._objects)
                if await self._mainline.has_ancestor(pending.checked_tip, self._objects):
                    return
        for target in pending.targets:
            if not await self._git.is_ancestor(target.after, tip):
                raise Refused(f"{short_oid(target.after)} is not on the branch, so it cannot be reverted")

    async def _revert_one(
        self, parent: bytes, target: RevertTarget, title: bytes, committer: Person
    ) -> bytes:
        """Return the commit that reverts one target, or else `parent` if there is nothing to take back."""
        objects = self._objects
        old_tree = await tree_before(target, objects)
        new_tree = await objects.tree_of(target.after)
        branch_tree = await objects.tree_of(parent)
        tree = await self._merge_trees(new_tree, branch_tree, old_tree)
        if tree == branch_tree:
            await self._check_is_gone(target, parent)
            return parent
        await check_checkout(objects, await changed_files(objects, branch_tree, tree))
        content = compose(tree, [parent], committer, committer, await self._message(target, title))
        return await objects.add_commit(content, tree)

    async def _check_is_gone(self, target: RevertTarget, commit: bytes) -> None:
        """Refuse if the commit has the target's lines, although a merge has found nothing to take back.

        Where any other merge would conflict, a union merge keeps the branch's lines.
        """
        objects = self._objects
        versions = FileVersions(objects, self._git)
        later = LaterVersions(target.after, commit, versions, self._git)
        attributes = TreeAttributes(objects, await objects.tree_of(commit), frozenset({b"merge"}))
        old_tree = await tree_before(target, objects)
        for change in await changed_files(objects, old_tree, await objects.tree_of(target.after)):
            path, version = await later.find(change.path)
            if version == change.before or (await attributes.of(path)).get(b"merge") != b"union":
                continue
            if await versions.has_any_added_line(change, version):
                raise Refused(
                    f"the change of {short_oid(target.after)} to '{show(join(path))}' is still there, and "
                    "its attribute `merge=union` keeps a revert from taking it out; edit the file"
                )

    async def _message(self, target: RevertTarget, title: bytes) -> bytes:
        """Word a revert's message. If `title` is empty, it quotes the subject of what is reverted."""
        objects = self._objects
        parents = await objects.parents_of(target.after)
        text = await objects.commit_text(target.after)
        if not target.is_landing or parents == (target.before,):
            title = title or messages.title_for(text.message)
            return messages.commit_message(title, target, is_merge=len(parents) > 1)

        brought = await self._git.commits_between(target.before, target.after, self._commits_max)
        # A merge in a landing may have brought the branch itself in, and that is not taken back.
        own = [oid for oid in brought if len(await objects.parents_of(oid)) < 2]
        if own:
            text = await objects.commit_text(own[0])
        return messages.landing_message(title or messages.title_for(text.message, len(own)), target, own)
