"""Plans and merges in process, with races and faults at fixed points."""

import asyncio
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.compaction import commands, plan
from ravenna.compaction.leases import WHOLE_REPOSITORY, LeaseHeld, leased
from ravenna.errors import Aborted, RavennaError
from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from ravenna.limits import Limits
from ravenna.packs.read.local import INDEX, PACK, LocalPack
from ravenna.packs.repack import copying, verifying
from ravenna.packs.store import stored
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State, pack_name
from ravenna.units import MIB
from tests.support import packs
from tests.support.garbage import (
    BASE,
    DAY,
    MAIN,
    B,
    gc,
    let_a_compactor_run,
    merge_all,
    start,
)
from tests.support.memory import Intercepted
from tests.support.packs import commit, snapshot
from tests.support.unpacking import blob_packs, git_index, rewritten, unpack


@pytest.fixture
async def site(tmp_path):
    made = await start(tmp_path)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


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
    assert sum(bool(item.base) for item in unpack(data, delta_depth_max=64).objects.values()) > 110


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
    await let_a_compactor_run(site, 40)
    await commands.compact(await site.target(), ignore_progress)
    assert site.runtime.metrics.registry.get_sample_value("ravenna_merges_total") == 1


async def test_an_output_that_lacks_an_object_is_not_listed(site, monkeypatch):
    def lose_a_pack(sources, *rest, **options):
        return copying.copy_packs(sources[1:], *rest, **options)

    monkeypatch.setattr(verifying, "copy_packs", lose_a_pack)
    with pytest.raises(RavennaError, match="exactly the objects"):
        await merge_all(await site.target())
    assert len(site.stored_packs()) == 3


async def test_a_lease_keeps_a_second_worker_off_until_it_runs_out(site):
    async with leased(await site.target(), [WHOLE_REPOSITORY]):
        with pytest.raises(LeaseHeld):
            async with leased(await site.target(), [WHOLE_REPOSITORY]):
                pass
        site.now += 7
        async with leased(await site.target(), [WHOLE_REPOSITORY]):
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
    tools = dataclasses.replace(target.resources, refcas=Dying(site.refcas), blobs=Dying(site.blobs))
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
    "job", [merge_all, lambda t: commands.collect_now(t, 0, True, ignore_progress)], ids=["merge", "gc"]
)
@pytest.mark.long
async def test_another_worker_finishes_what_one_killed_at_any_step_began(tmp_path, job):
    for step in range(1000):
        site = await start(tmp_path)
        if not await die_at(site, job, step):
            break
        assert await site.fsck() == [], step
        child = commit(BASE[1], BASE[0])
        assert await site.push([(B, None, child)], child) == {B: "ok"}
        for seconds in 10, 40, 4000, 4000, 100:
            await let_a_compactor_run(site, seconds)
        state = await site.state()
        assert (len(state.packs), len(site.stored_packs()), await site.fsck()) == (1, 1, []), step
        assert not (state.header.merges or state.header.collection.id or state.unlisted)
    assert step > 20
