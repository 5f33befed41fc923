"""Signing in and out, and the page that says who you are."""

from ravenna.access.tokens import describe
from ravenna.errors import Unauthenticated
from ravenna.services.frontend.console import links, origins
from ravenna.services.frontend.console.page import Page, Response

TAB = "sign-in"


async def show(page: Page) -> Response:
    """Say who the caller is, and offer to sign in, to change tokens or to sign out."""
    return await _render(page, 200, page.query.get("next", ""))


async def ask(page: Page) -> Response:
    """Ask for a token, in place of a page that needs one. A missing repository gets the same answer."""
    page.tab = TAB
    return await _render(page, 401, page.address, is_in_place=bool(page.address))


async def sign_in(page: Page) -> Response:
    """Begin a session, and go on to the page that was asked for. A bad token ends no session."""
    target = page.form.get("next", "")
    try:
        cookie = await page.sessions.begin(page.exchange, page.form.get("token", ""))
    except Unauthenticated as error:
        return await _render(page, 401, target, problem=str(error))
    await page.sessions.end(page.session)  # The new one replaces it.
    response = page.redirect(page.root + links.below_root(target))
    response.headers.append(cookie)
    return response


async def sign_out(page: Page) -> Response:
    """End the session in this browser, and for any copy of its cookie."""
    await page.sessions.end(page.session)
    response = page.redirect(page.url("-", "sign-in", done="out"))
    response.headers.append(page.sessions.removal(page.exchange))
    return response


async def _render(
    page: Page, status: int, target: str, problem: str = "", is_in_place: bool = False
) -> Response:
    response = await page.render(
        "sign_in.html",
        status,
        token=describe(page.caller.token),
        next=links.below_root(target),
        problem=problem,
        is_in_place=is_in_place,
        was_typed=page.exchange.header(b"sec-fetch-site") == "none",
    )
    if status == 401:
        # Basic would open a browser's password dialog. Some other clients send no password without it.
        scheme = b"Bearer" if origins.is_browser(page.exchange.headers) else b"Basic"
        response.headers.append((b"www-authenticate", b'%s realm="Ravenna"' % scheme))
    return response
