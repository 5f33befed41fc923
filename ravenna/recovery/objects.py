"""The part of fsck that reads objects: every id, index and link, and every tip. All of this blocks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ravenna.errors import RavennaError, show
from ravenna.git import packindex
from ravenna.git.hashes import COMMIT, FORMATS, KIND_NAMES, TAG, ObjectFormat, describe
from ravenna.git.objects import Links
from ravenna.git.refnames import BRANCHES
from ravenna.limits import Limits
from ravenna.packs import local
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.salvage import read_whole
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
            outside[pack.name] = _check_one(pack, format, limits)
        except RavennaError as error:
            problems.append((pack.name, str(error)))
    found = local.find(
        listed, set().union(*(oids for links in outside.values() for oids in links.values())), format
    )
    for name, links in outside.items():
        problems += [(name, problem) for problem in islice(_broken(links, found), _PROBLEMS_PER_PACK_MAX)]
    return problems


def _check_one(pack: LocalPack, format: ObjectFormat, limits: Limits) -> dict[int, set[bytes]]:
    """Returns the links that it does not satisfy itself."""
    with pack.open(PACK) as data, pack.open(INDEX) as index, pack.open(KINDS) as kinds:
        unpacker, links = read_whole(data, format, limits)
        if unpacker.has_duplicates:
            raise RavennaError("it holds an object twice")
        if packindex.encode(unpacker.rows(), data[-format.oid_bytes :], format) != (index[:], kinds[:]):
            raise RavennaError("its index does not match its objects")
    objects = unpacker.objects
    return {
        kind: {oid for oid in oids if oid not in objects or objects[oid].kind != kind}
        for kind, oids in links.wanted.items()
    }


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
                links.add(oid, *packs.read(oid, limits.metadata_object_bytes_max))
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
    return problems[: limits.problems_max]
