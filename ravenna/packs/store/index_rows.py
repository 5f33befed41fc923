"""Check the rows of a large cached index that a search reads.

A rotted row would hide an object, or give it another type, with no error. A large index cannot be read
through for every search. So it is read through once, to note a checksum for each block, and a search then
checks only the blocks that hold oids with the first bytes that it seeks.
"""

from collections.abc import Iterable

from ravenna.git.block_checksums import BLOCK_BYTES, BlockChecksums
from ravenna.git.entries import Buffer
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import OIDS_AT, PackIndex
from ravenna.packs.read.local import INDEX, KINDS, LocalPack
from ravenna.packs.store.rot import CacheDamaged, read_checksums
from ravenna.proto import records_pb2 as pb


class RowChecker:
    """The block checksums of a cache's indexes and kinds files. They take four bytes for 64 KiB."""

    def __init__(self) -> None:
        self._blocks: dict[str, BlockChecksums] = {}  # by path

    def forget(self, path: str) -> None:
        """Let go of the checksums of a file that has left the cache."""
        self._blocks.pop(path, None)

    def check(
        self, pack: pb.Pack, local: LocalPack, first_bytes: set[int], format: ObjectFormat, with_kinds: bool
    ) -> None:
        """Raise `CacheDamaged` unless a pinned pack's rows with these first bytes are sound. Blocks."""
        blocks = self._blocks_of(local.stem + INDEX, pack.index_crc32)
        with local.open(INDEX) as data:
            _check_ranges(data, blocks, [range(OIDS_AT)])  # The fanout says where the rows are.
            index = PackIndex(data, format)
            rows = [index.rows_of(first_byte) for first_byte in first_bytes]
            _check_ranges(data, blocks, (found for some in rows for found in index.byte_ranges(some)))
        if with_kinds:
            blocks = self._blocks_of(local.stem + KINDS, pack.kinds_crc32)
            with local.open(KINDS) as data:
                _check_ranges(data, blocks, rows)

    def _blocks_of(self, path: str, crc32: int) -> BlockChecksums:
        blocks = self._blocks.get(path)
        if not blocks:
            blocks, seen_crc32 = read_checksums(path)
            if seen_crc32 != crc32:
                raise CacheDamaged
            self._blocks[path] = blocks
        return blocks


def _check_ranges(data: Buffer, blocks: BlockChecksums, ranges: Iterable[range]) -> None:
    starts = {start for wanted in ranges if wanted for start in blocks.blocks_around(wanted)[::BLOCK_BYTES]}
    if not all(blocks.match(start, data[start : start + BLOCK_BYTES]) for start in starts):
        raise CacheDamaged
