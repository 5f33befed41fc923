"""Git-like pushers that a recipe runs itself, to time single pushes beside some other load."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import uvloop

from ravenna.bench.connection import Connection


class Latencies(NamedTuple):
    """How long one pusher's pushes took, over some seconds."""

    median_ms: float
    p99_ms: float


def push_one_at_a_time(
    url: str, requests: Iterator[bytes], seconds: float, break_seconds: float = 0
) -> Latencies:
    """Send pushes as git does, for so long. Neither building a push nor the break after it is timed."""

    async def run() -> list[float]:
        connection = Connection(url)
        deadline = time.monotonic() + seconds
        times_ms = []
        while time.monotonic() < deadline:
            request = next(requests)
            started = time.perf_counter()
            await connection.push_like_git(request)
            times_ms.append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(break_seconds)
        return sorted(times_ms)

    ranked = uvloop.run(run())
    return Latencies(median(ranked), ranked[len(ranked) * 99 // 100])
