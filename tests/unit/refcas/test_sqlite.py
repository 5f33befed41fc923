"""What is particular to the SQLite log store."""

import sqlite3
from contextlib import closing

import pytest

from ravenna.errors import FailedPrecondition
from ravenna.refcas.logstore import Head, Swap
from ravenna.refcas.sqlite import SqliteLog
from tests.support.memory import InlineThreads


async def test_sqlite_syncs_and_keeps_everything_across_a_reopening(tmp_path):
    first, second = (SqliteLog(tmp_path / "log", InlineThreads()) for _ in range(2))
    await first.open()
    assert first._db.execute("PRAGMA synchronous").fetchone() == (2,)
    await first.append("a", 0, 5, b"record", [Swap("key", None, b"value")])
    await first.close()
    await second.open()
    assert (await second.head("a"), await second.read("a", 0, 9)) == (Head(5), [b"record"])
    assert await second.get("key") == b"value"
    with pytest.raises(FailedPrecondition, match="locked"):
        await first.open()
    await second.close()


async def test_sqlite_refuses_a_newer_schema(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(FailedPrecondition, match="format 99"):
        await SqliteLog(tmp_path / "log", InlineThreads()).open()
