"""What reads cost, and what a replica with an empty cache downloads."""

import asyncio
import random
from functools import cache

import pytest

from ravenna.packs.read import locator
from ravenna.packs.read.local import INDEX
from ravenna.proto import contents_pb2 as api
from tests.support.fetches import begin, clone, fetch, request
from tests.support.garbage import BASE, MAIN, gc, start
from tests.support.memory import settled
from tests.support.packs import blob, commit, delta, ref_delta, snapshot, tree, whole
from tests.support.site import CALLER, NAME

FILES = [blob(random.Random(n).randbytes(50_000)) for n in range(400)]
ROOT = tree(*((b"100644", b"f%03d" % n, file) for n, file in enumerate(FILES)))
TIP = commit(ROOT, BASE[0])
LIST = request(command="ls-refs")
entry_of = cache(whole)  # Compressing the files takes longer than most of these tests.


@pytest.fixture
async def site(tmp_path):
    """Its replica has an empty cache and no git, and `read` has each range of a pack that is read."""
    made = await start(tmp_path)
    await made.push([(MAIN, BASE[0], TIP)], TIP, ROOT, *map(entry_of, FILES))
    made.with_git, made.read, get = made.new_replica(), [], made.blobs.inner.get

    async def noting_get(key, start=0, length=None):
        data = await get(key, start, length)
        made.read += [len(data)] * key.endswith(".pack")
        return data

    git, made.git = made.git, None
    made.replica, made.git, made.blobs.inner.get = made.new_replica(), git, noting_get
    yield made
    await made.runtime.tasks.wait()


async def share_read(site):
    await site.runtime.tasks.wait()
    return sum(site.read) / sum(len(file.data) for file in FILES)


async def poll(replica):
    await replica.git_api.advertise_fetch(CALLER, NAME, 2)
    return await begin(replica, LIST)


async def test_a_poll_is_one_version_check_and_reads_no_pack(site):
    assert TIP.hex.encode() in await poll(site.replica)
    site.refcas.calls.clear()
    site.blobs.calls.clear()
    await poll(site.replica)
    assert (site.refcas.calls, site.blobs.calls, site.read) == ({"read": 1}, {}, [])


async def test_polls_share_a_check_but_none_that_began_before_them(site):
    await poll(site.replica)
    site.refcas.calls.clear()
    other, new = site.new_replica(site.refcas.inner), snapshot(b"new", TIP)
    with site.refcas.pause_once("after read") as pause:
        early = asyncio.create_task(poll(site.replica))
        await pause.reached()
        await site.push([(MAIN, TIP, new[0])], *new, replica=other)
        late = asyncio.gather(*(poll(site.replica) for _ in range(30)))
        await settled()
    assert TIP.hex.encode() in await early
    assert all(new[0].hex.encode() in answer for answer in await late)
    assert site.refcas.calls == {"read": 2}


async def test_a_cold_replica_takes_a_thin_push_with_a_few_ranges(site):
    file = blob(FILES[7].data + b"more")
    root = tree((b"100644", b"changed", file), (b"100644", b"same", FILES[300]))
    new, thin = commit(root, TIP), ref_delta(FILES[7], delta(FILES[7].data, file.data))
    assert await site.push([(MAIN, TIP, new)], new, root, thin) == {MAIN: "ok"}
    assert 0 < await share_read(site) < 0.02


async def test_a_cold_replica_reads_one_object_by_range(site):
    assert (await fetch(site.replica, clone(FILES[123], "filter blob:none"))).objects == 1
    assert 0 < await share_read(site) < 0.02


async def test_a_pack_that_is_read_all_over_is_downloaded_once(site):
    for _ in range(2):
        for at in range(0, len(FILES), 20):
            answers = await asyncio.gather(*(fetch(site.replica, clone(f)) for f in FILES[at : at + 20]))
            assert {answer.objects for answer in answers} == {1}
    assert 1 < await share_read(site) < 1.25


async def test_clones_that_arrive_together_download_each_pack_once(site):
    bodies = [clone(TIP, *more) for more in ([], ["deepen 1"], ["deepen-since 1"])]
    answers = await asyncio.gather(*(fetch(site.with_git, body) for body in bodies))
    assert [answer.objects for answer in answers] == [405, 402, 405]
    assert 1 < await share_read(site) < 1.25


async def test_a_read_follows_a_pack_that_is_replaced_under_it(site):
    await fetch(site.replica, clone(FILES[0]))
    with site.blobs.pause_once("before get") as pause:
        reading = asyncio.create_task(fetch(site.replica, clone(FILES[200])))
        await pause.reached()
        old = site.stored_packs()
        await gc(site)
        assert not {*old} & {*site.stored_packs()}
    assert (await reading).objects == 1


async def test_a_range_that_is_damaged_in_the_blob_store_is_never_sent(site):
    key = max(site.stored_packs(), key=lambda key: len(site.blobs.blobs[key]))
    site.blobs.blobs[key] = site.blobs.blobs[key].replace(FILES[9].data[100:108], bytes(8))
    answer = await fetch(site.replica, clone(FILES[9]))
    assert "corrupt" in answer.error
    assert not answer.pack


async def test_requests_that_wait_for_one_cached_file_share_its_download_and_its_check(site, monkeypatch):
    cache = site.replica.cache
    pack = max((await site.state()).packs.values(), key=lambda pack: pack.objects)
    checked = []
    verify = cache._verify
    monkeypatch.setattr(cache, "_verify", lambda path, *rest: checked.append(path) or verify(path, *rest))

    async def read_index():
        async with cache.pinned(site.id, [pack], (INDEX,)) as [local]:
            with local.open(INDEX) as index:
                return len(index)

    assert await asyncio.gather(*(read_index() for _ in range(50))) == [pack.index_bytes] * 50
    assert len(checked) == 1
    cache.require_recheck()
    await asyncio.gather(*(read_index() for _ in range(50)))
    assert len(checked) == 2


async def test_searches_that_lack_the_same_sections_read_them_once(site, monkeypatch):
    reads = []
    read = locator._read_sections
    monkeypatch.setattr(
        locator, "_read_sections", lambda local, *rest: reads.append(local.name) or read(local, *rest)
    )
    requests = [api.ResolveRequest(name=NAME, revision=file.hex) for file in FILES[:50]]
    resolved = await asyncio.gather(*(site.replica.contents_api.resolve(CALLER, one) for one in requests))
    assert [one.kind for one in resolved] == ["blob"] * 50
    assert reads and len(reads) == len(set(reads))
