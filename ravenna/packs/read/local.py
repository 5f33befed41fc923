"""Read packs that are on the local disk or in memory.

All of this blocks: run it in a thread or a helper. For reading on the event loop, see `reader.py`.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import DataLoss
from ravenna.git import entries
from ravenna.git.entries import BadEntry, Buffer, TooLarge
from ravenna.git.hashes import FORMATS, SHA256, ObjectFormat, content_digest
from ravenna.git.packindex import PackIndex
from ravenna.packs.ranks import RANK_MAX, RANK_OF, TYPE_OF, RankedObject
from ravenna.units import MIB

# The parts of a pack, by the suffixes of their files.
PACK = ".pack"
INDEX = ".idx"
KINDS = ".kinds"

_PREFIX_MATCHES_MAX = 64  # from each pack
_RECENT_BYTES_MAX = 32 * MIB

_EntryKey = tuple[str, str, int]  # a pack's name and stem, and an offset in it


class LocalPack(NamedTuple):
    """Where the parts of a pack are on this machine. It holds nothing open, and can be sent to a helper."""

    name: str
    stem: str  # a part's path, less its suffix
    in_memory: Mapping[str, bytes] | None = None  # if set, the parts, which may not be on disk
    pack_bytes: int = 0  # if set, the pack is only so much of its file, which C git then cannot read

    def open(self, part: str) -> AbstractContextManager[Buffer]:
        """Provide the bytes of one part for a `with` block. A file is mapped, and not read."""
        if self.in_memory:
            return nullcontext(self.in_memory[part])
        return mapped(self.stem + part, self.pack_bytes if part == PACK else 0)


class HeldCopy(NamedTuple):
    """Which pack holds an object, and as what."""

    pack_name: str
    object_type: int
    rank: int


@contextmanager
def mapped(path: str, size_bytes: int = 0) -> Iterator[Buffer]:
    """Map a file, or so much of its start, into memory, read-only, until the block ends."""
    with open(path, "rb", buffering=0) as file:
        if not file.seek(0, os.SEEK_END):  # An empty file cannot be mapped.
            yield b""
            return
        with mmap.mmap(file.fileno(), size_bytes, access=mmap.ACCESS_READ) as data:
            yield data


def find(packs: Sequence[LocalPack], oids: set[bytes], format: ObjectFormat) -> dict[bytes, HeldCopy]:
    """For each of the objects that the packs hold, its copy in the first pack that has one."""
    found: dict[bytes, HeldCopy] = {}
    for pack in packs:
        with pack.open(INDEX) as data:
            positions = dict(PackIndex(data, format).positions(oids))
        if not positions:
            continue
        with pack.open(KINDS) as kinds:
            for oid, position in positions.items():
                kinds_byte = kinds[position]
                found[oid] = HeldCopy(pack.name, TYPE_OF[kinds_byte], RANK_OF[kinds_byte])
        oids = oids - positions.keys()
        if not oids:
            break
    return found


def starting_with(packs: Sequence[LocalPack], digits: str, format: ObjectFormat) -> list[bytes]:
    """The oids in these packs that start with these hex digits, in order. Of very many, only some."""
    lowest = bytes.fromhex(digits.ljust(2 * format.oid_bytes, "0"))
    found: set[bytes] = set()
    for pack in packs:
        with pack.open(INDEX) as data:
            index = PackIndex(data, format)
            first = bisect_left(range(index.count), lowest, key=index.oid)
            near = map(index.oid, range(first, min(first + _PREFIX_MATCHES_MAX, index.count)))
            found.update(oid for oid in near if oid.hex().startswith(digits))
    return sorted(found)


class Copy(NamedTuple):
    """One entry of a pack in a `PackSet`."""

    pack: LocalPack
    offset: int
    object_type: int
    rank: int


class PackSet:
    """Reads objects out of some packs together, following deltas from one pack into another.

    A pack's files are opened when they are first needed, and stay open until the `with` block ends.
    """

    def __init__(self, packs: Sequence[LocalPack], format: ObjectFormat) -> None:
        self._packs = packs
        self._format = format
        self._files = ExitStack()
        # The contents that were rebuilt last, since chains share their bases.
        self._recent: LruCache[_EntryKey, bytes] = LruCache.of_bytes(_RECENT_BYTES_MAX)
        self._parts: dict[tuple[str, str, str], Buffer] = {}  # by a pack's name and stem, and a suffix
        self._indexes: dict[tuple[str, str], PackIndex] = {}

    def __enter__(self) -> "PackSet":
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def find(self, oid: bytes) -> Copy | None:
        """The object's copy of least rank, or None if no pack holds it."""
        least = None
        for pack in self._packs:
            copy = self._copy_in(pack, oid)
            if copy and (not least or copy.rank < least.rank):
                least = copy
                if not copy.rank:
                    break
        return least

    def base_of(self, delta: Copy) -> tuple[bytes, Copy | None]:
        """For an entry of rank above 0: its base's oid, and a copy of that with a lower rank, if any."""
        data = self._part(delta.pack, PACK)
        _, _, base, _ = entries.read_header(data, delta.offset, self._format.oid_bytes)
        if not isinstance(base, bytes):
            raise BadEntry("it has a rank, and does not name a base")
        for pack in (delta.pack, *self._packs):  # After a merge, it is mostly in the same pack.
            copy = self._copy_in(pack, base)
            if copy and copy.rank < delta.rank:
                return base, copy
        return base, None

    def read(self, oid: bytes, bytes_max: int) -> tuple[int, bytes]:
        """An object's type and content, checked against its oid.

        Raises `TooLarge` if it, or a base of it, is over `bytes_max`, and `DataLoss` if it cannot be read.
        """
        with self._reading(oid) as copy:
            content = self._content(copy, bytes_max)
            if self._format.oid(copy.object_type, content) != oid:
                raise BadEntry("its content does not match its id")
            return copy.object_type, content

    def digest(self, oid: bytes, bytes_max: int) -> bytes:
        """An object's `content_digest`. One that is stored whole may be of any size."""
        with self._reading(oid) as copy:
            data = self._part(copy.pack, PACK)
            _, size, base, start = entries.read_header(data, copy.offset, self._format.oid_bytes)
            if base is not None or size <= entries.CHUNK_BYTES:
                return content_digest(*self.read(oid, bytes_max))
            hasher = SHA256.object_hasher(copy.object_type, size)
            for chunk, _ in entries.inflate_chunks(data, start, size):
                hasher.update(chunk)
            return hasher.digest()

    @contextmanager
    def _reading(self, oid: bytes) -> Iterator[Copy]:
        """Find an object's copy, and turn a fault in reading it into a `DataLoss` that names it."""
        copy = self.find(oid)
        if not copy:
            raise DataLoss(f"object {oid.hex()} is in no listed pack; run ravenna fsck")
        try:
            yield copy
        except BadEntry as problem:
            raise DataLoss(f"object {oid.hex()} in pack {copy.pack.name} is corrupt: {problem}") from None

    def _content(self, copy: Copy, bytes_max: int) -> bytes:
        """Rebuild an entry: walk down its chain to a whole entry or a recent result, and back up."""
        deltas: list[tuple[Copy, int, int]] = []  # each with the start and the inflated size of its stream
        while True:
            content = self._recent.get(_entry_key(copy))
            if content is not None:
                break
            data = self._part(copy.pack, PACK)
            _, size, base, start = entries.read_header(data, copy.offset, self._format.oid_bytes)
            if size > bytes_max:
                next(entries.inflate_chunks(data, start, size))  # A rotted size raises `BadEntry` instead.
                raise TooLarge
            if base is None:
                content, _ = entries.inflate(data, start, size)
                self._recent.put(_entry_key(copy), content, size)
                break
            deltas.append((copy, start, size))
            # A sound chain falls through the ranks, and then stays within one pack.
            if len(deltas) > RANK_MAX + self._index(copy.pack).count:
                raise BadEntry("its deltas form a loop")
            copy = self._next_in_chain(copy, base)
        for copy, start, size in reversed(deltas):
            instructions, _ = entries.inflate(self._part(copy.pack, PACK), start, size)
            _, result_size, _ = entries.delta_sizes(instructions)
            if result_size > bytes_max:
                raise TooLarge
            content = entries.apply_delta(content, instructions)
            self._recent.put(_entry_key(copy), content, result_size)
        if len(content) > bytes_max:
            raise TooLarge
        return bytes(content)

    def _next_in_chain(self, delta: Copy, base: int | bytes) -> Copy:
        """The entry that a delta rests on, given the offset or the oid in its header."""
        if delta.rank:
            oid, copy = self.base_of(delta)
            if not copy:
                raise BadEntry(f"no listed pack holds the delta base {oid.hex()} with a lower rank")
            return copy
        if isinstance(base, int):
            return Copy(delta.pack, base, delta.object_type, rank=0)
        copy = self._copy_in(delta.pack, base)
        if not copy or copy.rank:
            raise BadEntry("its delta base is not in the pack with rank 0")
        return copy

    def _copy_in(self, pack: LocalPack, oid: bytes) -> Copy | None:
        index = self._index(pack)
        position = index.position(oid)
        if position is None:
            return None
        byte = self._part(pack, KINDS)[position]
        return Copy(pack, index.offset(position), TYPE_OF[byte], RANK_OF[byte])

    def _index(self, pack: LocalPack) -> PackIndex:
        key = pack.name, pack.stem
        if key not in self._indexes:
            self._indexes[key] = PackIndex(self._part(pack, INDEX), self._format)
        return self._indexes[key]

    def _part(self, pack: LocalPack, part: str) -> Buffer:
        key = pack.name, pack.stem, part
        if key not in self._parts:
            self._parts[key] = self._files.enter_context(pack.open(part))
        return self._parts[key]


def _entry_key(copy: Copy) -> _EntryKey:
    return copy.pack.name, copy.pack.stem, copy.offset


def bases_elsewhere(packs: Sequence[LocalPack], oids: Iterable[bytes], format: ObjectFormat) -> set[bytes]:
    """The bases at which the delta chains of these objects leave these packs. Raises `DataLoss`."""
    elsewhere = set()
    with PackSet(packs, format) as pack_set:
        for oid in oids:
            copy = pack_set.find(oid)
            try:
                while copy and copy.rank:
                    base, copy = pack_set.base_of(copy)
                    if not copy:
                        elsewhere.add(base)
            except BadEntry as problem:
                raise DataLoss(f"a delta base of object {oid.hex()} is corrupt: {problem}") from None
    return elsewhere


class ObjectSources(NamedTuple):
    """Some stored objects, in a form that a thread or a helper process can read."""

    contents: dict[bytes, RankedObject]  # of those that have been read already
    ranks: dict[bytes, int]  # of the others, as a `RankedObject` has them
    packs: Sequence[LocalPack]  # They hold the others, with all of their delta chains.

    @contextmanager
    def reading(
        self, format: ObjectFormat, bytes_max: int
    ) -> Iterator[Callable[[bytes], RankedObject | None]]:
        """Provide a function that reads one of the objects, or gives None if it is not stored.

        That function raises as `PackSet.read` does.
        """

        def read(oid: bytes) -> RankedObject | None:
            if oid in self.ranks:
                object_type, content = pack_set.read(oid, bytes_max)
                return RankedObject(object_type, content, self.ranks[oid])
            base = self.contents.get(oid)
            if base and len(base.content) > bytes_max:
                raise TooLarge
            return base

        with PackSet(self.packs, format) as pack_set:
            yield read

    def digests(self, format_name: str, bytes_max: int) -> dict[bytes, bytes]:
        """The `content_digest` of each of the objects, by its oid."""
        digests = {
            oid: content_digest(object_type, content)
            for oid, (object_type, content, _) in self.contents.items()
        }
        with PackSet(self.packs, FORMATS[format_name]) as pack_set:
            copies = {}
            for oid in self.ranks:
                copy = pack_set.find(oid)
                if copy:
                    copies[oid] = copy
            # In the order of the packs, objects that share bases come together.
            for oid in sorted(copies, key=lambda oid: _entry_key(copies[oid])):
                digests[oid] = pack_set.digest(oid, bytes_max)
        return digests
