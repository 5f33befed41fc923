"""Copy what only condemned packs hold and is still needed. All of this blocks.

A collection marks from the refs as they were when it began, and then condemns the old packs. But writes go on
meanwhile, and may use an object that the mark did not reach. Two jobs keep such objects:

- `rescue` runs before the condemned packs are unlisted. It copies all that the tips and the active packs need
  of them.
- `salvage` is a write's copy-forward. It copies what one write needs of packs that are condemned already.

Both walk links from some roots, and stop at any object that a trusted pack holds. A rescue also takes the
base of each delta in an active pack, unless an active pack holds it with a lower rank. Such a base is a root
like any other, since whatever a listed pack holds must have its links present.

What they write needs no other pack. The condemned packs alone are enough to read their own deltas, because
together they were once all that was listed.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from ravenna.errors import DataLoss
from ravenna.git.entries import Buffer
from ravenna.git.hashes import BLOB, FORMATS, ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.git.unpack import ObjectCallback, Unpacker
from ravenna.git.validation import Links
from ravenna.limits import Limits
from ravenna.packs.read.local import INDEX, PACK, LocalPack, PackSet
from ravenna.packs.repack.completing import outside_bases
from ravenna.packs.repack.copying import UNBOUNDED_BYTES, copy_in_parts, copy_packs
from ravenna.packs.store.stored import NewPack


def unpack_stored(
    data: Buffer,
    bases: set[bytes],
    listed: PackSet,
    visit: ObjectCallback,
    format: ObjectFormat,
    limits: Limits,
) -> Unpacker:
    """Inflate and hash every object of a stored pack, and `visit` all but the blobs.

    Its outside `bases` are read from `listed`, and are visited too.
    """
    unpacker = Unpacker(data, format, limits.for_stored_packs(), visit)
    unpacker.read()
    unpacker.complete(lambda oid: listed.read(oid, UNBOUNDED_BYTES) if oid in bases else None)
    return unpacker


def salvage(
    roots: set[bytes],
    trusted: Sequence[LocalPack],
    condemned: Sequence[LocalPack],
    stem: str,
    format_name: str,
    limits: Limits,
) -> NewPack | None:
    """Write a pack of all that the roots reach in condemned packs, or return None if that is nothing.

    Of a trusted pack only the index is read.
    """
    needed = _walk(roots, set(), trusted, condemned, FORMATS[format_name], limits)
    if not needed:
        return None
    return copy_packs(condemned, stem, format_name, split=False, only=needed)[0]


def rescue(
    tips: set[bytes],
    linking: Sequence[LocalPack],
    active: Sequence[LocalPack],
    condemned: Sequence[LocalPack],
    stem: str,
    format_name: str,
    limits: Limits,
    pack_bytes_max: int,
) -> list[NewPack]:
    """Write packs of all that the tips and the active packs need of the condemned ones.

    `linking` are those of the active packs whose objects may link to condemned ones.
    """
    format = FORMATS[format_name]
    roots = set(tips)
    for pack in linking:
        roots |= _links_that_leave(pack, [*active, *condemned], format, limits)
    bases = outside_bases(active, format_name)
    needed = _walk(roots, bases, active, condemned, format, limits)
    return copy_in_parts(condemned, needed, stem, format_name, pack_bytes_max) if needed else []


def _links_that_leave(
    pack: LocalPack, listed: Sequence[LocalPack], format: ObjectFormat, limits: Limits
) -> set[bytes]:
    """The objects that a pack's objects link to, and that it does not hold itself."""
    links = Links(format)
    with pack.open(INDEX) as index:
        own = set(PackIndex(index, format).oids())

    def visit(oid: bytes, object_type: int, content: bytes) -> None:
        if oid in own:  # and not a base from another pack
            links.add(oid, object_type, content)

    with pack.open(PACK) as data, PackSet(listed, format) as objects:
        unpack_stored(data, outside_bases([pack], format.name), objects, visit, format, limits)
    return set().union(*links.by_type.values()) - own


def _walk(
    roots: set[bytes],
    bases: set[bytes],
    trusted: Sequence[LocalPack],
    condemned: Sequence[LocalPack],
    format: ObjectFormat,
    limits: Limits,
) -> set[bytes]:
    """The bases, and what they and the roots reach without passing through a trusted pack.

    A base is needed even if a trusted pack holds it, since that copy's rank is too high.
    """
    needed: set[bytes] = set()
    seen: set[bytes] = set()
    with ExitStack() as stack:
        indexes = [PackIndex(stack.enter_context(pack.open(INDEX)), format) for pack in trusted]
        indexes.sort(key=lambda index: -index.count)  # The largest is likely to rule out the most.
        objects = stack.enter_context(PackSet(condemned, format))

        def untrusted(oids: set[bytes]) -> set[bytes]:
            """Those that no trusted pack holds."""
            for index in indexes:
                if oids:
                    oids = oids - dict(index.positions(oids)).keys()
            return oids

        frontier = untrusted(roots) | bases
        while frontier:
            needed |= frontier
            links = Links(format)
            for oid in sorted(frontier):
                copy = objects.find(oid)
                if not copy:
                    raise DataLoss(f"object {oid.hex()} is in no listed pack; run ravenna fsck")
                if copy.object_type != BLOB:
                    object_type, content = objects.read(oid, limits.push.metadata_object_bytes_max)
                    links.add(oid, object_type, content)
            linked = set().union(*links.by_type.values()) - seen
            seen |= linked
            frontier = untrusted(linked) - needed
    return needed
