"""Work out where one landing takes the branch. Nothing here is stored."""

from contextlib import suppress

from ravenna.errors import FailedPrecondition, InvalidArgument
from ravenna.git.commits import CommitText, Person, compose
from ravenna.git.content import Commit
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, describe
from ravenna.git.trees import join
from ravenna.limits import Limits
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import as_file, changed_files, check_checkout
from ravenna.replica.land.audit import Audit
from ravenna.replica.land.file_versions import Contents
from ravenna.replica.land.git_runner import GitMerger
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.result import FAST_FORWARD, MERGED, REBASED, UNCHANGED, Conflict, LandingResult
from ravenna.replica.land.reverts import own_reverted_changes
from ravenna.replica.land.series import FalseClaim, Series, SeriesFinder
from ravenna.replica.land.tree_merge import Overlap, combine

_SUBJECT_BYTES_MAX = 200


class Rebaser:
    """For one landing. Its two ways in raise `Conflict` or `Refused`."""

    def __init__(self, mainline: Mainline, objects: ObjectGraph, native: GitMerger, limits: Limits) -> None:
        self._mainline = mainline
        self._objects = objects
        self._native = native
        self._limits = limits

    async def make(self, tip: bytes, draft: PendingCommit, committer: Person) -> LandingResult:
        if tip and draft.base not in (b"", tip):
            await self._check_base(tip, draft)
        return await make_commit(self._objects, tip, draft, committer, self._merge_trees)

    async def _check_base(self, tip: bytes, draft: PendingCommit) -> None:
        """A change made on its author's reverted work is a conflict, so that the caller reads again."""
        objects = self._objects
        mainline = self._mainline
        with suppress(TooLarge):
            await mainline.move_to(tip, objects)
            await mainline.look_back_to(draft.base, objects, self._limits.landing.series_commits_max)
        contents = Contents(objects, self._native)
        reverted = await own_reverted_changes(
            draft.author.identity, [draft.base], tip, mainline, objects, contents
        )
        if reverted:
            paths = sorted({join(change.path) for _, change in reverted})
            raise Conflict(paths[: self._limits.landing.conflicts_max])

    async def place(self, tip: bytes, head: bytes, committer: Person) -> LandingResult:
        objects = self._objects
        if not (kind := await objects.kind(head)):
            raise InvalidArgument(f"missing necessary objects: {head.hex()}")
        if kind != COMMIT:
            raise InvalidArgument(f"only a commit can land, and not {describe(kind, head)}")
        if not tip:
            return await self._fast_forward(objects.empty_tree, head)

        finder = SeriesFinder(tip, head, self._mainline, objects, self._native, self._limits)
        audit = Audit(
            tip, head, finder, self._mainline, objects, self._native, self._merge_trees, self._limits
        )
        series = await _audited_series(finder, audit)
        if not series.commits:
            return LandingResult(UNCHANGED, tip)
        if tip in series.bases:
            return await self._fast_forward(await self._tree_of(tip), head)
        if not series.bases:
            raise FailedPrecondition("the commits have no history in common with the branch")
        result = await self._rebase_or_merge(tip, head, series, committer)
        await audit.check_amends(series, changes_nothing=result.outcome == UNCHANGED)
        return result

    async def _fast_forward(self, old_tree: bytes, head: bytes) -> LandingResult:
        with suppress(TooLarge):  # The server makes no tree here, so it takes what a push would.
            await self._check_checkout(old_tree, await self._tree_of(head))
        return LandingResult(FAST_FORWARD, head)

    async def _rebase_or_merge(
        self, tip: bytes, head: bytes, series: Series, committer: Person
    ) -> LandingResult:
        commits = series.commits
        texts = {oid: await self._objects.text(oid) for oid in commits}
        if any(len(commits[oid].parents) != 1 or text.is_signed for oid, text in texts.items()):
            return await self._merge(tip, head, series.bases, texts[head], committer)
        try:
            new = await self._rebase(tip, head, commits, texts, committer)
        except Conflict:
            if await self._is_there(tip, head, commits):  # as one commit, say
                return LandingResult(UNCHANGED, tip)
            raise
        return LandingResult(UNCHANGED if new == tip else REBASED, new)

    async def _rebase(
        self,
        tip: bytes,
        head: bytes,
        series: dict[bytes, Commit],
        texts: dict[bytes, CommitText],
        committer: Person,
    ) -> bytes:
        order, trees, ours = [head], dict[bytes, bytes](), await self._tree_of(tip)
        while (parent := series[order[-1]].parents[0]) in series:
            order.append(parent)
        for oid in reversed(order):
            before, after = await self._tree_of(series[oid].parents[0]), series[oid].tree
            tree = await self._combined(before, ours, after)
            if tree:  # Then each new file is the commit's own, at the same path.
                await check_checkout(self._objects, await self._mainline.changes_of(oid, self._objects))
            else:
                tree = await self._native.merge_trees(before, ours, after)
                await self._check_checkout(ours, tree)
            if tree != ours or before == after:  # One that was meant to be empty is kept.
                trees[oid] = ours = tree
        for count, (oid, tree) in enumerate(trees.items(), 1):
            text = texts[oid].landing(head if count == len(trees) else oid)
            tip = await self._objects.add_commit(text.placed(tree, [tip], committer), tree)
        return tip

    async def _is_there(self, tip: bytes, head: bytes, series: dict[bytes, Commit]) -> bool:
        """Whether every file that any of the commits touches is on the branch as the last one has it."""
        objects = self._objects
        tip_tree = await self._tree_of(tip)
        head_tree = await self._tree_of(head)
        with suppress(TooLarge):
            for oid in series:
                for change in await self._mainline.changes_of(oid, objects):
                    theirs = await objects.find(tip_tree, change.path)
                    if as_file(theirs) != as_file(await objects.find(head_tree, change.path)):
                        return False
            return True
        return False

    async def _check_checkout(self, old_tree: bytes, new_tree: bytes) -> None:
        await check_checkout(self._objects, await changed_files(self._objects, old_tree, new_tree))

    async def _merge(
        self, tip: bytes, head: bytes, bases: set[bytes], text: CommitText, committer: Person
    ) -> LandingResult:
        if len(bases) == 1:
            tree = await self._merge_trees(*[await self._tree_of(oid) for oid in (*bases, tip, head)])
        else:
            tree = await self._native.merge_commits(tip, sorted(bases), head)
        if tree == await self._tree_of(tip):
            return LandingResult(UNCHANGED, tip)
        await self._check_checkout(await self._tree_of(tip), tree)
        subject = text.message.partition(b"\n")[0][:_SUBJECT_BYTES_MAX].decode(errors="ignore")
        message = f"Merge {head.hex()[:12]}: {subject}\n".replace("\0", "").encode()
        return LandingResult(
            MERGED,
            await self._objects.add_commit(compose(tree, [tip, head], committer, committer, message), tree),
        )

    async def _merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        return await self._combined(base, ours, theirs) or await self._native.merge_trees(base, ours, theirs)

    async def _combined(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """The merged tree, unless that takes git."""
        objects = self._objects
        counts = len(objects.made), len(objects.pushed)
        try:
            return await combine(objects, base, ours, theirs)
        except (Overlap, TooLarge):
            objects.keep_first(*counts)
            return None

    async def _tree_of(self, commit: bytes) -> bytes:
        return (await self._objects.commit(commit)).tree


async def _audited_series(finder: SeriesFinder, audit: Audit) -> Series:
    distrusted: set[bytes] = set()
    while True:  # Each round distrusts more commits, and a series has a bounded number.
        try:
            series = await finder.find(distrusted)
            await audit.check_skipped(series)
        except FalseClaim as claim:
            distrusted.update(claim.originals)
        else:
            return series
