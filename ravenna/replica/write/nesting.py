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
from ravenna.git.hashes import COMMIT, ObjectFormat
from ravenna.git.links import is_tree, parse_commit, tree_links
from ravenna.limits import Limits
from ravenna.packs.check.checker import nested_too_deeply
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.read.bulk import StoredObjects

_PARENTS_MAX = 16  # More would mostly show the same directories again.


class HeadroomCheck:
    """Shows that the stored trees which one write links to fit at their depths. They must be present."""

    def __init__(
        self, objects: StoredObjects, known: KnownObjects, format: ObjectFormat, limits: Limits
    ) -> None:
        self._objects = objects
        self._known = known
        self._format = format
        self._limits = limits
        self._directories_left = limits.push.nesting_directories_max  # This bounds the work for one write.

    async def run(self, depths: Mapping[bytes, int], parents: Collection[bytes]) -> None:
        """Raise unless each tree has the headroom for its depth. `parents` are stored commits."""
        some_parents = set(sorted(parents)[:_PARENTS_MAX])
        unproven = await self._not_shown_by_parents(depths, some_parents)
        await self._read_to_the_bottom(unproven)
        self._known.add_headrooms(depths)

    async def _not_shown_by_parents(
        self, depths: Mapping[bytes, int], parents: set[bytes]
    ) -> dict[bytes, int]:
        """Return the trees, with their depths, that no parent commit has at least as deep.

        It walks down the parents' trees, but only into the directories that the write has changed.
        """
        unproven = self._known.lacking_headroom(depths)
        level = await self._all_trees_in(parents)  # their root trees
        seen = set(level)
        for depth in range(1, max(unproven.values(), default=0) + 1):
            if not (level and unproven):
                break
            children = await self._all_trees_in(level)
            for oid in children & unproven.keys():
                if unproven[oid] <= depth:
                    del unproven[oid]
            # A tree in `depths` is one that the write links to, and so has not changed.
            level = {oid for oid in children - seen if oid not in depths}
            seen |= level
        return unproven

    async def _read_to_the_bottom(self, depths: dict[bytes, int]) -> None:
        """Read below these trees a level at a time, and raise if a directory there would be too deep."""
        deepest = dict(depths)  # the greatest depth at which each tree has been met
        level = depths
        while level:
            below: dict[bytes, int] = {}
            children_of = await self._trees_in(set(level))
            for oid, children in children_of.items():
                child_depth = level[oid] + 1
                if children and child_depth > self._limits.push.tree_depth_max:
                    raise nested_too_deeply(self._limits)
                for child in children:
                    if deepest.get(child, 0) < child_depth:
                        deepest[child] = child_depth
                        below[child] = child_depth
            level = self._known.lacking_headroom(below)

    async def _all_trees_in(self, oids: set[bytes]) -> set[bytes]:
        """The trees that any of these commits or trees links to."""
        children_of = await self._trees_in(oids)
        return set[bytes]().union(*children_of.values())

    async def _trees_in(self, oids: set[bytes]) -> dict[bytes, set[bytes]]:
        """For each of these commits or trees, the trees that it links to."""
        children_of: dict[bytes, set[bytes]] = {}

        def note_children(oid: bytes, object_type: int, content: bytes) -> None:
            if object_type == COMMIT:
                children_of[oid] = {parse_commit(content, self._format).tree}
                return
            links = tree_links(content, self._format)
            children_of[oid] = {child for mode_and_name, child in links.items() if is_tree(mode_and_name)}
            self._directories_left -= len(children_of[oid])
            if self._directories_left < 0:
                limit = self._limits.push.nesting_directories_max
                raise LimitExceeded(
                    f"the push moves over the limit of {limit} directories; move them in steps"
                )

        if oids:
            await self._objects.visit(oids, self._limits.push.metadata_object_bytes_max, note_children)
        # An object is missing only after a collection has raised the epoch. Ref-CAS then fences the write,
        # and the headrooms that were noted for it are forgotten with all else that was known in that epoch.
        return children_of
