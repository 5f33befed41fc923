"""One request and its response, as a handler sees them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from ravenna.errors import InvalidArgument, RavennaError, show
from ravenna.replica.interface import Reply, RepositoryVersion
from ravenna.services.frontend.http import forwarded
from ravenna.services.frontend.http.body import GzipBody, RequestBody
from ravenna.services.frontend.http.connection import Connection
from ravenna.services.frontend.http.heads import TEXT, Headers, encode_constant_head, encode_head
from ravenna.services.frontend.http.parser import Request
from ravenna.units import KIB

# A longer response is written in pieces of this size, and the client has a deadline for each.
_WRITE_BYTES = 256 * KIB
_SHORT_BYTES = 64 * KIB  # A response up to this size goes through the outbox.
_STATUSES_WITHOUT_BODY = (204, 304)
_LAST_CHUNK = b"0\r\n\r\n"
# Without this, nginx holds a stream's events, progress and keep-alives back until they fill a buffer.
_UNBUFFERED = b"x-accel-buffering: no\r\n"
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-", b"x-real-ip")  # by how their names start


class Exchange:
    """One request, and the means to respond to it. A handler calls `respond` once.

    A client that leaves ends a streamed response, and makes a read of the body fail. It interrupts nothing
    else, so a write that is being stored runs to its end.
    """

    def __init__(self, request: Request, connection: Connection) -> None:
        self.method = request.method
        # The path stays encoded, since the decoded one cannot tell %2F from a slash.
        self.path, _, self.query = request.target.partition(b"?")
        self.headers = request.headers

        # A handler may set these two. The first runs before each chunk of a stream, and may raise to end it.
        # The second encodes an error as the last chunk of a stream, in a format that has a way to say one.
        self.before_chunk: Callable[[], Awaitable[None]] | None = None
        self.encode_stream_error: Callable[[RavennaError], bytes] | None = None

        self.status = 0  # until the response has begun
        self.finished = False  # whether the whole response has been written
        self.keep_alive = False  # whether the response lets the client send another request
        self.ends_by_closing = False  # whether only the connection's end marks that of the response

        self._request = request
        self._connection = connection
        self._body: RequestBody | None = None
        self._chunked = False
        self._declared_bytes: int | None = None  # the content length, if the handler gave one
        self._sent_bytes = 0

    @property
    def content_type(self) -> bytes:
        """The request's media type, in lower case and without parameters such as the charset."""
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()

    def header(self, name: bytes) -> str:
        """Return a request header as text, or "" if it is absent. `name` is in lower case."""
        return self.headers.get(name, b"").decode("latin-1").strip()

    @property
    def base_url(self) -> str:
        """This server's URL as the client knows it, through any proxy.

        It comes from the request's headers, so trust it only in a response to that same client.
        """
        return forwarded.base_url(self.headers, "https" if self._connection.server.tls else "http")

    def note_token(self) -> None:
        """Note that the client has a valid token, so that a crowded server closes others first."""
        self._connection.has_token = True

    def remember_advertised(self, version: RepositoryVersion | None) -> None:
        """Note for the connection's next requests which version its client was shown. None forgets it."""
        connection = self._connection
        # A proxy may send another client's request on the same connection.
        if not version or any(name.startswith(_PROXY_HEADERS) for name in self.headers):
            connection.advertised = None
            return
        server = connection.server
        deadline = server.loop.time() + server.limits.reachability.advertised_tips_seconds
        connection.advertised = (version, deadline)

    @property
    def advertised(self) -> RepositoryVersion | None:
        """The version that `remember_advertised` noted on this connection, unless that was too long ago."""
        if not self._connection.advertised:
            return None
        version, deadline = self._connection.advertised
        return version if self._connection.server.loop.time() < deadline else None

    def body(self) -> RequestBody:
        """Return a reader of the request's body, which inflates it if it is gzipped. Call it once."""
        encoding = self.headers.get(b"content-encoding")
        if encoding is None or encoding.lower() == b"identity":
            self._body = RequestBody(self._request, self._connection)
        elif encoding.lower() in (b"gzip", b"x-gzip"):
            self._body = GzipBody(self._request, self._connection)
        else:
            raise InvalidArgument(f"the content encoding '{show(encoding)}' is not supported: use gzip")
        return self._body

    @property
    def moved_bytes(self) -> int:
        """How many bytes of the two bodies have been received and sent so far."""
        return self._sent_bytes + (self._body.received_bytes if self._body else 0)

    async def respond(self, status: int, headers: Headers, reply: Reply) -> None:
        """Send the response. `reply` is its whole body, or a generator of chunks, which this closes."""
        if not isinstance(reply, bytes):
            await self._stream_until_client_leaves(status, headers, reply)
            return
        head = self._begin(status, headers, len(reply))
        if self.method == "HEAD" or status in _STATUSES_WITHOUT_BODY:
            self._connection.write(head)
        elif len(reply) <= _SHORT_BYTES and self._declared_bytes is None:
            self._sent_bytes = len(reply)
            self._connection.write_soon(head + reply)
        else:
            await self._send(head, reply)
            self._check_length()
        self.finished = True

    async def respond_text(self, status: int, text: str, headers: Headers = ()) -> None:
        """Send a message for a person to read, as plain text with a final newline."""
        await self.respond(status, [*TEXT, *headers], f"{text}\n".encode())

    def cut_short(self, error: RavennaError) -> None:
        """End a response that has begun, and whose status can therefore no longer report the error.

        Without `encode_stream_error` it is left unfinished, and the client sees the connection close in the
        middle of it.
        """
        if not self.encode_stream_error or self.finished or self._declared_bytes is not None:
            return
        data = self.encode_stream_error(error)
        if self._chunked:
            data = _chunk(data) + _LAST_CHUNK
        self._connection.write(data)
        self.finished = True

    def _begin(self, status: int, headers: Headers, length: int | None) -> bytes:
        """Choose the response's framing and whether the connection stays open, and return its head.

        `length` is that of the body in bytes, or None for a stream.
        """
        request = self._request
        server = self._connection.server
        encode = encode_constant_head if type(headers) is tuple else encode_head
        head, self._declared_bytes = encode(status, headers)

        length_is_unknown = self.method == "HEAD" and not length  # The handler has not made the body.
        if self._declared_bytes is not None or status in _STATUSES_WITHOUT_BODY or length_is_unknown:
            framing = b""
        elif length is not None:
            framing = b"content-length: %d\r\n" % length
        elif request.is_http_1_0:  # It has no chunked encoding.
            framing = _UNBUFFERED
            self.ends_by_closing = True
        else:
            framing = _UNBUFFERED + b"transfer-encoding: chunked\r\n"
            self._chunked = True

        # If the body has not all arrived, it may never: the client may be waiting for "100 Continue".
        must_close = server.stopping or (server.crowded and self._connection.has_had_its_turn())
        self.keep_alive = request.keep_alive and request.complete and not (must_close or self.ends_by_closing)
        if not self.keep_alive:
            framing += b"connection: close\r\n"
            if self._body:
                self._body.may_send_continue = False
        elif request.is_http_1_0:
            framing += b"connection: keep-alive\r\n"
        self.status = status
        return b"".join((head, server.date_line, framing, b"\r\n"))

    async def _stream_until_client_leaves(
        self, status: int, headers: Headers, chunks: AsyncGenerator[bytes, None]
    ) -> None:
        """Stream a response, and cancel the work behind it as soon as the client leaves."""
        connection = self._connection
        # A timeout with no deadline is asyncio's way to cancel one block of a task.
        scope = asyncio.timeout(None)
        try:
            async with aclosing(chunks), scope:
                connection.on_client_left = lambda: scope.reschedule(0)
                try:
                    if connection.client_left:
                        scope.reschedule(0)  # The stream still starts, so that it cleans up after itself.
                    await self._stream(status, headers, chunks)
                finally:
                    connection.on_client_left = None
        except TimeoutError:
            if not scope.expired():
                raise

    async def _stream(self, status: int, headers: Headers, chunks: AsyncGenerator[bytes, None]) -> None:
        async for chunk in chunks:
            if self.before_chunk:
                await self.before_chunk()
            # The head waits for the first chunk, so that a failure before it can have its own status.
            head = b"" if self.status else self._begin(status, headers, None)
            if self.method == "HEAD":
                self._connection.write(head)
                self.finished = True
                return
            await self._send(head, chunk)
        if not self.status:  # There were no chunks.
            self._connection.write(self._begin(status, headers, 0))
        elif self._chunked:
            self._connection.write(_LAST_CHUNK)
        self._check_length()
        self.finished = True

    async def _send(self, head: bytes, data: bytes) -> None:
        """Write a part of the body, after the head if that is still to go, as fast as the client reads."""
        connection = self._connection
        self._sent_bytes += len(data)
        if self._declared_bytes is not None and self._sent_bytes > self._declared_bytes:
            raise ValueError("the answer is longer than its content-length")
        if not data:
            connection.write(head)
        for start in range(0, len(data), _WRITE_BYTES):
            # Copying the piece, to cut it out or to frame it, would cost a clone as much as sending it.
            piece = memoryview(data)[start : start + _WRITE_BYTES]
            if self._chunked:
                connection.write_all([head + b"%x\r\n" % len(piece), piece, b"\r\n"])
            else:
                connection.write_all([head, piece] if head else [piece])
            head = b""
            await connection.wait_until_writable()
        await asyncio.sleep(0)  # A fast reader must not keep the event loop to itself.

    def _check_length(self) -> None:
        if self._declared_bytes is not None and self._sent_bytes < self._declared_bytes:
            raise ValueError("the answer is shorter than its content-length")


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
