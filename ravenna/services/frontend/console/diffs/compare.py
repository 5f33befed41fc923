"""A revision against a base: its commits, its checks, whether it can land, and its diff."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.proto import checks_pb2, overlaps_pb2
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.diffs.calls import or_error, together, unless_too_large
from ravenna.services.frontend.console.diffs.view import load_diff
from ravenna.services.frontend.console.page import Page, Response

_BRANCHES = "refs/heads/"
_OID_DIGITS = (40, 64)


class Range(NamedTuple):
    """What an address asks to compare. An empty revision is the default branch."""

    base: str
    revision: str
    is_direct: bool = False  # BASE..REV compares the two trees, and not the revision with the merge base.


def parse_range(text: str) -> Range:
    """Parse REV, BASE...REV or BASE..REV. No ref's name holds two dots in a row."""
    for dots in "...", "..":
        base, found, revision = text.partition(dots)
        if found:
            return Range(base, revision, is_direct=dots == "..")
    return Range("", text)


def _is_no_object(revision: str) -> bool:
    """Whether it is the id of zeros, with which a webhook's link stands for a ref that did not exist."""
    return len(revision) in _OID_DIGITS and not revision.strip("0")


@dataclass
class Prospects:
    """What would come of landing a revision on a branch. Text in place of a reply is the call's error."""

    landed: api.LandedAs | str
    overlaps: overlaps_pb2.OverlapList | str | None  # None if the search was given up as too slow


async def show(page: Page) -> Response:
    """Show /compare/RANGE, or with no range the form that asks for one."""
    if page.query.get("revision", "").strip():
        base = page.query.get("base", "").strip() or page.repository.default_branch
        return page.redirect(page.repo_url("compare", f"{base}...{page.query['revision'].strip()}"))
    if not page.params["rest"]:
        return await page.render("diffs/compare_form.html")

    wanted = parse_range(page.params["rest"])
    if _is_no_object(wanted.revision):
        if _is_no_object(wanted.base):
            raise InvalidArgument("an id of zeros names no commit")
        return page.redirect(page.repo_url("commit", wanted.base))
    if _is_no_object(wanted.base):
        return await _show_created(page, wanted.revision)
    return await _show_range(page, wanted)


async def _show_created(page: Page, revision: str) -> Response:
    """Send a new ref's link on to what it adds to the default branch, or else to its commit."""
    comparison = await or_error(
        page.call("Contents/Compare", api.CompareRequest(name=page.name, revision=revision))
    )
    adds_commits = not isinstance(comparison, str) and comparison.ahead
    return page.redirect(page.repo_url("compare" if adds_commits else "commit", revision))


async def _show_range(page: Page, wanted: Range) -> Response:
    name = page.name
    # Refs may move between the calls, so the later ones are given oids.
    base, head = await together(
        page.call("Contents/Resolve", api.ResolveRequest(name=name, revision=wanted.base)),
        page.call("Contents/Resolve", api.ResolveRequest(name=name, revision=wanted.revision)),
    )
    request = api.CompareRequest(name=name, base=base.oid, revision=head.oid)
    comparison: api.Comparison = await page.call("Contents/Compare", request)
    base_branch = _branch_of(base, wanted.base)
    head_branch = _branch_of(head, wanted.revision)

    from_merge_base = bool(comparison.merge_bases) and not wanted.is_direct
    diff_base = comparison.merge_bases[0] if from_merge_base else comparison.base
    log_request = api.LogRequest(
        name=name,
        revision=comparison.commit,
        exclude=comparison.base,
        page_size=page.limits.diff_page.compared_commits_max,
    )
    checks_request = checks_pb2.ListStatusesRequest(name=name, revision=comparison.commit)
    diff, log, checks, prospects = await together(
        unless_too_large(load_diff(page, diff_base, comparison.commit)),
        page.call("Contents/Log", log_request),
        page.call("Checks/ListStatuses", checks_request),
        _prospects(page, comparison, base_branch, head_branch),
    )
    default_branch = page.repository.default_branch
    return await page.render(
        "diffs/compare.html",
        wanted=wanted._replace(
            base=wanted.base or default_branch, revision=wanted.revision or default_branch
        ),
        comparison=comparison,
        base_branch=base_branch,
        head_branch=head_branch,
        diff=diff,
        commits=log.commits,
        statuses=checks.statuses,
        prospects=prospects,
    )


def _branch_of(resolved: api.Resolved, revision: str) -> str:
    """Return the short name of the branch whose tip a revision names, if it does. So main~2 gives none."""
    has_steps = "~" in revision or "^" in revision
    return (
        resolved.ref.removeprefix(_BRANCHES) if resolved.ref.startswith(_BRANCHES) and not has_steps else ""
    )


async def _prospects(
    page: Page, comparison: api.Comparison, base_branch: str, head_branch: str
) -> Prospects | None:
    """Find whether the revision has landed or would conflict, unless there is no branch for it to land on."""
    is_first_page = not (page.query.get("page") or page.query.get("file"))
    if not (base_branch and comparison.ahead and comparison.merge_bases and is_first_page):
        return None
    find = api.FindLandedRequest(name=page.name, revision=comparison.commit, branch=comparison.base)
    search = overlaps_pb2.ListOverlapsRequest(
        name=page.name,
        branch=_BRANCHES + head_branch if head_branch else comparison.commit,
        base=_BRANCHES + base_branch,
        page_size=page.limits.diff_page.compared_overlaps_max,
        page_token=page.query.get("overlaps", ""),
    )
    landed, overlaps = await together(
        or_error(page.call("Contents/FindLanded", find)), _overlaps_in_time(page, search)
    )
    return Prospects(landed, overlaps)


async def _overlaps_in_time(
    page: Page, request: overlaps_pb2.ListOverlapsRequest
) -> overlaps_pb2.OverlapList | str | None:
    """Among very many branches the search takes seconds, for which only a page with ?wait=1 waits."""
    seconds = None if page.query.get("wait") else page.limits.diff_page.overlaps_wait_seconds
    try:
        async with asyncio.timeout(seconds):
            return await or_error(page.call("Overlaps/ListOverlaps", request))
    except TimeoutError:
        return None
