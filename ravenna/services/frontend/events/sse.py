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

from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, show
from ravenna.proto import events_pb2 as api
from ravenna.proto.spelling import fields_of, to_text
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.connect import Encoder
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/events")
METHOD = "/ravenna.v1.Events/Watch"

_POSITION = re.compile(r"(?P<version>[0-9]{1,18})(?:@(?P<repository_id>[0-9a-f]{32}))?")
_TYPE = b"text/event-stream"
_HEADERS = [(b"content-type", _TYPE), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def serve(
    exchange: Exchange, visit: RequestContext, name: bytes, watch: Method, encoder: Encoder
) -> None:
    if exchange.method != "GET":
        await exchange.respond_text(405, "use GET", [(b"allow", b"GET")])
        return
    batches = await start(watch, visit, _request(exchange, name))
    must_be_first_holder = _resumes_by_version_alone(exchange)
    exchange.last_words = _failure
    await exchange.respond(200, _HEADERS, _texts(batches, encoder, must_be_first_holder))


def _request(exchange: Exchange, name: bytes) -> api.WatchRequest:
    query = parse_qs(exchange.query.decode("latin-1"), encoding="latin-1")
    fields = {key: [to_text(value.encode("latin-1")) for value in values] for key, values in query.items()}
    if unknown := fields.keys() - {"from", "ref", "repository_id"}:
        raise InvalidArgument(
            f"unknown parameter '{show(min(unknown).encode())}': use from, ref or repository_id"
        )
    request = api.WatchRequest(
        name=to_text(name), refs=fields.get("ref"), repository_id=fields.get("repository_id", [""])[-1]
    )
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


async def _texts(
    batches: AsyncGenerator[api.EventBatch, None], encoder: Encoder, must_be_first_holder: bool
) -> AsyncGenerator[bytes, None]:
    async with aclosing(batches):
        async for batch in batches:
            if must_be_first_holder and batch.name_reused:
                raise FailedPrecondition(
                    "the name has passed to another repository; list its refs, and watch from their version"
                )
            yield encoder.shared(batch, _TYPE, _text)


def _text(batch: api.EventBatch) -> bytes:
    """Only the last event of a version has an id, so a client that resumes from its last id misses none."""
    events, lines = batch.events, []
    suffix = f"@{batch.repository_id}" if batch.name_reused else ""
    for at, event in enumerate(events, 1):
        ends_version = event.version <= batch.version and (
            at == len(events) or events[at].version > event.version
        )
        lines.append(
            f"id: {event.version}{suffix}\n" * ends_version + f"data: {json.dumps(fields_of(event))}\n\n"
        )
    if not events or events[-1].version < batch.version:
        lines.append(f"id: {batch.version}{suffix}\n\n")
    return "".join(lines).encode()


def _failure(error: RavennaError) -> bytes:
    return f"event: error\ndata: {json.dumps({'code': error.code, 'message': str(error)})}\n\n".encode()
