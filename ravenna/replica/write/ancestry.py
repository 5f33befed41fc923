"""Find whether a protected ref's update is a fast-forward, where the pushed pack alone does not show it."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.git.process import Git, GitFailed, run_git
from ravenna.git.receive import Command
from ravenna.git.unpack import ReadBudget
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.refcas.pending_refs import NO_FORCE
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.state.repository import Repository
from ravenna.runtime import in_batches
from ravenna.units import MIB

_ARGUMENTS_MAX = 1000  # commits on one command line
_NO_MERGE_BASE = 1  # the exit status of `git merge-base` for unrelated histories
_WALK_BUDGET = ReadBudget(objects=1024, inflated_bytes=4 * MIB)  # A longer walk is left to C git.


async def forced_updates(
    repository: Repository, commands: Sequence[Command], frontiers: Mapping[bytes, Set[bytes]], git: Git
) -> dict[bytes, str]:
    """Return the refs whose updates cannot be shown to be fast-forwards, each with its refusal.

    A ref's frontier is the stored commits at which its new history leaves the pushed pack. The update is a
    fast-forward if one of them reaches the old tip. Ref-CAS makes an update only if the ref is still at that
    tip, so the proof cannot go stale.
    """
    refusals = {}
    for name, old, _ in commands:
        frontier = frontiers.get(name)
        if frontier is None:
            refusals[name] = "the ref is protected, and the push has too much history to check; push it alone"
        elif not await _reaches(repository, sorted(frontier), old, git):
            refusals[name] = NO_FORCE
    return refusals


async def _reaches(repository: Repository, commits: Sequence[bytes], ancestor: bytes, git: Git) -> bool:
    """Whether `ancestor` is in the history of any of these stored commits."""
    # It is mostly near. A short walk then finds it, and a cold replica need not download whole packs.
    with suppress(TooLarge, ObjectMissing):
        reader = ObjectReader(repository.locator, _WALK_BUDGET)
        object_types = {await reader.object_type(oid) for oid in commits}
        if object_types <= {COMMIT}:
            return await CommitWalker(reader).reaches(commits, {ancestor})

    for batch in in_batches(commits, _ARGUMENTS_MAX):
        # Git compares the first commit with a merge of the others. An ancestor of that is a merge base.
        command = ["merge-base", "--all", ancestor.hex(), *map(bytes.hex, batch)]
        async with repository.views.open_traced() as (view, trace):  # a bare repository for C git
            try:
                merge_bases = await run_git(git, command, view, env=trace.environment(command))
            except GitFailed as failure:
                if failure.status != _NO_MERGE_BASE:
                    raise
                continue
        if ancestor.hex().encode() in merge_bases.split():
            return True
    return False
