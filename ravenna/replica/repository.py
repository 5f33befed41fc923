"""One repository as a replica holds it in memory."""

from contextlib import suppress
from itertools import compress, islice

from ravenna.git import upload
from ravenna.git.hashes import FORMATS, KIND_NAMES, ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.git.refnames import TAGS
from ravenna.packs.completions import Completions
from ravenna.packs.known import KnownObjects
from ravenna.packs.local import INDEX, KINDS
from ravenna.packs.locator import Locator
from ravenna.packs.objects import StoredObjects
from ravenna.packs.stored import Damaged
from ravenna.packs.views import Views
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.replica.fetching.responses import Era
from ravenna.replica.fetching.sharing import SharedResponses
from ravenna.replica.fetching.tags import Tags
from ravenna.replica.listing import Listings
from ravenna.replica.parts import Parts
from ravenna.replica.quotas import PushRate
from ravenna.replica.writer import Writer
from ravenna.runtime import SharedCheck, each


class Repository(Follower):
    def __init__(self, repository_id: str, parts: Parts) -> None:
        super().__init__(repository_id, parts.refcas, self._refs_changed)
        self.listings = Listings()
        self.locator = Locator(self, parts.ranges)
        self.objects = StoredObjects(self.locator)
        self.shared_responses = SharedResponses(self, parts.store, parts.cache, parts.refcas, parts.runtime)
        completions = Completions(self, parts.cache, parts.helpers, parts.runtime)
        self.views = Views(self, parts.cache, completions, parts.runtime)
        self.full_views = Views(self, parts.cache, completions, parts.runtime, all_refs=True)
        self.push_rate = PushRate()
        self.writer = Writer(self, parts)
        self.used = True
        self._pool = parts.known
        self._known = parts.known.new(0)
        self._parts = parts
        self._tags: Tags | None = None
        self.learn_newest = SharedCheck(self._learn_newest)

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
    def era(self) -> Era:
        header = self.state.header
        return Era(header.epoch, header.collection.phase == pb.Collection.CONDEMNED)

    @property
    def tags(self) -> Tags:
        """The same object for as long as no tag changes."""
        self._tags = self._tags or Tags(self.state.refs)
        return self._tags

    def views_for(self, request: bytes) -> Views:
        return self.full_views if upload.needs_refs(request) else self.views

    async def _read(self) -> None:
        self._parts.runtime.metrics.version_checks.inc()
        await super()._read()

    def _refs_changed(self, names: list[bytes] | None) -> None:
        self.listings.changed(names)
        if self._tags and (names is None or any(name.startswith(TAGS) for name in names)):
            self._tags = None

    async def _learn_newest(self) -> None:
        """Add to `known` the small packs that other replicas have just listed: pushes build on those."""
        known, limits, format = self.known, self._parts.runtime.limits, self.format
        newest = list(islice(reversed(self.state.packs.values()), limits.learned_packs_max))

        async def learn(pack: pb.Pack) -> None:
            with suppress(Damaged):  # It has been merged, or else a search will say what is wrong.
                found = await self._parts.store.read(self.id, pack, with_objects=False)
                with found.open(INDEX) as index, found.open(KINDS) as kinds:
                    oids = PackIndex(index, format).oids()
                    for kind in KIND_NAMES:
                        known.add(kind, compress(oids, map(kind.__eq__, kinds[:])))

        unread = [
            pack
            for pack in newest
            if pack.name not in known.packs
            and pack.status != pb.Pack.CONDEMNED
            and pack.objects <= limits.learned_pack_objects_max
            and not self._parts.cache.in_memory(self.id, pack.name)
        ]
        if unread:
            await each(unread, learn, min(len(unread), limits.downloads_max))
        known.packs = {pack.name for pack in newest}
