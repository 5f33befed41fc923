"""The entries of several packs as one table, from which copies are planned and verified. It blocks.

A merge may have two million entries, and must keep pace with pushes on a small part of a core. So an
entry is not an object here but a number, its row in a few NumPy arrays, and each step handles all rows
at once.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ravenna.errors import DataLoss
from ravenna.git import entries, indexcolumns
from ravenna.git.entries import OFS_DELTA, REF_DELTA, BadEntry, Buffer
from ravenna.git.hashes import ObjectFormat
from ravenna.git.indexcolumns import Numbers, Oids
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.ranks import KIND_OF, RANK_MAX, RANK_OF

Mask = NDArray[np.bool_]  # a flag for each row
Bytes = NDArray[np.uint8]

# In place of the row of an entry's base.
NO_BASE = -1  # The entry is whole, or was not asked about.
OUTSIDE = -2  # The table lacks the base, or has it only with too high a rank.


class Bases(NamedTuple):
    """What some entries of a table are deltas on."""

    rows: Numbers  # for each entry of the table: its base's row, NO_BASE or OUTSIDE
    outside: set[bytes]  # the ids of the bases that are OUTSIDE


class EntryTable:
    """Rows are numbered through the first pack's index, then through the second's, and so on."""

    def __init__(self, packs: Sequence[LocalPack], format: ObjectFormat) -> None:
        self.packs = packs
        self.format = format
        self.rows_of: list[slice] = []  # for each pack
        # It starts with empty columns, which give the table its types even if there is no pack.
        empty = np.empty(0, f"S{format.oid_bytes}"), np.empty(0, np.uint32), np.empty(0, np.int64)
        indexes = [indexcolumns.Columns(*empty)]
        kinds_bytes = bytearray()
        for pack in packs:
            with pack.open(INDEX) as index, pack.open(KINDS) as kinds:
                indexes.append(indexcolumns.decode(index, format))
                self.rows_of.append(slice(len(kinds_bytes), len(kinds_bytes) + len(kinds)))
                kinds_bytes += kinds[:]
        self.oids: Oids = np.concatenate([index.oids for index in indexes])
        self.crcs = np.concatenate([index.crcs for index in indexes])
        self.offsets: Numbers = np.concatenate([index.offsets for index in indexes])
        self.kinds_bytes: Bytes = np.frombuffer(kinds_bytes, np.uint8)
        self.kinds: Bytes = np.frombuffer(kinds_bytes.translate(KIND_OF), np.uint8)
        self.ranks: Bytes = np.frombuffer(kinds_bytes.translate(RANK_OF), np.uint8)
        self.owners = np.empty(len(self), np.int32)  # for each row, its pack's place in `packs`
        for owner, rows in enumerate(self.rows_of):
            self.owners[rows] = owner

    def __len__(self) -> int:
        return len(self.offsets)

    def oid(self, row: int) -> bytes:
        return self.oids[row : row + 1].tobytes()

    def mask(self, rows: Numbers) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        mask[rows] = True
        return mask

    def in_file_order(self, owner: int) -> Numbers:
        """The rows of one pack, by their offsets."""
        rows = self.rows_of[owner]
        return np.argsort(self.offsets[rows]) + int(rows.start)

    @cached_property
    def ends(self) -> Numbers:
        """For each row, the offset at which its entry ends."""
        ends = np.empty(len(self), np.int64)
        for owner, pack in enumerate(self.packs):
            rows = self.in_file_order(owner)
            ends[rows[:-1]] = self.offsets[rows[1:]]
            with pack.open(PACK) as data:
                ends[rows[-1:]] = len(data) - self.format.oid_bytes
        return ends

    @cached_property
    def least_copies(self) -> Numbers:
        """For each object, in the order of their ids, the row of its copy of least rank."""
        return _least_copies(self.oids, self.ranks)

    def bases(self, asked: Mask) -> Bases:
        """Find the base of each of these entries."""
        deltas, base_oids = self.base_oids(asked)
        base_rows = np.full(len(self), NO_BASE)
        if not len(deltas):
            return Bases(base_rows, set())
        copies = self.least_copies
        nearest = copies[np.searchsorted(self.oids[copies], base_oids).clip(max=len(copies) - 1)]
        is_low_enough = (self.ranks[nearest] < self.ranks[deltas]) | (self.ranks[nearest] == 0)
        is_inside = (self.oids[nearest] == base_oids) & is_low_enough
        base_rows[deltas] = np.where(is_inside, nearest, OUTSIDE)
        outside = base_oids[~is_inside].tobytes()
        width = self.format.oid_bytes
        return Bases(base_rows, {outside[at : at + width] for at in range(0, len(outside), width)})

    def base_oids(self, asked: Mask) -> tuple[Numbers, Oids]:
        """The rows of those of these entries that are deltas, and the ids of their bases."""
        is_delta = np.zeros(len(self), np.bool_)
        base_oids = np.zeros_like(self.oids)
        for owner, its_rows in enumerate(self.rows_of):
            rows = np.flatnonzero(asked[its_rows]) + its_rows.start
            if not len(rows):
                continue
            with self.packs[owner].open(PACK) as data:
                types = entry_types(data, self.offsets[rows])
                by_id = rows[types == REF_DELTA]
                base_oids[by_id] = _ids_in_headers(data, self.offsets[by_id], self.format.oid_bytes)
                by_offset = rows[types == OFS_DELTA]
                if len(by_offset):
                    base_oids[by_offset] = self.oids[self._bases_by_offset(owner, by_offset, data)]
            is_delta[rows] = types >= OFS_DELTA
        return np.flatnonzero(is_delta), base_oids[is_delta]

    def corrupt(self, row: int, problem: object) -> DataLoss:
        name = self.packs[self.owners[row]].name
        return DataLoss(f"object {self.oid(row).hex()} in pack {name} is corrupt: {problem}")

    def require(self, rows: Numbers, are_sound: Mask, problem: str) -> None:
        """Raises `DataLoss` for the first of these rows that is not sound."""
        if not are_sound.all():
            raise self.corrupt(int(rows[np.argmin(are_sound)]), problem)

    def chain_depths(self, base_rows: Numbers) -> Numbers:
        """For each row, how many bases lie under it in the table. Each round doubles the steps taken."""
        rows = np.arange(len(self))
        has_base = base_rows >= 0
        reached = np.where(has_base, base_rows, rows)
        depths = has_base.astype(np.int64)
        for _ in range(len(self).bit_length()):
            if not has_base[reached].any():
                break
            depths += depths[reached]
            reached = reached[reached]
        self.require(rows, ~has_base[reached], "its deltas form a loop")
        return depths

    def _bases_by_offset(self, owner: int, deltas: Numbers, data: Buffer) -> Numbers:
        """The rows of the bases of these deltas, which name them by offset."""
        base_offsets = np.empty_like(deltas)
        for number, offset in enumerate(self.offsets[deltas].tolist()):
            try:
                _, _, base_offset, _ = entries.read_header(data, offset, self.format.oid_bytes)
            except BadEntry as problem:
                raise self.corrupt(int(deltas[number]), problem) from None
            assert isinstance(base_offset, int)
            base_offsets[number] = base_offset
        rows = self.in_file_order(owner)
        bases = rows[np.searchsorted(self.offsets[rows], base_offsets)]
        self.require(
            deltas, self.offsets[bases] == base_offsets, "its delta base is not the start of an entry"
        )
        return bases


def entry_types(pack: Buffer, offsets: Numbers) -> Bytes:
    return (np.frombuffer(pack, np.uint8)[offsets] >> 4 & 7).astype(np.uint8)


def _ids_in_headers(pack: Buffer, offsets: Numbers, oid_bytes: int) -> Oids:
    """The id follows the entry's size, of which each byte but the last has its top bit set."""
    data = np.frombuffer(pack, np.uint8)
    size_ends = offsets.copy()
    while (goes_on := data[size_ends] >> 7).any():
        size_ends += goes_on
    id_at_every_byte: Oids = np.ndarray(len(pack) - oid_bytes + 1, f"S{oid_bytes}", data, strides=(1,))
    return id_at_every_byte[size_ends + 1]


def _least_copies(oids: Oids, ranks: Bytes) -> Numbers:
    """Of equal copies it gives the first. A delta of rank 0 then always rests on a copy in its own pack or
    an earlier one, so such deltas cannot form a circle."""
    rows = np.argsort(oids, kind="stable")
    in_order = oids[rows]
    is_first = np.ones(len(rows), np.bool_)
    is_first[1:] = in_order[1:] != in_order[:-1]
    object_numbers = is_first.cumsum()
    by_rank = np.argsort(object_numbers * (RANK_MAX + 1) + ranks[rows], kind="stable")
    return rows[by_rank[is_first]]
