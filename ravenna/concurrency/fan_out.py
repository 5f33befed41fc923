"""Do the same work for many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from ravenna.errors import RavennaError

T = TypeVar("T")


async def each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Do the work for every item, a few at a time. A failure is raised once none is running."""
    pending = iter(items)

    async def worker() -> None:
        try:
            for item in pending:
                await work(item)
        except Exception:
            for _ in pending:  # The other workers stop too.
                pass
            raise

    for result in await asyncio.gather(*(worker() for _ in range(at_once)), return_exceptions=True):
        if result:
            raise result


async def each_apart(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Like `each`, but one item's failure does not keep the others from their turn."""
    failures: list[RavennaError] = []

    async def attempt(item: T) -> None:
        try:
            await work(item)
        except RavennaError as error:
            failures[:] = [error]

    await each(items, attempt, at_once)
    if failures:
        raise failures[0]
