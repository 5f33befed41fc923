"""How a mirror keeps in Git what Git does not: times, empty folders, and names that it refuses. Pure.

Each folder's tree has a manifest, which lists its true entries. That of a folder names its children's, so
one id stands for a whole version. docs/storage.md has the format."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from ravenna.git.commits import Text
from ravenna.git.objects import is_gitmodules_name, is_unsafe_name
from ravenna.git.trees import FILE, FOLDER, MODES, Item, sort_key

NAME = b".ravenna"
FIELD = b"ravenna-mirror"  # of a commit
SECONDS = range(1 - 10**10, 10**11)  # the times that can be kept

_FORMAT = b"1"
_START = b"%s %s" % (FIELD, _FORMAT)
_RECORD = re.compile(
    rb"\0(?!\.\.?/)([^\0/]+)/(%s) (\d{1,18}) (-\d{1,10}|\d{1,11}|-) ((?:[0-9a-f]{2}){20,32})"
    % b"|".join(MODES)
)
_VERSION = re.compile(rb"%s ([0-9a-f]+) ((?:[0-9a-f]{2}){20,32})" % _FORMAT)


class Record(NamedTuple):
    """The size and the id of a folder are those of its manifest."""

    name: bytes
    mode: bytes
    size_bytes: int
    modified_seconds: int | None
    oid: bytes


def encode(records: Iterable[Record]) -> bytes:
    return _START + b"".join(
        b"\0%s/%s %d %s %s" % (name, mode, size, b"-" if time is None else b"%d" % time, oid.hex().encode())
        for name, mode, size, time, oid in records
    )


def is_readable(manifest: bytes) -> bool:
    return manifest.partition(b"\0")[0] == _START


def decode(manifest: bytes) -> Iterator[Record]:
    return map(_record, _RECORD.finditer(manifest))


def find(manifest: bytes, name: bytes) -> Record | None:
    at = manifest.find(b"\0%s/" % name)
    return _record(match) if at >= 0 and (match := _RECORD.match(manifest, at)) and match[1] == name else None


def _record(match: re.Match[bytes]) -> Record:
    name, mode, size, time, oid = match.groups()
    return Record(name, mode, int(size), None if time == b"-" else int(time), bytes.fromhex(oid.decode()))


def stored_name(name: bytes) -> bytes:
    if name.startswith(NAME) or is_unsafe_name(name) or is_gitmodules_name(name):
        return b"%s=%s" % (NAME, quote_from_bytes(name, "").encode())
    return name


def tree_of(items: Iterable[tuple[bytes, Item]], manifest_oid: bytes) -> bytes:
    rows = [(NAME, Item(FILE, manifest_oid)), *((stored_name(name), item) for name, item in items)]
    rows.sort(key=lambda row: sort_key(row[0], row[1].mode))
    return b"".join(b"%s %s\0%s" % (mode, name, oid) for name, (mode, oid) in rows)


def version_field(tree: bytes, manifest_oid: bytes) -> tuple[bytes, bytes]:
    return FIELD, b"%s %s %s" % (_FORMAT, tree.hex().encode(), manifest_oid.hex().encode())


def root_of(commit: Text) -> Record | None:
    """None unless it is a version of a mirror. A copy with other files, as a rebase makes, is none."""
    match = _VERSION.fullmatch(commit.field(FIELD))
    if not match or match[1] != commit.field(b"tree"):
        return None
    return Record(b"", FOLDER, 0, None, bytes.fromhex(match[2].decode()))
