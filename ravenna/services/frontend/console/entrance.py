"""Which requests are the console's, and the way in for them.

Jinja and the pages are slow to import, and most processes never serve a page. So this
module imports none of them, and loads `application` in a thread when the first page is asked for.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from ravenna.markup import Renderer
from ravenna.runtime import Runtime
from ravenna.services.cluster.methods import Method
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


class Console:
    """The handler of the console's requests."""

    def __init__(self, gate: Gate, methods: Mapping[str, Method], runtime: Runtime) -> None:
        self.sessions = Sessions(gate.authenticator, runtime)
        self._gate = gate
        self._methods = methods
        self._renderer = Renderer(runtime)
        self._runtime = runtime
        self._application: Application | None = None

    async def serve(self, exchange: Exchange, receipts: Receipts) -> None:
        """Authenticate, admit and answer a request. A failure is answered with a page too."""
        if not self._application:
            module = await self._runtime.threads.run(import_module, f"{__package__}.application")
            self._application = module.Application(
                self._gate, self.sessions, self._methods, self._renderer, self._runtime
            )
        await self._application.serve(exchange, receipts)

    async def close(self) -> None:
        """End the helper process that highlights code."""
        await self._renderer.close()
