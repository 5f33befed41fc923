"""Measure which tokens and repositories keep this frontend busy, for the Cluster service's GetUsage."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ravenna.access import Caller
from ravenna.errors import LimitExceeded, Unavailable
from ravenna.limits import Limits
from ravenna.proto import api_pb2 as api

_OTHERS = ("(others)", "", "(others)")  # the row for all that comes once a window is full
_REFUSALS = (LimitExceeded, Unavailable)  # the errors that show a lack of capacity or of quota
_RATES = ("requests_per_second", "refused_per_second", "bytes_per_second", "in_flight")

_Key = tuple[str, str, str]  # a token's name and id, and a repository
_Name = tuple[str, str]  # a token's name and id, or a repository's name and ""


@dataclass(slots=True)
class _Tally:
    """What one token has done in one repository."""

    requests: int = 0
    refused: int = 0
    moved_bytes: int = 0
    seconds: float = 0.0  # the sum of the requests' durations


class _Window:
    """The tallies since one moment, in a bounded number of rows."""

    def __init__(self, rows_max: int) -> None:
        self.began_seconds = asyncio.get_running_loop().time()
        self.tallies: dict[_Key, _Tally] = {}
        self._rows_max = rows_max

    def tally(self, caller: Caller, repository: str) -> _Tally:
        key = caller.name, caller.id, repository
        tally = self.tallies.get(key)
        if tally:
            return tally
        if len(self.tallies) >= self._rows_max:
            key = _OTHERS
        return self.tallies.setdefault(key, _Tally())


class UsageMeter:
    """Tallies requests over the last two windows of time.

    A request counts when it ends. Until then only its time does.
    """

    def __init__(self, limits: Limits, under_way: Callable[[], Iterable[tuple[Caller, str, float]]]) -> None:
        """`under_way` gives each open request's caller, repository and start."""
        self._rows_max = limits.fairness.usage_rows_max
        self._under_way = under_way
        self._newer = _Window(self._rows_max)
        self._older = self._newer  # until the first `start_window`

    async def start_window(self) -> None:
        """Start a new window, and drop the older of the two. Call it periodically."""
        self._older = self._newer
        self._newer = _Window(self._rows_max)

    def record(
        self,
        caller: Caller,
        repository: str,
        began: float,
        now: float,
        moved_bytes: int,
        error: BaseException | None,
    ) -> None:
        """Count a request that has ended. The times are by the loop's clock."""
        tally = self._newer.tally(caller, repository)
        tally.requests += 1
        tally.moved_bytes += moved_bytes
        start = self._older.began_seconds
        # Only its time within the windows counts. This is `max`, without the cost of a call.
        tally.seconds += now - (began if began > start else start)
        if error and isinstance(error, _REFUSALS):
            tally.refused += 1

    async def get_own_usage(self, _: object, request: api.GetUsageRequest) -> api.Usage:
        """Return this process's busiest tokens and repositories. Other frontends call it over a link."""
        start = self._older.began_seconds
        still_open = _Window(self._rows_max)
        now = still_open.began_seconds
        for caller, repository, began in self._under_way():
            still_open.tally(caller, repository).seconds += now - max(began, start)

        tokens: defaultdict[_Name, list[_Tally]] = defaultdict(list)
        repositories: defaultdict[_Name, list[_Tally]] = defaultdict(list)
        for window in {self._older, self._newer, still_open}:  # A set, since the first two may be one.
            for (token_name, token_id, repository), tally in window.tallies.items():
                tokens[token_name, token_id].append(tally)
                if repository:
                    repositories[repository, ""].append(tally)
        seconds = max(now - start, 1)
        return api.Usage(
            tokens=_top(tokens, seconds, request.limit),
            repositories=_top(repositories, seconds, request.limit),
        )


def _top(table: dict[_Name, list[_Tally]], seconds: float, limit: int) -> list[api.Usage.Row]:
    """Return the rows that took the most time, as rates over a period of `seconds`."""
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
    """Merge the rows of several frontends, and return the busiest. It adds into the rows given."""
    sums: dict[_Name, api.Usage.Row] = {}
    for row in rows:
        total = sums.setdefault((row.name, row.id), row)
        if total is not row:
            for rate in _RATES:
                setattr(total, rate, getattr(total, rate) + getattr(row, rate))
    return heapq.nlargest(limit, sums.values(), lambda row: (row.in_flight, row.requests_per_second))
