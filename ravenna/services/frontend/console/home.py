"""The home page, with the repositories and the nodes, and the page of a repository that is still empty."""

from ravenna.services.frontend.console.page import Page, Response


async def show(page: Page) -> Response:
    """List the repositories."""
    return await page.render("layout.html")


async def show_empty_repository(page: Page) -> Response:
    """Say how to push to a repository that has no refs."""
    return await page.render("layout.html")
