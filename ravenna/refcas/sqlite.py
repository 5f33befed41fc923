"""The log store of one machine, on SQLite."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from ravenna.errors import FailedPrecondition, OutcomeUnknown, Unavailable
from ravenna.refcas import sqlite_checksum
from ravenna.refcas.logstore import AppendResult, Head, Swap
from ravenna.runtime import Threads
from ravenna.units import KIB, MIB

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SCHEMA_VERSION = 2  # It is version 1 with a checksum, which an earlier release would not keep up to date.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE heads (
    log TEXT PRIMARY KEY, version INTEGER NOT NULL, trimmed INTEGER NOT NULL, mark BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE records (log TEXT NOT NULL, version INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (log, version));
CREATE TABLE catalog (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
PRAGMA user_version = 1;
COMMIT;
"""
_HEADS_CACHED_MAX = 65536
_PAGE_BYTES = 512 * KIB
_KEPT_WAL_BYTES = 16 * MIB
# After these the commit's last frame is not in the file, so no recovery can find it.
_NOT_WRITTEN = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_READONLY)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PRIMARY_CODE = 0xFF  # of an extended result code


class SqliteLog:
    """The `LogStore` on one SQLite file. Call `open` before anything else.

    `thread` must run one job at a time. That serializes writes and SQLite's own checkpoints, and makes a
    check and the write after it atomic.

    The file is locked for as long as it is open. So no one else can move a head, and a version check is
    served from memory, without waiting behind a sync.
    """

    record_bytes_max = 1 * MIB

    def __init__(self, path: Path, thread: Threads) -> None:
        self._path = path
        self._thread = thread
        # Two caches, by log. Each is simply emptied when it is full. The heads are written by the thread
        # and read on the event loop, so a read must be one lookup that changes nothing, unlike an LRU's.
        self._heads: dict[str, Head] = {}
        self._announced: dict[str, int] = {}  # Unlike the heads, this changes only on the event loop.
        self._db: sqlite3.Connection

    async def open(self) -> None:
        """Open and lock the file, creating it if need be. Raises `FailedPrecondition` if it is in use."""
        try:
            await self._thread.run(self._open)
        except sqlite3.Error as error:
            raise FailedPrecondition(f"cannot open the log {self._path}: {error}") from error

    async def close(self) -> None:
        """Close the file, which releases its lock."""
        await self._thread.run(self._db.close)

    def announced_version(self, log: str) -> int | None:
        """Return the newest version of a log that any caller has been told of, or None if not cached.

        No later write has been acknowledged or read, so a state at this version is current.
        """
        return self._announced.get(log)

    async def head(self, log: str) -> Head:
        """Return a log's head, with no wait if it is cached."""
        head = self._heads.get(log)
        if head is None:
            head = await self._run(self._head, log)
        self._announce(log, head.version)
        return head

    async def versions(self, logs: Sequence[str]) -> list[int]:
        """Read the versions of several logs with one query."""
        placeholders = ",".join("?" for _ in logs)
        query = f"SELECT log, version FROM heads WHERE log IN ({placeholders})"
        found = await self._run(lambda: dict(self._db.execute(query, logs)))
        return [found.get(log, 0) for log in logs]

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> AppendResult:
        """Append a record and make the swaps, in one synced transaction."""
        assert version > expected
        appended = await self._run(self._append, log, expected, version, record, swaps)
        if appended is AppendResult.DONE:
            self._announce(log, version)
        return appended

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        """Read the records after a version, a page at a time, so that no append waits for all of them."""
        found: dict[int, bytes] = {}  # by last version, in order
        while True:
            bytes_left = bytes_max - sum(map(len, found.values()))
            page_bytes = min(bytes_left, _PAGE_BYTES)
            page, trimmed = await self._run(self._read_page, log, after, page_bytes)
            if found and trimmed > after:  # A trim has taken records in between, and all that came before.
                found.clear()
                after = trimmed
                continue
            found |= page
            read_bytes = sum(map(len, page.values()))
            if not page or read_bytes < page_bytes or read_bytes >= bytes_left:
                return list(found.values())
            after = max(page)

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        """Delete the archived records and store the mark, in one transaction."""

        def trim() -> bool:
            head = self._head(log)
            trimmed_since = head.trimmed != seen.trimmed or head.mark != seen.mark
            if trimmed_since or not head.trimmed <= through <= head.version:
                return False
            new_head = Head(head.version, through, mark)
            change = sqlite_checksum.head_change(log, head, new_head)
            archived = "FROM records WHERE log = ? AND version <= ?"
            for (version,) in self._db.execute(f"SELECT version {archived}", (log, through)):
                change -= sqlite_checksum.record_term(log, version)
            with self._transaction_setting_head(log, new_head):
                self._db.execute(f"DELETE {archived}", (log, through))
                sqlite_checksum.add(self._db, change)
            return True

        return await self._run(trim)

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        """List the logs that hold a record, from the index of the records."""
        query = "SELECT DISTINCT log FROM records WHERE log > ? ORDER BY log LIMIT ?"
        return await self._run(lambda: [log for (log,) in self._db.execute(query, (after, limit))])

    async def get(self, key: str) -> bytes | None:
        """Read one key of the catalog."""
        return await self._run(self._get, key)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read several keys with one query."""
        placeholders = ",".join("?" for _ in keys)
        query = f"SELECT key, value FROM catalog WHERE key IN ({placeholders})"
        found = await self._run(lambda: dict(self._db.execute(query, keys)))
        return [found.get(key) for key in keys]

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        """Make the swaps in one transaction, if each finds its expected value."""

        def swap() -> bool:
            if not self._swaps_hold(swaps):
                return False
            with self._transaction():
                self._make_swaps(swaps)
                sqlite_checksum.add(self._db, sqlite_checksum.catalog_change(swaps))
            return True

        return await self._run(swap)

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Read a range of the catalog."""
        query = "SELECT key, value FROM catalog WHERE key >= ? AND key < ? AND key != ? ORDER BY key LIMIT ?"
        end = prefix + "\U0010ffff"  # the highest code point
        bounds = (max(prefix, after), end, after, limit)
        return await self._run(lambda: self._db.execute(query, bounds).fetchall())

    async def empty_wal(self) -> None:
        """Empty the write-ahead log, where a trimmed record otherwise stays until it is overwritten.

        It keeps the page with the checksum, since with no page at all it would fit any older main file.
        """

        def empty() -> None:
            self._db.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()
            self._db.execute("PRAGMA journal_size_limit = 0")  # The next commit then cuts off the rest.
            try:
                with self._transaction():
                    has_checksum = sqlite_checksum.touch(self._db)
            finally:
                self._db.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")
            if not has_checksum:  # Then nothing has been committed.
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()

        await self._run(empty)

    async def find_damage(self) -> str:
        """Read the whole file, and return the first fault in it, or "". Other calls wait."""

        def check() -> str:
            try:
                (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & _PRIMARY_CODE not in _DAMAGED:
                    raise
                return str(error)
            if verdict != "ok":
                return " ".join(verdict.split())
            (schema,) = self._db.execute("PRAGMA user_version").fetchone()
            if schema == _SCHEMA_VERSION and not sqlite_checksum.matches(self._db):
                return "its rows do not add up to its checksum"
            return ""

        return await self._run(check)

    def _announce(self, log: str, version: int) -> None:
        if version > self._announced.get(log, 0):
            if len(self._announced) >= _HEADS_CACHED_MAX:
                self._announced.clear()
            self._announced[log] = version

    async def _run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run a job on the database's thread, and turn SQLite's errors into `Unavailable`."""
        try:
            return await self._thread.run(job, *args)
        except sqlite3.Error as error:
            raise Unavailable(f"the server cannot use its log: {error}") from error

    # All methods below run on the database's thread.

    def _open(self) -> None:
        # It does not wait for another process's lock, and begins no transaction unasked.
        db = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        self._db = db
        try:
            for pragma in (
                "locking_mode = EXCLUSIVE",
                "journal_mode = WAL",
                "synchronous = FULL",  # Sync at every commit.
                "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
                "secure_delete = ON",  # A trimmed record may hold a check's output, and that a secret.
                f"journal_size_limit = {_KEPT_WAL_BYTES}",
            ):
                db.execute(f"PRAGMA {pragma}")
            (schema,) = db.execute("PRAGMA user_version").fetchone()
            if schema > _SCHEMA_VERSION:
                raise FailedPrecondition(f"the log {self._path} has storage format {schema}; upgrade Ravenna")
            if schema == 0:
                db.executescript(_SCHEMA)
            if schema < _SCHEMA_VERSION:
                self._add_checksum()
        except BaseException:
            db.close()
            raise

    def _add_checksum(self) -> None:
        """Bring the file to the current version. If that fails, as on a full disk, a later start will."""
        with suppress(sqlite3.Error, OutcomeUnknown), self._transaction():
            sqlite_checksum.start(self._db)
            self._db.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")

    def _head(self, log: str) -> Head:
        if log in self._heads:
            return self._heads[log]
        row = self._db.execute("SELECT version, trimmed, mark FROM heads WHERE log = ?", (log,)).fetchone()
        return self._cache_head(log, Head(*row) if row else Head())

    def _cache_head(self, log: str, head: Head) -> Head:
        if len(self._heads) >= _HEADS_CACHED_MAX:
            self._heads.clear()
        self._heads[log] = head
        return head

    def _append(
        self, log: str, expected: int, version: int, data: bytes, swaps: Sequence[Swap]
    ) -> AppendResult:
        head = self._head(log)
        if head.version != expected:
            return AppendResult.HEAD_MOVED
        if not self._swaps_hold(swaps):
            return AppendResult.SWAP_REFUSED
        new_head = head._replace(version=version)
        change = sqlite_checksum.head_change(log, head, new_head) + sqlite_checksum.catalog_change(swaps)
        with self._transaction_setting_head(log, new_head):
            self._db.execute("INSERT INTO records VALUES (?, ?, ?)", (log, version, data))
            self._make_swaps(swaps)
            sqlite_checksum.add(self._db, change + sqlite_checksum.record_term(log, version))
        return AppendResult.DONE

    def _read_page(self, log: str, after: int, bytes_max: int) -> tuple[dict[int, bytes], int]:
        """Return records by their last versions, and the version through which the log is trimmed."""
        page = {}
        query = "SELECT version, data FROM records WHERE log = ? AND version > ? ORDER BY version"
        with closing(self._db.execute(query, (log, after))) as rows:
            for version, data in rows:
                page[version] = data
                bytes_max -= len(data)
                if bytes_max <= 0:
                    break
        return page, self._head(log).trimmed

    def _get(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM catalog WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def _swaps_hold(self, swaps: Sequence[Swap]) -> bool:
        return all(self._get(swap.key) == swap.expected for swap in swaps)

    def _make_swaps(self, swaps: Sequence[Swap]) -> None:
        for key, _, new in swaps:
            if new is None:
                self._db.execute("DELETE FROM catalog WHERE key = ?", (key,))
            else:
                self._db.execute("REPLACE INTO catalog VALUES (?, ?)", (key, new))

    @contextmanager
    def _transaction_setting_head(self, log: str, head: Head) -> Iterator[None]:
        """Run the block in a transaction that also sets a log's head."""
        try:
            with self._transaction():
                self._db.execute("REPLACE INTO heads VALUES (?, ?, ?, ?)", (log, *head))
                yield
        except BaseException:
            self._heads.pop(log, None)  # The commit may have happened even so.
            raise
        self._cache_head(log, head)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Run the block in a transaction. A commit that fails but may be on disk is `OutcomeUnknown`."""
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            try:
                self._db.execute("COMMIT")
            except sqlite3.Error as error:
                if error.sqlite_errorcode in _NOT_WRITTEN:
                    raise
                raise OutcomeUnknown(f"the server cannot sync its log: {error}") from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
