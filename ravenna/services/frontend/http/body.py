"""Read the body of a request, plain or gzipped, from a client that may be slow."""

import asyncio
import zlib
from contextlib import suppress

from ravenna.errors import DeadlineExceeded, InvalidArgument, LimitExceeded, RavennaError
from ravenna.services.frontend.http.connection import Connection
from ravenna.services.frontend.http.heads import CONTINUE
from ravenna.services.frontend.http.parser import Request
from ravenna.units import GIB, KIB, size_text

_INFLATE_BYTES = 256 * KIB  # the most that one read of a gzipped body returns
_GZIP_WBITS = 16 + zlib.MAX_WBITS  # The 16 makes zlib expect gzip's header.


class RequestBody:
    """A body as it was sent. It implements `Body`, of replica/interface.py."""

    __slots__ = (
        "_connection",
        "_failed",
        "_request",
        "_waited_seconds",
        "may_send_continue",
        "received_bytes",
    )

    def __init__(self, request: Request, connection: Connection) -> None:
        self.received_bytes = 0
        self.may_send_continue = True  # whether "100 Continue" may still be sent
        self._request = request
        self._connection = connection
        self._waited_seconds = 0.0  # on the client, in all, apart from patient waits
        self._failed = False  # whether the client has stalled or left, so that draining is pointless

    async def read(self, patient: bool = False) -> bytes:
        """Return the next piece, or b"" at the end. Raises if the client stalls or leaves.

        `patient` allows the client the time to pack a large repository first.
        """
        request = self._request
        while not request.pieces:
            if request.complete:
                return b""
            await self._wait(patient)
        piece = self._connection.take_body(request)
        self.received_bytes += len(piece)
        return piece

    async def drain(self, patient: bool = False) -> None:
        """Discard the rest of the body, since git shows a response only once it has sent everything.

        It gives up quietly if the client pauses or leaves, or sends far more than any push may hold.
        """
        request = self._request
        limits = self._connection.server.limits
        bytes_max = 2 * max(limits.push.pack_bytes_max, GIB)
        with suppress(RavennaError):
            while not self._failed and self.received_bytes < bytes_max:
                if request.pieces:
                    self.received_bytes += len(self._connection.take_body(request))
                elif request.complete:
                    return
                else:
                    await self._wait(patient, limits.http.drain_seconds)

    async def _wait(self, patient: bool, seconds_max: float = float("inf")) -> None:
        """Wait until more input arrives. Raises if the client stalls or leaves."""
        connection = self._connection
        loop = connection.server.loop
        limits = connection.server.limits
        self._send_continue()
        if patient:
            seconds = limits.http.client_packing_seconds
        else:
            # A trickle is a stall too. Each byte earns a little time, and any waiting beyond what has been
            # earned comes off the timeout.
            earned_seconds = self.received_bytes / limits.http.client_bytes_per_second_min
            overdrawn_seconds = max(self._waited_seconds - earned_seconds, 0)
            seconds = min(limits.http.client_idle_seconds - overdrawn_seconds, seconds_max)
        started = loop.time()
        try:
            if seconds <= 0 or not await connection.wait_for_body(seconds):
                raise DeadlineExceeded(f"the client stalled for {limits.http.client_idle_seconds:g} s")
        except RavennaError:
            self._failed = True
            raise
        if not patient:
            self._waited_seconds += loop.time() - started

    def _send_continue(self) -> None:
        """Send "100 Continue" if the client waits for it. By now the request has been authorized."""
        request = self._request
        expects_continue = request.headers.get(b"expect", b"").lower() == b"100-continue"
        if self.may_send_continue and expects_continue and not request.is_http_1_0:
            self._connection.write(CONTINUE)
        self.may_send_continue = False


class GzipBody(RequestBody):
    """A body that is inflated as it is read, up to a bound."""

    __slots__ = ("_inflated_bytes", "_inflater")

    def __init__(self, request: Request, connection: Connection) -> None:
        super().__init__(request, connection)
        self._inflater = zlib.decompressobj(_GZIP_WBITS)
        self._inflated_bytes = 0

    async def read(self, patient: bool = False) -> bytes:
        """Return the next inflated piece, or b"" at the end. Raises if the gzip is bad or too large."""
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
