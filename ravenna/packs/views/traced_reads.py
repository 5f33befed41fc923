"""Check the pack entries that one run of C git has read, at a cost that follows the run.

Git checks an entry's compressed data, but not its header. With a flipped type, a merge takes a tree for an
empty one. With a flipped distance, a delta may be applied to another base. Git succeeds either way.

So git is told to write a *trace*, with the pack and the offset of each object that it unpacks. Afterwards the
headers of those entries, and of their bases, are compared with the checksums of the pack's blocks. Those are
noted when a trace first names the pack, which is the only time that it is read through.
"""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ravenna.concurrency.lru import LruCache
from ravenna.git.block_checksums import BLOCK_BYTES, BlockChecksums
from ravenna.git.entries import read_header
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.packs.read.local import INDEX, PACK, mapped
from ravenna.packs.store.rot import FileChecksum, damaged_files, read_checksums
from ravenna.runtime import Threads
from ravenna.units import MIB

log = logging.getLogger(__name__)

# Git adds lines of "TIME ... PACK OFFSET" to the file that this names.
TRACE_VARIABLE = "GIT_TRACE_PACK_ACCESS"

_HEADER_BYTES_MAX = 64
# To follow up one byte of a trace costs about as much as to read so many bytes of a pack.
_PACK_BYTES_PER_TRACE_BYTE = 100
_TRACE_BYTES_MAX = 32 * MIB


class TraceChecker:
    """Checks what git has read in one repository's views."""

    def __init__(self, noted: LruCache[tuple[str, FileChecksum], BlockChecksums], threads: Threads) -> None:
        self._noted = noted  # by a pack's file name and checksum, which are the same in every view
        self._threads = threads
        self._noting = asyncio.Lock()  # Requests that come together then read a pack through only once.

    async def is_sound(self, trace: Path, packs: Mapping[str, FileChecksum], format: ObjectFormat) -> bool:
        """Whether the entries that a trace names are sound, in a view with these packs and sound indexes."""
        offsets_by_path = await self._threads.run(_read_trace, trace, packs)
        if offsets_by_path is None:
            return not await self._threads.run(damaged_files, packs)
        try:
            for path, offsets in offsets_by_path.items():
                blocks = await self._blocks_of(path, packs[path])
                is_sound = False
                if blocks:
                    is_sound = await self._threads.run(_are_sound, path, offsets, blocks, format)
                if not is_sound:
                    log.warning("a cached file was damaged", extra={"path": path})
                    return False
        except OSError:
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


def _read_trace(trace: Path, packs: Mapping[str, FileChecksum]) -> dict[str, set[int]] | None:
    """Return the offsets in a trace, by the pack's path. Blocks.

    None means that the packs must be read through: that is cheaper, or the trace cannot be relied on.
    """
    packs_bytes = sum(pack.size_bytes for pack in packs.values())
    bytes_max = min(packs_bytes // _PACK_BYTES_PER_TRACE_BYTE, _TRACE_BYTES_MAX)
    paths_by_name = {os.fsencode(os.path.basename(path)): path for path in packs}
    offsets_by_path: defaultdict[str, set[int]] = defaultdict(set)
    with suppress(OSError, ValueError), trace.open("rb") as file:
        text = file.read(bytes_max + 1)
        if len(text) > bytes_max or not text.endswith(b"\n"):  # A full disk cuts it short.
            return None
        for line in text.split(b"\n")[1:-1]:
            start, _, offset = line.rpartition(b" ")
            _, _, name = start.rpartition(b"/")
            if name in paths_by_name:  # A job may give git a pack of its own too.
                offsets_by_path[paths_by_name[name]].add(int(offset))
        return offsets_by_path
    return None


def start_trace(trace: Path) -> None:
    """Make a trace with one empty line, to tell a run that reads nothing from one on a full disk. Blocks."""
    with suppress(OSError):
        trace.write_bytes(b"\n")


def _are_sound(path: str, offsets: set[int], blocks: BlockChecksums, format: ObjectFormat) -> bool:
    """Whether the headers at these offsets of a pack, and those of their bases, are sound. Blocks."""
    with mapped(path) as data, mapped(path.removesuffix(PACK) + INDEX) as index_data:
        index = PackIndex(index_data, format)
        sound_blocks: set[int] = set()  # by their starts
        seen = set(offsets)
        pending = list(offsets)
        for offset in pending:  # The list grows as it is walked.
            for start in blocks.blocks_around(range(offset, offset + _HEADER_BYTES_MAX))[::BLOCK_BYTES]:
                if start not in sound_blocks and not blocks.match(start, data[start : start + BLOCK_BYTES]):
                    return False
                sound_blocks.add(start)
            _, _, base, _ = read_header(data, offset, format.oid_bytes)
            if isinstance(base, bytes):
                position = index.position(base)
                if position is None:
                    return False
                base = index.offset(position)
            if base is not None and base not in seen:
                seen.add(base)
                pending.append(base)
    return True
