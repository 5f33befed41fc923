"""Find and read the objects of one repository's listed packs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain
from typing import NamedTuple, TypeVar

from ravenna.errors import Unavailable, disk_errors
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.packs import local
from ravenna.packs.cache import PackCache
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.stored import Damaged
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.runtime import Runtime

T = TypeVar("T")

_FIRST_SEARCH_PACKS = 4
_SEARCH_PACKS_MAX = 256


class Place(NamedTuple):
    pack: pb.Pack
    kind: int


async def following_manifest(follower: Follower, runtime: Runtime, job: Callable[[], Awaitable[T]]) -> T:
    """Run a job that reads the listed packs, and again if one of them is replaced under it."""
    for _ in range(runtime.limits.fence_retries_max):
        try:
            return await job()
        except Damaged as damage:
            await follower.refresh()
            if damage.name in follower.state.packs:
                raise
    raise Unavailable("the repository's packs keep changing; try again")


class StoredObjects:
    """Only the manifest says what is present: a file left in the cache proves nothing."""

    def __init__(self, follower: Follower, cache: PackCache, runtime: Runtime) -> None:
        self._follower = follower
        self._cache = cache
        self._runtime = runtime

    @property
    def _format(self) -> ObjectFormat:
        return FORMATS[self._follower.state.header.object_format]

    async def find(self, oids: set[bytes]) -> dict[bytes, Place]:
        """Where those that are listed are: in a condemned pack only if they are in no other."""
        return await following_manifest(self._follower, self._runtime, lambda: self._find(oids))

    @asynccontextmanager
    async def readable(self, oids: Iterable[bytes]) -> AsyncIterator[dict[bytes, LocalPack]]:
        """For each object that is present, a pack that holds it and is at hand until the block ends."""
        wanted = set(oids)
        async with AsyncExitStack() as stack:

            async def pin() -> dict[bytes, LocalPack]:
                places = await self._find(wanted)
                held = {place.pack.name: place.pack for place in places.values()}
                packs = [held[name] for name in sorted(held)]
                pinned = self._cache.pinned(self._follower.id, packs, (PACK, INDEX))
                by_name = {pack.name: pack for pack in await stack.enter_async_context(pinned)}
                return {oid: by_name[place.pack.name] for oid, place in places.items()}

            yield await following_manifest(self._follower, self._runtime, pin) if wanted else {}

    async def visit(
        self, oids: set[bytes], bytes_max: int, visit: Callable[[bytes, int, bytes], None]
    ) -> None:
        """Call `visit`, in a thread, with the id, kind and content of each object that is present."""

        def read_all(packs: dict[bytes, LocalPack]) -> None:
            for oid, pack in packs.items():
                visit(oid, *local.read(pack, oid, self._format, bytes_max))

        async with self.readable(oids) as packs:
            with disk_errors("read its cache"):
                await self._runtime.threads.run(read_all, packs)

    async def _find(self, oids: set[bytes]) -> dict[bytes, Place]:
        version = self._follower.state.version
        places = await self._search(oids)
        if absent := oids - places.keys():  # Someone else may just have pushed them.
            await self._follower.refresh()
            if self._follower.state.version != version:
                places |= await self._search(absent)
        return places

    async def _search(self, oids: set[bytes]) -> dict[bytes, Place]:
        state = self._follower.state
        packs = _likeliest_first(state.packs_that_are(pb.Pack.ACTIVE, pb.Pack.SEALED))
        packs += state.packs_that_are(pb.Pack.CONDEMNED)
        places: dict[bytes, Place] = {}
        at, step = 0, _FIRST_SEARCH_PACKS
        while oids and at < len(packs):
            some = {pack.name: pack for pack in packs[at : at + step]}
            async with self._cache.pinned(self._follower.id, list(some.values()), (INDEX, KINDS)) as at_hand:
                with disk_errors("read its cache"):
                    found = await self._runtime.threads.run(local.find, at_hand, oids, self._format)
            places.update((oid, Place(some[name], kind)) for oid, (name, kind) in found.items())
            oids = oids - found.keys()
            at, step = at + step, min(4 * step, _SEARCH_PACKS_MAX)
        return places


def _likeliest_first(packs: Sequence[pb.Pack]) -> list[pb.Pack]:
    """What a push refers to is mostly either very new or in one of the largest packs."""
    largest = sorted(packs, key=lambda pack: -pack.objects)
    alternating = chain.from_iterable(zip(reversed(packs), largest, strict=True))
    return list({pack.name: pack for pack in alternating}.values())
