"""Signing in and out, and the page that says who you are."""

from ravenna.services.frontend.console import links
from ravenna.services.frontend.console.page import Page, Response


async def show(page: Page) -> Response:
    """Say who the caller is, and offer to sign in."""
    return await page.render("sign_in.html", next=page.query.get("next", ""))


async def ask(page: Page) -> Response:
    """Ask for a token, in place of a page that needs one."""
    return await page.render("sign_in.html", 401, next=page.address)


async def sign_in(page: Page) -> Response:
    """Begin a session."""
    caller = await page.sessions.authenticate(page.form.get("token", ""))
    response = page.redirect(page.root + links.below_root(page.form.get("next", "")))
    response.headers.append(page.sessions.begin(page.exchange, caller))
    return response


async def sign_out(page: Page) -> Response:
    """End the session."""
    response = page.redirect(page.url("-", "sign-in"))
    response.headers.append(page.sessions.end(page.exchange))
    return response
