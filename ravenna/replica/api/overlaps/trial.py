"""Land two changes in memory, one after the other, to see whether they conflict. Nothing is stored.

The merges are those of a landing, made by the same code. What a landing audits besides is left out, since
that concerns one change and the base, and not the pair.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.git.entries import TooLarge
from ravenna.replica.api.overlaps.pending import PendingWork, Step, Work
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import as_file, changed_files
from ravenna.replica.land.file_versions import FileVersions
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.result import Conflict
from ravenna.replica.land.tree_merge import NeedsGit, merge_trees_in_process

PATHS_MAX = 100  # in each list of an answer
_PATH_MEMORY_BYTES = 48  # beside its text


class Outcome(NamedTuple):
    """What a trial has found."""

    conflicts: tuple[bytes, ...] = ()  # the first paths
    has_landed: bool = False  # The change that was to land first adds nothing to the base.
    conflicts_with_base: bool = False  # That change cannot land as it is.


# By the repository's id and the digests of the work that was tried, in order.
OutcomeCache = LruCache[tuple[str, bytes, bytes], Outcome]


class Trial:
    """One trial on `tip`. Its methods raise `LimitExceeded` and `TooLarge`, and leave `objects` as it was."""

    def __init__(
        self, repository_id: str, tip: bytes, objects: ObjectGraph, git: GitRunner, cache: OutcomeCache
    ) -> None:
        self._repository_id = repository_id
        self._tip = tip
        self._objects = objects
        self._git = git
        self._cache = cache

    async def alone(self, ours: PendingWork) -> Outcome:
        """Land one change on the tip."""
        key = self._repository_id, ours.digest, b""
        outcome = self._cache.get(key)
        if outcome is not None:
            return outcome
        savepoint = self._objects.savepoint()
        try:
            tip_tree = await self._objects.tree_of(self._tip)
            outcome = Outcome(has_landed=await self._land(ours.work.steps, tip_tree) == tip_tree)
        except Conflict as conflict:
            outcome = Outcome(tuple(conflict.paths[:PATHS_MAX]), conflicts_with_base=True)
        finally:
            self._objects.roll_back(savepoint)
        return self._keep(key, outcome)

    async def in_turn(self, theirs: PendingWork, ours: PendingWork, shared: Sequence[bytes]) -> Outcome:
        """Land their change on the tip, and then ours. `shared` has the paths that both touch."""
        key = self._repository_id, theirs.digest, ours.digest
        outcome = self._cache.get(key)
        if outcome is not None:
            return outcome
        savepoint = self._objects.savepoint()
        try:
            outcome = await self._in_turn(theirs, ours, shared)
        finally:
            self._objects.roll_back(savepoint)
        return self._keep(key, outcome)

    def _keep(self, key: tuple[str, bytes, bytes], outcome: Outcome) -> Outcome:
        self._cache.put(key, outcome, sum(_PATH_MEMORY_BYTES + len(path) for path in outcome.conflicts))
        return outcome

    async def _in_turn(self, theirs: PendingWork, ours: PendingWork, shared: Sequence[bytes]) -> Outcome:
        objects = self._objects
        tip_tree = await objects.tree_of(self._tip)
        their_base_conflicts: Sequence[bytes] = ()
        their_tree = b""
        try:
            their_tree = await self._land(theirs.work.steps, tip_tree)
        except Conflict as conflict:
            their_base_conflicts = conflict.paths
        if their_tree == tip_tree:
            return Outcome(has_landed=True)

        our_base_conflicts = (await self.alone(ours)).conflicts
        steps = _steps_after(theirs.work, ours.work)
        if steps and (our_base_conflicts or not their_tree):
            # One of them cannot land, and would hide all else. So the two meet as they are, in one merge.
            their_tree = await objects.tree_of(theirs.work.head)
            steps = [Step(steps[0].start, steps[-1].end)]
        conflicts = []
        try:
            await self._land(steps, their_tree, theirs.work.steps)
        except Conflict as conflict:
            not_between_them = {*their_base_conflicts, *our_base_conflicts}.difference(shared)
            conflicts = [path for path in conflict.paths if path not in not_between_them]
        return Outcome(tuple(conflicts[:PATHS_MAX]), conflicts_with_base=bool(their_base_conflicts))

    async def _land(self, steps: Sequence[Step], onto: bytes, just_landed: Sequence[Step] = ()) -> bytes:
        """Apply steps to a tree, and return the result. Raises `Conflict`.

        As in a landing, it is no conflict if the tree has got a step as a cherry-pick, or the end result.
        """
        tree = onto
        for step in steps:
            try:
                tree = await self._merge(step, tree)
            except Conflict:
                if await self._is_among(step, just_landed):
                    continue
                if await self._has_end_result(onto, steps):
                    return onto
                raise
        return tree

    async def _merge(self, step: Step, onto: bytes) -> bytes:
        base, theirs = await self._trees_of(step)
        try:
            return await merge_trees_in_process(self._objects, base, onto, theirs)
        except (NeedsGit, TooLarge):
            return await self._git.merge_trees(base, onto, theirs)

    async def _is_among(self, step: Step, others: Iterable[Step]) -> bool:
        """Tell whether one of the other steps makes the same patch."""
        versions = FileVersions(self._objects, self._git)
        changes = {one.path: one for one in await changed_files(self._objects, *await self._trees_of(step))}
        for other in others:
            other_changes = await changed_files(self._objects, *await self._trees_of(other))
            if changes.keys() != {change.path for change in other_changes}:
                continue
            for change in other_changes:
                if await versions.fingerprint(change) != await versions.fingerprint(changes[change.path]):
                    break
            else:
                return True
        return False

    async def _has_end_result(self, tree: bytes, steps: Sequence[Step]) -> bool:
        """Tell whether the tree has every file that the steps touch as the last of them leaves it."""
        objects = self._objects
        meter = objects.reader.meter
        end_tree = await objects.tree_of(steps[-1].end)
        any_is_deleted = False
        for step in steps:
            for path, _, _ in await changed_files(objects, *await self._trees_of(step)):
                if meter.count_object():
                    await meter.next_turn()
                at_end = as_file(await objects.find(end_tree, path))
                if as_file(await objects.find(tree, path)) != at_end:
                    return False
                any_is_deleted |= not at_end
        # A file that the steps delete may have left its path in the tree by a rename, and live on.
        try:
            return not any_is_deleted or await self._merge(Step(steps[0].start, steps[-1].end), tree) == tree
        except Conflict:
            return False

    async def _trees_of(self, step: Step) -> tuple[bytes, bytes]:
        return await self._objects.tree_of(step.start), await self._objects.tree_of(step.end)


def _steps_after(theirs: Work, ours: Work) -> list[Step]:
    """Return the steps that are left of our work once theirs has landed. One may stand on the other."""
    landed = set(theirs.commits)
    steps = [step for step in ours.steps if step.end not in landed]
    last_shared = next((oid for oid in ours.commits if oid in landed), None)
    # A step that starts below all of our commits may span many, and theirs among them.
    if steps and last_shared and steps[0].start not in ours.commits:
        return [Step(last_shared, steps[0].end)]
    return steps
