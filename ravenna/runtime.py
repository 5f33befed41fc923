"""What the code is given of the outside world, and the few ways in which it shares work between tasks.

Threads, the time of day and randomness all come from a `Runtime`, so that a simulation can replace them.
Waits and timeouts use the event loop's own clock.
"""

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
    """Somewhere to run blocking work, away from the event loop."""

    def run(self, job: Callable[[*Args], T], *args: *Args) -> Awaitable[T]:
        """Run a job that blocks. Once started, it finishes even if its caller is cancelled."""


class ThreadPool:
    """The `Threads` of a real process: up to `threads` of them, whose names start with `name`."""

    def __init__(self, threads: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(threads, name)

    def run(self, job: Callable[[*Args], T], *args: *Args) -> Awaitable[T]:
        """Queue the job at once, whether or not its result is awaited."""
        return asyncio.get_running_loop().run_in_executor(self._executor, job, *args)

    def close(self) -> None:
        """Drop the jobs that have not started, and block until the others have finished."""
        self._executor.shutdown(cancel_futures=True)


class Tasks:
    """A set of background tasks, which outlive the requests that started them and can be ended together.

    A task that fails with a bug is logged. One that fails with a `RavennaError` is not.
    """

    def __init__(self) -> None:
        # A set that keeps its order, so that a simulation cancels tasks in the same order each time.
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task, which inherits the current request's id."""
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        return task

    def spawn_shared(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Spawn work that serves many requests, and so carries the id of none."""
        context = copy_context()
        context.run(REQUEST_ID.set, "")
        return context.run(self.spawn, work)

    async def wait(self) -> None:
        """Wait until no task is left, including any that are spawned meanwhile."""
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        """Cancel every task, and wait for them to end."""
        for task in self._running:
            task.cancel()
        await self.wait()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if task.cancelled():
            return
        error = task.exception()
        if error and not isinstance(error, RavennaError):
            log.error("a background task failed", exc_info=error)


@dataclass(frozen=True)
class Runtime:
    """The threads, limits, clock, randomness, metrics and background tasks of one process.

    A shutdown waits for `tasks`.
    """

    threads: Threads
    limits: Limits = field(default_factory=Limits)
    clock: Callable[[], float] = time.time
    randomness: random.Random = field(default_factory=random.SystemRandom)
    metrics: Metrics = field(default_factory=Metrics)
    tasks: Tasks = field(default_factory=Tasks)

    def now_ms(self) -> int:
        """Return the time of day, in milliseconds since 1970. It can jump, so do not time a wait by it."""
        return int(self.clock() * 1000)

    def new_id(self) -> str:
        """Make a random id of 32 hex digits."""
        return self.randomness.randbytes(16).hex()

    async def run_to_completion(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run a job in a thread, and do not return or raise before it has ended.

        A caller that is cancelled still waits for the job, so that it can then clean up what the job wrote.
        """
        running = asyncio.ensure_future(self.threads.run(job, *args))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.wait([running])
            running.exception()  # Otherwise asyncio would log a failure as never retrieved.
            raise

    async def every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        """Repeat a job until cancelled, with a pause of `seconds` after each run.

        A failure is counted and logged under `name`, and does not end the series. Without `at_once`, the
        first run comes after a pause too.
        """
        if not at_once:
            await asyncio.sleep(seconds)
        while True:
            try:
                await job()
            except Exception as error:
                raise_if_cancelled()
                self.metrics.background_failures.labels(name).inc()
                expected = isinstance(error, RavennaError)
                log.error(
                    "periodic work failed", extra={"job": name, "cause": str(error)}, exc_info=not expected
                )
            await asyncio.sleep(seconds)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the current task has been cancelled.

    A loop that catches every exception must call this. An error that is raised during the clean-up after a
    cancellation takes the place of the `CancelledError`, and the loop would go on for ever.
    """
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


def time_text(time_ms: int) -> str:
    """Write a time in RFC 3339 form, in UTC and to the second."""
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def set_result_if_pending(future: asyncio.Future[T], result: T) -> None:
    """Give a future its result, unless it is done already, as it is when its waiter was cancelled."""
    if not future.done():
        future.set_result(result)


def in_batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Cut a sequence into slices of `size` items. The last may be shorter."""
    return (items[start : start + size] for start in range(0, len(items), size))
