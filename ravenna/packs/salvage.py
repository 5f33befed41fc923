"""Walk links, and copy what only condemned packs hold. A collection's rescue and a push's copy-forward
are both this. All of it blocks."""

from collections.abc import Sequence
from contextlib import ExitStack

from ravenna.errors import DataLoss
from ravenna.git import packfile
from ravenna.git.entries import Buffer
from ravenna.git.hashes import BLOB, FORMATS, ObjectFormat
from ravenna.git.objects import Links
from ravenna.git.packindex import PackIndex
from ravenna.git.unpack import Unpacker
from ravenna.limits import Limits
from ravenna.packs.copying import copy_packs
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.stored import NewPack


def read_whole(data: Buffer, format: ObjectFormat, limits: Limits) -> tuple[Unpacker, Links]:
    """Inflate and name every object of a stored pack, and gather their links."""
    links = Links(format)
    unpacker = Unpacker(data, format, limits.for_stored_packs(), links.add)
    unpacker.read()
    unpacker.complete(lambda _: None)
    return unpacker, links


def salvage(
    roots: set[bytes],
    linking: Sequence[LocalPack],
    trusted: Sequence[LocalPack],
    condemned: Sequence[LocalPack],
    stem: str,
    format_name: str,
    limits: Limits,
) -> NewPack | None:
    """A pack of all that the roots, and every object of the `linking` packs, reach in condemned packs
    without passing through a trusted one. Of a trusted pack only the index is read."""
    format, roots = FORMATS[format_name], set(roots)
    for pack in linking:
        with pack.open(PACK) as data:
            unpacker, links = read_whole(data, format, limits)
        for oids in links.wanted.values():
            roots.update(oid for oid in oids if oid not in unpacker.objects)
    needed = _walk(roots, trusted, condemned, format, limits)
    return copy_packs(condemned, stem, format_name, split=False, only=needed)[0] if needed else None


def _walk(
    frontier: set[bytes],
    trusted: Sequence[LocalPack],
    condemned: Sequence[LocalPack],
    format: ObjectFormat,
    limits: Limits,
) -> set[bytes]:
    needed: set[bytes] = set()
    seen: set[bytes] = set()
    with ExitStack() as stack:
        safe = [PackIndex(stack.enter_context(pack.open(INDEX)), format) for pack in trusted]
        safe.sort(key=lambda index: -index.count)
        doomed = [
            [stack.enter_context(pack.open(part)) for part in (INDEX, KINDS, PACK)] for pack in condemned
        ]
        while frontier:
            seen |= frontier
            links = Links(format)
            for index in safe:
                if not (frontier := frontier - dict(index.positions(frontier)).keys()):
                    break
            for index_data, kinds, data in doomed if frontier else ():
                index = PackIndex(index_data, format)
                for oid, position in list(index.positions(frontier)):
                    frontier.remove(oid)
                    needed.add(oid)
                    if kinds[position] != BLOB:
                        size_max = limits.metadata_object_bytes_max
                        links.add(oid, *packfile.read_object(data, index, oid, format, size_max))
            if frontier:
                raise DataLoss(f"object {min(frontier).hex()} is in no listed pack; run ravenna fsck")
            frontier = set().union(*links.wanted.values()) - seen
    return needed
