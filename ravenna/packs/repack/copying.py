"""Make new packs from the entries of others, with no search for deltas. All of this blocks.

Entries are copied byte for byte, and checked only by the CRC that their index has for them, so nothing is
inflated or hashed. There are two exceptions. A delta that names its base by offset gets a new header if the
distance may have changed. And a delta is stored whole if its base is left behind, or its chain would be too
long.

A copy is planned for all entries at once, on the arrays of a `table.EntryTable`, which explains the terms.
"""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ravenna.git import entries, indexcolumns, packfile
from ravenna.git.entries import OFS_DELTA, REF_DELTA, Buffer
from ravenna.git.hashes import BLOB, FORMATS, TREE
from ravenna.git.indexcolumns import Numbers
from ravenna.git.links import tree_links
from ravenna.git.packfile import WrittenPack
from ravenna.git.packindex import PackIndex
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack, PackSet
from ravenna.packs.repack.table import OUTSIDE, Bytes, EntryTable, Mask, entry_types
from ravenna.packs.store import stored
from ravenna.packs.store.stored import NewPack
from ravenna.proto import records_pb2 as pb

UNBOUNDED_BYTES = 2**62  # in place of a size limit, since what has been accepted must stay readable

# Each push brings a delta on the one before it, so copying would join them into endless chains.
_JOINED_DEPTH_MAX = 64

# A zlib stream's first block follows two bytes of header. These bits of it are zero if it is uncompressed.
_ZLIB_HEADER_BYTES = 2
_BLOCK_TYPE_MASK = 0b110


def copy_packs(
    sources: Sequence[LocalPack],
    stem: str,
    format_name: str,
    split: bool,
    only: set[bytes] | None = None,
    keep_ranks: bool = False,
    checks_entries: bool = True,
) -> list[NewPack]:
    """Copy every object of the sources, or `only` these, into new packs whose paths start with `stem`.

    Each object is copied once, from its copy of least rank. `split` gives blobs a pack of their own, and
    otherwise there is one pack. No pack is made that would be empty.

    With `keep_ranks`, deltas go on resting on other packs. Without it the new packs need no other, so the
    sources must hold the whole chain of each delta.

    Raises `DataLoss` for a damaged entry. Turn `checks_entries` off only if the new packs will be verified.
    """
    table = EntryTable(sources, FORMATS[format_name])
    rows = table.least_copies
    if only is not None:
        only_oids = np.frombuffer(b"".join(only), table.oids.dtype)
        rows = rows[np.isin(table.oids[rows], only_oids)]
    selected = table.mask(rows)

    # The entries that come to have rank 0 must have their bases beside them.
    gets_rank_0 = selected & (table.ranks == 0) if keep_ranks else selected
    base_rows = table.bases(gets_rank_0).rows
    made_whole = _deltas_to_make_whole(table, base_rows, selected)

    if split:
        is_blob = table.object_types[rows] == BLOB
        rows_by_content = {pb.Pack.HISTORY: rows[~is_blob], pb.Pack.FILES: rows[is_blob]}
    else:
        rows_by_content = {pb.Pack.MIXED: rows}
    kinds_bytes = table.kinds_bytes if keep_ranks else table.object_types  # A plain type means rank 0.

    new_packs = []
    with PackSet(sources, table.format) as objects:
        writer = _Writer(table, base_rows, made_whole, objects, checks_entries)
        for content, its_rows in rows_by_content.items():
            if not len(its_rows):
                continue
            its_stem = f"{stem}-{content}"
            written = writer.write(its_rows, kinds_bytes, its_stem + PACK)
            description = stored.write_sidecars(its_stem, written)
            description.content = content
            new_packs.append(stored.on_disk(its_stem, description))
    return new_packs


def copy_in_parts(
    sources: Sequence[LocalPack], oids: set[bytes], stem: str, format_name: str, pack_bytes_max: int
) -> list[NewPack]:
    """Copy some objects into packs that need no other, and have at most so many bytes or a single object."""
    table = EntryTable(sources, FORMATS[format_name])
    rows = table.least_copies
    rows = rows[np.isin(table.oids[rows], np.frombuffer(b"".join(oids), table.oids.dtype))]
    rows = rows[np.lexsort((table.offsets[rows], table.owners[rows]))]  # This keeps deltas near their bases.
    # The groups are planned at half the limit, since a delta that leaves its base is stored whole.
    group_numbers = (table.ends[rows] - table.offsets[rows]).cumsum() // max(pack_bytes_max // 2, 1)
    pending = np.split(rows, np.flatnonzero(np.diff(group_numbers)) + 1)

    new_packs = []
    for number, group in enumerate(pending):  # The list grows as it is walked.
        only = {table.oid(row) for row in group.tolist()}
        [new] = copy_packs(sources, f"{stem}-{number}", format_name, split=False, only=only)
        if new.description.pack_bytes <= pack_bytes_max or len(group) == 1:
            new_packs.append(new)
            continue
        for path in new.parts.values():
            assert isinstance(path, Path)
            path.unlink()
        pending += np.array_split(group, 2)
    return new_packs


def copy_reached(source: LocalPack, roots: set[bytes], stem: str, format_name: str) -> NewPack:
    """Copy these trees and blobs, and all that they link to as far as the source holds that, to a new pack.

    The source must be complete.
    """
    format = FORMATS[format_name]
    reached = set(roots)
    with source.open(INDEX) as index_data, source.open(KINDS) as kinds, source.open(PACK) as data:
        index = PackIndex(index_data, format)
        trees = {oid for oid, object_type in zip(index.oids(), kinds[:], strict=True) if object_type == TREE}
        pending = list(roots & trees)
        for oid in pending:  # The list grows as it is walked.
            _, content = packfile.read_object(data, index, oid, format, UNBOUNDED_BYTES)
            new = set(tree_links(content, format).values()) - reached
            reached |= new
            pending += new & trees
    return copy_packs([source], stem, format_name, split=False, only=reached)[0]


def uncompressed(
    sources: Sequence[LocalPack], oids: set[bytes], format_name: str, group_bytes_max: int
) -> list[set[bytes]]:
    """Those of the objects that some pack holds uncompressed, or as a delta on one that it holds so.

    They come in groups, each of which makes a pack of at most `group_bytes_max`. Only a file and its deltas
    can make a larger one: they stay together, since a delta that left its base would be stored whole.

    The packs must be complete. Only the first block of each stream is looked at.
    """
    groups: list[set[bytes]] = []
    room_bytes = 0  # in the last group
    for source in sources:
        for family in _uncompressed_families(source, oids, format_name):
            size_bytes = sum(family.values())
            if size_bytes > room_bytes:
                groups.append(set())
                room_bytes = group_bytes_max
            groups[-1].update(family)
            room_bytes -= size_bytes
            oids = oids - family.keys()
    return groups


def _uncompressed_families(source: LocalPack, oids: set[bytes], format_name: str) -> list[dict[bytes, int]]:
    """Sort objects by the uncompressed entry on which they rest, and give the stored size of each."""
    format = FORMATS[format_name]
    families: defaultdict[int, dict[bytes, int]] = defaultdict(dict)
    with source.open(INDEX) as index_data, source.open(PACK) as data:
        index = PackIndex(index_data, format)
        positions = dict(index.positions(oids))
        if not positions:
            return []
        entry_bounds = [*sorted(index.offsets()), len(data)]
        for oid, position in positions.items():
            offset = index.offset(position)
            start = _stream_at_end_of_chain(data, index, offset, format.oid_bytes)
            if not data[start + _ZLIB_HEADER_BYTES] & _BLOCK_TYPE_MASK:
                families[start][oid] = entry_bounds[bisect_right(entry_bounds, offset)] - offset
    return [families[start] for start in sorted(families)]


def _stream_at_end_of_chain(data: Buffer, index: PackIndex, offset: int, oid_bytes: int) -> int:
    """Follow an entry's bases within a pack to a whole entry, and return where its zlib stream starts."""
    while True:
        _, _, base, start = entries.read_header(data, offset, oid_bytes)
        if base is None:
            return start
        if isinstance(base, int):
            offset = base
        else:
            positions = dict(index.positions({base}))
            offset = index.offset(positions[base])


def write_kinds(pack: LocalPack, format_name: str) -> None:
    """Write the file of kinds bytes for a pack that C git has written.

    Its deltas must name their bases by offset, so that each base comes before its deltas.
    """
    format = FORMATS[format_name]
    type_by_offset: dict[int, int] = {}
    with pack.open(INDEX) as index, pack.open(PACK) as data:
        offsets = PackIndex(index, format).offsets()
        for offset in sorted(offsets):
            entry_type, _, base, _ = entries.read_header(data, offset, format.oid_bytes)
            assert not isinstance(base, bytes)
            type_by_offset[offset] = entry_type if base is None else type_by_offset[base]
    Path(pack.stem + KINDS).write_bytes(bytes(map(type_by_offset.__getitem__, offsets)))


def _deltas_to_make_whole(table: EntryTable, base_rows: Numbers, selected: Mask) -> Mask:
    """Choose the deltas that the copy stores whole.

    They are those whose base is not copied, and enough others to keep short the chains that the copy joins
    together. A chain that lay in one pack with rank 0 is left as long as it was.
    """
    has_base = base_rows >= 0
    made_whole: Mask = base_rows == OUTSIDE
    made_whole[has_base] = ~selected[base_rows[has_base]]
    depths = table.chain_depths(np.where(made_whole, OUTSIDE, base_rows))
    if not (depths > _JOINED_DEPTH_MAX).any():
        return made_whole

    # Go down the chains one level at a time, since each cut makes all that rests on it shallower.
    level_ends = np.bincount(depths).cumsum()
    levels = np.split(np.argsort(depths), level_ends[:-1])  # the rows of depth 0, those of depth 1, ...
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

    def __init__(
        self, table: EntryTable, base_rows: Numbers, made_whole: Mask, objects: PackSet, checks_entries: bool
    ) -> None:
        self._checks_entries = checks_entries
        self._table = table
        self._base_rows = base_rows
        self._made_whole = made_whole
        self._objects = objects
        # For each row, what the new pack's index is to say. The offset is 0 until the entry is written.
        self._offsets = np.zeros(len(table), np.int64)
        self._crcs = table.crcs.copy()

    def write(self, rows: Numbers, kinds_bytes: Bytes, path: str) -> WrittenPack:
        """Write a pack of these rows, which are in the order of their oids."""
        table = self._table
        wanted = table.mask(rows)

        def write_entries(file: BinaryIO) -> None:
            for owner, pack in enumerate(table.packs):
                if wanted[table.rows_of[owner]].any():
                    with pack.open(PACK) as data:
                        self._copy_from(table.in_file_order(owner), wanted, data, file)

        finished = packfile.write_pack_file(path, len(rows), table.format, write_entries)
        columns = indexcolumns.Columns(table.oids[rows], self._crcs[rows], self._offsets[rows])
        index = indexcolumns.encode(columns, finished.checksum, table.format)
        return WrittenPack(finished.size_bytes, finished.crc32, index, kinds_bytes[rows].tobytes())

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
        """Copy entries byte for byte. Those that are neighbours in the source are written in one piece."""
        starts = self._table.offsets[rows]
        ends = self._table.ends[rows]
        sizes = ends - starts
        self._offsets[rows] = file.tell() + sizes.cumsum() - sizes
        is_gap = starts[1:] != ends[:-1]
        piece_starts = [int(starts[0]), *starts[1:][is_gap].tolist()]
        piece_ends = [*ends[:-1][is_gap].tolist(), int(ends[-1])]
        for start, end in zip(piece_starts, piece_ends, strict=True):
            file.write(data[start:end])
        if self._checks_entries:  # The new pack's own checksum would vouch for a source that has rotted.
            bounds = zip(starts.tolist(), ends.tolist(), strict=True)
            crcs = np.fromiter((zlib.crc32(data[start:end]) for start, end in bounds), np.uint32, len(rows))
            self._table.require(rows, crcs == self._table.crcs[rows], "it fails its checksum")

    def _as_whole(self, row: int) -> bytes:
        """A new entry that holds this row's object with no delta."""
        object_type, content = self._objects.read(self._table.oid(row), UNBOUNDED_BYTES)
        return entries.encode_whole(object_type, content, zlib.Z_BEST_SPEED)

    def _with_new_distance(self, row: int, data: Buffer) -> bytes:
        """This row's OFS_DELTA entry, with a header that finds its base in the new pack."""
        table = self._table
        start = int(table.offsets[row])
        entry = data[start : table.ends[row]]
        # The new CRC must not vouch for bytes that the old one would not have.
        if zlib.crc32(entry) != table.crcs[row]:
            raise table.corrupt(row, "it fails its checksum")
        _, size, _, stream_at = entries.read_header(entry, 0, table.format.oid_bytes, origin=start)
        base = int(self._base_rows[row])
        if self._offsets[base]:
            distance = int(self._offsets[row] - self._offsets[base])
            header = entries.encode_header(OFS_DELTA, size) + entries.encode_distance(distance)
        else:  # The base comes later, and a distance only leads back.
            header = entries.encode_header(REF_DELTA, size) + table.oid(base)
        return header + entry[stream_at:]
