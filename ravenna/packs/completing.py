"""Complete thin packs: find the bases that they lack, and put those in a pack, whole. All of this blocks.

A copy of that pack and the thin ones together then needs no other. A base counts as lacking even if the
thin packs hold it, when they do so with too high a rank: there it may be a delta on the very entry that
rests on it. Its whole copy has the lower rank, and so takes that one's place.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ravenna.git import entries, packfile
from ravenna.git.entries import Entry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.packs import stored
from ravenna.packs.copying import UNBOUNDED_BYTES, copy_packs
from ravenna.packs.local import PACK, LocalPack, PackSet, Sources
from ravenna.packs.stored import PARTS, as_local
from ravenna.packs.table import EntryTable

# Below this size, compressing a base again costs less than looking at how it is stored.
_REUSED_BYTES_MIN = 16 * 1024


def outside_bases(packs: Sequence[LocalPack], format_name: str) -> set[bytes]:
    """The bases of the packs' entries that none of these packs holds with a lower rank than the entry's."""
    table = EntryTable(packs, FORMATS[format_name])
    return table.bases(table.ranks > 0).outside


def write_bases(oids: set[bytes], sources: Sources, stem: str, format_name: str) -> LocalPack:
    """A pack of these objects, each whole and checked against its id. Raises `DataLoss`."""
    format = FORMATS[format_name]

    def whole_entries(objects: PackSet) -> Iterator[Entry]:
        for oid in sorted(oids):
            if base := sources.contents.get(oid):
                yield entries.whole_entry(oid, base.kind, base.content)
            else:
                yield _whole_entry(oid, objects, format)

    with PackSet(sources.packs, format) as objects, open(stem + PACK, "wb") as file:
        written = packfile.write_pack(whole_entries(objects), len(oids), format, file.write)
    stored.write_sidecars(stem, written)
    return LocalPack("of delta bases", stem)


def complete_locally(
    thin: Sequence[LocalPack], others: Sequence[LocalPack], stem: str, format_name: str
) -> LocalPack:
    """One complete pack with all of the thin packs' objects, for C git. `others` have what they lack."""
    oids = outside_bases(thin, format_name)
    bases = write_bases(oids, Sources({}, {}, [*others, *thin]), f"{stem}-bases", format_name)
    [new] = copy_packs([bases, *thin], stem, format_name, split=False)
    for part in PARTS:
        Path(bases.stem + part).unlink()
    return as_local(new, Path(stem).name)


def _whole_entry(oid: bytes, objects: PackSet, format: ObjectFormat) -> Entry:
    kind, content = objects.read(oid, UNBOUNDED_BYTES)
    if len(content) >= _REUSED_BYTES_MIN and (copy := objects.find(oid)):
        with copy.pack.open(PACK) as data:
            _, size, base, start = entries.read_header(data, copy.offset, format.oid_bytes)
            if base is None:
                end = max(end for _, end in entries.inflate_chunks(data, start, size))
                return Entry(oid, kind, None, 0, data[copy.offset : end], 0, end - copy.offset)
    return entries.whole_entry(oid, kind, content)
