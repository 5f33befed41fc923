"""Find what a request to revert stands for: commits of a branch, or the landings that brought them.

History says which commits a branch has. Only the repository's log says which of them landed together.
"""

from collections.abc import Sequence
from contextlib import aclosing

from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, show
from ravenna.git.refnames import BRANCHES
from ravenna.refcas.history import LogHistory, RefChange, check_version
from ravenna.replica.api.read.landed import LandedSearch
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.result import short_oid
from ravenna.replica.land.reverting.targets import RevertTarget

_COPIES_MAX = 4  # that are tried, for a commit that the branch lacks under its own oid


class TargetFinder:
    """Finds the targets of one request, on a branch that is at `tip` in the snapshot's version."""

    def __init__(
        self,
        snapshot: Snapshot,
        branch: bytes,
        tip: bytes,
        queries: GitQueries,
        git: GitRunner,
    ) -> None:
        self._snapshot = snapshot
        self._branch = branch
        self._branch_name = show(branch.removeprefix(BRANCHES))
        self._tip = tip
        self._queries = queries
        self._copies = LandedSearch(snapshot, queries, git, _COPIES_MAX)

    async def on_branch(self, commit: bytes, may_be_squashed: bool) -> bytes:
        """Return the commit as the branch has it: itself, or the copy that a landing has made of it."""
        landed = await self._copies.find(commit, self._tip)
        if not landed.landed:
            raise FailedPrecondition(
                f"{short_oid(commit)} is not on {self._branch_name}, so there is nothing to revert"
            )
        if landed.how == "squashed" and not may_be_squashed:
            raise FailedPrecondition(
                f"{short_oid(commit)} is on {self._branch_name} only as a part of the squashed commit "
                f"{landed.commit}; revert that to take all of it back"
            )
        return bytes.fromhex(landed.commit)

    async def of_commit(self, commit: bytes, mainline: int) -> RevertTarget:
        """Return a commit's own change. `mainline` counts the parents from 1, and is zero if not given."""
        parents = await self._snapshot.objects.parents_of(commit)
        if len(parents) > 1 and not mainline:
            raise InvalidArgument(
                f"{short_oid(commit)} is a merge; say which parent's side to keep (--mainline, mostly 1), "
                "or revert the landing that brought it (--landing)"
            )
        if not parents:
            return RevertTarget(b"", commit)
        if mainline > len(parents):
            raise InvalidArgument(f"{short_oid(commit)} has no parent {mainline}")
        return RevertTarget(parents[max(mainline, 1) - 1], commit)

    async def landings(
        self, commits: Sequence[bytes], versions: Sequence[int], history: LogHistory
    ) -> list[RevertTarget]:
        """Return the landings that brought these commits of the branch, and those with these versions."""
        found = await self._landings_of(commits, history)
        found += [await self._landing_at(version, history) for version in versions]
        for landing in found:
            await self._check_can_be_reverted(landing)
        return found

    async def newest_first(self, targets: Sequence[RevertTarget]) -> list[RevertTarget]:
        """Order targets so that none comes after one that it has in its history, and drop repeats."""
        unplaced = {target.after: target for target in targets}
        if len(unplaced) == 1:
            return list(unplaced.values())
        ordered = []
        # This order shows no parent before its children, whatever their dates say.
        async with aclosing(self._queries.log(self._tip, (), ["--date-order"], ())) as commits:
            async for oid in commits:
                if oid in unplaced:
                    ordered.append(unplaced.pop(oid))
                if not unplaced:
                    break
        assert not unplaced, "each target is on the branch"
        return ordered

    async def _landings_of(self, commits: Sequence[bytes], history: LogHistory) -> list[RevertTarget]:
        """Read the branch's moves backwards, until one is found for each commit that lacked it before."""
        sought = list(commits)
        found: list[RevertTarget] = []
        if not sought:
            return found
        snapshot = self._snapshot
        log = history.backwards(snapshot.version, snapshot.state.history_version, self._branch.__eq__)
        async with aclosing(log) as windows:
            async for _, changes in windows:
                moves = [move for change in reversed(changes) for move in _landings_in(change)]
                for commit in list(sought):
                    if moves and not await self._has(moves[0].before, commit):
                        found.append(await self._move_that_brought(commit, moves))
                        sought.remove(commit)
                if not sought:
                    return found
        raise FailedPrecondition(
            f"the landing that brought {short_oid(sought[0])} is past retention; revert its commits by id"
        )

    async def _move_that_brought(self, commit: bytes, moves: Sequence[RevertTarget]) -> RevertTarget:
        """Bisect moves, oldest first, before the first of which the branch lacked the commit."""
        for move in reversed(moves):  # Mostly a landing is named by its last commit.
            if move.after == commit and not await self._has(move.before, commit):
                return move
        lacking, having = 0, len(moves)
        while having - lacking > 1:
            middle = (lacking + having) // 2
            if await self._has(moves[middle].before, commit):
                having = middle
            else:
                lacking = middle
        return moves[lacking]

    async def _landing_at(self, version: int, history: LogHistory) -> RevertTarget:
        state = self._snapshot.state
        check_version(version, state.history_version + 1, state.header.horizon_version, state.version)
        changes = (await history.changes_after(version - 1)).changes
        moves = [
            move
            for change in changes
            if change.version == version and change.ref == self._branch
            for move in _landings_in(change)
        ]
        if not moves:
            raise NotFound(f"version {version} did not move {self._branch_name}")
        if len(moves) > 1:
            raise FailedPrecondition(
                f"the merge queue landed {len(moves)} changes in version {version}; "
                "name a commit of the one to revert, with --landing"
            )
        return moves[0]

    async def _check_can_be_reverted(self, landing: RevertTarget) -> None:
        name = self._branch_name
        if not landing.after or not await self._has(self._tip, landing.after):
            raise FailedPrecondition(f"{name} has been moved off that landing; revert its commits by id")
        if not landing.before:
            raise FailedPrecondition(
                f"{short_oid(landing.after)} created {name}, so the branch has no earlier state to go back "
                "to; revert its commits by id"
            )
        if not await self._has(landing.after, landing.before):
            raise FailedPrecondition(
                f"{name} was forced to {short_oid(landing.after)}, which is no landing; use `undo` for that"
            )

    async def _has(self, tip: bytes, commit: bytes) -> bool:
        """Tell whether a tip has a commit in its history. One that has been collected has none."""
        objects = self._snapshot.objects
        if not tip or not await objects.object_type(tip) or not await objects.object_type(commit):
            return False
        if commit == tip or commit in await objects.parents_of(tip):
            return True
        return commit in await self._queries.merge_bases(commit, tip)


def _landings_in(change: RefChange) -> list[RevertTarget]:
    """Split a move of a branch into its landings, oldest first. A merge queue lands several in one move."""
    steps = [step for step in change.steps() if step.old != step.new]
    return [RevertTarget(step.old, step.new, is_landing=True) for step in steps]
