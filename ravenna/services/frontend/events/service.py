"""The Events service of the public API: Watch streams changes of refs, and History pages back through them.

All subscribers of a repository share one `Feed` of its newest changes. One that starts further back, or falls
behind, reads the log itself until it has caught up with the feed.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import NamedTuple

from ravenna.access import Caller, rights
from ravenna.blob import BlobStore
from ravenna.concurrency.flow import FLOW, READS, Flow
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import FailedPrecondition, PermissionDenied, RavennaError, Unavailable
from ravenna.git import refnames, refpatterns
from ravenna.proto import events_pb2 as api
from ravenna.proto.api_pb2 import Repository
from ravenna.proto.internal_pb2 import FindHiddenRequest, Hidden
from ravenna.proto.pages import Page, bad_token
from ravenna.proto.spelling import from_text
from ravenna.refcas.event_text import event_of
from ravenna.refcas.history import (
    ACTION,
    STATUS,
    ChangeRange,
    LogHistory,
    RefChange,
    check_version,
    past_retention_error,
)
from ravenna.refcas.history_index.search import IndexedHistory
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime, in_batches
from ravenna.services.frontend.events import filters, redaction
from ravenna.services.frontend.events.batches import Cursor, Step, next_step
from ravenna.services.frontend.events.feed import Feed

_CHANGE_BYTES = 256  # in memory, beside its record


class _RunningFeed(NamedTuple):
    """A feed, and the task that runs its `follow`."""

    feed: Feed
    task: asyncio.Task[None]


class EventsService:
    """Serves the Events methods on a frontend, from Ref-CAS's log."""

    def __init__(
        self,
        get_repository: Callable[[Caller, str], Awaitable[Repository]],
        find_hidden: Callable[[Caller, FindHiddenRequest], Awaitable[Hidden]],
        refcas: RefCas,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        """`look` raises unless the caller may read the repository."""
        limits = runtime.limits
        self._limits = limits
        self._get_repository = get_repository
        self._find_hidden = find_hidden
        self._refcas = refcas
        self._blobs = blobs
        self._runtime = runtime
        self._feeds: dict[str, _RunningFeed] = {}  # by repository id
        # Changes that are older than the feeds, by repository id and the version that they were read after.
        self._backlog: LruCache[tuple[str, int], ChangeRange] = LruCache.of_bytes(
            limits.events.backlog_bytes_max
        )
        self._past_reads = FairSemaphore(
            limits.api.past_reads_max, limits.node.slot_wait_seconds, "reads of the past"
        )
        self._stopping: RavennaError | None = None

    def stop(self) -> None:
        """End all Watch streams and refuse new ones, for a shutdown. They never end by themselves."""
        self._stopping = Unavailable("the server is stopping; resume from the last version")
        for feed, _ in self._feeds.values():
            feed.end(self._stopping)

    async def watch(self, caller: Caller, request: api.WatchRequest) -> AsyncGenerator[api.EventBatch, None]:
        """Yield a repository's events in batches, from a version or from now, for as long as it is read.

        The first batch is empty and gives the starting version. Later empty ones are keep-alives.
        """
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        repository = await self._open(caller, request.name, request.repository_id)
        if repository.outsider:
            patterns = refnames.only_published(patterns)
        if request.statuses:
            patterns = _with_statuses(patterns, caller, repository)
        cursor = Cursor(request.from_version if request.HasField("from_version") else repository.version)
        check_version(
            cursor.version, repository.oldest_watch_version, repository.horizon_version, repository.version
        )
        wanted = refnames.selector(patterns)
        read_from = cursor.version  # where the backlog has the changes that the cursor is in
        sent_at = 0.0
        loop = asyncio.get_running_loop()
        with self._subscription(repository) as feed:
            yield api.EventBatch(
                version=cursor.version, repository_id=repository.id, name_reused=repository.name_reused
            )
            while not feed.failure:
                if cursor.version >= feed.through:
                    await feed.wait()
                if cursor.version < feed.after:  # The subscriber is behind the feed.
                    read_from, stretch = await self._read_backlog(
                        repository.id, feed, read_from, cursor.version
                    )
                    step = next_step(
                        stretch.changes, stretch.through, cursor, wanted, self._limits.events.batch_events_max
                    )
                    del stretch  # A slow subscriber is not to keep it in memory.
                elif cursor.version < feed.through:
                    step = feed.step(cursor, patterns, wanted)
                else:  # There is nothing new, but it may be time for a keep-alive.
                    step = Step(api.EventBatch(version=cursor.version), cursor, check_access=False)
                batch, cursor, check_access = step
                if repository.outsider:
                    batch = await self._for_outsider(caller, repository, batch)
                if batch.events or loop.time() - sent_at >= self._limits.http.keepalive_seconds:
                    sent_at = loop.time()
                    batch.repository_id = repository.id
                    batch.name_reused = repository.name_reused
                    yield batch
                if cursor.version < feed.through:
                    await asyncio.sleep(0)  # Catching up must not keep the event loop to itself.
                if check_access:
                    await self._open(caller, request.name, repository.id)
            # A copy for each subscriber, since raising one exception many times would pile up its traceback.
            raise type(feed.failure)(str(feed.failure))

    async def history(self, caller: Caller, request: api.HistoryRequest) -> api.HistoryPage:
        """Return one page of a repository's past events, newest first."""
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        page = Page(request, self._limits)
        repository = await self._open(caller, request.name)
        if request.statuses:
            patterns = _with_statuses(patterns, caller, repository)
        if filters.wants_actions(request, repository.outsider):
            _require_token(caller, repository, "see changes of settings")
            patterns = (*patterns, ACTION)
        now_ms = page.start.now_ms or self._runtime.now_ms()
        query = filters.query_of(request, patterns, now_ms)
        if not page.is_first:
            _check_page_token(page, repository)
        reply = api.HistoryPage(version=page.start.version or repository.version)
        start_version = repository.version if page.is_first else page.start.through
        if request.through_version:
            start_version = min(start_version, request.through_version)
        floor = max(repository.horizon_version, request.after_version)

        # Where the next page starts: in this version, after the event of this name. A page can end within a
        # version, and then the next one skips that version's events up to that one.
        through = start_version
        last_name = page.start.after
        skipping = bool(last_name)
        cost_versions = 0

        history = IndexedHistory(repository.id, self._refcas, self._blobs, self._runtime)
        stretches = history.search(query, start_version, floor)
        async with self._past_reads.hold(), aclosing(stretches):
            async for found in stretches:
                unsent = []
                for change in found.changes:
                    if skipping and change.version == start_version:
                        skipping = _name_in_version(event_of(change)) != page.start.after
                    else:
                        unsent.append(change)
                # Events are redacted before they are paged, since a page token names the last one's ref.
                async with aclosing(self._visible_events(caller, repository, unsent)) as events:
                    async for event in events:
                        if not page.admits(event):
                            break
                        reply.events.append(event)
                if page.overflowed:
                    through = reply.events[-1].version
                    last_name = _name_in_version(reply.events[-1])
                    break
                # One call reads only so much of the log, even if its filter has matched nothing.
                cost_versions += found.cost_versions
                has_read_enough = cost_versions >= self._limits.events.history_versions_max
                if has_read_enough and found.unread_version > floor:
                    page.overflowed = True
                    through = found.unread_version
                    last_name = b""
                    break
        reply.next_page_token = page.next_token(
            version=reply.version,
            oids=[repository.id.encode()],
            through=through,
            after=last_name,
            now_ms=now_ms,
        )
        return reply

    async def _visible_events(
        self, caller: Caller, repository: Repository, changes: Sequence[RefChange]
    ) -> AsyncGenerator[api.Event, None]:
        """Yield the events of those changes that the caller may see."""
        for batch in in_batches(changes, self._limits.events.batch_events_max):
            events: Iterable[api.Event] = map(event_of, batch)
            if repository.outsider:
                events = await self._redacted(caller, repository, list(events))
            for event in events:
                yield event

    async def _for_outsider(
        self, caller: Caller, repository: Repository, batch: api.EventBatch
    ) -> api.EventBatch:
        """Redact a batch of a Watch for an outsider.

        Only events from before the watch began are redacted. The rest name what it could have listed.
        """
        past = [event for event in batch.events if event.version <= repository.version]
        events = await self._redacted(caller, repository, past) if past else []
        events += map(redaction.without_heads, batch.events[len(past) :])
        return api.EventBatch(events=events, version=batch.version)

    async def _redacted(
        self, caller: Caller, repository: Repository, events: list[api.Event]
    ) -> list[api.Event]:
        hidden = await self._find_hidden(
            _without_staleness(caller), redaction.question_about(events, repository)
        )
        return redaction.redacted(events, hidden)

    async def _open(self, caller: Caller, name: str, repository_id: str = "") -> Repository:
        """Look a repository up with the caller's rights. If `repository_id` is given, it must be that one."""
        FLOW.set(Flow((name, READS), caller.quota_key))
        repository = await self._get_repository(_without_staleness(caller), name)
        if repository_id not in ("", repository.id):
            raise FailedPrecondition(f"the name {name} has passed to another repository")
        return repository

    @contextmanager
    def _subscription(self, repository: Repository) -> Iterator[Feed]:
        """Join the repository's feed. The first subscriber starts it, and the last one stops it."""
        if self._stopping:
            raise Unavailable(str(self._stopping))
        running = self._feeds.get(repository.id)
        if running is None or running.feed.failure:
            history = LogHistory(repository.id, self._refcas, self._runtime.threads)
            new_feed = Feed(history, repository.version, self._limits)
            running = _RunningFeed(new_feed, self._runtime.tasks.spawn_shared(new_feed.follow()))
            self._feeds[repository.id] = running
        feed = running.feed
        feed.subscribers += 1
        self._runtime.metrics.subscribers.inc()
        try:
            yield feed
        finally:
            feed.subscribers -= 1
            self._runtime.metrics.subscribers.dec()
            if not feed.subscribers:
                running.task.cancel()
                if self._feeds.get(repository.id) is running:  # One that failed may have been replaced.
                    del self._feeds[repository.id]

    async def _read_backlog(
        self, repository_id: str, feed: Feed, read_from: int, version: int
    ) -> tuple[int, ChangeRange]:
        """Read changes after `version` that are older than the feed.

        They are cached, since after a restart many subscribers want the same. This returns the version that
        they are cached under, to pass as `read_from` next time, and the changes.
        """

        def find_cached() -> tuple[int, ChangeRange] | None:
            for start in read_from, version:
                stretch = self._backlog.get((repository_id, start))
                if stretch and stretch.after <= version < stretch.through:
                    return start, stretch
            return None

        cached = find_cached()
        if cached:
            return cached
        async with self._past_reads.hold():
            cached = find_cached()  # Another subscriber may have read them while this one waited.
            if cached:
                return cached
            stretch = await feed.past.changes_after(version)
        size_bytes = stretch.size_bytes + _CHANGE_BYTES * len(stretch.changes)
        # It is kept however large it is, or else each step through it would read it again.
        self._backlog.put((repository_id, version), stretch, min(size_bytes, self._backlog.item_weight_max))
        return version, stretch


def _with_statuses(patterns: tuple[bytes, ...], caller: Caller, repository: Repository) -> tuple[bytes, ...]:
    """Add to some patterns the one that selects statuses. Raises for an outsider."""
    _require_token(caller, repository, "follow statuses")  # One may be about a commit that is not published.
    return (*patterns, STATUS)


def _require_token(caller: Caller, repository: Repository, purpose: str) -> None:
    """Raise if the caller may read the repository only because it is public."""
    if repository.outsider:
        rights.check_route(caller, rights.Permission.TOKEN)
        raise PermissionDenied(f"token {caller.name} is not for {repository.name}, and so may not {purpose}")


def _name_in_version(event: api.Event) -> bytes:
    """Return what tells an event from the others of its version."""
    if event.landed:  # A queue's move may have been split into several events.
        return b"%s %s" % (from_text(event.ref), event.new.encode())
    return from_text(event.ref) or (ACTION if event.HasField("action") else STATUS)


def _check_page_token(page: Page, repository: Repository) -> None:
    """Raise unless History can go on from a page token, whose `oids` hold the repository's id."""
    if page.start.oids != [repository.id.encode()] or page.start.through > repository.version:
        raise bad_token()
    if page.start.through <= repository.horizon_version:
        raise past_retention_error(page.start.through)


def _without_staleness(caller: Caller) -> Caller:
    """Return the caller for a read that must be current, even on a node that allows stale ones."""
    return caller.with_staleness(0) if caller.staleness_seconds else caller
