"""Make the pack of a fetch that is not quick, in the cheapest way that is sure."""

import logging
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing

from ravenna.concurrency.budget import Budget
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import disk_errors
from ravenna.git import upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.process import Git, GitFailed
from ravenna.git.unpack import ReadBudget
from ravenna.packs.cache import PackCache
from ravenna.packs.reader import ObjectMissing, ObjectReader
from ravenna.replica.fetch import git_pack, packing
from ravenna.replica.fetch.negotiation import PackRequest
from ravenna.replica.fetch.prepared import CloneKind, PreparedView, PreparedViews
from ravenna.replica.fetch.response_cache import ResponseKey
from ravenna.replica.fetch.selection import FILTERS, Selection
from ravenna.replica.fetch.shared_responses import SharedResponses
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.fetch.tags import Tags, tags_of
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)


class PackGenerator:
    """Each way returns False, with nothing written, if it is not the way."""

    def __init__(
        self,
        order: PackRequest,
        key: ResponseKey,
        tags: Tags | None,
        repository: Repository,
        spool: ResponseSpool,
        *,
        shared_responses: SharedResponses,
        prepared: PreparedViews,
        packings: FairSemaphore,
        cache: PackCache,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._order = order
        self._fetch = fetch = order.fetch
        self._key = key
        self._tags = tags
        self._repository = repository
        self._shared_responses = shared_responses
        self._prepared = prepared
        self._packings = packings
        self._cache = cache
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        self._spool = spool
        # A shallow clone's few tags are added afterwards.
        digest = tags.digest if tags and not fetch.depth else b""
        self._family = CloneKind(repository.id, key.cache_epoch, fetch.depth, fetch.filter, digest)
        self._tried: set[PreparedView] = set()

    async def run(self) -> str:
        """Returns where the pack came from."""
        fetch, repository = self._fetch, self._repository
        may_prepare = self._order.is_clone and upload.OFS_DELTA in fetch.options and fetch.filter in FILTERS
        if may_prepare and await self._from_prepared():
            return "prepared"
        if await self._shared_responses.replay(self._key, self._spool):
            return "blob_store"
        if not self._tried and await self._in_process():
            return "process"
        if may_prepare and (source := await self._from_newly_prepared()):
            return source
        request = upload.encode_fetch(fetch, repository.format)
        await git_pack.pack_only(request, repository.views_for(request), self._git, self._spool)
        return "git"

    async def _in_process(self) -> bool:
        order, reader, large = self._order, self._new_reader(), list[bytes]()

        async def sort_out(oid: bytes) -> None:
            if await reader.is_large(oid, self._limits.fetch.quick_pack_bytes_max):
                large.append(oid)

        try:
            async with self._packings.hold():
                selection = await self._select(reader)
                if not order.fetch.haves:  # With any, C git may find a delta for a large file.
                    await reader.for_each(
                        [oid for oid, kind in order.kinds.items() if kind == BLOB], sort_out
                    )
                for oid in large:
                    del selection.objects[oid]
                entries = await self._entries(selection, reader)
        except (TooLarge, ObjectMissing):
            return False
        async with AsyncExitStack() as stack:
            streams = [await stack.enter_async_context(aclosing(reader.stream_entry(oid))) for oid in large]
            await self._write(len(large), streams, entries)
        return True

    async def _from_prepared(self) -> bool:
        prepared = self._prepared
        for view in prepared.likeliest(self._family, self._fetch.wants):
            if view not in self._tried and view.users:
                self._tried.add(view)
                with prepared.using(view):
                    if await prepared.is_intact(view) and await self._extend(view):
                        return True
        return False

    async def _from_newly_prepared(self) -> str | None:
        prepared, wants = self._prepared, self._fetch.wants
        kind = self._family, self._tags and self._tags.digest, len(wants).bit_length()

        async def prepare() -> PreparedView | None:
            view = None if prepared.futile.get(kind) else await self._prepare()
            if (
                view
                and (not self._tags or self._tags is tags_of(self._repository))
                and not prepared.add(view)
            ):
                prepared.futile.put(kind, True, 0)
            return view

        if prepared.futile.get(kind):
            return None
        async with prepared.turn(self._family):
            others = set(prepared.likeliest(self._family, wants)) - self._tried
            view = None if others else await prepare()
        if others:
            if await self._from_prepared():
                return "prepared"
            view = await prepare()
        if view:
            with prepared.using(view):
                if await self._extend(view):
                    return "git"
            prepared.futile.put(kind, True, 0)
        return None

    async def _prepare(self) -> PreparedView | None:
        fetch = self._fetch
        folder = self._cache.scratch_path()
        arguments = ["--include-tag"] * bool(self._family.tags)
        arguments += [f"--filter={fetch.filter.decode()}"] * bool(fetch.filter)
        lines = [
            *(f"--shallow {oid.hex()}\n" for oid in self._order.cuts),
            *(f"{oid.hex()}\n" for oid in fetch.wants),
        ]
        view = None
        try:
            with disk_errors("write to its cache"):
                await self._runtime.to_completion(lambda: (folder / "pack").mkdir(parents=True))
            revisions, views = "".join(lines).encode(), self._repository.views
            stem = await git_pack.pack_to_file(arguments, revisions, folder, views, self._git, self._spool)
            view = await self._prepared.describe(self._family, fetch.wants, stem, self._repository.format)
        except GitFailed as error:  # It may only lack room on the disk.
            log.warning(
                "no view was prepared", extra={"repository_id": self._repository.id, "cause": str(error)}
            )
        finally:
            if not view:
                self._cache.remove_scratch(folder)
        return view

    async def _extend(self, view: PreparedView) -> bool:
        """A whole clone is all of the view and what is new. A shallow one is what is new, and what that
        links to in the view."""
        reader, shallow = self._new_reader(), bool(self._fetch.depth)
        try:
            async with self._packings.hold():
                selection = await self._select(reader, view.index)
                if not (shallow or view.wants <= selection.met):  # It may hold what is no longer wanted.
                    return False
                entries = await self._entries(selection, reader)
        except (TooLarge, ObjectMissing):
            return False
        if shallow and not selection.met:
            await self._write(0, [], entries)
            return True
        roots = selection.met if shallow else None
        async with (
            self._prepared.entries(view, roots, reader.format) as (count, stream),
            aclosing(stream),
        ):
            await self._write(count, [stream], entries)
        return True

    def _new_reader(self) -> ObjectReader:
        budget = ReadBudget(self._limits.fetch.read_objects_max, self._limits.fetch.read_inflated_bytes_max)
        return ObjectReader(self._repository.locator, budget)

    async def _select(self, reader: ObjectReader, prepared: Container[bytes] = ()) -> Selection:
        selection = Selection(self._order, CommitWalker(reader), self._tags, prepared)
        await selection.choose()
        return selection

    async def _entries(self, selection: Selection, reader: ObjectReader) -> list[bytes]:
        bytes_max = self._limits.fetch.read_pack_bytes_max
        return await packing.gather_entries(selection.objects, selection.may_be_base, reader, bytes_max)

    async def _write(
        self, streamed: int, streams: Iterable[AsyncIterator[bytes]], entries: Sequence[bytes]
    ) -> None:
        format, threads = self._repository.format, self._runtime.threads
        with self._buffered_bytes.hold(sum(map(len, entries))):
            async with aclosing(
                packing.long_pack(streamed + len(entries), streams, entries, format, threads)
            ) as pack:
                async for piece in pack:
                    await self._spool.write(piece)
