"""Read the events for a feed: a page of the past, or what is new since the last poll.

A poll asks by version, so an outage skips nothing. If more has happened than a person can read, it gives the
newest events and a gap, which says how many were left out and leads to them. To count those, the server would
have to decode every push. So it counts a small burst, and estimates a large one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.proto.envelope import copy_message
from ravenna.proto.events_pb2 import Event, HistoryPage, HistoryRequest
from ravenna.services.frontend.console.fleet.cursor import Cursor
from ravenna.services.frontend.console.page import Page

_PAGE_EVENTS = 50
_BUSY_POLL_EVENTS = 15
_COUNTED_VERSIONS_MAX = 200  # Up to so many new versions, their events are counted.
_COUNTED_EVENTS_MAX = 500
_SEARCHED_VERSIONS_MAX = 50_000  # in one poll, so that it ends in time even after a day in a hidden tab


class Gap(NamedTuple):
    """Events that a feed has left out."""

    through_version: int  # The newest of them is no later than this.
    event_count: int = 0  # zero if it is not known
    precision: str = ""  # "About" or "Over", if the count is not exact


class Feed(NamedTuple):
    """The rows to show."""

    events: Sequence[Event]  # newest first
    gap: Gap | None = None  # after them
    next_page_token: str = ""


async def read(page: Page, filters: HistoryRequest, cursor: Cursor) -> Feed:
    """Read the events that pass some filters, and move the cursor past them."""
    request = copy_message(filters)
    request.name = page.name
    if not page.is_poll:
        request.page_size = _PAGE_EVENTS
        request.page_token = page.query.get("page", "")
        request.through_version = page.number("through")
        past = await page.call("Events/History", request)
        cursor.feed_version = past.version
        return Feed(past.events, next_page_token=past.next_page_token)

    after = cursor.feed_version
    through = page.repository.version
    if through <= after:
        return Feed([])
    is_small = through - after <= _COUNTED_VERSIONS_MAX
    request.page_size = _COUNTED_EVENTS_MAX if is_small else _BUSY_POLL_EVENTS
    request.after_version = max(after, through - _SEARCHED_VERSIONS_MAX)
    request.through_version = through
    news = await page.call("Events/History", request)
    cursor.feed_version = through
    if is_small:
        return _counted(news)
    # A restore skips versions, and what is past retention cannot be shown.
    after = max(after, page.repository.oldest_watch_version)
    if news.next_page_token and news.events:
        return Feed(news.events, _estimated_gap(news.events, after, through))
    if news.next_page_token:
        return Feed([], Gap(through))
    return Feed(news.events, Gap(request.after_version) if request.after_version > after else None)


def poll_seconds(page: Page, cursor: Cursor) -> int:
    """Return the time until the next poll, which is longer while the feed is busy. Ask before `read`."""
    is_busy = page.is_poll and page.repository.version - cursor.feed_version > _COUNTED_VERSIONS_MAX
    return 4 if is_busy else 2


def is_newest(page: Page) -> bool:
    """Tell whether a page's feed starts at the present, and so can be live."""
    return not any(page.query.get(key) for key in ("page", "through", "until"))


def _counted(news: HistoryPage) -> Feed:
    shown = news.events[:_PAGE_EVENTS]
    left_out = news.events[_PAGE_EVENTS:]
    if not left_out:
        return Feed(shown, Gap(shown[-1].version) if shown and news.next_page_token else None)
    return Feed(shown, Gap(left_out[0].version, len(left_out), "Over" if news.next_page_token else ""))


def _estimated_gap(shown: Sequence[Event], after: int, through: int) -> Gap:
    """Take the versions that were not read to have as many events each as those that were."""
    oldest = shown[-1].version
    count = len(shown) * (oldest - 1 - after) // (through - oldest + 1)
    two_digits = round(count, 2 - len(str(count)))
    return Gap(oldest, max(two_digits, 0), "About")
