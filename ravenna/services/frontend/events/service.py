"""The Events service of the public API."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import Any

from ravenna.access import Caller
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import FailedPrecondition, RavennaError, Unavailable
from ravenna.git import refnames, refpatterns
from ravenna.proto import events_pb2 as api
from ravenna.proto.api_pb2 import Repository
from ravenna.proto.internal_pb2 import FindHiddenRequest, Hidden
from ravenna.proto.pages import Page, bad_token
from ravenna.proto.spelling import from_text
from ravenna.refcas.history import Change, ChangeRange, LogHistory, check_version, expired
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime, in_batches
from ravenna.services.frontend.events import redaction
from ravenna.services.frontend.events.batches import Cursor, Step, event_of, next_step
from ravenna.services.frontend.events.feed import Feed

_CHANGE_BYTES = 256  # in memory, beside its record


class EventsService:
    def __init__(
        self,
        look: Callable[[Caller, str], Awaitable[Repository]],
        find_hidden: Callable[[Caller, FindHiddenRequest], Awaitable[Hidden]],
        refcas: RefCas,
        runtime: Runtime,
    ) -> None:
        """`look` raises unless the caller may read the repository."""
        limits = self._limits = runtime.limits
        self._look = look
        self._find_hidden = find_hidden
        self._refcas = refcas
        self._runtime = runtime
        self._feeds: dict[str, tuple[Feed, asyncio.Task[None]]] = {}
        self._backlog: LruCache[Any, Any] = LruCache.of_bytes(limits.events.backlog_bytes_max)
        self._past_reads = FairSemaphore(
            limits.api.past_reads_max, limits.node.slot_wait_seconds, "reads of the past"
        )
        self._stopping: RavennaError | None = None

    def stop(self) -> None:
        """These streams never end by themselves."""
        self._stopping = Unavailable("the server is stopping; resume from the last version")
        for feed, _ in self._feeds.values():
            feed.end(self._stopping)

    async def watch(self, caller: Caller, request: api.WatchRequest) -> AsyncGenerator[api.EventBatch, None]:
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        found = await self._open(caller, request.name, request.repository_id)
        if found.outsider:
            patterns = refnames.published(patterns)
        cursor = Cursor(request.from_version if request.HasField("from_version") else found.version)
        check_version(cursor.version, found.oldest_watch_version, found.horizon_version, found.version)
        wanted, read_from, sent_at = refnames.selector(patterns), cursor.version, 0.0
        loop = asyncio.get_running_loop()
        with self._subscription(found) as feed:
            yield api.EventBatch(
                version=cursor.version, repository_id=found.id, name_reused=found.name_reused
            )
            while not feed.failure:
                if cursor.version >= feed.through:
                    await feed.wait()
                if cursor.version < feed.after:
                    read_from, stretch = await self._old_stretch(found.id, feed, read_from, cursor.version)
                    step = next_step(
                        stretch.changes, stretch.through, cursor, wanted, self._limits.events.batch_events_max
                    )
                    del stretch  # A slow subscriber is not to keep it in memory.
                elif cursor.version < feed.through:
                    step = feed.step(cursor, patterns, wanted)
                else:
                    step = Step(api.EventBatch(version=cursor.version), cursor, False)
                batch, cursor, check_access = step
                if found.outsider:
                    batch = await self._for_outsider(caller, found, batch)
                if batch.events or loop.time() - sent_at >= self._limits.http.keepalive_seconds:
                    sent_at = loop.time()
                    batch.repository_id = found.id
                    batch.name_reused = found.name_reused
                    yield batch
                if cursor.version < feed.through:
                    await asyncio.sleep(0)
                if check_access:
                    await self._open(caller, request.name, found.id)
            raise type(feed.failure)(str(feed.failure))

    async def history(self, caller: Caller, request: api.HistoryRequest) -> api.HistoryPage:
        wanted = refnames.selector(
            refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        )
        page, found = Page(request, self._limits), await self._open(caller, request.name)
        if not page.is_first and (
            page.start.oids != [found.id.encode()] or page.start.through > found.version
        ):
            raise bad_token()
        if not page.is_first and page.start.through <= found.horizon_version:
            raise expired(page.start.through)
        reply = api.HistoryPage(version=page.start.version or found.version)
        through = first = found.version if page.is_first else page.start.through
        last_ref = page.start.after  # Of that version's events, those up to this one have been given.
        skipping = bool(last_ref)
        lots = LogHistory(found.id, self._refcas, self._runtime.threads).backwards(
            through, found.horizon_version, wanted
        )
        async with self._past_reads.hold(), aclosing(lots):
            async for rest, changes in lots:
                unsent = []
                for change in changes:
                    if skipping and change.version == first:
                        skipping = change.ref != page.start.after
                    else:
                        unsent.append(change)
                # Events are redacted before they are paged, since a page token names the last one's ref.
                async with aclosing(self._shown(caller, found, unsent)) as events:
                    async for event in events:
                        if not page.admits(event):
                            break
                        reply.events.append(event)
                        through = event.version
                        last_ref = from_text(event.ref)
                if page.overflowed:
                    break
                if rest > found.horizon_version and first - rest >= self._limits.events.history_versions_max:
                    page.overflowed, through, last_ref = True, rest, b""
                    break
        reply.next_page_token = page.next_token(
            version=reply.version, oids=[found.id.encode()], through=through, after=last_ref
        )
        return reply

    async def _shown(
        self, caller: Caller, found: Repository, changes: Sequence[Change]
    ) -> AsyncGenerator[api.Event, None]:
        for some in in_batches(changes, self._limits.events.batch_events_max):
            events: Iterable[api.Event] = map(event_of, some)
            if found.outsider:
                events = await self._redacted(caller, found, list(events))
            for event in events:
                yield event

    async def _for_outsider(self, caller: Caller, found: Repository, batch: api.EventBatch) -> api.EventBatch:
        """Only events from before the watch began are redacted. The rest name what it could have listed."""
        past = [event for event in batch.events if event.version <= found.version]
        if not past:
            return batch
        events = [*await self._redacted(caller, found, past), *batch.events[len(past) :]]
        return api.EventBatch(events=events, version=batch.version)

    async def _redacted(self, caller: Caller, found: Repository, events: list[api.Event]) -> list[api.Event]:
        exact = caller.tolerating(0) if caller.staleness_seconds else caller
        hidden = await self._find_hidden(exact, redaction.question_about(events, found))
        return redaction.redacted(events, hidden)

    async def _open(self, caller: Caller, name: str, repository_id: str = "") -> Repository:
        FLOW.set(Flow((name, False), caller.key))
        found = await self._look(caller.tolerating(0) if caller.staleness_seconds else caller, name)
        if repository_id not in ("", found.id):
            raise FailedPrecondition(f"the name {name} has passed to another repository")
        return found

    @contextmanager
    def _subscription(self, found: Repository) -> Iterator[Feed]:
        if self._stopping:
            raise Unavailable(str(self._stopping))
        if found.id not in self._feeds or self._feeds[found.id][0].failure:
            new = Feed(LogHistory(found.id, self._refcas, self._runtime.threads), found.version, self._limits)
            self._feeds[found.id] = new, self._runtime.tasks.share(new.follow())
        feed, following = entry = self._feeds[found.id]
        feed.subscribers += 1
        self._runtime.metrics.subscribers.inc()
        try:
            yield feed
        finally:
            feed.subscribers -= 1
            self._runtime.metrics.subscribers.dec()
            if not feed.subscribers:
                following.cancel()
                if self._feeds.get(found.id) is entry:
                    del self._feeds[found.id]

    async def _old_stretch(
        self, repository_id: str, feed: Feed, read_from: int, version: int
    ) -> tuple[int, ChangeRange]:
        """One that goes on after `version`, and the version that it is kept under. After a restart, many
        subscribers want the same."""

        def kept() -> tuple[int, ChangeRange] | None:
            for start in read_from, version:
                stretch: ChangeRange | None = self._backlog.get((repository_id, start))
                if stretch and stretch.after <= version < stretch.through:
                    return start, stretch
            return None

        if found := kept():
            return found
        async with self._past_reads.hold():
            if found := kept():
                return found
            stretch = await feed.past.stretch(version)
        size_bytes = stretch.size_bytes + _CHANGE_BYTES * len(stretch.changes)
        self._backlog.put((repository_id, version), stretch, min(size_bytes, self._backlog.item_weight_max))
        return version, stretch
