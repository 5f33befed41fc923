"""The checksum over a SQLite log, which shows whether all of its rows are from one moment.

A copy of a running server's files can have some pages from before a checkpoint and others from after it.
SQLite's own check passes if those happen to fit together, though a token or a push is missing. So every
transaction also updates a sum, with a term for each head, each key of the catalog, and each record.

The sum is kept as a row of `heads`. A push writes to that table anyway, so it mostly costs no further page.
All of this blocks.
"""

import sqlite3
import zlib
from collections.abc import Iterable

from ravenna.refcas.logstore import Head, Swap

_ROW = "#checksum"  # No log has this name.
_MASK = (1 << 48) - 1


def head_change(log: str, old: Head, new: Head) -> int:
    """What it adds to the sum to move a log's head."""
    return _head_term(log.encode(), new) - _head_term(log.encode(), old)


def record_term(log: str, version: int) -> int:
    """What a record adds to the sum. Its data never changes, and has a checksum of its own."""
    return _record_term(log.encode(), version)


def catalog_change(swaps: Iterable[Swap]) -> int:
    """What it adds to the sum to make these swaps. Of several for one key, the last counts."""
    by_key = {key.encode(): (expected, new) for key, expected, new in swaps}
    return sum(_key_term(key, new) - _key_term(key, old) for key, (old, new) in by_key.items())


def add(db: sqlite3.Connection, change: int) -> None:
    """Update the sum, in the transaction that changes the rows."""
    db.execute("UPDATE heads SET version = (version + ?) & ? WHERE log = ?", (change, _MASK, _ROW))


def touch(db: sqlite3.Connection) -> bool:
    """Have the sum's page written again. Returns False if the log has no sum yet."""
    # SQLite leaves out a write that changes nothing.
    return bool(db.execute("UPDATE heads SET trimmed = trimmed + 1 WHERE log = ?", (_ROW,)).rowcount)


def start(db: sqlite3.Connection) -> None:
    """Give a sum to a log that has none."""
    db.execute("INSERT INTO heads VALUES (?, ?, 0, x'')", (_ROW, _compute(db)))


def matches(db: sqlite3.Connection) -> bool:
    """Whether the rows add up to the sum."""
    stored = db.execute("SELECT version FROM heads WHERE log = ?", (_ROW,)).fetchone()
    return bool(stored) and stored[0] == _compute(db)


def _compute(db: sqlite3.Connection) -> int:
    # All is read as bytes, so that a damaged row gives a wrong sum, and no error.
    query = "SELECT CAST(log AS BLOB), version, trimmed, CAST(mark AS BLOB) FROM heads WHERE log != ?"
    heads = db.execute(query, (_ROW,))
    total = sum(_head_term(log, Head(*head)) for log, *head in heads)
    catalog = db.execute("SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM catalog")
    total += sum(_key_term(key, value) for key, value in catalog)
    records = db.execute("SELECT CAST(log AS BLOB), version FROM records")
    total += sum(_record_term(log, version) for log, version in records)
    return total & _MASK


def _head_term(log: bytes, head: Head) -> int:
    if head == Head():  # It is the same as having no row.
        return 0
    return zlib.crc32(log + f" {head.version} {head.trimmed} ".encode() + head.mark)


def _record_term(log: bytes, version: int) -> int:
    return zlib.crc32(log + f" {version}".encode())


def _key_term(key: bytes, value: bytes | None) -> int:
    return 0 if value is None else zlib.crc32(value, zlib.crc32(key + b"\0"))
