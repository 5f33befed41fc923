"""The HTTP frontend: authenticate, route, and turn faults into answers."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST

from ravenna.access import rights
from ravenna.errors import NotFound, RavennaError, Throttled, Unauthenticated, Unavailable, presentable
from ravenna.fairness import FLOW, Flow
from ravenna.replica.interface import GitService
from ravenna.runtime import REQUEST_ID, Runtime
from ravenna.services import connect, console, gateway, git_routes, lfs, request_ids
from ravenna.services.events import sse
from ravenna.services.gate import Gate
from ravenna.services.http import Exchange, Headers
from ravenna.services.methods import Method

log = logging.getLogger(__name__)

OPEN_PATHS = (b"/healthz", b"/readyz")  # They need no token.

_CLIENT_LEFT = 499
_PATH_BYTES_MAX = 256  # of those that are remembered


PAGES = {b"/metrics": rights.METRICS, b"/": rights.CONSOLE}


class Backends(NamedTuple):
    """What answers the routes of a repository."""

    git: GitService
    lfs: lfs.Lfs
    gateway: gateway.Gateway


def _kind_of(path: bytes) -> tuple[str, re.Match[bytes] | None]:
    """The kind of route, as metrics and logs name it."""
    if match := gateway.PATH.fullmatch(path):  # It comes first, since a file may be called info/refs.
        return "files", match
    if match := git_routes.PATH.fullmatch(path):
        return match[2].decode(), match
    if match := lfs.PATH.fullmatch(path):
        return "lfs", match
    return "api" if path.startswith(connect.PREFIX) else "other", None


_remembered_kind_of = lru_cache(maxsize=1024)(_kind_of)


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
        self._runtime = runtime
        self._encoder = connect.Encoder(runtime.threads)
        self._in_flight = 0
        self._histogram = cache(runtime.metrics.request_seconds.labels)
        runtime.metrics.requests_in_flight.set_function(lambda: self._in_flight)

    async def handle(self, exchange: Exchange) -> None:
        loop = asyncio.get_running_loop()
        started = loop.time()
        FLOW.set(Flow())  # The task may have served another request before.
        kind, match = (_remembered_kind_of if len(exchange.path) < _PATH_BYTES_MAX else _kind_of)(
            exchange.path
        )
        given = exchange.headers.get(request_ids.HEADER)
        self._gate.request_ids.begin(given.decode("latin-1") if given else "")
        self._in_flight += 1
        try:
            if exchange.path in OPEN_PATHS:
                await self._probe(exchange)
            else:
                await self._serve(exchange, kind, match)
        except Exception as error:
            await _fail(exchange, kind, error)
        finally:
            self._in_flight -= 1
            self._histogram(kind, exchange.status or _CLIENT_LEFT).observe(loop.time() - started)

    async def _serve(self, exchange: Exchange, kind: str, match: re.Match[bytes] | None) -> None:
        method = watched = None
        if kind == "lfs":
            route = lfs.route_of(exchange)
        elif kind == "files":
            route = rights.READ_FILES
        elif match:
            route = git_routes.route_of(exchange, match)
        elif method := self._methods.get(path := exchange.path.decode("latin-1")):
            route = path
        elif watched := sse.PATH.fullmatch(exchange.path):
            route = sse.METHOD
        else:
            route = PAGES.get(exchange.path, rights.NO_ROUTE)
        under_way = bool(match) and exchange.method == "POST"
        with await self._gate.enter(exchange.headers.get(b"authorization", b""), route, under_way) as visit:
            exchange.before_chunk = visit.confirm
            try:
                if route == rights.METRICS:
                    content_type = [(b"content-type", CONTENT_TYPE_LATEST.encode())]
                    await exchange.respond(200, content_type, await self._metrics())
                elif kind == "other" and not (watched or route == rights.CONSOLE):
                    raise NotFound("there is nothing here; a repository's Git URL is /owner/name.git")
                elif not (backends := self._backends):
                    raise NotFound("this node does not have the frontend role; ask one that does")
                elif match and kind == "lfs":
                    await backends.lfs.serve(exchange, visit, match)
                elif match and kind == "files":
                    await backends.gateway.serve(exchange, visit, match)
                elif match:
                    await git_routes.serve(exchange, visit, route, match, backends.git)
                elif route == rights.CONSOLE:
                    await console.serve(exchange)
                elif watched:
                    await sse.serve(exchange, visit, watched[1], self._methods[route], self._encoder)
                else:
                    await connect.serve(exchange, visit, method, self._encoder)
            finally:
                visit.moved_bytes = exchange.moved_bytes

    async def _probe(self, exchange: Exchange) -> None:
        if exchange.path == b"/readyz" and not self._is_ready():
            raise Unavailable("not ready; the node's log and `ravenna cluster status` say why")
        await exchange.respond_text(200, "ok")


async def _fail(exchange: Exchange, route: str, fault: Exception) -> None:
    # The path and the headers stay out of the log, since either may hold a token.
    if (error := presentable(fault, "request failed", route=route)) is fault and error.http_status >= 500:
        log.warning("request failed", extra={"route": route, "cause": str(error)})
    if exchange.status:
        exchange.cut_short(error)
        return
    headers = [
        *_headers_of(error),
        (b"cache-control", b"no-store"),
        (request_ids.HEADER, REQUEST_ID.get().encode()),
    ]
    if route == "api":
        await connect.respond_error(exchange, error, headers)
    elif route == "lfs":
        await lfs.respond_error(exchange, error, headers)
    else:
        trace = f"\nrequest {REQUEST_ID.get()}" * (error.http_status >= 500)  # Git shows no header.
        await exchange.respond_text(error.http_status, f"{error}{trace}", headers)


def _headers_of(error: RavennaError) -> Headers:
    if isinstance(error, Unauthenticated):  # Without the challenge, git never sends its password.
        return [(b"www-authenticate", b'Basic realm="Ravenna"')]
    if isinstance(error, Throttled):
        return [(b"retry-after", b"%d" % error.retry_seconds)]
    return [(b"retry-after", b"1")] if isinstance(error, Unavailable) else []
