"""One HTTP exchange over ASGI, with every wait on the client bounded."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any

from ravenna.errors import Aborted, DeadlineExceeded, InvalidArgument, LimitExceeded, RavennaError, show
from ravenna.limits import GIB, KIB, Limits, size_text
from ravenna.replica.interface import Reply

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

TEXT: Headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"x-content-type-options", b"nosniff")]

_INFLATE_BYTES = 256 * KIB


class RequestBody:
    def __init__(self, headers: dict[bytes, bytes], receive: Receive, limits: Limits) -> None:
        self._receive = receive
        self._limits = limits
        declared = b"content-length" in headers and b"transfer-encoding" not in headers
        self._length = int(headers[b"content-length"]) if declared else None
        self.received_bytes = 0
        self._waited_seconds = 0.0
        self._ended = self._length == 0

    async def read(self, patient: bool = False) -> bytes:
        while not self._ended:
            limits, loop = self._limits, asyncio.get_running_loop()
            # A trickle is a stall too: each byte buys a little more time.
            credit = self.received_bytes / limits.client_bytes_per_second_min - self._waited_seconds
            seconds = (
                limits.client_packing_seconds if patient else limits.client_idle_seconds + min(credit, 0)
            )
            started = loop.time()
            try:
                async with asyncio.timeout_at(started + seconds):
                    message = await self._receive()
            except TimeoutError:
                self._ended = True
                raise DeadlineExceeded(f"the client stalled for {limits.client_idle_seconds:g} s") from None
            if not patient:
                self._waited_seconds += loop.time() - started
            if message["type"] != "http.request":
                self._ended = True
                raise Aborted("the client hung up before the end of its request")
            piece: bytes = message["body"]
            self.received_bytes += len(piece)
            self._ended = self.received_bytes == self._length or not message["more_body"]
            if piece:
                return piece
        return b""

    async def drain(self, patient: bool = False) -> None:
        limits = self._limits
        with suppress(TimeoutError, RavennaError):
            while not self._ended and self.received_bytes < 2 * max(limits.pack_bytes_max, GIB):
                async with asyncio.timeout(None if patient else limits.drain_seconds):
                    await RequestBody.read(self, patient)


class GzipBody(RequestBody):
    def __init__(self, headers: dict[bytes, bytes], receive: Receive, limits: Limits) -> None:
        super().__init__(headers, receive, limits)
        self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self._inflated_bytes = 0

    async def read(self, patient: bool = False) -> bytes:
        inflater, limits = self._inflater, self._limits
        while not inflater.eof:
            await asyncio.sleep(0)  # One piece from the client may inflate to a thousand.
            compressed = inflater.unconsumed_tail or await super().read(patient)
            try:
                piece = inflater.decompress(compressed, _INFLATE_BYTES)
            except zlib.error:
                raise InvalidArgument("the request's gzip body is corrupt") from None
            self._inflated_bytes += len(piece)
            limit = limits.gzip_free_bytes + limits.gzip_ratio_max * self.received_bytes
            if self._inflated_bytes > limit:
                raise LimitExceeded(f"the request's gzip body inflates past its limit of {size_text(limit)}")
            if piece:
                return piece
            if not compressed and not inflater.eof:
                raise InvalidArgument("the request's gzip body is truncated")
        if inflater.unused_data or await super().read():
            raise InvalidArgument("the request's gzip body has data after its end")
        return b""


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send, limits: Limits) -> None:
        self.method: str = scope["method"]
        self.path: bytes = scope["raw_path"]  # The decoded one cannot tell %2F from a slash.
        self.query: bytes = scope["query_string"]
        self.scheme: str = scope["scheme"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0  # until the answer has begun
        self.before_chunk: Callable[[], Awaitable[None]] | None = None  # It may raise, to end a stream.
        self.last_words: Callable[[RavennaError], bytes] | None = None  # for a stream that is cut short
        self._body: RequestBody | None = None
        self._sent_bytes = 0
        self._receive = receive
        self._send = send
        self._limits = limits

    @property
    def content_type(self) -> bytes:
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1").strip()

    @property
    def base_url(self) -> str:
        """The server's own, as the client knows it. Trust it only in an answer to that client."""

        def forwarded(name: bytes) -> str:
            return self.header(b"x-forwarded-" + name).partition(",")[0].strip()

        host = forwarded(b"host") or self.header(b"host")
        return f"{forwarded(b'proto') or self.scheme}://{host}/{forwarded(b'prefix').strip('/')}".rstrip("/")

    def body(self) -> RequestBody:
        encoding = self.headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"x-gzip"):
            raise InvalidArgument(f"the content encoding '{show(encoding)}' is not supported: use gzip")
        kind = RequestBody if encoding == b"identity" else GzipBody
        self._body = kind(self.headers, self._receive, self._limits)
        return self._body

    @property
    def moved_bytes(self) -> int:
        return self._sent_bytes + (self._body.received_bytes if self._body else 0)

    async def cut_short(self, error: RavennaError) -> None:
        """End an answer that has begun."""
        if self.last_words:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._limits.drain_seconds):
                    await self._send({"type": "http.response.body", "body": self.last_words(error)})

    async def respond(self, status: int, headers: Headers, reply: Reply) -> None:
        if isinstance(reply, bytes):
            self._sent_bytes = len(reply)
            await self._begin(status, headers)
            await self._send({"type": "http.response.body", "body": reply})
            return
        # Sending to a client that has left succeeds, so only the watcher can end the work.
        sender = asyncio.create_task(self._stream(status, headers, reply))
        watcher = asyncio.create_task(self._wait_for_disconnect())
        try:
            await asyncio.wait([sender, watcher], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watcher.cancel()
            sender.cancel()
            await asyncio.wait([sender])
        if not sender.cancelled():
            sender.result()

    async def respond_text(self, status: int, text: str, headers: Headers = ()) -> None:
        await self.respond(status, [*TEXT, *headers], f"{text}\n".encode())

    async def _begin(self, status: int, headers: Headers) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _stream(self, status: int, headers: Headers, chunks: AsyncGenerator[bytes, None]) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                if self.before_chunk:
                    await self.before_chunk()
                self._sent_bytes += len(chunk)
                if not self.status:  # Until now, a failure can still have its own status.
                    await self._begin(status, headers)
                try:
                    async with asyncio.timeout(self._limits.client_reading_seconds):
                        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
                except TimeoutError:
                    raise DeadlineExceeded("the client stopped reading") from None
        if not self.status:
            await self._begin(status, headers)
        await self._send({"type": "http.response.body", "body": b""})

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
