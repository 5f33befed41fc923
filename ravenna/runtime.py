"""What the code is given of the outside world, so that a simulation can replace it, and the few
ways in which it shares work between tasks. Waits and timeouts use the event loop's own clock."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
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


def in_batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))
