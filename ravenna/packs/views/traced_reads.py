"""Check the pack entries that C git has read, at a cost that follows its work.

Git checks an entry's compressed data, but not its header. With a flipped type, a merge takes a tree for an
empty one. With a flipped distance, a delta may be applied to another base. With a flipped size, a rename is
missed. Git succeeds each time.

So afterwards, the starts of these entries are compared with the checksums of their packs' blocks:

- those that git's trace lists as unpacked, and those that its command names, with all of their bases;
- if it compares files, every file in a tree that it has unpacked, since no trace shows a look at a size.

The checksums are noted when a pack is first met, which is the only time that it is read through. But where
git has done so much that it is cheaper to read all packs through, or too much to hold in memory, the view
does that instead.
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
from ravenna.git.entries import BadEntry
from ravenna.git.hashes import TREE, ObjectFormat
from ravenna.git.links import tree_links, tree_slices
from ravenna.git.packindex import SCANNED_ROWS_PER_SEARCH, PackIndex
from ravenna.git.trees import DIRECTORY
from ravenna.packs.read.local import INDEX, PACK, mapped
from ravenna.packs.store.rot import FileChecksum, read_checksums
from ravenna.packs.views.trace import Trace
from ravenna.runtime import Threads
from ravenna.units import KIB, MIB

log = logging.getLogger(__name__)

_START_BYTES = KIB  # It holds an entry's header, and as much of a delta as gives the size of its result.

# To follow up one of each costs about as much as to read so many bytes of a pack.
_PACK_BYTES_PER_TRACE_BYTE = 100
_PACK_BYTES_PER_TREE_BYTE = 50
_PACK_BYTES_PER_LOOKUP = 10 * KIB  # of one oid in one index
_HELD_BYTES_MAX = 32 * MIB  # of a trace, and of trees, whatever the size of the packs
_PARSED_BYTES = MIB  # of a tree, at one go

# Both are by the path of their pack.
Offsets = dict[str, set[int]]
Headers = dict[str, dict[int, "_Header"]]


class Inconclusive(Exception):
    """All packs must be read through: the trace cannot be relied on, or is too much to follow up."""


class TraceChecker:
    """Checks what git has read in one repository's views."""

    def __init__(self, noted: LruCache[tuple[str, FileChecksum], BlockChecksums], threads: Threads) -> None:
        self._noted = noted  # by a pack's file name and checksum, which are the same in every view
        self._threads = threads
        self._noting = asyncio.Lock()  # Requests that come together then read a pack through only once.

    async def is_sound(self, trace: Trace, packs: Mapping[str, FileChecksum], format: ObjectFormat) -> bool:
        """Whether the entries that git has read are sound, in a view with these packs and sound indexes.

        Raises `Inconclusive`.
        """
        reads = _Reads(trace, packs, format)
        try:
            headers = await self._threads.run(reads.headers)
            # These come first, since a file with a flipped type must not be parsed as a tree.
            if not await self._are_sound(headers, packs):
                return False
            if not trace.compares_files:
                return True
            return await self._are_sound(await self._threads.run(reads.files_in_trees, headers), packs)
        except (BadEntry, OSError):
            raise Inconclusive from None

    async def _are_sound(
        self, offsets: Mapping[str, Iterable[int]], packs: Mapping[str, FileChecksum]
    ) -> bool:
        for path in offsets.keys() & packs.keys():
            blocks = await self._blocks_of(path, packs[path])
            is_sound = False
            if blocks:
                is_sound = await self._threads.run(_starts_match, path, offsets[path], blocks)
            if not is_sound:
                log.warning("a cached file was damaged", extra={"path": path})
                return False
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


class _Reads:
    """Works out which entries' starts git may have believed. All of it blocks.

    It raises `Inconclusive` once that has cost as much as it would to read all of the packs.
    """

    def __init__(self, trace: Trace, packs: Mapping[str, FileChecksum], format: ObjectFormat) -> None:
        self._trace = trace
        self._pack_paths = list(packs)
        self._format = format
        packs_bytes = sum(pack.size_bytes for pack in packs.values())
        self._trace_bytes_max = min(packs_bytes // _PACK_BYTES_PER_TRACE_BYTE, _HELD_BYTES_MAX)
        self._tree_bytes_left = min(packs_bytes // _PACK_BYTES_PER_TREE_BYTE, _HELD_BYTES_MAX)
        self._lookups_left = packs_bytes // _PACK_BYTES_PER_LOOKUP

    def headers(self) -> Headers:
        """The entries that git has unpacked or was asked about, and their bases.

        A rotted header misleads this as it did git, but is itself among them.
        """
        unpacked = self._trace.unpacked(self._pack_paths, self._trace_bytes_max)
        if unpacked is None:
            raise Inconclusive
        named = self._find(self._trace.named_oids(self._format))
        headers = {}
        for path in unpacked.keys() | named.keys():
            with _opened(path, self._format) as pack:
                headers[path] = pack.headers_with_bases(unpacked.get(path, set()) | named.get(path, set()))
        return headers

    def files_in_trees(self, headers: Headers) -> Offsets:
        """The files in the trees among these entries. Bases count too, since git reuses those untraced."""
        oids: set[bytes] = set()
        for path, its_headers in headers.items():
            with _opened(path, self._format) as pack:
                for tree in self._trees(pack, its_headers):
                    oids.update(self._files_in(tree))
        return self._find(oids)

    def _files_in(self, tree: bytes) -> Iterator[bytes]:
        for piece in tree_slices(tree, _PARSED_BYTES, self._format):
            links = tree_links(piece, self._format)
            yield from (oid for head, oid in links.items() if not head.startswith(DIRECTORY))

    def _trees(self, pack: _Pack, headers: Mapping[int, _Header]) -> Iterator[bytes]:
        deltas_by_base: dict[int | None, list[int]] = {}
        for offset, header in headers.items():
            deltas_by_base.setdefault(header.base_offset, []).append(offset)
        # Each is an entry's offset, and the content of its base.
        pending = [(offset, b"") for offset, header in headers.items() if header.entry_type == TREE]
        while pending:
            offset, base = pending.pop()
            header = headers[offset]
            self._spend_on_tree(header.size_bytes)
            content = pack.inflate(header)
            if header.base_offset is not None:
                self._spend_on_tree(entries.delta_result_size(content))
                content = entries.apply_delta(base, content)
            yield content
            pending += [(delta, content) for delta in deltas_by_base.get(offset, ())]

    def _spend_on_tree(self, size_bytes: int) -> None:
        self._tree_bytes_left -= size_bytes
        if self._tree_bytes_left < 0:
            raise Inconclusive

    def _find(self, oids: set[bytes]) -> Offsets:
        """Find every copy of some objects, since git may have taken any."""
        found: Offsets = {}
        for path in self._pack_paths if oids else ():
            with mapped(_index_path(path)) as data:
                index = PackIndex(data, self._format)
                # A small index is scanned instead.
                self._lookups_left -= min(len(oids), index.count // SCANNED_ROWS_PER_SEARCH)
                if self._lookups_left < 0:
                    raise Inconclusive
                offsets = {index.offset(position) for _, position in index.positions(oids)}
            if offsets:
                found[path] = offsets
        return found


def _starts_match(path: str, offsets: Iterable[int], blocks: BlockChecksums) -> bool:
    """Whether the starts of the entries at these offsets of a pack are sound. Blocks."""
    spans = (blocks.blocks_around(range(offset, offset + _START_BYTES)) for offset in offsets)
    starts = {start for span in spans for start in span[::BLOCK_BYTES]}
    # It is not mapped, since every block would then count as the server's memory.
    with open(path, "rb", buffering=0) as file:
        return all(
            blocks.match(start, os.pread(file.fileno(), BLOCK_BYTES, start)) for start in sorted(starts)
        )
