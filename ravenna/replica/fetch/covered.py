"""The trees and files that a client has, or is about to be sent."""

from ravenna.git.content import tree_links
from ravenna.git.hashes import ObjectFormat
from ravenna.limits import KIB

_SEARCHES_MAX = 32  # By then, searching a tree has cost about as much as parsing it.
_UNPARSED_BYTES_MAX = 256 * KIB


class Covered:
    """A set of ids, to which all the entries of a tree can be added without parsing it.

    A small fetch asks about a few new objects, and a search of the trees' bytes shows that they are absent.
    The trees are parsed only if it finds one, since those bytes might also be a name or a submodule.
    """

    def __init__(self, format: ObjectFormat) -> None:
        self.oids: set[bytes] = set()  # Callers add to it.
        self._format = format
        self._unparsed: list[bytes] = []
        self._joined = b""
        self._searches = 0

    def add_links_of(self, tree: bytes) -> None:
        if len(self._joined) + len(tree) > _UNPARSED_BYTES_MAX:
            self._parse()
        self._unparsed.append(tree)
        self._joined += tree

    def has(self, oid: bytes) -> bool:
        if oid in self.oids:
            return True
        self._searches += 1
        if self._searches <= _SEARCHES_MAX and oid not in self._joined:
            return False
        self._parse()
        return oid in self.oids

    def _parse(self) -> None:
        for tree in self._unparsed:
            self.oids.update(tree_links(tree, self._format).values())
        self._unparsed.clear()
        self._joined = b""
        self._searches = 0
