"""The version that a sync is putting together, in a scratch database, so that memory stays flat."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER
from ravenna.mirror.rsync.listing import Entry

# `oid` is set once the content is stored. `old` is what the last version has at the path.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE entries (
    folder, name, mode, size, time, target, twin, is_file, inode, oid, tree, old, old_size,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE missing (path PRIMARY KEY) WITHOUT ROWID;
"""
_AT = "folder = ? AND name = ?"
_PAGE_ROWS = 10_000


class Wanted(NamedTuple):
    path: bytes
    size_bytes: int
    modified_seconds: int
    old: bytes | None
    old_size_bytes: int


class Row(NamedTuple):
    record: Record
    tree: bytes | None  # of a folder
    target: bytes | None  # of a symlink


def joined(folder: bytes, name: bytes) -> bytes:
    return b"%s/%s" % (folder, name) if folder else name


def _key(path: bytes) -> tuple[bytes, bytes]:
    folder, _, name = path.rpartition(b"/")
    return folder, name


class Inventory:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        self._has_hard_links = False

    def close(self) -> None:
        self._db.close()

    def add(self, entries: Iterable[Entry]) -> None:
        def rows() -> Iterator[tuple[object, ...]]:
            for path, mode, size, time, target, twin in entries:
                self._has_hard_links |= bool(twin)
                yield *_key(path), mode, size, time, target, twin, mode in (FILE, EXECUTABLE), twin or path

        columns = "folder, name, mode, size, time, target, twin, is_file, inode"
        self._db.executemany(
            f"INSERT OR REPLACE INTO entries ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows()
        )
        if self._has_hard_links:
            self._db.execute("CREATE INDEX by_inode ON entries (inode, twin)")
            self._db.execute("CREATE INDEX by_content ON entries (inode, oid)")
            self._db.execute(  # For such a symlink, rsync lists no target.
                "UPDATE entries SET (target, size) = (SELECT target, size FROM entries AS first "
                "WHERE first.inode = entries.inode AND first.twin IS NULL) "
                "WHERE twin NOT NULL AND NOT is_file"
            )

    def count_files(self) -> int:
        """With symlinks."""
        return int(self._db.execute("SELECT count(*) FROM entries WHERE mode != ?", [FOLDER]).fetchone()[0])

    def learn(self, records: Iterable[tuple[bytes, Record]], is_old: bool) -> None:
        """Of what is stored, each with its folder. Like rsync, it takes a file of the same size and time to
        be the same."""
        old = ", old = ?3, old_size = ?1" * is_old
        self._db.executemany(
            f"UPDATE entries SET oid = iif(is_file AND size = ?1 AND time = ?2, ?3, oid) {old} "
            "WHERE folder = ?4 AND name = ?5 AND (is_file AND ?6 OR mode = ?7)",
            (
                (size, time, oid, folder, name, mode in (FILE, EXECUTABLE), mode)
                for folder, (name, mode, size, time, oid) in records
            ),
        )

    def share_hard_links(self) -> None:
        if self._has_hard_links:
            self._db.execute(
                "UPDATE entries SET oid = (SELECT oid FROM entries AS same WHERE same.inode = entries.inode "
                "AND same.oid NOT NULL AND same.size = entries.size AND same.time = entries.time) "
                "WHERE is_file AND oid IS NULL"
            )

    def count_wanted(self) -> int:
        query = "SELECT count(*) FROM entries WHERE is_file AND oid IS NULL AND twin IS NULL"
        return int(self._db.execute(query).fetchone()[0])

    def wanted(self, with_hard_links: bool) -> Iterator[Wanted]:
        query = (
            "SELECT folder, name, size, time, old, old_size FROM entries WHERE (folder, name) > (?, ?) "
            "AND is_file AND oid IS NULL AND (twin IS NULL OR ?) ORDER BY folder, name LIMIT ?"
        )
        after = b"", b""
        while rows := self._db.execute(query, (*after, with_hard_links, _PAGE_ROWS)).fetchall():
            for folder, name, size, time, old, old_size in rows:
                yield Wanted(joined(folder, name), size, time, old, old_size or 0)
            after = rows[-1][:2]

    def fetched(self, records: Iterable[tuple[bytes, Record]]) -> None:
        """As they arrived, which may differ from how they were listed."""
        rows = ((size, time, oid, folder, name) for folder, (name, _, size, time, oid) in records)
        self._db.executemany(f"UPDATE entries SET size = ?, time = ?, oid = ? WHERE {_AT}", rows)

    def drop(self, path: bytes) -> None:
        self._db.execute(f"DELETE FROM entries WHERE {_AT}", _key(path))
        self._db.execute("INSERT OR IGNORE INTO missing VALUES (?)", [path])

    def was_dropped(self, path: bytes) -> bool:
        return bool(self._db.execute("SELECT 1 FROM missing WHERE path = ?", [path]).fetchone())

    def dropped(self) -> Iterator[bytes]:
        return (path for [path] in self._db.execute("SELECT path FROM missing"))

    def old_folders(self, depth: int) -> Iterator[tuple[bytes, int]]:
        """Those at this depth that the last version has too, with the sizes of their manifests."""
        query = (
            "SELECT folder, name, old_size FROM entries WHERE (folder, name) > (?, ?) AND mode = ? "
            "AND old NOT NULL ORDER BY folder, name LIMIT ?"
        )
        after = b"", b""
        while rows := self._db.execute(query, (*after, FOLDER, _PAGE_ROWS)).fetchall():
            paths = ((joined(folder, name), size) for folder, name, size in rows)
            yield from (row for row in paths if row[0].count(b"/") + 1 == depth)
            after = rows[-1][:2]

    def folders(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Each before the one that holds it, with the id of its old manifest."""
        query = "SELECT folder, name, old FROM entries WHERE mode = ? ORDER BY folder DESC, name DESC"
        return ((joined(folder, name), old) for folder, name, old in self._db.execute(query, [FOLDER]))

    def rows(self, folder: bytes, count_max: int) -> list[Row]:
        columns = "name, mode, size, time, oid, tree, target"
        query = f"SELECT {columns} FROM entries WHERE folder = ? ORDER BY name LIMIT ?"
        return [Row(Record(*row[:5]), *row[5:]) for row in self._db.execute(query, (folder, count_max))]

    def built(self, path: bytes, manifest_oid: bytes, manifest_bytes: int, tree: bytes) -> None:
        query = f"UPDATE entries SET oid = ?, size = ?, tree = ? WHERE {_AT}"
        self._db.execute(query, (manifest_oid, manifest_bytes, tree, *_key(path)))
