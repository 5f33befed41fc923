"""Start a call of the public API, whichever protocol it came by."""

from typing import Any

from google.protobuf.message import Message

from ravenna.access.rights import OF_A_REPOSITORY
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.gate import RequestContext


async def start(method: Method, visit: RequestContext, request: Message) -> Any:
    """Call a method of the public API, if the caller may."""
    await visit.normalize_names(request)
    if visit.need in OF_A_REPOSITORY:
        await visit.authorize(getattr(request, "name", ""))
    return method.call(visit.caller, request)
