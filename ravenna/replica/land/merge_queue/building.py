"""Apply a queue's entries, one on top of the other, to make their builds."""

import asyncio
from collections.abc import Iterable
from functools import partial

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, PermissionDenied, RavennaError
from ravenna.git.commits import Person
from ravenna.git.process import GitFailed
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.lander import Lander
from ravenna.replica.land.pending_commit import EditedTree, PendingCommit, recorded_changes_of
from ravenna.replica.land.result import REFUSED, LandingResult
from ravenna.replica.land.reverting.targets import PendingRevert

_CONFLICT_BYTES_MAX = 4096  # of the paths that one build records


async def build_entries(
    entries: Iterable[pb.QueueEntry], onto: bytes, lander: Lander, limits: Limits
) -> list[pb.Build]:
    """Build entries in order, the first on the commit `onto`. It stops early once a write has enough.

    An entry that cannot be applied gets a build that changes nothing. If the fault is the server's, such as a
    store that does not answer, that is raised instead, and no entry pays for it.
    """
    loop = asyncio.get_running_loop()
    closing_seconds = loop.time() + limits.queue.building_seconds
    builds: list[pb.Build] = []
    for entry in entries:
        if builds and (lander.is_full or loop.time() > closing_seconds):
            break
        savepoint = lander.objects.savepoint()
        result = await lander.result_of(partial(apply_entry, entry, onto, lander))
        if isinstance(result, GitFailed):  # Once may be bad luck. Twice, the entry is taken for the cause.
            lander.objects.roll_back(savepoint)
            result = await lander.result_of(partial(apply_entry, entry, onto, lander))
        build = _as_build(entry, onto, result)
        if build.commit == onto:
            lander.objects.roll_back(savepoint)
        builds.append(build)
        onto = build.commit
        await asyncio.sleep(0)  # A landing may need no I/O, and must not hold up the loop.
    return builds


def refused_build(entry_id: int, onto: bytes, error: RavennaError) -> pb.Build:
    """Return the build of an entry that is itself the cause of an error."""
    ending = pb.Ending(outcome=REFUSED, reason=str(error))
    return pb.Build(entry_id=entry_id, onto=onto, commit=onto, ending=ending)


async def apply_entry(entry: pb.QueueEntry, onto: bytes, lander: Lander) -> LandingResult:
    """Land an entry on the commit `onto`, in memory. Call it inside `Lander.result_of`."""
    if entry.HasField("revert"):
        return await lander.land(onto, PendingRevert.from_record(entry.revert), entry.origin)
    if entry.only_own_changes:
        return await lander.land(onto, await _own_changes_of(entry.head, lander), entry.origin)
    return await lander.land(onto, entry.head, entry.origin, entry.squash_message)


async def _own_changes_of(head: bytes, lander: Lander) -> PendingCommit:
    """Describe a commit that the API has made as one that is to be made again, on another parent."""
    objects = lander.objects
    commit = await objects.commit(head)
    text = await objects.commit_text(head)
    is_empty = commit.tree == await objects.tree_of(commit.parents[0])

    async def edit(_objects: ObjectGraph, _base_tree: bytes) -> EditedTree:
        return EditedTree(commit.tree, {})

    pending = PendingCommit(
        base=commit.parents[0],
        start_point=b"",
        edit=edit,
        author=Person.parse(text.field(b"author")),
        message=text.message,
        allow_empty=is_empty,  # An empty one has joined only if that was allowed.
        may_overwrite=True,
    )
    changes = recorded_changes_of(text)
    if changes:  # Its replacements and patches are for whatever the branch is at by now.
        return pending._replace(base=b"", edit=partial(lander.replay, changes), may_overwrite=False)
    return pending


def _as_build(entry: pb.QueueEntry, onto: bytes, result: LandingResult | RavennaError) -> pb.Build:
    if isinstance(
        result, FailedPrecondition | InvalidArgument | LimitExceeded | PermissionDenied | GitFailed
    ):
        return refused_build(entry.id, onto, result)
    if isinstance(result, RavennaError):
        raise result
    build = pb.Build(entry_id=entry.id, onto=onto, commit=result.commit or onto)
    build.ending.outcome = result.outcome
    build.ending.against = result.against
    for path in result.conflicts:
        if build.ending.ByteSize() < _CONFLICT_BYTES_MAX:
            build.ending.conflicts.append(path)
    return build
