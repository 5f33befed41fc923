"""What is particular to the SQLite log store."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from ravenna.errors import FailedPrecondition
from ravenna.refcas import sqlite_checksum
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


@pytest.mark.parametrize("has_checksum", [True, False])
async def test_no_file_keeps_a_trimmed_record_once_the_wal_is_emptied(tmp_path, has_checksum):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    if not has_checksum:  # as after an upgrade on a full disk
        log._db.executescript("DELETE FROM heads; PRAGMA user_version = 1")
    for version in range(1, 51):
        await log.append("a", version - 1, version, b"secret" * 1000)
        if version == 25:  # The first half is then in the main file.
            await log.empty_wal()
    assert await log.trim("a", Head(50), 50, b"")
    await log.empty_wal()
    assert [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes()] == []
    await log.close()


async def write_at_random(log, rng):
    """Make one append, trim or swap. Values keep their size, so that pages from two moments fit together."""
    name = f"log {rng.randrange(200)}"
    head = await log.head(name)
    keys = [f"key {rng.randrange(200)}" for _ in range(rng.randrange(3))]
    swaps = [Swap(key, await log.get(key), rng.choice([None, rng.randbytes(200)])) for key in keys]
    action = rng.choice(["append", "trim", "swap"])
    if action == "append":
        await log.append(name, head.version, head.version + rng.randrange(1, 3), b"record", swaps)
    elif action == "trim":
        await log.trim(name, head, rng.randint(head.trimmed, head.version), rng.choice([b"", b"mark"]))
    else:
        await log.swap(swaps)


def rows_of(log):
    return [sorted(log._db.execute(f"SELECT * FROM {table}")) for table in ("heads", "records", "catalog")]


async def test_a_copy_passes_its_check_only_if_its_rows_are_all_from_one_moment(tmp_path):
    rng = random.Random(1)
    path = tmp_path / "log"
    log = SqliteLog(path, InlineThreads())
    await log.open()
    log._db.execute("PRAGMA synchronous = OFF")
    for _ in range(500):
        await write_at_random(log, rng)

    moments, mains, wals = [rows_of(log)], [], []
    for _ in range(12):
        await log.empty_wal()
        mains.append(path.read_bytes())
        for _ in range(3):
            await write_at_random(log, rng)
            moments.append(rows_of(log))
        wals.append((tmp_path / "log-wal").read_bytes())
    assert await log.find_damage() == ""
    await log.close()

    verdicts = set()
    for number, main in enumerate(mains):
        for wal in wals[max(number - 2, 0) : number + 3]:
            (tmp_path / "copy").write_bytes(main)
            (tmp_path / "copy-wal").write_bytes(wal)
            copy = SqliteLog(tmp_path / "copy", InlineThreads())
            try:
                await copy.open()
            except FailedPrecondition:
                assert wal is not wals[number]
                continue
            verdict = await copy.find_damage()
            assert verdict or rows_of(copy) in moments
            assert not (verdict and wal is wals[number])
            verdicts.add(verdict)
            await copy.close()
    assert "its rows do not add up to its checksum" in verdicts


async def test_an_emptied_wal_does_not_fit_an_older_main_file(tmp_path):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    await log.empty_wal()
    shutil.copy(tmp_path / "log", tmp_path / "copy")
    await log.swap([Swap("key", None, b"value")])
    await log.empty_wal()
    shutil.copy(tmp_path / "log-wal", tmp_path / "copy-wal")
    await log.close()
    copy = SqliteLog(tmp_path / "copy", InlineThreads())
    await copy.open()
    assert "checksum" in await copy.find_damage()
    await copy.close()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE records SET log = 'b'",
        "UPDATE records SET version = 2",
        "UPDATE heads SET trimmed = 1 WHERE log = 'a'",
        "DELETE FROM heads WHERE log != 'a'",
        "UPDATE catalog SET value = 7",
        "UPDATE catalog SET key = CAST(x'ff' AS TEXT)",
    ],
)
async def test_a_row_that_no_write_has_made_is_found(tmp_path, damage):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    await log.append("a", 0, 1, b"record", [Swap("key", None, b"value")])
    log._db.execute(damage)
    assert "checksum" in await log.find_damage()
    await log.close()


@pytest.mark.parametrize("is_disk_full", [False, True])
async def test_a_log_of_version_1_is_given_a_checksum_once_there_is_room(tmp_path, monkeypatch, is_disk_full):
    log = SqliteLog(tmp_path / "log", InlineThreads())
    await log.open()
    await log.append("a", 0, 1, b"record", [Swap("key", None, b"value")])
    log._db.executescript("DELETE FROM heads WHERE log != 'a'; PRAGMA user_version = 1")
    await log.close()

    def fail(db):
        db.execute("PRAGMA max_page_count = 1")
        db.execute("INSERT INTO catalog VALUES ('large', zeroblob(100000))")

    if is_disk_full:
        with monkeypatch.context() as patch:
            patch.setattr(sqlite_checksum, "start", fail)
            await log.open()
        await log.swap([Swap("key", b"value", b"other")])
        assert await log.find_damage() == ""
        await log.close()

    await log.open()
    assert (await log.find_damage(), await log.read("a", 0, 99)) == ("", [b"record"])
    log._db.execute("DELETE FROM catalog")
    assert "checksum" in await log.find_damage()
    await log.close()
