"""The serving end of links from other processes. `link.py` has the design."""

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
from ravenna.errors import FailedPrecondition, Unavailable, error_for_user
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
        self.methods: dict[str, Method] = {}  # by path; the node adds those of its roles
        self._identity = identity
        self._runtime = runtime
        self._outboxes: set[Outbox] = set()  # of the links that are open
        self._refusals = RefusalLog(runtime.limits.cluster.link_refusal_log_seconds)
        self._closing = False

    def handlers(self) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
        """Return the gRPC handlers of links and of streams, by path, for the gRPC server to mount."""
        return {
            frames.LINK: self._handler(wire.Batch, self._serve_link),
            frames.STREAM: self._handler(wire.Frame, self._serve_stream),
        }

    def begin_closing(self) -> None:
        """Have the other processes take their next calls elsewhere."""
        self._closing = True
        for outbox in self._outboxes:
            outbox.open_batch().closing = True

    def _handler(
        self, message_type: type[M], serve: Callable[[Tunnel[M], M, Any], Awaitable[None]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """Make a gRPC handler that calls `serve`, with the first message, once the peer has proved itself."""

        async def handle(_: object, context: Any) -> None:
            on_refusal = partial(self._refusals.note, unquote(context.peer()))
            tunnel = Tunnel(context, self._identity.server_context, message_type, on_refusal)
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
        """Do the TLS handshake and read the first message. None if the peer leaves or stalls."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.http.client_idle_seconds):
                if await tunnel.handshake():
                    return await tunnel.read()
        return None

    async def _serve_link(self, tunnel: Tunnel[wire.Batch], greeting: wire.Batch, context: Any) -> None:
        """Serve one link: run each call in a task of its own, and send the replies as they are ready."""
        try:
            frames.check_storage_format(greeting)
        except FailedPrecondition as error:
            self._refusals.note(unquote(context.peer()), str(error))
            await tunnel.write(wire.Batch(storage_format=FORMAT))  # The caller then refuses too.
            return
        if self._closing:
            return
        limits = self._runtime.limits
        outbox = Outbox(limits)
        outbox.open_batch().storage_format = FORMAT
        self._outboxes.add(outbox)
        inbox = Inbox(limits)
        calls = Tasks()

        async def send() -> None:
            with suppress(grpc.aio.BaseError, grpc.RpcError, Refused):  # The other end has gone.
                await outbox.send_all(tunnel.write)

        sending = asyncio.create_task(send())
        try:
            while (batch := await tunnel.read()) is not None:
                for frame, payload in inbox.unpack(batch):
                    calls.spawn(self._serve_call(frame, payload, outbox))
            # The caller has finished sending. It still gets the replies to all of its calls.
            await calls.wait()
            outbox.end()
            await sending
        finally:
            self._outboxes.remove(outbox)
            sending.cancel()
            self._runtime.tasks.spawn(calls.wait())  # A write that has begun goes on to its end.

    async def _serve_call(self, frame: wire.Frame, payload: bytes, outbox: Outbox) -> None:
        """Run one call, and queue its reply or its failure."""
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            reply = await method.call(Caller.decode(frame.caller), method.request.FromString(payload))
            outbox.put(frame.id, reply.SerializeToString())
        except Exception as error:
            outbox.put(frame.id, b"", failure=_failure(error, frame.method))

    async def _serve_stream(self, tunnel: Tunnel[wire.Frame], frame: wire.Frame, _: object) -> None:
        """Run a call that has a stream of its own. `frame` names the method, and holds the request."""
        stream = Stream(tunnel)
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            caller = Caller.decode(frame.caller)
            request = method.request.FromString(frame.payload)
            if method.duplex:
                await method.call(caller, request, stream)
            else:
                async with aclosing(method.call(caller, request)) as replies:
                    async for reply in replies:
                        await stream.send(reply)
        except (grpc.aio.BaseError, Refused):  # No reply can reach the other end.
            raise
        except Exception as error:
            await tunnel.write(wire.Frame(failure=_failure(error, frame.method)))
        else:
            await tunnel.close()  # Only this tells the caller that the stream is whole.

    def _method(self, path: str) -> Method:
        method = self.methods.get(path)
        if method:
            return method
        raise Unavailable(f"the node does not serve {path}; try again")


def _failure(error: Exception, route: str) -> wire.Failure:
    return frames.failure_of(error_for_user(error, "request failed", route=route))
