"""One repository as a replica holds it in memory."""

from ravenna.git import upload
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.refnames import TAGS
from ravenna.packs.completions import Completions
from ravenna.packs.known import KnownObjects
from ravenna.packs.lfs_records import OrphanLists
from ravenna.packs.locator import Locator
from ravenna.packs.objects import StoredObjects
from ravenna.packs.views import Views
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.replica.fetch.advertisement import RefAdvertisements
from ravenna.replica.fetch.response_cache import CacheEpoch
from ravenna.replica.fetch.shared_responses import SharedResponses
from ravenna.replica.fetch.tags import Tags
from ravenna.replica.graph.reachability.check import Reachability
from ravenna.replica.graph.reachability.retained import Retained
from ravenna.replica.parts import Parts
from ravenna.replica.write.commit import Committer
from ravenna.replica.write.quotas import PushRate
from ravenna.replica.write.stored_ids import StoredIds


class Repository(Follower):
    def __init__(self, repository_id: str, parts: Parts) -> None:
        super().__init__(repository_id, parts.refcas, self._refs_changed)
        self.listings = RefAdvertisements()
        self.locator = Locator(self, parts.ranges)
        self.objects = StoredObjects(self.locator)
        self.shared_responses = SharedResponses(self, parts.store, parts.cache, parts.refcas, parts.runtime)
        completions = Completions(self, parts.cache, parts.helpers, parts.runtime)
        self.views = Views(self, parts.cache, completions, parts.runtime)
        self.full_views = Views(self, parts.cache, completions, parts.runtime, all_refs=True)
        self.reachability = Reachability(self.locator, self.views, parts)
        self.retained = Retained(self.locator, self.views, parts)
        self.lfs_orphans = OrphanLists(repository_id, parts.store.blobs, parts.runtime)
        self.push_rate = PushRate()
        self.stored_ids = StoredIds(self, self._current_known, parts.store, parts.cache, parts.runtime)
        self.committer = Committer(
            self,
            self._current_known,
            self.stored_ids,
            parts.refcas,
            parts.store,
            parts.cache,
            parts.runtime,
        )
        self.used = True
        self._pool = parts.known
        self._known = parts.known.new(0)
        self._parts = parts
        self._tags: Tags | None = None

    @property
    def format(self) -> ObjectFormat:
        return FORMATS[self.state.header.object_format]

    @property
    def known(self) -> KnownObjects:
        """For the current epoch. Take it before a search, and add the search's results to that one."""
        if self._known.epoch != self.state.header.epoch:
            self._known = self._pool.new(self.state.header.epoch)
        return self._known

    @property
    def era(self) -> CacheEpoch:
        header = self.state.header
        return CacheEpoch(header.epoch, header.collection.phase == pb.Collection.CONDEMNED)

    @property
    def tags(self) -> Tags:
        """The same object for as long as no tag changes."""
        self._tags = self._tags or Tags(self.state.refs)
        return self._tags

    def views_for(self, request: bytes) -> Views:
        return self.full_views if upload.needs_refs(request) else self.views

    def _current_known(self) -> KnownObjects:
        return self.known

    async def _read(self) -> None:
        self._parts.runtime.metrics.version_checks.inc()
        await super()._read()

    def _refs_changed(self, names: list[bytes] | None) -> None:
        self.listings.changed(names)
        self.reachability.refs_changed(names)
        if self._tags and (names is None or any(name.startswith(TAGS) for name in names)):
            self._tags = None

    def _before_applying(self, record: pb.LogRecord) -> None:
        self.stored_ids.note(record)
