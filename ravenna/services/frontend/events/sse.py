"""GET /owner/name/events: the Watch method as server-sent events.

A browser resumes by sending back the last id, and nothing else. So that it notices when the name has passed
to another repository, whose versions mean something else, the ids of any but a name's first holder are
VERSION@REPOSITORY_ID.
"""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import parse_qs

from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Throttled, show
from ravenna.proto import events_pb2 as api
from ravenna.proto.spelling import fields_of, to_text
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.connect import Encoder
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/events")
METHOD = "/ravenna.v1.Events/Watch"

_POSITION = re.compile(r"(?P<version>[0-9]{1,18})(?:@(?P<repository_id>[0-9a-f]{32}))?")
_TYPE = b"text/event-stream"
_HEADERS = [(b"content-type", _TYPE), (b"cache-control", b"no-cache")]


async def serve(
    exchange: Exchange, context: RequestContext, name: bytes, watch: Method, encoder: Encoder
) -> None:
    """Stream the events of the named repository until the client leaves."""
    if exchange.method != "GET":
        await exchange.respond_text(405, "use GET", [(b"allow", b"GET")])
        return
    batches = await start(watch, context, _parse_request(exchange, name))
    must_be_first_holder = _resumes_by_version_alone(exchange)
    exchange.encode_stream_error = _error_event
    await exchange.respond(200, _HEADERS, _encode_batches(batches, encoder, must_be_first_holder))


def should_reconnect(exchange: Exchange, error: RavennaError) -> bool:
    """Tell whether a request is an `EventSource`'s, and has failed for a cause that may pass."""
    may_pass = error.http_status == 429 or error.http_status >= 500
    return may_pass and _TYPE in exchange.headers.get(b"accept", b"") and bool(PATH.fullmatch(exchange.path))


async def respond_reconnect(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    """Send an error as a stream that ends at once. At any status but 200, `EventSource` would give up."""
    retry_seconds = error.retry_seconds if isinstance(error, Throttled) else 1
    body = b"retry: %d\n" % (1000 * retry_seconds) + _error_event(error)
    await exchange.respond(200, [(b"content-type", _TYPE), *headers], body)
    exchange.status = error.http_status  # Metrics and alerts must still count it as a failure.


def _parse_request(exchange: Exchange, name: bytes) -> api.WatchRequest:
    """Build the Watch request from the query. A Last-Event-ID header overrides `from`."""
    # Latin-1 keeps the bytes as they are, since a ref's name need not be UTF-8.
    query = parse_qs(exchange.query.decode("latin-1"), encoding="latin-1")
    fields = {key: [to_text(value.encode("latin-1")) for value in values] for key, values in query.items()}
    unknown = fields.keys() - {"from", "ref", "repository_id", "statuses"}
    if unknown:
        raise InvalidArgument(
            f"unknown parameter '{show(min(unknown).encode())}': use from, ref, repository_id or statuses"
        )
    request = api.WatchRequest(
        name=to_text(name), refs=fields.get("ref"), repository_id=fields.get("repository_id", [""])[-1]
    )
    statuses = fields.get("statuses", ["false"])[-1]
    if statuses not in ("true", "1", "false", "0"):
        raise InvalidArgument(f"bad statuses '{show(statuses.encode())}': it is true or false")
    request.statuses = statuses in ("true", "1")
    position = to_text(exchange.headers.get(b"last-event-id", b"")) or fields.get("from", [""])[-1]
    if position:
        match = _POSITION.fullmatch(position)
        if not match:
            raise InvalidArgument(f"bad version '{show(position.encode())}': it is a number")
        request.from_version = int(match["version"])
        request.repository_id = match["repository_id"] or request.repository_id
    return request


def _resumes_by_version_alone(exchange: Exchange) -> bool:
    """Whether it sends an id of the kind that only the first holder of a name gives out."""
    return exchange.headers.get(b"last-event-id", b"").isdigit() and b"repository_id=" not in exchange.query


async def _encode_batches(
    batches: AsyncGenerator[api.EventBatch, None], encoder: Encoder, must_be_first_holder: bool
) -> AsyncGenerator[bytes, None]:
    async with aclosing(batches):
        async for batch in batches:
            if must_be_first_holder and batch.name_reused:
                raise FailedPrecondition(
                    "the name has passed to another repository; list its refs, and watch from their version"
                )
            yield encoder.encode_shared(batch, _TYPE, _encode_batch)


def _encode_batch(batch: api.EventBatch) -> bytes:
    """Encode a batch as server-sent events.

    Only the last event of a version has an id, so a client that resumes from its last id misses none.
    """
    events = batch.events
    id_suffix = f"@{batch.repository_id}" if batch.name_reused else ""
    lines = []
    for index, event in enumerate(events):
        is_last_here = index + 1 == len(events) or events[index + 1].version > event.version
        # A version beyond the batch's own goes on in the next batch.
        if is_last_here and event.version <= batch.version:
            lines.append(f"id: {event.version}{id_suffix}\n")
        lines.append(f"data: {json.dumps(fields_of(event))}\n\n")
    if not events or events[-1].version < batch.version:
        lines.append(f"id: {batch.version}{id_suffix}\n\n")  # This moves the client on, with no event.
    return "".join(lines).encode()


def _error_event(error: RavennaError) -> bytes:
    return f"event: error\ndata: {json.dumps({'code': error.code, 'message': str(error)})}\n\n".encode()
