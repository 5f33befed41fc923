"""The answering end of links from other processes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.message import Message

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, Unavailable, presentable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.runtime import REQUEST_ID, Runtime, Tasks
from ravenna.services.cluster import frames
from ravenna.services.cluster.frames import Inbox, Outbox, Stream
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.tunnel import RefusalLog, Refused, Tunnel

log = logging.getLogger(__name__)


M = TypeVar("M", bound=Message)


class LinkServer:
    """Serves `methods` to the processes that have the installation's identity, and to no one else."""

    def __init__(self, identity: Identity, runtime: Runtime) -> None:
        self.methods: dict[str, Method] = {}
        self._identity = identity
        self._runtime = runtime
        self._outboxes: set[Outbox] = set()  # of the links that are open
        self._refusals = RefusalLog(runtime.limits.cluster.link_refusal_log_seconds)
        self._closing = False

    def handlers(self) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
        return {
            frames.LINK: self._handler(wire.Batch, self._link),
            frames.STREAM: self._handler(wire.Frame, self._stream),
        }

    def begin_closing(self) -> None:
        """Have the other processes take their next calls elsewhere."""
        self._closing = True
        for outbox in self._outboxes:
            outbox.batch().closing = True

    def _handler(
        self, kind: type[M], serve: Callable[[Tunnel[M], M, Any], Awaitable[None]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """`serve` is called once the caller has proved itself, with its first message."""

        async def handle(_: object, context: Any) -> None:
            on_refusal = partial(self._refusals.note, unquote(context.peer()))
            tunnel = Tunnel(context, self._identity.server_context, kind, on_refusal)
            try:
                first = await self._accept(tunnel)
                if first is not None:
                    await serve(tunnel, first, context)
            except Refused as error:
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
            except grpc.aio.BaseError:  # The other end has gone.
                pass

        return grpc.stream_stream_rpc_method_handler(handle)

    async def _accept(self, tunnel: Tunnel[M]) -> M | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.http.client_idle_seconds):
                if await tunnel.handshake():
                    return await tunnel.read()
        return None

    async def _link(self, tunnel: Tunnel[wire.Batch], greeting: wire.Batch, context: Any) -> None:
        try:
            frames.check_storage_format(greeting)
        except FailedPrecondition as error:
            self._refusals.note(unquote(context.peer()), str(error))
            await tunnel.write(wire.Batch(storage_format=FORMAT))  # The caller comes to the same verdict.
            return
        if self._closing:
            return
        limits = self._runtime.limits
        outbox = Outbox(limits)
        outbox.batch().storage_format = FORMAT
        self._outboxes.add(outbox)
        inbox = Inbox(limits)
        calls = Tasks()

        async def send() -> None:
            with suppress(grpc.aio.BaseError, grpc.RpcError, Refused):  # The other end has gone.
                await outbox.send_all(tunnel.write)

        sending = asyncio.create_task(send())
        try:
            while (batch := await tunnel.read()) is not None:
                for frame, payload in inbox.whole(batch):
                    calls.spawn(self._answer(frame, payload, outbox))
            await calls.wait()
            outbox.end()
            await sending
        finally:
            self._outboxes.remove(outbox)
            sending.cancel()
            self._runtime.tasks.spawn(calls.wait())  # A write that has begun goes on to its end.

    async def _answer(self, frame: wire.Frame, payload: bytes, outbox: Outbox) -> None:
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            reply = await method.call(Caller.decode(frame.caller), method.request.FromString(payload))
            outbox.put(frame.id, reply.SerializeToString())
        except Exception as error:
            outbox.put(frame.id, b"", failure=_failure(error, frame.method))

    async def _stream(self, tunnel: Tunnel[wire.Frame], frame: wire.Frame, _: object) -> None:
        stream = Stream(tunnel)
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            caller, request = Caller.decode(frame.caller), method.request.FromString(frame.payload)
            if method.duplex:
                await method.call(caller, request, stream)
            else:
                async with aclosing(method.call(caller, request)) as replies:
                    async for reply in replies:
                        await stream.send(reply)
        except (grpc.aio.BaseError, Refused):  # No answer can reach the other end.
            raise
        except Exception as error:
            await tunnel.write(wire.Frame(failure=_failure(error, frame.method)))
        else:
            await tunnel.close()

    def _method(self, path: str) -> Method:
        if method := self.methods.get(path):
            return method
        raise Unavailable(f"the node does not serve {path}; try again")


def _failure(error: Exception, route: str) -> wire.Failure:
    return frames.failure_of(presentable(error, "request failed", route=route))
