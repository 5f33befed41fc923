"""Find where one repository's objects are stored, from sections of its indexes that are held in memory."""

import weakref

from ravenna.errors import disk_errors
from ravenna.git.entries import BadEntry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.packindex import Layout, PackIndex, Section
from ravenna.packs.local import INDEX, KINDS, LocalPack
from ravenna.packs.ranges import ListedPack, Ranges
from ravenna.packs.stored import search_batches
from ravenna.refcas.follower import Follower

_LAID_OUT_PER_COPY = 64  # Laying out this many objects costs about as much as one copy with no layout.


class Location:
    __slots__ = ("crc32", "kind", "listed", "offset")

    def __init__(self, listed: ListedPack, section: Section, row: int) -> None:
        self.listed = listed
        self.offset = section.offsets[row]
        self.crc32 = section.crcs[row]  # of the entry
        self.kind = section.kinds[row]


class Locator:
    """It searches every listed pack, condemned ones too, as of the follower's version."""

    def __init__(self, follower: Follower, ranges: Ranges) -> None:
        self.follower = follower
        self.ranges = ranges
        # Objects that belong together mostly lie together, so the last hit comes first.
        self._packs: list[ListedPack] = []
        self._version = 0

    @property
    def format(self) -> ObjectFormat:
        return FORMATS[self.follower.state.header.object_format]

    def at_hand(self, oid: bytes) -> Location | None:
        """Searches only what is in memory."""
        if self._version != self.follower.state.version:
            self._follow()
        packs, first_byte = self._packs, oid[0]
        for listed in packs:
            if (section := listed.sections[first_byte >> listed.shift]()) and (row := section.row(oid)) >= 0:
                if listed is not packs[0]:
                    packs.remove(listed)
                    packs.insert(0, listed)
                return Location(listed, section, row)
        return None

    async def locate(self, oid: bytes) -> Location | None:
        """Raises `Damaged`."""
        if location := self.at_hand(oid):
            return location
        first_byte = oid[0]
        unread = [listed for listed in self._packs if not listed.sections[first_byte >> listed.shift]()]
        by_name = {listed.pack.name: listed for listed in unread}
        for batch in search_batches(sorted((each.pack for each in unread), key=lambda pack: pack.created_ms)):
            some = [by_name[pack.name] for pack in batch]
            for listed, section in zip(some, await self._load(some, first_byte), strict=True):
                if (row := section.row(oid)) >= 0:
                    return Location(listed, section, row)
        return None

    async def offset_in(self, listed: ListedPack, base: bytes) -> int:
        """Of a delta's base. Another pack's copy might itself be a delta on that very object."""
        section = listed.sections[base[0] >> listed.shift]() or (await self._load([listed], base[0]))[0]
        if (row := section.row(base)) < 0:
            raise BadEntry("its delta base is not in the pack")
        return section.offsets[row]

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
        if listed.copied * _LAID_OUT_PER_COPY < pack.objects or size_bytes > ranges.sections.item_bytes_max:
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
        state = self.follower.state
        kept = [listed for listed in self._packs if listed.pack.name in state.packs]
        if len(kept) < len(state.packs):
            old = {listed.pack.name for listed in kept}
            kept[:0] = [
                ListedPack(self.follower.id, p) for p in reversed(state.packs.values()) if p.name not in old
            ]
        self._packs, self._version = kept, state.version

    async def _load(self, some: list[ListedPack], first_byte: int) -> list[Section]:
        format, ranges = self.format, self.ranges

        def cut(packs: list[LocalPack]) -> list[Section]:
            sections = []
            for listed, local in zip(some, packs, strict=True):
                start = first_byte >> listed.shift << listed.shift
                with local.open(INDEX) as index, local.open(KINDS) as kinds:
                    sections.append(
                        PackIndex(index, format).section(range(start, start + (1 << listed.shift)), kinds)
                    )
            return sections

        async with ranges.cache.pinned(
            self.follower.id, [each.pack for each in some], (INDEX, KINDS)
        ) as packs:
            with disk_errors("read its cache"):
                in_memory = all(local.in_memory for local in packs)
                sections = cut(packs) if in_memory else await ranges.runtime.threads.run(cut, packs)
        for listed, section in zip(some, sections, strict=True):
            if not listed.sections[first_byte >> listed.shift]():
                listed.sections[first_byte >> listed.shift] = weakref.ref(section)
                ranges.sections.put(section, section, section.size_bytes)
        return sections
