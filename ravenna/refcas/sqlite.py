"""The log store of one machine, on SQLite."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from ravenna.errors import FailedPrecondition, OutcomeUnknown, Unavailable
from ravenna.limits import MIB
from ravenna.refcas.logstore import Appended, Head, Swap
from ravenna.runtime import Threads

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE heads (
    log TEXT PRIMARY KEY, version INTEGER NOT NULL, trimmed INTEGER NOT NULL, mark BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE records (log TEXT NOT NULL, version INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (log, version));
CREATE TABLE catalog (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {_SCHEMA_VERSION};
COMMIT;
"""
_HEADS_CACHED_MAX = 65536
# After these the commit's last frame is not in the file, so no recovery can find it.
_NOT_WRITTEN = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_READONLY)


class SqliteLog:
    """`thread` must run one job at a time: that serialises writes and SQLite's own checkpoints.

    The file is locked for as long as it is open. So no one else can move a head, and a version
    check is answered from memory, without waiting behind a sync.
    """

    record_bytes_max = 1 * MIB

    def __init__(self, path: Path, thread: Threads) -> None:
        self._path = path
        self._thread = thread
        self._heads: dict[str, Head] = {}
        self._announced: dict[str, int] = {}  # Unlike the heads, this changes only on the event loop.
        self._db: sqlite3.Connection

    async def open(self) -> None:
        try:
            await self._thread.run(self._open)
        except sqlite3.Error as error:
            raise FailedPrecondition(f"cannot open the log {self._path}: {error}") from error

    async def close(self) -> None:
        await self._thread.run(self._db.close)

    def announced_version(self, log: str) -> int | None:
        """The newest version of a log that any caller has been told of, if that is known with no wait.

        No later write has been acknowledged or read, so a state at this version is current.
        """
        return self._announced.get(log)

    async def head(self, log: str) -> Head:
        head = self._heads.get(log) or await self._run(self._head, log)
        self._announce(log, head.version)
        return head

    async def append(
        self, log: str, expected: int, version: int, record: bytes, swaps: Sequence[Swap] = ()
    ) -> Appended:
        assert version > expected
        appended = await self._run(self._append, log, expected, version, record, swaps)
        if appended is Appended.DONE:
            self._announce(log, version)
        return appended

    async def read(self, log: str, after: int, bytes_max: int) -> list[bytes]:
        def read() -> list[bytes]:
            records, left = [], bytes_max
            query = "SELECT data FROM records WHERE log = ? AND version > ? ORDER BY version"
            with closing(self._db.execute(query, (log, after))) as rows:
                for (data,) in rows:
                    records.append(data)
                    if (left := left - len(data)) <= 0:
                        break
            return records

        return await self._run(read)

    async def trim(self, log: str, seen: Head, through: int, mark: bytes) -> bool:
        def trim() -> bool:
            head = self._head(log)
            if head[1:] != seen[1:] or not head.trimmed <= through <= head.version:
                return False
            with self._writing(log, Head(head.version, through, mark)):
                self._db.execute("DELETE FROM records WHERE log = ? AND version <= ?", (log, through))
            return True

        return await self._run(trim)

    async def untrimmed(self, after: str, limit: int) -> list[str]:
        query = "SELECT DISTINCT log FROM records WHERE log > ? ORDER BY log LIMIT ?"
        return await self._run(lambda: [log for (log,) in self._db.execute(query, (after, limit))])

    async def get(self, key: str) -> bytes | None:
        return await self._run(self._get, key)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT key, value FROM catalog WHERE key IN ({','.join('?' * len(keys))})"
        found = await self._run(lambda: dict(self._db.execute(query, keys)))
        return [found.get(key) for key in keys]

    async def swap(self, swaps: Sequence[Swap]) -> bool:
        def swap() -> bool:
            if holds := self._holds(swaps):
                with self._transaction():
                    self._make(swaps)
            return holds

        return await self._run(swap)

    async def scan(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        query = "SELECT key, value FROM catalog WHERE key >= ? AND key < ? AND key != ? ORDER BY key LIMIT ?"
        bounds = (max(prefix, after), prefix + "\U0010ffff", after, limit)
        return await self._run(lambda: self._db.execute(query, bounds).fetchall())

    def _announce(self, log: str, version: int) -> None:
        if version > self._announced.get(log, 0):
            if len(self._announced) >= _HEADS_CACHED_MAX:
                self._announced.clear()
            self._announced[log] = version

    async def _run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        try:
            return await self._thread.run(job, *args)
        except sqlite3.Error as error:
            raise Unavailable(f"the server cannot use its log: {error}") from error

    def _open(self) -> None:
        db = self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        try:
            for pragma in (
                "locking_mode = EXCLUSIVE",
                "journal_mode = WAL",
                "synchronous = FULL",
                "fullfsync = ON",
                f"journal_size_limit = {16 * MIB}",
            ):
                db.execute(f"PRAGMA {pragma}")
            (schema,) = db.execute("PRAGMA user_version").fetchone()
            if schema == 0:
                db.executescript(_SCHEMA)
            elif schema != _SCHEMA_VERSION:
                raise FailedPrecondition(f"the log {self._path} has storage format {schema}; upgrade Ravenna")
        except BaseException:
            db.close()
            raise

    def _head(self, log: str) -> Head:
        if log in self._heads:
            return self._heads[log]
        row = self._db.execute("SELECT version, trimmed, mark FROM heads WHERE log = ?", (log,)).fetchone()
        return self._remember(log, Head(*row) if row else Head())

    def _remember(self, log: str, head: Head) -> Head:
        if len(self._heads) >= _HEADS_CACHED_MAX:
            self._heads.clear()
        self._heads[log] = head
        return head

    def _append(self, log: str, expected: int, version: int, data: bytes, swaps: Sequence[Swap]) -> Appended:
        head = self._head(log)
        if head.version != expected:
            return Appended.HEAD_MOVED
        if not self._holds(swaps):
            return Appended.SWAP_REFUSED
        with self._writing(log, head._replace(version=version)):
            self._db.execute("INSERT INTO records VALUES (?, ?, ?)", (log, version, data))
            self._make(swaps)
        return Appended.DONE

    def _get(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM catalog WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def _holds(self, swaps: Sequence[Swap]) -> bool:
        return all(self._get(swap.key) == swap.expected for swap in swaps)

    def _make(self, swaps: Sequence[Swap]) -> None:
        for key, _, new in swaps:
            if new is None:
                self._db.execute("DELETE FROM catalog WHERE key = ?", (key,))
            else:
                self._db.execute("REPLACE INTO catalog VALUES (?, ?)", (key, new))

    @contextmanager
    def _writing(self, log: str, head: Head) -> Iterator[None]:
        """A transaction that also moves a head."""
        try:
            with self._transaction():
                self._db.execute("REPLACE INTO heads VALUES (?, ?, ?, ?)", (log, *head))
                yield
        except BaseException:
            self._heads.pop(log, None)
            raise
        self._remember(log, head)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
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
