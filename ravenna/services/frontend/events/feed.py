"""One repository's newest changes. A subscriber has only a cursor, so a slow one holds nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import RavennaError, Unavailable
from ravenna.limits import Limits
from ravenna.refcas.history import LogHistory, RefChange
from ravenna.services.frontend.events.batches import Cursor, Step, next_step
from ravenna.units import MIB

_STEPS_BYTES_MAX = 8 * MIB


class _Addition(NamedTuple):
    """What one read of the log added to a feed. The oldest changes are dropped in these units."""

    through: int
    change_count: int
    size_bytes: int


class Feed:
    """A bounded window of a repository's newest changes, which `follow` keeps reading from the log."""

    def __init__(self, past: LogHistory, version: int, limits: Limits) -> None:
        self.past = past
        self.subscribers = 0
        # It holds the changes after the first of these versions, and through the second.
        self.after = version
        self.through = version
        self.failure: RavennaError | None = None  # why it has ended, if it has
        self._limits = limits
        self._changes: list[RefChange] = []
        self._additions: deque[_Addition] = deque()
        self._size_bytes = 0
        # By cursor and patterns. Subscribers that keep up all ask for the same step.
        self._steps: LruCache[tuple[Cursor, tuple[bytes, ...]], Step] = LruCache.of_bytes(_STEPS_BYTES_MAX)
        self._news = asyncio.Event()

    async def follow(self) -> None:
        """Read new changes and wake the subscribers, until this is cancelled or the log fails."""
        limits = self._limits
        loop = asyncio.get_running_loop()
        woken_at = loop.time()
        try:
            while True:
                stretch = await self.past.changes_after(self.through, wait=True)
                if stretch.through > self.through:
                    new_changes = [change for change in stretch.changes if change.version > self.through]
                    self._add(new_changes, stretch.through, stretch.size_bytes)
                elif loop.time() - woken_at < limits.http.keepalive_seconds:
                    continue
                woken_at = loop.time()
                self._wake()
                # The more subscribers, the longer the pause, so that each message carries more.
                pause_seconds = self.subscribers * limits.events.feed_pause_seconds_per_subscriber
                await asyncio.sleep(max(limits.events.feed_pause_seconds, pause_seconds))
        except RavennaError as error:
            self.end(error)
        finally:
            self.end(Unavailable("the stream of events broke; resume it"))

    def end(self, error: RavennaError) -> None:
        """End every subscriber's stream with an error. Of several, the first counts."""
        if not self.failure:
            self.failure = error
        self._wake()

    async def wait(self) -> None:
        """Wait until there are new changes, it is time for a keep-alive, or the feed has ended."""
        await self._news.wait()

    def step(self, cursor: Cursor, patterns: tuple[bytes, ...], wanted: Callable[[bytes], bool]) -> Step:
        """Return the next step from a cursor within the feed. `wanted` must be the selector of `patterns`."""
        key = (cursor, patterns)
        step = self._steps.get(key)
        if not step:
            step = next_step(
                self._changes, self.through, cursor, wanted, self._limits.events.batch_events_max
            )
            self._steps.put(key, step, step.batch.ByteSize())
        return step

    def _add(self, changes: list[RefChange], through: int, size_bytes: int) -> None:
        self._changes += changes
        self._additions.append(_Addition(through, len(changes), size_bytes))
        self.through = through
        self._size_bytes += size_bytes
        self._steps.clear()  # Each could now go further.
        while len(self._additions) > 1 and self._size_bytes > self._limits.events.feed_bytes_max:
            oldest = self._additions.popleft()
            self.after = oldest.through
            self._size_bytes -= oldest.size_bytes
            del self._changes[: oldest.change_count]

    def _wake(self) -> None:
        self._news.set()
        self._news.clear()
