"""Differential fuzzing: whatever the compiled checker accepts, Python must accept with equal findings.

Random bytes would never get past a pack's checksum, its zlib streams or its object ids. So an input is a
recipe from which `build` makes a pack and a store, and any bytes are a valid recipe. Its first byte holds
flags, and the rest is records with SEPARATOR between them. A record is four bytes and a body:

    form, kind, place in the pack, base, body...

In a body, BINARY_OID or HEX_OID and then a byte N stand for the id of the Nth object of the recipe.
"""

import enum
import os
import re
import zlib
from typing import NamedTuple

from ravenna.git.entries import encode_distance
from ravenna.git.hashes import BLOB, COMMIT, SHA1, SHA256, TREE
from ravenna.git.unpack import ReadBudget
from ravenna.packs.check import compiled
from ravenna.packs.ranks import UNTRUSTED, RankedObject
from ravenna.packs.read import compiled_reads
from tests.support import packs
from tests.support.differential import Case, compare, load_copy

SEPARATOR = b"\xff\xff"
BINARY_OID = b"\xfe"
HEX_OID = b"\xfd"
USE_SHA256 = 1
SMALL_BUDGET = 2

_PLACEHOLDER = re.compile(b"([%s%s])(.)" % (BINARY_OID, HEX_OID), re.DOTALL)


class Form(enum.IntEnum):
    """What becomes of a record's body."""

    WHOLE = 0
    OFS_DELTA = 1  # It is the content, and the delta is computed.
    REF_DELTA = 2
    INSTRUCTIONS = 3  # It is a delta, but for the size of the base.
    RAW_ENTRY = 4
    TRUSTED = 5  # It is stored, and not in the pack.
    CONDEMNED = 6
    ABSENT = 7
    PATCH = 8  # It overwrites a part of the pack, before the checksum is made.


class _Object(NamedTuple):
    """A record, with its ids filled in."""

    form: Form
    kind: int
    place: int
    base: "_Object | None"
    content: bytes
    oid: bytes


def _parse(records, format):
    """Return the objects that a recipe's records describe."""
    objects = []

    def fill_in(match):
        number = match[2][0]
        oid = objects[number].oid if number < len(objects) else match[2] * format.oid_bytes
        return oid if match[1] == BINARY_OID else oid.hex().encode()

    for record in records:
        form, kind, place, base_number = record[:4].ljust(4, b"\0")
        form = Form(form % len(Form))
        kind = (kind - 1) % 4 + 1
        base = objects[base_number % len(objects)] if objects else None
        if base and form in (Form.OFS_DELTA, Form.REF_DELTA):
            kind = base.kind
        content = _PLACEHOLDER.sub(fill_in, record[4:])
        objects.append(_Object(form, kind, place, base, content, format.oid(kind, content)))
    return objects


def _entry(obj, offset, offsets):
    """Encode an object as the pack entry at `offset`. `offsets` has those of earlier entries, by oid."""
    if obj.form == Form.RAW_ENTRY:
        return obj.content
    if obj.form == Form.WHOLE or not obj.base:
        return packs.header(obj.kind, len(obj.content)) + zlib.compress(obj.content, obj.place % 2)
    if obj.form == Form.INSTRUCTIONS:
        delta = packs.varint(len(obj.base.content)) + obj.content
    else:
        delta = packs.delta(obj.base.content, obj.content)
    if obj.form == Form.REF_DELTA or obj.base.oid not in offsets:
        return packs.ref_delta(obj.base, delta)
    distance = encode_distance(max(1, offset - offsets[obj.base.oid]))
    return packs.header(6, len(delta)) + distance + zlib.compress(delta)


def build(recipe):
    """Return the `Case` that a recipe describes."""
    flags = recipe[0] if recipe else 0
    format = SHA256 if flags & USE_SHA256 else SHA1
    budget = ReadBudget(4, 2 * flags) if flags & SMALL_BUDGET else ReadBudget(256, 2**20)
    objects = _parse(filter(None, recipe[1:].split(SEPARATOR)), format)

    in_pack = sorted((obj for obj in objects if obj.form <= Form.RAW_ENTRY), key=lambda obj: obj.place)
    body = bytearray(b"PACK\0\0\0\2" + len(in_pack).to_bytes(4))
    offsets = {}
    for obj in in_pack:
        entry = _entry(obj, len(body), offsets)
        offsets[obj.oid] = len(body)
        body += entry

    stored = {}
    for obj in objects:
        if obj.form == Form.TRUSTED:
            stored[obj.oid] = RankedObject(obj.kind, obj.content, obj.place % UNTRUSTED)
        elif obj.form == Form.CONDEMNED:
            stored[obj.oid] = RankedObject(obj.kind, obj.content, UNTRUSTED)
        elif obj.form == Form.PATCH:
            start = ((obj.kind - 1) * 256 + obj.place) % len(body)
            body[start : start + len(obj.content)] = obj.content
    return Case(bytes(body) + format.hasher(body).digest(), stored, format, budget)


def _extensions():
    """The installed extension; or the build that `tests.fuzz.sanitized` names, both linked and not."""
    path = os.environ.get("FUZZED_EXTENSION")
    if not path:
        return [compiled_reads._checker] if compiled.accept else []
    linked = load_copy(path)
    unlinked = load_copy(path)
    compiled.link_libraries(linked)
    return [linked, unlinked]


EXTENSIONS = _extensions()
_CHECKERS = [extension.accept for extension in EXTENSIONS] or [None]


def checkers(recipe):
    """The fuzz target: compare the checkers on what a recipe describes."""
    case = build(recipe)
    first, *others = _CHECKERS
    compare(first, case)
    for other in others:
        assert case.given_to(other) == case.given_to(first)


def _record(form, kind, body, place=0, base=0):
    """Encode one record of a recipe."""
    return bytes([form, kind, place, base]) + body


def _tree(*entries):
    """Return the body of a tree. Each entry is its mode and name, and its object's number in the recipe."""
    return b"".join(b"%s\0%s%c" % (head, BINARY_OID, number) for head, number in entries)


def _commit(tree, *parents, rest=b"\nm\n"):
    """Return the body of a commit. Its tree and parents are numbers of objects in the recipe."""
    lines = [b"tree %s%c\n" % (HEX_OID, tree), *(b"parent %s%c\n" % (HEX_OID, number) for number in parents)]
    return b"".join(lines) + b"author A\ncommitter C\n" + rest


def _thin_push(base_form):
    """Return the records of a one-line change, as deltas on stored objects of the given form."""
    shared = (b"100644 .gitmodules", 20), (b"120000 a", 21), (b"100755 a.b", 22), (b"40000 b", 23)
    return [
        _record(base_form, BLOB, b"one line\n"),
        _record(base_form, TREE, _tree(*shared, (b"100644 f", 0)), place=63),
        _record(Form.REF_DELTA, BLOB, b"one line\nmore\n", place=3),
        _record(Form.REF_DELTA, TREE, _tree(*shared, (b"100644 f", 2), (b"160000 s", 24)), place=2, base=1),
        _record(Form.WHOLE, COMMIT, _commit(3, 25), place=1),
    ]


def _one_tree(*heads):
    return [_record(Form.WHOLE, TREE, _tree(*((head, 9) for head in heads)))]


_RECIPES = [
    _thin_push(Form.TRUSTED),
    _thin_push(Form.CONDEMNED),
    [
        _record(Form.WHOLE, BLOB, b"text", place=4),
        _record(Form.WHOLE, TREE, _tree((b"100644 a", 0)), place=2),
        _record(Form.OFS_DELTA, TREE, _tree((b"100644 a", 0), (b"40000 d", 1)), place=3, base=1),
        _record(Form.WHOLE, COMMIT, _commit(1)),
        _record(Form.OFS_DELTA, COMMIT, _commit(2, 3, 9, rest=b"gpgsig a\n b\n"), place=1, base=3),
    ],
    [
        _record(Form.TRUSTED, COMMIT, _commit(8)),
        _record(Form.REF_DELTA, COMMIT, _commit(8, 0)),
        _record(Form.REF_DELTA, COMMIT, _commit(8, 0, 1), base=1),
    ],
    [_record(Form.WHOLE, BLOB, b"0123456789"), _record(Form.INSTRUCTIONS, BLOB, b"\x09\x91\2\4\2ab\x90\3")],
    [_record(Form.RAW_ENTRY, BLOB, b"\x31" + zlib.compress(b"x")), _record(Form.PATCH, COMMIT, b"\2", 7)],
    _one_tree(b"100644 ...", b"100644 .git-", b"100644 .git.x", b"40000 .gitmodules_", b"100644 git1"),
    _one_tree(b"100644 a", b"100644 a.b", b"40000 aa", b"100664 b\\.gi", b"040000 c\xe2\x80\x8c.git"),
    _one_tree(b"100644 .g\xe2\x80\x8bit", b"100644 .g\xe2\x81\xa9it", b"100644 .g\xef\xbb\xbeit"),
]
SEEDS = [bytes([flags]) + SEPARATOR.join(records) for records in _RECIPES for flags in (0, USE_SHA256)]
