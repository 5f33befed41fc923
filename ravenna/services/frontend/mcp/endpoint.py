"""MCP over HTTP: each POST carries one message, and is answered with one JSON object."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from ravenna import urls
from ravenna.access import Caller
from ravenna.errors import (
    InvalidArgument,
    PermissionDenied,
    RavennaError,
    Unauthenticated,
    error_for_user,
    show,
)
from ravenna.runtime import Runtime
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.mcp import browsing, protocol, reading, reviewing, writing
from ravenna.services.frontend.mcp.answers import Failure, describe_error
from ravenna.services.frontend.mcp.protocol import Json, ProtocolError, Request
from ravenna.services.frontend.mcp.tools import Api, Tool
from ravenna.services.frontend.request_size import check_json_lists, check_json_values
from ravenna.units import KIB

KIND = "mcp"  # of the route, as metrics and logs name it
PATH = b"/mcp"

_TOOLS = {tool.name: tool for module in (browsing, reading, reviewing, writing) for tool in module.TOOLS}
_JSON = (b"content-type", b"application/json")
_CHALLENGE = (b"www-authenticate", b'Bearer realm="Ravenna"')
_INLINE_BYTES_MAX = 32 * KIB  # A larger request is parsed in a thread.


def check_origin(exchange: Exchange, own_urls: Sequence[str]) -> None:
    """Raise `PermissionDenied` if a web page that is not this server's has sent the request.

    `own_urls` come from the settings. The Host header would not do, since a page whose name has been rebound
    to this server's address controls both.
    """
    if b"origin" not in exchange.headers:
        return
    origin = exchange.header(b"origin")
    with suppress(InvalidArgument):  # such as "null"
        server = urls.parse_url(origin).text
        if any(urls.is_same_server(server, own) for own in own_urls):
            return
    raise PermissionDenied("pages of another origin may not use MCP; connect with no Origin header")


async def serve(
    exchange: Exchange, context: RequestContext, methods: Mapping[str, Method], runtime: Runtime
) -> None:
    """Serve one message. `methods` are the API's, by path."""
    if exchange.method != "POST":
        error = ProtocolError(protocol.INVALID_REQUEST, "use POST; there are no streams or sessions")
        await exchange.respond(405, [_JSON, (b"allow", b"POST")], protocol.encode_error(None, error))
        return
    context.base_url = exchange.base_url
    request = None
    try:
        request = await _read_request(exchange, context, runtime)
        if request.id is None:  # No notification asks anything of a server with no state.
            await exchange.respond(202, [], b"")
            return
        handshake_free = protocol.is_handshake_free(request, exchange.headers)
        if request.method == "tools/list":
            result = {"tools": [tool.listing for tool in _offered_to(context.caller)]}
        elif request.method == "tools/call":
            result = await _call_tool(request, Api(context, methods, runtime), handshake_free, runtime)
        else:
            result = protocol.result_about_server(request, handshake_free)
    except ProtocolError as error:
        body = protocol.encode_error(request.id if request else None, error)
        await exchange.respond(error.http_status, [_JSON], body)
        return
    await exchange.respond(200, [_JSON], protocol.encode_result(request, result, handshake_free))


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    """Send a failure of the whole request, such as a bad token, in a form that clients show to their user."""
    if isinstance(error, Unauthenticated):
        headers = [_CHALLENGE, *(header for header in headers if header[0] != _CHALLENGE[0])]
    code = protocol.INTERNAL_ERROR if error.http_status >= 500 else protocol.INVALID_REQUEST
    body = protocol.encode_error(None, ProtocolError(code, str(error), data={"code": error.code}))
    await exchange.respond(error.http_status, [_JSON, *headers], body)


async def _read_request(exchange: Exchange, context: RequestContext, runtime: Runtime) -> Request:
    if exchange.content_type != _JSON[1]:
        raise ProtocolError(protocol.INVALID_REQUEST, "send the header Content-Type: application/json", 415)
    body = await read_body(exchange, context)
    if len(body) > _INLINE_BYTES_MAX:
        await runtime.threads.run(check_json_values, body, runtime.limits.api)
        return await runtime.threads.run(protocol.parse, body)
    return protocol.parse(body)


def _offered_to(caller: Caller) -> list[Tool]:
    return [tool for tool in _TOOLS.values() if caller.write or not tool.writes]


async def _call_tool(request: Request, api: Api, handshake_free: bool, runtime: Runtime) -> Json:
    """Run a tool. Bad arguments and failed work are results, so that the model sees them."""
    name = str(request.params.get("name", ""))
    tool = _TOOLS.get(name)
    if not tool:
        message = f"there is no tool '{show(name.encode())}'; tools/list names those that there are"
        raise ProtocolError(protocol.INVALID_PARAMS, message, 400 if handshake_free else 200)
    try:
        if tool.writes and not api.caller.write:
            raise PermissionDenied(f"token {api.caller.name} may only read")
        arguments = request.params.get("arguments") or {}
        await runtime.threads.run(check_json_lists, arguments, runtime.limits.api)
        answer = await tool.call(api, arguments)
    except Exception as fault:
        answer = describe_error(error_for_user(fault, "tool failed", tool=tool.name))
    return {
        "content": [{"type": "text", "text": msgspec.json.encode(answer).decode()}],
        "structuredContent": answer,
        "isError": isinstance(answer, Failure),
    }
