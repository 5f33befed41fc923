"""The API over HTTP, in the Connect convention: a POST with a JSON or a protobuf body."""

import json
import struct
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from ravenna.concurrency.lru import LruCache
from ravenna.errors import InvalidArgument, RavennaError, show
from ravenna.limits import KIB, MIB
from ravenna.proto.events_pb2 import EventBatch
from ravenna.replica.interface import Reply
from ravenna.runtime import Threads
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.json_bytes import check_bytes_fields

PREFIX = b"/ravenna.v1."

_JSON, _PROTO = b"application/json", b"application/proto"
_STREAMING = {b"application/connect+json": _JSON, b"application/connect+proto": _PROTO}
_LINES = b"application/x-ndjson"
_END_OF_STREAM = 2
_INLINE_BYTES_MAX = 32 * KIB
_SHARED_BYTES_MAX = 32 * MIB

Replies = AsyncGenerator[Message, None]


class Encoder:
    """Turning a message into text is slow, and many subscribers are sent the same one."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._texts: LruCache[Any, Any] = LruCache.of_bytes(_SHARED_BYTES_MAX)

    async def encode(self, message: Message, content_type: bytes) -> bytes:
        if content_type == _PROTO:
            return message.SerializeToString()
        if isinstance(message, EventBatch):
            return self.shared(message, _JSON, _to_json)
        return (
            await self._threads.run(_to_json, message)
            if message.ByteSize() > _INLINE_BYTES_MAX
            else _to_json(message)
        )

    def shared(self, batch: EventBatch, content_type: bytes, encode: Callable[[EventBatch], bytes]) -> bytes:
        text: bytes | None = self._texts.get(key := (content_type, batch.SerializeToString()))
        if text is None:
            self._texts.put(key, text := encode(batch), len(text) + len(key[1]))
        return text

    async def decode(self, kind: type[Message], content_type: bytes, data: bytes) -> Message:
        if len(data) > _INLINE_BYTES_MAX:
            return await self._threads.run(_decode, kind, content_type, data)
        return _decode(kind, content_type, data)


async def serve(exchange: Exchange, visit: RequestContext, method: Method | None, encoder: Encoder) -> None:
    content_type = exchange.content_type
    visit.base_url = exchange.base_url
    if method is None:
        await _fail(exchange, 404, "unimplemented", f"there is no method {show(exchange.path)}")
    elif exchange.method != "POST":
        await _fail(exchange, 405, "unimplemented", "use POST", [(b"allow", b"POST")])
    elif method.streams and content_type in _STREAMING:
        data, inner = await read_body(exchange, visit), _STREAMING[content_type]
        if data[:5] != _frame(0, data[5:])[:5]:
            raise InvalidArgument("the request must be one uncompressed Connect envelope")
        replies = await start(method, visit, await encoder.decode(method.request, inner, data[5:]))
        exchange.last_words = _end_of_stream
        await exchange.respond(200, [(b"content-type", content_type)], _framed(replies, inner, encoder))
    elif content_type not in (_JSON, _PROTO) or (
        method.streams and method.reads_only and content_type != _JSON
    ):
        await _fail(exchange, 415, "invalid_argument", "send the header Content-Type: application/json")
    else:
        request = await encoder.decode(method.request, content_type, await read_body(exchange, visit))
        result = await start(method, visit, request)
        reply: Reply
        if not method.streams:
            reply = await encoder.encode(await result, content_type)
        elif method.reads_only:
            reply, content_type, exchange.last_words = _lines(result, encoder), _LINES, _last_line
        else:
            reply = _last(result, content_type, encoder)
        await exchange.respond(200, [(b"content-type", content_type)], reply)


async def _framed(replies: Replies, content_type: bytes, encoder: Encoder) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(replies):
            async for reply in replies:
                yield _frame(0, await encoder.encode(reply, content_type))
    except RavennaError as error:
        yield _end_of_stream(error)
    else:
        yield _end_of_stream(None)


async def _lines(replies: Replies, encoder: Encoder) -> AsyncGenerator[bytes, None]:
    async with aclosing(replies):
        async for reply in replies:
            yield await encoder.encode(reply, _JSON) + b"\n"


def _last_line(error: RavennaError) -> bytes:
    return json.dumps({"error": {"code": error.code, "message": str(error)}}).encode() + b"\n"


def _end_of_stream(error: RavennaError | None) -> bytes:
    end = {"error": {"code": error.code, "message": str(error)}} if error else {}
    return _frame(_END_OF_STREAM, json.dumps(end).encode())


async def _last(replies: Replies, content_type: bytes, encoder: Encoder) -> AsyncGenerator[bytes, None]:
    """Still a stream, so that the work stops if the client leaves."""
    last = b""
    async with aclosing(replies):
        async for reply in replies:
            last = await encoder.encode(reply, content_type)
    yield last


def _frame(flags: int, data: bytes) -> bytes:
    return struct.pack(">BI", flags, len(data)) + data


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    await _fail(exchange, error.http_status, error.code, str(error), headers)


async def _fail(exchange: Exchange, status: int, code: str, message: str, headers: Headers = ()) -> None:
    body = json.dumps({"code": code, "message": message}).encode()
    await exchange.respond(status, [(b"content-type", _JSON), *headers], body)


async def read_body(exchange: Exchange, visit: RequestContext) -> bytes:
    body, data = exchange.body(), bytearray()
    while piece := await body.read():
        data += piece
        try:
            visit.admit_request(len(data))
        except RavennaError:
            await body.drain()
            raise
    return bytes(data)


def _decode(kind: type[Message], content_type: bytes, data: bytes) -> Message:
    try:
        if content_type == _PROTO:
            return kind.FromString(data)
        fields = json.loads(data or b"{}")
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        check_bytes_fields(fields, kind.DESCRIPTOR)
        return json_format.ParseDict(fields, kind())
    except (DecodeError, json_format.ParseError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()).encode(errors="replace")
        raise InvalidArgument(f"bad {kind.DESCRIPTOR.name}: {show(cause, 300)}") from None


def _to_json(message: Message) -> bytes:
    return json.dumps(json_format.MessageToDict(message, always_print_fields_with_no_presence=True)).encode()
