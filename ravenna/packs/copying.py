"""Make new packs from the entries of others, with no search for deltas. All of this blocks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ravenna.git import entries, packfile
from ravenna.git.content import tree_links
from ravenna.git.entries import OFS_DELTA, Buffer, Entry
from ravenna.git.hashes import BLOB, FORMATS, TREE, ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.packs import stored
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.stored import NewPack
from ravenna.proto import records_pb2 as pb

# Each thin push brings a delta on the one before it, so merging would join them into endless chains.
_JOINED_DEPTH_MAX = 50
_UNBOUNDED_BYTES = 2**62


def copy_packs(
    sources: Sequence[LocalPack], stem: str, format_name: str, split: bool, only: set[bytes] | None = None
) -> list[NewPack]:
    """Every object of the sources, or `only` these, once. `split` gives file contents their own pack."""
    format = FORMATS[format_name]
    history: set[bytes] = set()
    files = set() if split else history
    for source in sources:
        with source.open(INDEX) as index, source.open(KINDS) as kinds:
            for oid, kind in zip(PackIndex(index, format).oids(), kinds[:], strict=True):
                if only is None or oid in only:
                    (files if kind == BLOB else history).add(oid)
    groups = {pb.Pack.HISTORY: history, pb.Pack.FILES: files} if split else {pb.Pack.MIXED: history}
    outputs = []
    for content, oids in groups.items():
        if oids:
            with open(f"{stem}-{content}{PACK}", "wb") as file:
                written = packfile.write_pack(
                    _Copier(oids, format).of(sources), len(oids), format, file.write
                )
            description = stored.write_sidecars(f"{stem}-{content}", written)
            description.content = content
            outputs.append(stored.on_disk(f"{stem}-{content}", description))
    return outputs


def copy_reached(source: LocalPack, roots: set[bytes], stem: str, format_name: str) -> NewPack:
    """These trees and files, and all that they link to as far as the source holds that."""
    format, reached = FORMATS[format_name], set(roots)
    with source.open(INDEX) as index_data, source.open(KINDS) as kinds, source.open(PACK) as data:
        index = PackIndex(index_data, format)
        trees = {oid for oid, kind in zip(index.oids(), kinds[:], strict=True) if kind == TREE}
        pending = list(roots & trees)
        for oid in pending:
            content = packfile.read_object(data, index, oid, format, _UNBOUNDED_BYTES)[1]
            reached |= (new := set(tree_links(content, format).values()) - reached)
            pending += new & trees
    return copy_packs([source], stem, format_name, split=False, only=reached)[0]


def holds_exactly(indexes: Sequence[Path], sources: Sequence[LocalPack], format_name: str) -> bool:
    """Whether these indexes have each of the sources' objects once, and no other."""
    format, expected = FORMATS[format_name], set()
    for source in sources:
        with source.open(INDEX) as index:
            expected.update(PackIndex(index, format).oids())
    found = [oid for path in indexes for oid in PackIndex(path.read_bytes(), format).oids()]
    return len(found) == len(expected) and not expected.symmetric_difference(found)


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


class _Copier:
    def __init__(self, oids: set[bytes], format: ObjectFormat) -> None:
        self._selected = oids
        self._remaining = set(oids)
        self._depths: dict[bytes, int] = {}  # of the deltas written
        self._format = format

    def of(self, sources: Sequence[LocalPack]) -> Iterator[Entry]:
        for source in sources:
            with source.open(INDEX) as index, source.open(KINDS) as kinds, source.open(PACK) as data:
                yield from self._of_one(PackIndex(index, self._format), kinds[:], data)

    def _of_one(self, index: PackIndex, kinds: bytes, data: Buffer) -> Iterator[Entry]:
        remaining, depths, oid_bytes = self._remaining, self._depths, self._format.oid_bytes
        oids, offsets = index.oids(), index.offsets()
        if not (own := remaining.intersection(oids)):
            return
        rows = sorted(zip(offsets, oids, kinds, strict=True))
        ends = [*(row[0] for row in rows[1:]), len(data) - oid_bytes]
        oid_at: dict[int, bytes] = {}
        waiting: dict[bytes, list[Entry]] = {}  # A delta that names its base by id may come before it.
        for (offset, oid, kind), end in zip(rows, ends, strict=True):
            if oid not in own:
                continue
            if data[offset] >> 4 & 7 < OFS_DELTA:
                entry = Entry(oid, kind, None, 0, data, offset, end)
            else:
                _, size, where, start = entries.read_header(data, offset, oid_bytes)
                oid_at = oid_at or dict(zip(offsets, oids, strict=True))
                base = oid_at[where] if isinstance(where, int) else where
                assert base
                entry = Entry(oid, kind, base, size, data, start, end)
                if base in remaining:
                    waiting.setdefault(base, []).append(entry)
                    continue
                if base not in self._selected or (
                    base not in own and depths.get(base, 0) >= _JOINED_DEPTH_MAX
                ):
                    content = packfile.read_object(data, index, oid, self._format, _UNBOUNDED_BYTES)[1]
                    entry = entries.whole_entry(oid, kind, content)
            ready = [entry]
            for entry in ready:
                remaining.remove(entry.oid)
                if entry.base:
                    depths[entry.oid] = depths.get(entry.base, 0) + 1
                if waiting:
                    ready += waiting.pop(entry.oid, ())
                yield entry
