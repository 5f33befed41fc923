"""A commit's page: its message, its checks, who landed it, and its diff."""

from ravenna.errors import NotFound
from ravenna.proto import checks_pb2
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.diffs.calls import or_error, together, unless_too_large
from ravenna.services.frontend.console.diffs.view import load_diff
from ravenna.services.frontend.console.page import Page, Response

_HEADING_CHARS_MAX = 200


async def show(page: Page) -> Response:
    """Show /commit/REV. A merge's diff is against its first parent, or the one that ?parent= counts to."""
    request = api.LogRequest(name=page.name, revision=page.params["rest"], page_size=1)
    commit: api.Commit = (await page.call("Contents/Log", request)).commits[0]
    parent_number = page.number("parent") or 1
    if parent_number > max(len(commit.parents), 1):
        raise NotFound(f"commit {commit.oid} has no parent {parent_number}")
    base = commit.parents[parent_number - 1] if commit.parents else ""

    trace = api.FindLandedRequest(name=page.name, revision=commit.oid, trace=True)
    diff, checks, landed = await together(
        unless_too_large(load_diff(page, base, commit.oid)),
        page.call("Checks/ListStatuses", checks_pb2.ListStatusesRequest(name=page.name, revision=commit.oid)),
        or_error(page.call("Contents/FindLanded", trace)),
    )
    return await page.render(
        "diffs/commit.html",
        commit=commit,
        heading_chars_max=_HEADING_CHARS_MAX,
        body=body_of(commit.message, commit.subject),
        parent_number=parent_number,
        diff=diff,
        statuses=checks.statuses,
        landed=landed,
    )


def body_of(message: str, subject: str) -> str:
    """Return what the heading leaves of a message: all of it, unless the subject is a short first line."""
    text = message.replace("\r\n", "\n").strip("\n")
    first_line, _, rest = text.partition("\n")
    is_whole_heading = first_line.strip() == subject.strip() and len(subject) <= _HEADING_CHARS_MAX
    return rest.strip("\n") if is_whole_heading else text
