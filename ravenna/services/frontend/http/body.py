"""Read the body of a request, plain or gzipped, from a client that may be slow."""

import asyncio
import zlib
from contextlib import suppress

from ravenna.errors import DeadlineExceeded, InvalidArgument, LimitExceeded, RavennaError
from ravenna.limits import GIB, KIB, size_text
from ravenna.services.frontend.http.connection import Connection
from ravenna.services.frontend.http.heads import CONTINUE
from ravenna.services.frontend.http.parser import Request

_INFLATE_BYTES = 256 * KIB


class RequestBody:
    """A body as it was sent. It implements `Body`, of replica/interface.py."""

    __slots__ = ("_connection", "_failed", "_request", "_waited_seconds", "may_invite", "received_bytes")

    def __init__(self, request: Request, connection: Connection) -> None:
        self.received_bytes = 0
        self.may_invite = True  # whether "100 Continue" may still be sent
        self._request = request
        self._connection = connection
        self._waited_seconds = 0.0
        self._failed = False

    async def read(self, patient: bool = False) -> bytes:
        request = self._request
        while not request.pieces:
            if request.complete:
                return b""
            await self._wait(patient)
        piece = self._connection.take_body(request)
        self.received_bytes += len(piece)
        return piece

    async def drain(self, patient: bool = False) -> None:
        request = self._request
        limits = self._connection.server.limits
        with suppress(RavennaError):
            while not self._failed and self.received_bytes < 2 * max(limits.push.pack_bytes_max, GIB):
                if request.pieces:
                    self.received_bytes += len(self._connection.take_body(request))
                elif request.complete:
                    return
                else:
                    await self._wait(patient, limits.http.drain_seconds)

    async def _wait(self, patient: bool, seconds_max: float = float("inf")) -> None:
        """Until more input arrives. Raises if the client stalls or leaves."""
        connection = self._connection
        loop = connection.server.loop
        limits = connection.server.limits
        self._invite()
        if patient:
            seconds = limits.http.client_packing_seconds
        else:
            # A trickle is a stall too: each byte buys a little more time.
            credit = self.received_bytes / limits.http.client_bytes_per_second_min - self._waited_seconds
            seconds = min(limits.http.client_idle_seconds + min(credit, 0), seconds_max)
        started = loop.time()
        try:
            if seconds <= 0 or not await connection.wait_for_body(seconds):
                raise DeadlineExceeded(f"the client stalled for {limits.http.client_idle_seconds:g} s")
        except RavennaError:
            self._failed = True
            raise
        if not patient:
            self._waited_seconds += loop.time() - started

    def _invite(self) -> None:
        """A client that asked whether to send its body is told to only now, when it has been authorized."""
        request = self._request
        expects_continue = request.headers.get(b"expect", b"").lower() == b"100-continue"
        if self.may_invite and expects_continue and not request.is_http_1_0:
            self._connection.write(CONTINUE)
        self.may_invite = False


class GzipBody(RequestBody):
    """A body that is inflated as it is read, up to a bound."""

    __slots__ = ("_inflated_bytes", "_inflater")

    def __init__(self, request: Request, connection: Connection) -> None:
        super().__init__(request, connection)
        self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self._inflated_bytes = 0

    async def read(self, patient: bool = False) -> bytes:
        inflater = self._inflater
        limits = self._connection.server.limits
        while not inflater.eof:
            if self._inflated_bytes:
                await asyncio.sleep(0)  # One piece from the client may inflate to a thousand.
            compressed = inflater.unconsumed_tail or await super().read(patient)
            try:
                piece = inflater.decompress(compressed, _INFLATE_BYTES)
            except zlib.error:
                raise InvalidArgument("the request's gzip body is corrupt") from None
            self._inflated_bytes += len(piece)
            limit = limits.http.gzip_free_bytes + limits.http.gzip_ratio_max * self.received_bytes
            if self._inflated_bytes > limit:
                raise LimitExceeded(f"the request's gzip body inflates past its limit of {size_text(limit)}")
            if piece:
                return piece
            if not compressed and not inflater.eof:
                raise InvalidArgument("the request's gzip body is truncated")
        if inflater.unused_data or await super().read():
            raise InvalidArgument("the request's gzip body has data after its end")
        return b""
