"""A fork that was given all of its source's packs hides the source's deleted work, and soon loses it."""

import random

import pytest

from ravenna.compaction.collect import collect
from ravenna.errors import NotFound
from ravenna.packs.store.stored import pack_key
from ravenna.proto import contents_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from ravenna.refcas.archive import HistoryGone
from tests.support import fetches
from tests.support.garbage import BASE, MAIN, OLD, B, let_a_compactor_run, oids, start
from tests.support.packs import snapshot
from tests.support.site import CALLER

FORK, FORK_ID = "test/fork", "f" * 32
OWN = snapshot(b"the fork's own", BASE[0])


async def fork_every_pack(site):
    """As formats 1 and 2 did."""
    source = await site.state()
    packs = source.packs.values()
    for pack in packs:
        await site.blobs.create(pack_key(FORK_ID, pack.name), site.blobs.blobs[pack_key(site.id, pack.name)])
    create = pb.Transaction(create=pb.Create(name=FORK, object_format="sha1", head=MAIN))
    refs = pb.Transaction(updates=[pb.RefUpdate(name=MAIN, new=source.refs.oid(MAIN))])
    first = pb.Commit(id=b"first", settings_version=1, packs=packs, transactions=[refs])
    await site.refcas.create(FORK_ID, pb.Commit(id=b"creation", transactions=[create]), first)


async def assert_reads_only_its_own(site):
    contents = site.replica.contents_api
    for obj in OLD:
        with pytest.raises(NotFound):
            await contents.resolve(CALLER, api.ResolveRequest(name=FORK, revision=obj.hex))
        assert "not our ref" in (await fetches.fetch(site.replica, fetches.clone(obj), FORK)).error
    for obj in *BASE, *OWN:
        assert (
            await contents.resolve(CALLER, api.ResolveRequest(name=FORK, revision=obj.hex))
        ).oid == obj.hex
    assert (await fetches.fetch(site.replica, fetches.clone(OWN[0]), FORK)).objects == 6


async def test_the_admin_reads_its_retained_tips_and_not_its_source_s(tmp_path):
    site = await start(tmp_path)
    await fork_every_pack(site)
    await site.push([(B, None, OWN[0])], *OWN, name=FORK)
    await site.push([(B, OWN[0], None)], name=FORK)
    await assert_reads_only_its_own(site)

    await let_a_compactor_run(site, 120)
    state = await site.state(FORK)
    assert state.header.own_objects_only
    assert sum(pack.objects for pack in state.packs.values()) == len(oids(BASE, OWN))
    await assert_reads_only_its_own(site)
    assert await site.fsck(FORK_ID) == []
    await site.runtime.tasks.wait()


async def test_one_that_inherited_nothing_is_looked_at_and_not_rewritten(site):
    await installation.pair(site.log, site.blobs, site.runtime)
    large = snapshot(random.Random(1).randbytes(10_000))  # so that the pack's own header is not a tenth of it
    await site.push([(MAIN, None, large[0])], *large)
    await fork_every_pack(site)
    await let_a_compactor_run(site, 120)
    header = (await site.state(FORK)).header
    assert (header.own_objects_only, header.epoch) == (True, 0)


@pytest.mark.parametrize(("is_overtaken", "error"), [(True, NotFound), (False, HistoryGone)])
async def test_a_log_that_is_swept_during_a_read_is_no_loss(tmp_path, monkeypatch, is_overtaken, error):
    site = await start(tmp_path)
    await fork_every_pack(site)

    async def swept_log(*_):
        monkeypatch.undo()
        if is_overtaken:
            await collect(await site.target(FORK_ID), 0)
        raise HistoryGone("a version is missing")

    monkeypatch.setattr(site.refcas.inner, "read_log", swept_log)
    with pytest.raises(error):
        await site.replica.contents_api.resolve(CALLER, api.ResolveRequest(name=FORK, revision=OLD[0].hex))
    await site.runtime.tasks.wait()
