"""Start a call of the public API, whichever protocol it came by."""

from typing import Any

from google.protobuf.message import Message

from ravenna.access.rights import REPOSITORY_PERMISSIONS
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.gate import RequestContext


async def start(method: Method, context: RequestContext, request: Message) -> Any:
    """Authorize a call of the public API, and return what its method returns.

    That is an awaitable, or for a method that streams an async generator. The caller must still run it.
    """
    await context.normalize_names(request)
    if context.permission in REPOSITORY_PERMISSIONS:
        await context.authorize(getattr(request, "name", ""))
    return method.call(context.caller, request)
