"""Find and read many of one repository's objects at once, as a push or a merge does."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from ravenna.errors import disk_errors
from ravenna.git.entries import TooLarge
from ravenna.git.unpack import ReadBudget
from ravenna.packs.ranks import UNTRUSTED, RankedObject
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX, KINDS, LocalPack, ObjectSources
from ravenna.packs.read.locator import Locator
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.store import checked
from ravenna.packs.store.stored import PARTS, retry_if_repacked, search_batches
from ravenna.proto import records_pb2 as pb
from ravenna.units import KIB

T = TypeVar("T")

# Up to these, the work costs the event loop less than it would to hand it to a thread.
_INLINE_LOOKUPS_MAX = 64
_INLINE_VISITED_BYTES_MAX = 16 * KIB


class ListedCopy(NamedTuple):
    """A listed pack that holds an object, and what it holds it as."""

    pack: pb.Pack
    object_type: int
    rank: int

    @property
    def is_condemned(self) -> bool:
        """Whether a collection is about to unlist the pack, so that no write may rely on it."""
        return self.pack.status == pb.Pack.CONDEMNED


class StoredObjects:
    """The objects of one repository's listed packs.

    Only the manifest says what is present: a file left in the cache proves nothing.
    """

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._follower = locator.follower
        self._cache = locator.ranges.cache
        self._runtime = locator.ranges.runtime

    async def find(self, oids: set[bytes]) -> dict[bytes, ListedCopy]:
        """Find a pack for each of the objects that is present: a condemned one only if it is in no other.

        An object is left out only after a fresh read of the log.
        """
        at_hand = self._find_nowait(oids)
        if at_hand:
            return at_hand

        async def search() -> dict[bytes, ListedCopy]:
            places, _ = await self._find(oids)
            return places

        return await retry_if_repacked(self._follower, self._runtime, search)

    async def starting_with(self, digits: str) -> list[bytes]:
        """The oids that start with these hex digits, or some of them if there are many."""

        async def search() -> list[bytes]:
            packs = list(self._follower.state.packs.values())
            first_bytes = range(int(digits[:2].ljust(2, "0"), 16), int(digits[:2].ljust(2, "f"), 16) + 1)
            find = partial(local.starting_with, digits=digits, format=self._locator.format)
            return await self._read_rows(packs, (INDEX,), first_bytes, find)

        return await retry_if_repacked(self._follower, self._runtime, search)

    @asynccontextmanager
    async def readable(self, oids: Iterable[bytes]) -> AsyncIterator[ObjectSources]:
        """Have these objects at hand, as far as they are listed, until the block ends.

        A few small ones are read by range. For the rest, the packs that they need are downloaded.
        """
        wanted = set(oids)
        contents = await self._read_by_range(wanted)
        rest = wanted - contents.keys()
        if not rest:
            yield ObjectSources(contents, ranks={}, packs=())
            return
        async with AsyncExitStack() as pins:
            pin = partial(self._pin_chains, rest, pins)
            ranks, packs = await retry_if_repacked(self._follower, self._runtime, pin)
            yield ObjectSources(contents, ranks, packs)

    async def visit(
        self, oids: set[bytes], bytes_max: int, visit: Callable[[bytes, int, bytes], None]
    ) -> None:
        """Call `visit`, maybe in a thread, with the oid, type and content of each object that is present."""

        def read_all(sources: ObjectSources) -> None:
            with sources.reading(self._locator.format, bytes_max) as read:
                for oid in sorted(oids):
                    found = read(oid)
                    if found:
                        visit(oid, found.object_type, found.content)

        async with self.readable(oids) as sources:
            size_bytes = sum(len(found.content) for found in sources.contents.values())
            if not sources.packs and size_bytes <= _INLINE_VISITED_BYTES_MAX:
                read_all(sources)
                await asyncio.sleep(0)  # A caller may make thousands of visits in a row.
                return
            with disk_errors("read its cache"):
                await self._runtime.threads.run(read_all, sources)

    async def _read_by_range(self, oids: set[bytes]) -> dict[bytes, RankedObject]:
        """Read as many of the objects as one job may hold in memory, or none if they are too many."""
        limits = self._runtime.limits
        budget = ReadBudget(limits.check.memory_objects_max, limits.fetch.read_inflated_bytes_max)
        reader = ObjectReader(self._locator, budget)
        contents: dict[bytes, RankedObject] = {}
        bytes_left = limits.check.memory_inflated_bytes_max

        async def read(oid: bytes) -> None:
            nonlocal bytes_left
            found = await reader.base(oid)
            if found:
                contents[oid] = found
                bytes_left -= len(found.content)
                if bytes_left < 0:
                    raise TooLarge

        if len(oids) <= reader.objects_left:
            with suppress(TooLarge):
                await reader.for_each(sorted(oids), read)
        return contents

    async def _pin_chains(
        self, oids: set[bytes], pins: AsyncExitStack
    ) -> tuple[dict[bytes, int], list[LocalPack]]:
        """Pin packs that hold the objects with their delta chains, until `pins` is closed.

        Returns the ranks of the objects that are present, and those packs.
        """

        async def pin(packs: Iterable[pb.Pack]) -> list[LocalPack]:
            unique = list({pack.name: pack for pack in packs}.values())
            guarded = checked.guarded(self._cache, self._follower.id, unique, PARTS)
            return await pins.enter_async_context(guarded)

        places, listed = await self._find(oids)
        needed = [place.pack for place in places.values()]
        deltas = [oid for oid, place in places.items() if place.rank]
        if deltas:
            # A chain may pass through any of the thin packs, which are small, and ends in one more pack.
            thin = [pack for pack in listed if pack.thin]
            with disk_errors("read its cache"):
                local_thin = await pin(thin)
                ends = await self._runtime.threads.run(
                    local.bases_elsewhere, local_thin, deltas, self._locator.format
                )
            end_places = await self._search(ends, [pack for pack in listed if not pack.thin])
            # The thin packs come first, so that a reader chooses the copies that were followed here.
            needed = [*thin, *needed, *(place.pack for place in end_places.values())]
        ranks = {oid: UNTRUSTED if place.is_condemned else place.rank for oid, place in places.items()}
        return ranks, await pin(needed)

    def _find_nowait(self, oids: set[bytes]) -> dict[bytes, ListedCopy] | None:
        """What `find` gives, if the objects are few and the rows in memory show a trusted copy of each."""
        if len(oids) > _INLINE_LOOKUPS_MAX:
            return None
        places = {}
        for oid in oids:
            location = self._locator.lookup_nowait(oid)
            if not location or location.listed.pack.status == pb.Pack.CONDEMNED:
                return None
            places[oid] = ListedCopy(location.listed.pack, location.object_type, location.rank)
        return places

    async def _find(self, oids: set[bytes]) -> tuple[dict[bytes, ListedCopy], list[pb.Pack]]:
        """The places of the objects, and the manifest in which they were found."""
        listed = list(self._follower.state.packs.values())
        places = await self._search(oids, listed)
        if len(places) == len(oids):
            return places, listed

        # Someone else may just have pushed the others.
        await self._follower.refresh()
        searched_names = {pack.name for pack in listed}
        manifest = self._follower.state.packs
        listed = list(manifest.values())
        new = [pack for pack in listed if pack.name not in searched_names]
        if any(manifest.get(place.pack.name) != place.pack for place in places.values()):
            # A pack in which something was found has gone or has changed its status.
            places = await self._search(oids, listed)
        elif new:
            places |= await self._search(oids - places.keys(), new)
        return places, listed

    async def _read_rows(
        self,
        packs: Sequence[pb.Pack],
        parts: Sequence[str],
        first_bytes: Collection[int],
        job: Callable[[list[LocalPack]], T],
    ) -> T:
        """Run a search for oids with these first bytes in the packs' indexes, in a thread."""
        rows = checked.SoughtRows(lambda _: first_bytes, self._locator.format)
        return await checked.search(self._cache, self._follower.id, packs, parts, job, rows)

    async def _search(self, oids: set[bytes], packs: Sequence[pb.Pack]) -> dict[bytes, ListedCopy]:
        """Search the indexes of these packs, the trusted ones first, until every object is found."""
        places: dict[bytes, ListedCopy] = {}
        trusted = [pack for pack in packs if pack.status != pb.Pack.CONDEMNED]
        condemned = [pack for pack in packs if pack.status == pb.Pack.CONDEMNED]
        for batch in chain(search_batches(trusted), search_batches(condemned)):
            if not oids:
                break
            by_name = {pack.name: pack for pack in batch}
            find = partial(local.find, oids=oids, format=self._locator.format)
            found = await self._read_rows(batch, (INDEX, KINDS), {oid[0] for oid in oids}, find)
            for oid, (pack_name, object_type, rank) in found.items():
                places[oid] = ListedCopy(by_name[pack_name], object_type, rank)
            oids = oids - found.keys()
        return places
