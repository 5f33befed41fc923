"""Make new packs from the entries of others, with no search for deltas. All of this blocks.

Entries are copied byte for byte, with the CRC that their index has for them, so nothing is inflated or
hashed. There are two exceptions. A delta that names its base by offset gets a new header if the distance
may have changed. And a delta is stored whole if its base is left behind, or its chain would be too long.
"""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ravenna.git import entries, indexcolumns, packfile
from ravenna.git.content import tree_links
from ravenna.git.entries import OFS_DELTA, REF_DELTA, Buffer
from ravenna.git.hashes import BLOB, FORMATS, TREE
from ravenna.git.indexcolumns import Numbers
from ravenna.git.packfile import WrittenPack
from ravenna.git.packindex import PackIndex
from ravenna.packs import stored
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack, PackSet
from ravenna.packs.stored import NewPack
from ravenna.packs.table import OUTSIDE, Bytes, EntryTable, Mask, entry_types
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
    rows = table.least_copies
    if only is not None:
        rows = rows[np.isin(table.oids[rows], np.frombuffer(b"".join(only), table.oids.dtype))]
    selected = table.mask(rows)

    # The entries that come to have rank 0 must have their bases beside them.
    base_rows = table.bases(selected & (table.ranks == 0) if keep_ranks else selected).rows
    made_whole = _deltas_to_make_whole(table, base_rows, selected)

    is_file = table.kinds[rows] == BLOB
    outputs = (
        {pb.Pack.HISTORY: rows[~is_file], pb.Pack.FILES: rows[is_file]} if split else {pb.Pack.MIXED: rows}
    )
    kinds_bytes = table.kinds_bytes if keep_ranks else table.kinds
    new_packs = []
    with PackSet(sources, table.format) as objects:
        writer = _Writer(table, base_rows, made_whole, objects)
        for content, its_rows in outputs.items():
            if len(its_rows):
                its_stem = f"{stem}-{content}"
                description = stored.write_sidecars(
                    its_stem, writer.write(its_rows, kinds_bytes, its_stem + PACK)
                )
                description.content = content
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


def _deltas_to_make_whole(table: EntryTable, base_rows: Numbers, selected: Mask) -> Mask:
    """Those whose base is not copied, and enough others to keep the chains that the copy joins short."""
    has_base = base_rows >= 0
    made_whole: Mask = base_rows == OUTSIDE
    made_whole[has_base] = ~selected[base_rows[has_base]]
    depths = table.chain_depths(np.where(made_whole, OUTSIDE, base_rows))
    if not (depths > _JOINED_DEPTH_MAX).any():
        return made_whole

    # Go down the chains one level at a time, since each cut makes all that rests on it shallower.
    levels = np.split(np.argsort(depths), np.bincount(depths).cumsum()[:-1])
    is_joined = np.zeros(len(table), np.bool_)  # whether a chain passes from one pack or rank to another
    for rows in levels[1:]:
        bases = base_rows[rows]
        joins = is_joined[bases] | (table.ranks[rows] > 0) | (table.owners[rows] != table.owners[bases])
        is_cut = joins & (depths[bases] >= _JOINED_DEPTH_MAX)
        made_whole[rows] = is_cut
        is_joined[rows] = joins
        depths[rows] = np.where(is_cut, 0, depths[bases] + 1)
    return made_whole


class _Writer:
    """Writes the new packs of one copy."""

    def __init__(self, table: EntryTable, base_rows: Numbers, made_whole: Mask, objects: PackSet) -> None:
        self._table = table
        self._base_rows = base_rows
        self._made_whole = made_whole
        self._objects = objects
        # For each row, what the new pack's index is to say. The offset is 0 until the entry is written.
        self._offsets = np.zeros(len(table), np.int64)
        self._crcs = table.crcs.copy()

    def write(self, rows: Numbers, kinds_bytes: Bytes, path: str) -> WrittenPack:
        """Write a pack of these rows, which are in the order of their ids."""
        table = self._table
        wanted = table.mask(rows)
        with open(path, "wb", buffering=entries.CHUNK_BYTES) as file:
            file.write(packfile.pack_header(len(rows)))
            for owner, pack in enumerate(table.packs):
                if wanted[table.rows_of[owner]].any():
                    with pack.open(PACK) as data:
                        self._copy_from(table.in_file_order(owner), wanted, data, file)
        checksum, size_bytes, crc = packfile.append_checksum(path, table.format)
        columns = indexcolumns.Columns(table.oids[rows], self._crcs[rows], self._offsets[rows])
        index = indexcolumns.encode(columns, checksum, table.format)
        return WrittenPack(size_bytes, crc, index, kinds_bytes[rows].tobytes())

    def _copy_from(self, pack_rows: Numbers, wanted: Mask, data: Buffer, file: BinaryIO) -> None:
        """Write the wanted entries of one pack, whose rows are given in the order of its file."""
        rows = pack_rows[wanted[pack_rows]]
        is_rewritten = self._made_whole[rows]
        if len(rows) < len(pack_rows) or is_rewritten.any():  # Then the distances between entries change.
            is_rewritten |= entry_types(data, self._table.offsets[rows]) == OFS_DELTA
        with memoryview(data) as view:
            # The order is kept, which has each delta near its base.
            done = 0
            for at in np.flatnonzero(is_rewritten).tolist():
                if done < at:
                    self._copy_as_they_are(rows[done:at], view, file)
                row = int(rows[at])
                self._offsets[row] = file.tell()
                entry = self._as_whole(row) if self._made_whole[row] else self._with_new_distance(row, data)
                self._crcs[row] = zlib.crc32(entry)
                file.write(entry)
                done = at + 1
            if done < len(rows):
                self._copy_as_they_are(rows[done:], view, file)

    def _copy_as_they_are(self, rows: Numbers, data: memoryview, file: BinaryIO) -> None:
        """Entries that are neighbours in the source are written in one piece."""
        starts = self._table.offsets[rows]
        ends = self._table.ends[rows]
        sizes = ends - starts
        self._offsets[rows] = file.tell() + sizes.cumsum() - sizes
        is_gap = starts[1:] != ends[:-1]
        piece_starts = [int(starts[0]), *starts[1:][is_gap].tolist()]
        piece_ends = [*ends[:-1][is_gap].tolist(), int(ends[-1])]
        for start, end in zip(piece_starts, piece_ends, strict=True):
            file.write(data[start:end])

    def _as_whole(self, row: int) -> bytes:
        kind, content = self._objects.read(self._table.oid(row), UNBOUNDED_BYTES)
        return entries.encode_whole(kind, content, zlib.Z_BEST_SPEED)

    def _with_new_distance(self, row: int, data: Buffer) -> bytes:
        table = self._table
        start = int(table.offsets[row])
        entry = data[start : table.ends[row]]
        # The new CRC must not vouch for bytes that the old one would not have.
        if zlib.crc32(entry) != table.crcs[row]:
            raise table.corrupt(row, "it fails its checksum")
        _, size, _, stream_at = entries.read_header(entry, 0, table.format.oid_bytes, start)
        base = int(self._base_rows[row])
        if self._offsets[base]:
            distance = int(self._offsets[row] - self._offsets[base])
            header = entries.encode_header(OFS_DELTA, size) + entries.encode_distance(distance)
        else:  # The base comes later, and a distance only leads back.
            header = entries.encode_header(REF_DELTA, size) + table.oid(base)
        return header + entry[stream_at:]
