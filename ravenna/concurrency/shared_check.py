"""One run of a check for all who have asked before it began."""

import asyncio
from collections.abc import Awaitable, Callable

from ravenna.errors import RavennaError
from ravenna.runtime import set_result_if_pending


class SharedCheck:
    """A check that concurrent callers share, where each needs a run that began after it asked.

    A run that began earlier could miss a write that was acknowledged just before the call. A failure, though,
    is shared at once, so that an outage costs each caller one wait and not two.

    A run that would follow another at once waits `gather_seconds` first, so that more callers share it.
    """

    def __init__(self, check: Callable[[], Awaitable[None]], gather_seconds: float = 0) -> None:
        self._check = check
        self._gather_seconds = gather_seconds
        # Runs are numbered from 1. These are the last that started, and the last that finished.
        self._started = 0
        self._finished = 0
        self._failure: RavennaError | None = None  # of the last run that finished
        self._running = False
        self._waiters: list[asyncio.Future[None]] = []

    async def __call__(self) -> None:
        """Return once a run that began after this call has passed. Raises what a run raised."""
        needed_run = self._started + 1
        finished_before = self._finished
        had_to_wait = self._running
        while self._running:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter
            if self._failure and self._finished > finished_before:
                raise self._failure
            if self._finished >= needed_run:
                return

        # The caller runs the check itself, so one that needs no I/O costs no turn of the loop.
        # If the caller is cancelled, the run does not count and a waiter starts another.
        self._running = True
        try:
            if had_to_wait and self._gather_seconds:
                await asyncio.sleep(self._gather_seconds)
            self._started += 1
            await self._check()
            self._finished = self._started
            self._failure = None
        except RavennaError as error:
            self._finished = self._started
            self._failure = error
            raise
        finally:
            self._running = False
            if self._waiters:
                waiters = self._waiters
                self._waiters = []
                for waiter in waiters:
                    set_result_if_pending(waiter, None)
