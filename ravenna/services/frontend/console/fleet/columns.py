"""The costly columns of the list of branches, for as many rows as there is time for.

The replica caches what it has counted and read, so each try goes further than the last.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, LimitExceeded, NotFound, Unavailable
from ravenna.proto.contents_pb2 import CompareManyRequest, Comparison
from ravenna.proto.overlaps_pb2 import ListOverlapsRequest, OverlapList
from ravenna.services.frontend.console.fleet.cursor import Row
from ravenna.services.frontend.console.page import Page

RECENT_BRANCHES = 200  # with which a row is compared. To compare it with 50,000 would take seconds.
_OVERLAPS_MAX = 10  # that get a trial merge, for one row


class OverlapSummary(NamedTuple):
    """What a row says of its branch's overlaps."""

    total: int
    conflicts: int
    has_more: bool
    conflicts_with_base: bool
    has_landed: bool


class Columns(NamedTuple):
    """What has been worked out, by the number of the row."""

    counts: dict[int, Comparison]
    overlaps: dict[int, OverlapSummary]


async def work_out(page: Page, rows: Sequence[Row], seconds: float) -> Columns:
    """Spend up to `seconds` on each column, and mark in the rows what they no longer lack."""
    columns = Columns({}, {})
    # A column is not worth the page. Its cells link to pages that say what is wrong.
    with suppress(NotFound, LimitExceeded, Unavailable, TimeoutError):
        # The call limits its counting, and gives what it has by then. But it must first find the commits.
        async with asyncio.timeout(2 * seconds):
            await _count(page, [row for row in rows if row.lacks_counts], seconds, columns.counts)
    with suppress(TimeoutError, Unavailable):
        async with asyncio.timeout(seconds):
            await _find_overlaps(page, [row for row in rows if row.lacks_overlaps], columns.overlaps)
    return columns


async def _count(page: Page, rows: list[Row], seconds: float, counts: dict[int, Comparison]) -> None:
    if not rows:
        return
    request = CompareManyRequest(
        name=page.name, revisions=[row.oid for row in rows], milliseconds=int(1000 * seconds)
    )
    reply = await page.call("Contents/CompareMany", request)
    by_commit = {comparison.commit: comparison for comparison in reply.comparisons}
    for row in rows:
        if row.oid in by_commit:
            counts[row.number] = by_commit[row.oid]
            row.lacks_counts = False


async def _find_overlaps(page: Page, rows: list[Row], overlaps: dict[int, OverlapSummary]) -> None:
    for row in rows:
        request = ListOverlapsRequest(
            name=page.name, branch=row.ref, page_size=_OVERLAPS_MAX, recent_branches=RECENT_BRANCHES
        )
        with suppress(FailedPrecondition, LimitExceeded, NotFound):  # It is unrelated, huge, or gone.
            overlaps[row.number] = _summarize(await page.call("Overlaps/ListOverlaps", request))
        row.lacks_overlaps = False


def _summarize(found: OverlapList) -> OverlapSummary:
    return OverlapSummary(
        total=len(found.overlaps),
        conflicts=sum(overlap.verdict == "conflict" for overlap in found.overlaps),
        has_more=bool(found.next_page_token),
        conflicts_with_base=bool(found.base_conflicts),
        has_landed=not found.changed_files,
    )
