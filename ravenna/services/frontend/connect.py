"""The API over HTTP, in the Connect convention: a POST with a JSON or a protobuf body.

A method that streams can be called in two ways. With a Connect streaming content type, each message is in an
envelope. With a plain one, as from curl, a read responds with a line of JSON for each message, and any other
method with one message, which is its result.
"""

import json
import struct
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from ravenna.concurrency.lru import LruCache
from ravenna.errors import InvalidArgument, RavennaError, show
from ravenna.limits import ApiLimits
from ravenna.proto.events_pb2 import EventBatch
from ravenna.proto.recall_pb2 import RecallReport
from ravenna.replica.interface import Reply
from ravenna.runtime import Threads
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.json_bytes import check_bytes_fields
from ravenna.services.frontend.request_size import check_json_lists, check_json_values, check_protobuf
from ravenna.units import KIB, MIB

PREFIX = b"/ravenna.v1."

_JSON = b"application/json"
_PROTO = b"application/proto"
# Each of Connect's streaming content types, and the type of the messages in its envelopes.
_STREAMING = {b"application/connect+json": _JSON, b"application/connect+proto": _PROTO}
_LINES = b"application/x-ndjson"

# A Connect envelope is a byte of flags, the length of its message, and the message.
_ENVELOPE_HEADER = struct.Struct(">BI")
_PLAIN_MESSAGE = 0
_END_OF_STREAM = 2

_INLINE_BYTES_MAX = 32 * KIB  # A larger message is converted in a thread.
_CAUSE_BYTES_MAX = 300
_SHARED_BYTES_MAX = 32 * MIB

Replies = AsyncGenerator[Message, None]


class Encoder:
    """Converts the API's messages to and from the bodies of HTTP."""

    def __init__(self, threads: Threads, limits: ApiLimits) -> None:
        self._threads = threads
        self._limits = limits
        # Encoded batches of events, by content type and serialized batch.
        self._encoded_batches: LruCache[tuple[bytes, bytes], bytes] = LruCache.of_bytes(_SHARED_BYTES_MAX)

    async def encode(self, message: Message, content_type: bytes) -> bytes:
        """Encode a message as protobuf, or for any other content type as JSON."""
        if content_type == _PROTO:
            return message.SerializeToString()
        if isinstance(message, EventBatch):
            return self.encode_shared(message, _JSON, _to_json)
        if message.ByteSize() > _INLINE_BYTES_MAX:
            return await self._threads.run(_to_json, message)
        return _to_json(message)

    def encode_shared(
        self, batch: EventBatch, content_type: bytes, encode: Callable[[EventBatch], bytes]
    ) -> bytes:
        """Return `encode(batch)`, from a cache: making text is slow, and many subscribers get one batch."""
        serialized = batch.SerializeToString()
        key = (content_type, serialized)
        text = self._encoded_batches.get(key)
        if text is None:
            text = encode(batch)
            self._encoded_batches.put(key, text, len(text) + len(serialized))
        return text

    async def decode(self, message_type: type[Message], content_type: bytes, data: bytes) -> Message:
        """Decode a request, or raise `InvalidArgument` or `LimitExceeded`."""
        if len(data) > _INLINE_BYTES_MAX:
            return await self._threads.run(_decode, message_type, content_type, data, self._limits)
        return _decode(message_type, content_type, data, self._limits)


async def serve(exchange: Exchange, context: RequestContext, method: Method | None, encoder: Encoder) -> None:
    """Serve one call of the API. `method` is None if the path names none."""
    content_type = exchange.content_type
    context.base_url = exchange.base_url
    if method is None:
        await _respond_failure(exchange, 404, "unimplemented", f"there is no method {show(exchange.path)}")
    elif exchange.method != "POST":
        await _respond_failure(exchange, 405, "unimplemented", "use POST", [(b"allow", b"POST")])
    elif method.streams and content_type in _STREAMING:
        await _serve_enveloped(exchange, context, method, encoder)
    elif content_type in _plain_content_types(method):
        await _serve_plain(exchange, context, method, encoder)
    else:
        await _respond_failure(
            exchange, 415, "invalid_argument", "send the header Content-Type: application/json"
        )


def _plain_content_types(method: Method) -> tuple[bytes, ...]:
    if method.streams and method.reads_only:  # Its response is lines of JSON.
        return (_JSON,)
    return (_JSON, _PROTO)


async def _serve_enveloped(
    exchange: Exchange, context: RequestContext, method: Method, encoder: Encoder
) -> None:
    """Serve a method that streams, in Connect's streaming protocol."""
    content_type = exchange.content_type
    message_content_type = _STREAMING[content_type]
    body = await read_body(exchange, context)
    header = body[: _ENVELOPE_HEADER.size]
    data = body[_ENVELOPE_HEADER.size :]
    if header != _ENVELOPE_HEADER.pack(_PLAIN_MESSAGE, len(data)):
        raise InvalidArgument("the request must be one uncompressed Connect envelope")
    request = await encoder.decode(method.request, message_content_type, data)
    replies = await start(method, context, request)
    exchange.encode_stream_error = _end_of_stream
    chunks = _as_envelopes(replies, message_content_type, encoder)
    await exchange.respond(200, [(b"content-type", content_type)], chunks)


async def _serve_plain(exchange: Exchange, context: RequestContext, method: Method, encoder: Encoder) -> None:
    """Serve a call whose body is just the request, with no envelope."""
    content_type = exchange.content_type
    request = await encoder.decode(method.request, content_type, await read_body(exchange, context))
    result = await start(method, context, request)
    reply: Reply
    if not method.streams:
        reply = await encoder.encode(await result, content_type)
    elif method.reads_only:
        reply = _as_json_lines(result, encoder)
        content_type = _LINES
        exchange.encode_stream_error = _error_line
    else:
        reply = _only_result(result, content_type, encoder)
    await exchange.respond(200, [(b"content-type", content_type)], reply)


async def _as_envelopes(
    replies: Replies, content_type: bytes, encoder: Encoder
) -> AsyncGenerator[bytes, None]:
    """Yield each reply in an envelope, and then the envelope that says how the stream ended."""
    try:
        async with aclosing(replies):
            async for reply in replies:
                yield _envelope(_PLAIN_MESSAGE, await encoder.encode(reply, content_type))
    except RavennaError as error:
        yield _end_of_stream(error)
    else:
        yield _end_of_stream(None)


async def _as_json_lines(replies: Replies, encoder: Encoder) -> AsyncGenerator[bytes, None]:
    async with aclosing(replies):
        async for reply in replies:
            yield await encoder.encode(reply, _JSON) + b"\n"


def _error_line(error: RavennaError) -> bytes:
    return json.dumps({"error": {"code": error.code, "message": str(error)}}).encode() + b"\n"


def _end_of_stream(error: RavennaError | None) -> bytes:
    end = {"error": {"code": error.code, "message": str(error)}} if error else {}
    return _envelope(_END_OF_STREAM, json.dumps(end).encode())


async def _only_result(
    replies: Replies, content_type: bytes, encoder: Encoder
) -> AsyncGenerator[bytes, None]:
    """Yield only the result. It is still a stream, so that the work stops if the client leaves.

    The result is the last reply, except that the replies of a recall each have only some of its steps.
    """
    result: Message | None = None
    async with aclosing(replies):
        async for reply in replies:
            if isinstance(reply, RecallReport):
                result = RecallReport() if result is None else result
                result.MergeFrom(reply)
            else:
                result = reply
    yield b"" if result is None else await encoder.encode(result, content_type)


def _envelope(flags: int, data: bytes) -> bytes:
    return _ENVELOPE_HEADER.pack(flags, len(data)) + data


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    """Send an error with its code and its message, in the form that goes with the request's."""
    if exchange.content_type not in _STREAMING:
        await _respond_failure(exchange, error.http_status, error.code, str(error), headers)
        return
    # At any status but 200, a streaming client ignores the body and guesses the code from the status.
    await exchange.respond(200, [(b"content-type", exchange.content_type), *headers], _end_of_stream(error))
    exchange.status = error.http_status  # Metrics and alerts must still count it as a failure.


async def _respond_failure(
    exchange: Exchange, status: int, code: str, message: str, headers: Headers = ()
) -> None:
    body = json.dumps({"code": code, "message": message}).encode()
    await exchange.respond(status, [(b"content-type", _JSON), *headers], body)


async def read_body(exchange: Exchange, context: RequestContext) -> bytes:
    """Read a whole body into memory, within the limits on the size of an API request."""
    body = exchange.body()
    data = bytearray()
    while piece := await body.read():
        data += piece
        try:
            context.admit_body(len(data))
        except RavennaError:
            await body.drain()  # so that the client gets to read the refusal
            raise
    return bytes(data)


def _decode(message_type: type[Message], content_type: bytes, data: bytes, limits: ApiLimits) -> Message:
    try:
        if content_type == _PROTO:
            check_protobuf(data, message_type.DESCRIPTOR, limits)
            return message_type.FromString(data)
        check_json_values(data, limits)
        fields = json.loads(data or b"{}")
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        check_json_lists(fields, limits)
        check_bytes_fields(fields, message_type.DESCRIPTOR)
        return json_format.ParseDict(fields, message_type())
    except (DecodeError, json_format.ParseError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()).encode(errors="replace")
        raise InvalidArgument(
            f"bad {message_type.DESCRIPTOR.name}: {show(cause, _CAUSE_BYTES_MAX)}"
        ) from None


def _to_json(message: Message) -> bytes:
    return json.dumps(json_format.MessageToDict(message, always_print_fields_with_no_presence=True)).encode()
