"""How a mirror keeps in Git what Git does not: times, empty folders, and names that it refuses. Pure.

Each folder's tree has a manifest, which lists its true entries. That of a folder names its children's, so
one id shows whether anything below has changed. docs/storage.md has the format."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ravenna.git.commits import CommitText
from ravenna.git.filenames import GITMODULES, checked_as, is_unsafe_name
from ravenna.git.trees import FILE, MODES, TreeEntry, sort_key

NAME = b".ravenna"
FIELD = b"ravenna-mirror", b"1"  # of a commit, with the format
SECONDS = range(1 - 10**10, 10**11)  # the times that can be kept

_START = b" ".join(FIELD)
_RECORD = re.compile(
    rb"\0(?!\.\.?/)([^\0/]+)/(%s) (\d{1,18}) (-\d{1,10}|\d{1,11}|-) ((?:[0-9a-f]{2}){20,32})"
    % b"|".join(MODES)
)
_ESCAPED = NAME + b"="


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


def _record(match: re.Match[bytes]) -> Record:
    name, mode, size, time, oid = match.groups()
    return Record(name, mode, int(size), None if time == b"-" else int(time), bytes.fromhex(oid.decode()))


def stored_name(name: bytes) -> bytes:
    if name.startswith(NAME) or is_unsafe_name(name) or checked_as(name) & GITMODULES:
        return _ESCAPED + quote_from_bytes(name, "").encode()
    return name


def tree_of(items: Iterable[tuple[bytes, TreeEntry]], manifest_oid: bytes) -> bytes:
    rows = [(NAME, TreeEntry(FILE, manifest_oid)), *((stored_name(name), item) for name, item in items)]
    rows.sort(key=lambda row: sort_key(row[0], row[1].mode))
    return b"".join(b"%s %s\0%s" % (mode, name, oid) for name, (mode, oid) in rows)


def true_name(stored: bytes) -> bytes | None:
    """None for the manifest, and for whatever else no sync would have written."""
    name = unquote_to_bytes(stored.removeprefix(_ESCAPED)) if stored.startswith(_ESCAPED) else stored
    is_a_name = name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
    # A name that is escaped today may have been stored plainly, before it was known to be unsafe.
    is_plain = not stored.startswith(NAME)
    return name if is_a_name and (is_plain or stored_name(name) == stored) else None


def is_version(commit: CommitText) -> bool:
    return commit.field(FIELD[0]) == FIELD[1] and not commit.field(b"parent")
