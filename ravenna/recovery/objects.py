"""The part of fsck that reads objects: every id, index, rank and link, and every tip. All of this blocks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from ravenna.errors import RavennaError, show
from ravenna.git import entries, packindex
from ravenna.git.entries import REF_DELTA, BadEntry
from ravenna.git.hashes import COMMIT, FORMATS, KIND_NAMES, TAG, ObjectFormat, describe
from ravenna.git.objects import Links
from ravenna.git.packindex import PackIndex, Row
from ravenna.git.refnames import BRANCHES
from ravenna.limits import Limits
from ravenna.packs import local
from ravenna.packs.copying import UNBOUNDED_BYTES
from ravenna.packs.local import INDEX, KINDS, PACK, Copy, LocalPack, PackSet
from ravenna.packs.ranks import is_thin
from ravenna.packs.salvage import unpack_stored
from ravenna.packs.table import OUTSIDE, EntryTable, entry_types
from ravenna.packs.verifying import check_bytes, check_chains
from ravenna.refcas.state import Ref

_PROBLEMS_PER_PACK_MAX = 20


def check_packs(
    packs: Sequence[LocalPack], listed: Sequence[LocalPack], format_name: str, limits: Limits
) -> list[tuple[str, str]]:
    """Pack names and problems."""
    format, problems = FORMATS[format_name], []
    outside: dict[str, dict[int, set[bytes]]] = {}
    for pack in packs:
        try:
            outside[pack.name] = _check_one(pack, listed, format, limits)
        except RavennaError as error:
            problems.append((pack.name, str(error)))
    found = local.find(
        listed, set().union(*(oids for links in outside.values() for oids in links.values())), format
    )
    for name, links in outside.items():
        problems += [(name, problem) for problem in islice(_broken(links, found), _PROBLEMS_PER_PACK_MAX)]
    return problems


def _check_one(
    pack: LocalPack, listed: Sequence[LocalPack], format: ObjectFormat, limits: Limits
) -> dict[int, set[bytes]]:
    """Returns the links that it does not satisfy itself."""
    table = EntryTable([pack], format)
    links = Links(format)
    with PackSet(listed, format) as stored, pack.open(PACK) as data, pack.open(INDEX) as index:
        check_bytes(table)
        bases = _check_ranks(table, stored)
        unpacker = unpack_stored(data, bases, stored, links.add, format, limits)
        check_chains(table)
        # The unpacker knows a base by its outside copy, even if this pack has one of a higher rank.
        rows = [row for row in unpacker.rows() if row[0] not in bases]
        for _, position in PackIndex(index, format).positions(bases):
            rows.append(_check_delta(table, position, stored))
        if len(rows) < len(table):
            raise RavennaError("it holds an object twice")
        if packindex.encode(rows, data[-format.oid_bytes :], format) != (index[:], table.kinds.tobytes()):
            raise RavennaError("its index does not match its objects")
    objects = unpacker.objects
    return {
        kind: {oid for oid in oids if oid not in objects or objects[oid].kind != kind}
        for kind, oids in links.wanted.items()
    }


def _check_ranks(table: EntryTable, stored: PackSet) -> set[bytes]:
    """Each entry with a rank is a delta whose base is listed with a lower one. Returns the outside bases."""
    [pack] = table.packs
    ranked = np.flatnonzero(table.ranks)
    with pack.open(PACK) as data:
        types = entry_types(data, table.offsets[ranked])
    table.require(ranked, types == REF_DELTA, "it has a rank, and does not name a base")
    bases = table.bases(table.ranks > 0)
    for row in np.flatnonzero(bases.rows == OUTSIDE).tolist():
        rank = int(table.ranks[row])
        base, copy = stored.base_of(Copy(pack, int(table.offsets[row]), int(table.kinds[row]), rank))
        if not copy:
            raise table.corrupt(row, f"no readable pack holds its base {base.hex()} with a rank below {rank}")
    return bases.outside


def _check_delta(table: EntryTable, row: int, stored: PackSet) -> Row:
    """Apply one entry that has a rank. Returns what the index should say of it."""
    offset = int(table.offsets[row])
    with table.packs[0].open(PACK) as data:
        try:
            _, size, base, start = entries.read_header(data, offset, table.format.oid_bytes)
            assert isinstance(base, bytes)
            kind, content = stored.read(base, UNBOUNDED_BYTES)
            content = entries.apply_delta(content, entries.inflate(data, start, size)[0])
        except BadEntry as problem:
            raise table.corrupt(row, problem) from None
    return table.format.oid(kind, content), offset, int(table.crcs[row]), kind


def thin_packs(packs: Sequence[LocalPack]) -> set[str]:
    """The names of those that have an entry with a rank."""
    names = set()
    for pack in packs:
        with pack.open(KINDS) as kinds:
            if is_thin(kinds[:]):
                names.add(pack.name)
    return names


def _broken(links: Mapping[int, set[bytes]], found: Mapping[bytes, local.Found]) -> Iterator[str]:
    for kind, oids in links.items():
        for oid in oids:
            if oid not in found:
                yield f"it links to {describe(kind, oid)}, which is in no readable pack"
            elif found[oid][1] != kind:
                yield f"it links to {describe(found[oid][1], oid)} as a {KIND_NAMES[kind].decode()}"


def check_tips(
    refs: Mapping[bytes, Ref],
    retained: Mapping[bytes, int],
    listed: Sequence[LocalPack],
    format_name: str,
    limits: Limits,
) -> list[str]:
    format = FORMATS[format_name]
    found = local.find(listed, {ref.oid for ref in refs.values()} | retained.keys(), format)

    def peeled(oid: bytes) -> bytes | None:
        links, kind = Links(format), TAG
        while kind == TAG:
            if not (oid in found or local.find(listed, {oid}, format)):
                return None
            with local.PackSet(listed, format) as packs:
                links.add(oid, *packs.read(oid, limits.push.metadata_object_bytes_max))
            oid, kind = links.tag_targets.get(oid, (b"", 0))
        return oid

    problems = []
    for name, ref in refs.items():
        if ref.oid not in found:
            problems.append(f"{show(name)} points to {ref.oid.hex()}, which is in no readable pack")
        elif (kind := found[ref.oid][1]) != COMMIT and name.startswith(BRANCHES):
            problems.append(f"{show(name)} points to {describe(kind, ref.oid)}")
        else:
            try:
                if ref.peeled != (peeled(ref.oid) if kind == TAG else b""):
                    problems.append(f"{show(name)} does not peel to {ref.peeled.hex() or 'itself'}")
            except RavennaError as error:
                problems.append(f"{show(name)}: {error}")
    for oid, version in retained.items():
        if oid not in found:
            problems.append(f"the tip {oid.hex()}, retained since version {version}, is in no readable pack")
    return problems[: limits.compactor.problems_max]
