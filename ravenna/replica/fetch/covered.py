"""The set of trees and blobs that a fetching client has, or is about to be sent."""

from ravenna.git.hashes import ObjectFormat
from ravenna.git.links import tree_links
from ravenna.units import KIB

_SEARCHES_MAX = 32  # By then, searching a tree has cost about as much as parsing it.
_UNPARSED_BYTES_MAX = 256 * KIB


class CoveredObjects:
    """A set of oids, to which all the entries of a tree can be added without parsing it.

    A small fetch asks about a few new objects, and a search of the trees' bytes shows that they are absent.
    The trees are parsed only if it finds one, since those bytes might also be a name or a submodule.
    """

    def __init__(self, format: ObjectFormat) -> None:
        self.oids: set[bytes] = set()  # Callers add to it, but must ask with `has`.
        self._format = format
        self._unparsed_trees: list[bytes] = []
        self._unparsed_joined = b""  # the same, as one string to search
        self._searches = 0  # since the last parsing

    def add_links_of(self, tree: bytes) -> None:
        """Add the oid of each entry of a tree, given its content. Submodules do not count."""
        if len(self._unparsed_joined) + len(tree) > _UNPARSED_BYTES_MAX:
            self._parse_trees()
        self._unparsed_trees.append(tree)
        self._unparsed_joined += tree

    def has(self, oid: bytes) -> bool:
        """Whether the oid has been added, by itself or as an entry of a tree."""
        if oid in self.oids:
            return True
        self._searches += 1
        if self._searches <= _SEARCHES_MAX and oid not in self._unparsed_joined:
            return False
        self._parse_trees()
        return oid in self.oids

    def _parse_trees(self) -> None:
        for tree in self._unparsed_trees:
            self.oids.update(tree_links(tree, self._format).values())
        self._unparsed_trees.clear()
        self._unparsed_joined = b""
        self._searches = 0
