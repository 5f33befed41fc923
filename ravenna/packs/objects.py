"""Find and read many of one repository's objects at once, as a push does."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from ravenna.errors import disk_errors
from ravenna.git.entries import TooLarge
from ravenna.git.unpack import Budget
from ravenna.packs import local
from ravenna.packs.local import INDEX, KINDS, PACK, Source
from ravenna.packs.locator import Locator
from ravenna.packs.reader import ObjectMissing, Reader
from ravenna.packs.stored import following_manifest, search_batches
from ravenna.proto import records_pb2 as pb


class Place(NamedTuple):
    pack: pb.Pack
    kind: int


class StoredObjects:
    """Only the manifest says what is present: a file left in the cache proves nothing."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._follower = locator.follower
        self._cache = locator.ranges.cache
        self._runtime = locator.ranges.runtime

    async def find(self, oids: set[bytes]) -> dict[bytes, Place]:
        """Where those that are listed are: in a condemned pack only if they are in no other."""
        return await following_manifest(self._follower, self._runtime, lambda: self._find(oids))

    async def starting_with(self, digits: str) -> list[bytes]:
        """The ids that start with these hex digits, or some of them if there are many."""

        async def search() -> list[bytes]:
            packs = list(self._follower.state.packs.values())
            find = partial(local.starting_with, digits=digits, format=self._locator.format)
            return await self._cache.read(self._follower.id, packs, (INDEX,), find)

        return await following_manifest(self._follower, self._runtime, search)

    @asynccontextmanager
    async def readable(self, oids: Iterable[bytes]) -> AsyncIterator[dict[bytes, Source]]:
        """For each object that is present, its content; or if there is too much of that, a pack that holds
        it and is at hand until the block ends."""
        wanted = set(oids)
        sources, rest = await self._read_some(wanted)
        async with AsyncExitStack() as stack:

            async def pin() -> dict[bytes, Source]:
                places = await self._find(rest)
                held = {place.pack.name: place.pack for place in places.values()}
                packs = [held[name] for name in sorted(held)]
                pinned = self._cache.pinned(self._follower.id, packs, (PACK, INDEX))
                by_name = {pack.name: pack for pack in await stack.enter_async_context(pinned)}
                return {oid: by_name[place.pack.name] for oid, place in places.items()}

            yield sources | (await following_manifest(self._follower, self._runtime, pin) if rest else {})

    async def visit(
        self, oids: set[bytes], bytes_max: int, visit: Callable[[bytes, int, bytes], None]
    ) -> None:
        """Call `visit`, in a thread, with the id, kind and content of each object that is present."""

        def read_all(sources: dict[bytes, Source]) -> None:
            for oid, source in sources.items():
                visit(oid, *local.read(source, oid, self._locator.format, bytes_max))

        async with self.readable(oids) as sources:
            with disk_errors("read its cache"):
                await self._runtime.threads.run(read_all, sources)

    async def _read_some(self, oids: set[bytes]) -> tuple[dict[bytes, Source], set[bytes]]:
        """Returns the contents, and the objects that are left."""
        limits, sources = self._runtime.limits, dict[bytes, Source]()
        reader = Reader(self._locator, Budget(limits.memory_objects_max, limits.read_inflated_bytes_max))
        bytes_left = limits.memory_inflated_bytes_max

        async def read(oid: bytes) -> None:
            nonlocal bytes_left
            with suppress(ObjectMissing):
                sources[oid] = found = await reader.read(oid)
                if (bytes_left := bytes_left - len(found[1])) < 0:
                    raise TooLarge

        if len(oids) <= reader.objects_left:
            with suppress(TooLarge):
                await reader.for_each(sorted(oids), read)
        return sources, oids - sources.keys()

    async def _find(self, oids: set[bytes]) -> dict[bytes, Place]:
        version = self._follower.state.version
        places = await self._search(oids)
        if absent := oids - places.keys():  # Someone else may just have pushed them.
            await self._follower.refresh()
            if self._follower.state.version != version:
                places |= await self._search(absent)
        return places

    async def _search(self, oids: set[bytes]) -> dict[bytes, Place]:
        state, places = self._follower.state, dict[bytes, Place]()
        trusted = state.packs_that_are(pb.Pack.ACTIVE, pb.Pack.SEALED)
        for batch in chain(search_batches(trusted), search_batches(state.packs_that_are(pb.Pack.CONDEMNED))):
            if not oids:
                break
            some = {pack.name: pack for pack in batch}
            find = partial(local.find, oids=oids, format=self._locator.format)
            found = await self._cache.read(self._follower.id, batch, (INDEX, KINDS), find)
            places.update((oid, Place(some[name], kind)) for oid, (name, kind, _) in found.items())
            oids = oids - found.keys()
        return places
