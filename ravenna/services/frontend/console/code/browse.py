"""The handlers of a repository's front page, and of tree/ and blob/."""

from ravenna.errors import NotFound
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console import home
from ravenna.services.frontend.console.code import files, switch, tree
from ravenna.services.frontend.console.code.location import locate, locate_in, resolve
from ravenna.services.frontend.console.page import Page, Response


async def show_front_page(page: Page) -> Response:
    """Show the root of the default branch, or else what there is in its place."""
    try:
        resolved = await resolve(page, "HEAD")
    except NotFound:
        request = api.ListRefsRequest(name=page.name, refs=["refs/heads/*", "refs/tags/*"], page_size=1)
        listed: api.RefPage = await page.call("Contents/ListRefs", request)
        if listed.refs:
            return await switch.show_refs(page, lacks_default_branch=True)
        return await home.show_empty_repository(page)
    revision = await switch.shortest_name(page, resolved.ref)
    return await tree.show(page, await locate_in(page, revision, resolved, ""))


async def show_path(page: Page) -> Response:
    """Show whatever is at a path. A document's links cannot know what that is, so either address will do."""
    if not page.params["rest"]:
        return page.redirect(page.repo_url())
    location = await locate(page, page.params["rest"])
    if location.entry.kind == "folder":
        return await tree.show(page, location)
    return await files.show(page, location)
