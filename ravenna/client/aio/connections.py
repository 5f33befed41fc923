"""HTTP connections to a server for asyncio, with aiohttp: the twin of `ravenna.client.connections`."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from weakref import WeakSet

import aiohttp
from google.protobuf.message import Message

from ravenna import urls
from ravenna.client import wire
from ravenna.errors import InvalidArgument, RavennaError

M = TypeVar("M", bound=Message)

_UPLOAD_PIECE_BYTES = 64 * 1024


class AsyncConnections:
    """A pool of connections to one server, which sends one token with every request. It never retries.

    It belongs to the event loop of its first request.
    """

    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        self.url = urls.parse_url(url).text
        self._headers = wire.authorization(token) | {"accept-encoding": "identity"}
        self._timeout_seconds = timeout_seconds
        self._session: aiohttp.ClientSession | None = None  # It can be made only in a running loop.
        self._responses: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._is_closed = False

    async def close(self) -> None:
        """Close the connections for good, including those in use."""
        self._is_closed = True
        for response in list(self._responses):  # Closing the session would not wake those who read them.
            response.close()
        if self._session:
            await self._session.close()

    async def call_once(self, method: str, request: bytes, response_type: type[M]) -> M:
        """Send a serialized request, and return its response or raise the server's error."""
        async with self._posting(method, wire.UNARY_CONTENT_TYPE, request) as response:
            return response_type.FromString(await response.read())

    async def stream_once(
        self, method: str, request: bytes, response_type: type[M]
    ) -> AsyncGenerator[M, None]:
        """Like `call_once`, for a method that responds with a stream."""
        async with self._posting(method, wire.STREAMING_CONTENT_TYPE, wire.in_envelope(request)) as response:
            while True:
                flags, length = wire.ENVELOPE.unpack(await response.content.readexactly(wire.ENVELOPE.size))
                data = await response.content.readexactly(length)
                if flags:
                    break
                yield response_type.FromString(data)
            await response.read()  # A response that has been read to its end leaves its connection reusable.
            wire.check_end_of_stream(data, response.headers)

    @asynccontextmanager
    async def _posting(
        self, method: str, content_type: str, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Provide a successful response for reading within the block. Every failure is a `RavennaError`."""
        try:
            async with await self._send(method, content_type, body) as response:
                self._responses.add(response)
                try:
                    wire.check_for_proxy_error(self.url, response.status, response.headers)
                    if not wire.is_success(response.status, response.headers, content_type):
                        raise wire.error_in(await response.read(), response.headers)
                    yield response
                except RavennaError as error:
                    error.request_id = response.headers.get("x-request-id", "")
                    raise
        except aiohttp.ConnectionTimeoutError:
            raise wire.not_connected(self.url, "timed out", may_pass=False) from None
        except aiohttp.ClientSSLError as error:
            raise wire.not_connected(self.url, error, may_pass=False) from None
        except aiohttp.ClientConnectorError as error:
            # The text that asyncio gives a refused connection does not name the cause.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise wire.not_connected(self.url, cause or error, may_pass=True) from None
        except TimeoutError:
            raise wire.broken_off(self.url, "timed out") from None
        except (aiohttp.ClientError, asyncio.IncompleteReadError, OSError) as error:
            raise wire.broken_off(self.url, error) from None
        except wire.DECODING_ERRORS:
            raise wire.not_understood(self.url) from None

    async def _send(self, method: str, content_type: str, body: bytes) -> aiohttp.ClientResponse:
        """Send a request, and wait for the head of its response."""
        # aiohttp times only reads, so it would wait forever for a server that stops taking a large body.
        async with asyncio.timeout(None) as stall:
            is_large = len(body) > _UPLOAD_PIECE_BYTES
            return await self._open_session().post(
                self.url + wire.path_of(method),
                data=self._pieces(body, stall) if is_large else body,
                headers={"content-type": content_type, "content-length": str(len(body))},
                allow_redirects=False,
            )

    async def _pieces(self, body: bytes, stall: asyncio.Timeout) -> AsyncIterator[bytes]:
        """Yield a body in pieces, and allow each the whole timeout."""
        for start in range(0, len(body), _UPLOAD_PIECE_BYTES):
            with suppress(RuntimeError):  # The server has responded early, so the timeout is over.
                stall.reschedule(asyncio.get_running_loop().time() + self._timeout_seconds)
            yield body[start : start + _UPLOAD_PIECE_BYTES]

    def _open_session(self) -> aiohttp.ClientSession:
        if self._is_closed:  # Otherwise a call that was cut by `close` would reconnect.
            raise InvalidArgument("the client has been closed")
        if not self._session:
            self._session = aiohttp.ClientSession(
                # With a limit on connections, open watches could keep every other call waiting.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=wire.REUSE_SECONDS_MAX),
                timeout=aiohttp.ClientTimeout(
                    sock_connect=wire.CONNECT_SECONDS, sock_read=self._timeout_seconds
                ),
                headers=self._headers,
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session


async def close_unless_running(stream: AsyncGenerator[M, None]) -> None:
    """Close a stream, unless another task is waiting for its next message."""
    with suppress(RuntimeError):
        await stream.aclose()
