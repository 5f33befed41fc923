"""Garbage is erased within a bound after its retention, never before it, and with few rewrites."""

import random

import pytest

from ravenna.compaction import commands
from ravenna.compaction.repository import MaintainedRepository
from ravenna.packs.store.stored import pack_key
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import census, installation
from ravenna.refcas.state import pack_name
from tests.support.garbage import DAY, MAIN, A, B, fast_tools, gc, let_days_pass, oids, run_rounds
from tests.support.packs import snapshot
from tests.support.site import Site

LARGE = snapshot(random.Random(1).randbytes(50_000))
SECRET = snapshot(b"secret", LARGE[0])
HOUR = 1 / 24


@pytest.fixture
async def site(tmp_path):
    """A repository that counts as large, in which a secret is far under a tenth of the bytes."""
    made = Site(tmp_path, work_wait_seconds=0, erase_sooner_bytes_max=10_000)
    await installation.pair(made.log, made.blobs, made.runtime)
    await made.push([(MAIN, None, LARGE[0])], *LARGE)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


async def discard(site, objects=SECRET):
    await site.push([(A, None, objects[0])], *objects)
    await site.push([(A, objects[0], None)])


async def is_erased(site):
    listed = {pack_key(site.id, name) for name in (await site.state()).packs}
    return await site.objects() == oids(LARGE) and set(site.stored_packs()) == listed


async def rewrites(site):
    return (await site.state()).header.epoch


@pytest.mark.parametrize("age_days", [0, 3, 7.5, 30])
async def test_a_little_garbage_goes_within_a_day_of_its_retention_with_no_further_write(site, age_days):
    await let_days_pass(site, age_days)
    await discard(site)
    await let_days_pass(site, 7 - HOUR)
    assert await site.objects() == oids(LARGE, SECRET)
    await let_days_pass(site, 1 + 2 * HOUR)
    assert await is_erased(site)
    await let_days_pass(site, 30)
    assert await rewrites(site) == 1
    assert not [key for key in site.log.catalog if key.startswith("visits/")]


@pytest.mark.parametrize("how", ["stowaway", "refused", "raced"])
async def test_objects_that_no_ref_ever_reached_go_too(site, how):
    await let_days_pass(site, 20)
    if how == "stowaway":
        await site.push([(B, None, LARGE[0])], *SECRET)
    elif how == "refused":
        verdicts = await site.push([(B, None, LARGE[0]), (A, LARGE[0], SECRET[0])], *SECRET)
        assert verdicts[A] != "ok"
    else:
        site.refcas.once(
            "before commit", lambda: site.change(updates=[pb.RefUpdate(name=A, new=LARGE[0].oid)])
        )
        verdicts = await site.push([(B, None, LARGE[0]), (A, None, SECRET[0])], *SECRET)
        assert verdicts[A] != "ok"
    assert await site.objects() == oids(LARGE, SECRET)
    await let_days_pass(site, 8 + HOUR)
    assert await is_erased(site)


async def test_a_large_landing_that_conflicted_goes_too(tmp_path):
    site = Site(tmp_path, work_wait_seconds=0, inline_pack_bytes_max=1000, memory_pack_bytes_max=1000)
    await installation.pair(site.log, site.blobs, site.runtime)
    theirs = snapshot(b"theirs", LARGE[0])
    ours = snapshot(random.Random(2).randbytes(2000), LARGE[0])
    await site.push([(MAIN, None, theirs[0])], *LARGE, *theirs)
    await let_days_pass(site, 20)
    [verdict] = (await site.push([(b"refs/land/main", None, ours[0])], *ours)).values()
    assert ("conflict" in verdict, await site.objects()) == (True, oids(LARGE, theirs, ours))
    await let_days_pass(site, 8 + HOUR)
    assert await site.objects() == oids(LARGE, theirs)


async def test_a_repository_with_no_garbage_is_never_rewritten(site):
    tip = LARGE
    for day in range(10):
        old, tip = tip, snapshot(b"%d" % day, tip[0])
        await site.push([(MAIN, old[0], tip[0]), (A, None, tip[0])], *tip)
        await site.push([(A, tip[0], None)])
        await let_days_pass(site, 2)
    await let_days_pass(site, 20)
    assert await rewrites(site) == 0


@pytest.mark.parametrize("retain_days", [0, 2])
async def test_a_steady_trickle_of_garbage_costs_one_rewrite_a_day(site, retain_days):
    await site.change(configure=pb.Settings(retain_seconds=retain_days * DAY))
    discarded = {}
    for number in range(6 * 6):
        objects = snapshot(b"%d" % number, LARGE[0])
        await discard(site, objects)
        discarded[objects[0].oid] = site.now
        await let_days_pass(site, 4 * HOUR)
        stored = await site.objects()
        for oid, time in discarded.items():
            age_days = (site.now - time) / DAY
            assert age_days < retain_days + 1 + HOUR if oid in stored else age_days >= retain_days
    assert await rewrites(site) <= 6 - retain_days


async def test_a_small_repository_waits_no_longer_than_its_retention(tmp_path):
    site = Site(tmp_path, work_wait_seconds=0)
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, LARGE[0])], *LARGE)
    await site.change(configure=pb.Settings(retain_seconds=60))
    await discard(site)
    await let_days_pass(site, 300 / DAY)
    assert await is_erased(site)


async def test_garbage_that_the_release_chose_to_leave_is_found_by_the_census(site):
    await discard(site)
    site.now += 30 * DAY
    version = (await site.state()).version
    now_ms = site.runtime.now_ms()
    await site.change(
        seal=pb.Seal(id="old", horizon_version=version, horizon_ms=now_ms, marked_version=version)
    )
    await site.change(abort=pb.CollectionStep(id="old", not_worthwhile=True))
    await site.refcas.archive()
    await site.refcas.schedule(site.id, None, (await site.refcas.find_work()).due)
    await let_days_pass(site, 1)
    assert not await is_erased(site)
    await census.advance(site.log, site.runtime)
    await let_days_pass(site, HOUR)
    assert await is_erased(site)


async def test_the_census_finds_an_upload_whose_writer_died(site):
    await let_days_pass(site, 30)
    await site.blobs.create(pack_key(site.id, pack_name(0, "abc")), b"secret")
    await census.advance(site.log, site.runtime)
    await let_days_pass(site, 2 * HOUR)
    assert await is_erased(site)


async def test_the_census_takes_a_page_at_a_time_and_then_rests_for_a_day(tmp_path):
    site = Site(tmp_path, work_wait_seconds=0, census_page_size=2)
    for number in range(3):
        await site.push([(MAIN, None, LARGE[0])], *LARGE, name=f"test/r{number}")
    counts = []
    for seconds in 0, 15, 15, DAY - 100, 100:
        site.now += seconds
        await census.advance(site.log, site.runtime)
        due = [visit for visit in (await site.refcas.find_work()).due if not visit.time_ms]
        await site.refcas.schedule("", None, due)
        counts.append(len(due))
    assert counts == [2, 1, 0, 0, 2]


async def test_history_that_outlives_its_tips_goes_after_its_own_retention(site):
    await discard(site)
    await gc(site)

    def is_recorded():
        return any(SECRET[0].oid in data for data in site.blobs.blobs.values())

    await let_days_pass(site, 7 - HOUR)
    assert (await is_erased(site), (await site.state()).history_version, is_recorded()) == (True, 0, True)
    await let_days_pass(site, 3 * HOUR)
    assert not is_recorded()


# ---- Clocks that run fast


@pytest.mark.parametrize("whose", ["worker", "node"])
async def test_a_fast_clock_ends_no_retention_and_expires_no_branch(site, whose):
    await site.change(configure=pb.Settings(rules=[pb.RefRule(pattern=B, expire_seconds=DAY)]))
    await site.push([(B, None, LARGE[0])])
    await discard(site)
    tools = await fast_tools(site, whose)
    await run_rounds(site, tools)
    await commands.collect_now(MaintainedRepository(site.id, tools), None, True, ignore_progress)
    state = await site.state()
    assert (state.header.horizon_version, state.history_version) == (0, 0)
    assert await site.objects() == oids(LARGE, SECRET)
    assert B in await site.refs()


@pytest.mark.parametrize("whose", ["worker", "node"])
async def test_a_fast_clock_destroys_no_deleted_repository(site, whose):
    await site.change(delete=pb.Delete())
    await run_rounds(site, await fast_tools(site, whose))
    assert not (await site.refcas.load(site.id)).header.destroyed
    assert len(site.stored_packs()) == 1


async def test_a_fast_worker_alone_still_erases_on_time(site):
    await discard(site)
    tools = await fast_tools(site, "worker")
    await let_days_pass(site, 7 - HOUR, tools)
    assert not await is_erased(site)
    await let_days_pass(site, 1 + 2 * HOUR, tools)
    assert await is_erased(site)
