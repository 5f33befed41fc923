"""One run of a check for all who have asked before it began."""

import asyncio
from collections.abc import Awaitable, Callable

from ravenna.errors import RavennaError
from ravenna.runtime import settle


class SharedCheck:
    """Lets concurrent callers share one run of a check, but only a run that began after they asked.
    A failure is shared at once, so that an outage costs each caller one wait and not two.

    A run that would follow another at once waits `gather_seconds` first, so that more callers share it.
    """

    def __init__(self, check: Callable[[], Awaitable[None]], gather_seconds: float = 0) -> None:
        self._check = check
        self._gather_seconds = gather_seconds
        self._started = 0
        self._finished = 0
        self._failure: RavennaError | None = None
        self._running = False
        self._waiters: list[asyncio.Future[None]] = []

    async def __call__(self) -> None:
        needed, finished, queued = self._started + 1, self._finished, self._running
        while self._running:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter
            if self._failure and self._finished > finished:
                raise self._failure
            if self._finished >= needed:
                return
        # The caller runs the check itself, so one that needs no I/O costs no turn of the loop.
        # If the caller is cancelled, the run does not count and a waiter starts another.
        self._running = True
        try:
            if queued and self._gather_seconds:
                await asyncio.sleep(self._gather_seconds)
            self._started += 1
            await self._check()
            self._finished, self._failure = self._started, None
        except RavennaError as error:
            self._finished, self._failure = self._started, error
            raise
        finally:
            self._running = False
            if self._waiters:
                waiters, self._waiters = self._waiters, []
                for waiter in waiters:
                    settle(waiter, None)
