"""The HTTP frontend: authenticate, route, and turn faults into answers."""

import asyncio
import logging
from collections.abc import Callable
from functools import cache

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ravenna.access import Authenticator
from ravenna.errors import NotFound, RavennaError, Unauthenticated, Unavailable
from ravenna.replica.interface import GitService
from ravenna.runtime import Runtime
from ravenna.services import connect, git_routes
from ravenna.services.http import Exchange, Headers, Message, Receive, Send
from ravenna.services.methods import Method

log = logging.getLogger(__name__)

_CLIENT_LEFT = 499
# Without the challenge, git never sends its password.
_ERROR_HEADERS: dict[str, Headers] = {
    Unauthenticated.code: [(b"www-authenticate", b'Basic realm="Ravenna"')],
    Unavailable.code: [(b"retry-after", b"1")],
}


class Frontend:
    """An ASGI application."""

    def __init__(
        self,
        authenticator: Authenticator,
        git: GitService | None,
        methods: dict[str, Method],
        is_ready: Callable[[], bool],
        runtime: Runtime,
    ) -> None:
        """Without `git`, it serves only health and metrics."""
        self._is_ready = is_ready
        self._authenticator = authenticator
        self._git = git
        self._methods = methods
        self._runtime = runtime
        self._requests: set[asyncio.Task[object] | None] = set()
        self._histogram = cache(runtime.metrics.request_seconds.labels)
        runtime.metrics.requests_in_flight.set_function(lambda: len(self._requests))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        exchange, started = Exchange(scope, receive, send, self._runtime.limits), loop.time()
        git_path = git_routes.PATH.fullmatch(exchange.path)
        route = (
            git_path[2].decode()
            if git_path
            else "api"
            if exchange.path.startswith(connect.PREFIX)
            else "other"
        )
        self._requests.add(task)
        try:
            if exchange.path in (b"/healthz", b"/readyz"):
                await self._probe(exchange)
                return
            caller = await self._authenticator.authenticate(exchange.headers.get(b"authorization", b""))
            if route != "other" and not self._git:
                raise NotFound("this node does not have the frontend role; ask one that does")
            if git_path and self._git:
                await git_routes.serve(exchange, caller, git_path, self._git)
            elif route == "api":
                method = self._methods.get(exchange.path.decode("latin-1"))
                await connect.serve(exchange, caller, method, self._runtime.limits)
            elif exchange.path == b"/metrics":
                text = await self._runtime.threads.run(generate_latest, self._runtime.metrics.registry)
                await exchange.respond(200, [(b"content-type", CONTENT_TYPE_LATEST.encode())], text)
            else:
                raise NotFound("there is nothing here; a repository's Git URL is /owner/name.git")
        except Exception as error:
            await _fail(exchange, route, error)
        finally:
            self._requests.remove(task)
            self._histogram(route, exchange.status or _CLIENT_LEFT).observe(loop.time() - started)

    async def finish(self) -> None:
        """Wait for the requests in flight."""
        while tasks := [task for task in self._requests if task]:
            await asyncio.wait(tasks)

    def cancel(self) -> None:
        for task in filter(None, self._requests):
            task.cancel()

    async def _probe(self, exchange: Exchange) -> None:
        if exchange.path == b"/readyz" and not self._is_ready():
            raise Unavailable("not ready; the node's log and `ravenna cluster status` say why")
        await exchange.respond_text(200, "ok")


async def _fail(exchange: Exchange, route: str, fault: Exception) -> None:
    # The path and the headers stay out of the log, since either may hold a token.
    if isinstance(fault, RavennaError):
        error = fault
        if error.http_status >= 500:
            log.warning("request failed", extra={"route": route, "cause": str(error)})
    else:
        error = RavennaError("internal error; the server's log has the details")
        log.error("request failed", extra={"route": route}, exc_info=fault)
    if exchange.status:
        return
    headers = _ERROR_HEADERS.get(error.code, ())
    if route == "api":
        await connect.respond_error(exchange, error, headers)
    else:
        await exchange.respond_text(error.http_status, str(error), headers)
