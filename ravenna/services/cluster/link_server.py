"""The answering end of links from other processes."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import grpc

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, RavennaError, Unauthenticated, Unavailable, presentable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.runtime import REQUEST_ID, Runtime, Tasks
from ravenna.services.cluster import frames
from ravenna.services.cluster.frames import Identity, Inbox, Outbox, Stream
from ravenna.services.methods import Method

log = logging.getLogger(__name__)


class LinkServer:
    def __init__(self, identity: Identity, runtime: Runtime) -> None:
        self.methods: dict[str, Method] = {}
        self._identity = identity
        self._runtime = runtime
        self._sessions: dict[str, Outbox] = {}
        self._closing = False

    def handlers(self) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
        batch, frame = wire.Batch, wire.Frame
        return {
            frames.LINK: grpc.stream_stream_rpc_method_handler(
                self._link, batch.FromString, batch.SerializeToString
            ),
            frames.STREAM: grpc.stream_stream_rpc_method_handler(
                self._stream, frame.FromString, frame.SerializeToString
            ),
        }

    def begin_closing(self) -> None:
        """Have the other processes take their next calls elsewhere."""
        self._closing = True
        for outbox in self._sessions.values():
            outbox.batch().closing = True

    async def _link(self, _: AsyncIterator[wire.Batch], context: Any) -> None:
        limits = self._runtime.limits
        try:
            async with asyncio.timeout(limits.client_idle_seconds):
                session, proof = await self._greet(context)
        except TimeoutError:
            return
        except RavennaError as error:
            await context.abort(grpc.StatusCode[error.code.upper()], str(error))
        outbox = self._sessions[session] = Outbox(limits)
        outbox.batch().proof = proof
        outbox.batch().storage_format = FORMAT
        inbox, calls = Inbox(limits), Tasks()

        async def send() -> None:
            with suppress(grpc.aio.BaseError, grpc.RpcError):  # The other end has gone.
                await outbox.send_all(context.write)

        sending = asyncio.create_task(send())
        try:
            while isinstance(batch := await context.read(), wire.Batch):
                for frame, payload in inbox.whole(batch):
                    calls.spawn(self._answer(frame, payload, outbox))
            await calls.wait()
            outbox.end()
            await sending
        finally:
            del self._sessions[session]
            sending.cancel()
            self._runtime.tasks.spawn(calls.wait())  # A write that has begun goes on to its end.

    async def _greet(self, context: Any) -> tuple[str, bytes]:
        """The session's key, and this end's proof."""
        hello, nonce = await context.read(), self._runtime.randomness.randbytes(frames.NONCE_BYTES)
        refusal = Unauthenticated(
            "the nodes have different secrets: give all the same RAVENNA_CLUSTER_SECRET, or else admin token"
        )
        if not isinstance(hello, wire.Batch) or len(hello.nonce) != frames.NONCE_BYTES:
            raise refusal
        await context.write(wire.Batch(nonce=nonce))
        answer, nonces = await context.read(), hello.nonce + nonce
        proof = self._identity.proof(b"sender", nonces)
        if not isinstance(answer, wire.Batch) or not hmac.compare_digest(answer.proof, proof):
            raise refusal
        if answer.installation_id != (ours := self._identity.installation_id):
            raise FailedPrecondition(
                f"it belongs to installation {ours}, and not to {answer.installation_id}"
            )
        frames.check_storage_format(answer)
        if self._closing:
            raise Unavailable("it is stopping")
        return proof.hex(), self._identity.proof(b"receiver", nonces)

    async def _answer(self, frame: wire.Frame, payload: bytes, outbox: Outbox) -> None:
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            reply = await method.call(Caller.decode(frame.caller), method.request.FromString(payload))
            outbox.put(frame.id, reply.SerializeToString())
        except Exception as error:
            outbox.put(frame.id, b"", failure=_failure(error, frame.method))

    async def _stream(self, _: AsyncIterator[wire.Frame], context: Any) -> None:
        if dict(context.invocation_metadata()).get("session") not in self._sessions:
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "only a node with an open link may call this"
            )
        if not isinstance(frame := await context.read(), wire.Frame):
            return
        stream = Stream(context)
        REQUEST_ID.set(frame.request_id)
        try:
            method = self._method(frame.method)
            caller, request = Caller.decode(frame.caller), method.request.FromString(frame.payload)
            if method.duplex:
                await method.call(caller, request, stream)
                return
            async with aclosing(method.call(caller, request)) as replies:
                async for reply in replies:
                    await stream.send(reply)
        except grpc.aio.BaseError:  # The other end has gone.
            pass
        except Exception as error:
            with suppress(grpc.aio.BaseError):
                await context.write(wire.Frame(failure=_failure(error, frame.method)))

    def _method(self, path: str) -> Method:
        if method := self.methods.get(path):
            return method
        raise Unavailable(f"the node does not serve {path}; try again")


def _failure(error: Exception, route: str) -> wire.Failure:
    return frames.failure_of(presentable(error, "request failed", route=route))
