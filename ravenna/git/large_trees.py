"""A large tree, of which only the parts that are needed get parsed."""

import operator
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

from ravenna.git.hashes import ObjectFormat
from ravenna.git.tree_deltas import sort_key_at, without_shared_entries
from ravenna.git.trees import DIRECTORY, MODES, Tree, TreeEntry, sort_key, sort_keys_of_heads
from ravenna.git.validation import GRAMMARS
from ravenna.units import KIB

LARGE_TREE_BYTES_MIN = 32 * KIB

_PART_ENTRIES = 128
# By the size of an oid: the entries of one part, if their modes are spelled as Git writes them.
_PART = {
    size: re.compile(
        rb"(?:(?:%s) [^\0]++\0.{%d}){1,%d}+" % (b"|".join(MODES), size, _PART_ENTRIES), re.DOTALL
    )
    for size in GRAMMARS
}


def is_ordered(content: bytes, format: ObjectFormat) -> bool:
    """Whether a tree's entries are in Git's order. Only one that an admin has once accepted is not."""
    heads = GRAMMARS[format.oid_bytes].tree_oid.split(content)[:-1:2]
    keys = sort_keys_of_heads(heads)
    return all(map(operator.lt, keys, keys[1:]))


def parse_ordered_tree(content: bytes, format: ObjectFormat) -> Tree:
    """Parse a tree that `is_ordered`. A large one is parsed lazily."""
    if len(content) < LARGE_TREE_BYTES_MIN:
        return Tree(content, format)
    bounds = [0]
    while bounds[-1] < len(content):
        part = _PART[format.oid_bytes].match(content, bounds[-1])
        if not part:  # A mode is spelled in an old way.
            return Tree(content, format)
        bounds.append(part.end())
    return LargeTree(content, bounds, format)


class LargeTree(Tree):
    """A tree in *parts*: runs of entries that are each a small `Tree`, and are found by bisection."""

    def __init__(self, content: bytes, bounds: list[int], format: ObjectFormat) -> None:
        self.has_noncanonical_modes = False
        self.size_bytes = len(content)
        self._content = content
        self._bounds = bounds  # where each part starts, and then where the last ends
        self._part_count = len(bounds) - 1
        self._format = format
        self._parsed_parts: dict[int, Tree] = {}

    def unparsed_copy(self) -> "LargeTree":
        """The same tree with no part parsed yet. It shares this one's content, so it is quick to make."""
        return LargeTree(self._content, self._bounds, self._format)

    def __len__(self) -> int:
        last = self._part_count - 1
        return last * _PART_ENTRIES + len(self._part(last))

    def get(self, name: bytes) -> TreeEntry | None:
        """Parse only the one or two parts that could have the name."""
        as_file = self._part(self._index_of(name)).get(name)
        return as_file or self._part(self._index_of(sort_key(name, DIRECTORY))).get(name)

    def entries_from(self, key: bytes) -> Iterator[tuple[bytes, TreeEntry]]:
        """Parse each part only when the caller gets to it."""
        for index in range(self._index_of(key), self._part_count):
            yield from self._part(index).entries_from(key)

    def names_changed_in(self, other: Tree) -> set[bytes]:
        """Parse only the entries that differ, if the other tree is in parts too."""
        if not isinstance(other, LargeTree):
            return super().names_changed_in(other)
        old, new = without_shared_entries(self._content, other._content, self._format)
        return Tree(old, self._format).names_changed_in(Tree(new, self._format))

    def edited(self, changes: Mapping[bytes, TreeEntry | None]) -> tuple[Tree, bytes]:
        """Parse and encode only the parts that change."""
        changes_by_part: dict[int, dict[bytes, TreeEntry | None]] = defaultdict(dict)
        for name, new in changes.items():
            # A file that becomes a directory has another place in the order, which may be in another part.
            old = self.get(name)
            if old:
                changes_by_part[self._index_of(sort_key(name, old.mode))][name] = None
            if new:
                changes_by_part[self._index_of(sort_key(name, new.mode))][name] = new
        parts = [self._part_content(index) for index in range(self._part_count)]
        for index, part_changes in changes_by_part.items():
            _, parts[index] = self._part(index).edited(part_changes)
        content = b"".join(parts)
        return parse_ordered_tree(content, self._format), content

    @cached_property
    def subdirectories(self) -> set[bytes]:
        """Parse only the parts in which a directory's mode occurs."""
        indexes = [index for index in range(self._part_count) if DIRECTORY in self._part_content(index)]
        return {name for index in indexes for name in self._part(index).subdirectories}

    @cached_property
    def _oids(self) -> dict[bytes, bytes]:  # type: ignore[override]
        """All entries, for a comparison with a tree that is not in parts."""
        return Tree(self._content, self._format)._oids

    def _index_of(self, key: bytes) -> int:
        """Which part has the entry with this sort key, or would have."""
        key_at = partial(sort_key_at, self._content)
        return bisect_right(self._bounds, key, 1, self._part_count, key=key_at) - 1

    def _part(self, index: int) -> Tree:
        if index not in self._parsed_parts:
            self._parsed_parts[index] = Tree(self._part_content(index), self._format)
        return self._parsed_parts[index]

    def _part_content(self, index: int) -> bytes:
        return self._content[self._bounds[index] : self._bounds[index + 1]]
