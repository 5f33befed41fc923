"""Verify a copy of some packs before they are let go on the strength of it. All of this blocks.

Each entry was inflated and hashed when it first came, and its index has vouched for its bytes with a CRC
ever since. So it is enough that the same bytes are under the same oid, and that their bases can be found.
The copy is read afresh from its files: nothing that the copier worked out is trusted.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from ravenna.errors import RavennaError
from ravenna.git import entries
from ravenna.git.entries import PACK_HEADER_BYTES, PACK_SIGNATURE, BadEntry
from ravenna.git.hashes import FORMATS
from ravenna.git.indexcolumns import Numbers, Oids
from ravenna.packs.read.local import PACK, LocalPack
from ravenna.packs.repack.copying import copy_packs
from ravenna.packs.repack.table import NO_BASE, OUTSIDE, EntryTable
from ravenna.packs.store.stored import NewPack, as_local

_ROWS_AT_ONCE = 65_536  # They are handled as Python numbers, which take far more memory than an array's.
_COUNT_AT = 8  # in a pack's header, after the signature and the version


def verified_copy(
    sources: Sequence[LocalPack], stem: str, format_name: str, split: bool, keep_ranks: bool = False
) -> list[NewPack]:
    """Copy packs with `copy_packs`, and `verify` that the new ones hold exactly the sources' objects."""
    outputs = copy_packs(sources, stem, format_name, split, keep_ranks=keep_ranks, checks_entries=False)
    if not keep_ranks and any(new.description.thin for new in outputs):
        raise RavennaError("a new pack needs another, and should not")
    # The name is for messages, where it follows "pack".
    verify(sources, [as_local(new, "that was just written") for new in outputs], format_name)
    return outputs


def verify(sources: Sequence[LocalPack], outputs: Sequence[LocalPack], format_name: str) -> None:
    """Raise a `RavennaError` unless the outputs can take the place of the sources."""
    old = EntryTable(sources, FORMATS[format_name])
    new = EntryTable(outputs, FORMATS[format_name])
    check_bytes(new)
    _check_rows(old, new)
    is_rewritten = old.crcs[old.least_copies] != new.crcs[new.least_copies]
    if is_rewritten.any():
        _check_rewritten(old, old.least_copies[is_rewritten], new, new.least_copies[is_rewritten])
    check_chains(new)


def check_bytes(table: EntryTable) -> None:
    """Require that the entries fill each pack from its header to its trailer, and match their CRCs."""
    for owner, pack in enumerate(table.packs):
        rows = table.in_file_order(owner)
        with pack.open(PACK) as data:
            # This is all that precedes the first entry, so any gap after the count spoils the count.
            first_entry_at = table.offsets[rows[0]] if len(rows) else PACK_HEADER_BYTES
            header = data[:first_entry_at]
        if not header.startswith(PACK_SIGNATURE) or header[_COUNT_AT:] != len(rows).to_bytes(4):
            raise RavennaError(f"the header of pack {pack.name} does not match its index")
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[at : at + _ROWS_AT_ONCE]
            crcs = _crcs(pack, table.offsets[some], table.ends[some])
            table.require(some, table.crcs[some] == crcs, "it fails its checksum")


def check_chains(table: EntryTable) -> None:
    """Require that each delta of rank 0 leads, inside its own pack and with rank 0, to a whole entry."""
    base_rows = table.bases(table.ranks == 0).rows
    deltas = np.flatnonzero(base_rows != NO_BASE)
    problem = "its delta base is not in the pack"
    table.require(deltas, base_rows[deltas] != OUTSIDE, problem)
    table.require(deltas, table.owners[base_rows[deltas]] == table.owners[deltas], problem)
    table.chain_depths(base_rows)  # It raises if they form a loop.


def _crcs(pack: LocalPack, starts: Numbers, ends: Numbers) -> Numbers:
    with pack.open(PACK) as data, memoryview(data) as view:
        ranges = zip(starts.tolist(), ends.tolist(), strict=True)
        return np.array([zlib.crc32(view[start:end]) for start, end in ranges], np.int64)


def _check_rows(old: EntryTable, new: EntryTable) -> None:
    """Require each object once and in order, with its type. All have their least rank, or all have 0."""
    if not np.array_equal(old.oids[old.least_copies], new.oids[new.least_copies]):
        raise RavennaError("a new pack does not hold exactly the objects of its inputs")
    if len(new) > len(new.least_copies):
        raise RavennaError("a new pack holds an object twice")
    for rows in new.rows_of:
        oids = new.oids[rows]
        if (oids[1:] <= oids[:-1]).any():
            raise RavennaError("the index of a new pack is out of order")
    expected = old.kinds_bytes if new.ranks.any() else old.object_types
    if not np.array_equal(expected[old.least_copies], new.kinds_bytes[new.least_copies]):
        raise RavennaError("a new pack gives an object the wrong type or rank")


def _check_rewritten(old: EntryTable, old_rows: Numbers, new: EntryTable, new_rows: Numbers) -> None:
    """Check the entries whose bytes have changed.

    Each must be the same delta on the same base with a new header, or else be whole and match its oid.
    """
    old_bases, old_streams = _describe_deltas(old, old_rows)
    new_bases, new_streams = _describe_deltas(new, new_rows)
    new_sizes = new_streams[:, 0]
    is_whole = new_sizes == 0
    is_same = (new_bases == old_bases) & (new_streams == old_streams).all(axis=1)
    new.require(new_rows, is_whole | is_same, "it is not the delta that it was")
    for row in new_rows[is_whole].tolist():
        _check_whole(new, row)


def _describe_deltas(table: EntryTable, rows: Numbers) -> tuple[Oids, Numbers]:
    """For each row, its base's oid, and its stream's inflated size and CRC. All are zero if it is whole."""
    deltas, base_oids = table.base_oids(table.mask(rows))
    bases = np.zeros_like(table.oids)
    bases[deltas] = base_oids
    sizes_and_crcs = np.zeros((len(table), 2), np.int64)
    for owner, pack in enumerate(table.packs):
        with pack.open(PACK) as data:
            for row in deltas[table.owners[deltas] == owner].tolist():
                _, size, _, start = entries.read_header(data, int(table.offsets[row]), table.format.oid_bytes)
                sizes_and_crcs[row] = size, zlib.crc32(data[start : table.ends[row]])
    return bases[rows], sizes_and_crcs[rows]


def _check_whole(table: EntryTable, row: int) -> None:
    """Inflate and hash a whole entry, and require that it matches its oid."""
    with table.packs[table.owners[row]].open(PACK) as data:
        try:
            object_type, size, _, start = entries.read_header(
                data, int(table.offsets[row]), table.format.oid_bytes
            )
            content, _ = entries.inflate(data, start, size)
        except BadEntry as problem:
            raise table.corrupt(row, problem) from None
    if table.format.oid(object_type, content) != table.oid(row):
        raise table.corrupt(row, "its content does not match its id")
