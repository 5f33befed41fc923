"""Verify a copy of some packs before they are let go on the strength of it. All of this blocks.

Each entry was inflated and hashed when it first came, and its index has vouched for its bytes with a CRC
ever since. So it is enough that the same bytes are under the same id, and that their bases can be found.
The copy is read afresh from its files: nothing that the copier worked out is trusted.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import ne, not_

from ravenna.errors import RavennaError
from ravenna.git import entries, packfile
from ravenna.git.entries import PACK_HEADER_BYTES, BadEntry
from ravenna.git.hashes import FORMATS
from ravenna.packs.copying import copy_packs
from ravenna.packs.local import PACK, LocalPack
from ravenna.packs.ranks import KIND_OF
from ravenna.packs.stored import NewPack, as_local
from ravenna.packs.table import NO_BASE, OUTSIDE, EntryTable


def verified_copy(
    sources: Sequence[LocalPack], stem: str, format_name: str, split: bool, keep_ranks: bool = False
) -> list[NewPack]:
    """New packs that hold exactly the sources' objects. The arguments are those of `copy_packs`."""
    outputs = copy_packs(sources, stem, format_name, split, keep_ranks=keep_ranks)
    if not keep_ranks and any(new.description.thin for new in outputs):
        raise RavennaError("a new pack needs another, and should not")
    verify(sources, [as_local(new, "that was just written") for new in outputs], format_name)
    return outputs


def verify(sources: Sequence[LocalPack], outputs: Sequence[LocalPack], format_name: str) -> None:
    old = EntryTable(sources, FORMATS[format_name])
    new = EntryTable(outputs, FORMATS[format_name])
    check_bytes(new)
    rewritten = _check_rows(old, new)
    _check_rewritten(old, new, rewritten)
    check_chains(new)


def check_bytes(table: EntryTable) -> None:
    """The entries fill each pack from its header to its checksum, and each has the CRC in its index."""
    for pack, rows in zip(table.packs, table.rows_of, strict=True):
        starts = table.offsets[rows.start : rows.stop]
        ends = table.ends[rows.start : rows.stop]
        with pack.open(PACK) as data, memoryview(data) as view:
            if data[: min(starts, default=PACK_HEADER_BYTES)] != packfile.pack_header(len(rows)):
                raise RavennaError(f"the header of pack {pack.name} does not match its index")
            crcs = map(zlib.crc32, map(view.__getitem__, map(slice, starts, ends)))
            for row in compress(rows, map(ne, crcs, table.crcs[rows.start : rows.stop])):
                raise table.corrupt(row, "it fails its checksum")


def _check_rows(old: EntryTable, new: EntryTable) -> dict[int, int]:
    """Each object is there once, with its type, and with its least rank or with 0.

    Returns the entries whose bytes have changed: for each new row, the old one.
    """
    rewritten: dict[int, int] = {}
    objects = 0
    lowered = False
    for expected, found in zip(old.least_copies(), new.least_copies(old.shift), strict=True):
        if expected.keys() != found.keys():
            raise RavennaError("a new pack does not hold exactly the objects of its inputs")
        objects += len(found)
        new_rows = list(found.values())
        old_rows = list(map(expected.__getitem__, found))
        old_kinds = bytes(map(old.kinds_bytes.__getitem__, old_rows))
        new_kinds = bytes(map(new.kinds_bytes.__getitem__, new_rows))
        if new_kinds != old_kinds:
            lowered = True
            if new_kinds != old_kinds.translate(KIND_OF):
                raise RavennaError("a new pack gives an object the wrong type or rank")
        differs = map(ne, map(old.crcs.__getitem__, old_rows), map(new.crcs.__getitem__, new_rows))
        rewritten.update(compress(zip(new_rows, old_rows, strict=True), differs))
    if objects != len(new):
        raise RavennaError("a new pack holds an object twice")
    if lowered and any(new.ranks):
        raise RavennaError("a new pack has lowered only some of its ranks")
    return rewritten


def _check_rewritten(old: EntryTable, new: EntryTable, rewritten: dict[int, int]) -> None:
    """Each is the same delta on the same base with a new header, or else is whole and matches its id."""
    old_deltas = _describe_deltas(old, rewritten.values())
    new_deltas = _describe_deltas(new, rewritten)
    for row, old_row in rewritten.items():
        if row not in new_deltas:
            _check_whole(new, row)
        elif new_deltas[row] != old_deltas.get(old_row):
            raise new.corrupt(row, "it is not the delta that it was")


def _describe_deltas(table: EntryTable, rows: Iterable[int]) -> dict[int, bytes]:
    """For those that are deltas: the base's id, the size and the CRC of the data, joined."""
    by_owner = defaultdict(list)
    for row in rows:
        by_owner[table.owners[row]].append(row)
    descriptions = {}
    for owner, its_rows in by_owner.items():
        with table.packs[owner].open(PACK) as data:
            for row, base in table.base_oids(owner, its_rows):
                _, size, _, start = entries.read_header(data, table.offsets[row], table.format.oid_bytes)
                descriptions[row] = b"%s %d %d" % (base, size, zlib.crc32(data[start : table.ends[row]]))
    return descriptions


def _check_whole(table: EntryTable, row: int) -> None:
    with table.packs[table.owners[row]].open(PACK) as data:
        try:
            kind, size, _, start = entries.read_header(data, table.offsets[row], table.format.oid_bytes)
            content, _ = entries.inflate(data, start, size)
        except BadEntry as problem:
            raise table.corrupt(row, problem) from None
    if table.format.oid(kind, content) != table.oid(row):
        raise table.corrupt(row, "its content does not match its id")


def check_chains(table: EntryTable) -> None:
    """Each delta of rank 0 leads, inside its own pack and with rank 0, to an entry that is whole."""
    base_rows = table.bases(bytes(map(not_, table.ranks))).rows
    sound = bytearray(map(NO_BASE.__eq__, base_rows))
    for row in compress(range(len(table)), map(not_, sound)):
        chain = []
        while not sound[row]:
            chain.append(row)
            base = base_rows[row]
            if base == OUTSIDE or table.owners[base] != table.owners[row]:
                raise table.corrupt(row, "its delta base is not in the pack")
            if len(chain) > len(table):
                raise table.corrupt(row, "its deltas form a loop")
            row = base
        for row in chain:
            sound[row] = 1
