"""The table of API methods, made from proto/, that gRPC and JSON both serve."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass


class Method(NamedTuple):
    request: type[Message]
    call: Callable[..., Any]  # from a caller and a request, to an awaitable or an async generator
    streams: bool
    duplex: bool = False  # `call` also takes the stream, and reads and writes it
    reads_only: bool = False
    reply: type[Message] = Message


def methods_of(service: ServiceDescriptor, implementation: object | None) -> dict[str, Method]:
    """By path. The method GetThing is the implementation's `get_thing`. Without one, only other nodes
    can answer."""
    return {
        f"/{service.full_name}/{method.name}": Method(
            GetMessageClass(method.input_type),
            getattr(implementation, _snake_case(method.name)) if implementation else _elsewhere,
            method.server_streaming,
            method.client_streaming,
            method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS,
            GetMessageClass(method.output_type),
        )
        for method in service.methods
    }


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _elsewhere(*_: object) -> None:
    raise AssertionError("this node does not have the role")
