"""Whether an update of a protected ref is a fast-forward, where the pushed pack alone does not show it."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT
from ravenna.git.process import Git, GitFailed, run_git
from ravenna.git.receive import Command
from ravenna.git.unpack import ReadBudget
from ravenna.limits import MIB
from ravenna.packs.reader import ObjectMissing, ObjectReader
from ravenna.refcas.pending_refs import NO_FORCE
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.state.repository import Repository
from ravenna.runtime import in_batches

_ARGUMENTS_MAX = 1000
_NO_MERGE_BASE = 1
_BUDGET = ReadBudget(objects=1024, inflated_bytes=4 * MIB)


async def forced(
    repository: Repository, commands: Sequence[Command], frontiers: Mapping[bytes, Set[bytes]], git: Git
) -> dict[bytes, str]:
    """The refusals of those that are not. Ref-CAS makes an update only if the ref is still at `old`, so
    the answer cannot go stale."""
    refusals = {}
    for name, old, _ in commands:
        if (frontier := frontiers.get(name)) is None:
            refusals[name] = "the ref is protected, and the push has too much history to check; push it alone"
        elif not await _reaches(repository, sorted(frontier), old, git):
            refusals[name] = NO_FORCE
    return refusals


async def _reaches(repository: Repository, commits: Sequence[bytes], ancestor: bytes, git: Git) -> bool:
    with suppress(TooLarge, ObjectMissing):  # Mostly it is near, and then a cold replica needs no whole pack.
        reader = ObjectReader(repository.locator, _BUDGET)
        if {await reader.kind(oid) for oid in commits} <= {COMMIT}:
            return await CommitWalker(reader).reaches(commits, {ancestor})
    for some in in_batches(commits, _ARGUMENTS_MAX):
        async with repository.views.open() as view:
            try:
                bases = await run_git(
                    git, ["merge-base", "--all", ancestor.hex(), *map(bytes.hex, some)], view
                )
            except GitFailed as failure:
                if failure.status != _NO_MERGE_BASE:
                    raise
                continue
        if ancestor.hex().encode() in bases.split():
            return True
    return False
