"""Thin pushes are stored as they came, by the rules for ranks."""

import asyncio
import random

import pytest

from ravenna.compaction.commands import collect_now
from ravenna.git.hashes import BLOB, COMMIT, SHA1
from ravenna.git.packindex import PackIndex
from ravenna.packs.check.bases import BaseCache
from ravenna.packs.ranks import RANK_MAX, RANK_OF, TYPE_OF, UNTRUSTED, RankedObject, kinds_byte
from ravenna.packs.store.stored import pack_key
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from tests.support import packs
from tests.support.checkers import PLACES, with_each_checker
from tests.support.packs import ref_delta, snapshot
from tests.support.site import NAME, Site

MAIN, OTHER = b"refs/heads/main", b"refs/heads/other"
TEXT = random.Random(1).randbytes(2000).hex().encode()
BASE = snapshot(TEXT)


@pytest.fixture(params=PLACES)
async def site(request, tmp_path, checker):
    site = Site(tmp_path, checker, **PLACES[request.param])
    await installation.pair(site.log, site.blobs, site.runtime)
    assert await site.push([(MAIN, None, BASE[0])], *BASE) == {MAIN: "ok"}
    yield site
    assert await site.fsck() == []
    await site.runtime.tasks.wait()


def edit(old, line, *parents):
    """A snapshot with one more line, and its pack's entries as git would send them."""
    new = snapshot(old[2].data + line, *parents)
    return new, [new[0], new[1], ref_delta(old[2], packs.delta(old[2].data, new[2].data))]


async def newest_pack(site):
    """Its description, and the rank of each of its objects."""
    pack = list((await site.state()).packs.values())[-1]
    blob = site.blobs.blobs[pack_key(site.id, pack.name)]
    oids = PackIndex(blob[pack.pack_bytes :], SHA1).oids()
    return pack, dict(zip(oids, blob[-pack.objects :].translate(RANK_OF), strict=True))


def test_a_kinds_byte_holds_every_kind_and_rank_and_is_the_plain_kind_for_rank_0():
    for kind in range(1, 5):
        assert kinds_byte(kind, 0) == kind
        for rank in range(RANK_MAX + 1):
            assert (TYPE_OF[kinds_byte(kind, rank)], RANK_OF[kinds_byte(kind, rank)]) == (kind, rank)


@with_each_checker
async def test_a_delta_is_stored_as_it_came_with_no_base_beside_it(site):
    new, entries = edit(BASE, b"one more line", BASE[0])
    assert await site.push([(MAIN, BASE[0], new[0])], *entries) == {MAIN: "ok"}
    pack, ranks = await newest_pack(site)
    assert ranks == {new[0].oid: 0, new[1].oid: 0, new[2].oid: 1}
    assert pack.thin and pack.pack_bytes == len(packs.pack(*entries))


@with_each_checker
async def test_a_delta_on_a_delta_of_the_same_push_ranks_above_it(site):
    first, entries = edit(BASE, b"first", BASE[0])
    second = snapshot(first[2].data + b"second", first[0])
    by_offset = packs.ofs_delta(len(entries[2]), packs.delta(first[2].data, second[2].data))
    assert await site.push([(MAIN, BASE[0], second[0])], *entries, by_offset, *second[:2]) == {MAIN: "ok"}
    _, ranks = await newest_pack(site)
    assert (ranks[first[2].oid], ranks[second[2].oid]) == (1, 2)


async def test_a_delta_that_would_pass_the_highest_rank_is_stored_whole(site):
    old, seen = BASE, []
    for number in range(RANK_MAX + 2):
        new, entries = edit(old, b"%d" % number, old[0])
        # Now and then a replica with empty caches takes it, which must read the base and its rank.
        replica = site.new_replica() if number % 31 == 1 else None
        assert await site.push([(MAIN, old[0], new[0])], *entries, replica=replica) == {MAIN: "ok"}
        seen.append((await newest_pack(site))[1][new[2].oid])
        old = new
    assert seen == [*range(1, RANK_MAX + 1), 0, 1]


@with_each_checker
@pytest.mark.parametrize("when", ["before the check", "after the check"])
async def test_a_delta_on_a_base_that_only_condemned_packs_hold_is_stored_whole(site, when):
    garbage = snapshot(TEXT[::-1])
    await site.push([(OTHER, None, garbage[0])], *garbage)
    await site.push([(OTHER, garbage[0], None)])
    new, entries = edit(garbage, b"more")

    async def condemn():
        """Runs a collection up to its last step."""
        refcas, reached, resumed = site.new_refcas(), asyncio.Event(), asyncio.Event()
        commit = refcas.commit

        async def pausing(repository_id, request):
            if request.transactions[0].HasField("retire"):
                reached.set()
                await resumed.wait()
            return await commit(repository_id, request)

        refcas.commit = pausing
        collection = collect_now(await site.target(refcas=refcas), 0, True, ignore_progress)
        collections.append((asyncio.create_task(collection), resumed))
        await reached.wait()

    collections = []
    if when == "before the check":
        await condemn()
    else:
        site.blobs.once("before upload", condemn)
    assert await site.push([(OTHER, None, new[0])], *entries) == {OTHER: "ok"}
    assert (await site.state()).header.collection.phase == pb.Collection.CONDEMNED
    assert (await newest_pack(site))[1] == {made.oid: 0 for made in new}
    [(collection, resumed)] = collections
    resumed.set()
    await collection
    assert garbage[2].oid not in await site.objects()


async def test_a_large_thin_push_is_stored_with_its_bases(tmp_path):
    site = Site(tmp_path, split_bytes_min=500, **PLACES["file"])
    await site.push([(MAIN, None, BASE[0])], *BASE)
    new, entries = edit(BASE, b"more", BASE[0])
    assert await site.push([(MAIN, BASE[0], new[0])], *entries) == {MAIN: "ok"}
    pack, ranks = await newest_pack(site)
    assert not pack.thin and ranks == {made.oid: 0 for made in (*new, BASE[2])}


async def test_an_agent_s_next_push_needs_no_read_and_no_thread(tmp_path, monkeypatch):
    site = Site(tmp_path, recent_packs_bytes_max=0)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    old, entries = edit(BASE, b"first", BASE[0])
    await site.push([(MAIN, BASE[0], old[0])], *entries)
    await site.runtime.tasks.wait()
    site.blobs.calls.clear()
    monkeypatch.setattr(site.runtime.threads, "run", None)
    for number in range(5):
        new, entries = edit(old, b"%d" % number, old[0])
        assert await site.push([(MAIN, old[0], new[0])], *entries) == {MAIN: "ok"}
        old = new
    assert site.blobs.calls == {"upload": 5}


async def test_a_base_is_not_taken_from_another_repository(tmp_path):
    site = Site(tmp_path)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    own = snapshot(b"its own")
    await site.push([(MAIN, None, own[0])], *own, name=f"{NAME}-2")
    new, entries = edit(BASE, b"more", own[0])
    assert (
        "missing delta base" in (await site.push([(MAIN, own[0], new[0])], *entries, name=f"{NAME}-2"))[MAIN]
    )


def test_the_cache_of_bases_is_bounded_and_keeps_what_is_likely_to_be_needed():
    cache, content = BaseCache(100_000), bytes(4750)
    bases, others = cache.new_bases(), cache.new_bases()
    shared = RankedObject(BLOB, content, 0)
    for is_kept in False, True:  # After one read, it may be only one agent's.
        bases.add_read(b"shared", shared)
        bases.add_written({}, 0, [b"shared"])
        assert bool(bases[b"shared"]) == is_kept
    bases.add_read(b"condemned", RankedObject(BLOB, content, UNTRUSTED))
    bases.add_written({b"v1": RankedObject(BLOB, content, 1)}, len(content), [b"shared"])
    bases.add_written({b"v2": RankedObject(BLOB, content, 2)}, len(content), [b"v1"])
    assert [name for name in (b"shared", b"condemned", b"v1", b"v2") if bases[name]] == [b"shared", b"v2"]
    assert others[b"shared"] is None
    for number in range(100):
        others.add_written({b"%d" % number: RankedObject(BLOB, content, 0)}, len(content), [])
        assert bases[b"shared"] is shared
    assert bases[b"v2"] is None and others[b"99"]
    assert not any(others[b"%d" % number] for number in range(78))
    others.add_written({b"huge": RankedObject(BLOB, bytes(100_000), 0)}, 100_000, [])
    assert others[b"huge"] is None


def test_old_commits_leave_the_cache_of_bases_and_push_out_no_file():
    bases = BaseCache(8_000_000).new_bases()
    file = RankedObject(BLOB, bytes(1000), 0)
    bases.add_written({b"file": file}, 1000, [])
    for number in range(50_000):  # They weigh three times what the cache holds.
        oid = b"%d" % number
        bases.add_written({oid: RankedObject(COMMIT, bytes(250), 0)}, 250, [])
        bases.note_commits([oid])
    assert bases[b"file"] is file
    assert bases[b"49999"] and not bases[b"40000"]
