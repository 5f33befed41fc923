"""Which tokens and repositories keep this frontend busy."""

import asyncio
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ravenna.access import Caller
from ravenna.errors import LimitExceeded, Unavailable
from ravenna.limits import Limits
from ravenna.proto import api_pb2 as api

_OTHERS = "(others)", ""
_RATES = ("requests_per_second", "refused_per_second", "bytes_per_second", "in_flight")

_Key = tuple[str, str]  # a name, and a token's id


@dataclass(slots=True)
class _Tally:
    requests: int = 0
    refused: int = 0
    moved_bytes: int = 0
    seconds: float = 0.0


class _Window:
    def __init__(self, rows_max: int) -> None:
        self._rows_max = rows_max
        self.began_seconds = asyncio.get_running_loop().time()
        self.tokens: dict[_Key, _Tally] = {}
        self.repositories: dict[_Key, _Tally] = {}

    def tallies(self, caller: Caller, repository: str) -> Iterator[_Tally]:
        for table, key in (self.tokens, (caller.name, caller.id)), (self.repositories, (repository, "")):
            if key[0]:
                yield table.get(key) or table.setdefault(
                    key if len(table) < self._rows_max else _OTHERS, _Tally()
                )


class UsageMeter:
    """A request counts when it ends. Until then only its time does."""

    def __init__(self, limits: Limits, under_way: Callable[[], Iterable[tuple[Caller, str, float]]]) -> None:
        """`under_way` gives each open request's caller, repository and start."""
        self._rows_max = limits.usage_rows_max
        self._under_way = under_way
        self._older = self._newer = _Window(self._rows_max)

    async def turn(self) -> None:
        self._older, self._newer = self._newer, _Window(self._rows_max)

    def record(
        self, caller: Caller, repository: str, seconds: float, moved_bytes: int, error: BaseException | None
    ) -> None:
        refused = isinstance(error, LimitExceeded | Unavailable)
        seconds = min(seconds, self._span_seconds())
        for tally in self._newer.tallies(caller, repository):
            tally.requests += 1
            tally.refused += refused
            tally.moved_bytes += moved_bytes
            tally.seconds += seconds

    async def get_own_usage(self, _: object, request: api.GetUsageRequest) -> api.Usage:
        now, seconds = _Window(self._rows_max), self._span_seconds()
        for caller, repository, began in self._under_way():
            for tally in now.tallies(caller, repository):
                tally.seconds += min(now.began_seconds - began, seconds)
        windows = {self._older, self._newer, now}
        return api.Usage(
            tokens=_top([window.tokens for window in windows], seconds, request.limit),
            repositories=_top([window.repositories for window in windows], seconds, request.limit),
        )

    def _span_seconds(self) -> float:
        return max(asyncio.get_running_loop().time() - self._older.began_seconds, 1)


def _top(tables: list[dict[_Key, _Tally]], seconds: float, limit: int) -> list[api.Usage.Row]:
    keys = {
        key for table in tables for key, _ in heapq.nlargest(limit, table.items(), lambda r: r[1].seconds)
    }
    rows = (
        api.Usage.Row(
            name=key[0],
            id=key[1],
            requests_per_second=tally.requests / seconds,
            refused_per_second=tally.refused / seconds,
            bytes_per_second=tally.moved_bytes / seconds,
            in_flight=tally.seconds / seconds,
        )
        for table in tables
        for key in keys
        if (tally := table.get(key))
    )
    return busiest(rows, limit)


def busiest(rows: Iterable[api.Usage.Row], limit: int) -> list[api.Usage.Row]:
    """Adds up the rows that are about the same thing."""
    sums: dict[_Key, api.Usage.Row] = {}
    for row in rows:
        if (total := sums.setdefault((row.name, row.id), row)) is not row:
            for rate in _RATES:
                setattr(total, rate, getattr(total, rate) + getattr(row, rate))
    return heapq.nlargest(limit, sums.values(), lambda row: (row.in_flight, row.requests_per_second))
