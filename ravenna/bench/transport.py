"""A bare HTTP/1.1 client for the load. A full one would cost more CPU than the server does."""

import asyncio
from typing import cast

import httptools

Response = tuple[int, bytes]  # the status and the body


class HttpConnection(asyncio.Protocol):
    """One connection, which carries one request at a time. The parser calls the `on_...` methods."""

    _transport: asyncio.Transport
    _response: asyncio.Future[Response]

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_open = True
        self._loop = loop
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._is_waiting = False  # A request has been sent, and its future is not settled.
        self._status = 0  # not zero between the headers of a response and its end
        self._keeps_alive = True
        self._body: list[bytes] = []

    def request(self, message: bytes) -> asyncio.Future[Response]:
        """Send a whole encoded request, and return the future of its response."""
        self._response = self._loop.create_future()
        self._is_waiting = True
        self._transport.write(message)
        return self._response

    def close(self) -> None:
        """Close the socket. A request that is still waiting then fails."""
        self.is_open = False
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport that asyncio has connected."""
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Parse more of the response. One that is not HTTP fails the request with `ValueError`."""
        assert self._parser
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ValueError(f"the response is not HTTP: {error}"))
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        """End the response that is under way, if it may end so, or else fail its request."""
        self.is_open = False
        self._parser = None  # It refers to us, and the cycle would wait for the garbage collector.
        if self._status and not self._keeps_alive and not error:
            self.on_message_complete()  # A body with no length ends with the connection.
        elif self._is_waiting:
            self._fail(error or EOFError("the server closed the connection before it had answered"))

    def on_headers_complete(self) -> None:
        """Note the status, and whether the server will keep the connection open."""
        assert self._parser
        self._status = self._parser.get_status_code()
        self._keeps_alive = self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        """Collect a piece of the body."""
        self._body.append(piece)

    def on_message_complete(self) -> None:
        """Hand over the response, and get ready for the next."""
        if self._is_waiting and not self._response.cancelled():
            self._response.set_result((self._status, b"".join(self._body)))
        self._is_waiting = False
        self._status = 0
        self._body.clear()
        if not self._keeps_alive:
            self.close()

    def _fail(self, error: Exception) -> None:
        if self._is_waiting and not self._response.cancelled():
            self._response.set_exception(error)
        self._is_waiting = False
