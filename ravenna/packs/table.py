"""The entries of several packs as one table, from which copies are planned and verified. It blocks.

A merge may have two million entries, and must keep pace with pushes on a small part of a core. So an
entry is not an object here but a number, its row in a few flat arrays. Whatever needs a dictionary of
ids is done for one range of ids at a time, which is easy because every index is sorted by id.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from ravenna.errors import DataLoss
from ravenna.git import entries, indexcolumns
from ravenna.git.entries import OFS_DELTA, REF_DELTA, BadEntry, Buffer
from ravenna.git.hashes import ObjectFormat
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.ranks import KIND_OF, RANK_OF

# In place of the row of an entry's base.
NO_BASE = -1  # The entry is whole, or was not asked about.
OUTSIDE = -2  # The table lacks the base, or has it only with too high a rank.

_RANGE_ENTRIES = 16_384


class Bases(NamedTuple):
    """What some entries of a table are deltas on."""

    rows: "array[int]"  # for each entry of the table: its base's row, NO_BASE or OUTSIDE
    outside: set[bytes]  # the ids of the bases that are OUTSIDE


class EntryTable:
    """Rows are numbered through the first pack's index, then through the second's, and so on."""

    def __init__(self, packs: Sequence[LocalPack], format: ObjectFormat) -> None:
        self.packs = packs
        self.format = format
        self.rows_of: list[range] = []  # for each pack
        self.owners = array("I")  # for each row, its pack's place in `packs`
        self.offsets = array("Q")
        self.crcs = array("I")
        self._oids: list[bytes] = []  # for each pack, one after another
        self._fanouts: list[Sequence[int]] = []
        kinds_bytes = bytearray()
        for owner, pack in enumerate(packs):
            with pack.open(INDEX) as index, pack.open(KINDS) as kinds:
                columns = indexcolumns.decode(index, format)
                kinds_bytes += kinds[:]
            self.rows_of.append(range(len(self.offsets), len(self.offsets) + len(columns.offsets)))
            self.owners += array("I", [owner]) * len(columns.offsets)
            self.offsets += columns.offsets
            self.crcs += columns.crcs
            self._oids.append(bytes(columns.oids))
            self._fanouts.append((0, *columns.fanout))
        self.kinds_bytes = bytes(kinds_bytes)
        self.kinds = self.kinds_bytes.translate(KIND_OF)
        self.ranks = self.kinds_bytes.translate(RANK_OF)
        # An id's range is its first byte, shifted by this.
        self.shift = max(8 - (len(self) // _RANGE_ENTRIES).bit_length(), 0)

    def __len__(self) -> int:
        return len(self.offsets)

    def oid(self, row: int) -> bytes:
        owner = self.owners[row]
        at = (row - self.rows_of[owner].start) * self.format.oid_bytes
        return self._oids[owner][at : at + self.format.oid_bytes]

    @cached_property
    def ends(self) -> "array[int]":
        """For each row, the offset at which its entry ends."""
        ends = array("Q")
        for pack, rows in zip(self.packs, self.rows_of, strict=True):
            offsets = self.offsets[rows.start : rows.stop].tolist()
            its_ends = array("Q", bytes(8 * len(rows)))
            with pack.open(PACK) as data:
                end = len(data) - self.format.oid_bytes
            for position in sorted(range(len(rows)), key=offsets.__getitem__, reverse=True):
                its_ends[position] = end
                end = offsets[position]
            ends += its_ends
        return ends

    def least_copies(self, shift: int | None = None) -> Iterator[dict[bytes, int]]:
        """For each range of ids in turn, the row of each object's copy of least rank.

        Of equal copies it is the first. A delta of rank 0 then always rests on a copy in its own pack or an
        earlier one, so such deltas cannot form a circle. Give a `shift` to get another table's ranges.
        """
        step = 1 << (self.shift if shift is None else shift)
        width = self.format.oid_bytes
        ranks = self.ranks
        for first_byte in range(0, 256, step):
            oids: list[bytes] = []
            rows: list[int] = []
            for its_oids, fanout, its_rows in zip(self._oids, self._fanouts, self.rows_of, strict=True):
                low, high = fanout[first_byte], fanout[first_byte + step]
                oids += [its_oids[at : at + width] for at in range(low * width, high * width, width)]
                rows += its_rows[low:high]
            copies = dict(zip(reversed(oids), reversed(rows), strict=True))
            if len(copies) < len(oids):
                for oid, row in zip(oids, rows, strict=True):
                    if ranks[row] < ranks[copies[oid]]:
                        copies[oid] = row
            yield copies

    def bases(self, asked: bytes | bytearray) -> Bases:
        """Find the base of each entry whose byte in `asked` is not zero."""
        width = self.format.oid_bytes
        # By the range of the base's id: the deltas, and their bases' ids one after another.
        deltas = [array("I") for _ in range(256 >> self.shift)]
        base_oids = [bytearray() for _ in deltas]
        for owner, rows in enumerate(self.rows_of):
            for row, base in self.base_oids(owner, compress(rows, asked[rows.start : rows.stop])):
                deltas[base[0] >> self.shift].append(row)
                base_oids[base[0] >> self.shift] += base

        found = Bases(array("i", [NO_BASE]) * len(self), set())
        if not any(deltas):
            return found
        ranks = self.ranks
        for copies, its_deltas, joined in zip(
            self.least_copies(), deltas, map(bytes, base_oids), strict=True
        ):
            for row, at in zip(its_deltas, range(0, len(joined), width), strict=True):
                base = joined[at : at + width]
                base_row = copies.get(base, OUTSIDE)
                if base_row == OUTSIDE or ranks[base_row] >= max(ranks[row], 1):
                    base_row = OUTSIDE
                    found.outside.add(base)
                found.rows[row] = base_row
        return found

    def base_oids(self, owner: int, rows: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Those of these rows of one pack that are deltas, each with its base's id."""
        offsets = self.offsets
        width = self.format.oid_bytes
        by_offset: list[int] = []
        with self.packs[owner].open(PACK) as data:
            for row in rows:
                at = offsets[row]
                entry_type = data[at] >> 4 & 7
                if entry_type == REF_DELTA:
                    while data[at] & 128:  # The id follows the size.
                        at += 1
                    yield row, data[at + 1 : at + 1 + width]
                elif entry_type == OFS_DELTA:
                    by_offset = by_offset or sorted(self.rows_of[owner], key=offsets.__getitem__)
                    yield row, self.oid(self._row_of_base(row, data, by_offset))

    def corrupt(self, row: int, problem: object) -> DataLoss:
        name = self.packs[self.owners[row]].name
        return DataLoss(f"object {self.oid(row).hex()} in pack {name} is corrupt: {problem}")

    def _row_of_base(self, row: int, data: Buffer, by_offset: list[int]) -> int:
        """For a delta that names its base by offset. `by_offset` has its pack's rows in that order."""
        try:
            _, _, offset, _ = entries.read_header(data, self.offsets[row], self.format.oid_bytes)
        except BadEntry as problem:
            raise self.corrupt(row, problem) from None
        assert isinstance(offset, int)
        base_row = by_offset[bisect_left(by_offset, offset, key=self.offsets.__getitem__)]
        if self.offsets[base_row] != offset:
            raise self.corrupt(row, "its delta base is not the start of an entry")
        return base_row
