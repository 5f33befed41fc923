"""The tools that commit, land, merge and revert, and the one that asks after a landing in a merge queue."""

import asyncio
from contextlib import aclosing, suppress
from typing import Annotated

from msgspec import Meta, structs

from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, RavennaError
from ravenna.proto.changes_pb2 import (
    CommitRequest,
    CommitResult,
    LandRequest,
    MergeRequest,
    RefUpdate,
    RevertRequest,
    UpdateRefsRequest,
)
from ravenna.proto.checks_pb2 import EntryRequest, QueueEntry
from ravenna.proto.contents_pb2 import LogRequest, ResolveRequest
from ravenna.services.frontend.mcp.changes import Change, check_safety, to_file_changes, without_write_backs
from ravenna.services.frontend.mcp.outcomes import Sides, describe_entry, describe_result
from ravenna.services.frontend.mcp.protocol import Json
from ravenna.services.frontend.mcp.tools import Api, Arguments, Repository, Tool

_WAIT_SECONDS = 20

_WaitSeconds = Annotated[
    int, Meta(ge=0, description="How long to wait for required checks. The server waits under a minute.")
]
_IdempotencyKey = Annotated[
    str,
    Meta(description="Any text unique to this change. For ten minutes, a repeat with it changes nothing."),
]

_EDIT_SIDES = Sides(
    ours="the branch",
    theirs="your changes",
    advice="Read these files on the branch again, and redo your changes to them.",
)
_LAND_SIDES = Sides(
    ours="the branch that you land on",
    theirs="your revision",
    advice="Call merge with your own branch as `branch`, the one that you land on as `source`, and changes "
    "that settle each path. Then land again.",
)
_QUEUE_SIDES = Sides(
    ours="the branch that you land on",
    theirs="your change",
    advice="If it is on a branch of yours, settle the conflict with merge and land again. If not, read these "
    "files again and redo it.",
)
_REVERT_SIDES = Sides(
    ours="the branch",
    theirs="the lines as they were before what you revert",
    advice="Later work has changed those lines. Read these files, and take the change out with edit.",
)
_MERGE_SIDES = Sides(
    ours="your branch",
    theirs="the source",
    advice="Call merge again, with `changes` that settle every one of these paths.",
)


class Edit(Arguments):
    """The arguments of `edit`."""

    repository: Repository
    branch: Annotated[str, Meta(description="The branch to commit to. A new one is created.")]
    message: Annotated[str, Meta(description="The commit message.")]
    changes: Annotated[list[Change], Meta(min_length=1, description="Made in order, all or none.")]
    start: Annotated[str, Meta(description="Where a new branch starts. Empty: the default branch.")] = ""
    land: Annotated[
        bool, Meta(description="Land the commit on `branch`, such as main, with no branch of your own.")
    ] = False
    expected: Annotated[
        str,
        Meta(
            description="The id of the commit that you read. With `land`, the changes are made to it and "
            "rebased. Otherwise the call fails if the branch is elsewhere."
        ),
    ] = ""
    wait_seconds: _WaitSeconds = _WAIT_SECONDS
    idempotency_key: _IdempotencyKey = ""


async def edit(api: Api, arguments: Edit) -> Json:
    """Make one commit from changes to files: replace, patch, write, delete, rename or restore.

    Prefer replace for a file that exists. It needs only the text that changes, with enough around it to be
    unique. Commit to a branch of your own, review it with diff, and then call land. Or for a small change,
    give main as `branch` and set `land`: replacements and patches then apply to main as it is by then.
    """
    file_changes = await to_file_changes(api, arguments.repository, arguments.changes)
    request = CommitRequest(
        name=arguments.repository,
        branch=arguments.branch,
        message=arguments.message,
        changes=await api.threads.run(without_write_backs, arguments.changes, file_changes),
        start=arguments.start,
        land=arguments.land,
        expected=arguments.expected or None,
        idempotency_key=arguments.idempotency_key,
        nowait=True,
    )
    if not arguments.branch:
        raise InvalidArgument("name the branch; list_branches gives the default one")
    tip = arguments.expected or await _commit_of(api, request.name, _full_name(arguments.branch))
    base = tip or await _commit_of(api, request.name, arguments.start)
    try:
        await check_safety(api, request.name, arguments.changes, [base] if base else [])
    except (FailedPrecondition, NotFound) as refusal:
        result = await _first_result(api, request, base, refusal)
    else:
        if any(change.action in ("write", "restore") for change in arguments.changes):
            # What was checked must be what is replaced, even if the branch moves meanwhile.
            request.expected = tip
            request.start = base or arguments.start  # One that does not exist is the API's to refuse.
        result = await api.call("Changes/Commit", request)
    return await _describe(api, request.name, result, _EDIT_SIDES, arguments.wait_seconds)


class Land(Arguments):
    """The arguments of `land`."""

    repository: Repository
    revision: Annotated[str, Meta(description="Your branch, or the last of the commits to land.")]
    branch: Annotated[str, Meta(description="The branch to land on. Empty: the default branch.")] = ""
    dry_run: Annotated[bool, Meta(description="Say what would happen, and change nothing.")] = False
    squash: Annotated[bool, Meta(description="Land the commits as one.")] = False
    message: Annotated[str, Meta(description="With `squash`, the message of that commit.")] = ""
    delete_source: Annotated[bool, Meta(description="Delete your branch once it has landed.")] = False
    wait_seconds: _WaitSeconds = _WAIT_SECONDS
    idempotency_key: _IdempotencyKey = ""


async def land(api: Api, arguments: Land) -> Json:
    """Put your branch's commits onto main, or another branch. They are rebased if it has moved.

    It has landed if the answer is no error and has a `commit`. A conflict changes nothing, and shows both
    sides and whose commit you collided with: settle it with merge. On a branch that requires checks, the
    change waits in a queue until they pass. If the outcome is "queued", follow it with landing_status.
    """
    request = LandRequest(
        name=arguments.repository,
        branch=arguments.branch,
        revision=arguments.revision,
        dry_run=arguments.dry_run,
        squash=arguments.squash,
        message=arguments.message,
        delete_source=arguments.delete_source,
        idempotency_key=arguments.idempotency_key,
        nowait=True,
    )
    result = await api.call("Changes/Land", request)
    answer = await _describe(api, request.name, result, _LAND_SIDES, arguments.wait_seconds)
    if not arguments.delete_source or arguments.dry_run:
        return answer
    answer["source_deleted"] = result.source_deleted
    # The API leaves the branch of a change that is still in a merge queue when it answers.
    if answer["outcome"] == "queued":
        answer["note"] = "Your branch stays. Once the change has landed, repeat this call to delete it."
    elif result.outcome == "queued" and "commit" in answer:
        answer["source_deleted"] = await _delete_branch(api, request, result.source_commit)
    return answer


async def _delete_branch(api: Api, landed: LandRequest, commit: str) -> bool:
    """Delete a branch that has landed, unless it has moved on from that commit. Return whether it is gone."""
    update = RefUpdate(ref=_full_name(landed.revision), expected=commit, delete=True)
    try:
        await api.call("Changes/UpdateRefs", UpdateRefsRequest(name=landed.name, updates=[update]))
    except RavennaError:  # The landing stands.
        return False
    return True


class Revert(Arguments):
    """The arguments of `revert`."""

    repository: Repository
    commits: Annotated[list[str], Meta(min_length=1, description="The ids of the commits, in any order.")]
    branch: Annotated[str, Meta(description="The branch that has them. Empty: the default branch.")] = ""
    landing: Annotated[bool, Meta(description="Revert the whole landing that brought each commit.")] = False
    mainline: Annotated[
        int, Meta(ge=0, le=2**31, description="For a merge: the parent to go back to, mostly 1.")
    ] = 0
    message: Annotated[str, Meta(description="Why it is reverted. Empty: git's message.")] = ""
    dry_run: Annotated[bool, Meta(description="Say what would happen, and change nothing.")] = False
    wait_seconds: _WaitSeconds = _WAIT_SECONDS
    idempotency_key: _IdempotencyKey = ""


async def revert(api: Api, arguments: Revert) -> Json:
    """Undo commits that have landed, with new commits, as `git revert` does. Later work stays.

    It is all or nothing, and lands as land does. The outcome "unchanged" means that the branch no longer has
    the change. To put a change back, revert its revert.
    """
    request = RevertRequest(
        name=arguments.repository,
        branch=arguments.branch,
        commits=arguments.commits,
        landing=arguments.landing,
        mainline=arguments.mainline,
        message=arguments.message,
        dry_run=arguments.dry_run,
        idempotency_key=arguments.idempotency_key,
        nowait=True,
    )
    result = await api.call("Changes/Revert", request)
    return await _describe(api, request.name, result, _REVERT_SIDES, arguments.wait_seconds)


class LandingStatus(Arguments):
    """The arguments of `landing_status`."""

    repository: Repository
    entry_id: Annotated[int, Meta(ge=1, le=2**53, description='From an answer whose outcome was "queued".')]
    wait_seconds: _WaitSeconds = _WAIT_SECONDS


async def landing_status(api: Api, arguments: LandingStatus) -> Json:
    """Wait for a change that is in a merge queue, and say whether it has landed.

    If a check has failed, the answer has the end of its output. While the outcome is "queued", call again.
    """
    request = EntryRequest(name=arguments.repository, id=arguments.entry_id)
    entry = await _follow(api, request, arguments.wait_seconds)
    return describe_entry(entry, _QUEUE_SIDES, api.limits.mcp.mcp_answer_bytes_max)


class Merge(Arguments):
    """The arguments of `merge`."""

    repository: Repository
    branch: Annotated[str, Meta(description="Your branch, which gets the merge commit.")]
    source: Annotated[str, Meta(description="The revision to bring in, such as main.")]
    changes: Annotated[
        tuple[Change, ...], Meta(description="As in edit. They must settle every path that conflicts.")
    ] = ()
    message: Annotated[str, Meta(description="The message of the merge commit.")] = ""
    idempotency_key: _IdempotencyKey = ""


async def merge(api: Api, arguments: Merge) -> Json:
    """Bring main, or another revision, into your branch. This is how you settle a conflict before you land.

    With no `changes`, it merges if nothing conflicts, and otherwise shows the conflicts. Each path that
    conflicts must be written, restored or deleted; the others are merged for you. The easiest way, for a file
    of any size: restore it from `source`, and then redo all of your branch's changes to it with replace. Or
    read it at `source`, and write the settled text with the `blob` of that read.
    """
    if not arguments.branch or not arguments.source:
        raise InvalidArgument("name both your branch and the source")
    try:
        result = await api.call("Changes/Merge", await _merge_request(api, arguments, arguments.source))
    except (FailedPrecondition, InvalidArgument, NotFound) as refusal:
        result = await _first_merge(api, arguments, refusal)
    return describe_result(result, _MERGE_SIDES, api.limits.mcp.mcp_answer_bytes_max)


async def _merge_request(api: Api, arguments: Merge, source: str) -> MergeRequest:
    """Make and check the request. Its changes are tied to the commit that the revision `source` is now."""
    name = arguments.repository
    request = MergeRequest(
        name=name,
        branch=arguments.branch,
        source=arguments.source,
        message=arguments.message,
        idempotency_key=arguments.idempotency_key,
    )
    if arguments.changes:
        # Only the commits that are checked may be merged, or a write could drop what has come since.
        request.source = await _resolve(api, name, source)
        request.expected = await _resolve(api, name, _full_name(arguments.branch))
        request.message = arguments.message or f"Merge {arguments.source} into {arguments.branch}"
        changes = [
            structs.replace(change, revision=request.source)
            if change.revision == arguments.source
            else change
            for change in arguments.changes
        ]
        request.changes.extend(await to_file_changes(api, name, changes))
        # The source comes first, since it is the others' work that a write must be shown to have seen.
        await check_safety(api, name, arguments.changes, [request.source, request.expected])
    return request


async def _first_merge(api: Api, arguments: Merge, refusal: RavennaError) -> CommitResult:
    """Return the result of the merge that a call repeats, or raise `refusal` if it repeats none.

    If the source has moved since, the repeat is another request. The branch's tip knows where the source was.
    """
    if not arguments.idempotency_key or not arguments.changes:
        raise refusal
    with suppress(RavennaError):
        log = LogRequest(name=arguments.repository, revision=_full_name(arguments.branch), page_size=1)
        [tip] = (await api.call("Contents/Log", log)).commits
        if len(tip.parents) == 2:
            request = await _merge_request(api, arguments, tip.parents[1])
            request.expected = "f" * len(tip.oid)  # As in `_first_result`, this cannot write.
            result: CommitResult = await api.call("Changes/Merge", request)
            return result
    raise refusal


def _full_name(branch: str) -> str:
    """Spell a branch so that no tag of the same name is taken for it."""
    if branch.startswith("refs/") or branch == "HEAD":
        return branch
    return f"refs/heads/{branch.removeprefix('heads/')}"


async def _resolve(api: Api, repository: str, revision: str) -> str:
    resolved = await api.call("Contents/Resolve", ResolveRequest(name=repository, revision=revision))
    if not resolved.commit:
        raise InvalidArgument(f"that revision is a {resolved.kind}, and not a commit")
    return str(resolved.commit)


async def _commit_of(api: Api, repository: str, revision: str) -> str:
    """Return a revision's commit, or "" if there is none. If that is a fault, the write will report it."""
    try:
        return await _resolve(api, repository, revision)
    except NotFound:
        return ""


async def _first_result(api: Api, request: CommitRequest, base: str, refusal: RavennaError) -> CommitResult:
    """Return the result of the call that a request repeats, or raise `refusal` if it repeats none.

    A write that has succeeded has changed its file's blob, so the safeguards refuse its repeat.
    """
    if not request.idempotency_key:
        raise refusal
    # The API looks for the key first. Failing that, it refuses to write, since there is no such commit.
    request.expected = "f" * len(base)
    with suppress(RavennaError):
        result: CommitResult = await api.call("Changes/Commit", request)
        return result
    raise refusal


async def _describe(api: Api, repository: str, result: CommitResult, sides: Sides, wait_seconds: int) -> Json:
    """Describe a result. If the change has joined a merge queue, first wait a while for it to leave that."""
    bytes_max = api.limits.mcp.mcp_answer_bytes_max
    if result.outcome != "queued" or result.dry_run:
        return describe_result(result, sides, bytes_max)
    entry = QueueEntry(id=result.entry_id)
    with suppress(RavennaError):  # The change is queued even so, and the caller must get its id.
        entry = await _follow(api, EntryRequest(name=repository, id=result.entry_id), wait_seconds)
    return describe_entry(entry, sides, bytes_max)


async def _follow(api: Api, request: EntryRequest, wait_seconds: int) -> QueueEntry:
    """Return an entry once it has left its queue, or as it stands when the time is up."""
    async with aclosing(await api.stream("Queue/FollowEntry", request)) as entries:
        latest: QueueEntry = await anext(entries)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(wait_seconds, api.limits.mcp.mcp_wait_seconds)):
                while not latest.outcome and (entry := await anext(entries, None)):
                    latest = entry
    return latest


TOOLS = [
    Tool(edit, writes=True),
    Tool(land, writes=True),
    Tool(landing_status),
    Tool(merge, writes=True),
    Tool(revert, writes=True),
]
