"""Narrow a repository's branches and queued changes down to those whose pending work meets ours."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import LimitExceeded, Unavailable
from ravenna.git.entries import TooLarge
from ravenna.limits import Limits
from ravenna.packs.read.reader import ObjectMissing
from ravenna.replica.api.overlaps.footprint import NOTHING, Footprint
from ravenna.replica.api.overlaps.pending import Change, PendingWork, Unrelated, Work, WorkFinder
from ravenna.replica.api.overlaps.renames import RenameLog
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lander import LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.state.repository import Repository

_COMPARISON_WEIGHT_BYTES = 256  # the work of comparing two footprints, as the reader's meter counts it
_PATH_WEIGHT_BYTES = 8  # and more for each path


class Other(NamedTuple):
    """A branch or a queued change, which may overlap ours."""

    position: bytes  # in the order of the answer; a page token holds one
    change: Change
    ref: bytes = b""
    entry_id: int = 0
    place: int = 0
    actor: str = ""


class Summary(NamedTuple):
    """What is cached of a change. It holds for as long as the base only gains commits."""

    footprint: Footprint = NOTHING
    start_time: int = 0
    is_too_large: bool = False


# By the `BaseIndex.era` in which each was made.
SummaryCache = LruCache[tuple[object, Change], Summary]


class _SteadyMainline(Mainline):
    """A mainline that starts afresh only when the tip moves. A full one would for each branch of a call."""

    async def move_to(self, tip: bytes, objects: ObjectGraph) -> None:
        if tip != self.tip:
            await super().move_to(tip, objects)


class BaseIndex:
    """What is known of one base's history, between calls. Use it only inside `hold`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = asyncio.Lock()
        self._tip = b""
        self._start_era()

    def _start_era(self) -> None:
        self.era = object()  # stands for a span of time in which the base has lost no commit
        self.mainline = _SteadyMainline(self._limits)
        self.renames = RenameLog(self._limits.overlaps)

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """Have the index alone. Calls that come together thus read each branch once between them."""
        try:
            async with asyncio.timeout(self._limits.node.slot_wait_seconds):
                await self._lock.acquire()
        except TimeoutError:
            raise Unavailable("the server is busy comparing this repository's branches; try again") from None
        try:
            yield
        except BaseException:
            self.mainline.reset()  # It may have been stopped halfway through an update.
            raise
        finally:
            self._lock.release()

    async def move_to(self, tip: bytes, objects: ObjectGraph) -> None:
        """Follow the base. If it was forced, work that had landed may be pending again, so all is dropped."""
        if tip == self._tip:
            return
        has_only_gained = False
        with suppress(TooLarge):
            await self.mainline.move_to(tip, objects)
            has_only_gained = bool(self._tip) and await self.mainline.has_ancestor(self._tip, objects)
        if not has_only_gained:
            self._start_era()
        self._tip = tip


@dataclass
class Candidates:
    """What a scan has found."""

    others: list[Other] = field(default_factory=list)  # those that may overlap, in order
    skipped: list[Other] = field(default_factory=list)
    unread_count: int = 0


class Search:
    """One call's search, on `tip`. Except for `new_job`, use it while holding the index, moved to there."""

    def __init__(
        self,
        *,
        repository: Repository,
        tip: bytes,
        index: BaseIndex,
        summaries: SummaryCache,
        objects: ObjectGraph,
        resources: LandingResources,
    ) -> None:
        self._repository = repository
        self._tip = tip
        self._index = index
        self._summaries = summaries
        self._objects = objects
        self._resources = resources
        self._limits = resources.runtime.limits

    async def new_job(self) -> GitRunner:
        """Start on another change, with new budgets, so that a huge one costs no other its answer."""
        await asyncio.sleep(0)  # A new reader counts the turn of the event loop from its start.
        self._objects.reader = self._objects.new_reader(READ_BUDGET)
        resources = self._resources
        return GitRunner(self._objects, self._repository, resources.cache, resources.git, resources.runtime)

    async def pending(self, change: Change) -> PendingWork:
        """Work out what a change has yet to land. Raises `Unrelated`, `LimitExceeded` and `TooLarge`."""
        finder = await self._new_finder()
        work = await finder.by_content(await finder.by_history(change))
        if not work.steps:
            self._remember(change, Summary())
            return PendingWork(work)
        return await finder.at_tip(work)

    async def pending_if_readable(self, change: Change) -> PendingWork | None:
        """Like `pending`, but None if the change is too large, or has been deleted and collected."""
        try:
            return await self.pending(change)
        except Unrelated:
            return PendingWork(Work(change.head))
        except (LimitExceeded, TooLarge, ObjectMissing):
            self._index.mainline.reset()
            return None

    async def scan(self, ours: PendingWork, others: Sequence[Other]) -> Candidates:
        """Pick out those whose footprints meet ours, under any name that the base has had for our files."""
        summaries = await self._summaries_of(others)
        start_times = [summary.start_time for summary in summaries if summary and summary.footprint.paths]
        git = await self.new_job()
        renames = self._index.renames
        await renames.cover(self._tip, min(start_times, default=ours.work.start_time), self._objects)
        earlier_names = await renames.earlier_names(ours.footprint.paths, self._objects, git)
        wanted = ours.footprint._replace(paths=ours.footprint.paths | earlier_names)

        found = Candidates()
        meter = self._objects.reader.meter
        for other, summary in zip(others, summaries, strict=True):
            if summary is None:
                found.unread_count += 1
                continue
            if summary.is_too_large:
                found.skipped.append(other)
            elif summary.footprint.meets(wanted):
                found.others.append(other)
            if meter.ends_turn(_COMPARISON_WEIGHT_BYTES + _PATH_WEIGHT_BYTES * len(summary.footprint.paths)):
                await meter.next_turn()
        return found

    async def _summaries_of(self, others: Sequence[Other]) -> list[Summary | None]:
        """Return the summary of each, or None for one that there was no time to read."""
        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + self._limits.overlaps.scan_seconds
        meter = self._objects.reader.meter
        # All that are cached are taken first, since those that are read may push them out.
        summaries = []
        for other in others:
            summaries.append(self._summaries.get((self._index.era, other.change)))
            if meter.ends_turn(_COMPARISON_WEIGHT_BYTES):
                await meter.next_turn()
        for number in [number for number, summary in enumerate(summaries) if summary is None]:
            summaries[number] = await self._summarize(others[number].change)
            if loop.time() > deadline_seconds:
                break
        return summaries

    async def _summarize(self, change: Change) -> Summary:
        finder = await self._new_finder()
        try:
            work = await finder.by_history(change)
            summary = Summary(work.footprint, work.start_time)
        except Unrelated:
            summary = Summary()
        except (LimitExceeded, TooLarge):
            self._index.mainline.reset()
            summary = Summary(is_too_large=True)
        except ObjectMissing:  # Its branch has been deleted and collected since the call began.
            self._index.mainline.reset()
            return Summary()
        self._remember(change, summary)
        return summary

    async def _new_finder(self) -> WorkFinder:
        git = await self.new_job()
        index = self._index
        return WorkFinder(self._tip, index.mainline, index.renames, self._objects, git, self._limits)

    def _remember(self, change: Change, summary: Summary) -> None:
        self._summaries.replace((self._index.era, change), summary, summary.footprint.memory_bytes)
