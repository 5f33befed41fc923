"""The commits and the files that a preview lists."""

from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.page import Page

COMMITS_SHOWN = 50
FILES_SHOWN = 100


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


async def files_between(
    page: Page, base: str, head: str, from_merge_base: bool = False
) -> api.DiffPage | None:
    """Return the first of the files that differ, or None if the two cannot be compared."""
    request = api.DiffRequest(
        name=page.name,
        base=base,
        revision=head,
        from_merge_base=from_merge_base,
        names_only=True,
        with_stats=True,
        page_size=FILES_SHOWN,
    )
    with suppress(FailedPrecondition, InvalidArgument, NotFound):  # The dry run says what that means.
        files: api.DiffPage = await page.call("Contents/Diff", request)
        return files
    return None
