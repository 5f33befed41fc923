"""What every log store must do. A new store adds a parameter to the fixture."""

import asyncio
from contextlib import closing
from itertools import pairwise

import pytest

from ravenna.errors import Unavailable
from ravenna.refcas.etcd import EtcdLog
from ravenna.refcas.etcd_client import EtcdClient
from ravenna.refcas.logstore import KEYS_MAX, AppendResult, Head, Swap
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import Runtime, ThreadPool
from tests.support.etcd import EtcdCluster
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


@pytest.fixture
async def etcd_store(tmp_path):
    with EtcdCluster(tmp_path) as cluster:
        client = EtcdClient(cluster.access, Runtime(InlineThreads()))
        yield EtcdLog(client)
        await client.close()


@pytest.fixture(params=["sqlite", "memory", "etcd"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


async def test_one_of_many_racing_appends_wins(store):
    assert await store.head("a") == Head()
    results = await asyncio.gather(*(store.append("a", 0, n + 1, b"%d" % n) for n in range(8)))
    winner = results.index(AppendResult.DONE)
    assert results.count(AppendResult.HEAD_MOVED) == 7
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
    assert await store.append("a", 0, 1, record) is AppendResult.DONE
    assert await store.read("a", 0, 1) == [record]


async def test_the_versions_of_several_logs_are_read_together(store):
    await store.append("a", 0, 2, b"first")
    await store.append("b", 0, 5, b"first")
    assert await store.trim("b", Head(), 5, b"mark")
    assert await store.versions(["b", "never written", "a"]) == [5, 0, 2]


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
    assert await store.append("b", 0, 1, b"from the start") is AppendResult.HEAD_MOVED
    assert await store.append("b", 3, 4, b"next") is AppendResult.DONE
    assert await store.head("b") == Head(4, 3, b"newer")


async def test_an_append_and_its_swaps_happen_together_or_not_at_all(store):
    assert await store.append("a", 0, 1, b"r", [Swap("name", None, b"a")]) is AppendResult.DONE
    swaps = [Swap("other", None, b"b"), Swap("name", None, b"b")]
    assert await store.append("b", 0, 1, b"r", swaps) is AppendResult.SWAP_REFUSED
    assert await store.append("a", 0, 1, b"r", swaps) is AppendResult.HEAD_MOVED
    assert (await store.head("b"), await store.get("other"), await store.get("name")) == (Head(), None, b"a")


async def test_the_catalog_swaps_and_scans(store):
    assert await store.swap([Swap(key, None, key.encode()) for key in ("n/b", "n/a", "n/c", "o/a", "n")])
    assert not await store.swap([Swap("n/a", b"n/a", None), Swap("n/b", b"wrong", None)])
    assert await store.swap([Swap("n/c", b"n/c", None), Swap("n/b", b"n/b", b"")])
    assert await store.scan("n/", "", 10) == [("n/a", b"n/a"), ("n/b", b"")]
    assert await store.scan("n/", "", 1) == [("n/a", b"n/a")]
    assert await store.scan("n/", "n/a", 10) == [("n/b", b"")]
    assert await store.scan("n/a", "", 10) == [("n/a", b"n/a")]


async def test_many_keys_are_read_in_the_order_asked(store):
    assert await store.swap([Swap("a", None, b"1"), Swap("b", None, b"")])
    assert await store.get_many(["b", "none", "a", "b"]) == [b"", None, b"1", b""]
    assert await store.get_many([]) == []
    keys = [f"k{n}" for n in range(KEYS_MAX)]
    assert await store.swap([Swap(key, None, key.encode()) for key in keys])
    assert await store.get_many(keys) == [key.encode() for key in keys]


async def test_a_long_log_is_read_whole_and_its_head_may_leap(store):
    versions = [0, *range(10**9, 10**9 + 100), 2**62]
    for old, new in pairwise(versions):
        assert await store.append("a", old, new, b"%20d" % new) is AppendResult.DONE
    records = [b"%20d" % version for version in versions[1:]]
    assert await store.read("a", 0, 10**6) == records
    assert await store.read("a", 0, 20 * 64) == records[:64]
    assert await store.read("a", 10**9, 20 * 64 + 1) == records[1:66]
    assert await store.head("a") == Head(2**62)


async def test_a_repeated_or_premature_write_is_refused(store):
    assert await store.append("a", 1, 2, b"r") is AppendResult.HEAD_MOVED
    for appended, done in (AppendResult.DONE, True), (AppendResult.HEAD_MOVED, False):
        assert await store.append("a", 0, 2, b"r") is appended
        assert await store.swap([Swap("key", None, b"value")]) is done
        assert await store.trim("a", Head(), 2, b"mark") is done


async def test_logs_and_keys_with_like_names_stay_apart(store):
    names = ["a", "a/0", "a0", "ab", "\u00e9", "\U0001f600"]
    for name in names:
        await store.append(name, 0, 1, name.encode(), [Swap(name, None, b"")])
    assert [await store.read(name, 0, 100) for name in names] == [[name.encode()] for name in names]
    assert await store.trim("a", Head(), 1, b"")
    assert await store.untrimmed("", 9) == names[1:]
    assert await store.scan("", "", 9) == [(name, b"") for name in names]
    assert await store.scan("a", "b", 9) == await store.scan("", "", 0) == []


async def test_a_log_is_untrimmed_exactly_while_it_holds_a_record(store):
    assert not await store.trim("a", Head(), 1, b"")
    assert await store.trim("a", Head(), 0, b"")
    assert await store.trim("a", Head(), 0, b"early")
    assert await store.untrimmed("", 9) == []
    await store.append("a", 0, 5, b"r")
    assert await store.trim("a", Head(0, 0, b"early"), 4, b"")
    assert (await store.untrimmed("", 9), await store.read("a", 0, 9)) == (["a"], [b"r"])
    assert await store.trim("a", Head(5, 4), 5, b"")
    assert (await store.untrimmed("", 9), await store.read("a", 0, 9)) == ([], [])
    await store.append("a", 5, 6, b"r")
    assert await store.untrimmed("", 9) == ["a"]


async def test_an_empty_value_is_not_an_absent_one(store):
    assert not await store.swap([Swap("key", b"", b"value")])
    assert await store.swap([Swap("key", None, b""), Swap("other", None, None)])
    assert not await store.swap([Swap("key", None, b"value")])
    assert (await store.get("key"), await store.get("other")) == (b"", None)
    assert await store.swap([Swap("key", b"", None)])
    assert await store.swap([])
    assert await store.get("key") is None


async def test_a_full_sqlite_refuses_for_certain_and_recovers(tmp_path):
    store = SqliteLog(tmp_path / "log", InlineThreads())
    await store.open()
    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(Unavailable, match="full"):
        await store.append("a", 0, 1, bytes(500_000))
    assert await store.head("a") == Head()
    assert await store.append("a", 0, 1, b"small") is AppendResult.DONE
    await store.close()
