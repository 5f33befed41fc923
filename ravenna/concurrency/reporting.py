"""Turn long work that reports as it goes into a stream that is never silent for long."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_BATCH_MAX = 200


async def reports_of(
    work: Callable[[Callable[[T], None]], Coroutine[Any, Any, None]], interval_seconds: float
) -> AsyncGenerator[list[T], None]:
    """Run `work(report)`, and yield what it has reported, even if nothing, once in each interval.

    Its error is raised after its last report. Closing the stream cancels it.
    """
    reported: list[T] = []
    task = asyncio.create_task(work(reported.append))
    try:
        while reported or not task.done():
            if len(reported) < _BATCH_MAX:
                await asyncio.wait([task], timeout=interval_seconds)
            batch = reported[:_BATCH_MAX]
            del reported[:_BATCH_MAX]
            yield batch
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
