"""`ravenna purge`: plan the purge of one object, start it, see it through, and word the result."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ravenna.compaction import purge
from ravenna.compaction.commands import run_with_lease
from ravenna.compaction.holders import remedy_for
from ravenna.compaction.purge_target import Target, digest_of, survey
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted, FailedPrecondition, show
from ravenna.git.refnames import CANDIDATES, MIRROR, QUEUED
from ravenna.packs.copies import find_copies
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.bans import ban_problem, find_ban
from ravenna.refcas.history import RefChange

_SHOWN_REF_BYTES_MAX = 1000


class _Plan(NamedTuple):
    """The object that is to be purged, and what reaches it."""

    target: Target
    refs: list[bytes]
    dropped: list[RefChange]  # the changes whose old tips do
    statuses: list[pb.Status]  # those with output, of commits that do


async def purge_now(
    repository: MaintainedRepository, object_text: str, dry_run: bool, actor: str, report: ProgressCallback
) -> tuple[api.PurgeResult, list[str]]:
    """Purge the object that the text names, or with `dry_run` only plan that. Also returns the problems.

    Raises `NotFound` if there is no such object.
    """
    listed_max = repository.limits.compactor.problems_max
    target, refs, dropped, statuses = await _plan(repository, object_text, report)

    problems: list[str] = []
    if not (refs or dry_run):
        await _start(repository, target, object_text, actor)
        refs, problems = await run_with_lease(
            repository, partial(purge.finish, repository, target, report), report
        )
    problems += [_describe_holder(repository.state.header.name, ref) for ref in refs[:listed_max]]

    report("looking for it in other repositories")
    resources = repository.resources
    copies = await find_copies(
        target.oid, target.lfs, repository.state.header, resources.refcas, resources.blobs, repository.runtime
    )
    result = api.PurgeResult(
        oid=target.oid.hex(),
        type="lfs" if target.lfs else target.object_type,
        erased=not (dry_run or problems),
        refs=map(to_text, refs[:listed_max]),
        ref_count=len(refs),
        dropped_tip_count=len(dropped),
        forks=[holder.name for holder in copies.holders[:listed_max]],
        notes=[*_describe_statuses(statuses), *copies.describe()][:listed_max],
    )
    for change in dropped[:listed_max]:
        result.dropped_tips.add(ref=to_text(change.ref), oid=change.old.hex(), version=change.version)
    return result, problems


async def _plan(repository: MaintainedRepository, object_text: str, report: ProgressCallback) -> _Plan:
    """Find the object, and what reaches it. This takes no lease, so a collection may overtake it."""
    for _ in range(repository.limits.refcas.fence_retries_max):
        with suppress(Aborted):
            async with survey(repository, report) as current:
                report("looking for the object")
                target = await current.resolve(object_text)
                stored = await current.stored_objects(target)
                refs = await current.refs_reaching(stored)
                dropped, _ = await current.retained_tips_reaching(stored)
                return _Plan(target, refs, dropped, await current.statuses_that_may_quote(stored))
    raise Aborted("nothing was purged, since collections keep changing the repository; try again")


async def _start(repository: MaintainedRepository, target: Target, object_text: str, actor: str) -> None:
    """Ban the object, unless it is banned. From then on the purge goes on even if this process dies."""
    wanted = pb.Ban(oid=target.oid, lfs=target.lfs, is_purging=True, name_digest=digest_of(object_text))
    for _ in range(repository.limits.refcas.fence_retries_max):
        await repository.refresh()
        header = repository.state.header
        if find_ban(header, target.oid, target.lfs):
            return
        problem = ban_problem(header, wanted)
        if problem:
            raise FailedPrecondition(problem)
        with suppress(Aborted):  # It was fenced.
            await repository.change(pb.Transaction(ban=wanted), actor=actor)
            return
    raise Aborted("the object could not be banned, since the repository keeps changing; try again")


def _describe_statuses(statuses: list[pb.Status]) -> list[str]:
    """Warn of what checks have printed, which is in the log and so is not erased. One line, or none."""
    if not statuses:
        return []
    latest = max(statuses, key=lambda status: status.version)
    return [
        f"{len(statuses)} status(es) of commits that have it hold output, which may quote it and stays until "
        f"retention ends; the latest is '{show(latest.check.encode())}' of {latest.commit.hex()}"
    ]


def _describe_holder(name: str, ref: bytes) -> str:
    """Name a ref that reaches the object, and say how to be rid of that."""
    if ref.startswith((QUEUED, CANDIDATES)):
        remedy = f"take the change out of its queue with `ravenna queue {name} BRANCH --cancel ID`"
    elif ref.startswith(MIRROR):
        remedy = f"take it out of the upstream, and {remedy_for(ref)}"
    else:
        remedy = "delete that ref, or force-push a history without the object"
    return f"{show(ref, _SHOWN_REF_BYTES_MAX)} reaches it; {remedy}"
