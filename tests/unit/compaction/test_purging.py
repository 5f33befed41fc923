"""Purges in process, with pushes, other compactors and crashes at fixed points."""

import asyncio

import pytest

from ravenna.compaction import collect
from ravenna.compaction.purge_command import purge_now
from ravenna.compaction.retention import find_roots
from ravenna.errors import Aborted, DeadlineExceeded, InvalidArgument, NotFound
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from tests.support import packs
from tests.support.garbage import BASE, DAY, MAIN, OLD, OLDER, B, gc, let_a_compactor_run, oids, start
from tests.support.races import pause_at_commit
from tests.support.site import NAME

SECRET = OLDER[2]


@pytest.fixture
async def site(tmp_path):
    made = await start(tmp_path)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


async def purge(site, text=SECRET.hex, refcas=None, dry_run=False):
    return await purge_now(await site.target(refcas=refcas), text, dry_run, "admin", ignore_progress)


async def bans(site):
    return [(ban.oid, ban.is_purging) for ban in (await site.state()).header.bans]


def is_stored(site, obj):
    return any(obj.oid in site.blobs.blobs[key] for key in site.stored_packs())


@pytest.mark.parametrize("purged", OLDER, ids=["commit", "tree", "blob"])
async def test_a_tip_that_was_fast_forwarded_to_a_dropped_one_stays_for_its_time(site, purged):
    result, problems = await purge(site, purged.hex)
    assert (result.erased, problems) == (True, [])
    assert [tip.oid for tip in result.dropped_tips] == [OLDER[0].hex]
    assert not is_stored(site, purged) and await bans(site) == [(purged.oid, False)]
    assert await site.objects() == oids(BASE, OLD)

    await gc(site, retain=None)
    await let_a_compactor_run(site, 6 * DAY)
    assert await site.objects() == oids(BASE, OLD)
    for seconds in 2 * DAY, 100, 700:
        await let_a_compactor_run(site, seconds)
    assert await site.objects() == oids(BASE)


@pytest.mark.parametrize("listed_max", [10, 0])
async def test_fsck_tells_a_lost_tip_from_a_dropped_one(tmp_path, monkeypatch, listed_max):
    monkeypatch.setattr(collect, "_LISTED_DROPPED_TIPS_MAX", listed_max)
    site = await start(tmp_path)
    other = packs.snapshot(b"other", BASE[0])
    await site.push([(B, None, other[0])], *other)
    await site.push([(B, other[0], None)])
    await purge(site)
    assert await site.fsck() == []

    async def find_roots_but_one(*arguments, **options):
        roots = await find_roots(*arguments, **options)
        return roots._replace(doubtful_tips=roots.doubtful_tips - {other[0].oid})

    monkeypatch.setattr(collect, "find_roots", find_roots_but_one)
    await gc(site, retain=None)
    assert [other[0].hex in problem for problem in await site.fsck()] == ([True] if listed_max else [])
    await site.runtime.tasks.wait()


async def test_the_empty_file_is_never_banned(site):
    empty = packs.snapshot(b"", BASE[0])
    await site.push([(B, None, empty[0])], *empty)
    await site.push([(B, empty[0], None)])
    with pytest.raises(InvalidArgument, match="empty file"):
        await purge(site, empty[2].hex)
    assert await bans(site) == []


async def test_a_plan_a_refusal_and_an_unknown_object_change_nothing(site):
    version = (await site.state()).version
    plan, problems = await purge(site, dry_run=True)
    assert (plan.erased, plan.dropped_tip_count, problems) == (False, 1, [])
    refused, [problem] = await purge(site, BASE[2].hex)
    assert (refused.erased, refused.refs) == (False, [MAIN.decode()]) and "force-push" in problem
    with pytest.raises(NotFound, match="nothing was done"):
        await purge(site, "1" * 40)
    assert (await site.state()).version == version


async def test_a_push_just_before_the_ban_refuses_the_purge_and_lifts_the_ban(site):
    refcas, reached, released = pause_at_commit(site.refcas, "ban", "before")
    purging = asyncio.create_task(purge(site, refcas=refcas))
    await reached.wait()
    assert await site.push([(B, None, OLDER[0])]) == {B: "ok"}
    released.set()
    result, _ = await purging
    assert (result.erased, result.refs, await bans(site)) == (False, [B.decode()], [])
    assert await site.objects() == oids(BASE, OLD, OLDER)


@pytest.mark.parametrize("step", ["ban", "seal", "condemn", "retire"])
async def test_no_push_meanwhile_keeps_the_object(site, step):
    edited = packs.snapshot(SECRET.data + b" and more", BASE[0])
    delta = packs.ref_delta(SECRET, packs.delta(SECRET.data, edited[2].data))
    refcas, reached, released = pause_at_commit(site.refcas, step, "after")
    purging = asyncio.create_task(purge(site, refcas=refcas))
    await reached.wait()
    assert await site.push([(B, None, OLDER[0])]) != {B: "ok"}
    assert await site.push([(B, None, OLDER[0])], *OLDER) != {B: "ok"}
    is_accepted = await site.push([(B, None, edited[0])], *edited[:2], delta) == {B: "ok"}
    released.set()
    result, _ = await purging
    assert result.erased and not is_stored(site, SECRET)
    assert await site.objects() == oids(BASE, OLD, edited if is_accepted else ())


async def test_a_live_object_that_is_a_delta_on_it_stays(site):
    edited = packs.snapshot(SECRET.data + b" and more", BASE[0])
    delta = packs.ref_delta(SECRET, packs.delta(SECRET.data, edited[2].data))
    assert await site.push([(B, None, edited[0])], *edited[:2], delta) == {B: "ok"}
    result, _ = await purge(site)
    assert result.erased and not is_stored(site, SECRET)
    assert await site.objects() == oids(BASE, OLD, edited)


@pytest.mark.parametrize("finisher", ["command", "compactor"])
@pytest.mark.parametrize("step", ["ban", "seal", "condemn", "retire", "raise_epoch", "swept"])
async def test_a_purge_that_dies_is_finished(site, step, finisher):
    text = f"{OLDER[0].hex}:file"
    refcas, reached, _ = pause_at_commit(site.refcas, step, "after")
    purging = asyncio.create_task(purge(site, text, refcas))
    await reached.wait()
    purging.cancel()
    await asyncio.wait([purging])
    assert await bans(site) == [(SECRET.oid, True)]

    if finisher == "command":
        result, _ = await purge(site, text)
        assert (result.erased, result.oid) == (True, SECRET.hex)
    else:
        await let_a_compactor_run(site, 10)
    assert not is_stored(site, SECRET) and await bans(site) == [(SECRET.oid, False)]
    assert await site.objects() == oids(BASE, OLD)


async def test_a_ban_that_is_lifted_halfway_fails_the_purge_and_loses_nothing(site):
    refcas, reached, released = pause_at_commit(site.refcas, "condemn", "after")
    purging = asyncio.create_task(purge(site, refcas=refcas))
    await reached.wait()
    await site.change(lift_ban=pb.Ban(oid=SECRET.oid))
    assert await site.push([(B, None, OLDER[0])]) == {B: "ok"}
    released.set()
    result, problems = await purging
    assert problems and not result.erased
    assert await site.objects() == oids(BASE, OLD, OLDER)


async def test_a_collection_whose_roots_are_from_before_a_purge_is_refused(site):
    refcas, reached, released = pause_at_commit(site.refcas, "seal", "before")
    collecting = asyncio.create_task(collect.collect(await site.target(refcas=refcas)))
    await reached.wait()
    await purge(site)
    released.set()
    with pytest.raises(Aborted):
        await collecting
    assert await site.objects() == oids(BASE, OLD)


async def test_a_replica_keeps_nothing_in_memory_and_tells_of_a_request_that_has_an_old_view(tmp_path):
    site = await start(tmp_path, scrub_wait_seconds=0)
    replica = site.replica
    repository = await replica.registry.find(NAME)
    names = list(repository.state.packs)
    assert all(replica.cache.in_memory(site.id, name) for name in names)
    bases = repository.known_objects.bases
    assert bases[SECRET.oid]

    async with repository.views.open() as view:
        await purge(site)
        version = (await site.state()).header.bans[0].erased_version
        with pytest.raises(DeadlineExceeded, match="still running"):
            await replica.scrubber.scrub(site.id, version)
    await replica.scrubber.scrub(site.id, version)
    assert not bases[SECRET.oid]
    assert not view.exists() and not replica.cache.names_of(site.id)
    assert not any(replica.cache.in_memory(site.id, name) for name in names)
    await site.runtime.tasks.wait()
