"""Answer a request for the page of a branch's queue."""

from ravenna.errors import FailedPrecondition, NotFound
from ravenna.git.refnames import landing_ref
from ravenna.proto import checks_pb2 as api
from ravenna.proto.spelling import from_text, to_text
from ravenna.services.frontend.console.filters import short_ref
from ravenna.services.frontend.console.page import Page, Response
from ravenna.services.frontend.console.queue import views

_ENTRIES_SHOWN = 20
_FAILURES_SHOWN = 5
_FAILURES_MAX = 100  # when more are asked for
_LANDINGS_SHOWN = 10
_SKIP_MAX = 2**32 - 1  # the most that the API's field holds
# With no write at all, the chart still moves on, and a queue can become stuck.
_TICK_SECONDS = 20


async def show(page: Page) -> Response:
    """Show what waits for a branch, what is being tested, what has failed, and what has landed."""
    cursor = f"{page.repository.version}-{int(page.now.timestamp()) // _TICK_SECONDS}"
    if page.is_unchanged(cursor):
        return page.unchanged()

    period = page.query.get("period") or "day"
    request = api.GetLandingsRequest(name=page.name, branch=page.query.get("branch", ""), period=period)
    landings: api.Landings = await page.call("Queue/GetLandings", request)
    branch = short_ref(landings.branch)

    actor = page.query.get("actor", "").strip()
    skip = min(page.number("skip"), _SKIP_MAX)
    failures_max = _FAILURES_MAX if page.query.get("failures") == "all" else _FAILURES_SHOWN
    queue = await _queue_of(page, landings.branch, actor, skip, failures_max + 1)
    if not (queue or landings.commit or branch == page.repository.default_branch):
        raise NotFound(f"there is no branch {branch}")

    return await page.render(
        "queue/page.html",
        live=cursor,
        every=views.poll_seconds(queue),
        views=views,
        branch=branch,
        queue=queue,
        silence=views.silence_of(queue, page.now) if queue else None,
        actor=actor,
        skip=skip,
        page_size=_ENTRIES_SHOWN,
        failures_max=failures_max,
        landings=landings,
        latest=landings.latest[:_LANDINGS_SHOWN],
        period=period,
        may_cancel=page.may("Queue/CancelEntry"),
        may_revert=page.may_update(to_text(landing_ref(from_text(landings.branch)))),
    )


async def _queue_of(
    page: Page, branch: str, actor: str, skip: int, failures_max: int
) -> api.BranchQueue | None:
    """Return a part of a branch's queue, or None if the branch requires no check."""
    request = api.GetQueuesRequest(
        name=page.name,
        branch=branch,
        actor=actor,
        entries_skip=skip,
        entries_max=_ENTRIES_SHOWN,
        results_max=failures_max,
        failures_only=True,
        with_subjects=True,
    )
    try:
        reply: api.Queues = await page.call("Queue/GetQueues", request)
    except FailedPrecondition:
        return None
    return reply.queues[0]
