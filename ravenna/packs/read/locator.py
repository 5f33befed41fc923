"""Find where one repository's objects are stored: in which pack, and at which offset.

A search runs on the event loop, so it cannot read index files. It uses *sections* (`packindex.Section`):
copies in memory of the rows of an index whose oids start with certain bytes. A search first tries the
sections that are in memory, with no wait. Only if that fails does it load the missing ones, a few packs at a
time.

One cache, `RangeReader.sections`, owns the sections of all repositories. A pack refers to its own weakly, so
eviction needs to tell no one.
"""

import asyncio
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ravenna.errors import RavennaError
from ravenna.git.entries import BadEntry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.packindex import PackIndex, ReverseIndex, Section
from ravenna.packs.ranks import RANK_MAX, RANK_OF, TYPE_OF
from ravenna.packs.read import compiled_reads
from ravenna.packs.read.local import INDEX, KINDS, LocalPack
from ravenna.packs.read.ranges import ListedPack, RangeReader
from ravenna.packs.store import checked
from ravenna.packs.store.stored import DamagedPack, search_batches
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower

T = TypeVar("T")

_INDEXED_PER_COPY = 64  # Indexing this many objects costs about as much as one copy with no reverse index.
_LOADED_AT_ONCE_OBJECTS_MAX = 65_536  # The sections of a larger pack are loaded one by one.

# Values of `rank_below`.
_ANY_RANK = RANK_MAX + 1
_ONLY_RANK_0 = 1


class Location:
    """One stored copy of an object."""

    __slots__ = ("crc32", "listed", "object_type", "offset", "rank")

    def __init__(self, listed: ListedPack, offset: int, crc32: int | None, kinds_byte: int) -> None:
        self.listed = listed
        self.offset = offset
        self.crc32 = crc32  # of the entry, if it was found through the index
        self.object_type = TYPE_OF[kinds_byte]
        self.rank = RANK_OF[kinds_byte]


@dataclass
class _Load:
    """One read of some sections, for which other requests may wait."""

    ended: asyncio.Event = field(default_factory=asyncio.Event)
    failure: RavennaError | None = None

    async def wait(self) -> None:
        """Wait for its end. A failure is shared, or else the waiters would sit out an outage one by one."""
        await self.ended.wait()
        if self.failure:
            raise self.failure


class Locator:
    """Finds the objects of one repository.

    It searches every listed pack, condemned ones too, as of the follower's version. A search gives the first
    copy that it meets whose rank is under `rank_below`, which need not be the copy of least rank.
    """

    def __init__(self, follower: Follower, ranges: RangeReader) -> None:
        self.follower = follower
        self.ranges = ranges
        # Objects that belong together mostly lie together, so the last hit comes first.
        self._packs: list[ListedPack] = []
        self._version = 0  # of the state that `_packs` was taken from
        # The sections that are being read, by pack and number.
        self._loads: dict[tuple[ListedPack, int], _Load] = {}

    @property
    def format(self) -> ObjectFormat:
        """The repository's object format."""
        return FORMATS[self.follower.state.header.object_format]

    def packs(self) -> list[ListedPack]:
        """The listed packs, in the order in which to search them. A search may reorder the list."""
        if self._version != self.follower.state.version:
            self._follow()
        return self._packs

    def lookup_nowait(self, oid: bytes, rank_below: int = _ANY_RANK) -> Location | None:
        """Find a copy with no wait. It searches only what is in memory, so None does not mean absent."""
        packs = self.packs()
        if compiled_reads.locate:
            found = compiled_reads.locate(packs, oid, rank_below)
            return Location(*found) if found else None
        location = _search(packs, oid, rank_below)
        if location and location.listed is not packs[0]:
            packs.remove(location.listed)
            packs.insert(0, location.listed)
        return location

    async def locate(self, oid: bytes, rank_below: int = _ANY_RANK) -> Location | None:
        """Find a copy, loading sections if need be. None if no listed pack has one. Raises `DamagedPack`."""
        return self.lookup_nowait(oid, rank_below) or await self._search_unloaded(
            self._packs, oid, rank_below
        )

    async def locate_trusted(self, oid: bytes) -> Location | None:
        """Like `locate`, but it finds only a copy in a pack that is not condemned."""
        location = self.lookup_nowait(oid)
        if location and location.listed.pack.status != pb.Pack.CONDEMNED:
            return location
        trusted = [listed for listed in self._packs if listed.pack.status != pb.Pack.CONDEMNED]
        return _search(trusted, oid, _ANY_RANK) or await self._search_unloaded(trusted, oid, _ANY_RANK)

    def base_nowait(self, base: bytes, listed: ListedPack, rank: int) -> Location | None:
        """Like `locate_base`, but it searches only what is in memory, and gives None if that fails."""
        if not rank:
            return _search((listed,), base, _ONLY_RANK_0)
        # Neighbouring deltas mostly have their bases in one pack: their own, or the one written before it.
        likely = (listed.base_pack, listed) if listed.base_pack else (listed,)
        location = _search(likely, base, rank)
        if not location:
            location = self.lookup_nowait(base, rank)
            if location:
                listed.base_pack = location.listed
        return location

    async def locate_base(self, base: bytes, listed: ListedPack, rank: int) -> Location:
        """Find the base of a delta that has this rank and is in this pack.

        A delta of rank 0 has it in the same pack, or else this raises `BadEntry`. Any other needs a copy of
        lower rank in some pack, or else this raises `DamagedPack`.
        """
        if not rank:
            location = _search((listed,), base, _ONLY_RANK_0)
            if not location:
                location = await self._search_unloaded([listed], base, _ONLY_RANK_0)
            if not location:
                raise BadEntry("its delta base is not in the pack")
            return location
        location = await self.locate(base, rank)
        if not location:
            # That is no loss if a collection has just dropped the delta's pack too.
            name = listed.pack.name
            raise DamagedPack(
                f"pack {name} has a delta on {base.hex()}, but no listed pack has that base", name
            )
        return location

    async def end_of(self, location: Location) -> int:
        """Where an entry ends. This reads all of an index, so it is for large entries."""
        format = self.format
        pack = location.listed.pack

        def search(local: list[LocalPack]) -> int:
            with local[0].open(INDEX) as index:
                later = filter(location.offset.__lt__, PackIndex(index, format).offsets())
                return min(later, default=pack.pack_bytes - format.oid_bytes)

        return await checked.search(self.ranges.cache, self.follower.id, [pack], (INDEX,), search)

    async def maybe_load_reverse_index(self, listed: ListedPack) -> None:
        """Count an entry that is copied out of a pack with no `ReverseIndex` at hand.

        Once such copies have cost as much as loading the reverse index does, it is loaded.
        """
        format = self.format
        pack = listed.pack
        ranges = self.ranges
        listed.copied += 1
        size_bytes = ReverseIndex.size_bytes(pack.objects, format)
        if listed.copied * _INDEXED_PER_COPY < pack.objects or size_bytes > ranges.sections.item_weight_max:
            return
        listed.copied = 0

        def load(local: list[LocalPack]) -> ReverseIndex:
            with local[0].open(INDEX) as index:
                return ReverseIndex(PackIndex(index, format), pack.pack_bytes, format)

        reverse_index = await self._read_indexes([pack], (INDEX,), load)
        listed.reverse_index = weakref.ref(reverse_index)
        ranges.sections.put(reverse_index, reverse_index, size_bytes)

    def _follow(self) -> None:
        """Take up the follower's current list of packs. New packs go to the front, the newest first."""
        state = self.follower.state
        repository_id = self.follower.id
        unseen = dict(state.packs)
        kept = []
        for listed in self._packs:
            pack = unseen.pop(listed.pack.name, None)
            if pack:
                listed.pack = pack  # Its status may have changed.
                kept.append(listed)
        if len(kept) < len(self._packs):
            for listed in self._packs:
                listed.base_pack = None  # It may lead to a pack that has gone.
        new = [
            ListedPack(repository_id, pack, self.ranges.cache.stem(repository_id, pack.name))
            for pack in reversed(unseen.values())
        ]
        self._packs = new + kept
        self._version = state.version

    async def _search_unloaded(self, packs: list[ListedPack], oid: bytes, rank_below: int) -> Location | None:
        """Search those of the packs whose section for this object is not in memory."""
        first_byte = oid[0]
        unloaded = {
            listed.pack.name: listed for listed in packs if not listed.sections[first_byte >> listed.shift]()
        }
        oldest_first = sorted((listed.pack for listed in unloaded.values()), key=lambda pack: pack.created_ms)
        for batch in search_batches(oldest_first):
            listed_packs = [unloaded[pack.name] for pack in batch]
            for listed, section in zip(listed_packs, await self._load(listed_packs, first_byte), strict=True):
                row = section.row(oid)
                if row >= 0 and RANK_OF[section.kinds[row]] < rank_below:
                    return Location(listed, section.offsets[row], section.crcs[row], section.kinds[row])
        return None

    async def _load(self, listed_packs: list[ListedPack], first_byte: int) -> list[Section]:
        """Each pack's section for oids that start with this byte, in the order of the packs."""
        found: dict[ListedPack, Section] = {}  # It keeps each alive, even if the cache drops it at once.
        lacking = list(listed_packs)
        while lacking:
            # Requests that arrive together lack the same sections, so another may have loaded one by now,
            # or be at it. With one lock for all, each request would wait a turn for each before it.
            running = None
            for listed in lacking:
                number = first_byte >> listed.shift
                if section := listed.sections[number]():
                    found[listed] = section
                else:
                    running = running or self._loads.get((listed, number))
            lacking = [listed for listed in lacking if listed not in found]
            if running:
                await running.wait()
            elif lacking:
                found |= await self._read_and_cache(lacking, first_byte)
                break
        return [found[listed] for listed in listed_packs]

    async def _read_and_cache(self, packs: list[ListedPack], first_byte: int) -> dict[ListedPack, Section]:
        """Read each pack's section for this first byte, and those that are worth reading with it."""
        format = self.format
        numbers = {listed: _sections_to_read(listed, first_byte) for listed in packs}
        by_name = {listed.pack.name: listed for listed in packs}

        def first_bytes(pack: pb.Pack) -> Iterator[int]:
            listed = by_name[pack.name]
            for number in numbers[listed]:
                yield from range(number << listed.shift, (number + 1) << listed.shift)

        def read(local_packs: list[LocalPack]) -> dict[ListedPack, dict[int, Section]]:
            return {
                listed: _read_sections(local, numbers[listed], listed.shift, format)
                for listed, local in zip(packs, local_packs, strict=True)
            }

        keys = [(listed, number) for listed in packs for number in numbers[listed]]
        load = _Load()
        self._loads.update(dict.fromkeys(keys, load))
        try:
            rows = checked.SoughtRows(first_bytes, format)
            loaded = await self._read_indexes([listed.pack for listed in packs], (INDEX, KINDS), read, rows)
        except RavennaError as error:
            load.failure = error
            raise
        finally:
            for key in keys:
                self._loads.pop(key, None)
            load.ended.set()

        for listed, sections in loaded.items():
            listed.searched = True
            for number, section in sections.items():
                listed.sections[number] = weakref.ref(section)
                self.ranges.sections.put(section, section, section.size_bytes)
        return {listed: sections[first_byte >> listed.shift] for listed, sections in loaded.items()}

    async def _read_indexes(
        self,
        packs: list[pb.Pack],
        parts: Sequence[str],
        job: Callable[[list[LocalPack]], T],
        rows: checked.SoughtRows | None = None,
    ) -> T:
        """Run a job on these parts of the packs. Those in memory are small, and not worth a thread."""
        cache = self.ranges.cache
        repository_id = self.follower.id
        if all(cache.in_memory(repository_id, pack.name) for pack in packs):
            async with cache.pinned(repository_id, packs, parts) as local_packs:
                return job(local_packs)
        return await checked.search(cache, repository_id, packs, parts, job, rows)


def _sections_to_read(listed: ListedPack, first_byte: int) -> Sequence[int]:
    """Choose the numbers of a pack's section for this first byte, and perhaps of others.

    Oids are random, so all of a pack's sections are soon needed, and opening it costs more than reading a
    few. They come together only the first time: if some have been dropped since, there is no room for all.
    """
    if listed.searched or listed.pack.objects > _LOADED_AT_ONCE_OBJECTS_MAX:
        return [first_byte >> listed.shift]
    return range(len(listed.sections))


def _read_sections(
    local: LocalPack, numbers: Sequence[int], shift: int, format: ObjectFormat
) -> dict[int, Section]:
    """Read some of a pack's sections, by their numbers. Blocks."""
    with local.open(INDEX) as data, local.open(KINDS) as kinds:
        index = PackIndex(data, format)
        sections = {}
        for number in numbers:
            first_bytes = range(number << shift, (number + 1) << shift)
            sections[number] = index.section(first_bytes, kinds)
        return sections


def _search(packs: Iterable[ListedPack], oid: bytes, rank_below: int) -> Location | None:
    """The first copy of a low enough rank, in the sections that are in memory."""
    first_byte = oid[0]
    for listed in packs:
        section = listed.sections[first_byte >> listed.shift]()
        if section:
            row = section.row(oid)
            if row >= 0 and RANK_OF[section.kinds[row]] < rank_below:
                return Location(listed, section.offsets[row], section.crcs[row], section.kinds[row])
    return None
