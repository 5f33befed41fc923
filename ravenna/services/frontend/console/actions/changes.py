"""The commits and the files that a preview lists."""

from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument, LimitExceeded, NotFound
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.diffs import DiffView, load_diff
from ravenna.services.frontend.console.page import Page

COMMITS_SHOWN = 50


class Commits(NamedTuple):
    """The first of some commits, newest first, and how many there are."""

    first: list[api.Commit]
    total: int


async def commits_between(page: Page, base: str, head: str) -> Commits:
    """Return the commits that `head` has and `base` lacks. With no base, that is `head` alone."""
    size = COMMITS_SHOWN if base else 1
    log = await page.call(
        "Contents/Log", api.LogRequest(name=page.name, revision=head, exclude=base, page_size=size)
    )
    total = len(log.commits)
    if base and log.next_page_token:
        total = (
            await page.call("Contents/Compare", api.CompareRequest(name=page.name, base=base, revision=head))
        ).ahead
    return Commits(list(log.commits), total)


async def files_between(page: Page, base: str, head: str, from_merge_base: bool = False) -> DiffView | None:
    """Return the first page of a diff, or None if there is none to show. No action depends on it."""
    if page.form:  # The preview is being checked, and will not be shown.
        return None
    with suppress(DeadlineExceeded, FailedPrecondition, InvalidArgument, LimitExceeded, NotFound):
        return await load_diff(page, base, head, from_merge_base=from_merge_base, is_preview=True)
    return None
