"""From a request to its page's handler, and from an error to a page that explains it."""

import logging
from collections.abc import Mapping

from ravenna.access import rights
from ravenna.errors import NotFound, RavennaError, Throttled, Unauthenticated, error_for_user
from ravenna.markup import Renderer
from ravenna.proto import api_pb2 as api
from ravenna.runtime import REQUEST_ID, Runtime
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.console import origins, rendering, routes, sign_in
from ravenna.services.frontend.console.page import Page, Response, parse_form, parse_query
from ravenna.services.frontend.console.receipts import Receipts
from ravenna.services.frontend.console.sessions import Sessions
from ravenna.services.frontend.gate import Gate
from ravenna.services.frontend.http import Exchange

log = logging.getLogger(__name__)

_HEADERS = [
    (b"content-security-policy", rendering.POLICY),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    # Not no-referrer, with which a browser would send our own forms with the origin "null".
    (b"referrer-policy", b"same-origin"),
]


class Application:
    """Serves the console's pages."""

    def __init__(
        self,
        gate: Gate,
        sessions: Sessions,
        methods: Mapping[str, Method],
        renderer: Renderer,
        runtime: Runtime,
    ) -> None:
        self._gate = gate
        self._sessions = sessions
        self._methods = methods
        self._renderer = renderer
        self._runtime = runtime

    async def serve(self, exchange: Exchange, receipts: Receipts, failure: Exception | None) -> None:
        """Answer a request with its page, or with one that says what went wrong."""
        page = Page(exchange, self._sessions, receipts, self._methods, self._renderer, self._runtime)
        try:
            await self._identify(page)
            page.query = parse_query(exchange.query)
            if failure:
                raise failure
            right = rights.PUBLIC_CONSOLE if page.caller.anonymous else rights.CONSOLE
            with self._gate.admit(page.caller, right) as page.context:
                page.context.base_url = page.base_url
                response = await _dispatch(page)
                page.context.moved_bytes = len(response.body)
        except Exception as fault:
            error = error_for_user(fault, "request failed", route="console")
            if error is fault and error.http_status >= 500:
                log.warning("request failed", extra={"route": "console", "cause": str(error)})
            response = await _explain(page, error)
        headers = [(b"content-type", response.content_type), *_HEADERS, *response.headers]
        await exchange.respond(response.status, headers, response.body)

    async def _identify(self, page: Page) -> None:
        """Find the caller: by the session's cookie, or else by the Authorization header."""
        headers = page.exchange.headers
        if origins.is_embedded_elsewhere(headers):
            return  # Even a status could tell another origin's page what the user may see.
        page.session = await self._sessions.of(page.exchange)
        if page.session:
            page.caller = page.session.caller
            return
        try:
            page.caller = await self._gate.authenticator.authenticate(headers.get(b"authorization", b""))
        except Unauthenticated:
            # A browser keeps sending an old password, which must not bar the way to signing in.
            if not origins.is_browser(headers):
                raise


async def _dispatch(page: Page) -> Response:
    """Run the handler of an admitted request."""
    exchange = page.exchange
    found = routes.find(exchange.path)
    if not found:
        raise NotFound("there is no page at this address")
    route, page.params = found
    page.tab = route.tab
    handler = {"GET": route.get, "HEAD": route.get, "POST": route.post}.get(exchange.method)
    if not handler and exchange.method == "POST" and not origins.is_browser(exchange.headers):
        # /SERVICE/METHOD looks like /OWNER/NAME, and a Connect client takes only 404 for an unknown method.
        raise NotFound("there is no method of the API at this address")
    if not handler:
        allowed = ", ".join(["GET", "HEAD"] * bool(route.get) + ["POST"] * bool(route.post))
        response = await page.render("error.html", 405, code=405, message=f"use {allowed}", request_id="")
        response.headers.append((b"allow", allowed.encode()))
        return response

    if exchange.method == "POST":
        origins.check_form(exchange.headers, page.base_url)
        page.form = await page.threads.run(parse_form, await read_body(exchange, page.context))
    if "name" in page.params:
        request = api.GetRepositoryRequest(name=page.params["name"])
        page.repository = await page.call("Repositories/GetRepository", request)
        page.name = request.name
    return await handler(page)


async def _explain(page: Page, error: RavennaError) -> Response:
    """Make the page for an error."""
    if isinstance(error, Unauthenticated):
        return await sign_in.ask(page)
    status = error.http_status
    request_id = REQUEST_ID.get() if status >= 500 else ""
    response = await page.render("error.html", status, code=status, message=error, request_id=request_id)
    if isinstance(error, Throttled):
        response.headers.append((b"retry-after", b"%d" % error.retry_seconds))
    return response
