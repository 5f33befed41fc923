"""Work out where one landing takes the branch. Nothing here is stored."""

from contextlib import suppress

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded
from ravenna.git.commits import Person, Text, compose
from ravenna.git.content import Commit
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TREE, describe
from ravenna.limits import Limits
from ravenna.replica.landing.combine import Overlap, combine
from ravenna.replica.landing.mainline import Mainline
from ravenna.replica.landing.native import Native
from ravenna.replica.landing.result import FAST_FORWARD, MERGED, REBASED, UNCHANGED, Conflict, Result
from ravenna.replica.objects import Objects

_SUBJECT_BYTES_MAX = 200


class Placing:
    def __init__(self, mainline: Mainline, objects: Objects, native: Native, limits: Limits) -> None:
        self._mainline = mainline
        self._objects = objects
        self._native = native
        self._limits = limits

    async def place(self, tip: bytes, head: bytes, committer: Person) -> Result:
        """Raises `Conflict`."""
        objects, mainline = self._objects, self._mainline
        if not (kind := await objects.kind(head)):
            raise InvalidArgument(f"missing necessary objects: {head.hex()}")
        if kind != COMMIT:
            raise InvalidArgument(f"only a commit can land, and not {describe(kind, head)}")
        if not tip:
            return Result(FAST_FORWARD, head)
        await mainline.move_to(tip, objects)
        if not (series := await self._series(tip, head)):
            return Result(UNCHANGED, tip)
        bases = {parent for commit in series.values() for parent in commit.parents} - series.keys()
        if tip in bases:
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
        await mainline.move_to(new, objects)
        for oid in series:
            mainline.note_rebased(oid)
        return Result(UNCHANGED if new == tip else REBASED, new)

    async def _series(self, tip: bytes, head: bytes) -> dict[bytes, Commit]:
        """The commits that the branch does not have, under their own ids or as rebased."""
        objects, mainline, count_max = self._objects, self._mainline, self._limits.series_commits_max

        async def walk() -> dict[bytes, Commit]:
            series, pending = dict[bytes, Commit](), [head]
            for oid in pending:
                if not (oid in series or oid in mainline.rebased or await mainline.has(oid, objects)):
                    if len(series) >= count_max:
                        raise TooLarge
                    series[oid] = await objects.commit(oid)
                    pending += series[oid].parents
            return series

        try:
            # With a wrong clock, the search for an older commit may pass one that was taken to be new.
            return series if mainline.reached.isdisjoint(series := await walk()) else await walk()
        except TooLarge:
            mainline.reset()
        if len(oids := await self._native.commits_beyond(tip, head, count_max + 1)) > count_max:
            raise LimitExceeded(f"over the limit of {count_max} commits would land; land them in steps")
        return {oid: await objects.commit(oid) for oid in oids}

    async def _rebase(
        self,
        tip: bytes,
        head: bytes,
        series: dict[bytes, Commit],
        texts: dict[bytes, Text],
        committer: Person,
    ) -> bytes:
        order = [head]
        while (parent := series[order[-1]].parents[0]) in series:
            order.append(parent)
        for oid in reversed(order):
            before, after = await self._tree_of(series[oid].parents[0]), series[oid].tree
            if await self._has_twin(texts[oid], before, after):
                continue
            tree = await self._merge_trees(before, ours := await self._tree_of(tip), after)
            if tree != ours or before == after:  # One that was meant to be empty is kept.
                tip = await self._commit(texts[oid].placed(tree, [tip], committer), tree)
        return tip

    async def _has_twin(self, text: Text, before: bytes, after: bytes) -> bool:
        """Whether a commit on the branch is exactly what landing this one gave."""
        objects = self._objects
        for twin in self._mainline.twins_of(text):
            if len((commit := await objects.commit(twin)).parents) != 1:
                continue
            ours, counts = await self._tree_of(commit.parents[0]), (len(objects.made), len(objects.pushed))
            try:
                with suppress(Conflict):
                    if await self._merge_trees(before, ours, after) == commit.tree:
                        return True
            finally:
                objects.keep_first(*counts)
        return False

    async def _is_there(self, tip: bytes, head: bytes, base: bytes) -> bool:
        trees = [await self._tree_of(oid) for oid in (base, tip, head)]
        with suppress(Overlap, TooLarge):
            return await combine(self._objects, *trees) == trees[1]
        return False

    async def _merge(
        self, tip: bytes, head: bytes, bases: set[bytes], text: Text, committer: Person
    ) -> Result:
        tree = None
        if len(bases) == 1 and bases <= self._mainline.reached:  # Then that is the one merge base.
            with suppress(Overlap, TooLarge):
                tree = await combine(self._objects, *[await self._tree_of(o) for o in (*bases, tip, head)])
        tree = tree or await self._native.merge_commits(tip, head)
        if tree == await self._tree_of(tip):
            return Result(UNCHANGED, tip)
        subject = text.message.partition(b"\n")[0][:_SUBJECT_BYTES_MAX].decode(errors="ignore")
        message = f"Merge {head.hex()[:12]}: {subject}\n".replace("\0", "").encode()
        return Result(
            MERGED, await self._commit(compose(tree, [tip, head], committer, committer, message), tree)
        )

    async def _merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        objects = self._objects
        counts = len(objects.made), len(objects.pushed)
        try:
            return await combine(objects, base, ours, theirs)
        except (Overlap, TooLarge):
            objects.keep_first(*counts)
        return await self._native.merge_trees(base, ours, theirs)

    async def _commit(self, data: bytes, tree: bytes) -> bytes:
        if tree == self._objects.empty_tree:
            await self._objects.add(TREE, b"")
        return await self._objects.add(COMMIT, data)

    async def _tree_of(self, commit: bytes) -> bytes:
        return (await self._objects.commit(commit)).tree
