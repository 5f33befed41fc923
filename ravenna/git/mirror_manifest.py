"""How an rsync mirror keeps in Git what Git does not: times, empty directories and names that it refuses.

Each directory's tree has one more file, its *manifest*, which lists the directory's true entries. (It has
nothing to do with a repository's manifest of packs.) A manifest names those of its subdirectories, so one oid
shows whether anything below has changed. docs/storage.md has the whole format. This module is pure.

    ravenna-mirror 1
    NUL NAME/MODE SIZE SECONDS OID      for each entry; SECONDS is "-" if there is no time
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ravenna.git.commits import CommitText
from ravenna.git.filenames import GITMODULES, checked_as, is_unsafe_name
from ravenna.git.trees import FILE, MODES, TreeEntry, sort_key

NAME = b".ravenna"  # of the manifest in each tree
FIELD = b"ravenna-mirror", b"1"  # the header field that marks a mirror's commit; its value is the format
SECONDS = range(1 - 10**10, 10**11)  # the times that can be kept

_START = b" ".join(FIELD)
_RECORD = re.compile(
    rb"\0(?!\.\.?/)([^\0/]+)/(%s) (\d{1,18}) (-\d{1,10}|\d{1,11}|-) ((?:[0-9a-f]{2}){20,32})"
    % b"|".join(MODES)
)
_ESCAPE_PREFIX = NAME + b"="


class Record(NamedTuple):
    """One entry of a directory. The size and the oid of a subdirectory are those of its manifest."""

    name: bytes
    mode: bytes
    size_bytes: int
    modified_seconds: int | None
    oid: bytes


def encode(records: Iterable[Record]) -> bytes:
    """The manifest that lists these records, in the order given."""
    return _START + b"".join(map(_encode_record, records))


def _encode_record(record: Record) -> bytes:
    name, mode, size_bytes, modified_seconds, oid = record
    time = b"-" if modified_seconds is None else b"%d" % modified_seconds
    return b"\0%s/%s %d %s %s" % (name, mode, size_bytes, time, oid.hex().encode())


def is_readable(manifest: bytes) -> bool:
    """Whether a file is a manifest of the format that this release knows."""
    return manifest.partition(b"\0")[0] == _START


def decode(manifest: bytes) -> Iterator[Record]:
    """The records of a manifest, less any that is malformed or whose name could leave the directory."""
    return map(_decode_record, _RECORD.finditer(manifest))


def _decode_record(match: re.Match[bytes]) -> Record:
    name, mode, size, time, oid = match.groups()
    modified_seconds = None if time == b"-" else int(time)
    return Record(name, mode, int(size), modified_seconds, bytes.fromhex(oid.decode()))


def stored_name(name: bytes) -> bytes:
    """The name that an entry has in its tree.

    It is escaped if a push would refuse it or check it as .gitmodules, or if it looks like one of the
    mirror's own.
    """
    if name.startswith(NAME) or is_unsafe_name(name) or checked_as(name) & GITMODULES:
        return _ESCAPE_PREFIX + quote_from_bytes(name, "").encode()
    return name


def tree_of(items: Iterable[tuple[bytes, TreeEntry]], manifest_oid: bytes) -> bytes:
    """Encode the tree of a directory, given its entries by their true names, and its manifest."""
    named_entries = [(NAME, TreeEntry(FILE, manifest_oid))]
    named_entries += [(stored_name(name), entry) for name, entry in items]
    named_entries.sort(key=lambda named: sort_key(named[0], named[1].mode))
    return b"".join(b"%s %s\0%s" % (mode, name, oid) for name, (mode, oid) in named_entries)


def true_name(stored: bytes) -> bytes | None:
    """Undo `stored_name`. Returns None for the manifest, and for whatever else no sync would have written."""
    is_escaped = stored.startswith(_ESCAPE_PREFIX)
    name = unquote_to_bytes(stored.removeprefix(_ESCAPE_PREFIX)) if is_escaped else stored
    if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
        return None
    # A name that is escaped today may have been stored plainly, before it was known to be unsafe.
    is_plain = not stored.startswith(NAME)
    return name if is_plain or stored_name(name) == stored else None


def is_version(commit: CommitText) -> bool:
    """Whether a commit is one version of an rsync mirror: it has the mirror's field, and no parent."""
    key, format_number = FIELD
    return commit.field(key) == format_number and not commit.field(b"parent")
