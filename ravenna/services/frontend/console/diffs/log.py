"""The log: a revision's commits, or those that change one path, newest first and grouped by day."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from ravenna.errors import InvalidArgument, NotFound
from ravenna.git import refnames
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import earlier_token
from ravenna.services.frontend.console import home
from ravenna.services.frontend.console.filters import moment
from ravenna.services.frontend.console.page import Page, Response

_FILTERS = ("text", "author", "actor", "since", "until")  # in the query, and as fields of the request


async def show(page: Page) -> Response:
    """Show /commits/REV/PATH. Both are optional."""
    if not page.repository.refs and not page.params["rest"]:
        return await home.show_empty_repository(page)
    revision, path = await _split(page)
    filters = {key: page.query.get(key, "").strip() for key in _FILTERS}
    request = api.LogRequest(
        name=page.name,
        revision=revision,
        exclude=page.query.get("exclude", ""),
        paths=[f":(literal){path}"] if path else [],
        page_size=page.limits.diff_page.log_page_commits_max,
        page_token=page.query.get("page", ""),
    )
    for key, value in filters.items():
        setattr(request, key, value)
    log: api.LogPage = await page.call("Contents/Log", request)
    return await page.render(
        "diffs/log.html",
        revision=revision,
        path=path,
        filters=filters,
        days=_by_day(log.commits),
        next_token=log.next_page_token,
        previous_token=earlier_token(request.page_token, request.page_size),
    )


async def _split(page: Page) -> tuple[str, str]:
    """Split REV/PATH, both of which may hold slashes. A file that has been deleted has a history too.

    So the path cannot decide. The shortest ref wins, and a short oid counts only if no ref does.
    """
    names = (page.params["rest"] or page.repository.default_branch).split("/")
    splits = [
        ("/".join(names[:count]), "/".join(names[count:]))
        for count in range(1, min(len(names), refnames.PARTS_MAX) + 1)
    ]
    by_oid = None
    for revision, path in splits:
        with suppress(NotFound, InvalidArgument):
            request = api.ResolveRequest(name=page.name, revision=revision)
            if (await page.call("Contents/Resolve", request)).ref:
                return revision, path
            by_oid = revision, path
    return by_oid or splits[-1]  # Then the log's own error names all that was asked for.


def _by_day(commits: Iterable[api.Commit]) -> list[tuple[str, list[api.Commit]]]:
    return [(day, list(group)) for day, group in groupby(commits, key=_day_of)]


def _day_of(commit: api.Commit) -> str:
    """Return the day in UTC on which a commit was made, which is also what the filters go by."""
    time = moment(commit.committer.time)
    return f"{time.day} {time:%B %Y}" if time else "No date"
