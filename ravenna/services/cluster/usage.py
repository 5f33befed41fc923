"""Which tokens and repositories keep this frontend busy."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ravenna.access import Caller
from ravenna.errors import LimitExceeded, Unavailable
from ravenna.limits import Limits
from ravenna.proto import api_pb2 as api

_OTHERS = "(others)", "", "(others)"
_REFUSALS = LimitExceeded, Unavailable
_RATES = ("requests_per_second", "refused_per_second", "bytes_per_second", "in_flight")

_Key = tuple[str, str, str]  # a token's name and id, and a repository
_Name = tuple[str, str]  # a name, and a token's id


@dataclass(slots=True)
class _Tally:
    requests: int = 0
    refused: int = 0
    moved_bytes: int = 0
    seconds: float = 0.0


class _Window:
    def __init__(self, rows_max: int) -> None:
        self.began_seconds = asyncio.get_running_loop().time()
        self.tallies: dict[_Key, _Tally] = {}
        self._rows_max = rows_max

    def tally(self, caller: Caller, repository: str) -> _Tally:
        key = caller.name, caller.id, repository
        tally = self.tallies.get(key)
        if tally:
            return tally
        return self.tallies.setdefault(key if len(self.tallies) < self._rows_max else _OTHERS, _Tally())


class UsageMeter:
    """A request counts when it ends. Until then only its time does."""

    def __init__(self, limits: Limits, under_way: Callable[[], Iterable[tuple[Caller, str, float]]]) -> None:
        """`under_way` gives each open request's caller, repository and start."""
        self._rows_max = limits.fairness.usage_rows_max
        self._under_way = under_way
        self._older = self._newer = _Window(self._rows_max)

    async def turn(self) -> None:
        self._older, self._newer = self._newer, _Window(self._rows_max)

    def record(
        self,
        caller: Caller,
        repository: str,
        began: float,
        now: float,
        moved_bytes: int,
        error: BaseException | None,
    ) -> None:
        tally = self._newer.tally(caller, repository)
        tally.requests += 1
        tally.moved_bytes += moved_bytes
        start = self._older.began_seconds
        tally.seconds += now - (began if began > start else start)
        if error and isinstance(error, _REFUSALS):
            tally.refused += 1

    async def get_own_usage(self, _: object, request: api.GetUsageRequest) -> api.Usage:
        now, start = _Window(self._rows_max), self._older.began_seconds
        for caller, repository, began in self._under_way():
            now.tally(caller, repository).seconds += now.began_seconds - max(began, start)
        tokens, repositories = defaultdict[_Name, list[_Tally]](list), defaultdict[_Name, list[_Tally]](list)
        for window in {self._older, self._newer, now}:
            for (name, id, repository), tally in window.tallies.items():
                tokens[name, id].append(tally)
                if repository:
                    repositories[repository, ""].append(tally)
        seconds = max(now.began_seconds - start, 1)
        return api.Usage(
            tokens=_top(tokens, seconds, request.limit),
            repositories=_top(repositories, seconds, request.limit),
        )


def _top(table: dict[_Name, list[_Tally]], seconds: float, limit: int) -> list[api.Usage.Row]:
    chosen = heapq.nlargest(limit, table.items(), lambda row: sum(tally.seconds for tally in row[1]))
    return [
        api.Usage.Row(
            name=name,
            id=id,
            requests_per_second=sum(tally.requests for tally in tallies) / seconds,
            refused_per_second=sum(tally.refused for tally in tallies) / seconds,
            bytes_per_second=sum(tally.moved_bytes for tally in tallies) / seconds,
            in_flight=sum(tally.seconds for tally in tallies) / seconds,
        )
        for (name, id), tallies in chosen
    ]


def busiest(rows: Iterable[api.Usage.Row], limit: int) -> list[api.Usage.Row]:
    """Adds up the rows that are about the same thing."""
    sums: dict[_Name, api.Usage.Row] = {}
    for row in rows:
        if (total := sums.setdefault((row.name, row.id), row)) is not row:
            for rate in _RATES:
                setattr(total, rate, getattr(total, rate) + getattr(row, rate))
    return heapq.nlargest(limit, sums.values(), lambda row: (row.in_flight, row.requests_per_second))
