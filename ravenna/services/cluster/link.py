"""The calling end of a link to another process.

The problem: a gRPC call costs about as much as a whole push, and a push makes several calls between
processes. Also, nodes must prove themselves to each other on a port that they share with clients.

So a process keeps one gRPC stream open to each peer that it calls: the *link*. The layers, from the top:

    call, reply   a `Frame` each, matched by id, in any order       `Link.call`, `LinkServer`
    batch         all frames that arose during the previous write   `frames.Outbox`, `frames.Inbox`
    tunnel        mutual TLS                                        `tunnel.Tunnel`
    gRPC stream   its pings show whether the peer is alive

A long body, or a reply that streams, would hold up all other calls. So it gets a gRPC stream of its own
(`Link.stream`), with its own handshake and its own back-pressure.

The invariant: a call is sent at most once, and its caller learns which kind of failure it met. `NotSent`
means that it never left, so it may go elsewhere. `LinkLost` means that the peer may have acted on it, or may
yet. Nothing at this level retries a call, and gRPC's own retries are off.

The hazards, and what closes each:

- Each connection starts with a new outbox. So a call that was reported as lost is not sent on the next one.
- The two ends compare storage formats before any call, since records cross a link with no envelope.
- A peer that is stopping says so, and still replies to the calls that it has. New calls then fail with
  `NotSent`, and so can go to another node.
- A stream counts as whole only if TLS closed it, so a cut cannot pass for the end of a reply.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from ravenna.errors import OutcomeUnknown, RavennaError
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.refcas.rpc import NotSent
from ravenna.runtime import REQUEST_ID, Runtime, set_result_if_pending
from ravenna.services.cluster import frames
from ravenna.services.cluster.frames import Inbox, Outbox, Stream
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.tunnel import ALTERED, Pipe, RefusalLog, Refused, Tunnel

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_BROKEN = (grpc.RpcError, asyncio.InvalidStateError)  # what gRPC raises for a stream that has ended
_CLOSED = "closed"  # the `problem` of a link that will not connect again
_REFUSED_BACKOFF_FACTOR = 8  # how much longer to wait before reconnecting after a refusal
_CAUSE_CHARACTERS_MAX = 200


class LinkLost(OutcomeUnknown):
    """A call got no reply. The other process may have had it, and may yet act on it."""


class Link:
    """A connection to another process, on which all is said inside TLS. It connects again by itself.

    gRPC's own threads answer its pings, so a peer whose event loop is merely busy is not taken for one that
    is dead, stopped or cut off. `credentials` are for a port that has the operator's certificate.
    """

    def __init__(
        self,
        address: str,
        identity: Identity,
        credentials: grpc.ChannelCredentials | None,
        runtime: Runtime,
    ) -> None:
        self.address = address
        self.problem = "not connected yet"  # why it takes no calls; empty while it does
        self.refused = False  # whether the problem is one that waiting will not fix
        self.on_change: Callable[[], None] = lambda: None  # called whenever those two are set
        self._identity = identity
        self._limits = runtime.limits
        options = _channel_options(self._limits)
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(address, options)
        self._open_link: Any = self._channel.stream_stream(frames.LINK)
        self._open_stream: Any = self._channel.stream_stream(frames.STREAM)
        self._refusals = RefusalLog(self._limits.cluster.link_refusal_log_seconds)
        self._call_ids = count(1)
        self._pending: dict[int, asyncio.Future[bytes | RavennaError]] = {}  # the replies awaited, by call id
        self._outbox = Outbox(self._limits)
        self._changed = asyncio.Event()
        self._running = asyncio.create_task(self._keep_connected())

    async def close(self, grace_seconds: float | None = None) -> None:
        """Close the link for good. Calls in flight have `grace_seconds` to get their replies."""
        self.problem = _CLOSED
        self._outbox.end()
        await self._channel.close(grace_seconds)
        self._running.cancel()
        await asyncio.wait([self._running])

    async def wait_until_up(self, seconds: float) -> None:
        """Wait for the link to take calls. Raises `NotSent` if it is refused, or is not up in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.problem and not self.refused:
                    self._changed.clear()
                    await self._changed.wait()
        self._require_up()

    async def call(
        self,
        path: str,
        request: Message,
        reply_type: type[M],
        caller: bytes = b"",
        seconds: float | None = None,
    ) -> M:
        """Call a method of the other process, and return its reply.

        `caller` is the encoded `Caller` on whose behalf it is made. Raises `NotSent`, `LinkLost` (also once
        `seconds` have passed), or what the method raised.
        """
        self._require_up()
        if len(self._pending) >= self._limits.cluster.link_calls_max:
            raise NotSent(f"node {self.address} is busy; try again")
        loop = asyncio.get_running_loop()
        call_id = next(self._call_ids)
        reply = loop.create_future()
        self._pending[call_id] = reply
        payload = request.SerializeToString()
        self._outbox.put(call_id, payload, method=path, caller=caller, request_id=REQUEST_ID.get())
        timer = loop.call_later(seconds or self._limits.cluster.rpc_seconds, self._time_out, reply)
        try:
            result = await reply
        finally:
            timer.cancel()
            del self._pending[call_id]
        if isinstance(result, RavennaError):
            raise result
        return reply_type.FromString(result)

    @asynccontextmanager
    async def stream(self, path: str, request: Message, caller: bytes) -> AsyncIterator[Stream]:
        """Call a method on a gRPC stream of its own. Leaving the block ends the work at the other end."""
        self._require_up()
        call = self._open_stream()
        pipe = _StreamPipe(self._tunnel(call, wire.Frame), self._lost, self._limits.cluster.forwarded_seconds)
        try:
            await pipe.handshake()
            await pipe.write(
                wire.Frame(
                    method=path,
                    caller=caller,
                    payload=request.SerializeToString(),
                    request_id=REQUEST_ID.get(),
                )
            )
            yield Stream(pipe)
        finally:
            call.cancel()

    def _tunnel(self, call: Pipe, message_type: type[M]) -> Tunnel[M]:
        return Tunnel(call, self._identity.client_context, message_type, self._on_refusal)

    def _on_refusal(self, cause: str) -> None:
        if cause == ALTERED:  # Any other cause lasts, and so is reported as the link's problem.
            self._refusals.note(self.address, cause)

    def _require_up(self) -> None:
        if self.problem:
            advice = "" if self.refused else "; try again"
            raise NotSent(f"node {self.address} cannot be reached ({self.problem}){advice}")

    def _lost(self) -> LinkLost:
        return LinkLost(f"node {self.address} stopped answering")

    def _time_out(self, reply: "asyncio.Future[bytes | RavennaError]") -> None:
        set_result_if_pending(reply, self._lost())

    def _set_problem(self, problem: str, refused: bool = False) -> None:
        """Record why the link is down, or with "" that it is up, and tell those who wait."""
        if self.problem == _CLOSED:
            return
        self.problem = problem
        self.refused = refused
        self._changed.set()
        self.on_change()

    async def _keep_connected(self) -> None:
        """Connect, carry calls until the connection ends, and start again, until the link is closed."""
        limits = self._limits.cluster
        while self.problem != _CLOSED:
            call = self._open_link()
            tunnel = self._tunnel(call, wire.Batch)
            try:
                async with asyncio.timeout(limits.ping_reply_seconds + limits.route_wait_seconds):
                    await self._handshake(call, tunnel)
                await self._carry_calls(call, tunnel)
                self._set_problem("it has stopped")
            except grpc.aio.AioRpcError as error:
                self._set_problem(_describe(error))
            except (TimeoutError, asyncio.InvalidStateError):
                self._set_problem("no answer")
            except Refused as error:
                self._set_problem(str(error), refused=error.is_lasting)
            except RavennaError as error:  # such as a different storage format
                self._set_problem(str(error), refused=True)
            finally:
                call.cancel()
                for reply in self._pending.values():
                    set_result_if_pending(reply, self._lost())
            pause_seconds = limits.reconnect_seconds
            if self.refused:
                pause_seconds *= _REFUSED_BACKOFF_FACTOR
            await asyncio.sleep(pause_seconds)

    async def _handshake(self, call: Any, tunnel: Tunnel[wire.Batch]) -> None:
        """Set TLS up, and compare storage formats. A peer that hangs up counts as a timeout."""
        try:
            if not await tunnel.handshake():
                raise TimeoutError
        except Refused:
            with suppress(*_BROKEN):
                await call.read()  # Hanging up at once could keep the alert from the other end's log.
            raise
        await tunnel.write(wire.Batch(storage_format=FORMAT))
        greeting = await tunnel.read()
        if greeting is None:
            raise TimeoutError
        frames.check_storage_format(greeting)

    async def _carry_calls(self, call: Any, tunnel: Tunnel[wire.Batch]) -> None:
        """Send calls in one task and receive their replies in this one, until the peer ends the stream."""

        async def send() -> None:
            with suppress(*_BROKEN, Refused):  # The read below fails too, and says why.
                await self._outbox.send_all(tunnel.write)
                await call.done_writing()

        self._outbox = Outbox(self._limits)  # What the last connection left unsent was reported as lost.
        inbox = Inbox(self._limits)
        sending = asyncio.create_task(send())
        try:
            self._set_problem("")
            while (batch := await tunnel.read()) is not None:
                for frame, payload in inbox.unpack(batch):
                    reply = self._pending.get(frame.id)
                    if reply is None:  # Its caller has timed out or left.
                        continue
                    if frame.HasField("failure"):
                        set_result_if_pending(reply, frames.error_of(frame.failure))
                    else:
                        set_result_if_pending(reply, payload)
                if batch.closing:
                    # Send what is queued and no more. The peer replies to it all, and then hangs up.
                    self._set_problem("it is stopping")
                    self._outbox.end()
        finally:
            sending.cancel()


class _StreamPipe:
    """The calling end of a stream. Every wait is bounded, and every breakage is a lost link."""

    def __init__(self, tunnel: Tunnel[wire.Frame], lost: Callable[[], LinkLost], seconds: float) -> None:
        self._tunnel = tunnel
        self._lost = lost
        self._seconds = seconds

    async def handshake(self) -> None:
        if not await self._bounded(self._tunnel.handshake()):
            raise self._lost()

    async def read(self) -> wire.Frame | None:
        frame = await self._bounded(self._tunnel.read())
        if frame is None and not self._tunnel.closed_by_peer:
            raise self._lost()  # Otherwise a part of a reply would pass for all of it.
        return frame

    async def write(self, message: wire.Frame) -> None:
        await self._bounded(self._tunnel.write(message))

    async def _bounded(self, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._seconds):
                return await step
        except (*_BROKEN, Refused, TimeoutError):
            raise self._lost() from None


def _channel_options(limits: Limits) -> list[tuple[str, int]]:
    cluster = limits.cluster
    ping_timeout_ms = int(cluster.ping_reply_seconds * 1000)
    return [
        ("grpc.enable_http_proxy", 0),  # Otherwise it would obey variables such as https_proxy.
        ("grpc.enable_retries", 0),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", int(cluster.reconnect_seconds * 1000)),
        ("grpc.max_reconnect_backoff_ms", int(cluster.reconnect_seconds * 4000)),
        ("grpc.min_reconnect_backoff_ms", ping_timeout_ms),  # In fact, how long connecting may take.
        ("grpc.keepalive_time_ms", int(cluster.ping_seconds * 1000)),
        ("grpc.keepalive_timeout_ms", ping_timeout_ms),
        ("grpc.http2.ping_timeout_ms", ping_timeout_ms),
        ("grpc.http2.max_pings_without_data", 0),  # Keep pinging an idle link.
        ("grpc.max_receive_message_length", cluster.link_payload_bytes_max),
    ]


def _describe(error: grpc.aio.AioRpcError) -> str:
    """Word a failed connection for the operator."""
    details = error.details() or ""
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:  # The other end has refused this one.
        return details[:_CAUSE_CHARACTERS_MAX]
    if any(word in details.lower() for word in ("tls", "ssl", "certificate", "peer name")):
        _, _, last_error = details.rpartition("last error: ")
        return f"TLS failed: {last_error[:_CAUSE_CHARACTERS_MAX]}"
    return "no connection"
