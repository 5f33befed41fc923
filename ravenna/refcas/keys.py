"""Read many of the catalog's keys with few calls."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from ravenna.errors import RavennaError
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX
from ravenna.runtime import Runtime, settle

_PAGE_ROWS = 1000
_READS_MAX = 4


async def pages(catalog: Catalog, prefix: str) -> AsyncIterator[list[tuple[str, bytes]]]:
    after = ""
    while rows := await catalog.scan_keys(prefix, after, _PAGE_ROWS):
        yield rows
        after = rows[-1][0]


class KeyReader:
    """All that is asked for during a read goes out as the next. The requests in flight bound its queue."""

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._runtime = runtime
        self._asked: dict[str, list[asyncio.Future[bytes | Exception | None]]] = {}
        self._readers = 0

    async def get(self, key: str) -> bytes | None:
        """The value at a moment after this call began."""
        answer = asyncio.get_running_loop().create_future()
        self._asked.setdefault(key, []).append(answer)
        if len(self._asked) > self._readers * KEYS_MAX and self._readers < _READS_MAX:
            self._readers += 1
            self._runtime.tasks.share(self._read())
        value: bytes | Exception | None = await answer
        if isinstance(value, Exception):
            raise value
        return value

    async def _read(self) -> None:
        try:
            while keys := list(islice(self._asked, KEYS_MAX)):
                waiting = [self._asked.pop(key) for key in keys]
                values: Sequence[bytes | Exception | None]
                try:
                    values = await self._catalog.get_keys(keys)
                except Exception as error:
                    if isinstance(error, RavennaError):  # An outage costs each caller one wait.
                        waiting += self._asked.values()
                        self._asked.clear()
                    values = [error] * len(waiting)
                for answers, value in zip(waiting, values, strict=True):
                    for answer in answers:
                        settle(answer, value)
        finally:
            self._readers -= 1
