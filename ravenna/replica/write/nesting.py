"""Keep directories from being nested deeper than git can clone, over any number of pushes.

The check stage finds how far below the pack's own trees each stored tree is placed. What is left is to
show that the stored tree has that much *headroom*: that so many levels fit above it, within the limit.

Reading all that lies below it would show that, but then a small push would read the whole repository. Two
things spare that. Headroom follows from a tree's content, so what is shown once stays true, and is
remembered. And every stored tree is within the limit, so a directory that a parent commit has at depth 3
has a headroom of 3. Only a directory that is new in its place is read to the bottom.
"""

from collections.abc import Collection, Mapping

from ravenna.errors import LimitExceeded
from ravenna.git.content import is_folder, parse_commit, tree_links
from ravenna.git.hashes import COMMIT, ObjectFormat
from ravenna.limits import Limits
from ravenna.packs.check import nested_too_deeply
from ravenna.packs.known import KnownObjects
from ravenna.packs.objects import StoredObjects

_PARENTS_MAX = 16  # More would mostly show the same directories again.


class HeadroomCheck:
    """For the stored trees of one write, which have been found to be present."""

    def __init__(
        self, objects: StoredObjects, known: KnownObjects, format: ObjectFormat, limits: Limits
    ) -> None:
        self._objects = objects
        self._known = known
        self._format = format
        self._limits = limits
        self._directories_left = limits.push.nesting_directories_max

    async def run(self, depths: Mapping[bytes, int], parents: Collection[bytes]) -> None:
        """Raises unless each tree has the headroom for its depth. `parents` are stored commits."""
        unproven = await self._not_shown_by_parents(depths, set(sorted(parents)[:_PARENTS_MAX]))
        await self._read_to_the_bottom(unproven)
        self._known.add_headrooms(depths)

    async def _not_shown_by_parents(
        self, depths: Mapping[bytes, int], parents: set[bytes]
    ) -> dict[bytes, int]:
        """Walk down the parents' trees, but only into the directories that the write has changed."""
        unproven = self._known.lacking_headroom(depths)
        level = set[bytes]().union(*(await self._trees_in(parents)).values())
        seen = set(level)
        for depth in range(1, max(unproven.values(), default=0) + 1):
            if not (level and unproven):
                break
            children = set[bytes]().union(*(await self._trees_in(level)).values())
            for oid in children & unproven.keys():
                if unproven[oid] <= depth:
                    del unproven[oid]
            level = {oid for oid in children - seen if oid not in depths}
            seen |= level
        return unproven

    async def _read_to_the_bottom(self, depths: dict[bytes, int]) -> None:
        deepest = dict(depths)  # the greatest depth at which each tree has been met
        level = depths
        while level:
            below: dict[bytes, int] = {}
            for oid, children in (await self._trees_in(set(level))).items():
                depth = level[oid] + 1
                if children and depth > self._limits.push.tree_depth_max:
                    raise nested_too_deeply(self._limits)
                for child in children:
                    if deepest.get(child, 0) < depth:
                        deepest[child] = below[child] = depth
            level = self._known.lacking_headroom(below)

    async def _trees_in(self, oids: set[bytes]) -> dict[bytes, set[bytes]]:
        """For each of these commits or trees, the trees that it links to."""
        found: dict[bytes, set[bytes]] = {}

        def note(oid: bytes, kind: int, content: bytes) -> None:
            if kind == COMMIT:
                found[oid] = {parse_commit(content, self._format).tree}
                return
            links = tree_links(content, self._format)
            found[oid] = {child for head, child in links.items() if is_folder(head)}
            self._directories_left -= len(found[oid])
            if self._directories_left < 0:
                limit = self._limits.push.nesting_directories_max
                raise LimitExceeded(
                    f"the push moves over the limit of {limit} directories; move them in steps"
                )

        if oids:
            await self._objects.visit(oids, self._limits.push.metadata_object_bytes_max, note)
        # One is missing only after a collection has raised the epoch. Ref-CAS then fences the write, and
        # what it has taught is forgotten with the rest of that epoch's knowledge.
        return found
