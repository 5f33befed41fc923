"""Run a page's calls side by side, where the page can do without some of them."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from ravenna.errors import LimitExceeded, RavennaError
from ravenna.services.frontend.console.diffs.view import DiffView

_Reply = TypeVar("_Reply")


async def together(*calls: Awaitable[Any]) -> list[Any]:
    """Return the replies of all calls. A failure is raised once all have ended, so none outlives it."""
    replies = await asyncio.gather(*calls, return_exceptions=True)
    for reply in replies:
        if isinstance(reply, BaseException):
            raise reply
    return replies


async def or_error(call: Awaitable[_Reply]) -> _Reply | str:
    """Return a call's reply, or else its error's message, for the page to show in its place."""
    try:
        return await call
    except RavennaError as error:
        return str(error)


async def unless_too_large(call: Awaitable[DiffView]) -> DiffView | str:
    """Return a diff, or else the limit that it is over. The rest of its page is still worth showing."""
    try:
        return await call
    except LimitExceeded as error:
        return str(error)
