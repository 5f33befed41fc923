"""Bans in process: what Ref-CAS keeps, each way into the write pipeline, and the races with a ban."""

import asyncio

import pytest

from ravenna.compaction import collect
from ravenna.errors import Aborted, NotFound
from ravenna.git.lfs import Pointer
from ravenna.packs.copies import find_copies
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.store.stored import pack_key
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.contents_pb2 import ResolveRequest
from ravenna.refcas import bans, installation
from tests.support import packs
from tests.support.packs import blob, commit, ref_delta, snapshot, tag, tree
from tests.support.races import pause_at_commit
from tests.support.site import CALLER, NAME, Site

MAIN, LEAK, KEPT, NEW = (b"refs/heads/" + name for name in (b"main", b"leak", b"kept", b"new"))
BASE = snapshot(b"the start")
LEAKED = snapshot(b"the password is swordfish", BASE[0])
LEAKED_COMMIT, LEAKED_TREE, SECRET = LEAKED
LATER = snapshot(b"the password has gone from here", LEAKED_COMMIT)
INNOCENT = snapshot(b"deleted, and innocent", BASE[0])
BANNED = f"object {SECRET.hex} has been purged"
CHECKERS = {
    "compiled": {},
    "python": {"checker": "python"},
    "helper": {"inline_pack_bytes_max": 0, "memory_pack_bytes_max": 0},
}


async def add_history(site):
    """Push a main, and two branches that are then deleted. One of those has the secret in its history."""
    await installation.pair(site.log, site.blobs, site.runtime)
    commands = [(MAIN, None, BASE[0]), (LEAK, None, LATER[0]), (KEPT, None, INNOCENT[0])]
    assert set((await site.push(commands, *BASE, *LEAKED, *LATER, *INNOCENT)).values()) == {"ok"}
    assert set((await site.push([(LEAK, LATER[0], None), (KEPT, INNOCENT[0], None)])).values()) == {"ok"}


async def ban(site, oid=SECRET.oid, lfs=False):
    assert not (await site.change(ban=pb.Ban(oid=oid, lfs=lfs))).refusal


async def push_new(site, tip, *entries, ref=NEW):
    return (await site.push([(ref, None, tip)], *entries))[ref]


async def fork(site, new_name="test/fork"):
    request = api.ForkRepositoryRequest(name=NAME, new_name=new_name)
    return [step async for step in site.api.fork_repository(CALLER, request)][-1].repository


async def upload(site, content, repository_id=None):
    async def chunks():
        yield content

    pointer = Pointer.to(content)
    await LfsObjects(repository_id or site.id, site.blobs, site.runtime).put(pointer, chunks())
    return pointer


def delta_of(base, result):
    return ref_delta(base, packs.delta(base.data, result.data))


def ways_in():
    """Yield pushes that each need the secret in another way: a word for that, the tip, and the entries."""
    again = snapshot(SECRET.data, BASE[0])
    yield "whole", again[0], again
    yield "unreferenced", BASE[0], [SECRET]
    yield "a delta's result", BASE[0], [delta_of(BASE[2], SECRET)]
    edited = snapshot(SECRET.data + b"!", BASE[0])
    yield "a delta's base", edited[0], [*edited[:2], delta_of(SECRET, edited[2])]
    renamed = tree((b"100644", b"other", SECRET))
    yield "a tree's entry", commit(renamed), [commit(renamed), renamed]
    wider = tree((b"100644", b"file", SECRET), (b"100644", b"more", BASE[2]))
    yield "a link that a base has too", commit(wider), [commit(wider), delta_of(LEAKED_TREE, wider)]
    cleaned = tree((b"100644", b"file", LATER[2]), (b"100644", b"more", BASE[2]))
    yield "a base that links to it", commit(cleaned), [commit(cleaned), delta_of(LEAKED_TREE, cleaned)]
    outer = tree((b"40000", b"directory", LEAKED_TREE))
    yield "a stored tree", commit(outer), [commit(outer), outer]
    yield "a stored ancestor", commit(BASE[1], LATER[0]), [commit(BASE[1], LATER[0])]
    yield "a stored tip", LATER[0], []
    yield "a tag of it", tag(SECRET), [tag(SECRET)]
    yield "a ref to it", SECRET, []


@pytest.mark.parametrize("checker", CHECKERS)
async def test_no_push_brings_it_back_or_keeps_it_alive(tmp_path, checker):
    site = Site(tmp_path, **CHECKERS[checker])
    await site.replica.cache.open()
    await add_history(site)
    await ban(site)
    version = (await site.state()).version
    for way, tip, entries in ways_in():
        assert BANNED in await push_new(site, tip, *entries, ref=b"refs/tags/new"), way
    assert (await site.state()).version == version

    # Other deleted work, and new work, are as welcome as ever.
    assert await push_new(site, INNOCENT[0], ref=KEPT) == "ok"
    work = snapshot(BASE[2].data + b", continued", BASE[0])
    assert await push_new(site, work[0], *work[:2], delta_of(BASE[2], work[2])) == "ok"

    await collect.collect(await site.target(), retain_seconds=0)
    assert SECRET.oid not in await site.objects()
    for way, tip, entries in ways_in():
        verdict = await push_new(site, tip, *entries, ref=b"refs/tags/new")
        assert BANNED in verdict or "missing" in verdict, way
    assert BANNED in await push_new(site, LATER[0], *LEAKED, *LATER, ref=LEAK)

    await site.api.lift_ban(CALLER, api.LiftBanRequest(name=NAME, oid=SECRET.hex))
    assert await push_new(site, LATER[0], *LEAKED, *LATER, ref=LEAK) == "ok"
    await site.runtime.tasks.wait()


async def test_a_write_that_was_checked_before_the_ban_is_checked_again(site):
    await add_history(site)
    with site.refcas.pause_once("before commit") as pause:
        pushing = asyncio.create_task(push_new(site, LATER[0]))
        await pause.reached()
        await ban(site)
    assert BANNED in await pushing
    assert await site.refs() == {MAIN: BASE[0].oid}


async def test_a_ref_that_still_reaches_it_vouches_for_no_write_and_stays_readable(site):
    await add_history(site)
    assert await push_new(site, LATER[0], ref=LEAK) == "ok"
    await ban(site)
    assert BANNED in await push_new(site, LATER[0])
    assert await push_new(site, INNOCENT[0]) == "ok"
    request = ResolveRequest(name=NAME, revision=LEAKED_COMMIT.hex)
    await site.replica.contents_api.resolve(CALLER, request)
    with pytest.raises(Aborted, match=SECRET.hex):
        await fork(site)

    assert await site.push([(LEAK, LATER[0], None)]) == {LEAK: "ok"}
    with pytest.raises(NotFound, match=BANNED):
        await site.replica.contents_api.resolve(CALLER, request)


async def test_it_is_not_copied_out_of_a_condemned_pack(site):
    await add_history(site)
    await ban(site)
    refcas, condemned, released = pause_at_commit(site.new_refcas(), "condemn", "after")
    collecting = asyncio.create_task(collect.collect(await site.target(refcas=refcas), retain_seconds=0))
    await condemned.wait()
    assert BANNED in await push_new(site, LATER[0])
    assert await push_new(site, INNOCENT[0]) == "ok"
    released.set()
    await collecting
    assert SECRET.oid not in await site.objects()
    assert not await site.fsck()


@pytest.mark.parametrize("checker", ["compiled", "helper"])
async def test_no_pointer_to_a_banned_lfs_object_gets_in(tmp_path, checker):
    site = Site(tmp_path, **CHECKERS[checker])
    await site.replica.cache.open()
    await add_history(site)
    pointer = await upload(site, b"a large secret")
    old = snapshot(pointer.encode(), BASE[0])
    assert await push_new(site, old[0], *old) == "ok"
    await site.push([(NEW, old[0], None)])
    await ban(site, bytes.fromhex(pointer.oid), lfs=True)

    respelled = snapshot(b"\n" + pointer.encode(), BASE[0])
    moved = tree((b"100644", b"other", old[2]))
    for tip, entries in (old[0], []), (respelled[0], respelled), (commit(moved), [commit(moved), moved]):
        assert f"LFS object {pointer.oid} has been purged" in await push_new(site, tip, *entries)
    other = snapshot((await upload(site, b"harmless")).encode(), BASE[0])
    assert await push_new(site, other[0], *other) == "ok"
    await site.runtime.tasks.wait()


async def test_the_list_is_bounded_and_outlives_settings_and_checkpoints(site, monkeypatch):
    monkeypatch.setattr(bans, "BANS_MAX", 2)
    await add_history(site)
    await ban(site)
    await ban(site, bytes(32), lfs=True)
    first_bans = list((await site.state()).header.bans)
    await ban(site)
    assert "limit of 2" in (await site.change(ban=pb.Ban(oid=bytes(20)))).reason
    assert "not banned" in (await site.change(lift_ban=pb.Ban(oid=bytes(32)))).reason

    await site.api.set_retention(CALLER, api.SetRetentionRequest(name=NAME, retain_seconds=5))
    await site.new_refcas().archive_log(site.id, checkpoint=True)
    assert list((await site.new_refcas().load(site.id)).header.bans) == first_bans


async def test_a_fork_inherits_bans_and_takes_no_banned_lfs_object(site):
    await add_history(site)
    unnamed = await upload(site, b"no file names this")
    await ban(site)
    await ban(site, bytes.fromhex(unnamed.oid), lfs=True)
    made = await fork(site)
    assert [(each.oid, each.lfs) for each in made.bans] == [(SECRET.hex, False), (unnamed.oid, True)]
    assert await LfsObjects(made.id, site.blobs, site.runtime).size(unnamed.oid) is None
    assert BANNED in (await site.push([(NEW, None, LEAKED_COMMIT)], *LEAKED, name=made.name))[NEW]


async def test_a_fork_that_would_take_it_past_a_purge_is_not_made(site):
    await add_history(site)
    assert await push_new(site, LATER[0]) == "ok"
    with site.blobs.pause_once("before upload") as pause:
        forking = asyncio.create_task(fork(site))
        await pause.reached()
        await site.push([(NEW, LATER[0], None)])
        await ban(site)
    with pytest.raises(Aborted, match=SECRET.hex):
        await forking
    assert not await site.refcas.resolve("test/fork")
    assert all(site.id in key for key in site.blobs.blobs if key.startswith("repos/"))


async def test_every_other_repository_that_holds_it_is_named(site):
    async def copies(oid=SECRET.oid, lfs=False):
        source = (await site.state()).header
        return await find_copies(oid, lfs, source, site.refcas, site.blobs, site.runtime)

    await add_history(site)
    await fork(site, "test/too-early")
    assert await push_new(site, LATER[0]) == "ok"
    forks = [await fork(site, name) for name in ("a/deleted", "other/fork", "test/rewound")]
    await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name="a/deleted"))
    await site.push([(NEW, LATER[0], None)], name="test/rewound")
    await site.push([(MAIN, None, LEAKED_COMMIT)], *BASE, *LEAKED, name="z/by-a-clone")

    found = await copies()
    assert found.describe() == [
        f"a/deleted (deleted, id {forks[0].id}) holds it too",
        *(f"{name} holds it too" for name in ("other/fork", "test/rewound", "z/by-a-clone")),
    ]
    assert found.searched == 5
    assert not (await copies(blob(b"nowhere").oid)).describe()
    pointer = await upload(site, b"a large secret", forks[1].id)
    assert (await copies(bytes.fromhex(pointer.oid), lfs=True)).describe() == ["other/fork holds it too"]

    for pack in (await site.state("other/fork")).packs:
        await site.blobs.delete(pack_key(forks[1].id, pack))
    assert "other/fork could not be searched, and may hold it" in (await copies()).describe()


async def test_a_search_that_runs_out_of_time_says_so(tmp_path):
    site = Site(tmp_path, copies_search_seconds=0.01)
    await add_history(site)
    source = (await site.state()).header
    with site.refcas.pause_once("before list_names"):
        found = await find_copies(SECRET.oid, False, source, site.refcas, site.blobs, site.runtime)
    assert "more may hold it" in found.describe()[-1]
    await site.runtime.tasks.wait()
