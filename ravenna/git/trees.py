"""Look into a stored tree, make a changed one, and parse the paths that lead through trees.

A tree is a run of entries, each `MODE SP NAME NUL OID`, in the order of `sort_key`. The part of an entry
before the NUL is its *head*.
"""

import operator
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.filenames import is_unsafe_name
from ravenna.git.hashes import ObjectFormat
from ravenna.git.validation import GRAMMARS
from ravenna.proto.spelling import from_text

# The modes of entries, as Git writes them.
FILE = b"100644"
EXECUTABLE = b"100755"
SYMLINK = b"120000"
DIRECTORY = b"40000"
SUBMODULE = b"160000"
MODES = (FILE, EXECUTABLE, SYMLINK, DIRECTORY, SUBMODULE)
PATH_BYTES_MAX = 4096
PATH_NAMES_MAX = 256

_CANONICAL_STARTS = tuple(mode + b" " for mode in MODES)  # of a head
_START_BYTES_MAX = max(map(len, _CANONICAL_STARTS))

# A mode is a file type, and then twelve bits of permissions.
_FILE_TYPE_SHIFT = 12
_MODE_BY_FILE_TYPE = {0o12: SYMLINK, 0o04: DIRECTORY, 0o16: SUBMODULE}
_OWNER_MAY_EXECUTE = 0o100

Path = tuple[bytes, ...]  # the names that lead from the root to an entry; empty for the root


class TreeEntry(NamedTuple):
    """What a tree holds under one name."""

    mode: bytes
    oid: bytes

    @property
    def is_regular_file(self) -> bool:
        """Whether it is a file, and no symlink, directory or submodule."""
        return self.mode in (FILE, EXECUTABLE)


def parse_path(text: str, may_be_root: bool = False) -> Path:
    """Parse a path that a user typed. Raises `InvalidArgument`.

    Slashes at its ends, doubled ones and a name that is a dot all mean nothing.
    """
    raw = from_text(text)
    path = tuple(name for name in raw.split(b"/") if name not in (b"", b"."))
    if b"\0" in raw:
        raise _bad_path(raw, "it holds a NUL")
    if len(raw) > PATH_BYTES_MAX or len(path) > PATH_NAMES_MAX:
        raise _bad_path(raw, f"it is over the limit of {PATH_BYTES_MAX} bytes, or of {PATH_NAMES_MAX} names")
    for name in path:
        if is_unsafe_name(name):
            raise _bad_path(raw, f"Git allows no name '{show(name)}' in a path")
    if not path and not may_be_root:
        raise _bad_path(raw, "it names no file")
    return path


def _bad_path(raw: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad path '{show(raw)}': {problem}")


def join(path: Path) -> bytes:
    """A path as Git spells it, with slashes between its names."""
    return b"/".join(path)


def sort_key(name: bytes, mode: bytes) -> bytes:
    """What Git orders a tree's entries by: the name, with a slash after it for a directory."""
    return name + b"/" if mode == DIRECTORY else name


class Tree:
    """A parsed tree, which never changes.

    Directories can be large, so the work for each entry is mostly left to built-in functions.

    A tree that an admin has accepted may be out of order, or have a name twice. It is listed in order, with
    each name once, and any edit of it is well-formed.
    """

    def __init__(self, data: bytes, format: ObjectFormat) -> None:
        parts = GRAMMARS[format.oid_bytes].tree_oid.split(data)  # head, oid, head, oid, ..., b""
        heads = parts[:-1:2]
        oids = parts[1::2]
        # Old histories spell modes in other ways. Git reads those as one of `MODES`, and writes only `MODES`.
        distinct_starts = {head[:_START_BYTES_MAX] for head in heads}
        self.has_noncanonical_modes = not all(
            start.startswith(_CANONICAL_STARTS) for start in distinct_starts
        )
        if self.has_noncanonical_modes:
            heads = [_with_canonical_mode(head) for head in heads]
        self._oids = dict(zip(heads, oids, strict=True))  # by head, in the tree's order

    def __len__(self) -> int:
        return len(self._oids)

    def get(self, name: bytes) -> TreeEntry | None:
        """The entry of this name, or None if there is none."""
        for mode in MODES:
            oid = self._oids.get(b"%s %s" % (mode, name))
            if oid:
                return TreeEntry(mode, oid)
        return None

    def entries_from(self, key: bytes) -> Iterator[tuple[bytes, TreeEntry]]:
        """The names and entries in order, from the first whose `sort_key` is not below `key`."""
        first = bisect_left(self._heads, key, key=_sort_key_of_head)
        for head in self._heads[first:]:
            mode, _, name = head.partition(b" ")
            yield name, TreeEntry(mode, self._oids[head])

    def names_changed_in(self, other: "Tree") -> set[bytes]:
        """The names whose entries differ between the two trees, or that only one of them has."""
        return {head.partition(b" ")[2] for head, _ in self._oids.items() ^ other._oids.items()}

    def edited(self, changes: Mapping[bytes, TreeEntry | None]) -> tuple["Tree", bytes]:
        """Make the tree that has these entries instead, and return it with its encoded content.

        None in place of an entry removes that name.
        """
        oids = dict(self._ordered_oids)
        added = []
        for name, new in changes.items():
            old = self.get(name)
            if old and (not new or new.mode != old.mode):
                del oids[b"%s %s" % (old.mode, name)]
            if not new:
                continue
            head = b"%s %s" % (new.mode, name)
            if head in oids:
                oids[head] = new.oid  # It keeps its place in the order.
            else:
                added.append((head, new.oid))

        if added:
            rows = list(oids.items())
            for row in added:
                insort(rows, row, key=lambda row: _sort_key_of_head(row[0]))
            oids = dict(rows)

        tree = Tree.__new__(Tree)  # The entries are at hand, so there is nothing to parse.
        tree.has_noncanonical_modes = False
        tree._oids = oids
        tree._ordered_oids = oids
        return tree, b"".join(map(b"\0".join, oids.items()))

    @cached_property
    def subdirectories(self) -> set[bytes]:
        """The names of its subdirectories."""
        return {head[len(DIRECTORY) + 1 :] for head in self._oids if head.startswith(DIRECTORY)}

    @cached_property
    def _heads(self) -> list[bytes]:
        return list(self._ordered_oids)

    @cached_property
    def _ordered_oids(self) -> dict[bytes, bytes]:
        """`_oids` in Git's order, with one entry for each name. Nearly always it is that already."""
        keys = sort_keys_of_heads(self._oids)
        if all(map(operator.lt, keys, keys[1:])):
            return self._oids
        ordered = {}
        for head in sorted(self._oids, key=_sort_key_of_head):
            mode, _, name = head.partition(b" ")
            if self.get(name) == (mode, self._oids[head]):
                ordered[head] = self._oids[head]
        return ordered


def sort_keys_of_heads(heads: Iterable[bytes]) -> list[bytes]:
    """Make many sort keys quickly. They are right only for `MODES`, where all but one have six digits."""
    return [head[6:] + b"/" if head[5:6] == b" " else head[7:] for head in heads]


def _sort_key_of_head(head: bytes) -> bytes:
    mode, _, name = head.partition(b" ")
    return sort_key(name, mode)


def _with_canonical_mode(head: bytes) -> bytes:
    """A head with its mode replaced by the one of `MODES` that Git reads it as."""
    digits, _, name = head.partition(b" ")
    mode = int(digits, 8)
    regular_file_mode = EXECUTABLE if mode & _OWNER_MAY_EXECUTE else FILE
    return b"%s %s" % (_MODE_BY_FILE_TYPE.get(mode >> _FILE_TYPE_SHIFT, regular_file_mode), name)
