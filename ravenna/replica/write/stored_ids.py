"""Which ids a repository may hold already, without a search of its indexes for each pushed object.

An id that is stored must never come to mean other bytes, even if someone can make two objects with one
id. So a write is committed only once each of its ids is either new, or has been compared with the stored
object (`collisions.py`). Nearly all are new, and a Bloom filter says so at once. It never calls a stored id
new. It calls a new one stored a few times in a million, which costs that write one search.

The filter is built from the indexes at a repository's first write, and takes about four bytes an object.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from rbloom import Bloom

from ravenna.concurrency.fan_out import each
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import Unavailable
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.packs.cache import PackCache
from ravenna.packs.known import KnownObjects
from ravenna.packs.local import INDEX, KINDS, LocalPack
from ravenna.packs.stored import DamagedPack, PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_FALSE_POSITIVE_RATE = 1e-6
_FIRST_CAPACITY = 4096
_GROWTH = 8
_STEP_MAX = 4 * 1024**2  # ids; past this, memory grows in even steps
_CHUNK_IDS = 4096  # A thread adds this many between turns of the event loop.
_STALE_GROWTH = 4


class IdFilter:
    """A Bloom filter that grows, as a series of ever larger ones."""

    def __init__(self, expected: int) -> None:
        self.count = 0
        self._filters: list[Bloom] = []
        self._room = 0
        self._next_capacity = max(expected + min(expected, _STEP_MAX), _FIRST_CAPACITY)

    def add(self, oids: Collection[bytes]) -> None:
        if len(oids) > self._room:
            self._room = max(self._next_capacity, len(oids))
            self._next_capacity = min(_GROWTH * self._room, _STEP_MAX)
            self._filters.append(Bloom(self._room, _FALSE_POSITIVE_RATE))
        self._room -= len(oids)
        self.count += len(oids)
        self._filters[-1].update(oids)

    def may_hold(self, oids: Collection[bytes]) -> set[bytes]:
        """Those of the ids that may have been added."""
        found: set[bytes] = set()
        for bloom in self._filters:
            found.update(filter(bloom.__contains__, oids))
        return found


class StoredIds:
    """The ids of one repository's listed packs. After `catch_up`, it has all that the follower lists."""

    def __init__(
        self,
        follower: Follower,
        known: Callable[[], KnownObjects],
        store: PackStore,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        self.changes = 0  # rises whenever ids are added
        self._follower = follower
        self._known = known
        self._store = store
        self._cache = cache
        self._runtime = runtime
        self._filter: IdFilter | None = None
        self._covered: set[str] = set()  # the packs whose ids are all in the filter
        self._read_new_packs = SharedCheck(self._read_until_current)

    async def catch_up(self) -> None:
        """Read the indexes of the packs that others have listed."""
        if not self._is_current():
            await self._read_new_packs()

    def may_hold(self, oids: Collection[bytes]) -> set[bytes]:
        assert self._filter
        return self._filter.may_hold(oids)

    def add_own(self, pack_name: str, oids: Collection[bytes]) -> None:
        """Spare the reading of a pack that this replica has just listed."""
        if self._filter:
            self._filter.add(oids)
            self._covered.add(pack_name)
            self.changes += 1

    def note(self, record: pb.LogRecord) -> None:
        """Spare the reading of packs that workers have made from covered ones.

        Call it for each record, before the follower applies it.
        """
        if not self._filter:
            return
        commit = record.entries[0].commit  # A worker's change has its record to itself.
        transaction = commit.transactions[0]
        match transaction.WhichOneof("change"):
            case "list_merged":
                sources = list(transaction.list_merged.inputs)
            case "condemn" | "retire":
                old_packs = self._follower.state.packs_that_are(pb.Pack.SEALED, pb.Pack.CONDEMNED)
                sources = [pack.name for pack in old_packs]
            case "swept":
                self._covered.difference_update(transaction.swept.names)
                return
            case _:
                return
        if self._covered.issuperset(sources):
            self._covered.update(pack.name for pack in commit.packs)

    def _is_current(self) -> bool:
        return bool(self._filter) and self._covered.issuperset(self._follower.state.packs)

    async def _read_until_current(self) -> None:
        """Reads the packs that are listed now. If one is replaced meanwhile, its successor is read too."""
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            with suppress(DamagedPack):
                return await self._read_listed()
        raise Unavailable("the repository's packs keep changing; try again")

    async def _read_listed(self) -> None:
        listed = list(self._follower.state.packs.values())
        objects = sum(pack.objects for pack in listed)
        id_filter = self._filter
        covered = self._covered
        # A filter cannot forget, so it is made anew once most of its ids have been collected.
        if not id_filter or id_filter.count > _STALE_GROWTH * (objects + _FIRST_CAPACITY):
            id_filter = IdFilter(objects)
            covered = set()
        covered.intersection_update(self._follower.state.packs)
        newest = {pack.name for pack in listed[-self._runtime.limits.write.learned_packs_max :]}
        known = self._known()

        async def read(pack: pb.Pack) -> None:
            learns = pack.name in newest and pack.status != pb.Pack.CONDEMNED
            try:
                await self._read(pack, id_filter, known if learns else None)
            except DamagedPack as damage:
                await self._follower.refresh()
                if pack.name in self._follower.state.packs:  # No reader can find its objects either.
                    log.error("a pack's index cannot be read", extra={"cause": str(damage)})
                else:
                    raise
            covered.add(pack.name)
            self.changes += 1

        unread = [pack for pack in listed if pack.name not in covered]
        await each(unread, read, min(len(unread), self._runtime.limits.objects.downloads_max))
        self._filter = id_filter
        self._covered = covered

    async def _read(self, pack: pb.Pack, id_filter: IdFilter, known: KnownObjects | None) -> None:
        """With `known`, the objects of a small pack are noted there too, since pushes build on those."""
        repository_id = self._follower.id
        if pack.objects <= self._runtime.limits.write.learned_pack_objects_max:
            local = await self._store.read(repository_id, pack, with_objects=False)
            oids = [oid for chunk in self._chunks(local) for oid in chunk]
            id_filter.add(oids)
            if known:
                with local.open(KINDS) as kinds:
                    known.add_pack(oids, kinds[:])
            return

        def add_all(packs: list[LocalPack]) -> None:
            for chunk in self._chunks(packs[0]):
                id_filter.add(chunk)

        await self._cache.read(repository_id, [pack], (INDEX,), add_all)

    def _chunks(self, pack: LocalPack) -> Iterator[list[bytes]]:
        with pack.open(INDEX) as data:
            index = PackIndex(data, FORMATS[self._follower.state.header.object_format])
            for start in range(0, index.count, _CHUNK_IDS):
                yield [*map(index.oid, range(start, min(start + _CHUNK_IDS, index.count)))]
