"""Go to the same path on another branch or tag. Only one page of refs is ever listed."""

from contextlib import suppress

from ravenna.errors import InvalidArgument, NotFound
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.code.location import locate, locate_in, resolve
from ravenna.services.frontend.console.filters import short_ref
from ravenna.services.frontend.console.page import Page, Response


async def show_refs(page: Page, lacks_default_branch: bool = False) -> Response:
    """List the branches that hold ?q=, and the tags that start with it. The script puts this in a menu."""
    query = page.query.get("q", "").strip()
    request = api.ListBranchesRequest(
        name=page.name,
        search=query,
        page_size=page.limits.browsing.shown_refs_max,
        page_token=page.query.get("branches", ""),
    )
    branches: api.BranchPage = await page.call("Contents/ListBranches", request)
    tags = await _tags(page, query, page.query.get("tags", ""))
    commit = ""
    if query and not branches.branches and not tags.refs:
        with suppress(NotFound, InvalidArgument):
            commit = (await resolve(page, query)).commit

    # The branch of that very name, or else the default one, comes before those that were pushed last.
    first = f"refs/heads/{query or page.repository.default_branch}"
    names = [branch.name for branch in branches.branches if branch.name != first]
    if not request.page_token:
        with suppress(NotFound, InvalidArgument):
            if (await resolve(page, first)).ref == first:
                names.insert(0, first)
    return await page.render(
        "code/refs.html",
        groups=[
            ("branches", names, branches.next_page_token),
            ("tags", [ref.name for ref in tags.refs], tags.next_page_token),
        ],
        commit=commit,
        lacks_default_branch=lacks_default_branch,
    )


async def go(page: Page) -> Response:
    """Go to ?path= at the revision ?to=, or to its root if it has no such path."""
    resolved = await resolve(page, page.query.get("to", ""))
    revision = resolved.ref or resolved.oid
    try:
        location = await locate_in(page, revision, resolved, page.query.get("path", ""))
    except NotFound:
        location = await locate_in(page, revision, resolved, "")
    if resolved.ref:
        revision = await shortest_name(page, resolved.ref, location.path)
    view = "blame" if page.query.get("view") == "blame" and location.view == "blob" else location.view
    return page.redirect(page.repo_url(view, revision, location.path))


async def shortest_name(page: Page, ref: str, path: str = "") -> str:
    """Return a ref's short name, or its full one if an address with the short one would mean another ref."""
    short = short_ref(ref)
    with suppress(NotFound):
        location = await locate(page, f"{short}/{path}" if path else short)
        if location.resolved.ref == ref:
            return short
    return ref


async def _tags(page: Page, start: str, page_token: str) -> api.RefPage:
    request = api.ListRefsRequest(
        name=page.name,
        refs=[f"refs/tags/{start}*"],
        page_size=page.limits.browsing.shown_refs_max,
        page_token=page_token,
    )
    try:
        listed: api.RefPage = await page.call("Contents/ListRefs", request)
    except InvalidArgument:
        if page_token:
            raise
        return api.RefPage()  # No ref can start so.
    return listed
