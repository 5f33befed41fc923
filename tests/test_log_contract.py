"""What every log store must do. A new store adds a parameter to the fixture."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.refcas.logstore import Appended, Head, Swap
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import ThreadPool
from tests.support.memory import InlineThreads, MemoryLog


@pytest.fixture
async def sqlite_store(tmp_path):
    with closing(ThreadPool(1, "test")) as thread:
        store = SqliteLog(tmp_path / "log.sqlite", thread)
        await store.open()
        yield store
        await store.close()


@pytest.fixture
def memory_store():
    return MemoryLog()


@pytest.fixture(params=["sqlite", "memory"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


async def test_one_of_many_racing_appends_wins(store):
    assert await store.head("a") == Head()
    results = await asyncio.gather(*(store.append("a", 0, n + 1, b"%d" % n) for n in range(8)))
    winner = results.index(Appended.DONE)
    assert results.count(Appended.HEAD_MOVED) == 7
    assert (await store.head("a")).version == winner + 1
    assert await store.read("a", 0, 100) == [b"%d" % winner]
    assert await store.head("b") == Head()


async def test_reads_are_in_order_bounded_and_never_stuck(store):
    for old, new in (0, 1), (1, 9), (9, 10), (10, 100):
        await store.append("a", old, new, b"%04d" % new)
    assert await store.read("a", 0, 1000) == [b"0001", b"0009", b"0010", b"0100"]
    assert await store.read("a", 5, 5) == [b"0009", b"0010"]
    assert await store.read("a", 9, 1) == [b"0010"]
    assert await store.read("a", 100, 1000) == []


async def test_a_record_of_the_largest_size_fits(store):
    record = bytes(store.record_bytes_max)
    assert await store.append("a", 0, 1, record) is Appended.DONE
    assert await store.read("a", 0, 1) == [record]


async def test_a_trim_keeps_the_head_and_never_goes_back(store):
    for log in "cab":
        await store.append(log, 0, 2, b"first")
        await store.append(log, 2, 3, b"second")
    assert await store.trim("a", Head(), 2, b"mark")
    assert await store.trim("b", Head(), 3, b"first")
    assert await store.trim("b", Head(3, 3, b"first"), 3, b"newer")
    assert not await store.trim("b", Head(3, 3, b"first"), 3, b"stale")
    assert not await store.trim("b", Head(3, 3, b"newer"), 2, b"older")
    assert not await store.trim("c", Head(), 4, b"past the head")
    assert await store.read("a", 0, 100) == [b"second"]
    assert [await store.head(log) for log in "abc"] == [Head(3, 2, b"mark"), Head(3, 3, b"newer"), Head(3)]
    assert [await store.untrimmed(*page) for page in (("", 9), ("", 1), ("a", 9))] == [
        ["a", "c"],
        ["a"],
        ["c"],
    ]
    assert await store.append("b", 0, 1, b"from the start") is Appended.HEAD_MOVED
    assert await store.append("b", 3, 4, b"next") is Appended.DONE
    assert await store.head("b") == Head(4, 3, b"newer")


async def test_an_append_and_its_swaps_happen_together_or_not_at_all(store):
    assert await store.append("a", 0, 1, b"r", [Swap("name", None, b"a")]) is Appended.DONE
    swaps = [Swap("other", None, b"b"), Swap("name", None, b"b")]
    assert await store.append("b", 0, 1, b"r", swaps) is Appended.SWAP_REFUSED
    assert await store.append("a", 0, 1, b"r", swaps) is Appended.HEAD_MOVED
    assert (await store.head("b"), await store.get("other"), await store.get("name")) == (Head(), None, b"a")


async def test_the_catalog_swaps_and_scans(store):
    assert await store.swap([Swap(key, None, key.encode()) for key in ("n/b", "n/a", "n/c", "o/a", "n")])
    assert not await store.swap([Swap("n/a", b"n/a", None), Swap("n/b", b"wrong", None)])
    assert await store.swap([Swap("n/c", b"n/c", None), Swap("n/b", b"n/b", b"")])
    assert await store.scan("n/", "", 10) == [("n/a", b"n/a"), ("n/b", b"")]
    assert await store.scan("n/", "", 1) == [("n/a", b"n/a")]
    assert await store.scan("n/", "n/a", 10) == [("n/b", b"")]
    assert await store.scan("n/a", "", 10) == [("n/a", b"n/a")]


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


async def test_a_full_sqlite_refuses_for_certain_and_recovers(tmp_path):
    store = SqliteLog(tmp_path / "log", InlineThreads())
    await store.open()
    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(Unavailable, match="full"):
        await store.append("a", 0, 1, bytes(500_000))
    assert await store.head("a") == Head()
    assert await store.append("a", 0, 1, b"small") is Appended.DONE
    await store.close()


async def test_sqlite_refuses_a_newer_schema(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(FailedPrecondition, match="format 99"):
        await SqliteLog(tmp_path / "log", InlineThreads()).open()
