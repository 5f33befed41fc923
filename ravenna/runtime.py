"""What the code is given of the outside world, so that a simulation can replace it, and the few
ways in which it shares work between tasks. Waits and timeouts use the event loop's own clock."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar, TypeVarTuple

from ravenna.errors import RavennaError
from ravenna.limits import Limits
from ravenna.metrics import Metrics

T = TypeVar("T")
Args = TypeVarTuple("Args")

log = logging.getLogger(__name__)

# Set where a request arrives, from a client or another node.
REQUEST_ID: ContextVar[str] = ContextVar("request_id", default="")


class Threads(Protocol):
    def run(self, job: Callable[[*Args], T], *args: *Args) -> Awaitable[T]:
        """Run a job that blocks. Once started, it finishes even if its caller is cancelled."""


class ThreadPool:
    def __init__(self, threads: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(threads, name)

    def run(self, job: Callable[[*Args], T], *args: *Args) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, job, *args)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class Tasks:
    """Work that outlives the request that started it, and that a shutdown waits for."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        return task

    def share(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Spawn work that serves many requests, and so carries the id of none."""
        (context := copy_context()).run(REQUEST_ID.set, "")
        return context.run(self.spawn, work)

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.wait()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, RavennaError):
            log.error("a background task failed", exc_info=error)


@dataclass(frozen=True)
class Runtime:
    threads: Threads
    limits: Limits = field(default_factory=Limits)
    clock: Callable[[], float] = time.time
    randomness: random.Random = field(default_factory=random.SystemRandom)
    metrics: Metrics = field(default_factory=Metrics)
    tasks: Tasks = field(default_factory=Tasks)

    def now_ms(self) -> int:
        return int(self.clock() * 1000)

    def new_id(self) -> str:
        return self.randomness.randbytes(16).hex()

    async def to_completion(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run a job in a thread. If the caller is cancelled, it still waits for the job's end, so
        that it can then clean up what the job wrote."""
        running = asyncio.ensure_future(self.threads.run(job, *args))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.wait([running])
            running.exception()
            raise

    async def every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        """Repeat a job until cancelled. A failure is reported, and does not end the series."""
        if not at_once:
            await asyncio.sleep(seconds)
        while True:
            try:
                await job()
            except Exception as error:
                stay_cancelled()
                self.metrics.background_failures.labels(name).inc()
                expected = isinstance(error, RavennaError)
                log.error(
                    "periodic work failed", extra={"job": name, "cause": str(error)}, exc_info=not expected
                )
            await asyncio.sleep(seconds)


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


def stay_cancelled() -> None:
    """For a loop that outlives its failures: one that is raised during a clean-up replaces a cancellation."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def time_text(time_ms: int) -> str:
    """RFC 3339."""
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def settle(future: asyncio.Future[T], result: T) -> None:
    """Answer a waiter, unless it has left."""
    if not future.done():
        future.set_result(result)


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


def in_batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))
