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
from ravenna.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    RavennaError,
    Throttled,
    error_for_user,
)
from ravenna.limits import HttpLimits, Limits
from ravenna.runtime import REQUEST_ID, Runtime
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.tls import Tls
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.gate import Gate, RequestContext
from ravenna.services.frontend.request_ids import HEADER
from ravenna.services.frontend.request_size import check_protobuf
from ravenna.units import KIB

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_INLINE_BYTES_MAX = 32 * KIB  # The lists of a larger request are counted in a thread.

# The two versions of reflection differ only in name.
_REFLECTION_PATHS = [
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")
]


class GrpcServer:
    """A node's gRPC server. It binds its port when it is made, and serves once it is started.

    The two steps are apart so that the node knows its own address before it has its methods.
    """

    def __init__(self, address: Address, tls: Tls | None, runtime: Runtime) -> None:
        limits = runtime.limits
        address.bind("--grpc-listen").close()  # gRPC does not say why it cannot bind.
        server = grpc.aio.server(
            options=_server_options(limits), maximum_concurrent_rpcs=limits.http.grpc_calls_max
        )
        self._server = server
        self._health: Any = health.aio.HealthServicer()
        self._services = [""]  # To the health service, the empty name is the whole server.
        self._runtime = runtime
        try:
            where = str(address)
            port = server.add_secure_port(where, tls.for_server()) if tls else server.add_insecure_port(where)
        except RuntimeError:
            raise FailedPrecondition(
                f"cannot listen on {address}; choose another with --grpc-listen"
            ) from None
        self.address = Address(address.host, port)
        # The certificate need not name this machine's loopback, where the node's own processes connect.
        if tls:
            self.own_address = Address("127.0.0.1", server.add_insecure_port("127.0.0.1:0"))
        else:
            self.own_address = self.address.reachable()

    async def start(self, gate: Gate, methods: dict[str, Method], links: LinkServer) -> None:
        """Begin to serve the API's `methods` and the links. Health says "not serving" until `set_ready`."""
        services = sorted({path.split("/")[1] for path in methods})
        self._services += services
        reflect = _reflection_handler(gate, [*services, health.SERVICE_NAME, reflection.SERVICE_NAME])
        handlers = {path: _api_handler(gate, path, method, self._runtime) for path, method in methods.items()}
        handlers |= links.handlers()
        handlers |= dict.fromkeys(_REFLECTION_PATHS, reflect)
        self._server.add_generic_rpc_handlers([_HandlersByPath(handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        await self.set_ready(False)
        await self._server.start()

    async def set_ready(self, ready: bool) -> None:
        """Set what the health service says of every service."""
        status = (
            health_pb2.HealthCheckResponse.SERVING if ready else health_pb2.HealthCheckResponse.NOT_SERVING
        )
        for service in self._services:
            await self._health.set(service, status)

    async def stop(self, grace_seconds: float | None) -> None:
        """Refuse new calls, and cancel those still open after the grace time, or at once with None."""
        await self._server.stop(grace_seconds)


def _server_options(limits: Limits) -> list[tuple[str, int]]:
    idle_ms = int(limits.http.client_idle_seconds * 1000)
    # gRPC refuses a connection for which it has no room, and does not tell us. So where the open-file limit
    # has lowered that room, unused connections always give way as soon as those of a crowded HTTP port do.
    unused_ms = idle_ms
    if limits.http.grpc_connections_max < HttpLimits.grpc_connections_max:
        unused_ms = min(idle_ms, int(limits.http.crowded_idle_seconds * 1000))
    request_bytes_max = max(limits.api.api_request_bytes_max, limits.api.commit_request_bytes_max)
    return [
        ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share a busy port.
        ("grpc.max_receive_message_length", request_bytes_max),
        ("grpc.keepalive_time_ms", idle_ms),
        ("grpc.max_connection_idle_ms", unused_ms),
        ("grpc.server_handshake_timeout_ms", unused_ms),
        ("grpc.max_allowed_incoming_connections", limits.http.grpc_connections_max),
        ("grpc.max_concurrent_streams", limits.http.grpc_calls_max // 4),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),  # Links ping often.
    ]


class _HandlersByPath(grpc.GenericRpcHandler):
    """Tells gRPC which handler serves a method."""

    def __init__(self, handlers: "dict[str, grpc.RpcMethodHandler[Any, Any]]") -> None:
        self._handlers = handlers

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(handler_call_details.method)


def _api_handler(
    gate: Gate, path: str, method: Method, runtime: Runtime
) -> "grpc.RpcMethodHandler[Any, Any]":
    """Make the handler of one API method, which takes each call through the gate.

    It is declared as a stream in both directions, which is the same on the wire. Otherwise gRPC would wait
    for the request itself, for ever and before the token is checked.
    """
    limits = runtime.limits

    async def read(context: Context, request_context: RequestContext) -> Message:
        try:
            async with asyncio.timeout(limits.http.client_idle_seconds):
                data = await context.read()
            if not isinstance(data, bytes):
                raise InvalidArgument("the call has no request")
            request_context.admit_body(len(data))
            if len(data) > _INLINE_BYTES_MAX:
                await runtime.threads.run(check_protobuf, data, method.request.DESCRIPTOR, limits.api)
            else:
                check_protobuf(data, method.request.DESCRIPTOR, limits.api)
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
        async with _errors_as_statuses(context, path):
            with await gate.enter(_authorization(context), path) as request_context:
                request = await read(context, request_context)
                result = await start(method, request_context, request)
                if not method.streams:
                    await write(await result, context)
                    return
                async with aclosing(result) as replies:
                    async for reply in replies:
                        await request_context.confirm_token()
                        await write(reply, context)

    return grpc.stream_stream_rpc_method_handler(serve)


def _reflection_handler(gate: Gate, services: Iterable[str]) -> "grpc.RpcMethodHandler[Any, Any]":
    """Make the handler of gRPC's reflection service, which also passes the gate."""
    servicer: Any = reflection.aio.ReflectionServicer(services)

    async def reflect(requests: AsyncIterator[Message], context: Context) -> None:
        async with _errors_as_statuses(context, rights.REFLECTION):
            with await gate.enter(_authorization(context), rights.REFLECTION):
                async for reply in servicer.ServerReflectionInfo(requests, context):
                    await context.write(reply.SerializeToString())

    return grpc.stream_stream_rpc_method_handler(reflect, reflection_pb2.ServerReflectionRequest.FromString)


def _metadata(context: Context, name: str) -> str:
    """Return the first value that the call has for a key of metadata, or ""."""
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return ""


def _authorization(context: Context) -> bytes:
    return _metadata(context, "authorization").encode()


@asynccontextmanager
async def _errors_as_statuses(context: Context, route: str) -> AsyncIterator[None]:
    """End the call with the gRPC status of any error in the block, and with the request's id."""
    trailers = [(HEADER.decode(), REQUEST_ID.get())]
    try:
        yield
    except Exception as fault:
        # Once the call is over, gRPC's own errors from reading or writing it are no fault of ours to log.
        if isinstance(fault, RavennaError) or not context.done():
            error = error_for_user(fault, "request failed", route=route)
            if isinstance(error, Throttled):
                trailers.append(("retry-after", str(error.retry_seconds)))
            await context.abort(grpc.StatusCode[error.code.upper()], str(error), tuple(trailers))
