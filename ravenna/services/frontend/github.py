"""The statuses of commits at GitHub's paths and in its JSON, so that a CI can report with no plugin.

    POST /api/v3/repos/OWNER/NAME/statuses/COMMIT
    GET  /api/v3/repos/OWNER/NAME/commits/REF/status       combined
    GET  /api/v3/repos/OWNER/NAME/commits/REF/statuses     listed, as also by GET .../statuses/REF

Each is a call of the Checks service. `/api/v3` may be left out. Such a path could also be that of a raw file
or an archive, of an owner called `repos`, and then it is: `routing` tries this route last.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, unquote_to_bytes

from ravenna.errors import (
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    RavennaError,
    Throttled,
    show,
)
from ravenna.proto import checks_pb2 as api
from ravenna.proto.api_pb2 import GetRepositoryRequest
from ravenna.proto.spelling import to_text
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.api_calls import start
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers

KIND = "github"
PATH = re.compile(
    rb"(?:/api/v3)?/repos/(?P<name>[^/]+/[^/]+?)(?:\.git)?/"
    rb"(?:statuses/(?P<commit>.+)|commits/(?P<ref>.+)/(?P<view>status|statuses))"
)

Json = dict[str, Any]

_SET_STATUS = "/ravenna.v1.Checks/SetStatus"
_LIST_STATUSES = "/ravenna.v1.Checks/ListStatuses"
_GET_REPOSITORY = "/ravenna.v1.Repositories/GetRepository"
_JSON = (b"content-type", b"application/json; charset=utf-8")
_FULL_OID = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_BODY_BYTES_MAX = 64 * 1024  # It is parsed on the event loop.
_PAGE_SIZE_MAX = 100  # As many as a commit can have, so by default there is one page.


class _ValidationFailed(InvalidArgument):
    """The request is JSON, but not a status that can be set."""

    http_status = 422


def route_of(exchange: Exchange) -> str:
    """Return the name that the table of rights has for a request."""
    return _SET_STATUS if exchange.method == "POST" else _LIST_STATUSES


async def serve(exchange: Exchange, context: RequestContext, methods: Mapping[str, Method]) -> None:
    """Serve a request whose path matches `PATH`."""
    match = PATH.fullmatch(exchange.path)
    assert match
    name = to_text(match["name"])
    revision = to_text(unquote_to_bytes(match["commit"] or match["ref"]))
    repository_url = f"{exchange.base_url}/api/v3/repos/{name}"
    body: Json | list[Json]

    if exchange.method == "POST" and match["commit"]:
        await context.authorize(name)
        request = _parse_status(name, revision, await _read_json(exchange, context))
        status = await _set_status(request, context, methods)
        body = _describe(status, repository_url)
        await exchange.respond(201, [_JSON, (b"location", body["url"].encode())], json.dumps(body).encode())
        return
    if exchange.method not in ("GET", "HEAD"):
        raise NotFound("Not Found")  # GitHub does not say 405.

    found = await (
        await start(methods[_LIST_STATUSES], context, api.ListStatusesRequest(name=name, revision=revision))
    )
    body = [_describe(status, repository_url) for status in _page(found.statuses, exchange.query)]
    if match["view"] == b"status":
        owner, _, short_name = name.partition("/")
        body = {
            "state": combined_state([status.state for status in found.statuses]),
            "sha": found.commit,
            "total_count": len(found.statuses),
            "statuses": body,
            "repository": {"name": short_name, "full_name": name, "owner": {"login": owner}},
            "url": f"{repository_url}/commits/{found.commit}/status",
        }
    await exchange.respond(200, [_JSON, (b"cache-control", b"no-store")], json.dumps(body).encode())


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    """Send an error as GitHub's JSON object."""
    body: Json = {"message": str(error), "status": str(error.http_status)}
    if isinstance(error, _ValidationFailed):
        body["errors"] = [{"resource": "Status", "code": "custom", "message": str(error)}]
    await exchange.respond(error.http_status, [_JSON, *headers], json.dumps(body).encode())


def combined_state(states: Sequence[str]) -> str:
    """Sum up the states of a commit's checks. An error counts as a failure, and no check as pending."""
    if "failure" in states or "error" in states:
        return "failure"
    return "success" if states and "pending" not in states else "pending"


async def _read_json(exchange: Exchange, context: RequestContext) -> Json:
    """Read a body as JSON whatever its content type, as GitHub does for `curl -d`."""
    # But another site's form could send such a body, with the password that the browser remembers.
    if b"origin" in exchange.headers and exchange.content_type != b"application/json":
        raise InvalidArgument("send the header Content-Type: application/json")
    data = await read_body(exchange, context)
    if len(data) > _BODY_BYTES_MAX:
        raise _ValidationFailed(f"the body is over the limit of {_BODY_BYTES_MAX} bytes")
    with suppress(ValueError, RecursionError):
        fields = json.loads(data)
        if isinstance(fields, dict):
            return fields
    raise InvalidArgument("Problems parsing JSON: the body must be one object")


def _parse_status(name: str, commit: str, fields: Json) -> api.SetStatusRequest:
    if not _FULL_OID.fullmatch(commit):  # A branch may have moved on to a commit that was not tested.
        raise _ValidationFailed(f"'{show(commit.encode())}' is not the full id of a commit")

    def text(key: str) -> str:
        value = fields.get(key)
        if not isinstance(value, str | None):
            raise _ValidationFailed(f"{key} must be a string")
        return (value or "").encode(errors="replace").decode()  # JSON allows half of a surrogate pair.

    return api.SetStatusRequest(
        name=name,
        revision=commit.lower(),
        check=text("context") or "default",
        state=text("state"),
        description=text("description"),
        link=text("target_url"),
    )


async def _set_status(
    request: api.SetStatusRequest, context: RequestContext, methods: Mapping[str, Method]
) -> api.Status:
    """Set a status. All that is wrong with the status itself, or with its commit, fails as 422."""
    try:
        status: api.Status = await (await start(methods[_SET_STATUS], context, request))
    except Throttled:
        raise
    except (InvalidArgument, LimitExceeded, FailedPrecondition) as error:
        raise _ValidationFailed(str(error)) from None
    except NotFound:
        # This raises if it is the repository that is missing.
        await methods[_GET_REPOSITORY].call(context.caller, GetRepositoryRequest(name=request.name))
        raise _ValidationFailed(f"No commit found for SHA: {request.revision}") from None
    return status


def _page(statuses: Sequence[api.Status], query: bytes) -> Sequence[api.Status]:
    """Apply `page` and `per_page`, since some clients ask for pages until one is empty."""
    parameters = parse_qs(query.decode("latin-1"))

    def number(key: str, default: int) -> int:
        value = parameters.get(key, [""])[-1]
        return int(value) if re.fullmatch("[1-9][0-9]{0,8}", value) else default

    size = min(number("per_page", _PAGE_SIZE_MAX), _PAGE_SIZE_MAX)
    first = (number("page", 1) - 1) * size
    return statuses[first : first + size]


def _describe(status: api.Status, repository_url: str) -> Json:
    return {
        "id": status.version,
        "url": f"{repository_url}/statuses/{status.commit}",
        "state": status.state,
        "context": status.check,
        "description": status.description or None,
        "target_url": status.link or None,
        "created_at": status.time,
        "updated_at": status.time,
        "creator": {"login": status.actor, "type": "Bot"},
    }
