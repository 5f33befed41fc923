"""Land and revert: the two actions that put commits onto a branch, by way of its queue."""

from contextlib import suppress
from functools import partial

from ravenna.errors import Aborted, FailedPrecondition, InvalidArgument, RavennaError
from ravenna.proto import changes_pb2 as api
from ravenna.proto import checks_pb2, contents_pb2
from ravenna.services.frontend.console import links
from ravenna.services.frontend.console.actions.changes import commits_between, files_between
from ravenna.services.frontend.console.actions.flow import REFUSALS, Preview, required
from ravenna.services.frontend.console.diffs import load_conflicts
from ravenna.services.frontend.console.filters import plural, short_ref
from ravenna.services.frontend.console.page import Page
from ravenna.services.frontend.console.receipts import Receipt

_BRANCHES = "refs/heads/"
_CONFLICTS_KEPT = 100
_MAINLINE_MAX = 2**31
_HOW = {"fast_forward": "by a fast-forward", "rebased": "rebased", "squashed": "as one commit"}


async def preview_land(page: Page, preview: Preview) -> None:
    """Work out what landing a revision would do, and whether its branch could then be deleted."""
    preview.title = "Land"
    revision = required(page, "revision")
    branch = _branch_of(page)
    squash = bool(page.query.get("squash"))
    preview.title = f"Land {short_ref(revision)} on {short_ref(branch)}"
    source = await _resolve(page, revision)
    tip = (await _resolve(page, branch)).commit
    commits = await commits_between(page, tip, source.commit)
    files = await files_between(page, tip, source.commit, from_merge_base=True)
    preview.values.update(
        revision=revision,
        branch=branch,
        head=source.commit,
        tip=tip,
        squash=squash,
        commits=commits,
        files=files,
    )

    # It names the commit and not the branch, so whatever is pushed from now on stays out.
    request = api.LandRequest(name=page.name, branch=branch, revision=source.commit, squash=squash)
    trial = await _dry_run(page, "Changes/Land", request)
    preview.values.update(conflicts=await load_conflicts(page, trial.conflict_details))
    queue = await _queue_of(page, branch)
    is_branch = source.ref.startswith(_BRANCHES) and not any(sign in revision for sign in "~^")
    source_ref = source.ref if is_branch else ""
    why_kept = await _why_kept(page, request, source_ref) if source_ref else ""
    has_landed = trial.outcome == "unchanged"
    may_delete = bool(source_ref) and not why_kept and (has_landed or not queue)
    preview.values.update(
        trial=trial, queue=queue, source_ref=source_ref, why_kept=why_kept, may_delete=may_delete
    )

    # The branch that is landed on may move, as it does all the time in a fleet, unless that changes these.
    listed = [commit.oid for commit in commits.first]
    preview.facts = source.commit, branch, listed, commits.total, squash, has_landed, bool(queue), may_delete
    if has_landed and may_delete:
        preview.perform = partial(_delete_source, source_ref, source.commit)
    elif trial.outcome not in ("conflict", "unchanged"):
        preview.perform = partial(_land, request, source_ref, may_delete)


async def preview_revert(page: Page, preview: Preview) -> None:
    """Work out what reverting a commit, its whole landing, or the landing of a version would do."""
    preview.title = "Revert"
    branch = _branch_of(page)
    request = api.RevertRequest(name=page.name, branch=branch)
    preview.values.update(branch=branch)
    if page.query.get("version"):
        request.versions.append(page.number("version"))
        preview.title = f"Revert a landing on {short_ref(branch)}"
    else:
        oid = (await _resolve(page, required(page, "commit"))).commit
        [commit] = (await commits_between(page, "", oid)).first
        request.commits.append(oid)
        request.landing = bool(page.query.get("landing"))
        if len(commit.parents) > 1 and not request.landing:
            request.mainline = min(page.number("mainline", 1), _MAINLINE_MAX)
        preview.title = (
            f"Revert {'the landing of ' if request.landing else ''}{oid[:10]} on {short_ref(branch)}"
        )
        preview.values.update(commit=commit, whole_landing=request.landing, mainline=request.mainline)

    trial = await _dry_run(page, "Changes/Revert", request)
    preview.values.update(conflicts=await load_conflicts(page, trial.conflict_details))
    queue = await _queue_of(page, branch)
    [target] = trial.targets
    commits = await commits_between(page, target.before, target.after)
    files = await files_between(page, target.before, target.after)
    preview.values.update(trial=trial, queue=queue, target=target, commits=commits, files=files)
    preview.facts = branch, target.before, target.after, bool(queue)
    if trial.outcome not in ("conflict", "unchanged"):
        preview.perform = partial(_revert, request)


def _branch_of(page: Page) -> str:
    branch = page.query.get("branch") or page.repository.default_branch
    return _BRANCHES + branch.removeprefix(_BRANCHES)


async def _resolve(page: Page, revision: str) -> contents_pb2.Resolved:
    request = contents_pb2.ResolveRequest(name=page.name, revision=revision)
    resolved: contents_pb2.Resolved = await page.call("Contents/Resolve", request)
    if not resolved.commit:
        raise InvalidArgument(f"{revision} is a {resolved.kind}, and not a commit")
    return resolved


async def _dry_run(page: Page, method: str, request: api.LandRequest | api.RevertRequest) -> api.CommitResult:
    trial = type(request)(dry_run=True)
    trial.MergeFrom(request)  # type: ignore[arg-type]
    result: api.CommitResult = await page.call(method, trial)
    return result


async def _queue_of(page: Page, branch: str) -> checks_pb2.BranchQueue | None:
    """Return the merge queue that a change to this branch would join, if the branch requires checks."""
    request = checks_pb2.GetQueuesRequest(name=page.name, branch=branch, entries_max=0, results_max=0)
    with suppress(FailedPrecondition):
        queues: checks_pb2.Queues = await page.call("Queue/GetQueues", request)
        return next((queue for queue in queues.queues if queue.required_checks), None)
    return None


async def _why_kept(page: Page, landing: api.LandRequest, source_ref: str) -> str:
    """Return why the caller could not delete the branch after landing it, or nothing if it could."""
    request = api.LandRequest(
        name=page.name, branch=landing.branch, revision=source_ref, squash=landing.squash, delete_source=True
    )
    try:
        await _dry_run(page, "Changes/Land", request)
    except REFUSALS as error:
        return str(error)
    return ""


async def _land(
    request: api.LandRequest, source_ref: str, may_delete: bool, page: Page, receipt: Receipt
) -> None:
    request.nowait = True
    request.message = _message(page) if request.squash else ""
    result = await page.call("Changes/Land", request)
    _record(page, receipt, result, request.branch)
    if result.outcome == "queued":
        receipt.landed_source = source_ref
    elif result.outcome != "conflict" and may_delete and page.form.get("delete"):
        try:
            await _delete_source(source_ref, request.revision, page, receipt)
        except RavennaError as error:  # The landing stands.
            cause = "it has moved since the preview" if isinstance(error, Aborted) else error
            verdict = "was not deleted" if isinstance(error, REFUSALS) else "may not have been deleted"
            receipt.messages.append(f"The branch {short_ref(source_ref)} {verdict}: {cause}.")
            receipt.state = "incomplete"


async def _delete_source(ref: str, expected: str, page: Page, receipt: Receipt) -> None:
    deletion = api.RefUpdate(ref=ref, expected=expected, delete=True)
    await page.call("Changes/UpdateRefs", api.UpdateRefsRequest(name=page.name, updates=[deletion]))
    receipt.messages.append(f"The branch {short_ref(ref)} was deleted.")
    receipt.links.append(("Restore the branch", links.address(page.name, "undo", ref=ref)))


async def _revert(request: api.RevertRequest, page: Page, receipt: Receipt) -> None:
    request.nowait = True
    request.message = _message(page)
    _record(page, receipt, await page.call("Changes/Revert", request), request.branch)


def _message(page: Page) -> str:
    return page.form.get("message", "").replace("\r\n", "\n").strip()


def _record(page: Page, receipt: Receipt, result: api.CommitResult, branch: str) -> None:
    """Put the result of a landing or a revert into words."""
    name = short_ref(branch)
    if result.outcome == "queued":
        receipt.entry_id = result.entry_id
        receipt.messages.append(f"It joined the queue of {name} as entry {result.entry_id}.")
        receipt.links.append(("See the queue", links.address(page.name, "queue", branch=name)))
    elif result.outcome == "conflict":
        receipt.state = "refused"
        receipt.conflicts = result.conflicts[:_CONFLICTS_KEPT]
        files = plural(len(result.conflicts), "file")
        receipt.messages.append(
            f"The branch {name} has moved since the preview, and now conflicts in {files}."
        )
    elif result.outcome == "unchanged":
        receipt.messages.append(f"There was nothing left to do on {name}, so it has not changed.")
    else:
        how = f", {_HOW[result.outcome]}" if result.outcome in _HOW else ""
        what = "The revert" if result.outcome == "reverted" else "It"
        receipt.messages.append(f"{what} has landed on {name} at {result.commit[:10]}{how}.")
        receipt.links.append(("See the commit", links.address(page.name, "commit", result.commit)))
