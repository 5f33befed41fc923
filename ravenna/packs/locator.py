"""Find where one repository's objects are stored, from sections of its indexes that are held in memory."""

import asyncio
import weakref
from collections.abc import Iterable

from ravenna.errors import disk_errors
from ravenna.git.entries import BadEntry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.packindex import Layout, PackIndex, Section
from ravenna.packs import compiled_reads
from ravenna.packs.local import INDEX, KINDS, LocalPack
from ravenna.packs.ranges import ListedPack, RangeReader
from ravenna.packs.ranks import KIND_OF, RANK_MAX, RANK_OF
from ravenna.packs.stored import DamagedPack, search_batches
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower

_LAID_OUT_PER_COPY = 64  # Laying out this many objects costs about as much as one copy with no layout.


_CUT_AT_ONCE_OBJECTS_MAX = 65_536
_ANY_RANK = RANK_MAX + 1


class Location:
    """One stored copy of an object."""

    __slots__ = ("crc32", "kind", "listed", "offset", "rank")

    def __init__(self, listed: ListedPack, offset: int, crc32: int | None, kinds_byte: int) -> None:
        self.listed = listed
        self.offset = offset
        self.crc32 = crc32  # of the entry, if it was found through the index
        self.kind = KIND_OF[kinds_byte]
        self.rank = RANK_OF[kinds_byte]


class Locator:
    """It searches every listed pack, condemned ones too, as of the follower's version."""

    def __init__(self, follower: Follower, ranges: RangeReader) -> None:
        self.follower = follower
        self.ranges = ranges
        # Objects that belong together mostly lie together, so the last hit comes first.
        self._packs: list[ListedPack] = []
        self._version = 0
        self._cutting = asyncio.Lock()

    @property
    def format(self) -> ObjectFormat:
        return FORMATS[self.follower.state.header.object_format]

    def packs(self) -> list[ListedPack]:
        """Those that are listed, in the order in which to search them. A search may reorder the list."""
        if self._version != self.follower.state.version:
            self._follow()
        return self._packs

    def at_hand(self, oid: bytes, rank_below: int = _ANY_RANK) -> Location | None:
        """Searches only what is in memory."""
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
        """Raises `DamagedPack`."""
        return self.at_hand(oid, rank_below) or await self._search_unread(self._packs, oid, rank_below)

    async def locate_trusted(self, oid: bytes) -> Location | None:
        """A copy in a pack that is not condemned. Raises `DamagedPack`."""
        location = self.at_hand(oid)
        if location and location.listed.pack.status != pb.Pack.CONDEMNED:
            return location
        trusted = [listed for listed in self._packs if listed.pack.status != pb.Pack.CONDEMNED]
        return _search(trusted, oid, _ANY_RANK) or await self._search_unread(trusted, oid, _ANY_RANK)

    def base_at_hand(self, base: bytes, listed: ListedPack, rank: int) -> Location | None:
        """Like `locate_base`, but it searches only what is in memory."""
        if not rank:
            return _search((listed,), base, 1)
        # Neighbouring deltas mostly have their bases in one pack: their own, or the one written before it.
        likely = (listed.base_pack, listed) if listed.base_pack else (listed,)
        location = _search(likely, base, rank)
        if not location:
            location = self.at_hand(base, rank)
            if location:
                listed.base_pack = location.listed
        return location

    async def locate_base(self, base: bytes, listed: ListedPack, rank: int) -> Location:
        """The base of a delta of this rank in this pack. Raises `DamagedPack`."""
        if not rank:
            location = _search((listed,), base, 1) or await self._search_unread([listed], base, 1)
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
        format, pack = self.format, location.listed.pack

        def search(local: list[LocalPack]) -> int:
            with local[0].open(INDEX) as index:
                later = filter(location.offset.__lt__, PackIndex(index, format).offsets())
                return min(later, default=pack.pack_bytes - format.oid_bytes)

        return await self.ranges.cache.read(self.follower.id, [pack], (INDEX,), search)

    async def note_copy(self, listed: ListedPack) -> None:
        """Load the pack's layout, once copies of its entries have cost as much as that does."""
        format, pack, ranges = self.format, listed.pack, self.ranges
        listed.copied += 1
        size_bytes = Layout.size_bytes(pack.objects, format)
        if listed.copied * _LAID_OUT_PER_COPY < pack.objects or size_bytes > ranges.sections.item_weight_max:
            return
        listed.copied = 0

        def lay_out(local: LocalPack) -> Layout:
            with local.open(INDEX) as index:
                return Layout(PackIndex(index, format), pack.pack_bytes, format)

        async with ranges.cache.pinned(self.follower.id, [pack], (INDEX,)) as [local]:
            with disk_errors("read its cache"):
                layout = (
                    lay_out(local) if local.in_memory else await ranges.runtime.threads.run(lay_out, local)
                )
        listed.layout = weakref.ref(layout)
        ranges.sections.put(layout, layout, size_bytes)

    def _follow(self) -> None:
        """Take up the follower's current list of packs."""
        state, repository_id = self.follower.state, self.follower.id
        unseen = dict(state.packs)
        kept = []
        for listed in self._packs:
            if pack := unseen.pop(listed.pack.name, None):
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

    async def _search_unread(self, packs: list[ListedPack], oid: bytes, rank_below: int) -> Location | None:
        """Search those of the packs whose section for this object is not in memory."""
        first_byte = oid[0]
        unread = {
            listed.pack.name: listed for listed in packs if not listed.sections[first_byte >> listed.shift]()
        }
        oldest_first = sorted((listed.pack for listed in unread.values()), key=lambda pack: pack.created_ms)
        for batch in search_batches(oldest_first):
            some = [unread[pack.name] for pack in batch]
            for listed, section in zip(some, await self._load(some, first_byte), strict=True):
                row = section.row(oid)
                if row >= 0 and RANK_OF[section.kinds[row]] < rank_below:
                    return Location(listed, section.offsets[row], section.crcs[row], section.kinds[row])
        return None

    async def _load(self, some: list[ListedPack], first_byte: int) -> list[Section]:
        """Each pack's section for ids that start with this byte."""
        format, ranges = self.format, self.ranges

        def cut(wanted: list[tuple[ListedPack, LocalPack]]) -> list[dict[int, Section]]:
            return [_cut_sections(listed, local, first_byte, format) for listed, local in wanted]

        pinned = ranges.cache.pinned(self.follower.id, [each.pack for each in some], (INDEX, KINDS))
        async with pinned as packs, self._cutting:
            # Requests that arrive together lack the same sections, and another may have cut them by now.
            found = {listed: listed.sections[first_byte >> listed.shift]() for listed in some}
            wanted = [(listed, local) for listed, local in zip(some, packs, strict=True) if not found[listed]]
            with disk_errors("read its cache"):
                in_memory = all(local.in_memory for _, local in wanted)
                cuts = cut(wanted) if in_memory else await ranges.runtime.threads.run(cut, wanted)
            for (listed, _), sections in zip(wanted, cuts, strict=True):
                listed.searched = True
                found[listed] = sections[first_byte >> listed.shift]
                for number, section in sections.items():
                    listed.sections[number] = weakref.ref(section)
                    ranges.sections.put(section, section, section.size_bytes)
        return [section for section in found.values() if section]


def _cut_sections(
    listed: ListedPack, local: LocalPack, first_byte: int, format: ObjectFormat
) -> dict[int, Section]:
    """The section for this first byte, and perhaps others, by their numbers. Blocks.

    Ids are random, so all of a pack's sections are soon needed, and opening it costs more than cutting a few.
    They come together only the first time: if some have been dropped since, there is no room for all.
    """
    if listed.searched or listed.pack.objects > _CUT_AT_ONCE_OBJECTS_MAX:
        numbers = [first_byte >> listed.shift]
    else:
        numbers = list(range(len(listed.sections)))
    with local.open(INDEX) as data, local.open(KINDS) as kinds:
        index = PackIndex(data, format)
        return {n: index.section(range(n << listed.shift, (n + 1) << listed.shift), kinds) for n in numbers}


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
