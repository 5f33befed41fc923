"""What is particular to the SQLite log store."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from ravenna.errors import FailedPrecondition
from ravenna.refcas.logstore import Head, Swap
from ravenna.refcas.sqlite import SqliteLog
from ravenna.units import KIB, MIB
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


@pytest.mark.parametrize(("through", "first_read"), [(2, 1), (4, 5), (10, 11)])
async def test_a_long_read_lets_a_trim_in_between_its_pages_and_leaves_no_gap(tmp_path, through, first_read):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    for version in range(1, 11):  # Two records fill a page.
        await log.append("a", version - 1, version, bytes([version]) * 256 * KIB)
    assert [record[0] for record in await log.read("a", 1, MIB + 1)] == [2, 3, 4, 5, 6]

    records, _ = await asyncio.gather(log.read("a", 0, 8 * MIB), log.trim("a", Head(10), through, b""))
    assert [record[0] for record in records] == list(range(first_read, 11))
    await log.close()


async def test_no_file_keeps_a_trimmed_record_once_the_wal_is_emptied(tmp_path):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    for version in range(1, 51):
        await log.append("a", version - 1, version, b"secret" * 1000)
        if version == 25:  # The first half is then in the main file.
            await log.empty_wal()
    assert await log.trim("a", Head(50), 50, b"")
    await log.empty_wal()
    assert [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes()] == []
    await log.close()
