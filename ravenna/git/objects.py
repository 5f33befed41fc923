"""Find the links of commits, trees and tags, and refuse those that would harm a client.

Old histories hold oddities that `git fsck` dislikes and every client copes with: zero-padded or
group-writable modes, broken dates, time zones and addresses, tags with no tagger. Those pass.
"""

import re
from binascii import unhexlify
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, KINDS_BY_NAME, TAG, TREE, ObjectFormat, describe

_NAME_BYTES_MAX = 4096
_CACHED_SHAPE_BYTES_MAX = 65536


class _Grammar(NamedTuple):
    commit: re.Pattern[bytes]
    tag: re.Pattern[bytes]
    tree_oid: re.Pattern[bytes]


def _grammar(oid_bytes: int) -> _Grammar:
    hex_oid = rb"[0-9a-fA-F]{%d}" % (2 * oid_bytes)
    return _Grammar(
        re.compile(rb"tree (%s)\n((?:parent %s\n)*+)(?:author [^\n]*\n)++committer " % (hex_oid, hex_oid)),
        re.compile(rb"object (%s)\ntype (commit|tree|blob|tag)\ntag [^\n]*\n" % hex_oid),
        re.compile(rb"\0(.{%d})" % oid_bytes, re.DOTALL),
    )


GRAMMARS = {format.oid_bytes: _grammar(format.oid_bytes) for format in FORMATS.values()}

# macOS ignores some code points in a name. Windows ignores trailing dots and spaces, reads what
# follows a colon as a stream, splits at backslashes and knows each long name by a short one too.
_MACOS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_ALIAS = rb"(?:\A|\\)(?:%s)[. ]*(?:\Z|[:\\])"
_DOT_GIT = re.compile(_ALIAS % rb"\.git|git~1", re.IGNORECASE)
_DOT_GITMODULES = re.compile(_ALIAS % rb"\.gitmodules|gitmod~[1-4]|gi7eba~[1-9]", re.IGNORECASE)
_ENTRY = re.compile(rb"([0-7]{1,7}) (.*)", re.DOTALL)

_FILE, _LINK, _FOLDER, _SUBMODULE = 0o100000, 0o120000, 0o040000, 0o160000


class _Malformed(Exception):
    pass


class _Entry(NamedTuple):
    sort_key: bytes
    name: bytes
    file_type: int
    is_gitmodules: bool


class _Shape(NamedTuple):
    """A tree without its ids. Most versions of a folder share one, so it is checked once."""

    blobs: bytes  # a flag per entry
    trees: bytes
    submodules: tuple[int, ...]  # positions
    gitmodules: tuple[int, ...]


def is_unsafe_name(name: bytes) -> bool:
    return name in (b"", b".", b"..") or b"/" in name or bool(_DOT_GIT.search(_MACOS_IGNORED.sub(b"", name)))


def is_gitmodules_name(name: bytes) -> bool:
    return bool(_DOT_GITMODULES.search(_MACOS_IGNORED.sub(b"", name)))


@lru_cache(maxsize=8192)
def _entry(head: bytes) -> _Entry:
    if not (match := _ENTRY.fullmatch(head)):
        raise _Malformed("an entry has no valid mode")
    file_type, name = int(match[1], 8) & ~0o7777, match[2]
    if file_type not in (_FILE, _LINK, _FOLDER, _SUBMODULE):
        raise _Malformed(f"entry '{show(name)}' has the unknown mode {match[1].decode()}")
    if len(name) > _NAME_BYTES_MAX:
        raise _Malformed(f"entry '{show(name)}' has a name of over {_NAME_BYTES_MAX} bytes")
    if is_unsafe_name(name):
        raise _Malformed(f"an entry is named '{show(name)}', which is unsafe to check out")
    is_gitmodules = is_gitmodules_name(name)
    if is_gitmodules and file_type != _FILE:
        raise _Malformed(f"entry '{show(name)}' is not a regular file")
    return _Entry(name + b"/" if file_type == _FOLDER else name, name, file_type, is_gitmodules)


def _shape(heads: bytes) -> _Shape:
    keys, names, file_types, gitmodules = zip(*map(_entry, heads.split(b"\0")), strict=True)
    if len(set(names)) < len(names):
        raise _Malformed("two entries have the same name")
    if list(keys) != sorted(keys):
        raise _Malformed("its entries are not in order")
    positions = range(len(names))
    return _Shape(
        bytes(map((_FILE, _LINK).__contains__, file_types)),
        bytes(map(_FOLDER.__eq__, file_types)),
        tuple(compress(positions, map(_SUBMODULE.__eq__, file_types))),
        tuple(compress(positions, gitmodules)),
    )


_cached_shape = lru_cache(maxsize=512)(_shape)


def _check_header(data: bytes) -> None:
    end = data.find(b"\n\n")
    if end < 0 and not data.endswith(b"\n"):
        raise _Malformed("its header does not end")
    if data.find(b"\0", 0, len(data) if end < 0 else end) >= 0:
        raise _Malformed("its header holds a NUL")


class Links:
    """Gathers what a set of objects links to. Submodule entries are not links."""

    def __init__(self, format: ObjectFormat, nesting: bool = False) -> None:
        """`nesting` also keeps what `deepest_tree` needs."""
        self._subtrees: dict[bytes, tuple[bytes, ...]] | None = {} if nesting else None
        self._shared: dict[bytes, bytes] = {}  # so that an id in many trees takes memory once
        self._grammar = GRAMMARS[format.oid_bytes]
        self._oid_bytes = format.oid_bytes
        self.wanted: dict[int, set[bytes]] = {COMMIT: set(), TREE: set(), BLOB: set(), TAG: set()}
        self.parents: dict[bytes, list[bytes]] = {}
        self.tag_targets: dict[bytes, tuple[bytes, int]] = {}  # with their kinds
        self.gitmodules: set[bytes] = set()

    def add(self, oid: bytes, kind: int, data: bytes) -> None:
        try:
            if kind == TREE:
                self._add_tree(oid, data)
            elif kind == COMMIT:
                self._add_commit(oid, data)
            elif kind == TAG:
                self._add_tag(oid, data)
        except _Malformed as problem:
            raise InvalidArgument(f"bad {describe(kind, oid)}: {problem}") from None

    def deepest_tree(self) -> int:
        """How many levels of folders the gathered trees hold below one of them."""
        subtrees = self._subtrees or {}
        if not subtrees:
            return 0
        depths = {oid: 0 for oid in self._shared if oid not in subtrees}
        pending = list(subtrees)
        while pending:
            children = subtrees[oid := pending.pop()]
            if oid not in depths:
                if unmeasured := set(children).difference(depths):
                    pending += [oid, *unmeasured]
                else:
                    depths[oid] = 1 + max(map(depths.__getitem__, children))
        return max(depths.values(), default=0)

    def _add_tree(self, oid: bytes, data: bytes) -> None:
        parts = self._grammar.tree_oid.split(data)
        if parts.pop():
            raise _Malformed("it ends inside an entry")
        if not parts:
            return
        heads, oids = b"\0".join(parts[::2]), parts[1::2]
        shape = (_cached_shape if len(heads) <= _CACHED_SHAPE_BYTES_MAX else _shape)(heads)
        self.wanted[BLOB].update(compress(oids, shape.blobs))
        self.wanted[TREE].update(compress(oids, shape.trees))
        if self._subtrees is not None and (subtrees := [*compress(oids, shape.trees)]):
            self._subtrees[oid] = tuple(map(self._shared.setdefault, subtrees, subtrees))
        for position in shape.gitmodules:
            self.gitmodules.add(oids[position])
        for position in shape.submodules:
            if not any(oids[position]):
                raise _Malformed("a submodule entry has the null id")

    def _add_commit(self, oid: bytes, data: bytes) -> None:
        if not (match := self._grammar.commit.match(data)):
            raise _Malformed("it does not start with valid tree, parent, author and committer lines")
        _check_header(data)
        parents = self.parents[oid] = [*map(unhexlify, match[2].split()[1::2])]
        self.wanted[TREE].add(unhexlify(match[1]))
        self.wanted[COMMIT].update(parents)

    def _add_tag(self, oid: bytes, data: bytes) -> None:
        # Git cannot parse a shorter tag, whatever it holds.
        if len(data) < 2 * self._oid_bytes + 24 or not (match := self._grammar.tag.match(data)):
            raise _Malformed("it does not start with valid object, type and tag lines")
        _check_header(data)
        target, kind = self.tag_targets[oid] = unhexlify(match[1]), KINDS_BY_NAME[match[2]]
        self.wanted[kind].add(target)
