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
from ravenna.git.entries import REF_DELTA, TYPE_MASK, TYPE_SHIFT, Buffer, TooLarge, encode_header
from ravenna.git.hashes import TREE, TYPE_NAMES, ObjectFormat, describe
from ravenna.git.unpack import Keep, ObjectCallback, ReadBudget, Unpacker
from ravenna.git.validation import Links
from ravenna.limits import Limits
from ravenna.packs.ranks import UNTRUSTED, RankedObject

FindBase = Callable[[bytes], RankedObject | None]  # gives the stored object with an oid, or None

# An object's type; its delta base, if it has one; its entry, in a form that is valid at any place in any
# pack; and its content. It is a plain tuple, which the compiled checker can make cheaply.
PackObject = tuple[int, bytes | None, bytes, bytes]


class PackContents(NamedTuple):
    """What checking a pack in memory has found.

    The order of the fields is that of `compiled.Accepted`, which the compiled checker returns.
    """

    objects: dict[bytes, PackObject]  # each after its base
    bases: dict[bytes, RankedObject]  # those that are outside the pack
    outside: dict[int, set[bytes]]  # by type, the links that leave the pack and that no base vouches for
    parents: dict[bytes, list[bytes]]  # of each commit
    checked_files: dict[bytes, int]  # the blobs outside the pack whose content must be checked, with flags
    # For each tree that is an entry of one in the pack, the most of the pack's trees that lie above it:
    depths_inside: dict[bytes, int]  # of those in the pack
    depths_outside: dict[bytes, int]  # of the others
    tag_targets: Mapping[bytes, tuple[bytes, int]] = MappingProxyType({})  # with their types
    flaws: Mapping[bytes, str] = MappingProxyType(
        {}
    )  # as `Links` has them. The compiled checker allows none.


def wrong_link_type(oid: bytes, expected: int, actual: int) -> InvalidArgument:
    """The refusal of a link that expects one object type, and leads to an object of another."""
    return InvalidArgument(f"bad link: {describe(actual, oid)} is used as a {TYPE_NAMES[expected].decode()}")


def nested_too_deeply(limits: Limits) -> LimitExceeded:
    """The refusal of a push that would nest trees deeper than the limit."""
    return LimitExceeded(f"folders are nested deeper than the limit of {limits.push.tree_depth_max}")


def check_in_python(
    pack: bytes, format: ObjectFormat, limits: Limits, budget: ReadBudget, find_base: FindBase
) -> PackContents:
    """Check a pack that is in memory, and return all of its objects.

    Raises `InvalidArgument` or `LimitExceeded` to refuse it, and `TooLarge` past the budget. Before it raises
    `MissingBase` it has asked for every base, so that the caller can load them all and try again.
    """
    checker = PackChecker(pack, format, limits, Keep.CONTENT, budget)
    outside = checker.finish(find_base)
    objects: dict[bytes, PackObject] = {}
    bases: dict[bytes, RankedObject] = {}
    for oid, item in checker.unpacker.objects.items():
        if oid in checker.base_ranks:
            bases[oid] = RankedObject(item.object_type, item.kept, checker.base_ranks[oid])
        elif item.base:
            if pack[item.offset] >> TYPE_SHIFT & TYPE_MASK == REF_DELTA:
                # Its header is kept as it came, since it may spell its size in a longer way.
                entry = pack[item.offset : item.end]
            else:  # An offset would mean nothing in another pack.
                entry = encode_header(REF_DELTA, item.size) + item.base.oid + pack[item.start : item.end]
            objects[oid] = item.object_type, item.base.oid, entry, item.kept
        else:
            objects[oid] = item.object_type, None, pack[item.offset : item.end], item.kept
    links = checker.links
    return PackContents(
        objects=objects,
        bases=bases,
        outside=outside,
        parents=links.parents,
        checked_files=checker.checked_files_outside(),
        depths_inside={oid: depth for oid, depth in checker.tree_depths.items() if oid in objects},
        depths_outside=checker.depths_outside(),
        tag_targets=links.tag_targets,
        flaws=links.flaws,
    )


class PackChecker:
    """Checks one pack, in two steps.

    Making it reads the pack. The caller may then ask `unpacker.missing_bases`, and fetch those, before it
    calls `finish`. The arguments are those of `Unpacker`.
    """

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
        self._vouched = Links(format)  # the trusted bases, and the entries of those that are trees
        self.base_ranks: dict[bytes, int] = {}  # of the bases outside the pack
        self.unpacker = Unpacker(
            data, format, limits, self._visit, budget=budget, worked=worked, keep=keep, visit_blob=visit_blob
        )
        self.unpacker.read()

    def finish(self, find_base: FindBase) -> dict[int, set[bytes]]:
        """Resolve a thin pack, and make the checks that need all of its objects.

        Returns, by object type, the links that leave the pack and that no base vouches for.
        """

        def read_base(oid: bytes) -> tuple[int, bytes] | None:
            base = find_base(oid)
            if not base:
                return None
            self.base_ranks[oid] = base.rank  # `_visit` is called next, and knows a base by this.
            if base.rank != UNTRUSTED:
                self._vouched.by_type[base.object_type].add(oid)
            return base.object_type, base.content

        if self.unpacker.missing_bases():
            self.unpacker.complete(read_base)
        outside = self._outside_links()
        self.tree_depths = self.links.tree_depths()
        if max(self.tree_depths.values(), default=0) > self._limits.push.tree_depth_max:
            raise nested_too_deeply(self._limits)
        for oid, flags in self.links.checked_files.items():
            if self.holds(oid):
                self._check_file(oid, flags)
        return outside

    def holds(self, oid: bytes) -> bool:
        """Whether the object came in the pack. The unpacker also knows the bases that did not."""
        return oid in self.unpacker.objects and oid not in self.base_ranks

    def checked_files_outside(self) -> dict[bytes, int]:
        """The stored blobs that the pack's trees name .gitmodules or the like, with their flags.

        The caller must check those, since their content is not here.
        """
        return {oid: flags for oid, flags in self.links.checked_files.items() if not self.holds(oid)}

    def depths_outside(self) -> dict[bytes, int]:
        """For each stored tree that the pack's trees hold, the most of those that lie above it."""
        return {oid: depth for oid, depth in self.tree_depths.items() if not self.holds(oid)}

    def _visit(self, oid: bytes, object_type: int, content: bytes) -> None:
        """Gather an object's links: to be checked if it was pushed, or as vouched for if it is a base."""
        if oid not in self.base_ranks:
            self.links.add(oid, object_type, content)
            if self.links.flaws:
                self._bound_flaws()
        elif object_type == TREE and self.base_ranks[oid] != UNTRUSTED:
            self._vouched.add(oid, object_type, content)

    def _check_file(self, oid: bytes, flags: int) -> None:
        """Check a blob of the pack that some tree names .gitmodules or the like."""
        try:
            content = self.unpacker.content(oid, checked_files.bytes_max(flags))
        except TooLarge:
            raise checked_files.too_large(oid, flags) from None
        flaw = checked_files.check(oid, flags, content)
        if flaw:
            self.links.flaws[oid] = flaw
            self._bound_flaws()

    def _bound_flaws(self) -> None:
        """Refuse the pack once it has more flawed objects than a repository can accept."""
        flaws = self.links.flaws
        limit = self._limits.push.accepted_objects_max
        if len(flaws) > limit:
            first = next(iter(flaws.values()))
            raise InvalidArgument(f"{first}; the pack has over the limit of {limit} such objects")

    def _outside_links(self) -> dict[int, set[bytes]]:
        """Check the types of the links within the pack, and return those that must still be looked up."""
        objects = self.unpacker.objects
        outside = {}
        for object_type, wanted in self.links.by_type.items():
            inside = (objects.keys() & wanted).difference(self.base_ranks)
            for oid in inside:
                if objects[oid].object_type != object_type:
                    raise wrong_link_type(oid, object_type, objects[oid].object_type)
            unaccounted = wanted - inside - self._vouched.by_type[object_type]
            if unaccounted:
                outside[object_type] = unaccounted
        limit = self._limits.push.outside_links_max
        if sum(map(len, outside.values())) > limit:
            raise LimitExceeded(f"the pack links to over the limit of {limit} objects that it does not hold")
        return outside
