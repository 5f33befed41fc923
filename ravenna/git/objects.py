"""Find the links of commits, trees and tags, and refuse those that would harm a client.

Old histories hold oddities that `git fsck` dislikes and every client copes with: zero-padded or
group-writable modes, broken dates, time zones and addresses, tags with no tagger. Those pass. `docs/git.md`
goes through git's checks one by one.
"""

import re
from binascii import unhexlify
from collections import Counter
from functools import lru_cache
from itertools import chain, compress
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.filenames import GITATTRIBUTES, GITMODULES, checked_as, is_unsafe_name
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

_ENTRY = re.compile(rb"([0-7]{1,7}) (.*)", re.DOTALL)

_FILE, _LINK, _FOLDER, _SUBMODULE = 0o100000, 0o120000, 0o040000, 0o160000


class _Malformed(Exception):
    pass


class _Entry(NamedTuple):
    sort_key: bytes
    name: bytes
    file_type: int
    checked_as: int  # the flags of `filenames`
    harm: str  # why it must not be pushed, if it must not


class _Shape(NamedTuple):
    """A tree without its ids. Most versions of a folder share one, so it is checked once."""

    blobs: bytes  # a flag per entry
    trees: bytes
    submodules: tuple[int, ...]  # positions
    checked_files: tuple[tuple[int, int], ...]  # positions, with the flags of `filenames`
    harm: str  # that of its first harmful entry


@lru_cache(maxsize=8192)
def _entry(head: bytes) -> _Entry:
    if not (match := _ENTRY.fullmatch(head)):
        raise _Malformed("an entry has no valid mode")
    file_type, name = int(match[1], 8) & ~0o7777, match[2]
    if file_type not in (_FILE, _LINK, _FOLDER, _SUBMODULE):
        raise _Malformed(f"entry '{show(name)}' has the unknown mode {match[1].decode()}")
    if len(name) > _NAME_BYTES_MAX:
        raise _Malformed(f"entry '{show(name)}' has a name of over {_NAME_BYTES_MAX} bytes")
    flags = checked_as(name)
    if file_type == _LINK:
        flags &= ~GITATTRIBUTES  # Git does not follow such a link, and only warns of it.
    harm = ""
    if is_unsafe_name(name):
        harm = f"an entry is named '{show(name)}', which is unsafe to check out"
    elif flags and file_type != _FILE:
        reserved = ".gitmodules" if flags & GITMODULES else ".gitattributes"
        harm = f"entry '{show(name)}' is not a regular file, as {reserved} must be"
    return _Entry(name + b"/" if file_type == _FOLDER else name, name, file_type, flags, harm)


def _shape(heads: bytes) -> _Shape:
    keys, names, file_types, flags, harms = zip(*map(_entry, heads.split(b"\0")), strict=True)
    if len(set(names)) < len(names):
        raise _Malformed("two entries have the same name")
    if list(keys) != sorted(keys):
        raise _Malformed("its entries are not in order")
    positions = range(len(names))
    return _Shape(
        bytes(map((_FILE, _LINK).__contains__, file_types)),
        bytes(map(_FOLDER.__eq__, file_types)),
        tuple(compress(positions, map(_SUBMODULE.__eq__, file_types))),
        tuple(compress(enumerate(flags), flags)),
        next(filter(None, harms), ""),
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

    def __init__(self, format: ObjectFormat, pushed: bool = False) -> None:
        """Only `pushed` objects are refused for what they would do to a client, and have `tree_depths`.

        A stored object may have passed under milder rules, and must still be read, kept and replaced.
        """
        self._pushed = pushed
        self._subtrees: dict[bytes, tuple[bytes, ...]] = {}
        self._shared: dict[bytes, bytes] = {}  # so that an id in many trees takes memory once
        self._grammar = GRAMMARS[format.oid_bytes]
        self._oid_bytes = format.oid_bytes
        self.wanted: dict[int, set[bytes]] = {COMMIT: set(), TREE: set(), BLOB: set(), TAG: set()}
        self.parents: dict[bytes, list[bytes]] = {}
        self.tag_targets: dict[bytes, tuple[bytes, int]] = {}  # with their kinds
        self.checked_files: dict[bytes, int] = {}  # blobs, with the flags of `filenames`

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

    def tree_depths(self) -> dict[bytes, int]:
        """For each tree that is an entry of a gathered one, the most gathered trees that lie above it."""
        subtrees = self._subtrees
        unplaced_parents = Counter(chain.from_iterable(subtrees.values()))
        depths: dict[bytes, int] = {}
        ready = [oid for oid in subtrees if oid not in unplaced_parents]
        while ready:  # A tree is taken once all of its parents have been, so its depth is final.
            oid = ready.pop()
            depth = depths.get(oid, 0) + 1
            for child in subtrees.get(oid, ()):
                if depths.get(child, 0) < depth:
                    depths[child] = depth
                unplaced_parents[child] -= 1
                if not unplaced_parents[child]:
                    ready.append(child)
        return depths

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
        if self._pushed:
            if shape.harm:
                raise _Malformed(shape.harm)
            if subtrees := [*compress(oids, shape.trees)]:
                self._subtrees[oid] = tuple(map(self._shared.setdefault, subtrees, subtrees))
            for position, flags in shape.checked_files:
                self.checked_files[oids[position]] = self.checked_files.get(oids[position], 0) | flags
        for position in shape.submodules:
            if not any(oids[position]):
                raise _Malformed("a submodule entry has the null id")

    def _add_commit(self, oid: bytes, data: bytes) -> None:
        if not (match := self._grammar.commit.match(data)):
            raise _Malformed("it does not start with valid tree, parent, author and committer lines")
        _check_header(data)
        if self._pushed and b"\0" in data:  # Git shows nothing after it, so it can hide anything.
            raise _Malformed("its message holds a NUL")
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
