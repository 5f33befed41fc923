"""The calling end of a link to another process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from ravenna.errors import OutcomeUnknown, RavennaError
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.refcas.rpc import NotSent
from ravenna.runtime import REQUEST_ID, Runtime, settle
from ravenna.services.cluster import frames
from ravenna.services.cluster.frames import Inbox, Outbox, Stream
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.tunnel import ALTERED, Pipe, RefusalLog, Refused, Tunnel

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_BROKEN = (grpc.RpcError, asyncio.InvalidStateError)


class LinkLost(OutcomeUnknown):
    """The other process may have had the call, and may yet act on it."""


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
        self.problem = "not connected yet"  # empty while it takes calls
        self.refused = False  # whether the problem is one that waiting will not mend
        self.on_change: Callable[[], None] = lambda: None
        self._identity = identity
        self._runtime = runtime
        limits = self._limits = runtime.limits
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", int(limits.cluster.reconnect_seconds * 1000)),
            ("grpc.max_reconnect_backoff_ms", int(limits.cluster.reconnect_seconds * 4000)),
            (
                "grpc.min_reconnect_backoff_ms",
                int(limits.cluster.ping_answer_seconds * 1000),
            ),  # for connecting
            ("grpc.keepalive_time_ms", int(limits.cluster.ping_seconds * 1000)),
            ("grpc.keepalive_timeout_ms", int(limits.cluster.ping_answer_seconds * 1000)),
            ("grpc.http2.ping_timeout_ms", int(limits.cluster.ping_answer_seconds * 1000)),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.max_receive_message_length", limits.cluster.link_payload_bytes_max),
        ]
        self._channel = (
            grpc.aio.secure_channel(address, credentials, options)
            if credentials
            else grpc.aio.insecure_channel(address, options)
        )
        self._open: Any = self._channel.stream_stream(frames.LINK)
        self._stream: Any = self._channel.stream_stream(frames.STREAM)
        self._refusals = RefusalLog(limits.cluster.link_refusal_log_seconds)
        self._ids = count(1)
        self._answers: dict[int, asyncio.Future[bytes | RavennaError]] = {}
        self._outbox = Outbox(limits)
        self._changed = asyncio.Event()
        self._running = asyncio.create_task(self._keep_connected())

    async def close(self, grace_seconds: float | None = None) -> None:
        self.problem = "closed"
        self._outbox.end()
        await self._channel.close(grace_seconds)
        self._running.cancel()
        await asyncio.wait([self._running])

    async def wait_until_up(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.problem and not self.refused:
                    self._changed.clear()
                    await self._changed.wait()
        self._require_up()

    async def call(
        self, path: str, request: Message, kind: type[M], caller: bytes = b"", seconds: float | None = None
    ) -> M:
        """Raises `NotSent`, `LinkLost`, or what the method raised."""
        self._require_up()
        if len(self._answers) >= self._limits.cluster.link_calls_max:
            raise NotSent(f"node {self.address} is busy; try again")
        loop, id = asyncio.get_running_loop(), next(self._ids)
        answer = self._answers[id] = loop.create_future()
        self._outbox.put(
            id, request.SerializeToString(), method=path, caller=caller, request_id=REQUEST_ID.get()
        )
        timer = loop.call_later(seconds or self._limits.cluster.rpc_seconds, self._time_out, answer)
        try:
            result = await answer
        finally:
            timer.cancel()
            del self._answers[id]
        if isinstance(result, RavennaError):
            raise result
        return kind.FromString(result)

    @asynccontextmanager
    async def stream(self, path: str, request: Message, caller: bytes) -> AsyncIterator[Stream]:
        """Leaving the block ends the work at the other end."""
        self._require_up()
        call = self._stream()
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

    def _tunnel(self, call: Pipe, kind: type[M]) -> Tunnel[M]:
        return Tunnel(call, self._identity.client_context, kind, self._on_refusal)

    def _on_refusal(self, cause: str) -> None:
        if cause == ALTERED:  # Any other cause lasts, and so is reported as the link's problem.
            self._refusals.note(self.address, cause)

    def _require_up(self) -> None:
        if self.problem:
            advice = "" if self.refused else "; try again"
            raise NotSent(f"node {self.address} cannot be reached ({self.problem}){advice}")

    def _lost(self) -> LinkLost:
        return LinkLost(f"node {self.address} stopped answering")

    def _time_out(self, answer: "asyncio.Future[bytes | RavennaError]") -> None:
        settle(answer, self._lost())

    def _become(self, problem: str, refused: bool = False) -> None:
        if self.problem != "closed":
            self.problem, self.refused = problem, refused
            self._changed.set()
            self.on_change()

    async def _keep_connected(self) -> None:
        while self.problem != "closed":
            call = self._open()
            tunnel = self._tunnel(call, wire.Batch)
            try:
                async with asyncio.timeout(
                    self._limits.cluster.ping_answer_seconds + self._limits.cluster.route_wait_seconds
                ):
                    await self._greet(call, tunnel)
                await self._converse(call, tunnel)
                self._become("it has stopped")
            except grpc.aio.AioRpcError as error:
                self._become(_cause(error))
            except (TimeoutError, asyncio.InvalidStateError):
                self._become("no answer")
            except Refused as error:
                self._become(str(error), error.is_lasting)
            except RavennaError as error:
                self._become(str(error), refused=True)
            finally:
                call.cancel()
                for answer in self._answers.values():
                    settle(answer, self._lost())
            await asyncio.sleep(self._limits.cluster.reconnect_seconds * (8 if self.refused else 1))

    async def _greet(self, call: Any, tunnel: Tunnel[wire.Batch]) -> None:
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

    async def _converse(self, call: Any, tunnel: Tunnel[wire.Batch]) -> None:
        async def send() -> None:
            with suppress(*_BROKEN, Refused):  # The read says why.
                await self._outbox.send_all(tunnel.write)
                await call.done_writing()

        self._outbox, inbox = Outbox(self._limits), Inbox(self._limits)
        sending = asyncio.create_task(send())
        try:
            self._become("")
            while (batch := await tunnel.read()) is not None:
                for frame, payload in inbox.whole(batch):
                    if answer := self._answers.get(frame.id):
                        settle(
                            answer, frames.error_of(frame.failure) if frame.HasField("failure") else payload
                        )
                if batch.closing:
                    self._become("it is stopping")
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
            raise self._lost()  # Otherwise a part of an answer would pass for all of it.
        return frame

    async def write(self, message: wire.Frame) -> None:
        await self._bounded(self._tunnel.write(message))

    async def _bounded(self, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._seconds):
                return await step
        except (*_BROKEN, Refused, TimeoutError):
            raise self._lost() from None


def _cause(error: grpc.aio.AioRpcError) -> str:
    details = error.details() or ""
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:  # The other end has refused this one.
        return details[:200]
    if any(word in details.lower() for word in ("tls", "ssl", "certificate", "peer name")):
        return f"TLS failed: {details.rpartition('last error: ')[2][:200]}"
    return "no connection"
