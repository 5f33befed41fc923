"""The part of fsck that reads objects: every oid, index, rank and link, and every tip.

All of this blocks, and runs in a helper process or a thread. `packs/ranks.py` says what a rank is.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from ravenna.errors import RavennaError, show
from ravenna.git import entries, packindex
from ravenna.git.entries import REF_DELTA, BadEntry
from ravenna.git.hashes import COMMIT, FORMATS, TAG, TYPE_NAMES, ObjectFormat, describe
from ravenna.git.packindex import PackIndex, Row
from ravenna.git.refnames import BRANCHES
from ravenna.git.validation import Links
from ravenna.limits import Limits
from ravenna.packs.ranks import is_thin
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX, KINDS, PACK, Copy, LocalPack, PackSet
from ravenna.packs.repack.copying import UNBOUNDED_BYTES
from ravenna.packs.repack.salvage import unpack_stored
from ravenna.packs.repack.table import OUTSIDE, EntryTable, entry_types
from ravenna.packs.repack.verifying import check_bytes, check_chains
from ravenna.refcas.refs import Ref

_PROBLEMS_PER_PACK_MAX = 20

# Oids, by the object type that the links to them expect
LinksByType = dict[int, set[bytes]]


def check_packs(
    packs: Sequence[LocalPack], listed: Sequence[LocalPack], format_name: str, limits: Limits
) -> list[tuple[str, str]]:
    """Check some of the listed packs, and that all they link to is in one that is listed.

    Returns each problem with the name of its pack.
    """
    format = FORMATS[format_name]
    problems = []
    outside_links: dict[str, LinksByType] = {}  # by pack
    for pack in packs:
        try:
            outside_links[pack.name] = _check_pack(pack, listed, format, limits)
        except RavennaError as error:
            problems.append((pack.name, str(error)))

    # One search of the indexes serves all of the packs.
    linked_oids: set[bytes] = set()
    for links in outside_links.values():
        linked_oids.update(*links.values())
    found = local.find(listed, linked_oids, format)
    for name, links in outside_links.items():
        for problem in islice(_broken_links(links, found), _PROBLEMS_PER_PACK_MAX):
            problems.append((name, problem))
    return problems


def thin_packs(packs: Sequence[LocalPack]) -> set[str]:
    """Return the names of the packs that have an entry of a rank above 0, which may need another pack."""
    names = set()
    for pack in packs:
        with pack.open(KINDS) as kinds:
            if is_thin(kinds[:]):
                names.add(pack.name)
    return names


def check_tips(
    refs: Mapping[bytes, Ref],
    retained_tips: Mapping[bytes, int],
    listed: Sequence[LocalPack],
    format_name: str,
    limits: Limits,
) -> list[str]:
    """Check that each tip is stored, each branch is at a commit, and each ref peels as the log says.

    `retained_tips` are the replaced ones that retention keeps, each with the version that replaced it.
    """
    format = FORMATS[format_name]
    tips = {ref.oid for ref in refs.values()} | retained_tips.keys()
    found = local.find(listed, tips, format)

    def peel(tag: bytes) -> bytes | None:
        """The first object on a tag's chain that is not a tag, or None if a tag of the chain is missing."""
        links = Links(format)
        oid = tag
        object_type = TAG
        while object_type == TAG:
            if oid not in found and not local.find(listed, {oid}, format):
                return None
            with PackSet(listed, format) as packs:
                links.add(oid, *packs.read(oid, limits.push.metadata_object_bytes_max))
            oid, object_type = links.tag_targets.get(oid, (b"", 0))
        return oid

    def problem_of(name: bytes, ref: Ref) -> str | None:
        if ref.oid not in found:
            return f"{show(name)} points to {ref.oid.hex()}, which is in no readable pack"
        object_type = found[ref.oid].object_type
        if object_type != COMMIT and name.startswith(BRANCHES):
            return f"{show(name)} points to {describe(object_type, ref.oid)}"
        try:
            peeled = peel(ref.oid) if object_type == TAG else b""
        except RavennaError as error:
            return f"{show(name)}: {error}"
        if peeled != ref.peeled:
            return f"{show(name)} does not peel to {ref.peeled.hex() or 'itself'}"
        return None

    problems = []
    for name, ref in refs.items():
        problem = problem_of(name, ref)
        if problem:
            problems.append(problem)
    for oid, version in retained_tips.items():
        if oid not in found:
            problems.append(f"the tip {oid.hex()}, retained since version {version}, is in no readable pack")
    return problems[: limits.compactor.problems_max]


def _check_pack(
    pack: LocalPack, listed: Sequence[LocalPack], format: ObjectFormat, limits: Limits
) -> LinksByType:
    """Rebuild a pack's index from its objects, and raise unless that equals the stored one.

    Returns the links that the pack does not satisfy itself.
    """
    table = EntryTable([pack], format)
    links = Links(format)
    with PackSet(listed, format) as stored, pack.open(PACK) as data, pack.open(INDEX) as index:
        check_bytes(table)
        outside_bases = _check_ranks(table, stored)
        unpacker = unpack_stored(data, outside_bases, stored, links.add, format, limits)
        check_chains(table)

        # The unpacker knows a base by its outside copy, even if this pack has one of a higher rank. So such
        # a copy gets its row of the index separately. A row starts with its oid.
        rows = [row for row in unpacker.rows() if row[0] not in outside_bases]
        for _, position in PackIndex(index, format).positions(outside_bases):
            rows.append(_apply_delta(table, position, stored))
        if len(rows) < len(table):
            raise RavennaError("it holds an object twice")
        trailer = data[-format.oid_bytes :]
        rebuilt_index, rebuilt_kinds = packindex.encode(rows, trailer, format)
        if rebuilt_index != index[:] or rebuilt_kinds != table.object_types.tobytes():
            raise RavennaError("its index does not match its objects")

    own = unpacker.objects
    unsatisfied = {}
    for object_type, oids in links.by_type.items():
        unsatisfied[object_type] = {
            oid for oid in oids if oid not in own or own[oid].object_type != object_type
        }
    return unsatisfied


def _check_ranks(table: EntryTable, stored: PackSet) -> set[bytes]:
    """Raise unless each entry of a rank above 0 is a delta whose base is listed with a lower rank.

    Returns the bases that are outside the pack.
    """
    [pack] = table.packs
    ranked_rows = np.flatnonzero(table.ranks)
    with pack.open(PACK) as data:
        types = entry_types(data, table.offsets[ranked_rows])
    table.require(ranked_rows, types == REF_DELTA, "it has a rank, and does not name a base")
    bases = table.bases(table.ranks > 0)
    for row in np.flatnonzero(bases.rows == OUTSIDE).tolist():
        rank = int(table.ranks[row])
        delta = Copy(pack, int(table.offsets[row]), int(table.object_types[row]), rank)
        base, base_copy = stored.base_of(delta)
        if not base_copy:
            raise table.corrupt(row, f"no readable pack holds its base {base.hex()} with a rank below {rank}")
    return bases.outside


def _apply_delta(table: EntryTable, row: int, stored: PackSet) -> Row:
    """Rebuild the object of one entry of a rank above 0. Returns what the index should say of it."""
    [pack] = table.packs
    offset = int(table.offsets[row])
    with pack.open(PACK) as data:
        try:
            _, delta_bytes, base, start = entries.read_header(data, offset, table.format.oid_bytes)
            assert isinstance(base, bytes)
            object_type, base_content = stored.read(base, UNBOUNDED_BYTES)
            delta = entries.inflate(data, start, delta_bytes)[0]
            content = entries.apply_delta(base_content, delta)
        except BadEntry as problem:
            raise table.corrupt(row, problem) from None
    return table.format.oid(object_type, content), offset, int(table.crcs[row]), object_type


def _broken_links(links: LinksByType, found: Mapping[bytes, local.HeldCopy]) -> Iterator[str]:
    """The problem of each link whose object is missing, or is of another type."""
    for expected_type, oids in links.items():
        for oid in oids:
            if oid not in found:
                yield f"it links to {describe(expected_type, oid)}, which is in no readable pack"
            elif found[oid].object_type != expected_type:
                actual = describe(found[oid].object_type, oid)
                yield f"it links to {actual} as a {TYPE_NAMES[expected_type].decode()}"
