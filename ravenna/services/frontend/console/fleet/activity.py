"""The page of a repository's events, live and past, with its charts of pushes and packs."""

from datetime import datetime
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.proto.api_pb2 import GetRepositoryRequest, Rates
from ravenna.proto.events_pb2 import HistoryRequest
from ravenna.services.frontend.console.charts import BarChart, Series, bar_chart
from ravenna.services.frontend.console.fleet import feed
from ravenna.services.frontend.console.fleet.cursor import Cursor
from ravenna.services.frontend.console.page import Page, Response

_CHART_SECONDS = 60
_AVERAGED_SECONDS = 5  # for the rate of pushes "now"
_IDLE_CHARTS_MS = 5000  # how often the charts move on while nothing happens


class Charts(NamedTuple):
    """The two charts, and the figures above them."""

    pushes: BarChart
    packs: BarChart
    pushes_per_second: float
    push_count: int  # in all of the chart
    pack_count: int


async def show(page: Page) -> Response:
    """Show the events that pass the reader's filters, and on the newest page the charts too."""
    cursor = Cursor.of(page)
    version = page.repository.version
    now_ms = page.runtime.now_ms()
    if page.is_poll and version == cursor.feed_version and now_ms < cursor.made_ms + _IDLE_CHARTS_MS:
        return page.unchanged()
    every = feed.poll_seconds(page, cursor)
    try:
        rows = await feed.read(page, _filters(page), cursor)
    except InvalidArgument as error:  # The form stays, so that the filter can be put right.
        return await page.render("fleet/activity.html", 400, problem=error, feed=feed.Feed([]), charts=None)
    if not feed.is_newest(page):
        return await page.render("fleet/activity.html", problem="", feed=rows, charts=None)
    rates = await page.call("Repositories/GetRates", GetRepositoryRequest(name=page.name))
    cursor.note_made(version, now_ms, now_ms)
    return await page.render(
        "fleet/activity.html",
        live=cursor.encode(),
        every=every,
        problem="",
        feed=rows,
        charts=_charts_of(rates),
    )


def _filters(page: Page) -> HistoryRequest:
    kind = page.query.get("kind", "")
    if kind not in ("", "refs", "settings", "checks"):
        raise InvalidArgument("kind must be refs, settings or checks")
    ref = page.query.get("ref", "").strip()
    if kind == "settings":
        actions = "only"
    elif kind == "refs" or ref or page.repository.outsider:
        actions = "exclude"
    else:
        actions = "include"
    return HistoryRequest(
        refs=[ref] if ref else [],
        actor=page.query.get("actor", "").strip(),
        until=page.query.get("until", "").strip(),
        actions=actions,
        statuses=kind == "checks",
    )


def _charts_of(rates: Rates) -> Charts:
    pushes = rates.pushes[-_CHART_SECONDS:]
    packs = rates.packs[-_CHART_SECONDS:]
    start_seconds = int(datetime.fromisoformat(rates.time).timestamp()) - len(pushes) + 1
    whole_seconds = pushes[-1 - _AVERAGED_SECONDS : -1]  # The last second is still running.
    return Charts(
        pushes=bar_chart([Series("Pushes", pushes)], start_seconds, 1),
        packs=bar_chart([Series("Packs", packs, "good")], start_seconds, 1),
        pushes_per_second=sum(whole_seconds) / _AVERAGED_SECONDS,
        push_count=sum(pushes),
        pack_count=packs[-1],
    )
