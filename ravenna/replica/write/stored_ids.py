"""Tell which oids a repository may hold already, without a search of its indexes for each pushed object.

An oid that is stored must never come to mean other bytes, even if someone can make two objects with one
oid. So a write is committed only once each of its oids is either new, or has been compared with the stored
object (`collisions.py`). Nearly all are new, and a Bloom filter says so at once. It never calls a stored oid
new. It calls a new one stored a few times in a million, which costs that write one search.

The filter is built from the indexes at a repository's first write, and takes about four bytes an object.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from rbloom import Bloom

from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import Unavailable
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.read.local import INDEX, KINDS, LocalPack
from ravenna.packs.store import checked
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import DamagedPack, PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_FALSE_POSITIVE_RATE = 1e-6
_FIRST_CAPACITY_OIDS = 4096
_GROWTH_FACTOR = 8
_STEP_OIDS_MAX = 4 * 1024**2  # Past this, memory grows in even steps.
_CHUNK_OIDS = 4096  # A thread adds this many between turns of the event loop.
_REBUILD_FACTOR = 4  # A filter with this many times the repository's oids is made anew.


class OidFilter:
    """A Bloom filter of oids that grows, as a series of ever larger ones."""

    def __init__(self, expected: int) -> None:
        """The first filter has room for the `expected` number of oids, and for some more."""
        self.count = 0  # of the oids that have been added, with repeats
        self._filters: list[Bloom] = []
        self._free_capacity = 0  # of the last filter
        self._next_capacity = max(expected + min(expected, _STEP_OIDS_MAX), _FIRST_CAPACITY_OIDS)

    def add(self, oids: Collection[bytes]) -> None:
        """Add oids to the last filter, or to a new one if they do not fit."""
        if len(oids) > self._free_capacity:
            capacity = max(self._next_capacity, len(oids))
            self._free_capacity = capacity
            self._next_capacity = min(_GROWTH_FACTOR * capacity, _STEP_OIDS_MAX)
            self._filters.append(Bloom(capacity, _FALSE_POSITIVE_RATE))
        self._free_capacity -= len(oids)
        self.count += len(oids)
        self._filters[-1].update(oids)

    def may_hold(self, oids: Collection[bytes]) -> set[bytes]:
        """Return those of the oids that may have been added. The others certainly have not."""
        found: set[bytes] = set()
        for bloom in self._filters:
            found.update(filter(bloom.__contains__, oids))
        return found


class StoredIds:
    """The oids of one repository's listed packs. After `catch_up`, it has all that the follower lists."""

    def __init__(
        self,
        follower: Follower,
        current_known: Callable[[], KnownObjects],
        store: PackStore,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        self.changes = 0  # It rises whenever oids are added, so a caller can tell whether to ask again.
        self._follower = follower
        self._current_known = current_known
        self._store = store
        self._cache = cache
        self._runtime = runtime
        self._filter: OidFilter | None = None  # None until the first `catch_up`
        self._covered_packs: set[str] = set()  # the names of those whose oids are all in the filter
        self._read_new_packs = SharedCheck(self._read_until_current)

    async def catch_up(self) -> None:
        """Read the indexes of the packs that others have listed."""
        if not self._is_current():
            await self._read_new_packs()

    def may_hold(self, oids: Collection[bytes]) -> set[bytes]:
        """Return those of the oids that may be stored. Call `catch_up` first."""
        assert self._filter
        return self._filter.may_hold(oids)

    def add_own(self, pack_name: str, oids: Collection[bytes]) -> None:
        """Add the oids of a pack that this replica has just listed, so that its index need not be read."""
        if self._filter:
            self._filter.add(oids)
            self._covered_packs.add(pack_name)
            self.changes += 1

    def on_record(self, record: pb.LogRecord) -> None:
        """Count as covered the packs that a compactor has made from covered ones, which hold no new oid.

        Call it for each record of the log, before the follower applies it.
        """
        if not self._filter:
            return
        commit = record.entries[0].commit  # A compactor's change has its record to itself.
        transaction = commit.transactions[0]
        match transaction.WhichOneof("change"):
            case "list_merged":
                sources = list(transaction.list_merged.inputs)
            case "condemn" | "retire":
                old_packs = self._follower.state.packs_with_status(pb.Pack.SEALED, pb.Pack.CONDEMNED)
                sources = [pack.name for pack in old_packs]
            case "swept":
                self._covered_packs.difference_update(transaction.swept.names)
                return
            case _:
                return
        if self._covered_packs.issuperset(sources):
            self._covered_packs.update(pack.name for pack in commit.packs)

    def _is_current(self) -> bool:
        return bool(self._filter) and self._covered_packs.issuperset(self._follower.state.packs)

    async def _read_until_current(self) -> None:
        """Read the packs that are listed now. If one is replaced meanwhile, its successor is read too."""
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            with suppress(DamagedPack):
                return await self._read_listed()
        raise Unavailable("the repository's packs keep changing; try again")

    async def _read_listed(self) -> None:
        """Add each listed pack that is not covered. Raises `DamagedPack` if one is replaced meanwhile."""
        limits = self._runtime.limits
        listed = list(self._follower.state.packs.values())
        object_count = sum(pack.objects for pack in listed)
        id_filter = self._filter
        covered_packs = self._covered_packs
        # A filter cannot forget, so it is made anew once most of its oids have been collected. The old one
        # stays in use until the new one is complete.
        if not id_filter or id_filter.count > _REBUILD_FACTOR * (object_count + _FIRST_CAPACITY_OIDS):
            id_filter = OidFilter(object_count)
            covered_packs = set()
        covered_packs.intersection_update(self._follower.state.packs)
        newest_packs = {pack.name for pack in listed[-limits.write.learned_packs_max :]}
        known = self._current_known()

        async def read(pack: pb.Pack) -> None:
            is_new_and_trusted = pack.name in newest_packs and pack.status != pb.Pack.CONDEMNED
            try:
                await self._read_index(pack, id_filter, known if is_new_and_trusted else None)
            except DamagedPack as damage:
                await self._follower.refresh()
                if pack.name not in self._follower.state.packs:
                    raise
                # Writes go on without it, since no reader can find its objects either.
                damage.report(self._follower.id, self._runtime)
            covered_packs.add(pack.name)
            self.changes += 1

        unread = [pack for pack in listed if pack.name not in covered_packs]
        await for_each(unread, read, min(len(unread), limits.objects.downloads_max))
        self._filter = id_filter
        self._covered_packs = covered_packs

    async def _read_index(self, pack: pb.Pack, id_filter: OidFilter, known: KnownObjects | None) -> None:
        """Add a pack's oids to a filter. Those of a small pack also go to `known`: pushes build on them."""
        repository_id = self._follower.id
        if pack.objects <= self._runtime.limits.write.learned_pack_objects_max:
            local = await self._store.read(repository_id, pack, with_objects=False)
            oids = [oid for chunk in self._oid_chunks(local) for oid in chunk]
            id_filter.add(oids)
            if known:
                with local.open(KINDS) as kinds:
                    known.add_pack(oids, kinds[:])
            return

        def add_all(packs: list[LocalPack]) -> None:
            for chunk in self._oid_chunks(packs[0]):
                id_filter.add(chunk)

        await checked.search(self._cache, repository_id, [pack], (INDEX,), add_all)

    def _oid_chunks(self, pack: LocalPack) -> Iterator[list[bytes]]:
        """The oids of a pack in the order of its index, a bounded number at a time."""
        with pack.open(INDEX) as data:
            index = PackIndex(data, FORMATS[self._follower.state.header.object_format])
            for start in range(0, index.count, _CHUNK_OIDS):
                stop = min(start + _CHUNK_OIDS, index.count)
                yield list(map(index.oid, range(start, stop)))
