"""Answer a query from the history index, and from the log for the versions that the index lacks."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from itertools import islice

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.history import Found, LogHistory, Query, RefChange
from ravenna.refcas.history_index import plan, runs
from ravenna.refcas.history_index.runs import Run
from ravenna.refcas.history_index.store import IndexStore
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_BATCH_CHANGES = 512
_RUN_COST_VERSIONS = 128  # what reading one run counts as, in a search's budget


class IndexedHistory(LogHistory):
    """A `LogHistory` whose searches use the index. They find what a scan would, whatever state that is in."""

    def __init__(self, repository_id: str, refcas: RefCas, blobs: BlobStore, runtime: Runtime) -> None:
        super().__init__(repository_id, refcas, runtime.threads)
        self._store = IndexStore(repository_id, blobs, runtime.threads)
        self._indexed_versions_min = runtime.limits.events.indexed_versions_min

    async def search(self, query: Query, through: int, floor: int) -> AsyncGenerator[Found, None]:
        """Like `LogHistory.search`."""
        useful = []
        if query.is_narrow and through - floor >= self._indexed_versions_min:
            useful = plan.useful_runs(await self._store.runs(), floor)
        for source in self._sources(query, useful, through, floor):
            async with aclosing(source) as stretches:
                async for found in stretches:
                    yield found

    def _sources(
        self, query: Query, useful: list[Run], through: int, floor: int
    ) -> Iterator[AsyncGenerator[Found, None]]:
        """Cover the range, newest first, with searches of runs and scans of what lies between them."""
        for run in reversed(useful):
            if run.after >= through:
                continue
            yield super().search(query, through, run.through)
            after = max(run.after, floor)
            yield self._search_run(query, run, min(through, run.through), after)
            through = after
        yield super().search(query, through, floor)

    async def _search_run(
        self, query: Query, run: Run, through: int, after: int
    ) -> AsyncGenerator[Found, None]:
        """Search a range that one run covers."""
        groups: list[pb.IndexGroup] = []
        try:
            directory = await self._store.directory(run)
            ranges = _ranges_in_time(query, directory, after, through)
            numbers = runs.groups_for(query, directory)
            if ranges and numbers is not None:
                groups = await self._store.groups(run, directory, numbers)
                ranges = []
        except BlobMissing:  # It has just been merged or swept.
            ranges = [(after, through)]
        except DataLoss as damage:
            await self._discard(run, damage)
            ranges = [(after, through)]

        for range_after, range_through in reversed(ranges):
            async with aclosing(super().search(query, range_through, range_after)) as stretches:
                async for found in stretches:
                    yield found
        changes = filter(query.selects, runs.newest_first(groups, after, through))
        while groups and (batch := await self._threads.run(_next_batch, changes)):
            yield Found(batch, unread_version=batch[-1].version, cost_versions=0)
        yield Found([], unread_version=after, cost_versions=_RUN_COST_VERSIONS)

    async def _discard(self, run: Run, damage: DataLoss) -> None:
        """Delete a damaged run, and ask a compactor to come and build it again."""
        log.warning("the history index is damaged", extra={"repository_id": self._id, "cause": str(damage)})
        with suppress(RavennaError):  # This node may not be allowed to write.
            await self._store.delete(run)
            await self._refcas.schedule(self._id, 0, done=())


def _next_batch(changes: Iterator[RefChange]) -> list[RefChange]:
    return list(islice(changes, _BATCH_CHANGES))


def _ranges_in_time(
    query: Query, directory: pb.IndexDirectory, after: int, through: int
) -> list[tuple[int, int]]:
    """Return the parts (after, through) of a range that may have records from the query's period."""
    ranges: list[tuple[int, int]] = []
    for span in directory.spans:
        start = max(span.after, after)
        end = min(span.through, through)
        if start >= end or span.latest_ms < query.since_ms or span.earliest_ms > query.until_ms:
            continue
        if ranges and ranges[-1][1] == start:
            start, _ = ranges.pop()
        ranges.append((start, end))
    return ranges
