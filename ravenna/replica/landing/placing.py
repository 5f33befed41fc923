"""Work out where one landing takes the branch. Nothing here is stored."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded
from ravenna.git.commits import Person, Text, compose
from ravenna.git.content import Commit
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, describe
from ravenna.limits import Limits
from ravenna.replica.landing.combine import Overlap, combine
from ravenna.replica.landing.drafts import Draft, make_commit
from ravenna.replica.landing.mainline import Mainline
from ravenna.replica.landing.native import Native
from ravenna.replica.landing.result import (
    FAST_FORWARD,
    MERGED,
    REBASED,
    UNCHANGED,
    Conflict,
    Result,
)
from ravenna.replica.objects import Objects

_SUBJECT_BYTES_MAX = 200


class Placing:
    """For one landing. Its two ways in raise `Conflict`."""

    def __init__(self, mainline: Mainline, objects: Objects, native: Native, limits: Limits) -> None:
        self._mainline = mainline
        self._objects = objects
        self._native = native
        self._limits = limits

    async def make(self, tip: bytes, draft: Draft, committer: Person) -> Result:
        return await make_commit(self._objects, tip, draft, committer, self._merge_trees)

    async def place(self, tip: bytes, head: bytes, committer: Person) -> Result:
        objects = self._objects
        if not (kind := await objects.kind(head)):
            raise InvalidArgument(f"missing necessary objects: {head.hex()}")
        if kind != COMMIT:
            raise InvalidArgument(f"only a commit can land, and not {describe(kind, head)}")
        if not tip:
            return Result(FAST_FORWARD, head)
        if not (series := await self._series(tip, head)):
            return Result(UNCHANGED, tip)
        if tip in (bases := _bases(series)):
            return Result(FAST_FORWARD, head)
        if not bases:
            raise FailedPrecondition("the commits have no history in common with the branch")
        texts = {oid: await objects.text(oid) for oid in series}
        if any(len(series[oid].parents) != 1 or text.is_signed for oid, text in texts.items()):
            return await self._merge(tip, head, bases, texts[head], committer)
        try:
            new = await self._rebase(tip, head, series, texts, committer)
        except Conflict:
            if await self._is_there(tip, head, bases.pop()):  # as one commit, say
                return Result(UNCHANGED, tip)
            raise
        return Result(UNCHANGED if new == tip else REBASED, new)

    async def _series(self, tip: bytes, head: bytes) -> dict[bytes, Commit]:
        """The commits that the branch does not have, under their own ids or as rebased."""
        objects, mainline, count_max = self._objects, self._mainline, self._limits.series_commits_max

        async def walk(has: Callable[[bytes], Awaitable[bool]]) -> dict[bytes, Commit]:
            series, pending = dict[bytes, Commit](), [head]
            for oid in pending:
                if not (oid in series or await has(oid)):
                    if len(series) >= count_max:
                        raise TooLarge
                    series[oid] = await objects.commit(oid)
                    pending += series[oid].parents
            return series

        with suppress(TooLarge):
            await mainline.move_to(tip, objects)
            series = await walk(has := lambda oid: mainline.has(oid, objects))
            if any(map(mainline.knows, series)):  # The search for an older commit has passed one of them.
                series = await walk(has)
            if all(commit.parents for commit in series.values()):  # Else a wrong clock may have misled it.
                return series
        new = await self._native.commits_beyond(tip, head)

        async def is_old(oid: bytes) -> bool:
            return oid not in new

        try:
            return await walk(is_old)
        except TooLarge:
            raise LimitExceeded(
                f"over the limit of {count_max} commits would land; land them in steps"
            ) from None

    async def _rebase(
        self,
        tip: bytes,
        head: bytes,
        series: dict[bytes, Commit],
        texts: dict[bytes, Text],
        committer: Person,
    ) -> bytes:
        order, trees, ours = [head], dict[bytes, bytes](), await self._tree_of(tip)
        while (parent := series[order[-1]].parents[0]) in series:
            order.append(parent)
        for oid in reversed(order):
            before, after = await self._tree_of(series[oid].parents[0]), series[oid].tree
            tree = await self._merge_trees(before, ours, after)
            if tree != ours or before == after:  # One that was meant to be empty is kept.
                trees[oid] = ours = tree
        for count, (oid, tree) in enumerate(trees.items(), 1):
            text = texts[oid].landing(head if count == len(trees) else oid)
            tip = await self._objects.add_commit(text.placed(tree, [tip], committer), tree)
        return tip

    async def _is_there(self, tip: bytes, head: bytes, base: bytes) -> bool:
        trees = [await self._tree_of(oid) for oid in (base, tip, head)]
        with suppress(Overlap, TooLarge):
            return await combine(self._objects, *trees) == trees[1]
        return False

    async def _merge(
        self, tip: bytes, head: bytes, bases: set[bytes], text: Text, committer: Person
    ) -> Result:
        if len(bases) == 1:
            tree = await self._merge_trees(*[await self._tree_of(oid) for oid in (*bases, tip, head)])
        else:
            tree = await self._native.merge_commits(tip, sorted(bases), head)
        if tree == await self._tree_of(tip):
            return Result(UNCHANGED, tip)
        subject = text.message.partition(b"\n")[0][:_SUBJECT_BYTES_MAX].decode(errors="ignore")
        message = f"Merge {head.hex()[:12]}: {subject}\n".replace("\0", "").encode()
        return Result(
            MERGED,
            await self._objects.add_commit(compose(tree, [tip, head], committer, committer, message), tree),
        )

    async def _merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        objects = self._objects
        counts = len(objects.made), len(objects.pushed)
        try:
            return await combine(objects, base, ours, theirs)
        except (Overlap, TooLarge):
            objects.keep_first(*counts)
        return await self._native.merge_trees(base, ours, theirs)

    async def _tree_of(self, commit: bytes) -> bytes:
        return (await self._objects.commit(commit)).tree


def _bases(series: dict[bytes, Commit]) -> set[bytes]:
    return {parent for commit in series.values() for parent in commit.parents} - series.keys()
