"""The list of a repository's branches, and the page of one branch's overlaps.

The list follows pushes while they are few. Under a busy fleet it would change wholly between two glances, so
there it holds still, and says how much has happened since it was made.
"""

from ravenna.errors import InvalidArgument
from ravenna.git.refnames import CANDIDATES
from ravenna.proto.contents_pb2 import BranchPage, ListBranchesRequest
from ravenna.proto.overlaps_pb2 import ListOverlapsRequest
from ravenna.services.frontend.console.fleet import columns
from ravenna.services.frontend.console.fleet.cursor import Cursor, Row
from ravenna.services.frontend.console.page import Page, Response

ROWS = 30
_PAGE_NUMBER_MAX = 100_000_000

# The time for each costly column: before the list is shown, and in each try afterwards.
_FIRST_SECONDS = 0.2
_LATER_SECONDS = 1.0
_TRIES_MAX = 5


async def show(page: Page) -> Response:
    """Show one page of the branches that match a search."""
    cursor = Cursor.of(page)
    version = page.repository.version
    began_ms = page.runtime.now_ms()
    if page.is_poll and (cursor.is_busy(version) or not cursor.is_due(version, began_ms)):
        return await _update_in_place(page, cursor)

    number = min(max(page.number("page", 1), 1), _PAGE_NUMBER_MAX)
    listed = await _list(page, number)
    last_number = max(-(-listed.matches // ROWS), 1)
    if number > last_number:  # Branches have gone since the link was made.
        number = last_number
        listed = await _list(page, number)

    default_ref = f"refs/heads/{page.repository.default_branch}"
    rows = [Row(n, one.name, one.oid) for n, one in enumerate(listed.branches) if one.name != default_ref]
    for row in rows:  # A queue's candidate would overlap the very changes that it holds.
        row.lacks_overlaps = not row.ref.startswith(CANDIDATES.decode())
    known = await columns.work_out(page, rows, _FIRST_SECONDS)
    cursor.unfinished = _unfinished(rows)
    cursor.tries = 0
    # The first load fills caches, and says little of what the next will cost.
    now_ms = page.runtime.now_ms()
    cursor.note_made(listed.version, began_ms if page.is_poll else now_ms, now_ms)
    return await page.render(
        "fleet/branches.html",
        live=cursor.encode(),
        every=0.5 if cursor.unfinished else 2,
        listed=listed,
        known=known,
        default_ref=default_ref,
        number=number,
        last_number=last_number,
        skipped=(number - 1) * ROWS,
        recent_branches=columns.RECENT_BRANCHES,
    )


async def _list(page: Page, number: int) -> BranchPage:
    request = ListBranchesRequest(
        name=page.name,
        search=page.query.get("q", "").strip(),
        token_id=page.query.get("token", ""),
        order=page.query.get("order", ""),
        skip=(number - 1) * ROWS,
        page_size=ROWS,
    )
    listed: BranchPage = await page.call("Contents/ListBranches", request)
    return listed


async def _update_in_place(page: Page, cursor: Cursor) -> Response:
    """Answer a poll without touching the rows: fill in cells that they lack, and say if they are old."""
    version = page.repository.version
    if version == cursor.list_version and not cursor.unfinished:
        return page.unchanged()
    rows = cursor.unfinished[:ROWS]
    cursor.tries += 1
    if cursor.is_busy(version):
        # The branches to compare with are new at each try, so it would never end. Pushes need the time more.
        for row in rows:
            row.lacks_overlaps = False
        cursor.tries = _TRIES_MAX  # The counts get this one try.
    known = await columns.work_out(page, rows, _LATER_SECONDS)
    cursor.unfinished = _unfinished(rows) if cursor.tries < _TRIES_MAX else []
    return await page.render(
        "fleet/branches_update.html",
        live=cursor.encode(),
        rows=rows,
        known=known,
        new_versions=max(version - cursor.list_version, 0),
    )


def _unfinished(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.lacks_counts or row.lacks_overlaps]


async def show_overlaps(page: Page) -> Response:
    """Show all the other work that touches one branch's files."""
    branch = page.query.get("branch", "")
    if not branch:
        raise InvalidArgument("name the branch whose overlaps to find, as ?branch=NAME")
    request = ListOverlapsRequest(name=page.name, branch=branch, page_token=page.query.get("page", ""))
    found = await page.call("Overlaps/ListOverlaps", request)
    return await page.render("fleet/overlaps.html", branch=branch, found=found)
