"""Keep what git lists beyond a page, so that the next pages need not run it again.

Git cannot resume a diff, a log, a search or a blame. So a page token says only how many items to skip, which
works on any replica at any time, but would make each page cost as much as all before it.

A first page stops git once it is full, since most callers want no more. A later page lets git go on, for a
few times as long as it took to get there, and keeps those items, compressed. So the runs grow geometrically,
and together cost little more than the last.
"""

import asyncio
import zlib
from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import aclosing
from dataclasses import dataclass, field

from msgspec import msgpack

from ravenna.concurrency.lru import LruCache
from ravenna.errors import RavennaError
from ravenna.packs.store.rot import CacheDamaged
from ravenna.packs.views.view import keeping_partial_result
from ravenna.proto.pages import Page
from ravenna.runtime import Runtime
from ravenna.units import KIB

# Yields the encoded items of a result, less so many at its start.
ListItems = Callable[[int], AsyncGenerator[bytes, None]]

_TIME_FACTOR = 8
_BLOCK_BYTES = 128 * KIB  # of items, which are compressed together
_RESULTS_MIN = 4  # that fit the cache together


@dataclass
class _Window:
    """The items of one result from some position up to `end`."""

    end: int
    is_last: bool = False  # whether the result ends there too
    size_bytes: int = 0
    block_starts: list[int] = field(default_factory=list)  # the position of each block's first item
    blocks: list[bytes] = field(default_factory=list)

    def has(self, position: int) -> bool:
        return bool(self.blocks) and self.block_starts[0] <= position < self.end


class ReadAhead:
    """A replica's cache of the items that follow the pages which it has lately given."""

    def __init__(self, runtime: Runtime) -> None:
        self._threads = runtime.threads
        self._limits = runtime.limits.api
        self._windows = self._new_cache()

    def clear(self) -> None:
        """Forget everything, also what the requests that are running now would keep."""
        self._windows.clear()
        self._windows = self._new_cache()

    async def items(self, key: Hashable, page: Page, list_items: ListItems) -> AsyncGenerator[bytes, None]:
        """Yield a result's items from the start of a page on, for as long as the caller takes them.

        `key` must hold all that the result depends on.
        """
        if page.is_first:
            async with aclosing(list_items(0)) as items:
                async for item in items:
                    yield item
            return

        windows = self._windows
        window = windows.get(key)
        position = page.start.skip
        while not (window and window.is_last and position >= window.end):
            if not (window and window.has(position)):
                # One more than the page holds shows whether another page follows.
                window = await self._read(list_items, position, position + page.items_left + 1)
                if not window.blocks:  # The token may point anywhere past the end.
                    return
                windows.replace(key, window, window.size_bytes)
            index = bisect_right(window.block_starts, position) - 1
            block = await self._threads.run(_decompress, window.blocks[index])
            for item in block[position - window.block_starts[index] :]:
                position += 1
                yield item

    async def _read(self, list_items: ListItems, start: int, needed_end: int) -> _Window:
        """List the items that a page needs, from `start` on, and then more while time and room last."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        window = _Window(end=start)
        block: list[bytes] = []
        block_bytes = 0
        taken_bytes = 0

        def is_page_covered() -> bool:
            return window.end + len(block) >= needed_end or taken_bytes > self._limits.api_response_bytes_max

        def is_window_full() -> bool:
            return window.size_bytes >= self._windows.item_weight_max

        async def take_until(items: AsyncGenerator[bytes, None], is_enough: Callable[[], bool]) -> None:
            nonlocal block, block_bytes, taken_bytes
            while not is_enough():
                item = await anext(items, None)
                if item is None:
                    window.is_last = True
                    return
                block.append(item)
                block_bytes += len(item)
                taken_bytes += len(item)
                if block_bytes >= _BLOCK_BYTES:
                    await self._add_block(window, block)
                    block, block_bytes = [], 0

        async with aclosing(list_items(start)) as items:
            await take_until(items, is_page_covered)
            seconds = max(self._limits.read_ahead_seconds, _TIME_FACTOR * (loop.time() - started))
            try:
                with keeping_partial_result():
                    async with asyncio.timeout(seconds):
                        await take_until(items, is_window_full)
            except CacheDamaged:  # Any of the items may be wrong.
                raise
            except (TimeoutError, RavennaError):
                pass  # A failure further on is for the page that gets there to report.
        if block:
            await self._add_block(window, block)
        return window

    async def _add_block(self, window: _Window, items: list[bytes]) -> None:
        compressed = await self._threads.run(_compress, items)
        window.block_starts.append(window.end)
        window.blocks.append(compressed)
        window.end += len(items)
        window.size_bytes += len(compressed)

    def _new_cache(self) -> LruCache[Hashable, _Window]:
        return LruCache.of_bytes(self._limits.read_ahead_bytes_max, _RESULTS_MIN)


def _compress(items: list[bytes]) -> bytes:
    return zlib.compress(msgpack.encode(items), zlib.Z_BEST_SPEED)


def _decompress(block: bytes) -> list[bytes]:
    return msgpack.decode(zlib.decompress(block), type=list[bytes])
