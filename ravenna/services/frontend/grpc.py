"""The gRPC port: the API, health and reflection, and links from other nodes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from ravenna.access import rights
from ravenna.errors import DeadlineExceeded, FailedPrecondition, InvalidArgument, RavennaError, presentable
from ravenna.limits import Limits
from ravenna.runtime import REQUEST_ID
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.tls import Tls
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.gate import Gate, RequestContext
from ravenna.services.frontend.request_ids import HEADER

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

# The two versions of reflection differ only in name.
_REFLECTION = [
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")
]


class GrpcServer:
    """It has its port from the start, and answers once it is started."""

    def __init__(self, address: Address, tls: Tls | None, limits: Limits) -> None:
        address.bind("--grpc-listen").close()  # gRPC does not say why it cannot bind.
        options = [
            ("grpc.so_reuseport", 0),
            (
                "grpc.max_receive_message_length",
                max(limits.api.api_request_bytes_max, limits.api.commit_request_bytes_max),
            ),
            ("grpc.keepalive_time_ms", int(limits.http.client_idle_seconds * 1000)),
            ("grpc.max_connection_idle_ms", int(limits.http.client_idle_seconds * 1000)),
            ("grpc.server_handshake_timeout_ms", int(limits.http.client_idle_seconds * 1000)),
            ("grpc.max_allowed_incoming_connections", limits.http.connections_max),
            ("grpc.max_concurrent_streams", limits.http.connections_max // 4),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.http2.max_ping_strikes", 0),  # Links ping often.
        ]
        server = self._server = grpc.aio.server(
            options=options, maximum_concurrent_rpcs=limits.http.connections_max
        )
        self._health: Any = health.aio.HealthServicer()
        self._services = [""]
        self._limits = limits
        try:
            where = str(address)
            port = server.add_secure_port(where, tls.for_server()) if tls else server.add_insecure_port(where)
        except RuntimeError:
            raise FailedPrecondition(
                f"cannot listen on {address}; choose another with --grpc-listen"
            ) from None
        self.address = Address(address.host, port)
        # The certificate need not name this machine's loopback, where the node's own workers connect.
        self.own_address = (
            Address("127.0.0.1", server.add_insecure_port("127.0.0.1:0")) if tls else self.address.reachable()
        )

    async def start(self, gate: Gate, methods: dict[str, Method], links: LinkServer) -> None:
        services = sorted({path.split("/")[1] for path in methods})
        self._services += services
        reflecting = _reflection(gate, [*services, health.SERVICE_NAME, reflection.SERVICE_NAME])
        handlers = {path: _handler(gate, path, method, self._limits) for path, method in methods.items()}
        self._server.add_generic_rpc_handlers(
            [_Table(handlers | links.handlers() | dict.fromkeys(_REFLECTION, reflecting))]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        await self.set_ready(False)
        await self._server.start()

    async def set_ready(self, ready: bool) -> None:
        status = (
            health_pb2.HealthCheckResponse.SERVING if ready else health_pb2.HealthCheckResponse.NOT_SERVING
        )
        for service in self._services:
            await self._health.set(service, status)

    async def stop(self, grace_seconds: float | None) -> None:
        await self._server.stop(grace_seconds)


class _Table(grpc.GenericRpcHandler):
    def __init__(self, handlers: "dict[str, grpc.RpcMethodHandler[Any, Any]]") -> None:
        self._handlers = handlers

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(handler_call_details.method)


def _handler(gate: Gate, path: str, method: Method, limits: Limits) -> "grpc.RpcMethodHandler[Any, Any]":
    """To gRPC the request is a stream, which is the same on the wire. Otherwise it would wait for the
    request itself, for ever and before the token is checked."""

    async def read(context: Context, visit: RequestContext) -> Message:
        try:
            async with asyncio.timeout(limits.http.client_idle_seconds):
                data = await context.read()
            if not isinstance(data, bytes):
                raise InvalidArgument("the call has no request")
            visit.admit_request(len(data))
            return method.request.FromString(data)
        except TimeoutError:
            raise DeadlineExceeded(f"the client stalled for {limits.http.client_idle_seconds:g} s") from None
        except DecodeError:
            raise InvalidArgument(f"bad {method.request.DESCRIPTOR.name}: it does not parse") from None

    async def write(reply: Message, context: Context) -> None:
        try:
            async with asyncio.timeout(limits.http.client_reading_seconds):
                await context.write(reply.SerializeToString())
        except TimeoutError:
            raise DeadlineExceeded("the client stopped reading") from None

    async def serve(_: object, context: Context) -> None:
        gate.request_ids.begin(_metadata(context, HEADER.decode()))
        async with _statuses(context, path):
            with await gate.enter(_authorization(context), path) as visit:
                result = await start(method, visit, await read(context, visit))
                if not method.streams:
                    await write(await result, context)
                    return
                async with aclosing(result) as replies:
                    async for reply in replies:
                        await visit.confirm()
                        await write(reply, context)

    return grpc.stream_stream_rpc_method_handler(serve)


def _reflection(gate: Gate, services: Iterable[str]) -> "grpc.RpcMethodHandler[Any, Any]":
    servicer: Any = reflection.aio.ReflectionServicer(services)

    async def reflect(requests: AsyncIterator[Message], context: Context) -> None:
        async with _statuses(context, rights.REFLECTION):
            with await gate.enter(_authorization(context), rights.REFLECTION):
                async for reply in servicer.ServerReflectionInfo(requests, context):
                    await context.write(reply.SerializeToString())

    return grpc.stream_stream_rpc_method_handler(reflect, reflection_pb2.ServerReflectionRequest.FromString)


def _metadata(context: Context, name: str) -> str:
    return next((str(value) for key, value in context.invocation_metadata() or () if key == name), "")


def _authorization(context: Context) -> bytes:
    return _metadata(context, "authorization").encode()


@asynccontextmanager
async def _statuses(context: Context, route: str) -> AsyncIterator[None]:
    trailers = ((HEADER.decode(), REQUEST_ID.get()),)
    try:
        yield
    except Exception as fault:
        if isinstance(fault, RavennaError) or not context.done():
            error = presentable(fault, "request failed", route=route)
            await context.abort(grpc.StatusCode[error.code.upper()], str(error), trailers)
