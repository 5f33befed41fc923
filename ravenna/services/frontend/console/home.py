"""The home page, with the repositories and the nodes, and the page of a repository that is still empty."""

from ravenna.access import rights
from ravenna.proto import api_pb2 as api
from ravenna.services.frontend.console import first_push
from ravenna.services.frontend.console.page import Page, Response

_ROWS = 50
_POLL_SECONDS = 3


async def show(page: Page) -> Response:
    """List the repositories whose names hold what was searched for, and the nodes."""
    search = page.query.get("q", "").strip()
    page_token = page.query.get("page", "")
    # A search may read every name, which is too much to repeat with each poll.
    listing = None
    if not (search and page.is_poll):
        request = api.ListRepositoriesRequest(contains=search, page_size=_ROWS, page_token=page_token)
        listing = await page.call("Repositories/ListRepositories", request)
    cluster = None
    if page.may("Cluster/GetStatus"):
        cluster = await page.call("Cluster/GetStatus", api.GetStatusRequest())

    name = first_push.repository_for(page.caller)
    return await page.render(
        "home.html",
        live="home",
        every=_POLL_SECONDS,
        search=search,
        listing=listing,
        cluster=cluster,
        is_first_visit=listing is not None and not (listing.repositories or search or page_token),
        name=name,
        commands=_commands(page, name, "main"),
        may_create=rights.may_create(page.caller),
    )


async def show_empty_repository(page: Page) -> Response:
    """Say how to push to a repository that has no refs. The page loads again once it has some."""
    if page.is_unchanged("empty"):
        return page.unchanged()
    may_write = page.may("Changes/UpdateRefs")
    commands = _commands(page, page.name, page.repository.default_branch) if may_write else ""
    return await page.render("empty_repository.html", live="empty", commands=commands, may_write=may_write)


def _commands(page: Page, name: str, default_branch: str) -> str:
    ref = first_push.ref_for(page.caller, default_branch, page.repository.rules)
    return first_push.commands(page.base_url, name, ref) if name and ref else ""
