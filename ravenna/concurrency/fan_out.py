"""Do the same work for many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from ravenna.errors import RavennaError

T = TypeVar("T")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Do the work for every item, `at_once` at a time.

    After a failure no further item is started. The failure is raised once none is running.
    """
    pending = iter(items)

    async def work_through_pending() -> None:
        try:
            for item in pending:
                await work(item)
        except Exception:
            for _ in pending:  # Emptying the shared iterator stops the other tasks too.
                pass
            raise

    loops = [work_through_pending() for _ in range(at_once)]
    for failure in await asyncio.gather(*loops, return_exceptions=True):
        if failure:
            raise failure


async def for_each_despite_errors(
    items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int
) -> None:
    """Like `for_each`, but go on after a `RavennaError`, and raise the last of those at the end."""
    last_failure: RavennaError | None = None

    async def attempt(item: T) -> None:
        nonlocal last_failure
        try:
            await work(item)
        except RavennaError as error:
            last_failure = error

    await for_each(items, attempt, at_once)
    if last_failure:
        raise last_failure
