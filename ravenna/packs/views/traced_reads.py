"""Check the pack entries that C git has read, at a cost that follows its work.

Git checks an entry's compressed data, but not its header. With a flipped type, a merge takes a tree for an
empty one. With a flipped distance, a delta may be applied to another base. With a flipped size, a rename is
missed. Git succeeds each time.

So afterwards, the starts of these entries are compared with the checksums of their packs' blocks:

- those that git's trace lists as unpacked, and those that its command names, with all of their bases;
- if it compares files, every file in a tree that it has unpacked, since no trace shows a look at a size.

The checksums are noted when a pack is first met, which is the only time that it is read through. But where
git has done so much that it is cheaper to read all packs through, that is done instead.
"""

import asyncio
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.git import entries
from ravenna.git.block_checksums import BLOCK_BYTES, BlockChecksums
from ravenna.git.entries import BadEntry, TooLarge
from ravenna.git.hashes import TREE, ObjectFormat
from ravenna.git.links import tree_links
from ravenna.git.packindex import PackIndex
from ravenna.git.trees import DIRECTORY
from ravenna.packs.read.local import INDEX, PACK, mapped
from ravenna.packs.store.rot import FileChecksum, damaged_files, read_checksums
from ravenna.packs.views.trace import Trace
from ravenna.runtime import Threads
from ravenna.units import KIB, MIB

log = logging.getLogger(__name__)

_START_BYTES = KIB  # It holds an entry's header, and as much of a delta as gives the size of its result.

# To follow up one of each costs about as much as to read so many bytes of a pack.
_PACK_BYTES_PER_TRACE_BYTE = 100
_PACK_BYTES_PER_TREE_BYTE = 50
_PACK_BYTES_PER_LOOKUP = 10 * KIB  # of one oid in one index
_PACKS_BYTES_MAX = 2048 * MIB  # Larger packs allow no more than these would, which bounds the memory.

Offsets = dict[str, set[int]]  # by the path of their pack


class TraceChecker:
    """Checks what git has read in one repository's views."""

    def __init__(self, noted: LruCache[tuple[str, FileChecksum], BlockChecksums], threads: Threads) -> None:
        self._noted = noted  # by a pack's file name and checksum, which are the same in every view
        self._threads = threads
        self._noting = asyncio.Lock()  # Requests that come together then read a pack through only once.

    async def is_sound(self, trace: Trace, packs: Mapping[str, FileChecksum], format: ObjectFormat) -> bool:
        """Whether the entries that git has read are sound, in a view with these packs and sound indexes."""
        packs_bytes = min(sum(pack.size_bytes for pack in packs.values()), _PACKS_BYTES_MAX)
        try:
            offsets = await self._threads.run(_entries_read, trace, list(packs), format, packs_bytes)
            for path in offsets.keys() & packs.keys():
                blocks = await self._blocks_of(path, packs[path])
                is_sound = False
                if blocks:
                    is_sound = await self._threads.run(_are_sound, path, offsets[path], blocks)
                if not is_sound:
                    log.warning("a cached file was damaged", extra={"path": path})
                    return False
        except (TooLarge, BadEntry, OSError):
            return not await self._threads.run(damaged_files, packs)
        return True

    async def _blocks_of(self, path: str, expected: FileChecksum) -> BlockChecksums | None:
        """The checksums of a pack's blocks, or None if it is damaged before they have been noted."""
        key = os.path.basename(path), expected
        blocks = self._noted.get(key)
        if blocks:
            return blocks
        async with self._noting:
            blocks = self._noted.get(key)
            if not blocks:
                blocks, crc32 = await self._threads.run(read_checksums, path)
                if (blocks.size_bytes, crc32) != expected:
                    return None
                self._noted.put(key, blocks, len(blocks.crc32s))
            return blocks


def _entries_read(trace: Trace, pack_paths: list[str], format: ObjectFormat, packs_bytes: int) -> Offsets:
    """Return the entries whose starts git may have believed. Blocks.

    A rotted header misleads this as it did git, but is itself among the entries. Raises `TooLarge` if reading
    `packs_bytes` is cheaper, and `BadEntry`.
    """
    unpacked = trace.unpacked(pack_paths, packs_bytes // _PACK_BYTES_PER_TRACE_BYTE)
    if unpacked is None:
        raise TooLarge
    oids_max = packs_bytes // (_PACK_BYTES_PER_LOOKUP * len(pack_paths))
    named = _find(trace.named_oids(format), pack_paths, format, oids_max)
    files = _FileCollector(format, packs_bytes // _PACK_BYTES_PER_TREE_BYTE)

    read: Offsets = {}
    for path in unpacked.keys() | named.keys():
        with _opened(path, format) as pack:
            headers = pack.headers_with_bases(unpacked.get(path, set()) | named.get(path, set()))
            if trace.compares_files:
                files.add_trees(pack, headers)
        read[path] = set(headers)
    for path, offsets in _find(files.oids, pack_paths, format, oids_max).items():
        read.setdefault(path, set()).update(offsets)
    return read


def _find(oids: set[bytes], pack_paths: Iterable[str], format: ObjectFormat, oids_max: int) -> Offsets:
    """Find every copy of some objects, since git may have taken any."""
    if len(oids) > oids_max:
        raise TooLarge
    found: Offsets = {}
    for path in pack_paths if oids else ():
        with mapped(_index_path(path)) as data:
            index = PackIndex(data, format)
            offsets = {index.offset(position) for _, position in index.positions(oids)}
        if offsets:
            found[path] = offsets
    return found


class _Header(NamedTuple):
    """What an entry's first bytes say."""

    entry_type: int
    size_bytes: int
    base_offset: int | None
    data_offset: int


class _Pack:
    """A complete pack, whose entries are read by their offsets."""

    def __init__(self, data: entries.Buffer, index: PackIndex, format: ObjectFormat) -> None:
        self._data = data
        self._index = index
        self._format = format

    def headers_with_bases(self, offsets: Iterable[int]) -> dict[int, _Header]:
        """The headers of these entries and of all their bases, by their offsets."""
        headers: dict[int, _Header] = {}
        for first in offsets:
            offset: int | None = first
            while offset is not None and offset not in headers:
                headers[offset] = self._header(offset)
                offset = headers[offset].base_offset
        return headers

    def inflate(self, header: _Header) -> bytes:
        """An entry's content, or its delta."""
        content, _ = entries.inflate(self._data, header.data_offset, header.size_bytes)
        return content

    def _header(self, offset: int) -> _Header:
        entry_type, size, base, start = entries.read_header(self._data, offset, self._format.oid_bytes)
        if isinstance(base, bytes):
            position = self._index.position(base)
            if position is None:
                raise BadEntry("its delta base is not in the pack")
            base = self._index.offset(position)
        return _Header(entry_type, size, base, start)


@contextmanager
def _opened(path: str, format: ObjectFormat) -> Iterator[_Pack]:
    with mapped(path) as data, mapped(_index_path(path)) as index_data:
        yield _Pack(data, PackIndex(index_data, format), format)


def _index_path(pack_path: str) -> str:
    return pack_path.removesuffix(PACK) + INDEX


class _FileCollector:
    """Collects the oids of the files in trees, and raises `TooLarge` after so many bytes of trees."""

    def __init__(self, format: ObjectFormat, bytes_max: int) -> None:
        self.oids: set[bytes] = set()
        self._format = format
        self._bytes_left = bytes_max

    def add_trees(self, pack: _Pack, headers: Mapping[int, _Header]) -> None:
        """Add the trees among these entries. Bases count too: git keeps them, and traces no use of that."""
        deltas_by_base: dict[int | None, list[int]] = {}
        for offset, header in headers.items():
            deltas_by_base.setdefault(header.base_offset, []).append(offset)
        # Each is an entry's offset, and the content of its base.
        pending = [(offset, b"") for offset, header in headers.items() if header.entry_type == TREE]
        while pending:
            offset, base = pending.pop()
            content = self._rebuild(pack, headers[offset], base)
            links = tree_links(content, self._format)
            self.oids.update(oid for head, oid in links.items() if not head.startswith(DIRECTORY))
            pending += [(delta, content) for delta in deltas_by_base.get(offset, ())]

    def _rebuild(self, pack: _Pack, header: _Header, base: bytes) -> bytes:
        self._spend(header.size_bytes)
        data = pack.inflate(header)
        if header.base_offset is None:
            return data
        self._spend(entries.delta_result_size(data))
        return entries.apply_delta(base, data)

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise TooLarge


def _are_sound(path: str, offsets: set[int], blocks: BlockChecksums) -> bool:
    """Whether the starts of the entries at these offsets of a pack are sound. Blocks."""
    spans = (blocks.blocks_around(range(offset, offset + _START_BYTES)) for offset in offsets)
    starts = {start for span in spans for start in span[::BLOCK_BYTES]}
    # It is not mapped, since every block would then count as the server's memory.
    with open(path, "rb", buffering=0) as file:
        return all(
            blocks.match(start, os.pread(file.fileno(), BLOCK_BYTES, start)) for start in sorted(starts)
        )
