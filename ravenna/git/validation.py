"""Find the links of commits, trees and tags, and refuse those that would harm a client.

Old histories hold oddities that `git fsck` dislikes and every client copes with: zero-padded or
group-writable modes, broken dates, time zones and addresses, tags with no tagger. Those pass. `docs/git.md`
goes through git's checks one by one. `csrc/objects.c` has the same rules for the compiled checker.

Between the two lies a *flaw*, such as a tree that is out of order. It harms no client, but may confuse one.
Flaws are only noted here, since a repository's admin may accept such an object by its id.

Trees are the costly case, since a push brings a whole new tree for each changed file. A tree's entry is
`MODE SP NAME NUL OID`, and the part before the NUL is its *head*. Every rule but one is about heads alone,
and most versions of a directory have the same heads. So the verdict on them, a `_Shape`, is cached.
"""

import re
from binascii import unhexlify
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, compress
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git.filenames import GIT_DIRECTORY, GITATTRIBUTES, GITMODULES, checked_as, is_unsafe_name
from ravenna.git.hashes import BLOB, COMMIT, FORMATS, TAG, TREE, TYPES_BY_NAME, ObjectFormat, describe

# Of the unsafe names, only this exact one is a flaw, since git refuses to write it on every file system.
GIT_DIRECTORY_FLAW = "a directory is named '.git', so git cannot check out the commits that have it"

_NAME_BYTES_MAX = 4096
_CACHED_SHAPE_BYTES_MAX = 65536


class _Grammar(NamedTuple):
    """The patterns that depend on the size of an oid."""

    commit: re.Pattern[bytes]  # up to the committer's name; the groups are the tree and the parent lines
    tag: re.Pattern[bytes]  # the first three lines; the groups are the target and its type
    tree_oid: re.Pattern[bytes]  # Splitting a tree by it gives head, oid, head, oid, ..., and what is left.


def _grammar(oid_bytes: int) -> _Grammar:
    hex_oid = rb"[0-9a-fA-F]{%d}" % (2 * oid_bytes)
    commit = rb"tree (%s)\n((?:parent %s\n)*+)(?:author [^\n]*\n)++committer " % (hex_oid, hex_oid)
    tag = rb"object (%s)\ntype (commit|tree|blob|tag)\ntag [^\n]*\n" % hex_oid
    tree_oid = rb"\0(.{%d})" % oid_bytes
    return _Grammar(re.compile(commit), re.compile(tag), re.compile(tree_oid, re.DOTALL))


GRAMMARS = {format.oid_bytes: _grammar(format.oid_bytes) for format in FORMATS.values()}

_HEAD = re.compile(rb"([0-7]{1,7}) (.*)", re.DOTALL)

# A mode is a file type and permission bits.
_PERMISSION_BITS = 0o7777
_FILE = 0o100000
_SYMLINK = 0o120000
_DIRECTORY = 0o040000
_SUBMODULE = 0o160000

_TAG_BYTES_MIN = 24  # besides the target's oid in hex. Git cannot parse a shorter tag, whatever it holds.


class _Malformed(Exception):
    """What is wrong with an object. `Links.add` adds which object it is."""


class _Entry(NamedTuple):
    """What the head of a tree's entry says."""

    sort_key: bytes
    name: bytes
    file_type: int
    checked_as: int  # the flags of `filenames`
    harm: str  # why it must not be pushed, if it must not
    flaw: str


class _Shape(NamedTuple):
    """A tree without its oids. Most versions of a directory share one, so it is checked once."""

    blobs: bytes  # for each entry, 1 if it is a file or a symlink
    trees: bytes  # for each entry, 1 if it is a directory
    submodules: tuple[int, ...]  # the positions of those entries
    checked_files: tuple[tuple[int, int], ...]  # positions, with the flags of `filenames`
    harm: str  # the first, if it has any
    flaw: str  # likewise


@lru_cache(maxsize=8192)
def _entry(head: bytes) -> _Entry:
    """Parse and check the head of one entry. Raises `_Malformed`."""
    match = _HEAD.fullmatch(head)
    if not match:
        raise _Malformed("an entry has no valid mode")
    file_type = int(match[1], 8) & ~_PERMISSION_BITS
    name = match[2]
    if file_type not in (_FILE, _SYMLINK, _DIRECTORY, _SUBMODULE):
        raise _Malformed(f"entry '{show(name)}' has the unknown mode {match[1].decode()}")
    if len(name) > _NAME_BYTES_MAX:
        raise _Malformed(f"entry '{show(name)}' has a name of over {_NAME_BYTES_MAX} bytes")

    flags = checked_as(name)
    if file_type == _SYMLINK:
        flags &= ~GITATTRIBUTES  # Git does not follow such a link, and only warns of it.
    harm = ""
    flaw = ""
    if name == GIT_DIRECTORY and file_type == _DIRECTORY:
        flaw = GIT_DIRECTORY_FLAW
    elif is_unsafe_name(name):
        harm = f"an entry is named '{show(name)}', which is unsafe to check out"
    elif flags & GITMODULES and file_type != _FILE:
        harm = f"entry '{show(name)}' is not a regular file, as .gitmodules must be"
    elif flags and file_type != _FILE:
        flaw = f"entry '{show(name)}' is not a regular file, as .gitattributes must be"
        flags = 0  # It has no content to check.

    sort_key = name + b"/" if file_type == _DIRECTORY else name  # as Git orders a tree
    return _Entry(sort_key, name, file_type, flags, harm, flaw)


def _shape(heads: bytes) -> _Shape:
    """Check the heads of a tree, which are joined by NULs. Raises `_Malformed`."""
    # A tree may have many thousands of entries, so each step takes a whole column with no loop in Python.
    sort_keys, names, file_types, flags, harms, flaws = zip(*map(_entry, heads.split(b"\0")), strict=True)
    harm = next(filter(None, harms), "")
    flaw = next(filter(None, flaws), "")
    if len(set(names)) < len(names):
        flaw = "two entries have the same name"
        harm = harm or _harm_of_repeats(names, file_types)
    elif list(sort_keys) != sorted(sort_keys):
        flaw = "its entries are not in order"
    if GIT_DIRECTORY_FLAW in flaws:  # No milder flaw may hide it from the admin.
        flaw = GIT_DIRECTORY_FLAW
    is_submodule = map(_SUBMODULE.__eq__, file_types)
    return _Shape(
        blobs=bytes(map((_FILE, _SYMLINK).__contains__, file_types)),
        trees=bytes(map(_DIRECTORY.__eq__, file_types)),
        submodules=tuple(compress(range(len(names)), is_submodule)),
        checked_files=tuple(compress(enumerate(flags), flags)),
        harm=harm,
        flaw=flaw,
    )


def _harm_of_repeats(names: Sequence[bytes], file_types: Sequence[int]) -> str:
    """The harm in a tree that has a name twice, unless those entries are all files or all submodules.

    A checkout could write one entry as a symlink, and then write the other through it. Two directories of one
    name can hide such a pair inside them.
    """
    first_types: dict[bytes, int] = {}
    for name, file_type in zip(names, file_types, strict=True):
        if name not in first_types:
            first_types[name] = file_type
        elif file_type != first_types[name] or file_type not in (_FILE, _SUBMODULE):
            return f"two entries have the same name, '{show(name)}', which is unsafe to check out"
    return ""


_cached_shape = lru_cache(maxsize=512)(_shape)


def _header_flaw(data: bytes) -> str:
    """The flaw in the header of a commit or a tag, if it does not end or has a NUL. It needs no message."""
    end = data.find(b"\n\n")
    if end < 0:
        if not data.endswith(b"\n"):
            return "its header does not end"
        end = len(data)
    if data.find(b"\0", 0, end) >= 0:
        return "its header holds a NUL"
    return ""


def _complaint(oid: bytes, object_type: int, problem: str) -> str:
    return f"bad {describe(object_type, oid)}: {problem}"


class Links:
    """Validates a set of objects, and gathers what they link to. Submodule entries are not links.

    Only `pushed` objects are refused for what they would do to a client, and only they have `flaws`,
    `checked_files` and `tree_depths`. A stored object may have been accepted by name or under milder rules,
    and must still be read, kept and replaced.
    """

    def __init__(self, format: ObjectFormat, pushed: bool = False) -> None:
        self._pushed = pushed
        self._grammar = GRAMMARS[format.oid_bytes]
        self._oid_bytes = format.oid_bytes
        self._subtrees: dict[bytes, tuple[bytes, ...]] = {}  # of each tree that has any
        self._interned_oids: dict[bytes, bytes] = {}  # so that an oid in many trees takes memory once

        # The oids that are linked to, by the object type that the link expects.
        self.by_type: dict[int, set[bytes]] = {COMMIT: set(), TREE: set(), BLOB: set(), TAG: set()}
        self.parents: dict[bytes, list[bytes]] = {}  # of each commit
        self.tag_targets: dict[bytes, tuple[bytes, int]] = {}  # of each tag: an oid and its object type
        # The blobs that a tree names .gitmodules or the like, with the flags of `filenames`.
        self.checked_files: dict[bytes, int] = {}
        self.flaws: dict[bytes, str] = {}  # for each object that has one, a complaint that names the object

    def add(self, oid: bytes, object_type: int, data: bytes) -> None:
        """Validate an object and note its links. Raises `InvalidArgument`. A blob is ignored."""
        try:
            if object_type == TREE:
                self._add_tree(oid, data)
            elif object_type == COMMIT:
                self._add_commit(oid, data)
            elif object_type == TAG:
                self._add_tag(oid, data)
        except _Malformed as problem:
            raise InvalidArgument(_complaint(oid, object_type, str(problem))) from None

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

    def _note_flaw(self, oid: bytes, object_type: int, flaw: str) -> None:
        if flaw and self._pushed:
            self.flaws.setdefault(oid, _complaint(oid, object_type, flaw))

    def _add_tree(self, oid: bytes, data: bytes) -> None:
        parts = self._grammar.tree_oid.split(data)
        leftover = parts.pop()
        if leftover:
            raise _Malformed("it ends inside an entry")
        if not parts:
            return
        heads = b"\0".join(parts[::2])
        oids = parts[1::2]
        shape = _cached_shape(heads) if len(heads) <= _CACHED_SHAPE_BYTES_MAX else _shape(heads)
        self.by_type[BLOB].update(compress(oids, shape.blobs))
        self.by_type[TREE].update(compress(oids, shape.trees))

        if self._pushed:
            if shape.harm:
                raise _Malformed(shape.harm)
            self._note_flaw(oid, TREE, shape.flaw)
            subtrees = [*compress(oids, shape.trees)]
            if subtrees:
                self._subtrees[oid] = tuple(map(self._interned_oids.setdefault, subtrees, subtrees))
            for position, flags in shape.checked_files:
                blob = oids[position]
                self.checked_files[blob] = self.checked_files.get(blob, 0) | flags

        for position in shape.submodules:
            if not any(oids[position]):
                self._note_flaw(oid, TREE, "a submodule entry has the null id")

    def _add_commit(self, oid: bytes, data: bytes) -> None:
        match = self._grammar.commit.match(data)
        if not match:
            raise _Malformed("it does not start with valid tree, parent, author and committer lines")
        self._note_flaw(oid, COMMIT, _header_flaw(data))
        if b"\0" in data:  # Git shows nothing after it, so it can hide anything.
            self._note_flaw(oid, COMMIT, "its message holds a NUL")
        parents_hex = match[2].split()[1::2]  # Each line is the word "parent" and an oid.
        parents = [*map(unhexlify, parents_hex)]
        self.parents[oid] = parents
        self.by_type[TREE].add(unhexlify(match[1]))
        self.by_type[COMMIT].update(parents)

    def _add_tag(self, oid: bytes, data: bytes) -> None:
        match = self._grammar.tag.match(data)
        if not match or len(data) < 2 * self._oid_bytes + _TAG_BYTES_MIN:
            raise _Malformed("it does not start with valid object, type and tag lines")
        self._note_flaw(oid, TAG, _header_flaw(data))
        target = unhexlify(match[1])
        target_type = TYPES_BY_NAME[match[2]]
        self.tag_targets[oid] = (target, target_type)
        self.by_type[target_type].add(target)
