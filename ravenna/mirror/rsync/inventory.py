"""The version that a sync is putting together, in a scratch SQLite database so that memory stays flat."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE
from ravenna.mirror.rsync.listing import Entry

# The database is thrown away after the sync, so it needs no journal. Its cache is 64 MiB.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE entries (
    directory, name, mode,
    size,           -- of a directory: that of its manifest, once that is built
    time,
    target,         -- of a symlink
    hard_link_to,   -- the path of the entry that this one is a hard link to
    is_file,        -- a regular file, executable or not
    inode,          -- one path that all hard links to a file share
    oid,            -- set once the content is stored; of a directory, that of its manifest
    tree,           -- of a directory, once that is built
    old_oid,        -- these two: what the served version has at this path
    old_size,
    PRIMARY KEY (directory, name)
) WITHOUT ROWID;
CREATE TABLE dropped (path PRIMARY KEY, is_unreadable) WITHOUT ROWID;
"""
_AT_PATH = "directory = ? AND name = ?"
_PAGE_ROWS = 10_000

LocatedRecord = tuple[bytes, Record]  # the path of a directory, and the record of something in it


class WantedFile(NamedTuple):
    """A file whose content has to be fetched, as the upstream listed it."""

    path: bytes
    size_bytes: int
    modified_seconds: int
    old_oid: bytes | None  # of the served version's file at this path, if it has one
    old_size_bytes: int


class Child(NamedTuple):
    """One entry of a directory. A symlink's record has no oid yet, unless it was given to `keep`."""

    record: Record
    tree: bytes | None  # of a directory
    target: bytes | None  # of a symlink


class Inventory:
    """Every entry that the upstream lists, and whether its content is stored. The root's path is empty.

    A sync calls `add`, then `note_served` and `note_staged`, then `note_fetched` or `drop` for each file that
    is `wanted`, then `keep` for what is unreadable, and last `note_built` for each of the `directories`.
    """

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        self._has_hard_links = False

    def close(self) -> None:
        """Close the database. Its file is the caller's to delete."""
        self._db.close()

    def add(self, entries: Iterable[Entry]) -> None:
        """Load the upstream's whole file list. Call it only once."""

        def rows() -> Iterator[tuple[object, ...]]:
            for path, mode, size, time, target, hard_link_to in entries:
                if hard_link_to:
                    self._has_hard_links = True
                is_file = mode in (FILE, EXECUTABLE)
                inode = hard_link_to or path
                yield *_split(path), mode, size, time, target, hard_link_to, is_file, inode

        columns = "directory, name, mode, size, time, target, hard_link_to, is_file, inode"
        self._db.executemany(
            f"INSERT OR REPLACE INTO entries ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows()
        )
        if self._has_hard_links:
            self._db.execute("CREATE INDEX by_inode ON entries (inode, hard_link_to)")
            self._db.execute("CREATE INDEX by_content ON entries (inode, oid)")
            self._db.execute(  # For a symlink that is a hard link to another, rsync lists no target.
                "UPDATE entries SET (target, size) = (SELECT target, size FROM entries AS first "
                "WHERE first.inode = entries.inode AND first.hard_link_to IS NULL) "
                "WHERE hard_link_to NOT NULL AND NOT is_file"
            )

    def count_files(self) -> int:
        """How many files and symlinks there are."""
        return int(
            self._db.execute("SELECT count(*) FROM entries WHERE mode != ?", [DIRECTORY]).fetchone()[0]
        )

    def note_served(self, records: Iterable[LocatedRecord]) -> None:
        """Take in the records of the served version. Its files that are unchanged need no fetch."""
        self._note_stored(records, also_set=", old_oid = ?3, old_size = ?1")

    def note_staged(self, records: Iterable[LocatedRecord]) -> None:
        """Take in the files that an interrupted sync has stored. Those that are unchanged need no fetch."""
        self._note_stored(records, also_set="")

    def _note_stored(self, records: Iterable[LocatedRecord], also_set: str) -> None:
        # Like rsync, this takes a file of the same size and time to have the same content.
        self._db.executemany(
            f"UPDATE entries SET oid = iif(is_file AND size = ?1 AND time = ?2, ?3, oid) {also_set} "
            "WHERE directory = ?4 AND name = ?5 AND (is_file AND ?6 OR mode = ?7)",
            (
                (size, time, oid, directory, name, mode in (FILE, EXECUTABLE), mode)
                for directory, (name, mode, size, time, oid) in records
            ),
        )

    def share_hard_links(self) -> None:
        """Give each file that still lacks content that of a hard link to it with the same size and time."""
        if self._has_hard_links:
            self._db.execute(
                "UPDATE entries SET oid = (SELECT oid FROM entries AS same WHERE same.inode = entries.inode "
                "AND same.oid NOT NULL AND same.size = entries.size AND same.time = entries.time) "
                "WHERE is_file AND oid IS NULL"
            )

    def count_wanted(self) -> int:
        """How many files are still to be fetched, not counting further hard links to them."""
        query = "SELECT count(*) FROM entries WHERE is_file AND oid IS NULL AND hard_link_to IS NULL"
        return int(self._db.execute(query).fetchone()[0])

    def wanted(self, with_hard_links: bool) -> Iterator[WantedFile]:
        """The files whose content is not stored. They are read in pages, so the caller may update them."""
        query = (
            "SELECT directory, name, size, time, old_oid, old_size FROM entries "
            "WHERE (directory, name) > (?, ?) AND is_file AND oid IS NULL AND (hard_link_to IS NULL OR ?) "
            "ORDER BY directory, name LIMIT ?"
        )
        after = (b"", b"")
        while rows := self._db.execute(query, (*after, with_hard_links, _PAGE_ROWS)).fetchall():
            for directory, name, size, time, old_oid, old_size in rows:
                yield WantedFile(join(directory, name), size, time, old_oid, old_size or 0)
            after = rows[-1][:2]

    def note_fetched(self, records: Iterable[LocatedRecord]) -> None:
        """Note files as stored, with the size and time that they arrived with, which may not be as listed."""
        rows = ((size, time, oid, directory, name) for directory, (name, _, size, time, oid) in records)
        self._db.executemany(f"UPDATE entries SET size = ?, time = ?, oid = ? WHERE {_AT_PATH}", rows)

    def drop(self, path: bytes, is_unreadable: bool) -> None:
        """Take out a file that did not arrive. Unless it is known to be unreadable, it counts as vanished."""
        self._db.execute(f"DELETE FROM entries WHERE {_AT_PATH}", _split(path))
        self._db.execute("INSERT OR IGNORE INTO dropped VALUES (?, ?)", [path, is_unreadable])

    def note_unreadable(self, is_unreadable: Callable[[bytes], bool]) -> None:
        """Count as unreadable, and no longer as vanished, the dropped files whose paths pass a test."""
        self._db.create_function("passes", 1, is_unreadable)
        self._db.execute("UPDATE dropped SET is_unreadable = 1 WHERE passes(path)")

    def has_vanished(self, path: bytes) -> bool:
        """Whether this path is of a dropped file that counts as vanished."""
        query = "SELECT 1 FROM dropped WHERE path = ? AND NOT is_unreadable"
        return bool(self._db.execute(query, [path]).fetchone())

    def is_unreadable(self, path: bytes) -> bool:
        """Whether this path is of a dropped file that counts as unreadable."""
        query = "SELECT 1 FROM dropped WHERE path = ? AND is_unreadable"
        return bool(self._db.execute(query, [path]).fetchone())

    def dropped(self, unreadable: bool) -> Iterator[bytes]:
        """The paths of the dropped files that are unreadable, or else of those that have vanished."""
        rows = self._db.execute("SELECT path FROM dropped WHERE is_unreadable = ?", [unreadable])
        return (path for [path] in rows)

    def keep(self, directory: bytes, record: Record) -> bool:
        """Put an entry of the served version in the new one, unless its path is taken. Says if it did."""
        name, mode, size, time, oid = record
        columns = "directory, name, mode, size, time, oid, old_oid, old_size"
        query = f"INSERT OR IGNORE INTO entries ({columns}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?4)"
        return bool(self._db.execute(query, (directory, name, mode, size, time, oid)).rowcount)

    def is_directory(self, path: bytes) -> bool:
        """Whether the version has a directory at this path, as it has at the root."""
        query = f"SELECT 1 FROM entries WHERE {_AT_PATH} AND mode = ?"
        return not path or bool(self._db.execute(query, (*_split(path), DIRECTORY)).fetchone())

    def served_manifest_bytes(self, path: bytes) -> int | None:
        """The size of a directory's manifest in the served version, or None if that has no such directory."""
        query = f"SELECT old_size FROM entries WHERE {_AT_PATH} AND mode = ?"
        row = self._db.execute(query, (*_split(path), DIRECTORY)).fetchone()
        return row[0] if row else None

    def served_directories(self, depth: int) -> Iterator[tuple[bytes, int]]:
        """The directories at this depth that the served version has too, with the sizes of their manifests.

        The root's children have depth 1. The records of the level above must have been noted.
        """
        query = (
            "SELECT directory, name, old_size FROM entries WHERE (directory, name) > (?, ?) AND mode = ? "
            "AND old_oid NOT NULL ORDER BY directory, name LIMIT ?"
        )
        after = (b"", b"")
        while rows := self._db.execute(query, (*after, DIRECTORY, _PAGE_ROWS)).fetchall():
            for directory, name, manifest_bytes in rows:
                path = join(directory, name)
                if path.count(b"/") + 1 == depth:
                    yield path, manifest_bytes
            after = rows[-1][:2]

    def directories(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Each directory but the root, children before parents, with the oid of its served manifest."""
        query = (
            "SELECT directory, name, old_oid FROM entries WHERE mode = ? ORDER BY directory DESC, name DESC"
        )
        rows = self._db.execute(query, [DIRECTORY])
        return ((join(directory, name), old_oid) for directory, name, old_oid in rows)

    def children(self, directory: bytes, count_max: int) -> list[Child]:
        """The first entries of a directory, in order of name."""
        columns = "name, mode, size, time, oid, tree, target"
        query = f"SELECT {columns} FROM entries WHERE directory = ? ORDER BY name LIMIT ?"
        rows = self._db.execute(query, (directory, count_max))
        return [Child(Record(*fields), tree, target) for *fields, tree, target in rows]

    def note_built(self, path: bytes, manifest_oid: bytes, manifest_bytes: int, tree: bytes) -> None:
        """Note a directory's new manifest and tree, which its parent's will name."""
        query = f"UPDATE entries SET oid = ?, size = ?, tree = ? WHERE {_AT_PATH}"
        self._db.execute(query, (manifest_oid, manifest_bytes, tree, *_split(path)))


def join(directory: bytes, name: bytes) -> bytes:
    """The path of an entry in a directory."""
    return b"%s/%s" % (directory, name) if directory else name


def _split(path: bytes) -> tuple[bytes, bytes]:
    directory, _, name = path.rpartition(b"/")
    return directory, name
