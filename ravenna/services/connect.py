"""The API over HTTP, in the Connect convention: a POST with a JSON or a protobuf body."""

import json
import struct
from collections.abc import AsyncGenerator
from contextlib import aclosing

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, show
from ravenna.limits import Limits, size_text
from ravenna.services.gate import Visit
from ravenna.services.http import Exchange, Headers
from ravenna.services.methods import Method, start

PREFIX = b"/ravenna.v1."

_JSON, _PROTO = b"application/json", b"application/proto"
_STREAMING = {b"application/connect+json": _JSON, b"application/connect+proto": _PROTO}
_END_OF_STREAM = 2


async def serve(exchange: Exchange, visit: Visit, method: Method | None, limits: Limits) -> None:
    content_type = exchange.content_type
    if method is None:
        await _fail(exchange, 404, "unimplemented", f"there is no method {show(exchange.path)}")
    elif exchange.method != "POST":
        await _fail(exchange, 405, "unimplemented", "use POST", [(b"allow", b"POST")])
    elif method.streams and content_type in _STREAMING:
        data, inner = await _read(exchange, limits), _STREAMING[content_type]
        if data[:5] != _frame(0, data[5:])[:5]:
            raise InvalidArgument("the request must be one uncompressed Connect envelope")
        replies = await start(method, visit, _decode(method.request, inner, data[5:]))
        exchange.last_words = _end_of_stream
        await exchange.respond(200, [(b"content-type", content_type)], _framed(replies, inner))
    elif content_type not in (_JSON, _PROTO):
        await _fail(exchange, 415, "invalid_argument", "send the header Content-Type: application/json")
    else:
        request = _decode(method.request, content_type, await _read(exchange, limits))
        result = await start(method, visit, request)
        reply = _last(result, content_type) if method.streams else _encode(await result, content_type)
        await exchange.respond(200, [(b"content-type", content_type)], reply)


async def _framed(replies: AsyncGenerator[Message, None], content_type: bytes) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(replies):
            async for reply in replies:
                yield _frame(0, _encode(reply, content_type))
    except RavennaError as error:
        yield _end_of_stream(error)
    else:
        yield _end_of_stream(None)


def _end_of_stream(error: RavennaError | None) -> bytes:
    end = {"error": {"code": error.code, "message": str(error)}} if error else {}
    return _frame(_END_OF_STREAM, json.dumps(end).encode())


async def _last(replies: AsyncGenerator[Message, None], content_type: bytes) -> AsyncGenerator[bytes, None]:
    """Still a stream, so that the work stops if the client leaves."""
    last = b""
    async with aclosing(replies):
        async for reply in replies:
            last = _encode(reply, content_type)
    yield last


def _frame(flags: int, data: bytes) -> bytes:
    return struct.pack(">BI", flags, len(data)) + data


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    await _fail(exchange, error.http_status, error.code, str(error), headers)


async def _fail(exchange: Exchange, status: int, code: str, message: str, headers: Headers = ()) -> None:
    body = json.dumps({"code": code, "message": message}).encode()
    await exchange.respond(status, [(b"content-type", _JSON), *headers], body)


async def _read(exchange: Exchange, limits: Limits) -> bytes:
    body, data = exchange.body(), bytearray()
    while piece := await body.read():
        data += piece
        if len(data) > limits.api_request_bytes_max:
            await body.drain()
            raise LimitExceeded(f"the request is over the limit of {size_text(limits.api_request_bytes_max)}")
    return bytes(data)


def _decode(kind: type[Message], content_type: bytes, data: bytes) -> Message:
    try:
        if content_type == _PROTO:
            return kind.FromString(data)
        fields = json.loads(data or b"{}")
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        return json_format.ParseDict(fields, kind())
    except (DecodeError, json_format.ParseError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()).encode(errors="replace")
        raise InvalidArgument(f"bad {kind.DESCRIPTOR.name}: {show(cause, 300)}") from None


def _encode(message: Message, content_type: bytes) -> bytes:
    if content_type == _PROTO:
        return message.SerializeToString()
    return json.dumps(json_format.MessageToDict(message, always_print_fields_with_no_presence=True)).encode()
