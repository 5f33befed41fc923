"""Accept connections, give each a task that serves its requests, and stop gracefully.

A request goes `_accept`, `_serve`, `_serve_requests`, and from there to the handler.

Once the server has all the connections that it may, new ones wait in the kernel's queue, and the server is
*crowded*. It then makes room: it closes connections that only wait for their clients, and lets busy ones
take turns with those in the queue.
"""

import asyncio
import errno
import logging
import socket
import ssl
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ravenna.errors import DeadlineExceeded
from ravenna.limits import Limits
from ravenna.services.frontend.http import heads
from ravenna.services.frontend.http.connection import Connection, RespondAtOnce, ServerState
from ravenna.services.frontend.http.exchange import Exchange
from ravenna.services.frontend.http.outbox import Outbox
from ravenna.services.frontend.http.parser import Request

log = logging.getLogger(__name__)

Handler = Callable[[Exchange], Awaitable[None]]

_TICK_SECONDS = 0.25  # how late a deadline may be noticed
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
# The start of Linux's `struct tcp_info`, up to the milliseconds for which the client has been silent.
_TCP_INFO_SILENCE = struct.Struct("52xI")


class _ClientSocket(socket.socket):
    """An accepted socket whose `family` and `type` are plain integers.

    The event loop reads these two attributes several times for each connection, and the usual class converts
    them to enums each time, which costs more than the system call to accept.
    """

    __slots__ = ()
    family = socket.SocketType.family  # type: ignore[assignment]
    type = socket.SocketType.type  # type: ignore[assignment]


def _seconds_unused(client: socket.socket) -> float:
    """Return how long a connection has been open with nothing sent. Zero if it has sent, or off Linux."""
    if sys.platform != "linux":
        return 0
    with suppress(OSError):
        try:
            client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO_SILENCE.size)
            silence_ms: int = _TCP_INFO_SILENCE.unpack(info)[0]
            return silence_ms / 1000
    return 0


class HttpServer:
    """Serves a bound socket from the moment that it is made.

    It accepts connections itself, since the event loop's own server takes only one in each turn of the
    loop. Every git command opens a new connection, and the turns of a busy loop are long.
    """

    def __init__(
        self,
        handler: Handler,
        respond_at_once: RespondAtOnce,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        limits: Limits,
    ) -> None:
        self._handler = handler
        self._listener = listener
        self._family = listener.family
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._state = ServerState(
            loop=self._loop,
            limits=limits,
            tls=tls,
            outbox=Outbox(self._loop),
            respond_at_once=respond_at_once,
            date_line=heads.date_line(),
        )
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        self._in_handshake: set[Connection] = set()
        self._accepting = False
        self._has_backlog = False  # from when the server is full, until the kernel's queue is next empty
        self._ticked_at = self._loop.time()
        self._out_of_resources = False  # so that one shortage is logged once
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Connections inherit this. It drops one whose unread response is all in the kernel's buffer.
            timeout_ms = int(limits.http.client_reading_seconds * 1000)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
        listener.setblocking(False)
        listener.listen(limits.http.waiting_connections_max)
        self._tick()

    def stop(self) -> None:
        """Stop accepting. Idle connections close now, and the others after their response."""
        if self._state.stopping:
            return
        self._state.stopping = True
        self._pause_accepting()
        self._listener.close()
        for connection in self._in_handshake:
            self._tasks[connection].cancel()
        for connection in self._tasks:
            connection.end_if_idle()

    async def close(self) -> None:
        """Stop accepting, and wait until the open requests have been answered."""
        self.stop()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def cancel(self) -> None:
        """Abandon the open requests."""
        for task in self._tasks.values():
            task.cancel()

    def _tick(self) -> None:
        """Run the server's one timer: refresh the date, enforce deadlines, and accept again after a pause."""
        if self._state.stopping and not self._tasks:
            return
        self._loop.call_later(_TICK_SECONDS, self._tick)
        self._state.date_line = heads.date_line()
        now = self._loop.time()
        for connection in self._tasks:
            connection.check_deadlines(now)
        if self._state.crowded:
            # As of the last tick, as input has been read since. A slow turn is not the client's fault.
            self._make_room(self._ticked_at)
            self._state.crowded = False  # `_accept` sets it again if any still wait.
        self._ticked_at = now
        self._resume_accepting()

    def _make_room(self, now: float) -> None:
        """Close the connections that have waited too long for their clients: first those with no token."""
        limits = self._limits.http
        anonymous_before = now - limits.crowded_anonymous_seconds
        for connection in self._in_handshake:
            if connection.opened_at < anonymous_before:
                self._tasks[connection].cancel()
        unused = [connection for connection in self._tasks if connection.is_loitering(anonymous_before)]
        if not unused:
            idle_before = now - limits.crowded_idle_seconds
            unused = [connection for connection in self._tasks if connection.is_idle_since(idle_before)]
        for connection in unused:
            connection.evict()

    def _pause_accepting(self) -> None:
        """Stop accepting for now. New connections wait in the kernel's queue."""
        if self._accepting:
            self._accepting = False
            self._loop.remove_reader(self._listener.fileno())

    def _resume_accepting(self) -> None:
        if not (self._accepting or self._state.stopping):
            self._accepting = True
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        """Accept the connections that are waiting, and start a task for each."""
        limits = self._limits.http
        room = limits.connections_max - len(self._tasks)
        if room <= 0:  # The event loop calls this only when a connection waits.
            self._state.crowded = True
            self._has_backlog = True
            self._pause_accepting()
            return
        for _ in range(min(room, limits.accepts_per_turn_max)):
            try:
                # The public `accept` would wrap the descriptor in the usual class of socket.
                descriptor, _ = self._listener._accept()  # type: ignore[attr-defined]
            except BlockingIOError:
                self._out_of_resources = False
                self._has_backlog = False
                return
            except OSError as error:
                if error.errno not in _OUT_OF_RESOURCES:
                    continue  # That connection failed while it was in the queue.
                if not self._out_of_resources:
                    log.warning("cannot accept connections for now", extra={"cause": error.strerror})
                self._out_of_resources = True
                self._state.crowded = True
                self._pause_accepting()
                return
            client = _ClientSocket(self._family, socket.SOCK_STREAM, 0, descriptor)
            # Its time in the queue counts. Otherwise each roomful of idle ones would add as long again.
            if self._has_backlog and _seconds_unused(client) > limits.crowded_anonymous_seconds:
                client.close()
                continue
            connection = Connection(self._state)
            self._tasks[connection] = self._loop.create_task(self._serve(connection, client))

    async def _serve(self, connection: Connection, client: socket.socket) -> None:
        """Run one connection, from its handshake to its close."""
        try:
            if not await self._open(connection, client):
                return
            try:
                await self._serve_requests(connection)
                await connection.close()
            except DeadlineExceeded:
                pass  # The client stopped reading, and has been dropped.
            except Exception:
                log.exception("a connection failed")
                connection.reset()
            except asyncio.CancelledError:
                connection.reset()
                raise
        finally:
            connection.release()
            del self._tasks[connection]
            self._resume_accepting()

    async def _open(self, connection: Connection, client: socket.socket) -> bool:
        """Give the socket to the event loop. False if that, or the TLS handshake, fails."""
        if self._state.stopping:
            client.close()
            return False
        try:
            if self._state.tls:
                self._in_handshake.add(connection)
                await self._loop.connect_accepted_socket(
                    lambda: connection,
                    client,
                    ssl=self._state.tls,
                    ssl_handshake_timeout=self._limits.http.tls_handshake_seconds,
                    ssl_shutdown_timeout=self._limits.http.client_reading_seconds,
                )
            else:
                await self._loop.connect_accepted_socket(lambda: connection, client)
        except OSError:
            return False
        finally:
            self._in_handshake.discard(connection)
        return True

    async def _serve_requests(self, connection: Connection) -> None:
        """Pass each request in turn to the handler, and return when the connection is to be closed."""
        while request := await connection.next_request():
            exchange = Exchange(request, connection)
            await self._handler(exchange)
            if not exchange.finished and exchange.ends_by_closing:
                connection.reset()  # A plain close would make the response look whole.
                return
            if not (exchange.finished and exchange.keep_alive):
                if not request.complete or connection.has_unhandled_input:
                    await connection.discard_input()
                return
            if request.pieces:  # The handler had no use for the body.
                connection.take_body(request)
            if not connection.is_writable:
                await connection.wait_until_writable()

        # Input that does not parse is reported only now, after the responses to the requests before it.
        error = connection.parser.error
        if error:
            unreadable = Request("GET", b"/", {}, is_http_1_0=False, keep_alive=False)
            await Exchange(unreadable, connection).respond_text(error.http_status, str(error))
            await connection.discard_input()
