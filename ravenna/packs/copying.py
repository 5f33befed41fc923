"""Make new packs from the entries of others, with no search for deltas. All of this blocks.

Entries are copied byte for byte, with the CRC that their index has for them, so nothing is inflated or
hashed. There are two exceptions. A delta that names its base by offset gets a new header if the distance
may have changed. And a delta is stored whole if its base is left behind, or its chain would be too long.
"""

import zlib
from array import array
from collections.abc import Sequence
from itertools import accumulate, compress
from pathlib import Path
from typing import BinaryIO

from ravenna.git import entries, indexcolumns, packfile
from ravenna.git.content import tree_links
from ravenna.git.entries import OFS_DELTA, PACK_HEADER_BYTES, REF_DELTA
from ravenna.git.hashes import BLOB, FORMATS, TREE
from ravenna.git.packfile import Written
from ravenna.git.packindex import PackIndex
from ravenna.packs import stored
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack, PackSet
from ravenna.packs.stored import NewPack
from ravenna.packs.table import NO_BASE, OUTSIDE, EntryTable
from ravenna.proto import records_pb2 as pb

UNBOUNDED_BYTES = 2**62  # What has been accepted must stay readable.

# Each push brings a delta on the one before it, so copying would join them into endless chains.
_JOINED_DEPTH_MAX = 64


def copy_packs(
    sources: Sequence[LocalPack],
    stem: str,
    format_name: str,
    split: bool,
    only: set[bytes] | None = None,
    keep_ranks: bool = False,
) -> list[NewPack]:
    """Every object of the sources, or `only` these, once. `split` gives file contents their own pack.

    With `keep_ranks`, deltas go on resting on other packs. Without it the new packs need no other, so the
    sources must hold the whole chain of each delta.
    """
    table = EntryTable(sources, FORMATS[format_name])
    outputs = _select(table, split, only)
    selected = bytearray(len(table))
    for output in outputs:
        for row in output.rows:
            selected[row] = 1

    # These come to have rank 0, so their bases must be beside them.
    unranked = bytes(map(int.__gt__, selected, table.ranks)) if keep_ranks else selected
    base_rows = table.bases(unranked).rows
    made_whole = _deltas_to_make_whole(table, base_rows, selected)

    kinds_bytes = table.kinds_bytes if keep_ranks else table.kinds
    new_packs = []
    with PackSet(sources, table.format) as objects:
        writer = _Writer(table, base_rows, made_whole, objects)
        for output in outputs:
            its_stem = f"{stem}-{output.content}"
            description = stored.write_sidecars(its_stem, writer.write(output, kinds_bytes, its_stem + PACK))
            description.content = output.content
            new_packs.append(stored.on_disk(its_stem, description))
    return new_packs


def copy_reached(source: LocalPack, roots: set[bytes], stem: str, format_name: str) -> NewPack:
    """These trees and files, and all that they link to as far as the source holds that."""
    format, reached = FORMATS[format_name], set(roots)
    with source.open(INDEX) as index_data, source.open(KINDS) as kinds, source.open(PACK) as data:
        index = PackIndex(index_data, format)
        trees = {oid for oid, kind in zip(index.oids(), kinds[:], strict=True) if kind == TREE}
        pending = list(roots & trees)
        for oid in pending:
            content = packfile.read_object(data, index, oid, format, UNBOUNDED_BYTES)[1]
            reached |= (new := set(tree_links(content, format).values()) - reached)
            pending += new & trees
    return copy_packs([source], stem, format_name, split=False, only=reached)[0]


def uncompressed(sources: Sequence[LocalPack], oids: set[bytes], format_name: str) -> set[bytes]:
    """Those of the objects that some pack holds uncompressed, or as a delta on one that it holds so."""
    format, found = FORMATS[format_name], set()
    for source in sources:
        with source.open(INDEX) as index_data, source.open(PACK) as data:
            index = PackIndex(index_data, format)
            for oid, position in index.positions(oids):
                base: int | bytes | None = index.offset(position)
                while base is not None:
                    offset = (
                        base if isinstance(base, int) else index.offset(dict(index.positions({base}))[base])
                    )
                    _, _, base, start = entries.read_header(data, offset, format.oid_bytes)
                if not data[start + 2] & 0b110:  # The type of the first block, after zlib's two bytes.
                    found.add(oid)
    return found


def write_kinds(pack: LocalPack, format_name: str) -> None:
    """For a pack that git has written with offset deltas, in which a base comes first."""
    format, kinds = FORMATS[format_name], dict[int, int]()
    with pack.open(INDEX) as index, pack.open(PACK) as data:
        offsets = PackIndex(index, format).offsets()
        for offset in sorted(offsets):
            kind, _, base, _ = entries.read_header(data, offset, format.oid_bytes)
            assert not isinstance(base, bytes)
            kinds[offset] = kind if base is None else kinds[base]
    Path(pack.stem + KINDS).write_bytes(bytes(map(kinds.__getitem__, offsets)))


class _Output:
    """The entries that one new pack is to have, in the order of its index."""

    def __init__(self, content: pb.Pack.Content) -> None:
        self.content = content
        self.rows = array("I")
        self.oids = bytearray()  # one after another


def _select(table: EntryTable, split: bool, only: set[bytes] | None) -> list[_Output]:
    history = _Output(pb.Pack.HISTORY if split else pb.Pack.MIXED)
    files = _Output(pb.Pack.FILES)
    for copies in table.least_copies():
        oids = sorted(copies if only is None else filter(only.__contains__, copies))
        if split:
            blobs = [oid for oid in oids if table.kinds[copies[oid]] == BLOB]
            oids = [oid for oid in oids if table.kinds[copies[oid]] != BLOB]
            files.rows.extend(map(copies.__getitem__, blobs))
            files.oids += b"".join(blobs)
        history.rows.extend(map(copies.__getitem__, oids))
        history.oids += b"".join(oids)
    return [output for output in (history, files) if output.rows]


def _deltas_to_make_whole(table: EntryTable, base_rows: "array[int]", selected: bytearray) -> set[int]:
    """Those whose base is not copied, and enough others to keep the chains that the copy joins short."""
    made_whole = set()
    depths = array("I", bytes(4 * len(table)))
    joined = bytearray(len(table))  # whether an entry's chain passes from one pack or rank to another
    unmeasured = bytearray(map(NO_BASE.__ne__, base_rows))
    for first in compress(range(len(table)), unmeasured):
        chain = []
        row = first
        while row >= 0 and unmeasured[row]:
            unmeasured[row] = 0
            chain.append(row)
            row = base_rows[row]
        for row in reversed(chain):
            base = base_rows[row]
            if base == OUTSIDE or not selected[base]:
                made_whole.add(row)
                continue
            is_joined = joined[base] or table.ranks[row] > 0 or table.owners[row] != table.owners[base]
            if is_joined and depths[base] >= _JOINED_DEPTH_MAX:
                made_whole.add(row)
            else:
                depths[row] = depths[base] + 1
                joined[row] = is_joined
    return made_whole


class _Writer:
    """Writes the new packs of one copy."""

    def __init__(
        self, table: EntryTable, base_rows: "array[int]", made_whole: set[int], objects: PackSet
    ) -> None:
        self._table = table
        self._base_rows = base_rows
        self._made_whole = made_whole
        self._objects = objects
        # For each row, what the new pack's index is to say. The offset is 0 until the entry is written.
        self._offsets = array("Q", bytes(8 * len(table)))
        self._crcs = table.crcs[:]

    def write(self, output: _Output, kinds_bytes: bytes, path: str) -> Written:
        table = self._table
        wanted = bytearray(len(table))
        for row in output.rows:
            wanted[row] = 1
        changed_packs = {table.owners[row] for row in self._made_whole}

        with open(path, "wb", buffering=entries.CHUNK_BYTES) as file:
            file.write(packfile.pack_header(len(output.rows)))
            for owner, rows in enumerate(table.rows_of):
                its_wanted = wanted[rows.start : rows.stop]
                if 1 not in its_wanted:
                    continue
                with table.packs[owner].open(PACK) as data, memoryview(data) as view:
                    if 0 in its_wanted or owner in changed_packs:
                        self._copy_entries(list(compress(rows, its_wanted)), view, file)
                    else:
                        self._copy_body(rows, view, file)
        checksum, size_bytes, crc = packfile.append_checksum(path, table.format)

        first_bytes = output.oids[:: table.format.oid_bytes]
        columns = indexcolumns.Columns(
            list(accumulate(map(first_bytes.count, range(256)))),
            output.oids,
            array("I", map(self._crcs.__getitem__, output.rows)),
            array("Q", map(self._offsets.__getitem__, output.rows)),
        )
        index = indexcolumns.encode(columns, checksum, table.format)
        return Written(size_bytes, crc, index, bytes(map(kinds_bytes.__getitem__, output.rows)))

    def _copy_body(self, rows: range, data: memoryview, file: BinaryIO) -> None:
        """All of a pack's entries in one piece, which keeps the distances between them."""
        moved_by = file.tell() - PACK_HEADER_BYTES
        offsets = self._table.offsets[rows.start : rows.stop]
        self._offsets[rows.start : rows.stop] = array("Q", map(moved_by.__add__, offsets))
        file.write(data[PACK_HEADER_BYTES : -self._table.format.oid_bytes])

    def _copy_entries(self, rows: list[int], data: memoryview, file: BinaryIO) -> None:
        starts = self._table.offsets
        ends = self._table.ends
        position = file.tell()
        for row in sorted(rows, key=starts.__getitem__):
            self._offsets[row] = position
            start = starts[row]
            if row in self._made_whole:
                position += file.write(self._as_whole(row))
            elif data[start] >> 4 & 7 == OFS_DELTA:
                position += file.write(self._with_new_distance(row, bytes(data[start : ends[row]])))
            else:
                position += file.write(data[start : ends[row]])

    def _as_whole(self, row: int) -> bytes:
        kind, content = self._objects.read(self._table.oid(row), UNBOUNDED_BYTES)
        entry = entries.encode_whole(kind, content, zlib.Z_BEST_SPEED)
        self._crcs[row] = zlib.crc32(entry)
        return entry

    def _with_new_distance(self, row: int, entry: bytes) -> bytes:
        table = self._table
        # The new CRC must not vouch for bytes that the old one would not have.
        if zlib.crc32(entry) != table.crcs[row]:
            raise table.corrupt(row, "it fails its checksum")
        _, size, _, stream_at = entries.read_header(entry, 0, table.format.oid_bytes, table.offsets[row])
        base = self._base_rows[row]
        if self._offsets[base]:
            distance = self._offsets[row] - self._offsets[base]
            header = entries.encode_header(OFS_DELTA, size) + entries.encode_distance(distance)
        else:  # The base comes later, and a distance only leads back.
            header = entries.encode_header(REF_DELTA, size) + table.oid(base)
        entry = header + entry[stream_at:]
        self._crcs[row] = zlib.crc32(entry)
        return entry
