"""The handler of every HTTP request: authenticate it, dispatch it, and turn errors into responses.

Start at `Frontend.handle`. A push from stock git is three requests: one with no password, which is
challenged; a GET for the ref advertisement; and a POST with the pack. `Frontend.respond_at_once` is a short
cut for the first two, and for the first of a fetch, which is such a GET and then one or more POSTs.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST

from ravenna.access import rights
from ravenna.access.rights import Permission
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import NotFound, RavennaError, Throttled, Unauthenticated, Unavailable, error_for_user
from ravenna.replica.interface import GitService
from ravenna.runtime import REQUEST_ID, Runtime
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend import (
    connect,
    console,
    git_routes,
    github,
    lfs,
    mcp,
    raw_files,
    remote_archive,
    request_ids,
)
from ravenna.services.frontend.events import sse
from ravenna.services.frontend.gate import Gate, RequestContext
from ravenna.services.frontend.http import TEXT, Exchange, Headers
from ravenna.services.frontend.http.heads import encode_head
from ravenna.services.frontend.http.parser import Request
from ravenna.services.frontend.routing import Route, route_of

log = logging.getLogger(__name__)

OPEN_PATHS = (b"/healthz", b"/readyz")  # They need no token.

_CLIENT_LEFT = 499  # the status in metrics for a request that got no response, as in nginx
_NO_FLOW = Flow()  # A flow is the token and repository that work is charged to, for fair queueing.
_NO_STORE = (b"cache-control", b"no-store")
# Without this header, git never sends its password.
_CHALLENGE = (b"www-authenticate", b'Basic realm="Ravenna"')
# The challenge begins every push, so it is encoded once, with a place for the request's id.
_CHALLENGE_HEAD, _ = encode_head(401, (*TEXT, _CHALLENGE, _NO_STORE, (request_ids.HEADER, b"%s")))
_CHALLENGE_TEXT = f"{rights.TOKEN_NEEDED}\n".encode()

# The fixed paths that need a token, each with its name in the table of rights.
PAGES = {b"/metrics": rights.METRICS}


class Backends(NamedTuple):
    """The handlers of the routes that are about one repository, and what the console stores."""

    git: GitService  # the cluster's `Router`, which passes each request to a replica
    lfs: lfs.LfsHandler
    raw_files: raw_files.RawFiles
    remote_archives: remote_archive.RemoteArchives
    receipts: console.Receipts  # of the console's actions


class Frontend:
    """The handler of every HTTP request."""

    def __init__(
        self,
        gate: Gate,
        identity: Identity,
        backends: Backends | None,
        methods: dict[str, Method],
        is_ready: Callable[[], bool],
        metrics: Callable[[], Awaitable[bytes]],
        runtime: Runtime,
    ) -> None:
        """`methods` are the API's, by path. Without `backends`, it serves only health and metrics."""
        self._is_ready = is_ready
        self.readiness_warning: Callable[[], str] = str  # what ails a node that is ready even so
        self._metrics = metrics
        self._gate = gate
        self._backends = backends
        self._methods = methods
        self._runtime = runtime
        self._loop = asyncio.get_running_loop()
        self._encoder = connect.Encoder(runtime.threads, runtime.limits.api)
        self._console = console.Console(gate, identity, methods, runtime)
        self._in_flight = 0
        self._histogram = runtime.metrics.request_seconds
        runtime.metrics.requests_in_flight.set_function(lambda: self._in_flight)

    def respond_at_once(self, request: Request) -> tuple[bytes, bytes] | None:
        """Return the head and the body of a response that needs no wait, or None to have `handle` run.

        The first two requests of a push get a challenge for a password and an advertisement of a few refs.
        The first of a fetch gets a list of capabilities. Mostly none needs a wait, so they can do without a
        task. This skips `Gate.admit`, so it must give only what `handle` would give.
        """
        path, _, query = request.target.partition(b"?")
        route = route_of(path, query)
        endpoint = route.git
        if not endpoint or not self._backends:
            return None
        if endpoint.right == rights.NO_ROUTE or endpoint.method != "GET":
            return None
        pushes = endpoint.right == rights.PUSH
        gate = self._gate
        headers = request.headers
        caller = gate.authenticator.authenticate_from_cache(headers.get(b"authorization", b""))
        if not caller:  # The token must be looked up first.
            return None

        now = self._loop.time()
        if caller.anonymous and pushes:
            request_id = gate.request_ids.choose(headers.get(request_ids.HEADER, b"").decode("latin-1"))
            gate.usage.record(caller, "", began=now, now=now, moved_bytes=0, error=None)
            self._histogram.observe(route.kind, 401, 0)
            return _CHALLENGE_HEAD % request_id.encode(), _CHALLENGE_TEXT

        if not gate.admits_freely(caller, Permission.WRITE if pushes else Permission.READ, endpoint.name):
            return None
        git = self._backends.git
        advertise = git.advertise_push_at_once if pushes else git.advertise_fetch_at_once
        refs = advertise(caller, endpoint.name, git_routes.protocol_of(headers))
        if not refs:
            return None
        gate.usage.record(caller, endpoint.name, began=now, now=now, moved_bytes=len(refs), error=None)
        self._histogram.observe(route.kind, 200, 0)
        return endpoint.response_head, refs

    async def close(self) -> None:
        """End the console's helper process, once the last request has been answered."""
        await self._console.close()

    async def handle(self, exchange: Exchange) -> None:
        """Serve one request, from its token to the end of its response. Errors become responses."""
        gate = self._gate
        started = self._loop.time()
        route = route_of(exchange.path, exchange.query)
        given_id = exchange.headers.get(request_ids.HEADER)
        gate.request_ids.begin(given_id.decode("latin-1") if given_id else "")
        FLOW.set(_NO_FLOW)  # The connection's task may have served another request before.
        self._in_flight += 1
        try:
            if exchange.path in OPEN_PATHS:
                await self._serve_health(exchange)
                return
            if self._backends and _is_for_console(exchange, route):
                await self._console.serve(exchange, self._backends.receipts)
                return
            if route.kind == mcp.KIND:
                mcp.check_origin(exchange, gate.own_urls)

            # Who is asking? A token that has been seen before needs no wait.
            authorization = exchange.headers.get(b"authorization", b"")
            caller = gate.authenticator.authenticate_from_cache(authorization)
            if route.kind == "files":
                caller = await self._console.reader_of_files(exchange) or caller
            if not caller:
                caller = await gate.authenticator.authenticate(authorization)
            if not caller.anonymous:
                exchange.note_token()

            # May they use this route at all? Its handler checks their right to the repository.
            right = route.git.right if route.git else self._right_of(exchange, route)
            # A POST about a repository is a later step of a git command that has begun already.
            under_way = route.match is not None and exchange.method == "POST"
            with gate.admit(caller, right, under_way) as context:
                exchange.before_chunk = context.confirm_token  # A stream ends if its token is revoked.
                try:
                    if route.git and self._backends:
                        await git_routes.serve(exchange, context, route.git, self._backends.git)
                    else:
                        await self._serve_other(exchange, context, route, right)
                finally:
                    context.moved_bytes = exchange.moved_bytes
        except Exception as error:
            if route.kind == "files" and self._backends and console.may_explain(exchange, error):
                await self._console.serve(exchange, self._backends.receipts, error)
            else:
                await _respond_error(exchange, route.kind, error)
        finally:
            self._in_flight -= 1
            self._histogram.observe(route.kind, exchange.status or _CLIENT_LEFT, self._loop.time() - started)

    def _right_of(self, exchange: Exchange, route: Route) -> str:
        """Return the name that the table of rights has for a request that is not Git's."""
        if route.kind == "lfs":
            return lfs.route_of(exchange)
        if route.kind == github.KIND:
            return github.route_of(exchange)
        if route.kind == mcp.KIND:
            return rights.MCP
        if route.kind in ("files", remote_archive.SERVICE_NAME):
            return rights.READ_FILES
        path = exchange.path.decode("latin-1")
        if path in self._methods:
            return path
        if sse.PATH.fullmatch(exchange.path):
            return sse.METHOD
        return PAGES.get(exchange.path, rights.NO_ROUTE)

    async def _serve_other(
        self, exchange: Exchange, context: RequestContext, route: Route, right: str
    ) -> None:
        """Dispatch an admitted request that is not for `git_routes`."""
        events_path = sse.PATH.fullmatch(exchange.path) if right == sse.METHOD else None
        if right == rights.METRICS:
            content_type = [(b"content-type", CONTENT_TYPE_LATEST.encode())]
            await exchange.respond(200, content_type, await self._metrics())
        elif route.kind == "other" and not events_path:
            raise NotFound("there is nothing here; a repository's Git URL is /owner/name.git")
        elif not self._backends:
            raise NotFound("this node does not have the frontend role; ask one that does")
        elif route.match and route.kind == "lfs":
            await self._backends.lfs.serve(exchange, context, route.match)
        elif route.match and route.kind == "files":
            await self._backends.raw_files.serve(exchange, context, route.match)
        elif route.match and route.kind == remote_archive.SERVICE_NAME:
            await self._backends.remote_archives.serve(exchange, context, route.match)
        elif route.kind == github.KIND:
            await github.serve(exchange, context, self._methods)
        elif route.kind == mcp.KIND:
            await mcp.serve(exchange, context, self._methods, self._runtime)
        elif events_path:
            await sse.serve(exchange, context, events_path[1], self._methods[right], self._encoder)
        else:
            await connect.serve(exchange, context, self._methods.get(right), self._encoder)

    async def _serve_health(self, exchange: Exchange) -> None:
        if exchange.path == b"/readyz" and not self._is_ready():
            raise Unavailable("not ready; the node's log and `ravenna cluster status` say why")
        # With a full disk it is still ready, or a load balancer would take its reads away too.
        warning = self.readiness_warning() if exchange.path == b"/readyz" else ""
        await exchange.respond_text(200, warning or "ok")


def _is_for_console(exchange: Exchange, route: Route) -> bool:
    """Whether a request is for a page. A browser also gets one at an address that leads nowhere."""
    if route.kind != "other":
        return route.kind == console.KIND
    leads_nowhere = exchange.path not in PAGES and not sse.PATH.fullmatch(exchange.path)
    return leads_nowhere and console.is_browser(exchange.headers)


async def _respond_error(exchange: Exchange, route: str, fault: Exception) -> None:
    """Report a failure in the form that the route's clients expect, or end a response that has begun."""
    # The path and the headers stay out of the log, since either may hold a token.
    error = error_for_user(fault, "request failed", route=route)
    # Any other exception is a bug, which `error_for_user` has logged.
    if error is fault and error.http_status >= 500:
        log.warning("request failed", extra={"route": route, "cause": str(error)})
    if exchange.status:
        exchange.cut_short(error)
        return
    headers = [*_error_headers(error), _NO_STORE, _request_id_header()]
    if route == "api":
        await connect.respond_error(exchange, error, headers)
    elif route == github.KIND:
        await github.respond_error(exchange, error, headers)
    elif route == mcp.KIND:
        await mcp.respond_error(exchange, error, headers)
    elif route == "lfs":
        await lfs.respond_error(exchange, error, headers)
    elif route == "other" and sse.should_reconnect(exchange, error):
        await sse.respond_reconnect(exchange, error, headers)
    else:
        trace = f"\nrequest {REQUEST_ID.get()}" if error.http_status >= 500 else ""  # Git shows no header.
        await exchange.respond_text(error.http_status, f"{error}{trace}", headers)


def _request_id_header() -> tuple[bytes, bytes]:
    return request_ids.HEADER, REQUEST_ID.get().encode()


def _error_headers(error: RavennaError) -> Headers:
    if isinstance(error, Unauthenticated):
        return [_CHALLENGE]
    if isinstance(error, Throttled):
        return [(b"retry-after", b"%d" % error.retry_seconds)]
    if isinstance(error, Unavailable):
        return [(b"retry-after", b"1")]
    return []
