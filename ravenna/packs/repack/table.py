"""The entries of several packs as one table, from which copies are planned and verified. It blocks.

A merge may have two million entries, and must keep pace with pushes on a small part of a core. So an
entry is not an object here but a number, its row in a few NumPy arrays, and each step handles all rows
at once.

Three sorts of array occur. A *column* has a value for each row. A `Mask` is a column of flags, and so picks
some rows. An array named `rows` holds numbers of rows, so `column[rows]` gives their values.

An object may have rows in several packs. Only its copy of least rank is kept, or used as a base, since that
one is low enough for every delta that any copy was low enough for (see `ranks.py`).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ravenna.errors import DataLoss
from ravenna.git import entries, indexcolumns
from ravenna.git.entries import OFS_DELTA, REF_DELTA, TYPE_MASK, TYPE_SHIFT, BadEntry, Buffer
from ravenna.git.hashes import ObjectFormat
from ravenna.git.indexcolumns import Numbers, Oids
from ravenna.packs.ranks import RANK_MAX, RANK_OF, TYPE_OF
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack

Mask = NDArray[np.bool_]  # a flag for each row
Bytes = NDArray[np.uint8]

# In place of the row of an entry's base.
NO_BASE = -1  # The entry is whole, or was not asked about.
OUTSIDE = -2  # The table lacks the base, or has it only with too high a rank.


class BaseRows(NamedTuple):
    """What some entries of a table are deltas on."""

    rows: Numbers  # for each entry of the table: its base's row, NO_BASE or OUTSIDE
    outside: set[bytes]  # the oids of the bases that are OUTSIDE


class EntryTable:
    """A row for each entry of some packs, with a column for each thing that their indexes say.

    Rows are numbered through the first pack's index, then through the second's, and so on.
    """

    def __init__(self, packs: Sequence[LocalPack], format: ObjectFormat) -> None:
        self.packs = packs
        self.format = format
        self.rows_of: list[slice] = []  # the rows of each pack
        # It starts with empty columns, which give the table its types even if there is no pack.
        empty = indexcolumns.Columns(
            oids=np.empty(0, f"S{format.oid_bytes}"),
            crcs=np.empty(0, np.uint32),
            offsets=np.empty(0, np.int64),
        )
        indexes = [empty]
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
        self.object_types: Bytes = np.frombuffer(kinds_bytes.translate(TYPE_OF), np.uint8)
        self.ranks: Bytes = np.frombuffer(kinds_bytes.translate(RANK_OF), np.uint8)
        self.owners = np.empty(len(self), np.int32)  # for each row, its pack's place in `packs`
        for owner, rows in enumerate(self.rows_of):
            self.owners[rows] = owner

    def __len__(self) -> int:
        return len(self.offsets)

    def oid(self, row: int) -> bytes:
        """The oid of a row. It is taken from a slice, since a single element would lose zeros at its end."""
        return self.oids[row : row + 1].tobytes()

    def mask(self, rows: Numbers) -> Mask:
        """The mask that picks these rows."""
        mask = np.zeros(len(self), np.bool_)
        mask[rows] = True
        return mask

    def in_file_order(self, owner: int) -> Numbers:
        """The rows of the pack `packs[owner]`, in the order of their offsets."""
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
        """For each object, in the order of their oids, the row of its copy of least rank."""
        return _least_copies(self.oids, self.ranks)

    def bases(self, asked: Mask) -> BaseRows:
        """Find the base of each of these entries: its copy of least rank, if that rank is low enough."""
        deltas, base_oids = self.base_oids(asked)
        base_rows = np.full(len(self), NO_BASE)
        if not len(deltas):
            return BaseRows(base_rows, set())

        # A search gives the place at which each oid would be, so the row there may be another object's.
        copies = self.least_copies
        places = np.searchsorted(self.oids[copies], base_oids).clip(max=len(copies) - 1)
        nearest = copies[places]
        is_low_enough = (self.ranks[nearest] < self.ranks[deltas]) | (self.ranks[nearest] == 0)
        is_inside = (self.oids[nearest] == base_oids) & is_low_enough
        base_rows[deltas] = np.where(is_inside, nearest, OUTSIDE)

        outside = base_oids[~is_inside].tobytes()
        width = self.format.oid_bytes
        return BaseRows(base_rows, {outside[at : at + width] for at in range(0, len(outside), width)})

    def base_oids(self, asked: Mask) -> tuple[Numbers, Oids]:
        """The rows of those of these entries that are deltas, and the oids of their bases."""
        is_delta = np.zeros(len(self), np.bool_)
        base_oids = np.zeros_like(self.oids)
        for owner, its_rows in enumerate(self.rows_of):
            rows = np.flatnonzero(asked[its_rows]) + its_rows.start
            if not len(rows):
                continue
            with self.packs[owner].open(PACK) as data:
                types = entry_types(data, self.offsets[rows])
                by_oid = rows[types == REF_DELTA]
                base_oids[by_oid] = _base_oids_in_headers(data, self.offsets[by_oid], self.format.oid_bytes)
                by_offset = rows[types == OFS_DELTA]
                if len(by_offset):
                    base_oids[by_offset] = self.oids[self._bases_by_offset(owner, by_offset, data)]
            is_delta[rows] = types >= OFS_DELTA  # The two delta types are the highest.
        return np.flatnonzero(is_delta), base_oids[is_delta]

    def corrupt(self, row: int, problem: object) -> DataLoss:
        """The error that names a row's object and pack, and says what is wrong with it."""
        name = self.packs[self.owners[row]].name
        return DataLoss(f"object {self.oid(row).hex()} in pack {name} is corrupt: {problem}")

    def require(self, rows: Numbers, are_sound: Mask, problem: str) -> None:
        """Raise `DataLoss` for the first of these rows whose flag in `are_sound` is not set."""
        if not are_sound.all():
            raise self.corrupt(int(rows[np.argmin(are_sound)]), problem)

    def chain_depths(self, base_rows: Numbers) -> Numbers:
        """For each row, how many bases lie under it in the table. Raises `DataLoss` for a loop of deltas.

        It uses pointer jumping. `reached` is a row further down each row's chain, and `depths` how far down
        that is. Each round doubles the distance, until every row has reached the end of its chain.
        """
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
    """The type in the header of each of the entries at these offsets: an object type or a delta type."""
    first_bytes = np.frombuffer(pack, np.uint8)[offsets]
    return (first_bytes >> TYPE_SHIFT & TYPE_MASK).astype(np.uint8)


def _base_oids_in_headers(pack: Buffer, offsets: Numbers, oid_bytes: int) -> Oids:
    """The oid of the base of each of the REF_DELTA entries at these offsets.

    It follows the entry's size, of which each byte but the last has its top bit set.
    """
    data = np.frombuffer(pack, np.uint8)
    size_ends = offsets.copy()
    top_bits = data[size_ends] >> 7
    while top_bits.any():
        size_ends += top_bits
        top_bits = data[size_ends] >> 7
    # A view of the pack whose elements overlap: the one at n is the oid that would start at byte n.
    oid_at_every_byte: Oids = np.ndarray(len(pack) - oid_bytes + 1, f"S{oid_bytes}", data, strides=(1,))
    return oid_at_every_byte[size_ends + 1]


def _least_copies(oids: Oids, ranks: Bytes) -> Numbers:
    """For each distinct oid, in their order, the row of its copy of least rank.

    Of equal copies it gives the first. A delta of rank 0 then always rests on a copy in its own pack or an
    earlier one, so such deltas cannot form a circle.
    """
    rows = np.argsort(oids, kind="stable")
    in_order = oids[rows]
    is_first = np.ones(len(rows), np.bool_)
    is_first[1:] = in_order[1:] != in_order[:-1]
    # Sort again, by object and then by rank. Each object keeps its run of places, so `is_first` still fits.
    object_numbers = is_first.cumsum()
    by_rank = np.argsort(object_numbers * (RANK_MAX + 1) + ranks[rows], kind="stable")
    return rows[by_rank[is_first]]
