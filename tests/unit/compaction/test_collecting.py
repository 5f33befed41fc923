"""Collections, damage and the sweep in process, with races and faults at fixed points."""

import asyncio

import pytest

from ravenna.compaction import collect, commands, sweep
from ravenna.compaction.accelerators import accelerate_all
from ravenna.compaction.compactor import Compactor
from ravenna.errors import Aborted, DataLoss, OutcomeUnknown, Unavailable
from ravenna.git.hashes import SHA1
from ravenna.git.packindex import PackIndex
from ravenna.packs.store import stored
from ravenna.packs.store.stored import DamagedPack
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import pack_name
from tests.support.garbage import (
    BASE,
    DAY,
    MAIN,
    OLD,
    OLDER,
    B,
    gc,
    let_a_compactor_run,
    merge_all,
    oids,
    start,
)
from tests.support.memory import settled
from tests.support.packs import commit, snapshot
from tests.support.races import pause_at_commit
from tests.support.site import CALLER, NAME


@pytest.fixture
async def site(tmp_path):
    made = await start(tmp_path)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


# ---- Collections


async def test_tips_are_retained_for_their_time_and_then_collected_with_no_operator(site):
    await gc(site, retain=None)
    await let_a_compactor_run(site, 6 * DAY)
    assert await site.objects() == oids(BASE, OLD, OLDER)
    for seconds in 2 * DAY, 100, 700:
        await let_a_compactor_run(site, seconds)
    assert (await site.objects(), len(site.stored_packs())) == (oids(BASE), 1)
    assert not any(OLDER[0].oid in data for data in site.blobs.blobs.values())
    for _ in range(2):
        await let_a_compactor_run(site, 100 * DAY)
    assert not [key for key in site.log.catalog if key.startswith("visits/")]


async def test_a_little_garbage_is_not_worth_a_rewrite_at_once(tmp_path):
    site = await start(tmp_path, collect_garbage_share_min=0.9)
    await let_a_compactor_run(site, 40)
    await let_a_compactor_run(site, 7.5 * DAY)
    header = (await site.state()).header
    assert (header.epoch, header.horizon_version > 4, await site.objects()) == (
        0,
        True,
        oids(BASE, OLD, OLDER),
    )


async def test_the_horizon_never_moves_back(site):
    await gc(site)
    horizon = (await site.state()).header.horizon_version
    await gc(site, retain=100 * DAY)
    assert (await site.state()).header.horizon_version == horizon


async def paused_collection(site, change, when):
    refcas, reached, released = pause_at_commit(site.refcas, change, when)
    collecting = asyncio.create_task(collect.collect(await site.target(refcas=refcas), 0))
    await reached.wait()

    async def finish():
        released.set()
        await collecting

    return finish


@pytest.mark.parametrize(
    "step", ["before seal", "after seal", "before condemn", "after condemn", "before retire"]
)
@pytest.mark.parametrize("use", ["ref", "parent", "stowaway"])
async def test_garbage_that_is_used_during_a_collection_stays(site, step, use):
    when, change = step.split()
    finish, child = await paused_collection(site, change, when), commit(BASE[1], OLDER[0])
    tip = {"ref": OLDER[0], "parent": child, "stowaway": BASE[0]}[use]
    assert await site.push([(B, None, tip)], *[child] * (use != "ref")) == {B: "ok"}
    await finish()
    # What no ref reaches is garbage too, unless it came after the seal.
    kept = oids(BASE) if (use, step) == ("stowaway", "before seal") else oids(BASE, OLD, OLDER)
    assert await site.objects() - {child.oid} == kept


async def test_a_tip_that_comes_and_goes_during_a_collection_is_retained(site):
    finish = await paused_collection(site, "condemn", "before")
    await site.push([(B, None, OLD[0])])
    await site.push([(B, OLD[0], None)])
    await finish()
    assert await site.objects() == oids(BASE, OLD)


@pytest.mark.parametrize(("parent", "verdict"), [(BASE[0], "ok"), (OLDER[0], "missing necessary objects")])
async def test_a_push_checked_before_a_collection_is_checked_again(site, parent, verdict):
    child = commit(BASE[1], parent)
    with site.blobs.pause_once("after upload") as pause:
        pushing = asyncio.create_task(site.push([(B, None, child)], child))
        await pause.reached()
        await gc(site)
    assert (await pushing)[B].startswith(verdict)


@pytest.mark.parametrize("change", ["condemn", "retire"])
async def test_a_collector_that_wakes_after_another_took_over_changes_nothing(site, change):
    finish = await paused_collection(site, change, "before")
    await site.push([(B, None, OLDER[0])])
    await gc(site)
    before = (await site.state()).to_checkpoint()
    with pytest.raises(Aborted):
        await finish()
    assert (await site.state()).to_checkpoint() == before


async def test_a_reader_whose_packs_are_swept_reads_the_manifest_again(site):
    repository = await site.new_replica().registry.get(CALLER, NAME)

    async def clone():
        async with repository.views.open() as view:
            return len(list(view.glob("objects/pack/*.pack")))

    with site.blobs.pause_once("before download") as pause:
        cloning = asyncio.create_task(clone())
        await pause.reached()
        await gc(site)
    assert await cloning == 1


# ---- Damage


@pytest.mark.parametrize("damage", [lambda data: data[:20] + b"!" + data[21:], lambda data: data[:-1], None])
async def test_a_damaged_pack_is_reported_and_neither_merged_nor_deleted(tmp_path, damage):
    site = await start(tmp_path)
    key = site.stored_packs()[1]
    good = site.blobs.blobs.pop(key)
    if damage:
        site.blobs.blobs[key] = damage(good)
    [problem] = await commands.compact(await site.target(), ignore_progress)
    assert key in problem
    with pytest.raises(DamagedPack, match=key):
        await gc(site)
    for seconds in 40, 100, 8 * DAY, 100:
        await let_a_compactor_run(site, seconds)
    state = await site.state()
    assert [pack.status for pack in state.packs.values()] == [pb.Pack.ACTIVE] * 2
    assert site.blobs.blobs.get(key) == (damage and damage(good))
    problems = await site.fsck()
    assert key in problems[0] and OLD[0].hex in problems[1]
    site.blobs.blobs[key] = good
    assert await site.fsck() == []


async def test_fsck_names_a_broken_promise_and_a_damaged_log(tmp_path):
    site = await start(tmp_path)
    await site.change(updates=[pb.RefUpdate(name=B, new=bytes(range(20)))])
    await site.change(updates=[pb.RefUpdate(name=b"refs/tags/t", new=BASE[0].oid, peeled=BASE[1].oid)])
    problems = await site.fsck()
    assert [problem.split()[0] for problem in problems] == ["refs/heads/b", "refs/tags/t"]
    await site.refcas.archive_log(site.id, True)
    key = next(key for key in site.blobs.blobs if "/log/" in key)
    site.blobs.blobs[key] = site.blobs.blobs[key][:-1]
    await site.blobs.delete(key.replace("/log/", "/spare/"))
    assert f"{key} is corrupt" in await site.fsck()
    key = next(key for key in site.blobs.blobs if "/checkpoints/" in key)
    del site.blobs.blobs[key]
    [problem] = await site.fsck()
    assert problem.startswith(
        f"the log does not load: {key} is missing from the blob store. Put that blob back"
    )


# ---- The sweep


async def test_unlisted_packs_go_after_the_grace_time_and_only_once_archived(site):
    await merge_all(target := await site.target())
    await sweep.sweep_unlisted(target, 60)
    site.now += 61
    site.refcas.fail_once("before archive_log", Unavailable("down"))
    with pytest.raises(Unavailable):
        await sweep.sweep_unlisted(target, 60)
    assert len(site.stored_packs()) == 4
    await sweep.sweep_unlisted(target, 60)
    assert len(site.stored_packs()) == 1


async def test_an_upload_that_never_committed_goes_but_a_blob_of_unknown_shape_stays(site):
    stray, foreign = stored.pack_key(site.id, pack_name(0, "abc")), f"repos/{site.id}/packs/v2-abc.pack"
    for key in stray, foreign:
        await site.blobs.create(key, b"data")
    await let_a_compactor_run(site, 40)
    assert stray in site.blobs.blobs
    for seconds in 4000, 700:
        await let_a_compactor_run(site, seconds)
    assert (stray in site.blobs.blobs, foreign in site.blobs.blobs) == (False, True)


async def test_a_deleted_repository_goes_after_its_retention_but_for_its_tombstone(tmp_path):
    site = await start(tmp_path)
    await site.change(delete=pb.Delete())
    await let_a_compactor_run(site, 6 * DAY)
    assert len(site.stored_packs()) == 3
    await let_a_compactor_run(site, 2 * DAY)
    assert [key.split("/")[2] for key in site.blobs.blobs if key.startswith("repos/")] == ["checkpoints"]
    assert (await site.new_refcas().load(site.id)).header.deleted_ms


async def test_the_upload_of_a_push_that_never_created_its_repository_goes(tmp_path):
    site = await start(tmp_path, commit_tries_max=1)
    site.log.fail_once("before append", OutcomeUnknown("lost"))
    assert "unknown" in (await site.push([(MAIN, None, BASE[0])], *BASE, name="test/never"))[MAIN]
    for seconds in 2 * DAY, 100:
        await let_a_compactor_run(site, seconds)
    assert all(site.id in key for key in site.stored_packs())


async def test_a_creation_that_wakes_after_its_upload_was_swept_starts_again(site):
    with site.refcas.pause_once("before create") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, None, BASE[0])], *BASE, name="test/slow"))
        await pause.reached()
        site.now += 2 * DAY
        await Compactor((await site.target()).resources).poll()
        await settled()
        assert all(site.id in key for key in site.stored_packs())
    assert await pushing == {MAIN: "ok"}
    assert await site.fsck((await site.state("test/slow")).header.repository_id) == []


async def test_pushes_slow_down_and_then_stop_when_nothing_merges(tmp_path):
    site = await start(tmp_path, throttle_packs=3, backlog_packs_max=5)
    verdicts = []
    for n in range(5):
        new = snapshot(b"%d" % n)
        verdicts += (await site.push([(b"refs/heads/%d" % n, None, new[0])], *new)).values()
    assert verdicts[:4] == ["ok"] * 4 and "compaction is too far behind" in verdicts[4]
    assert site.runtime.metrics.registry.get_sample_value("ravenna_throttled_seconds_total") == 0.003
    await merge_all(await site.target())
    assert await site.push([(B, None, new[0])], *new) == {B: "ok"}


@pytest.mark.parametrize("fault", [asyncio.CancelledError(), Unavailable("the disk is full")])
async def test_an_interrupted_collection_is_tried_again(site, fault):
    await let_a_compactor_run(site, 100)
    site.now += 9 * DAY
    site.blobs.fail_once("before download", fault)
    with pytest.raises(type(fault)):
        await collect.collect(await site.target(), if_worthwhile=True)
    for _ in range(3):
        await let_a_compactor_run(site, 100)
    assert await site.objects() == oids(BASE)


@pytest.mark.parametrize("step", ["list_merged", "condemn"])
async def test_good_packs_stay_if_their_replacement_goes_bad(tmp_path, step):
    site = await start(tmp_path)
    good = set(site.stored_packs())
    refcas, reached, released = pause_at_commit(site.refcas, step, "after")
    target = await site.target(refcas=refcas)
    job = asyncio.create_task(merge_all(target) if step == "list_merged" else collect.collect(target, 0))
    await reached.wait()
    [new] = set(site.stored_packs()) - good
    site.blobs.blobs[new] = site.blobs.blobs[new][::-1]
    job.cancel() if step == "list_merged" else released.set()
    await asyncio.gather(job, return_exceptions=True)
    for _ in range(3):
        await let_a_compactor_run(site, 100)
    assert oids(BASE, OLD, OLDER) == {
        oid for key in site.stored_packs() if key != new for oid in oids_in(site.blobs.blobs[key])
    }
    assert [new in problem for problem in await site.fsck()] == [True]


def oids_in(blob):
    return PackIndex(blob[blob.index(b"\xfftOc") :], SHA1).oids()


async def test_a_pack_that_is_stored_wrongly_is_not_listed(site):
    before = set(site.stored_packs())

    async def rot():
        [new] = set(site.stored_packs()) - before
        site.blobs.blobs[new] = site.blobs.blobs[new][:-1]

    site.blobs.once("after upload", rot)
    with pytest.raises(Unavailable, match="did not read back"):
        await merge_all(await site.target())
    assert set(site.stored_packs()) == before


async def test_a_damaged_or_stray_file_in_the_archive_does_not_stop_an_erasure(site):
    await site.refcas.archive()
    [segment] = [key for key in site.blobs.blobs if "/log/" in key]
    await site.blobs.upload(f"{segment}.bak", [b"someone's copy"])
    site.blobs.blobs[segment] = site.blobs.blobs[segment.replace("/log/", "/spare/")] = b"rot"
    with pytest.raises(DataLoss, match="corrupt"):
        await gc(site, retain=None)
    await gc(site)
    assert await site.objects() == oids(BASE)
    assert [key for key in site.blobs.blobs if key.startswith(segment)] == [f"{segment}.bak"]


async def test_accelerators_do_not_hold_a_backlog_in_place(tmp_path):
    site, tip = (
        await start(tmp_path, accelerate_objects_min=9, throttle_packs=6, throttle_seconds_per_pack=0),
        BASE,
    )
    for n in range(6):
        old, tip = tip, snapshot(b"%d" % n, tip[0])
        await site.push([(MAIN, old[0], tip[0])], *tip)
    target = await site.target()
    await target.refresh()
    await accelerate_all(target)
    assert len(target.state.header.accelerators.packs) == 9
    await let_a_compactor_run(site, 60)
    assert len((await site.state()).packs) == 1
