"""One run of a long job at a time, for all the requests that need it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from ravenna.runtime import Tasks

T = TypeVar("T")


class SharedRun(Generic[T]):
    """A long job of which at most one run is under way, shared by all who need its result.

    The run outlives its callers, so one that leaves and asks again cannot make the work start over.
    """

    def __init__(self, job: Callable[[], Coroutine[Any, Any, T]], tasks: Tasks) -> None:
        self._job = job
        self._tasks = tasks
        self._running: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        """Join the run that is under way, which may have begun before this call, or else start one."""
        if self._running is None:
            self._running = self._tasks.spawn_shared(self._run())
        return await asyncio.shield(self._running)

    async def _run(self) -> T:
        try:
            return await self._job()
        finally:
            self._running = None
