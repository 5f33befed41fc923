"""What a page's handler is given, and what it returns."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from google.protobuf.message import Message
from werkzeug.datastructures import MultiDict

from ravenna.access import ANONYMOUS, Caller, rights
from ravenna.errors import InvalidArgument, RavennaError, show
from ravenna.markup import Renderer
from ravenna.proto import api_pb2 as api
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import Runtime
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.console import links, rendering
from ravenna.services.frontend.console.receipts import Receipts
from ravenna.services.frontend.console.sessions import Session, Sessions
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange
from ravenna.units import KIB, size_text

_FIELDS_MAX = 2000
# Anyone may send the form for signing in, and decoding is slow. This fits a commit's message, all escaped.
_FORM_BYTES_MAX = 256 * KIB
_DIGITS_MAX = 18  # so that a number fits the API's 64-bit fields


@dataclass
class Response:
    """A handler's answer."""

    status: int
    body: bytes = b""
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    content_type: bytes = b"text/html; charset=utf-8"


def parse_query(encoded: bytes) -> MultiDict[str, str]:
    """Parse a query, which holds Git's own bytes, and give its values in the API's spelling."""
    return MultiDict((key, to_text(value)) for key, value in _fields(encoded))


def parse_form(encoded: bytes) -> MultiDict[str, str]:
    """Parse a form. Its fields hold what the page gave them, and so are in the API's spelling already."""
    if len(encoded) > _FORM_BYTES_MAX:
        raise InvalidArgument(f"the form is over the limit of {size_text(_FORM_BYTES_MAX)}")
    return MultiDict((key, value.decode(errors="backslashreplace")) for key, value in _fields(encoded))


def _fields(encoded: bytes) -> list[tuple[str, bytes]]:
    try:
        pairs = parse_qsl(encoded.decode("latin-1"), True, encoding="latin-1", max_num_fields=_FIELDS_MAX)
    except ValueError:
        raise InvalidArgument(f"the request has over the limit of {_FIELDS_MAX} fields") from None
    return [(key, value.encode("latin-1")) for key, value in pairs]


class Page:
    """One request for a page: what it asks, who asks, and the API as they may use it.

    Templates have it as `page`.
    """

    context: RequestContext  # once the request has been admitted

    def __init__(
        self,
        exchange: Exchange,
        sessions: Sessions,
        receipts: Receipts,
        methods: Mapping[str, Method],
        renderer: Renderer,
        runtime: Runtime,
    ) -> None:
        self.exchange = exchange
        self.sessions = sessions
        self.receipts = receipts
        self.renderer = renderer
        self.limits = runtime.limits
        self.threads = runtime.threads
        self.runtime = runtime
        self.now = datetime.fromtimestamp(runtime.now_ms() / 1000, UTC)
        self.root = links.root_of(exchange.path)

        self.caller: Caller = ANONYMOUS
        self.session: Session | None = None  # None if the request has no cookie
        self.name = ""  # of the repository, on a page that is about one
        self.repository = api.Repository()  # as it is now, on such a page
        self.tab = ""
        self.params: dict[str, str] = {}  # the route's placeholders, decoded
        self.query: MultiDict[str, str] = MultiDict()
        self.form: MultiDict[str, str] = MultiDict()  # of a POST, whose origin has been checked

        # The script polls a live page's own address, and sends back the cursor that it was last given.
        self.is_poll = b"ravenna-live" in exchange.headers
        self.cursor = exchange.header(b"ravenna-live")

        self._methods = methods
        self._starting = asyncio.Lock()

    async def call(self, method: str, request: Message) -> Any:
        """Call a method of the API, such as "Contents/Log", with the caller's rights."""
        return await (await self._start(method, request))

    async def stream(self, method: str, request: Message) -> AsyncGenerator[Any, None]:
        """Call a method that streams, and return its replies, which the caller must close."""
        replies: AsyncGenerator[Any, None] = await self._start(method, request)
        return replies

    async def _start(self, method: str, request: Message) -> Any:
        route = f"/ravenna.v1.{method}"
        async with self._starting:  # The context has one permission at a time, and calls may be gathered.
            self.context.continue_as(route)
            return await start(self._methods[route], self.context, request)

    @contextmanager
    def detached(self) -> Iterator["Page"]:
        """Provide a page whose calls may outlast this request. Enter it in the task that makes them."""
        page = copy.copy(self)
        page._starting = asyncio.Lock()
        with self.context.admit_again() as page.context:
            yield page

    def may(self, method: str) -> bool:
        """Whether to offer what calls this method, on the page's repository. The call itself decides."""
        permission = rights.permission_for(f"/ravenna.v1.{method}")
        try:
            rights.check_route(self.caller, permission)
            if permission in rights.REPOSITORY_PERMISSIONS:
                rights.check_repository(self.caller, permission, self.name, self.repository.public)
        except RavennaError:
            return False
        return permission is rights.Permission.READ or not self.repository.outsider

    def may_update(self, ref: str) -> bool:
        """Whether the caller's token may write this ref, given by its full name."""
        return self.may("Changes/UpdateRefs") and not rights.ref_refusal(self.caller, from_text(ref))

    def number(self, key: str, default: int = 0) -> int:
        """Return a field of the form or the query as a whole number, or raise `InvalidArgument`."""
        text = self.form.get(key) or self.query.get(key)
        if not text:
            return default
        if not (text.isascii() and text.isdigit() and len(text) <= _DIGITS_MAX):
            raise InvalidArgument(f"{key} must be a whole number, not '{show(text.encode())}'")
        return int(text)

    def url(self, /, *parts: object, **query: object) -> str:
        """Return the link to an address below the server's root, as `links.address` builds it."""
        return self.root + links.address(*parts, **query)

    def repo_url(self, /, *parts: object, **query: object) -> str:
        """Return the link to an address below the page's repository."""
        return self.url(self.name, *parts, **query)

    def with_query(self, /, **changes: object) -> str:
        """Return the link to this page with some fields of its query changed. None removes one."""
        query = {**self.query.to_dict(flat=False), **changes}
        return self.root + self._path + links.address(**query)

    @property
    def address(self) -> str:
        """This page's own address below the root, with its query."""
        return self._path + links.address(**self.query.to_dict(flat=False))

    @cached_property
    def base_url(self) -> str:
        """The server's whole URL, for commands to copy. It has no final slash."""
        return self.exchange.base_url

    @property
    def _path(self) -> str:
        return to_text(self.exchange.path[1:])

    async def render(
        self, template: str, /, status: int = 200, live: object = None, every: float = 2, **values: object
    ) -> Response:
        """Fill in a template, in a thread.

        With `live`, the page polls `every` so many seconds, and sends that value back as `cursor`.
        """
        values |= {"page": self, "live": None if live is None else str(live), "every": every}
        return Response(status, await self.threads.run(rendering.render, template, values))

    def is_unchanged(self, cursor: object) -> bool:
        """Whether this is a poll by a page that shows this cursor's state already."""
        return self.is_poll and self.cursor == str(cursor)

    def unchanged(self) -> Response:
        """Answer a poll with no news."""
        return Response(204)

    def redirect(self, link: str) -> Response:
        """Send the browser on to a link from `url` or `repo_url`."""
        return Response(303, headers=[(b"location", link.encode())])
