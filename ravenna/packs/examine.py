"""Examine a pushed pack. Packs of every size go through this one piece of code, so all obey the
same rules. It decides all that the pack alone can decide, and reports what the rest depends on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.git import gitmodules
from ravenna.git.entries import Buffer, TooLarge
from ravenna.git.hashes import KIND_NAMES, ObjectFormat, describe
from ravenna.git.objects import Links
from ravenna.git.receive import Command
from ravenna.git.unpack import Budget, ReadBase, Unpacker, object_count
from ravenna.limits import Limits


class Findings(NamedTuple):
    outside: dict[int, set[bytes]]  # by kind, the links that leave the pack
    gitmodules_outside: set[bytes]
    tip_kinds: dict[bytes, int]  # of the new ref targets that are in the pack
    tag_targets: dict[bytes, tuple[bytes, int]]
    fast_forwards: set[bytes]  # the refs that the pack shows to move forward
    frontiers: dict[bytes, set[bytes]]  # for other refs that move: where their new history leaves the pack


def no_pack() -> Findings:
    return Findings({}, set(), {}, {}, set(), {})


def mistyped(oid: bytes, expected: int, actual: int) -> InvalidArgument:
    return InvalidArgument(f"bad link: {describe(actual, oid)} is used as a {KIND_NAMES[expected].decode()}")


class Examination:
    """Making one reads the pack. Then find the unpacker's missing bases, and `finish`."""

    def __init__(
        self,
        data: Buffer,
        format: ObjectFormat,
        limits: Limits,
        budget: Budget | None = None,
        worked: Callable[[int], None] | None = None,
    ) -> None:
        self._limits = limits
        # A thin pack adds a base for each delta at most. The usual pack is too small to nest too deeply.
        self._links = Links(format, nesting=2 * object_count(data, limits) > limits.tree_depth_max)
        self.unpacker = Unpacker(data, format, limits, self._links.add, budget, worked)
        self.unpacker.read()

    @property
    def is_quick_to_finish(self) -> bool:
        unpacker = self.unpacker
        return not unpacker.missing_bases() and unpacker.objects.keys().isdisjoint(self._links.gitmodules)

    def finish(self, commands: Sequence[Command], read_base: ReadBase | None) -> Findings:
        links, objects = self._links, self.unpacker.objects
        if read_base:
            self.unpacker.complete(read_base)
        outside = {}
        for kind, wanted in links.wanted.items():
            for oid in (inside := objects.keys() & wanted):
                if objects[oid].kind != kind:
                    raise mistyped(oid, kind, objects[oid].kind)
            if len(inside) < len(wanted):
                outside[kind] = wanted - inside
        if sum(map(len, outside.values())) > (limit := self._limits.outside_links_max):
            raise LimitExceeded(f"the pack links to over the limit of {limit} objects that it does not hold")
        if links.deepest_tree() > (limit := self._limits.tree_depth_max):
            raise LimitExceeded(f"folders are nested deeper than the limit of {limit}")
        for oid in objects.keys() & links.gitmodules:
            try:
                gitmodules.check(oid, self.unpacker.content(oid, gitmodules.BYTES_MAX))
            except TooLarge:
                raise gitmodules.too_large(oid) from None
        return Findings(
            outside,
            {oid for oid in links.gitmodules if oid not in objects},
            {new: objects[new].kind for _, _, new in commands if new in objects},
            links.tag_targets,
            *self._ancestry(commands),
        )

    def _ancestry(self, commands: Sequence[Command]) -> tuple[set[bytes], dict[bytes, set[bytes]]]:
        """A ref that comes after the steps have run out is in neither."""
        links, forward, frontiers = self._links, set(), {}
        steps = self._limits.ancestry_steps_max + 4 * len(links.parents)
        for name, old, new in commands:
            if old and new:
                history = links.history(new, old, steps)
                steps -= len(history)
                if old in history:
                    forward.add(name)
                elif steps >= 0:
                    frontiers[name] = {oid for oid in history if oid not in links.parents}
        return forward, frontiers
