"""Make the pack of a fetch that is neither small nor cached, from the cheapest source that can give it."""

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
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.rot import CacheDamaged
from ravenna.replica.fetch import git_pack, packing
from ravenna.replica.fetch.negotiation import PackRequest
from ravenna.replica.fetch.prepared import CloneShape, PreparedPack, PreparedPacks, SimilarClones
from ravenna.replica.fetch.response_cache import ResponseKey
from ravenna.replica.fetch.selection import FILTERS, Selection
from ravenna.replica.fetch.shared_responses import BlobStoreResponses
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.fetch.tags import Tags, tags_of
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)


class PackGenerator:
    """Writes the pack of one fetch to a spool. `run` has the order in which the sources are tried.

    A source that cannot give the pack says so before it has written anything, so that the next can try.
    """

    def __init__(
        self,
        request: PackRequest,
        key: ResponseKey,
        tags: Tags | None,
        repository: Repository,
        spool: ResponseSpool,
        *,
        shared_responses: BlobStoreResponses,
        prepared: PreparedPacks,
        packing_slots: FairSemaphore,
        cache: PackCache,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        fetch = request.fetch
        self._request = request
        self._fetch = fetch
        self._key = key
        self._tags = tags
        self._repository = repository
        self._spool = spool
        self._shared_responses = shared_responses
        self._prepared = prepared
        self._packing_slots = packing_slots
        self._cache = cache
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        # A shallow clone's few tags are added afterwards, so its prepared pack does not depend on them.
        tags_digest = tags.digest if tags and not fetch.depth else b""
        self._shape = CloneShape(repository.id, key.cache_epoch, fetch.depth, fetch.filter, tags_digest)
        self._tried: set[PreparedPack] = set()

    async def run(self) -> str:
        """Write the pack, and return the name of its source, for the metrics."""
        fetch = self._fetch
        repository = self._repository
        # Git writes a prepared pack with deltas by offset, so the client must take those.
        may_prepare = self._request.is_clone and upload.OFS_DELTA in fetch.options and fetch.filter in FILTERS

        if may_prepare and await self._from_prepared_pack():
            return "prepared"
        if await self._shared_responses.replay(self._key, self._spool):
            return "blob_store"
        # If a prepared pack was tried, a clone of this shape has already been too much work in process.
        if not self._tried and await self._from_stored_entries():
            return "process"
        if may_prepare:
            source = await self._from_newly_prepared_pack()
            if source:
                return source
        encoded = upload.encode_fetch(fetch, repository.format)
        await git_pack.pack_only(encoded, repository.views_for(encoded), self._git, self._spool)
        return "git"

    async def _from_stored_entries(self) -> bool:
        """Make the whole pack in this process, unless that is too much work."""
        reader = self._new_reader()
        large_blobs: list[bytes] = []  # These are streamed, and so count against no bound on memory.

        async def note_if_large(oid: bytes) -> None:
            if await reader.is_large(oid, self._limits.fetch.quick_pack_bytes_max):
                large_blobs.append(oid)

        try:
            async with self._packing_slots.hold():
                selection = await self._select(reader)
                if not self._fetch.haves:  # With any, C git may find a delta for a large blob.
                    want_types = self._request.want_types
                    wanted_blobs = [oid for oid, object_type in want_types.items() if object_type == BLOB]
                    await reader.for_each(wanted_blobs, note_if_large)
                for oid in large_blobs:
                    del selection.objects[oid]
                entries = await self._gather_entries(selection, reader)
        except (TooLarge, ObjectMissing):
            return False
        async with AsyncExitStack() as stack:
            streams = []
            for oid in large_blobs:
                streams.append(await stack.enter_async_context(aclosing(reader.stream_entry(oid))))
            await self._write_pack(entries, streams, streamed_objects=len(large_blobs))
        return True

    async def _from_prepared_pack(self) -> bool:
        """Extend one of the prepared packs that have not been tried yet, if any will do."""
        prepared_packs = self._prepared
        for prepared in prepared_packs.best_first(self._shape, self._fetch.wants):
            # One with no user has been dropped, and its files removed, while an earlier one was tried.
            if prepared not in self._tried and prepared.users:
                self._tried.add(prepared)
                with prepared_packs.using(prepared):
                    if await prepared_packs.is_intact(prepared) and await self._extend(prepared):
                        return True
        return False

    async def _from_newly_prepared_pack(self) -> str | None:
        """Have C git prepare a pack, or wait for the clone that is doing so, and extend that.

        Returns the name of the source, or None if there is no prepared pack that will do.
        """
        prepared_packs = self._prepared
        wants = self._fetch.wants
        tags_digest = self._tags.digest if self._tags else None
        similar_clones = SimilarClones(self._shape, tags_digest, len(wants).bit_length())
        if prepared_packs.is_not_worth_preparing(similar_clones):
            return None

        async with prepared_packs.preparing(self._shape):
            untried = set(prepared_packs.best_first(self._shape, wants)) - self._tried
            prepared = None if untried else await self._prepare_and_keep(similar_clones)
        if untried:  # Another clone has prepared these meanwhile.
            if await self._from_prepared_pack():
                return "prepared"
            prepared = await self._prepare_and_keep(similar_clones)

        if prepared:
            with prepared_packs.using(prepared):
                if await self._extend(prepared):
                    return "git"
            prepared_packs.note_not_worth_preparing(similar_clones)
        return None

    async def _prepare_and_keep(self, similar_clones: SimilarClones) -> PreparedPack | None:
        """Prepare a pack, and offer it to later clones. One that is not kept can still serve this clone."""
        prepared_packs = self._prepared
        if prepared_packs.is_not_worth_preparing(similar_clones):  # That may have been found during a wait.
            return None
        prepared = await self._prepare()
        if not prepared:
            return None
        # If a tag has changed meanwhile, Git may have packed other tags than the shape says.
        has_expected_tags = not self._tags or self._tags is tags_of(self._repository)
        if has_expected_tags:
            is_kept = prepared_packs.add(prepared)
            if not is_kept:
                prepared_packs.note_not_worth_preparing(similar_clones)
        return prepared

    async def _prepare(self) -> PreparedPack | None:
        """Have `git pack-objects` write this clone's pack to a file. None if it fails."""
        fetch = self._fetch
        repository = self._repository
        options = []
        if self._shape.tags_digest:
            options.append("--include-tag")
        if fetch.filter:
            options.append(f"--filter={fetch.filter.decode()}")
        lines = [f"--shallow {oid.hex()}\n" for oid in self._request.new_shallows]
        lines += [f"{oid.hex()}\n" for oid in fetch.wants]
        revisions = "".join(lines).encode()

        directory = self._cache.scratch.new_path()
        prepared = None
        try:
            with disk_errors("write to its cache"):
                await self._runtime.run_to_completion(lambda: (directory / "pack").mkdir(parents=True))
            arguments = (options, revisions, directory, repository.views, self._git, self._spool)
            if fetch.filter:
                stem = await git_pack.filtered_pack_to_file(*arguments, self._runtime)
            else:
                stem = await git_pack.pack_to_file(*arguments)
            prepared = await self._prepared.load(self._shape, fetch.wants, stem, repository.format)
        except (GitFailed, OSError, CacheDamaged) as error:
            # The disk may be full, and a streamed pack needs no room. It also gets a new view after damage.
            log.warning("no pack was prepared", extra={"repository_id": repository.id, "cause": str(error)})
        finally:
            if not prepared:
                self._cache.scratch.remove(directory)
        return prepared

    async def _extend(self, prepared: PreparedPack) -> bool:
        """Make the pack from a prepared pack and the objects that it lacks, if that is right and cheap.

        A full clone is all of the prepared pack and what is new. A shallow one is what is new, and what that
        links to in the prepared pack.
        """
        reader = self._new_reader()
        is_shallow = bool(self._fetch.depth)
        try:
            async with self._packing_slots.hold():
                selection = await self._select(reader, prepared.index)
                if not is_shallow and not prepared.wants <= selection.prepared_roots:
                    return False  # It may hold what is no longer wanted, as after a force push.
                entries = await self._gather_entries(selection, reader)
        except (TooLarge, ObjectMissing):
            return False

        if is_shallow and not selection.prepared_roots:
            await self._write_pack(entries)
            return True
        roots = selection.prepared_roots if is_shallow else None
        async with (
            self._prepared.entries(prepared, roots, reader.format) as (object_count, stream),
            aclosing(stream),
        ):
            await self._write_pack(entries, [stream], streamed_objects=object_count)
        return True

    def _new_reader(self) -> ObjectReader:
        """A reader with a budget of its own, past which it raises `TooLarge`."""
        budget = ReadBudget(self._limits.fetch.read_objects_max, self._limits.fetch.read_inflated_bytes_max)
        return ObjectReader(self._repository.locator, budget)

    async def _select(self, reader: ObjectReader, prepared: Container[bytes] = ()) -> Selection:
        selection = Selection(self._request, CommitWalker(reader), self._tags, prepared)
        await selection.choose()
        return selection

    async def _gather_entries(self, selection: Selection, reader: ObjectReader) -> list[bytes]:
        bytes_max = self._limits.fetch.read_pack_bytes_max
        return await packing.gather_entries(selection.objects, selection.may_be_base, reader, bytes_max)

    async def _write_pack(
        self,
        entries: Sequence[bytes],
        streams: Iterable[AsyncIterator[bytes]] = (),
        streamed_objects: int = 0,
    ) -> None:
        """Write a pack of the entries in the streams, followed by `entries`."""
        object_count = streamed_objects + len(entries)
        format = self._repository.format
        with self._buffered_bytes.reserve(sum(map(len, entries))):
            pieces = packing.streamed_pack(object_count, streams, entries, format, self._runtime.threads)
            async with aclosing(pieces):
                async for piece in pieces:
                    await self._spool.write(piece)
