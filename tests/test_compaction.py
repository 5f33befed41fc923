"""Merges, collections and the sweep in process, with races and faults at fixed points."""

import asyncio
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.compaction import collect, merge, plan, requests, sweep
from ravenna.compaction.leases import WHOLE, Held, leased
from ravenna.compaction.worker import Worker
from ravenna.errors import Aborted, OutcomeUnknown, RavennaError, Unavailable
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.limits import MIB, Limits
from ravenna.packs import copying, stored
from ravenna.packs.local import INDEX, PACK, LocalPack
from ravenna.packs.stored import Damaged
from ravenna.packs.workspace import quietly
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from ravenna.refcas.state import State, pack_name
from tests.support import packs
from tests.support.memory import Intercepted, settled
from tests.support.packs import commit, snapshot
from tests.support.site import NAME, Site
from tests.test_unpack import blob_packs, git_index, rewritten, unpack

MAIN, A, B = b"refs/heads/main", b"refs/heads/a", b"refs/heads/b"
BASE = snapshot(b"base")
OLD = snapshot(b"old", BASE[0])
OLDER = snapshot(b"older", OLD[0])
DAY = 86400


async def start(folder, **limits):
    """main at BASE, and two packs of a branch that has been deleted."""
    site = Site(folder, work_wait_seconds=0, **limits)
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, BASE[0])], *BASE)
    await site.push([(A, None, OLD[0])], *OLD)
    await site.push([(A, OLD[0], OLDER[0])], *OLDER)
    await site.push([(A, OLDER[0], None)])
    return site


@pytest.fixture
async def site(tmp_path):
    made = await start(tmp_path)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


def oids(*snapshots):
    return {obj.oid for objects in snapshots for obj in objects}


async def merge_all(target):
    await target.refresh()
    await merge.merge(target, plan.thorough_segment(target.state, target.limits, True, ()))


async def gc(site, retain=0):
    await requests.collect_now(await site.target(), retain, True, quietly)


async def let_a_worker_run(site, seconds=0):
    """After this long, until there is nothing more to do."""
    site.now += seconds
    worker = Worker((await site.target(site.id)).tools)
    for _ in range(20):
        await site.refcas.archive()
        if not (await site.refcas.find_work()).due:
            return
        await worker.poll()
        await site.runtime.tasks.wait()
    raise AssertionError("the worker never finishes")


# ---- Plans


def state_of(sizes, limits, spacing_ms=1000):
    state = State(pb.Header())
    for n, size in enumerate(sizes):
        pack = pb.Pack(name=pack_name(0, f"{n:x}"), pack_bytes=size, objects=1, created_ms=n * spacing_ms)
        pack.tier = stored.tier(pack, limits)
        state.packs[pack.name] = pack
    return state


def test_a_segment_is_sealed_by_count_size_or_age():
    limits = Limits()

    def due(*sizes):
        return [segment.due_ms for segment in plan.segments(state_of(sizes, limits), limits)]

    assert due(*[1000] * 32) == due(300 * MIB, 300 * MIB) == [0]
    assert due(1000, 1000) == [31_000]
    assert due(1000, 2 * MIB, 2 * MIB, 600 * MIB, 600 * MIB) == [plan.NEVER] * 2


def test_shards_grow_with_the_rate_and_share_out_every_pack():
    limits = Limits()
    for spacing_ms, shards in (100, 1), (5, 4), (0, 8):
        segments = plan.segments(state_of([1000] * 256, limits, spacing_ms), limits)
        assert len({segment.leases for segment in segments}) == shards
        assert len({pack.name for segment in segments for pack in segment.packs}) == 256


# ---- Merges


@given(st.sampled_from(list(FORMATS)), st.data())
def test_a_copy_holds_each_object_once_and_git_agrees(tmp_path_factory, hash, data):
    sources, everything, format = [], set(), FORMATS[hash]
    for _, blobs, pack in data.draw(st.lists(blob_packs([hash], unique=False), min_size=1, max_size=3)):
        unpacker = unpack(pack, hash)
        pack, written = rewritten(unpacker, hash)
        sources.append(LocalPack("", "", stored.in_memory(pack, written).parts))
        everything |= {blob.oid for blob in blobs}
    only = data.draw(st.none() | st.sets(st.sampled_from(sorted(everything) or [b""])))
    outputs = copying.copy_packs(sources, str(tmp_path_factory.mktemp("copy") / "p"), hash, False, only)
    indexes = [new.parts[INDEX].read_bytes() for new in outputs]
    assert indexes == [git_index(new.parts[PACK].read_bytes(), hash) for new in outputs]
    expected = everything if only is None else everything & only
    assert [oid for index in indexes for oid in PackIndex(index, format).oids()] == sorted(expected)


async def test_merging_thin_pushes_keeps_their_deltas_but_cuts_their_chain(site):
    previous = BASE
    for n in range(120):
        new = snapshot(b"the same long start of every version, " * 3 + b"%d" % n, previous[0])
        delta = packs.ref_delta(previous[2], packs.delta(previous[2].data, new[2].data))
        assert await site.push([(MAIN, previous[0], new[0])], *new[:2], delta) == {MAIN: "ok"}
        previous = new
    await merge_all(await site.target())
    [pack] = (await site.state()).packs.values()
    data = site.blobs.blobs[stored.pack_key(site.id, pack.name)][: pack.pack_bytes]
    assert sum(bool(item.base) for item in unpack(data, delta_depth_max=50).objects.values()) > 110


async def test_a_pack_whose_delta_precedes_its_base_is_merged(tmp_path):
    site = await start(tmp_path, inline_pack_bytes_max=0, memory_pack_bytes_max=0)
    base, new = packs.blob(b"a start, and one end"), snapshot(b"a start, and another")
    await site.push(
        [(B, None, new[0])], *new[:2], packs.ref_delta(base, packs.delta(base.data, new[2].data)), base
    )
    await merge_all(await site.target())
    assert (len((await site.state()).packs), await site.fsck()) == (1, [])


async def test_upper_tiers_keep_file_contents_apart(tmp_path):
    site = await start(tmp_path, split_bytes_min=1000)
    await merge_all(await site.target())
    contents = {pack.content: pack.objects for pack in (await site.state()).packs.values()}
    assert contents == {pb.Pack.HISTORY: 6, pb.Pack.FILES: 3}
    await let_a_worker_run(site, 40)
    await requests.compact(await site.target(), quietly)
    assert site.runtime.metrics.registry.get_sample_value("ravenna_merges_total") == 1


async def test_an_output_that_lacks_an_object_is_not_listed(site, monkeypatch):
    monkeypatch.setattr(merge, "copy_packs", lambda sources, *rest: copying.copy_packs(sources[1:], *rest))
    with pytest.raises(RavennaError, match="exactly the objects"):
        await merge_all(await site.target())
    assert len(site.stored_packs()) == 3


async def test_a_lease_keeps_a_second_worker_off_until_it_runs_out(site):
    async with leased(await site.target(), [WHOLE]):
        with pytest.raises(Held):
            async with leased(await site.target(), [WHOLE]):
                pass
        site.now += 7
        async with leased(await site.target(), [WHOLE]):
            pass


@pytest.mark.parametrize("rival", ["merge", "collection"])
@pytest.mark.parametrize("point", ["before upload", "after upload"])
async def test_a_merge_that_wakes_long_after_its_lease_lists_nothing(site, point, rival):
    with site.blobs.pause_once(point) as pause:
        slow = asyncio.create_task(merge_all(await site.target()))
        await pause.reached()
        site.now += DAY
        await (merge_all(await site.target()) if rival == "merge" else gc(site))
        listed = list((await site.state()).packs)
    with pytest.raises(Aborted):
        await slow
    assert list((await site.state()).packs) == listed


async def die_at(site, job, step):
    """Run a job in a worker that stops for good at its nth call of a store. False if it makes fewer."""
    died, calls = asyncio.Event(), iter(range(10**6))

    class Dying(Intercepted):
        async def at(self, point):
            if next(calls) >= step and not died.is_set():
                died.set()
                await asyncio.Future()
            if died.is_set():
                raise asyncio.CancelledError

    target = await site.target()
    tools = dataclasses.replace(target.tools, refcas=Dying(site.refcas), blobs=Dying(site.blobs))
    working, dying = (
        asyncio.create_task(job(type(target)(target.id, tools))),
        asyncio.create_task(died.wait()),
    )
    await asyncio.wait([working, dying], return_when=asyncio.FIRST_COMPLETED)
    working.cancel()
    dying.cancel()
    await asyncio.wait([working])
    assert died.is_set() or not working.exception()
    return died.is_set()


@pytest.mark.parametrize(
    "job", [merge_all, lambda t: requests.collect_now(t, 0, True, quietly)], ids=["merge", "gc"]
)
async def test_another_worker_finishes_what_one_killed_at_any_step_began(tmp_path, job):
    for step in range(1000):
        site = await start(tmp_path)
        if not await die_at(site, job, step):
            break
        assert await site.fsck() == [], step
        child = commit(BASE[1], BASE[0])
        assert await site.push([(B, None, child)], child) == {B: "ok"}
        for seconds in 10, 40, 4000, 4000, 100:
            await let_a_worker_run(site, seconds)
        state = await site.state()
        assert (len(state.packs), len(site.stored_packs()), await site.fsck()) == (1, 1, []), step
        assert not (state.header.merges or state.header.collection.id or state.unlisted)
    assert step > 20


# ---- Collections


async def test_tips_are_retained_for_their_time_and_then_collected_with_no_operator(site):
    await gc(site, retain=None)
    await let_a_worker_run(site, 6 * DAY)
    assert await site.objects() == oids(BASE, OLD, OLDER)
    for seconds in 2 * DAY, 100, 700:
        await let_a_worker_run(site, seconds)
    assert (await site.objects(), len(site.stored_packs())) == (oids(BASE), 1)
    assert not any(OLDER[0].oid in data for data in site.blobs.blobs.values())
    for _ in range(2):
        await let_a_worker_run(site, 100 * DAY)
    assert not [key for key in site.log.catalog if key.startswith("visits/")]


async def test_a_little_garbage_is_not_worth_a_rewrite(tmp_path):
    site = await start(tmp_path, collect_garbage_share_min=0.9)
    await let_a_worker_run(site, 40)
    await let_a_worker_run(site, 8 * DAY)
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


def pause_at_commit(refcas, change, when):
    """Pause around the Commit of one kind of transaction."""
    reached, released = asyncio.Event(), asyncio.Event()

    class Pausing(Intercepted):
        async def commit(self, repository_id, its):
            paused = its.transactions[0].WhichOneof("change") == change and not reached.is_set()
            verdict = await refcas.commit(repository_id, its) if when == "after" or not paused else None
            if paused:
                reached.set()
                await released.wait()
            return verdict or await refcas.commit(repository_id, its)

    return Pausing(refcas), reached, released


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
    repository = await site.new_replica().registry.get(NAME)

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
    [problem] = await requests.compact(await site.target(), quietly)
    assert key in problem
    with pytest.raises(Damaged, match=key):
        await gc(site)
    for seconds in 40, 100, 8 * DAY, 100:
        await let_a_worker_run(site, seconds)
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
    assert f"{key} is corrupt" in await site.fsck()
    key = next(key for key in site.blobs.blobs if "/checkpoints/" in key)
    del site.blobs.blobs[key]
    assert await site.fsck() == [f"the log does not load: {key} is missing from the blob store"]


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
    await let_a_worker_run(site, 40)
    assert stray in site.blobs.blobs
    for seconds in 4000, 700:
        await let_a_worker_run(site, seconds)
    assert (stray in site.blobs.blobs, foreign in site.blobs.blobs) == (False, True)


async def test_a_deleted_repository_goes_after_its_retention_but_for_its_tombstone(tmp_path):
    site = await start(tmp_path)
    await site.change(delete=pb.Delete())
    await let_a_worker_run(site, 6 * DAY)
    assert len(site.stored_packs()) == 3
    await let_a_worker_run(site, 2 * DAY)
    assert [key.split("/")[2] for key in site.blobs.blobs if key.startswith("repos/")] == ["checkpoints"]
    assert (await site.new_refcas().load(site.id)).header.deleted_ms


async def test_the_upload_of_a_push_that_never_created_its_repository_goes(tmp_path):
    site = await start(tmp_path, commit_tries_max=1)
    site.log.fail_once("before append", OutcomeUnknown("lost"))
    assert "unknown" in (await site.push([(MAIN, None, BASE[0])], *BASE, name="test/never"))[MAIN]
    for seconds in 2 * DAY, 100:
        await let_a_worker_run(site, seconds)
    assert all(site.id in key for key in site.stored_packs())


async def test_a_creation_that_wakes_after_its_upload_was_swept_starts_again(site):
    with site.refcas.pause_once("before create") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, None, BASE[0])], *BASE, name="test/slow"))
        await pause.reached()
        site.now += 2 * DAY
        await Worker((await site.target()).tools).poll()
        await settled()
        assert all(site.id in key for key in site.stored_packs())
    assert await pushing == {MAIN: "ok"}
    assert await site.fsck((await site.state("test/slow")).header.repository_id) == []


async def test_pushes_slow_down_and_then_stop_when_nothing_merges(tmp_path):
    site = await start(tmp_path, throttle_packs=3, backlog_packs_max=5)
    verdicts = []
    for n in range(4):
        new = snapshot(b"%d" % n)
        verdicts += (await site.push([(b"refs/heads/%d" % n, None, new[0])], *new)).values()
    assert verdicts[:3] == ["ok"] * 3 and "compaction is too far behind" in verdicts[3]
    assert site.runtime.metrics.registry.get_sample_value("ravenna_throttled_seconds_total") == 0.003
    await merge_all(await site.target())
    assert await site.push([(B, None, new[0])], *new) == {B: "ok"}
