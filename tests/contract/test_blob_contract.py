"""What every blob store must do. A new store adds a parameter to the fixture."""

import asyncio
import os
import threading
import time
from contextlib import asynccontextmanager, closing

import pytest

from ravenna.blob import BlobMissing, FolderStore, check_conditional_writes, folder, open_store
from ravenna.errors import InvalidArgument, Unavailable
from ravenna.runtime import Runtime, ThreadPool
from tests.support.clouds import use_env
from tests.support.memory import InlineThreads, MemoryBlobs


@pytest.fixture
async def folder_store(tmp_path):
    with closing(ThreadPool(8, "test")) as threads:
        store = FolderStore(tmp_path / "blobs", threads)
        await store.open()
        yield store


@pytest.fixture
def memory_store():
    return MemoryBlobs(lambda: int(time.time() * 1000))


@asynccontextmanager
async def cloud_store(cloud, monkeypatch):
    use_env(monkeypatch, cloud.env)
    with closing(ThreadPool(8, "test")) as threads:
        async with open_store(cloud.new_url(), Runtime(threads)) as store:
            yield store


@pytest.fixture
async def azure_store(azurite, monkeypatch):
    async with cloud_store(azurite, monkeypatch) as store:
        yield store


@pytest.fixture
async def s3_store(minio, monkeypatch):
    async with cloud_store(minio, monkeypatch) as store:
        yield store


@pytest.fixture(params=["folder", "memory", "azure", "s3"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


async def test_one_of_many_racing_creates_wins(store):
    bodies = [b"%d" % n * 1000 for n in range(8)]
    created = await asyncio.gather(*(store.create("a/b/c", body) for body in bodies))
    assert created.count(True) == 1
    assert await store.get("a/b/c") == bodies[created.index(True)]


async def test_one_of_many_racing_replaces_wins(store):
    await store.create("lease", b"free")
    tag = (await store.get_tagged("lease")).tag
    replaced = await asyncio.gather(*(store.replace("lease", b"%d" % n, tag) for n in range(8)))
    assert replaced.count(True) == 1
    assert (await store.get_tagged("lease")).data == b"%d" % replaced.index(True)
    assert not await store.replace("lease", b"late", tag)


async def test_replace_does_not_bring_back_a_deleted_blob(store):
    await store.create("lease", b"held")
    tag = (await store.get_tagged("lease")).tag
    await store.delete("lease")
    await store.delete("lease")
    assert not await store.replace("lease", b"again", tag)
    assert await store.get_tagged("lease") is None


async def test_a_key_that_was_deleted_for_reuse_is_free(store):
    await store.create("a/b", b"old")
    await store.delete_for_reuse("a/b")
    await store.delete_for_reuse("a/b")
    assert await store.create("a/b", b"new")


async def test_a_missing_blob_is_named(store, tmp_path):
    await store.create("a/b", b"")
    assert await store.get("a/b") == b""
    for key in "a", "a/c", "a/b/c":
        with pytest.raises(BlobMissing, match=key):
            await store.get(key)
        with pytest.raises(BlobMissing):
            await store.download(key, tmp_path / "target", 0, 1)


async def test_an_upload_joins_its_parts_and_is_read_by_range(store, tmp_path):
    middle = os.urandom(5 * 2**20)
    (tmp_path / "part").write_bytes(middle)
    await store.upload("big", [b"head", tmp_path / "part", b"tail"])
    assert await store.get("big") == b"head" + middle + b"tail"
    assert await store.get("big", 2, 4) == b"ad" + middle[:2]
    assert await store.get("big", len(middle) + 4, 100) == b"tail"
    await store.download("big", tmp_path / "copy", 4, len(middle))
    assert (tmp_path / "copy").read_bytes() == middle


@pytest.mark.parametrize("size", [0, 100, 5 * 2**20, 10 * 2**20, 11 * 2**20])
async def test_a_stream_is_stored_only_if_it_ends_well(store, size):
    data = os.urandom(size)

    async def chunks(failure=None):
        for at in range(0, size, 3 * 2**20):
            yield data[at : at + 3 * 2**20]
        if failure:
            raise failure

    with pytest.raises(InvalidArgument, match="at the very end"):
        await store.upload_stream("a/b", chunks(InvalidArgument("at the very end")), size)
    assert await store.size("a/b") is None
    for _ in range(2):
        await store.upload_stream("a/b", chunks(), size)
    assert (await store.size("a/b"), await store.size("a"), await store.get("a/b")) == (size, None, data)


async def test_a_stream_that_fails_leaves_no_trace_in_a_rivals(store):
    size, reached, released = 16 * 2**20, asyncio.Event(), asyncio.Event()

    async def good():
        yield b"g" * size
        reached.set()
        await released.wait()

    async def bad():
        yield b"b" * size
        raise InvalidArgument("bad")

    writing = asyncio.create_task(store.upload_stream("a", good(), size))
    await reached.wait()
    with pytest.raises(InvalidArgument):
        await store.upload_stream("a", bad(), size)
    released.set()
    await writing
    assert set(await store.get("a")) == {ord("g")}


async def test_a_listing_is_of_whole_segments_and_in_order(store):
    keys = ["p/a-b", "p/a.x", "p/a/1", "p/a/2/deep", "p/ab", "q/a"]
    for key in reversed(keys):
        await store.create(key, key.encode())
    assert [(b.key, b.size_bytes) async for b in store.list("p")] == [(key, len(key)) for key in keys[:5]]
    assert [b.key async for b in store.list("p/a")] == keys[2:4]
    assert [b async for b in store.list("nothing")] == []


@pytest.mark.parametrize("data", [b"", b"0123456789"])
async def test_a_range_is_cut_short_at_the_end(store, tmp_path, data):
    await store.upload("blob", [data])
    for start, length in (0, 0), (3, 0), (0, 10), (0, 11), (9, 5), (10, 0), (10, 1), (11, 1), (99, 0):
        assert await store.get("blob", start, length) == data[start : start + length]
        assert await store.get("blob", start) == data[start:]
        (tmp_path / "copy").write_bytes(b"what was there before")
        await store.download("blob", tmp_path / "copy", start, length)
        assert (tmp_path / "copy").read_bytes() == data[start : start + length]
    with pytest.raises(BlobMissing):
        await store.get("other", 0, 0)


async def test_a_create_loses_even_to_the_same_content(store):
    assert await store.create("a", b"same")
    assert not await store.create("a", b"same")
    await store.delete("a")
    assert await store.create("a", b"same")


async def test_an_empty_blob_has_a_tag(store):
    await store.create("a", b"")
    data, tag = await store.get_tagged("a")
    assert data == b""
    assert await store.replace("a", b"full", tag)


async def test_a_large_create_is_conditional_too(store):
    data = os.urandom(11 * 2**20)
    assert await store.create("a", data)
    assert not await store.create("a", data[::-1])
    assert await store.get("a") == data


async def test_a_listing_tells_when_a_blob_was_written_and_omits_the_deleted(store):
    for key in "p/a", "p/b":
        await store.upload(key, [b"data"])
    await store.delete("p/a")
    [blob] = [blob async for blob in store.list("p")]
    assert blob.key == "p/b"
    assert blob.modified_ms == pytest.approx(time.time() * 1000, abs=600_000)
    assert [blob async for blob in store.list("p/b")] == []


async def test_the_check_at_start_passes_and_leaves_nothing(store):
    await check_conditional_writes(store, Runtime(InlineThreads()))
    assert [blob async for blob in store.list("probes")] == []


async def test_the_folder_store_syncs_the_file_before_its_name_and_then_every_folder(
    folder_store, tmp_path, monkeypatch
):
    target, synced = tmp_path / "blobs/a/b/c", []
    monkeypatch.setattr(folder, "sync_file", lambda fd: synced.append((os.fstat(fd).st_ino, target.exists())))
    await folder_store.create("a/b/c", b"data")
    assert synced[0] == (target.stat().st_ino, False)
    assert synced[-1] == (target.parent.stat().st_ino, True)
    assert {inode for inode, _ in synced} == {p.stat().st_ino for p in [target, *target.parents[:3]]}


async def test_a_failed_write_leaves_nothing_in_the_folder(folder_store, tmp_path):
    with pytest.raises(Unavailable, match="No such file"):
        await folder_store.upload("a", [b"start", tmp_path / "gone"])
    assert not [path for path in (tmp_path / "blobs").rglob("*") if path.is_file()]


async def test_a_writer_that_stalls_in_a_replace_holds_up_no_rival_and_then_loses(folder_store, monkeypatch):
    await folder_store.create("lease", b"free")
    tag = (await folder_store.get_tagged("lease")).tag
    reached, released, rename = threading.Event(), threading.Event(), os.replace

    def stall_once(source, target):
        if not reached.is_set():
            reached.set()
            released.wait(60)
        rename(source, target)

    monkeypatch.setattr(os, "replace", stall_once)
    stalled = asyncio.create_task(folder_store.replace("lease", b"stalled", tag))
    await asyncio.to_thread(reached.wait, 60)
    won = await folder_store.replace("lease", b"rival", tag)
    released.set()
    assert won and not await stalled
    assert await folder_store.get("lease") == b"rival"
