"""What stock git pushes is stored thin. Every job that reads stored packs must understand that."""

import asyncio
import random
import shutil

import pytest

from ravenna.compaction import collect, merge, plan
from ravenna.errors import Aborted, DataLoss
from ravenna.git.process import run_git
from ravenna.packs.store.stored import DamagedPack, pack_key
from ravenna.refcas import installation
from tests.support import packs
from tests.support.garbage import MAIN, A, B, gc, let_a_compactor_run, oids
from tests.support.races import pause_at_commit
from tests.support.site import CALLER, NAME, Site

TEXT = random.Random(1).randbytes(20_000).hex("\n", 32).encode()


# ---- In process

V0, V1, V2, V3 = VERSIONS = [packs.snapshot(TEXT + b"%d" % number) for number in range(4)]


async def start(folder, **limits):
    """A branch at V0, which is stored whole."""
    site = Site(folder, work_wait_seconds=0, **limits)
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.push([(MAIN, None, V0[0])], *V0)
    return site


async def push_thin(site, new, base, ref=MAIN):
    tip = (await site.refs()).get(ref)
    old = next((commit for commit, _, _ in VERSIONS if commit.oid == tip), None)
    pairs = zip(new, base, strict=True)
    deltas = [packs.ref_delta(before, packs.delta(before.data, after.data)) for after, before in pairs]
    assert await site.push([(ref, old, new[0])], *deltas) == {ref: "ok"}


async def listed(site):
    return list((await site.state()).packs.values())


async def view_packs(site):
    """The names of the packs in a view, all of which C git has verified."""
    repository = await site.replica.registry.get(CALLER, NAME)
    async with repository.views.open() as view:
        await run_git(site.git, ["fsck", "--full", "--no-dangling"], view)
        return {path.stem for path in view.glob("objects/pack/*.pack")}


async def test_a_small_merge_stays_thin_and_leaves_its_base_where_it_is(tmp_path):
    site = await start(tmp_path, tier_bytes_min=10_000)
    await push_thin(site, V1, V0)
    await push_thin(site, V2, V1)
    await let_a_compactor_run(site, 40)
    _, merged = await listed(site)
    assert (merged.thin, merged.objects, merged.pack_bytes < 1000) == (True, 6, True)
    assert await site.fsck() == []


async def thin_segment(site):
    await push_thin(site, V1, V0)
    await push_thin(site, V2, V1)
    target = await site.target()
    await target.refresh()
    return target, plan.thin_segment(target.state, target.limits)


async def test_a_merge_that_reaches_the_size_limit_is_complete(tmp_path):
    site = await start(tmp_path, tier_bytes_min=10_000, pack_size_limit_bytes=1500)
    await thin_segment(site)
    await let_a_compactor_run(site)
    assert [(pack.thin, pack.objects) for pack in await listed(site)] == [(False, 3), (False, 9)]
    assert await site.fsck() == []


async def test_a_merge_whose_bases_are_collected_under_it_lists_nothing(tmp_path):
    site = await start(tmp_path)
    target, segment = await thin_segment(site)
    with site.blobs.pause_once("before download") as pause:
        merging = asyncio.create_task(merge.merge(target, segment))
        await pause.reached()
        await gc(site)
    with pytest.raises(Aborted):
        await merging
    assert (await site.objects(), await site.fsck()) == (oids(V2), [])


async def test_a_merge_may_complete_a_pack_with_condemned_bases_after_the_rescue(tmp_path):
    site = await start(tmp_path)
    await push_thin(site, V1, V0)
    await site.push([(MAIN, V1[0], None)])
    refcas, at_retire, retire = pause_at_commit(site.refcas, "retire", "before")
    refcas, at_condemn, condemn = pause_at_commit(refcas, "condemn", "before")
    collecting = asyncio.create_task(collect.collect(await site.target(refcas=refcas), 0))
    await at_condemn.wait()
    await push_thin(site, V2, V1)
    condemn.set()
    await at_retire.wait()
    await merge.complete_thin_packs(await site.target())
    retire.set()
    await collecting
    assert (await site.objects(), await site.fsck()) == (oids(V1, V2), [])


async def test_a_damaged_base_stops_a_completion_and_nothing_is_lost(tmp_path):
    site = await start(tmp_path)
    [key] = site.stored_packs()
    target, segment = await thin_segment(site)
    good = site.blobs.blobs.pop(key)
    with pytest.raises(DataLoss, match=key) as caught:
        await merge.merge(target, segment, must_complete=True)
    assert not isinstance(caught.value, DamagedPack)
    site.blobs.blobs[key] = good
    assert (len(await listed(site)), await site.fsck()) == (3, [])


async def test_merges_go_on_around_a_damaged_base(tmp_path):
    site = await start(tmp_path)
    [key] = site.stored_packs()
    target, segment = await thin_segment(site)
    good = site.blobs.blobs.pop(key)
    await merge.merge(target, segment)
    site.blobs.blobs[key] = good
    assert [pack.thin for pack in await listed(site)] == [False, True]
    assert await site.fsck() == []


async def test_fsck_names_a_pack_that_is_not_marked_thin(tmp_path, monkeypatch):
    site = await start(tmp_path)
    monkeypatch.setattr("ravenna.packs.store.stored.is_thin", lambda kinds: False)
    await push_thin(site, V1, V0)
    key = pack_key(site.id, (await listed(site))[1].name)
    assert await site.fsck() == [f"{key}: the manifest is wrong about whether it is thin"]


@pytest.mark.parametrize("thread_objects", [0, 1000])
async def test_a_view_completes_only_new_packs_and_drops_what_is_erased(tmp_path, thread_objects):
    site = await start(tmp_path, view_thread_objects_max=thread_objects)
    await push_thin(site, V1, V0, A)
    await push_thin(site, V2, V1, A)
    first = await view_packs(site)
    await push_thin(site, V3, V2, B)
    second = await view_packs(site)
    assert (len(first), len(second), first < second) == (2, 3, True)

    await site.push([(A, V2[0], None), (B, V3[0], None)])
    await gc(site)
    await site.replica.registry.refresh_all()
    await site.runtime.tasks.wait()
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not [obj for obj in V1 + V2 + V3 if any(obj.oid in data for data in files)]


async def test_a_view_is_made_again_after_the_cache_is_wiped(tmp_path):
    site = await start(tmp_path)
    await push_thin(site, V1, V0)
    first = await view_packs(site)
    shutil.rmtree(site.replica.cache.directory)
    assert len(await view_packs(site) - first) == 1


async def test_accelerators_cover_complete_packs_and_serve_beside_thin_ones(tmp_path):
    site = await start(tmp_path, accelerate_objects_min=1)
    await push_thin(site, V1, V0)
    await let_a_compactor_run(site, 40)
    await let_a_compactor_run(site, 40)
    state = await site.state()
    assert set(state.header.accelerators.packs) == state.packs.keys()
    assert not any(pack.thin for pack in state.packs.values())

    await push_thin(site, V2, V1)
    assert len(await view_packs(site)) == len(state.packs) + 1
    assert await site.fsck() == []
