"""Look into a stored tree, and make a changed one."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.filenames import is_unsafe_name
from ravenna.git.hashes import ObjectFormat
from ravenna.git.objects import GRAMMARS
from ravenna.proto.spelling import from_text

FILE, EXECUTABLE, SYMLINK, FOLDER, SUBMODULE = MODES = b"100644", b"100755", b"120000", b"40000", b"160000"
PATH_BYTES_MAX = 4096
PATH_NAMES_MAX = 256

_STARTS = {b"%-7s" % mode for mode in MODES if mode != FOLDER}
_BY_TYPE = {0o12: SYMLINK, 0o04: FOLDER, 0o16: SUBMODULE}

Path = tuple[bytes, ...]


class TreeEntry(NamedTuple):
    mode: bytes
    oid: bytes


def parse_path(text: str, may_be_root: bool = False) -> Path:
    """Slashes at its ends, doubled ones and a name that is a dot all mean nothing."""
    raw = from_text(text)
    path = (*(name for name in raw.split(b"/") if name not in (b"", b".")),)
    if b"\0" in raw:
        problem = "it holds a NUL"
    elif len(raw) > PATH_BYTES_MAX or len(path) > PATH_NAMES_MAX:
        problem = f"it is over the limit of {PATH_BYTES_MAX} bytes, or of {PATH_NAMES_MAX} names"
    elif unsafe := next(filter(is_unsafe_name, path), None):
        problem = f"Git allows no name '{show(unsafe)}' in a path"
    elif not (path or may_be_root):
        problem = "it names no file"
    else:
        return path
    raise InvalidArgument(f"bad path '{show(raw)}': {problem}")


def join(path: Path) -> bytes:
    return b"/".join(path)


def sort_key(name: bytes, mode: bytes) -> bytes:
    return name + b"/" if mode == FOLDER else name


class Tree:
    """It never changes. The work for each entry is mostly done in C, since folders can be large."""

    def __init__(self, data: bytes, format: ObjectFormat) -> None:
        parts = GRAMMARS[format.oid_bytes].tree_oid.split(data)
        heads = parts[:-1:2]
        # Old histories spell modes in other ways. Git reads them as these, and writes these.
        self.is_odd = any(s not in _STARTS and s[:6] != b"40000 " for s in {head[:7] for head in heads})
        # By mode and name, in order.
        self._oids = dict(zip(map(_canonical, heads) if self.is_odd else heads, parts[1::2], strict=True))

    def __len__(self) -> int:
        return len(self._oids)

    def get(self, name: bytes) -> TreeEntry | None:
        for mode in MODES:
            if oid := self._oids.get(b"%s %s" % (mode, name)):
                return TreeEntry(mode, oid)
        return None

    def after(self, key: bytes) -> Iterator[tuple[bytes, TreeEntry]]:
        """In order, from the first whose sort key is not below this."""
        for head in self._heads[bisect_left(self._heads, key, key=_key) :]:
            mode, _, name = head.partition(b" ")
            yield name, TreeEntry(mode, self._oids[head])

    def names_changed_in(self, other: "Tree") -> set[bytes]:
        return {head.partition(b" ")[2] for head, _ in self._oids.items() ^ other._oids.items()}

    def edited(self, changes: Mapping[bytes, TreeEntry | None]) -> tuple["Tree", bytes]:
        """The tree that has these entries instead, and its content."""
        oids, added = dict(self._oids), []
        for name, new in changes.items():
            if (old := self.get(name)) and not (new and new.mode == old.mode):
                del oids[b"%s %s" % (old.mode, name)]
            if new and (head := b"%s %s" % (new.mode, name)) in oids:
                oids[head] = new.oid
            elif new:
                added.append((head, new.oid))
        if added:
            rows = list(oids.items())
            for row in added:
                insort(rows, row, key=lambda row: _key(row[0]))
            oids = dict(rows)
        tree = Tree.__new__(Tree)  # The entries are at hand, so there is nothing to parse.
        tree.is_odd = False
        tree._oids = oids
        return tree, b"".join(map(b"\0".join, oids.items()))

    @cached_property
    def folders(self) -> set[bytes]:
        return {head[len(FOLDER) + 1 :] for head in self._oids if head.startswith(FOLDER)}

    @cached_property
    def _heads(self) -> list[bytes]:
        return list(self._oids)


def _key(head: bytes) -> bytes:
    mode, _, name = head.partition(b" ")
    return sort_key(name, mode)


def _canonical(head: bytes) -> bytes:
    digits, _, name = head.partition(b" ")
    mode = int(digits, 8)
    return b"%s %s" % (_BY_TYPE.get(mode >> 12) or (EXECUTABLE if mode & 0o100 else FILE), name)
