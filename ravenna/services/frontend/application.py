"""The HTTP frontend: authenticate, route, and turn faults into answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST

from ravenna.access import rights
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import NotFound, RavennaError, Throttled, Unauthenticated, Unavailable, presentable
from ravenna.replica.interface import GitService
from ravenna.runtime import REQUEST_ID, Runtime
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend import connect, console, git_routes, lfs, request_ids
from ravenna.services.frontend import raw_files as gateway
from ravenna.services.frontend.events import sse
from ravenna.services.frontend.gate import Gate, RequestContext
from ravenna.services.frontend.http import TEXT, Exchange, Headers
from ravenna.services.frontend.http.heads import encode_head
from ravenna.services.frontend.http.parser import Request
from ravenna.services.frontend.routing import Route, route_of

log = logging.getLogger(__name__)

OPEN_PATHS = (b"/healthz", b"/readyz")  # They need no token.

_CLIENT_LEFT = 499
_NO_FLOW = Flow()
_NO_STORE = (b"cache-control", b"no-store")
# Without this header, git never sends its password.
_CHALLENGE = (b"www-authenticate", b'Basic realm="Ravenna"')
_CHALLENGE_HEAD, _ = encode_head(401, (*TEXT, _CHALLENGE, _NO_STORE, (request_ids.HEADER, b"%s")))
_CHALLENGE_TEXT = f"{rights.TOKEN_NEEDED}\n".encode()

PAGES = {b"/metrics": rights.METRICS, b"/": rights.CONSOLE}


class Backends(NamedTuple):
    """What answers the routes of a repository."""

    git: GitService
    lfs: lfs.Lfs
    gateway: gateway.Gateway


class Frontend:
    """The handler of every HTTP request."""

    def __init__(
        self,
        gate: Gate,
        backends: Backends | None,
        methods: dict[str, Method],
        is_ready: Callable[[], bool],
        metrics: Callable[[], Awaitable[bytes]],
        runtime: Runtime,
    ) -> None:
        """Without `backends`, it serves only health and metrics."""
        self._is_ready = is_ready
        self._metrics = metrics
        self._gate = gate
        self._backends = backends
        self._methods = methods
        self._loop = asyncio.get_running_loop()
        self._encoder = connect.Encoder(runtime.threads)
        self._in_flight = 0
        self._histogram = runtime.metrics.request_seconds
        runtime.metrics.requests_in_flight.set_function(lambda: self._in_flight)

    def answer_at_once(self, request: Request) -> tuple[bytes, bytes] | None:
        """The first two requests of a push are challenged for a password, and list a few refs. Mostly
        neither needs a wait, so they can do without a task. This gives what `handle` would, or else None."""
        path, _, query = request.target.partition(b"?")
        route = route_of(path, query)
        endpoint = route.git
        if not (endpoint and endpoint.right == rights.PUSH and endpoint.method == "GET" and self._backends):
            return None
        gate = self._gate
        headers = request.headers
        caller = gate.authenticator.recognize(headers.get(b"authorization", b""))
        if not caller:
            return None
        now = self._loop.time()
        if caller.anonymous:
            request_id = gate.request_ids.choose(headers.get(request_ids.HEADER, b"").decode("latin-1"))
            gate.usage.record(caller, "", now, now, 0, None)
            self._histogram.observe(route.kind, 401, 0)
            return _CHALLENGE_HEAD % request_id.encode(), _CHALLENGE_TEXT
        if not gate.lets_write_freely(caller, endpoint.name):
            return None
        protocol = git_routes.protocol_of(headers)
        refs = self._backends.git.advertise_push_at_once(caller, endpoint.name, protocol)
        if not refs:
            return None
        gate.usage.record(caller, endpoint.name, now, now, len(refs), None)
        self._histogram.observe(route.kind, 200, 0)
        return endpoint.response_head, refs

    async def handle(self, exchange: Exchange) -> None:
        gate = self._gate
        started = self._loop.time()
        route = route_of(exchange.path, exchange.query)
        given_id = exchange.headers.get(request_ids.HEADER)
        gate.request_ids.begin(given_id.decode("latin-1") if given_id else "")
        FLOW.set(_NO_FLOW)  # The connection's task may have served another request before.
        self._in_flight += 1
        try:
            if exchange.path in OPEN_PATHS:
                await self._probe(exchange)
                return
            authorization = exchange.headers.get(b"authorization", b"")
            caller = gate.authenticator.recognize(authorization)
            if not caller:
                caller = await gate.authenticator.authenticate(authorization)
            right = route.git.right if route.git else self._right_of(exchange, route)
            under_way = route.match is not None and exchange.method == "POST"
            with gate.admit(caller, right, under_way) as visit:
                exchange.before_chunk = visit.confirm
                try:
                    if route.git and self._backends:
                        await git_routes.serve(exchange, visit, route.git, self._backends.git)
                    else:
                        await self._serve_other(exchange, visit, route, right)
                finally:
                    visit.moved_bytes = exchange.moved_bytes
        except Exception as error:
            await _fail(exchange, route.kind, error)
        finally:
            self._in_flight -= 1
            self._histogram.observe(route.kind, exchange.status or _CLIENT_LEFT, self._loop.time() - started)

    def _right_of(self, exchange: Exchange, route: Route) -> str:
        """What the table of rights calls a request that is not Git's."""
        if route.kind == "lfs":
            return lfs.route_of(exchange)
        if route.kind == "files":
            return rights.READ_FILES
        path = exchange.path.decode("latin-1")
        if path in self._methods:
            return path
        if sse.PATH.fullmatch(exchange.path):
            return sse.METHOD
        return PAGES.get(exchange.path, rights.NO_ROUTE)

    async def _serve_other(self, exchange: Exchange, visit: RequestContext, route: Route, right: str) -> None:
        watched = sse.PATH.fullmatch(exchange.path) if right == sse.METHOD else None
        if right == rights.METRICS:
            content_type = [(b"content-type", CONTENT_TYPE_LATEST.encode())]
            await exchange.respond(200, content_type, await self._metrics())
        elif route.kind == "other" and not (watched or right == rights.CONSOLE):
            raise NotFound("there is nothing here; a repository's Git URL is /owner/name.git")
        elif not self._backends:
            raise NotFound("this node does not have the frontend role; ask one that does")
        elif route.match and route.kind == "lfs":
            await self._backends.lfs.serve(exchange, visit, route.match)
        elif route.match and route.kind == "files":
            await self._backends.gateway.serve(exchange, visit, route.match)
        elif right == rights.CONSOLE:
            await console.serve(exchange)
        elif watched:
            await sse.serve(exchange, visit, watched[1], self._methods[right], self._encoder)
        else:
            await connect.serve(exchange, visit, self._methods.get(right), self._encoder)

    async def _probe(self, exchange: Exchange) -> None:
        if exchange.path == b"/readyz" and not self._is_ready():
            raise Unavailable("not ready; the node's log and `ravenna cluster status` say why")
        await exchange.respond_text(200, "ok")


async def _fail(exchange: Exchange, route: str, fault: Exception) -> None:
    # The path and the headers stay out of the log, since either may hold a token.
    error = presentable(fault, "request failed", route=route)
    if error is fault and error.http_status >= 500:
        log.warning("request failed", extra={"route": route, "cause": str(error)})
    if exchange.status:
        exchange.cut_short(error)
        return
    headers = [*_headers_of(error), _NO_STORE, _request_id_header()]
    if route == "api":
        await connect.respond_error(exchange, error, headers)
    elif route == "lfs":
        await lfs.respond_error(exchange, error, headers)
    else:
        trace = f"\nrequest {REQUEST_ID.get()}" if error.http_status >= 500 else ""  # Git shows no header.
        await exchange.respond_text(error.http_status, f"{error}{trace}", headers)


def _request_id_header() -> tuple[bytes, bytes]:
    return request_ids.HEADER, REQUEST_ID.get().encode()


def _headers_of(error: RavennaError) -> Headers:
    if isinstance(error, Unauthenticated):
        return [_CHALLENGE]
    if isinstance(error, Throttled):
        return [(b"retry-after", b"%d" % error.retry_seconds)]
    return [(b"retry-after", b"1")] if isinstance(error, Unavailable) else []
