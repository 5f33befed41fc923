"""Work out where one landing takes the branch. Nothing here is stored.

First the landing's new commits are found (`series.py`), and what lies below them is audited (`audit.py`).
Then the first of these that applies gives the result:

1. No commit is new: nothing lands.
2. They descend from the tip: a fast-forward.
3. They include a merge or a signed commit: a merge, so that they keep their oids.
4. Otherwise a rebase, commit by commit. If any of them conflicts, none lands. One that the branch has
   taken as a cherry-pick is left out (`picks.py`).

A squash takes the place of the last three: the merged tree becomes one commit on the tip (`squash.py`).

A sync asks to keep ids. Its landing is only ever a fast-forward or a merge, as `git merge` would make it.

In every case the new tip descends from the old one, so a landing works on a protected branch. Trees are
merged in process if the two sides changed separate paths (`tree_merge.py`), and otherwise by C git.
"""

from contextlib import suppress

from ravenna.errors import FailedPrecondition, InvalidArgument
from ravenna.git.commits import CommitText, Person, compose, subject_of
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, describe
from ravenna.git.links import Commit
from ravenna.git.trees import join
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file, changed_files, check_checkout
from ravenna.replica.land.audit import Audit
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.picks import PickFinder
from ravenna.replica.land.result import (
    FAST_FORWARD,
    MERGED,
    ON_REVERTED_WORK,
    REBASED,
    SQUASHED,
    UNCHANGED,
    Conflict,
    ConflictingFile,
    LandingResult,
    short_oid,
)
from ravenna.replica.land.reverting.reverter import Reverter
from ravenna.replica.land.reverting.targets import PendingRevert
from ravenna.replica.land.reverts import own_reverted_changes
from ravenna.replica.land.series import FalseClaim, Series, SeriesFinder
from ravenna.replica.land.squash import parents_first, squashed_text
from ravenna.replica.land.tree_merge import NeedsGit, merge_trees_in_process

_SUBJECT_BYTES_MAX = 200  # of the head's subject, as the message of a merge quotes it
_UNRELATED = "the commits have no history in common with the branch"


class Rebaser:
    """Works out one landing, and adds the commits and trees that it needs to the batch's objects.

    The public methods raise `Conflict` or `Refused`. Their `tip` is empty if the branch does not exist.
    """

    def __init__(
        self, mainline: Mainline, objects: ObjectGraph, git: GitRunner, lfs_files: LfsFiles, limits: Limits
    ) -> None:
        self._mainline = mainline
        self._objects = objects
        self._git = git
        self._lfs_files = lfs_files
        self._limits = limits
        self._changes: list[ChangedFile] = []  # all that the landing has made to the branch so far
        self._picked: dict[bytes, bytes] = {}  # for each commit that is left out, its cherry-pick

    async def land_commits(
        self, tip: bytes, head: bytes, committer: Person, squash_message: bytes | None = None
    ) -> LandingResult:
        """Land a commit that was pushed or is stored, with all of its history that the branch lacks.

        With a `squash_message` they land as one commit. If that is empty, their own messages are joined.
        """
        objects = self._objects
        await self._check_is_commit(head)
        if not tip and squash_message is not None:
            raise FailedPrecondition("the branch has no commit to squash onto; land without squashing")
        if not tip:
            return await self._fast_forward(objects.empty_tree, head)

        finder = SeriesFinder(
            tip=tip, head=head, mainline=self._mainline, objects=objects, git=self._git, limits=self._limits
        )
        picks = PickFinder(tip, self._mainline, objects, self._git, self._limits)
        audit = Audit(
            tip=tip,
            head=head,
            finder=finder,
            picks=picks,
            mainline=self._mainline,
            objects=objects,
            git=self._git,
            merge_trees=self._merge_trees,
            limits=self._limits,
        )
        series = await _find_audited_series(finder, audit)
        if not series.commits:
            return LandingResult(UNCHANGED, tip)
        if tip in series.bases and squash_message is None:
            return await self._fast_forward(await objects.tree_of(tip), head)
        if not series.bases:
            raise FailedPrecondition(_UNRELATED)
        if squash_message is None:
            result = await self._rebase_or_merge(tip, head, series, picks, committer)
        else:
            result = await self._squash(tip, head, series, committer, squash_message)
        if tip not in series.bases:
            await audit.check_amends(series, changes_nothing=result.outcome == UNCHANGED)
        await audit.check_still_there(list(self._picked))
        await self._lfs_files.check(
            await objects.tree_of(tip), await objects.tree_of(result.commit), self._changes
        )
        return result._replace(picked=list(self._picked.items()))

    async def land_keeping_ids(self, tip: bytes, head: bytes, committer: Person) -> LandingResult:
        """Make a commit an ancestor of the branch, even if that takes a merge which changes no file.

        Another server that has the commit can then be fast-forwarded to the branch.
        """
        objects = self._objects
        await self._check_is_commit(head)
        if not tip:
            return await self._fast_forward(objects.empty_tree, head)
        bases = await self._git.merge_bases(tip, head)
        if not bases:
            raise FailedPrecondition(_UNRELATED)
        if head in bases:
            return LandingResult(UNCHANGED, tip)
        tip_tree = await objects.tree_of(tip)
        if tip in bases:
            return await self._fast_forward(tip_tree, head)
        merged_tree = await self._merged_tree(tip, head, bases)
        result = await self._commit_merge(tip, head, merged_tree, await objects.commit_text(head), committer)
        await self._lfs_files.check(tip_tree, merged_tree, self._changes)
        return result

    async def land_pending_commit(
        self, tip: bytes, pending: PendingCommit, committer: Person
    ) -> LandingResult:
        """Make a commit that the API was asked for, on top of the tip."""
        if tip and pending.base not in (b"", tip):
            await self._check_base_not_reverted(tip, pending)
        return await make_commit(self._objects, tip, pending, committer, self._lfs_files, self._merge_trees)

    async def land_revert(self, tip: bytes, pending: PendingRevert, committer: Person) -> LandingResult:
        """Make the commits that undo some of the branch's changes, on top of the tip."""
        reverter = Reverter(
            mainline=self._mainline,
            objects=self._objects,
            git=self._git,
            merge_trees=self._merge_trees,
            lfs_files=self._lfs_files,
            limits=self._limits,
        )
        return await reverter.revert(tip, pending, committer)

    async def _check_is_commit(self, head: bytes) -> None:
        object_type = await self._objects.object_type(head)
        if not object_type:
            raise InvalidArgument(f"missing necessary objects: {head.hex()}")
        if object_type != COMMIT:
            raise InvalidArgument(f"only a commit can land, and not {describe(object_type, head)}")

    async def _check_base_not_reverted(self, tip: bytes, pending: PendingCommit) -> None:
        """Raise `Conflict` for a change made on its author's reverted work, so that the caller reads anew."""
        objects = self._objects
        mainline = self._mainline
        with suppress(TooLarge):  # Then only the reverts that have been seen so far count.
            await mainline.move_to(tip, objects)
            await mainline.look_back_to(pending.base, objects, self._limits.landing.series_commits_max)
        reverted = await own_reverted_changes(
            pending.author.identity,
            bases=[pending.base],
            tip=tip,
            mainline=mainline,
            objects=objects,
            versions=FileVersions(objects, self._git),
        )
        if reverted:
            paths = sorted({join(change.path) for _, change in reverted})
            raise Conflict.of([ConflictingFile(path, ON_REVERTED_WORK) for path in paths])

    async def _fast_forward(self, old_tree: bytes, head: bytes) -> LandingResult:
        try:
            new_tree = await self._objects.tree_of(head)
            await self._check_checkout(old_tree, new_tree)
            await self._lfs_files.check(old_tree, new_tree, self._changes)
        except TooLarge:
            # The server makes no tree here, so it takes what a push would. But what has gone unchecked could
            # hold an accepted `.git`.
            if self._objects.accepts_flaws:
                raise
        return LandingResult(FAST_FORWARD, head)

    async def _rebase_or_merge(
        self, tip: bytes, head: bytes, series: Series, picks: PickFinder, committer: Person
    ) -> LandingResult:
        commits = series.commits
        texts = {oid: await self._objects.commit_text(oid) for oid in commits}
        must_keep_oids = any(len(commits[oid].parents) != 1 or texts[oid].is_signed for oid in commits)
        if must_keep_oids:
            return await self._merge(tip, head, series.bases, texts[head], committer)
        try:
            new_trees = await self._rebase_trees(tip, head, series, picks)
        except Conflict:
            # The branch may have the end result even so, for example as one squashed commit.
            if await self._branch_has_end_result(tip, head, series):
                return LandingResult(UNCHANGED, tip)
            raise
        if not new_trees:
            return LandingResult(UNCHANGED, tip)
        return LandingResult(REBASED, await self._create_copies(tip, head, new_trees, texts, committer))

    async def _squash(
        self, tip: bytes, head: bytes, series: Series, committer: Person, message: bytes
    ) -> LandingResult:
        """Create one commit with the tree that a merge would have, as `git merge --squash` does."""
        objects = self._objects
        tip_tree = await objects.tree_of(tip)
        if tip in series.bases:
            tree = await objects.tree_of(head)
        else:
            tree = await self._merged_tree(tip, head, series.bases)
        if tree == tip_tree:
            return LandingResult(UNCHANGED, tip)
        await self._check_checkout(tip_tree, tree)
        originals = {oid: await objects.commit_text(oid) for oid in parents_first(head, series.commits)}
        content = squashed_text(originals, message).encode_onto(tree, [tip], committer)
        return LandingResult(SQUASHED, await objects.add_commit(content, tree))

    async def _rebase_trees(
        self, tip: bytes, head: bytes, series: Series, picks: PickFinder
    ) -> dict[bytes, bytes]:
        """Apply each commit in turn to the tip's tree, and return the new tree of each, oldest first.

        A commit whose change the branch has already is left out. Raises `Conflict`.
        """
        objects = self._objects
        new_trees: dict[bytes, bytes] = {}
        branch_tree = await objects.tree_of(tip)
        for oid in _oldest_first(head, series.commits):
            commit = series.commits[oid]
            parent_tree = await objects.tree_of(commit.parents[0])
            savepoint = objects.savepoint()
            merged_tree = await self._merge_in_process(parent_tree, branch_tree, commit.tree)
            if merged_tree != branch_tree and await self._is_picked(oid, series, picks, not merged_tree):
                objects.roll_back(savepoint)
                continue
            if merged_tree:  # Then each new file is the commit's own, at the same path.
                await self._add_changes(await self._mainline.changes_of(oid, objects))
            else:
                merged_tree = await self._git.merge_trees(parent_tree, branch_tree, commit.tree)
                await self._check_checkout(branch_tree, merged_tree)
            is_meant_to_be_empty = commit.tree == parent_tree
            if merged_tree != branch_tree or is_meant_to_be_empty:
                new_trees[oid] = merged_tree
                branch_tree = merged_tree
        return new_trees

    async def _is_picked(self, original: bytes, series: Series, picks: PickFinder, overlaps: bool) -> bool:
        """Tell whether the branch has a cherry-pick of a commit, and note it if so.

        Unless the branch `overlaps` the commit's files, a cherry-pick must have been reverted whole. That is
        so rare that it is not worth a search.
        """
        if overlaps:
            [base] = series.bases
            candidates = await picks.by_content(original, base)
        else:
            candidates = await picks.by_authorship(original)
        if not candidates:
            return False
        # An agent may make a change, take it back and make it again. So each commit of the branch stands for
        # one original only, and a copy of the agent's earlier work stands for that.
        candidates = [commit for commit in candidates if commit not in self._picked.values()]
        if series.earlier_work:
            candidates = [commit for commit in candidates if not await self._is_own_copy(commit, original)]
        pick = await picks.confirmed(original, candidates)
        if pick:
            self._picked[original] = pick
        return pick is not None

    async def _is_own_copy(self, commit: bytes, original: bytes) -> bool:
        """Tell whether a commit of the branch is a rebased copy of one by the original's author."""
        hints = await self._objects.hints_of(commit)
        author = (await self._objects.hints_of(original)).identity
        return bool(hints.landed_from) and hints.identity == author

    async def _create_copies(
        self,
        tip: bytes,
        head: bytes,
        new_trees: dict[bytes, bytes],
        texts: dict[bytes, CommitText],
        committer: Person,
    ) -> bytes:
        """Create a chain of copies on the tip, one for each original in `new_trees`, and return the last."""
        last_original = next(reversed(new_trees))
        for original, tree in new_trees.items():
            # The last copy claims the head even if that was left out, so a later landing skips all of them.
            landed_from = head if original == last_original else original
            content = texts[original].with_landed_from(landed_from).encode_onto(tree, [tip], committer)
            tip = await self._objects.add_commit(content, tree)
        return tip

    async def _branch_has_end_result(self, tip: bytes, head: bytes, series: Series) -> bool:
        """Tell whether every file that any of the commits touches is on the branch as the head has it."""
        objects = self._objects
        tip_tree = await objects.tree_of(tip)
        head_tree = await objects.tree_of(head)
        any_is_deleted = False
        try:
            for oid in series.commits:
                for change in await self._mainline.changes_of(oid, objects):
                    on_branch = await objects.find(tip_tree, change.path)
                    in_landing = await objects.find(head_tree, change.path)
                    if as_file(on_branch) != as_file(in_landing):
                        return False
                    any_is_deleted |= not as_file(in_landing)
            # A file that the commits delete may have left its path on the branch by a rename, and live on.
            if any_is_deleted:
                return await self._merged_tree(tip, head, series.bases) == tip_tree
        except (TooLarge, Conflict):
            return False
        return True

    async def _merge(
        self, tip: bytes, head: bytes, bases: set[bytes], head_text: CommitText, committer: Person
    ) -> LandingResult:
        """Create a merge commit of the tip and the head, unless it would change nothing."""
        merged_tree = await self._merged_tree(tip, head, bases)
        if merged_tree == await self._objects.tree_of(tip):
            return LandingResult(UNCHANGED, tip)
        return await self._commit_merge(tip, head, merged_tree, head_text, committer)

    async def _merged_tree(self, tip: bytes, head: bytes, bases: set[bytes]) -> bytes:
        objects = self._objects
        if len(bases) == 1:
            [base] = bases
            return await self._merge_trees(
                base=await objects.tree_of(base),
                ours=await objects.tree_of(tip),
                theirs=await objects.tree_of(head),
            )
        return await self._git.merge_commits(tip, sorted(bases), head)

    async def _commit_merge(
        self, tip: bytes, head: bytes, merged_tree: bytes, head_text: CommitText, committer: Person
    ) -> LandingResult:
        objects = self._objects
        await self._check_checkout(await objects.tree_of(tip), merged_tree)
        content = compose(merged_tree, [tip, head], committer, committer, _merge_message(head, head_text))
        return LandingResult(MERGED, await objects.add_commit(content, merged_tree))

    async def _merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        """Merge two trees on a base, in process if possible and else with git. Raises `Conflict`."""
        merged = await self._merge_in_process(base, ours, theirs)
        if merged:
            return merged
        return await self._git.merge_trees(base, ours, theirs)

    async def _merge_in_process(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """Return the merged tree, or None if the merge takes git."""
        savepoint = self._objects.savepoint()
        try:
            return await merge_trees_in_process(self._objects, base, ours, theirs)
        except (NeedsGit, TooLarge):
            self._objects.roll_back(savepoint)  # Some subtrees may have been merged by then.
            return None

    async def _check_checkout(self, old_tree: bytes, new_tree: bytes) -> None:
        await self._add_changes(await changed_files(self._objects, old_tree, new_tree))

    async def _add_changes(self, changes: list[ChangedFile]) -> None:
        """Note changes that the landing makes. Raises if git could not check them out."""
        await check_checkout(self._objects, changes)
        self._changes += changes


async def _find_audited_series(finder: SeriesFinder, audit: Audit) -> Series:
    """Find the commits that are to land. Those whose copies the audit finds to be false are among them."""
    distrusted: set[bytes] = set()
    while True:  # Each round distrusts more commits, and a series has a bounded number.
        try:
            series = await finder.find(distrusted)
            await audit.check_skipped(series)
        except FalseClaim as claim:
            distrusted.update(claim.originals)
        else:
            return series


def _oldest_first(head: bytes, commits: dict[bytes, Commit]) -> list[bytes]:
    """Order a chain of commits that have one parent each, and that ends at the head."""
    chain = []
    oid = head
    while oid in commits:
        chain.append(oid)
        oid = commits[oid].parents[0]
    return chain[::-1]


def _merge_message(head: bytes, head_text: CommitText) -> bytes:
    """Word the message of a merge. It is valid UTF-8 with no NUL, whatever the head's subject is."""
    subject = (
        subject_of(head_text.message[: 4 * _SUBJECT_BYTES_MAX])[:_SUBJECT_BYTES_MAX]
        .decode(errors="ignore")
        .replace("\0", "")
    )
    return f"Merge {short_oid(head)}: {subject}\n".encode()
