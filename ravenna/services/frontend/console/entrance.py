"""Which requests are the console's, and the way in for them.

Jinja and the pages are slow to import, and most processes never serve a page. So this
module imports none of them, and loads `application` in a thread when the first page is asked for.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from ravenna.access import Caller
from ravenna.errors import Unauthenticated
from ravenna.markup import Renderer
from ravenna.runtime import Runtime
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.console import origins
from ravenna.services.frontend.console.receipts import Receipts
from ravenna.services.frontend.console.sessions import Sessions
from ravenna.services.frontend.gate import Gate
from ravenna.services.frontend.http import Exchange

if TYPE_CHECKING:
    from ravenna.services.frontend.console.application import Application

KIND = "console"  # of the route, as metrics and logs name it

_REPOSITORY = rb"/\w[\w.-]*/\w[\w.-]*(?<!\.git)"
_PAGE = re.compile(rb"/|/-/.*|%s(?:/.*)?" % _REPOSITORY)
_FILE_PAGE = re.compile(rb"%s/(?:tree|blob|blame|commits|compare)/.*" % _REPOSITORY)


def claims(path: bytes) -> bool:
    """Whether a path that no other route has is the console's."""
    return _PAGE.fullmatch(path) is not None


def is_file_page(path: bytes) -> bool:
    """Whether a path is a page's that ends in users' own names, and so may end as a Git URL does."""
    return _FILE_PAGE.fullmatch(path) is not None


def may_explain(exchange: Exchange, error: Exception) -> bool:
    """Whether to answer a failed request for a raw file with a page, not text or a password dialog."""
    if exchange.status or not origins.is_browser(exchange.headers):
        return False
    return isinstance(error, Unauthenticated) or origins.is_navigation(exchange.headers)


class Console:
    """The handler of the console's requests."""

    def __init__(
        self, gate: Gate, identity: Identity, methods: Mapping[str, Method], runtime: Runtime
    ) -> None:
        self._sessions = Sessions(gate.authenticator, identity, runtime)
        self._gate = gate
        self._methods = methods
        self._renderer = Renderer(runtime)
        self._runtime = runtime
        self._application: Application | None = None

    async def reader_of_files(self, exchange: Exchange) -> Caller | None:
        """Return the caller that a request for a raw file or an archive has by its session, if it has one."""
        if b"cookie" not in exchange.headers or origins.is_embedded_elsewhere(exchange.headers):
            return None
        session = await self._sessions.of(exchange)
        return session.caller if session else None

    async def serve(self, exchange: Exchange, receipts: Receipts, failure: Exception | None = None) -> None:
        """Authenticate, admit and answer a request for a page, or explain another request's `failure`."""
        if not self._application:
            module = await self._runtime.threads.run(import_module, f"{__package__}.application")
            self._application = module.Application(
                self._gate, self._sessions, self._methods, self._renderer, self._runtime
            )
        await self._application.serve(exchange, receipts, failure)

    async def close(self) -> None:
        """End the helper process that highlights code."""
        await self._renderer.close()
