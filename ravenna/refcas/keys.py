"""Read many of the catalog's keys with few calls."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from ravenna.concurrency.batcher import Batcher
from ravenna.errors import RavennaError
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX
from ravenna.runtime import Runtime, set_result_if_pending

_PAGE_ROWS = 1000
_READS_AT_ONCE = 4


async def pages(catalog: Catalog, prefix: str) -> AsyncIterator[list[tuple[str, bytes]]]:
    """Yield all keys that have a prefix, with their values, a page at a time."""
    after = ""
    while rows := await catalog.scan_keys(prefix, after, _PAGE_ROWS):
        yield rows
        after = rows[-1][0]


class KeyReader:
    """Reads single keys in batches: all that is asked for during one read goes out as the next.

    Its queue has no bound of its own, since the requests in flight bound it.
    """

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._waiting: dict[str, list[asyncio.Future[bytes | Exception | None]]] = {}  # by key, oldest first
        self._batcher = Batcher(self._waiting.__len__, self._read_batch, runtime.tasks)

    async def get(self, key: str) -> bytes | None:
        """Return a key's value at some moment after this call began, or None if it was absent."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append(future)
        batches_waiting = math.ceil(len(self._waiting) / KEYS_MAX)
        self._batcher.wake(loops=min(batches_waiting, _READS_AT_ONCE))
        result: bytes | Exception | None = await future
        if isinstance(result, Exception):
            raise result
        return result

    async def _read_batch(self) -> None:
        keys = list(islice(self._waiting, KEYS_MAX))
        # They leave the queue before the read, so a later caller never gets a value from before its call.
        futures_by_key = [self._waiting.pop(key) for key in keys]
        results: Sequence[bytes | Exception | None]
        try:
            results = await self._catalog.get_keys(keys)
        except Exception as error:
            # Fail the queue too, so an outage costs each caller one wait.
            if isinstance(error, RavennaError):
                futures_by_key += self._waiting.values()
                self._waiting.clear()
            results = [error] * len(futures_by_key)
        for futures, result in zip(futures_by_key, results, strict=True):
            for future in futures:
                set_result_if_pending(future, result)
