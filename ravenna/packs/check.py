"""Check a pushed pack, in Python. This is the reference: it alone refuses a pack, and words the reason.

Packs of every size go through `PackChecker`, so all obey the same rules. It decides all that the pack and
its delta bases can decide, and reports what the rest depends on. The compiled checker (`compiled.py`) is a
short cut for ordinary small packs, and must give the same `PackContents` for whatever it accepts.

A base in a pack that is not condemned is *trusted*: it and all that it links to stay stored for as long as
the epoch lasts. So a trusted base vouches for itself, and a trusted tree for each of its entries. A tree
that differs from its base in one entry then has only that one to be looked up.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import checked_files
from ravenna.git.entries import REF_DELTA, Buffer, TooLarge, encode_header
from ravenna.git.hashes import KIND_NAMES, TREE, ObjectFormat, describe
from ravenna.git.objects import Links
from ravenna.git.unpack import Keep, ObjectCallback, ReadBudget, Unpacker
from ravenna.limits import Limits
from ravenna.packs.ranks import UNTRUSTED, Base

FindBase = Callable[[bytes], Base | None]

# An object's kind; its delta base, if it has one; its entry, in a form that is valid at any place in any
# pack; and its content. It is a plain tuple, which the compiled checker can make cheaply.
PackObject = tuple[int, bytes | None, bytes, bytes]


class PackContents(NamedTuple):
    """What checking a pack in memory has found."""

    objects: dict[bytes, PackObject]  # each after its base
    bases: dict[bytes, Base]  # those that are outside the pack
    outside: dict[int, set[bytes]]  # by kind, the links that leave the pack and that no base vouches for
    parents: dict[bytes, list[bytes]]  # of each commit
    checked_files: dict[bytes, int]  # the blobs outside the pack whose content must be checked, with flags
    # For each tree that is an entry of one in the pack, the most of the pack's trees that lie above it:
    depths_inside: dict[bytes, int]  # of those in the pack
    depths_outside: dict[bytes, int]  # of the others
    tag_targets: Mapping[bytes, tuple[bytes, int]] = MappingProxyType({})  # with their kinds


def mistyped(oid: bytes, expected: int, actual: int) -> InvalidArgument:
    return InvalidArgument(f"bad link: {describe(actual, oid)} is used as a {KIND_NAMES[expected].decode()}")


def nested_too_deeply(limits: Limits) -> LimitExceeded:
    return LimitExceeded(f"folders are nested deeper than the limit of {limits.push.tree_depth_max}")


def check_in_python(
    pack: bytes, format: ObjectFormat, limits: Limits, budget: ReadBudget, find_base: FindBase
) -> PackContents:
    """Raises `TooLarge` past the budget. Before it raises `MissingBase`, it has asked for every base."""
    checker = PackChecker(pack, format, limits, Keep.CONTENT, budget)
    outside = checker.finish(find_base)
    objects: dict[bytes, PackObject] = {}
    bases: dict[bytes, Base] = {}
    for oid, item in checker.unpacker.objects.items():
        if oid in checker.base_ranks:
            bases[oid] = Base(item.kind, item.kept, checker.base_ranks[oid])
        elif item.base:
            entry = encode_header(REF_DELTA, item.size) + item.base.oid + pack[item.start : item.end]
            if pack[item.offset] >> 4 & 7 == REF_DELTA:  # It may spell its size in a longer way.
                entry = pack[item.offset : item.end]
            objects[oid] = item.kind, item.base.oid, entry, item.kept
        else:
            objects[oid] = item.kind, None, pack[item.offset : item.end], item.kept
    links = checker.links
    return PackContents(
        objects,
        bases,
        outside,
        links.parents,
        checker.checked_files_outside(),
        {oid: depth for oid, depth in checker.tree_depths.items() if oid in objects},
        checker.depths_outside(),
        links.tag_targets,
    )


class PackChecker:
    """Checks one pack. Making it reads the pack; then find the unpacker's missing bases, and `finish`."""

    def __init__(
        self,
        data: Buffer,
        format: ObjectFormat,
        limits: Limits,
        keep: Keep,
        budget: ReadBudget | None = None,
        worked: Callable[[int], None] | None = None,
        visit_blob: ObjectCallback | None = None,
    ) -> None:
        self._limits = limits
        self.links = Links(format, pushed=True)
        self.tree_depths: dict[bytes, int] = {}  # once it has finished
        self._vouched = Links(format)
        self.base_ranks: dict[bytes, int] = {}  # of the bases outside the pack
        self.unpacker = Unpacker(data, format, limits, self._visit, budget, worked, keep, visit_blob)
        self.unpacker.read()

    def finish(self, find_base: FindBase) -> dict[int, set[bytes]]:
        """Resolve a thin pack, and make the checks that need all of its objects.

        Returns, by kind, the links that leave the pack and that no base vouches for.
        """

        def read_base(oid: bytes) -> tuple[int, bytes] | None:
            base = find_base(oid)
            if not base:
                return None
            self.base_ranks[oid] = base.rank
            if base.rank != UNTRUSTED:
                self._vouched.wanted[base.kind].add(oid)
            return base.kind, base.content

        if self.unpacker.missing_bases():
            self.unpacker.complete(read_base)
        outside = self._outside_links()
        self.tree_depths = self.links.tree_depths()
        if max(self.tree_depths.values(), default=0) > self._limits.push.tree_depth_max:
            raise nested_too_deeply(self._limits)
        for oid, flags in self.links.checked_files.items():
            if self.holds(oid):
                try:
                    checked_files.check(
                        oid, flags, self.unpacker.content(oid, checked_files.bytes_max(flags))
                    )
                except TooLarge:
                    raise checked_files.too_large(oid, flags) from None
        return outside

    def holds(self, oid: bytes) -> bool:
        """Whether the object came in the pack. The unpacker also knows the bases that did not."""
        return oid in self.unpacker.objects and oid not in self.base_ranks

    def checked_files_outside(self) -> dict[bytes, int]:
        return {oid: flags for oid, flags in self.links.checked_files.items() if not self.holds(oid)}

    def depths_outside(self) -> dict[bytes, int]:
        return {oid: depth for oid, depth in self.tree_depths.items() if not self.holds(oid)}

    def _visit(self, oid: bytes, kind: int, content: bytes) -> None:
        if oid not in self.base_ranks:
            self.links.add(oid, kind, content)
        elif kind == TREE and self.base_ranks[oid] != UNTRUSTED:
            self._vouched.add(oid, kind, content)

    def _outside_links(self) -> dict[int, set[bytes]]:
        objects = self.unpacker.objects
        outside = {}
        for kind, wanted in self.links.wanted.items():
            inside = (objects.keys() & wanted).difference(self.base_ranks)
            for oid in inside:
                if objects[oid].kind != kind:
                    raise mistyped(oid, kind, objects[oid].kind)
            if unaccounted := wanted - inside - self._vouched.wanted[kind]:
                outside[kind] = unaccounted
        limit = self._limits.push.outside_links_max
        if sum(map(len, outside.values())) > limit:
            raise LimitExceeded(f"the pack links to over the limit of {limit} objects that it does not hold")
        return outside
