"""One repository as a replica holds it in memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ravenna.blob import BlobStore
from ravenna.git import upload
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.packs.check.known import KnownObjects, KnownPool
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs.records import OrphanLists
from ravenna.packs.read.bulk import StoredObjects
from ravenna.packs.read.locator import Locator
from ravenna.packs.read.ranges import RangeReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.views.completions import Completions
from ravenna.packs.views.view import Views
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime

# It is told the names of the refs that moved, or None if any may have.
RefListener = Callable[[list[bytes] | None], None]


class CacheEpoch(NamedTuple):
    """A span of time in which no object leaves a repository, so that what is cached for it stays true.

    A garbage collection raises the epoch when it condemns packs, and unlists them later in that same epoch.
    So an epoch is two such spans.
    """

    epoch: int
    condemning: bool  # whether condemned packs are still listed


class Repository(Follower):
    """An open repository: its state, which follows the log, and the means to read its objects.

    `state` changes in place whenever any request refreshes it, so it may differ after every await.
    """

    def __init__(
        self,
        repository_id: str,
        *,
        refcas: RefCas,
        blobs: BlobStore,
        cache: PackCache,
        ranges: RangeReader,
        known_pool: KnownPool,
        helpers: Helpers,
        runtime: Runtime,
    ) -> None:
        super().__init__(repository_id, refcas, self._refs_changed, runtime.threads)
        self.locator = Locator(self, ranges)  # finds an object's entry in the listed packs
        self.objects = StoredObjects(self.locator)

        # A view is a temporary bare repository of one version, for C git, with its thin packs completed.
        # Most requests name objects by oid, so only a full view has all the refs.
        completions = Completions(self, cache, helpers, runtime)
        self.views = Views(self, cache, completions, runtime)
        self.full_views = Views(self, cache, completions, runtime, all_refs=True)

        self.lfs_orphans = OrphanLists(repository_id, blobs, runtime)
        self.was_used = True  # since the registry last looked for idle repositories

        # What the layers above keep for this repository, and how they hear of changes. See `PerRepository`.
        self.attachments: dict[object, Any] = {}
        self.ref_listeners: list[RefListener] = []
        self.record_listeners: list[Callable[[pb.LogRecord], None]] = []  # called before it is applied

        self._known_pool = known_pool
        self._known = known_pool.new(epoch=0)
        self._metrics = runtime.metrics

    @property
    def format(self) -> ObjectFormat:
        """The hash that names its objects."""
        return FORMATS[self.state.header.object_format]

    @property
    def known_objects(self) -> KnownObjects:
        """The objects that are known to be present in the current epoch.

        Each epoch has a new one. So take this before a search, and add the search's results to the one that
        you took: they may not hold in an epoch that has begun meanwhile.
        """
        if self._known.epoch != self.state.header.epoch:
            self._known = self._known_pool.new(self.state.header.epoch)
        return self._known

    def drop_stale_bases(self) -> None:
        """Let go of an earlier epoch's known objects and cached bases, and not only at the next write."""
        if self._known.epoch != self.state.header.epoch:
            self._known = self._known_pool.new(self.state.header.epoch)

    @property
    def cache_epoch(self) -> CacheEpoch:
        """The span to which a response that is made now belongs."""
        header = self.state.header
        condemning = header.collection.phase == pb.Collection.CONDEMNED
        return CacheEpoch(header.epoch, condemning)

    def views_for(self, request: bytes) -> Views:
        """Return the views on which C git can serve this fetch request."""
        return self.full_views if upload.needs_refs(request) else self.views

    async def _read(self) -> None:
        self._metrics.version_checks.inc()
        await super()._read()

    def _refs_changed(self, names: list[bytes] | None) -> None:
        for listener in self.ref_listeners:
            listener(names)

    def _before_applying(self, record: pb.LogRecord) -> None:
        for listener in self.record_listeners:
            listener(record)
