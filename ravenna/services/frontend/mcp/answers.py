"""Keep a tool's answer small enough for a model's context, and have it say what to do next."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from ravenna import errors
from ravenna.errors import RavennaError
from ravenna.services.frontend.mcp.protocol import Json
from ravenna.services.frontend.mcp.tools import Api

_ERROR_BYTES_MAX = 8000

# By an error's code. The message names the cause, and often a remedy that is closer to it.
_ADVICE = {
    errors.InvalidArgument.code: "Nothing was changed. Correct the arguments, and call again.",
    errors.FailedPrecondition.code: "Nothing was changed. Do as the error says, or read the file again.",
    errors.NotFound.code: "Check the name with list_repositories, list_branches or list_files.",
    errors.AlreadyExists.code: "Nothing was changed. Choose another name, or delete what is there first.",
    errors.PermissionDenied.code: "Keep to the branches that list_branches says you may update, or ask the "
    "user for a token with more rights.",
    errors.Unauthenticated.code: "Ask the user for a valid token.",
    errors.Aborted.code: "Nothing was changed. The branch has moved: read it again, and redo the change.",
    errors.LimitExceeded.code: "Ask for less at once, or wait if the error says to.",
    errors.Unavailable.code: "Nothing was changed. Wait a few seconds, and call again.",
    errors.DeadlineExceeded.code: "Narrow the request. If it was a write, see with log whether it was made.",
    errors.OutcomeUnknown.code: "The write may have been made. Call again with the same idempotency_key, or "
    "if it had none, look with log first.",
}


class Failure(dict[str, Any]):
    """An answer which says that the tool did not do what was asked."""


def describe_error(error: RavennaError) -> Failure:
    """Turn an error into an answer."""
    advice = _ADVICE.get(error.code, "This is a fault of the server. Tell the user.")
    return Failure(error=shortened(str(error), _ERROR_BYTES_MAX), code=error.code, next=advice)


def size_of(value: object) -> int:
    """Return how many bytes a value takes in an answer."""
    return len(msgspec.json.encode(value))


def start_of(text: str, bytes_max: int) -> str:
    """Return the start of a text, so that with JSON's escapes it takes at most so many bytes."""
    text = text[:bytes_max]
    while text and (size_bytes := size_of(text)) > bytes_max:
        text = text[: len(text) * bytes_max // size_bytes]
    return text


def shortened(text: str, bytes_max: int) -> str:
    """Like `start_of`, but mark the cut."""
    start = start_of(text, bytes_max)
    return text if start == text else f"{start}[... cut]"


def first_that_fit(items: Iterable[Any], bytes_max: int) -> list[Any]:
    """Return as many of the first items as fit, and at least one, so that paging always moves on."""
    kept: list[Any] = []
    for item in items:
        bytes_max -= size_of(item) + 1
        if bytes_max < 0 and kept:
            break
        kept.append(item)
    return kept


def without_empty(**fields: object) -> Json:
    """Return the fields that have something to say."""
    return {name: value for name, value in fields.items() if value}


async def read_page(
    api: Api, method: str, request: Any, field: str, describe: Callable[[Any], object]
) -> tuple[Any, Json]:
    """Call a method that pages. Return its reply, and an answer with the items of the reply's `field`."""
    while True:
        page = await api.call(method, request)
        items = getattr(page, field)
        described = first_that_fit(map(describe, items), api.limits.mcp.mcp_answer_bytes_max)
        if len(described) == len(items):
            break
        # Only the API can make the token that resumes after the last item that fits.
        request.page_size = len(described)
    return page, {field: described, **how_to_go_on(page)}


def how_to_go_on(page: Any) -> Json:
    """Return the fields that tell how to get the page after this one, if there is any."""
    if not page.next_page_token:
        return {}
    advice = "There is more. Call again with page_token set to next_page_token."
    return {"next_page_token": page.next_page_token, "next": advice}
