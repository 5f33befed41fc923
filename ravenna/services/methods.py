"""The table of API methods, made from proto/, that gRPC and JSON both serve."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ravenna.access import Caller


class Method(NamedTuple):
    request: type[Message]
    call: Callable[[Caller, Any], Any]  # gives an awaitable of a message, or an async generator of them
    streams: bool


def methods_of(service: ServiceDescriptor, implementation: object) -> dict[str, Method]:
    """By path. The method GetThing is the implementation's `get_thing`."""
    return {
        f"/{service.full_name}/{method.name}": Method(
            GetMessageClass(method.input_type),
            getattr(implementation, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()),
            method.server_streaming,
        )
        for method in service.methods
    }
