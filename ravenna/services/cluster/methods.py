"""The table of methods, made from proto/, that gRPC, HTTP and the links between nodes all serve."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass


class Method(NamedTuple):
    """One method of a service, with the function that serves it."""

    request: type[Message]
    call: Callable[..., Any]  # from a caller and a request, to an awaitable or an async generator
    streams: bool  # whether it has many replies, so that `call` gives a generator
    duplex: bool = False  # `call` also takes the stream, and reads and writes it
    reads_only: bool = False  # whether it has no side effects, and so may be repeated
    reply: type[Message] = Message


def methods_of(service: ServiceDescriptor, implementation: object | None) -> dict[str, Method]:
    """Return a service's methods by path. The method GetThing is the implementation's `get_thing`.

    Without an implementation, only other nodes can serve them, through `Router.forwarding`.
    """
    return {
        f"/{service.full_name}/{method.name}": Method(
            request=GetMessageClass(method.input_type),
            call=getattr(implementation, _snake_case(method.name)) if implementation else _not_served_here,
            streams=method.server_streaming,
            duplex=method.client_streaming,
            reads_only=method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS,
            reply=GetMessageClass(method.output_type),
        )
        for method in service.methods
    }


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _not_served_here(*_: object) -> None:
    raise AssertionError("this node does not have the role")
