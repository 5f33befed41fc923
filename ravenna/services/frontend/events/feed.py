"""One repository's newest changes. A subscriber has only a cursor, so a slow one holds nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from ravenna.concurrency.lru import LruCache
from ravenna.errors import RavennaError, Unavailable
from ravenna.limits import MIB, Limits
from ravenna.refcas.history import Change, LogHistory
from ravenna.services.frontend.events.batches import Cursor, Step, next_step

_STEPS_BYTES_MAX = 8 * MIB


class Feed:
    def __init__(self, past: LogHistory, version: int, limits: Limits) -> None:
        self.past = past
        self.subscribers = 0
        self.after = self.through = version  # It holds the changes between these.
        self.failure: RavennaError | None = None
        self._limits = limits
        self._changes: list[Change] = []
        self._stretches: deque[tuple[int, int, int]] = deque()  # the last version, count and bytes of each
        self._size_bytes = 0
        self._steps: LruCache[Any, Any] = LruCache.of_bytes(
            _STEPS_BYTES_MAX
        )  # Subscribers that keep up ask for the same.
        self._news = asyncio.Event()

    async def follow(self) -> None:
        """The more subscribers, the longer it waits between rounds, so that each message carries more."""
        limits, loop = self._limits, asyncio.get_running_loop()
        told = loop.time()
        try:
            while True:
                stretch = await self.past.stretch(self.through, wait=True)
                if stretch.through > self.through:
                    self._add(
                        [c for c in stretch.changes if c.version > self.through],
                        stretch.through,
                        stretch.size_bytes,
                    )
                elif loop.time() - told < limits.http.keepalive_seconds:
                    continue
                told = loop.time()
                self._wake()
                await asyncio.sleep(
                    max(
                        limits.events.feed_pause_seconds,
                        self.subscribers * limits.events.feed_pause_seconds_per_subscriber,
                    )
                )
        except RavennaError as error:
            self.end(error)
        finally:
            self.end(Unavailable("the stream of events broke; resume it"))

    def end(self, error: RavennaError) -> None:
        self.failure = self.failure or error
        self._wake()

    async def wait(self) -> None:
        """Until there are changes, or it is time for a keep-alive."""
        await self._news.wait()

    def step(self, cursor: Cursor, patterns: tuple[bytes, ...], wanted: Callable[[bytes], bool]) -> Step:
        step: Step | None = self._steps.get(key := (cursor, patterns))
        if not step:
            step = next_step(
                self._changes, self.through, cursor, wanted, self._limits.events.batch_events_max
            )
            self._steps.put(key, step, step.batch.ByteSize())
        return step

    def _add(self, changes: list[Change], through: int, size_bytes: int) -> None:
        self._changes += changes
        self._stretches.append((through, len(changes), size_bytes))
        self.through, self._size_bytes = through, self._size_bytes + size_bytes
        self._steps = LruCache.of_bytes(_STEPS_BYTES_MAX)
        while len(self._stretches) > 1 and self._size_bytes > self._limits.events.feed_bytes_max:
            self.after, count, size_bytes = self._stretches.popleft()
            self._size_bytes -= size_bytes
            del self._changes[:count]

    def _wake(self) -> None:
        self._news.set()
        self._news.clear()
