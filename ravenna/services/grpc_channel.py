"""A connection to another process of the installation."""

from typing import TypeVar

import grpc
from google.protobuf.message import Message

from ravenna import errors
from ravenna.limits import Limits

M = TypeVar("M", bound=Message)

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", 2**31 - 1),  # A snapshot is as large as the repository's refs.
]


class GrpcChannel:
    def __init__(self, address: str, token: str, limits: Limits) -> None:
        self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._seconds = limits.rpc_seconds

    async def call(self, path: str, request: Message, kind: type[M]) -> M:
        method = self._channel.unary_unary(path, type(request).SerializeToString, kind.FromString)
        try:
            reply: M = await method(request, metadata=self._metadata, timeout=self._seconds)
        except grpc.aio.AioRpcError as error:
            raise errors.from_code(error.code().name.lower(), error.details() or error.code().name) from None
        return reply

    async def close(self) -> None:
        await self._channel.close(None)
