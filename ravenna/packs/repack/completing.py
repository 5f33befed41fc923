"""Complete thin packs: find the bases that they lack, and put those in a pack, whole. All of this blocks.

C git, an export and the packs of the upper tiers cannot follow a delta into another pack. Completing takes
three steps. `outside_bases` finds what some thin packs lack. `write_bases` writes that, whole, to one more
pack. Then `copying.copy_packs` copies that pack and the thin ones into one, which needs no other.

A base counts as lacking even if the thin packs hold it, when they do so with too high a rank: there it may be
a delta on the very entry that rests on it. Its whole copy has the lower rank, and so takes that one's place.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ravenna.git import entries, packfile
from ravenna.git.entries import Entry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.packs.read.local import PACK, LocalPack, ObjectSources, PackSet
from ravenna.packs.repack.copying import UNBOUNDED_BYTES, copy_packs
from ravenna.packs.repack.table import EntryTable
from ravenna.packs.store import stored
from ravenna.packs.store.stored import PARTS, as_local

# Below this size, compressing a base again costs less than looking at how it is stored.
_REUSED_BYTES_MIN = 16 * 1024


def outside_bases(packs: Sequence[LocalPack], format_name: str) -> set[bytes]:
    """The bases of the packs' entries that none of these packs holds with a lower rank than the entry's."""
    table = EntryTable(packs, FORMATS[format_name])
    return table.bases(table.ranks > 0).outside


def write_bases(oids: set[bytes], sources: ObjectSources, stem: str, format_name: str) -> LocalPack:
    """Write a pack at `stem` of these objects, each whole and checked against its oid.

    Raises `DataLoss`.
    """
    format = FORMATS[format_name]

    def whole_entries(objects: PackSet) -> Iterator[Entry]:
        for oid in sorted(oids):
            base = sources.contents.get(oid)
            if base:
                yield entries.whole_entry(oid, base.object_type, base.content)
            else:
                yield _whole_entry(oid, objects, format)

    with PackSet(sources.packs, format) as objects, open(stem + PACK, "wb") as file:
        written = packfile.write_pack(whole_entries(objects), len(oids), format, file.write)
    stored.write_sidecars(stem, written)
    return LocalPack("of delta bases", stem)  # The name is for messages, where it follows "pack".


def complete_locally(
    thin: Sequence[LocalPack], others: Sequence[LocalPack], stem: str, format_name: str
) -> LocalPack:
    """Write one complete pack at `stem`, for C git, with all of the thin packs' objects.

    `others` must hold the bases that they lack.
    """
    oids = outside_bases(thin, format_name)
    sources = ObjectSources(contents={}, ranks={}, packs=[*others, *thin])
    bases = write_bases(oids, sources, f"{stem}-bases", format_name)
    [new] = copy_packs([bases, *thin], stem, format_name, split=False)
    for part in PARTS:
        Path(bases.stem + part).unlink()
    return as_local(new, Path(stem).name)


def _whole_entry(oid: bytes, objects: PackSet, format: ObjectFormat) -> Entry:
    """An entry that holds an object whole. A large one that is stored whole is not compressed again."""
    object_type, content = objects.read(oid, UNBOUNDED_BYTES)
    copy = objects.find(oid) if len(content) >= _REUSED_BYTES_MIN else None
    if copy:
        with copy.pack.open(PACK) as data:
            _, size, base, start = entries.read_header(data, copy.offset, format.oid_bytes)
            if base is None:
                end = max(end for _, end in entries.inflate_chunks(data, start, size))
                encoded = data[copy.offset : end]
                return Entry(
                    oid, object_type, base=None, delta_bytes=0, source=encoded, start=0, end=len(encoded)
                )
    return entries.whole_entry(oid, object_type, content)
