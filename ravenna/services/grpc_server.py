"""The API and the internal services, over gRPC."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError, Message

from ravenna.access import Authenticator
from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError
from ravenna.limits import Limits
from ravenna.services.address import Address
from ravenna.services.methods import Method

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


async def start(
    address: Address, authenticator: Authenticator, methods: dict[str, Method], limits: Limits
) -> tuple[grpc.aio.Server, Address]:
    """Returns the server, and the address that it got."""
    address.bind("--grpc-listen").close()  # gRPC does not say why it cannot bind.
    server = grpc.aio.server(
        handlers=[_Handler(authenticator, methods)],
        options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limits.api_request_bytes_max)],
        maximum_concurrent_rpcs=limits.connections_max,
    )
    try:
        port = server.add_insecure_port(str(address))
    except RuntimeError:
        raise FailedPrecondition(f"cannot listen on {address}; choose another with --grpc-listen") from None
    await server.start()
    return server, Address(address.host, port)


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, authenticator: Authenticator, methods: dict[str, Method]) -> None:
        self._authenticator = authenticator
        self._methods = methods

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[Any, Any] | None":
        if not (method := self._methods.get(handler_call_details.method)):
            return None
        authorization = str(dict(handler_call_details.invocation_metadata).get("authorization", "")).encode()

        def parse(data: bytes) -> Message:
            try:
                return method.request.FromString(data)
            except DecodeError:
                raise InvalidArgument(f"bad {method.request.DESCRIPTOR.name}: it does not parse") from None

        async def unary(data: bytes, context: Context) -> bytes:
            async with _statuses(context, handler_call_details.method):
                caller = await self._authenticator.authenticate(authorization)
                reply: Message = await method.call(caller, parse(data))
                return reply.SerializeToString()

        async def stream(data: bytes, context: Context) -> None:
            async with _statuses(context, handler_call_details.method):
                caller = await self._authenticator.authenticate(authorization)
                async with aclosing(method.call(caller, parse(data))) as replies:
                    async for reply in replies:
                        await context.write(reply.SerializeToString())

        if method.streams:
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)


@asynccontextmanager
async def _statuses(context: Context, route: str) -> AsyncIterator[None]:
    try:
        yield
    except RavennaError as error:
        await context.abort(grpc.StatusCode[error.code.upper()], str(error))
    except Exception:
        if not context.done():
            log.exception("request failed", extra={"route": route})
            await context.abort(grpc.StatusCode.INTERNAL, "internal error; the server's log has the details")
