"""One client's connection: its bytes in both directions, and the waits for them.

The transport's callbacks parse, and wake the connection's one task. That takes each request in turn, so
responses leave in the order of their requests. Only while the task is idle may a callback serve a request
itself, if the response is short and needs no wait.

Memory is bounded by back-pressure. Reading pauses while too much input waits to be used, and a writer
waits while the transport's buffer is full. Time is bounded by deadlines, which are plain numbers that
the server looks over a few times a second: a timer for each wait would cost as much as parsing does.
"""

import asyncio
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from ravenna.errors import Aborted, DeadlineExceeded
from ravenna.limits import Limits
from ravenna.replica.interface import RepositoryVersion
from ravenna.services.frontend.http.outbox import Outbox
from ravenna.services.frontend.http.parser import Request, RequestParser
from ravenna.units import KIB

# Input is parsed in slices of this size. That bounds how many pipelined requests are held at once.
_SLICE_BYTES = 16 * KIB
_CLOSE_POLL_SECONDS = 1.0

# Given a GET, it may give the head of a response, as `encode_head` makes it, and a short body.
RespondAtOnce = Callable[[Request], tuple[bytes, bytes] | None]


@dataclass(slots=True)
class ServerState:
    """What all connections of a server share."""

    loop: asyncio.AbstractEventLoop
    limits: Limits
    tls: ssl.SSLContext | None
    outbox: Outbox
    respond_at_once: RespondAtOnce
    date_line: bytes  # the Date header, which the server's timer keeps current
    stopping: bool = False
    crowded: bool = False  # whether connections wait to be accepted, for want of room


class Connection(asyncio.Protocol):
    """A socket, seen as a series of requests to read and a place to write their responses."""

    def __init__(self, server: ServerState) -> None:
        self.server = server
        self.parser = RequestParser(server.limits)
        self.client_left = False  # It has closed its side, or the connection is lost.
        self.on_client_left: Callable[[], None] | None = None
        self.is_writable = True  # False while the transport's buffer is full
        # The last ref advertisement that it carried to an outsider, and until when that counts.
        self.advertised: tuple[RepositoryVersion, float] | None = None
        self.has_token = False  # whether any of its requests has had a valid one
        # By the loop's clock: when it was accepted, and when a request last began or ended.
        self.opened_at = server.loop.time()
        self._used_at = self.opened_at
        self._evicted = False
        self._transport: asyncio.Transport
        self._lost = False  # whether the transport is gone, so that nothing more can be written
        self._idle = False  # whether it waits for the head of a request
        self._is_handling = False  # whether its task has a request in hand
        self._discarding = False  # whether input is dropped, because the connection is ending
        self._reading_paused = False
        self._unparsed = bytearray()  # input that waits behind a request that has not had its turn
        # Each waiter's result is False if its deadline passed.
        self._input_waiter: asyncio.Future[bool] | None = None
        self._input_deadline = 0.0
        self._output_waiter: asyncio.Future[bool] | None = None
        self._output_deadline = 0.0

    # The transport's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport. With TLS, the handshake is over by now."""
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Parse or buffer what has arrived, and wake the task if there is anything for it to do."""
        parser = self.parser
        if self._discarding or parser.error:
            pass  # The input is dropped.
        elif len(data) <= _SLICE_BYTES and not (
            self._unparsed or parser.requests or parser.unread_body_bytes
        ):
            # The usual case: one slice, with nothing ahead of it. It needs no copy into the buffer.
            parser.feed(data)
            if len(parser.requests) == 1 and not self._is_handling and self._try_respond_at_once():
                return
        else:
            self._unparsed += data
            self._parse_more()
        # An idle task is not woken for a part of a head, so its deadline runs on.
        if parser.requests or not self._idle or parser.error:
            self._wake_reader(True)

    def eof_received(self) -> bool:
        """Note that the client has finished sending. Returns whether to keep the transport open."""
        self._note_client_left()
        # A client that has only closed its own side can still read a response. TLS does not allow that.
        return not self.server.tls

    def connection_lost(self, _: Exception | None) -> None:
        """Wake the task, whether it waits to read or to write."""
        self._lost = True
        self._note_client_left()
        self.resume_writing()

    def pause_writing(self) -> None:
        """Make writers wait: the transport's buffer is full."""
        self.is_writable = False

    def resume_writing(self) -> None:
        """Let a waiting writer go on."""
        self.is_writable = True
        self._wake_writer(True)

    def _try_respond_at_once(self) -> bool:
        """Try to respond to the one request that has arrived, without waking the task."""
        server = self.server
        request = self.parser.requests[0]
        is_plain = request.method == "GET" and request.complete and request.keep_alive
        if not is_plain or request.pieces or request.is_http_1_0:
            return False
        if self.parser.error or server.stopping or not self.is_writable:
            return False
        if server.crowded and self.has_had_its_turn():
            return False
        response = server.respond_at_once(request)
        if not response:
            return False
        head, body = response
        self.parser.requests.clear()
        self.advertised = None  # Each run of git begins with such a request.
        self.write_soon(b"%s%scontent-length: %d\r\n\r\n%s" % (head, server.date_line, len(body), body))
        # The task goes on waiting for a request, and the client's idle time starts afresh.
        self._used_at = server.loop.time()
        self._input_deadline = self._used_at + server.limits.http.client_idle_seconds
        if b"authorization" in request.headers:  # A bad token is never answered at once.
            self.has_token = True
        return True

    # Reading

    async def next_request(self) -> Request | None:
        """Wait for the head of the next request. Its body may still be arriving.

        Returns None if no more will come: the client has left, was idle for too long, or sent bad input.
        """
        parser = self.parser
        server = self.server
        if parser.requests:
            if self._is_handling:
                await asyncio.sleep(0)  # A client that pipelines must not keep the event loop to itself.
        elif not (self.client_left or parser.error or server.stopping or self._evicted):
            self._is_handling = False
            self._used_at = server.loop.time()
            # The deadline is for the whole head, so a client gains nothing by trickling it.
            self._idle = True
            await self._expect_input(server.limits.http.client_idle_seconds)
            self._idle = False
        if self._lost or not parser.requests:
            return None
        request = parser.requests.popleft()
        self._is_handling = True
        self._used_at = server.loop.time()
        if self._unparsed:
            self._parse_more()
        return request

    @property
    def has_unhandled_input(self) -> bool:
        """Whether the client has sent anything beyond the request in hand."""
        return bool(self._unparsed or self.parser.requests or self.parser.error)

    def take_body(self, request: Request) -> bytes:
        """Take what has arrived of the request's body since the last call, which makes room for more."""
        data = b"".join(request.pieces)
        request.pieces.clear()
        self.parser.unread_body_bytes -= len(data)
        if self._unparsed or self._reading_paused:
            self._parse_more()
        return data

    async def wait_for_body(self, seconds: float) -> bool:
        """Wait for more input, and say whether any came in time. Raises if none can come."""
        if self.parser.error:
            raise self.parser.error
        if self.client_left or self._discarding:
            raise Aborted("the client hung up before the end of its request")
        return await self._expect_input(seconds)

    def _expect_input(self, seconds: float) -> asyncio.Future[bool]:
        """Return a future that becomes True when the reader is woken, or False after `seconds`."""
        loop = self.server.loop
        self._input_deadline = loop.time() + seconds
        self._input_waiter = loop.create_future()
        return self._input_waiter

    def _parse_more(self) -> None:
        """Parse until a request is waiting for its turn, and read on only while little input is held."""
        parser = self.parser
        while self._unparsed and not (parser.requests or parser.error):
            data = bytes(self._unparsed[:_SLICE_BYTES])
            del self._unparsed[:_SLICE_BYTES]
            parser.feed(data)
        held_bytes = len(self._unparsed) + parser.unread_body_bytes
        self._set_reading_paused(held_bytes > self.server.limits.http.unread_input_bytes_max)

    def _set_reading_paused(self, paused: bool) -> None:
        if paused == self._reading_paused or self._transport.is_closing():
            return
        self._reading_paused = paused
        if paused:
            self._transport.pause_reading()
        elif not self.client_left:
            self._transport.resume_reading()

    # Writing

    def write(self, data: bytes) -> None:
        """Write without waiting; call `wait_until_writable` before writing more.

        If the connection is closing, the data is dropped.
        """
        self.server.outbox.flush_one(self._transport)
        if not self._transport.is_closing():
            self._transport.write(data)

    def write_all(self, parts: list[bytes | memoryview]) -> None:
        """Like `write`, with no copy to join the parts."""
        self.server.outbox.flush_one(self._transport)
        if not self._transport.is_closing():
            self._transport.writelines(parts)

    def write_soon(self, response: bytes) -> None:
        """Queue the whole of a short response in the server's outbox, which is cheaper than `write`."""
        self.server.outbox.put(self._transport, response)

    async def wait_until_writable(self) -> None:
        """Wait for room in the transport's buffer. If the client reads too slowly, drop it and raise."""
        if self.is_writable:
            return
        if not await self._expect_output(self.server.limits.http.client_reading_seconds):
            self.reset()
            raise DeadlineExceeded("the client stopped reading")

    def _expect_output(self, seconds: float) -> asyncio.Future[bool]:
        """Return a future that becomes True when the writer is woken, or False after `seconds`."""
        loop = self.server.loop
        self._output_deadline = loop.time() + seconds
        self._output_waiter = loop.create_future()
        return self._output_waiter

    # Ending

    async def discard_input(self) -> None:
        """Read and drop input for a while after the last response.

        Closing a socket that has unread input resets the connection, and the client may then lose the
        response.
        """
        loop = self.server.loop
        limits = self.server.limits
        self._discarding = True
        self.server.outbox.flush_one(self._transport)
        self._unparsed.clear()
        self._wake_reader(True)
        self._set_reading_paused(False)
        if not self._transport.is_closing() and self._transport.can_write_eof():
            self._transport.write_eof()
        deadline = loop.time() + limits.http.client_idle_seconds
        while not (self.client_left or self._evicted) and loop.time() < deadline:
            if not await self._expect_input(min(limits.http.drain_seconds, deadline - loop.time())):
                return

    async def close(self) -> None:
        """Close, once the client has taken what was written or has had its time to."""
        server = self.server
        transport = self._transport
        self._discarding = True
        if self._lost:
            return
        server.outbox.flush_one(transport)
        transport.close()
        if not (server.tls or transport.get_write_buffer_size()):
            return
        deadline = server.loop.time() + server.limits.http.client_reading_seconds
        while not self._lost and server.loop.time() < deadline:
            woken = await self._expect_output(_CLOSE_POLL_SECONDS)
            # TLS waits for the client to say goodbye too, which an idle one will not do.
            in_a_hurry = server.stopping or server.crowded or self._evicted
            if not (woken or self._lost) and in_a_hurry and not transport.get_write_buffer_size():
                self._stop_receiving()
        if not self._lost:
            transport.abort()

    def _stop_receiving(self) -> None:
        """Make the event loop see the end of the input. It then sends what it still holds, and closes.

        An abort would lose the bytes that wait beneath TLS, which `get_write_buffer_size` does not count.
        """
        raw_socket = self._transport.get_extra_info("socket")
        if raw_socket:
            # The event loop's stand-in for the socket has no `shutdown`.
            with suppress(OSError), raw_socket.dup() as duplicate:
                duplicate.shutdown(socket.SHUT_RD)

    def reset(self) -> None:
        """Drop the connection at once, in a way that the client cannot take for the end of a response."""
        if self._lost:
            return
        self.server.outbox.flush_one(self._transport)
        raw_socket = self._transport.get_extra_info("socket")
        if raw_socket:
            with suppress(OSError):
                # Lingering for zero seconds makes the close send a TCP reset.
                raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()

    def release(self) -> None:
        """Free the parser. Input that still arrives is dropped."""
        self._discarding = True
        self.parser.close()

    # For the server

    def check_deadlines(self, now: float) -> None:
        """Time out the waits whose deadlines have passed. `now` is the loop's time."""
        if self._input_waiter and now >= self._input_deadline:
            self._wake_reader(False)
        if self._output_waiter and now >= self._output_deadline:
            self._wake_writer(False)

    def end_if_idle(self) -> None:
        """Have the connection close now if it is between requests."""
        if self._idle:
            self._wake_reader(False)

    def is_loitering(self, since: float) -> bool:
        """Whether it has shown no token, and waits for input with no new request since this time."""
        return not self.has_token and self._input_waiter is not None and self._used_at < since

    def is_idle_since(self, since: float) -> bool:
        """Whether it has been between requests since this time."""
        return self._idle and self._used_at < since

    def has_had_its_turn(self) -> bool:
        """Whether it has been open for so long that it must give way to those that wait."""
        return self.server.loop.time() - self.opened_at > self.server.limits.http.crowded_turn_seconds

    def evict(self) -> None:
        """End its wait for input, and have it close, to make room for another."""
        self._evicted = True
        self._wake_reader(False)

    def _note_client_left(self) -> None:
        if self.client_left:
            return
        self.client_left = True
        self._wake_reader(True)
        if self.on_client_left:
            self.on_client_left()

    def _wake_reader(self, in_time: bool) -> None:
        waiter = self._input_waiter
        self._input_waiter = None
        if waiter and not waiter.done():
            waiter.set_result(in_time)

    def _wake_writer(self, in_time: bool) -> None:
        waiter = self._output_waiter
        self._output_waiter = None
        if waiter and not waiter.done():
            waiter.set_result(in_time)
