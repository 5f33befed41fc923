"""What compaction leaves behind when it fails, how large its packs get, and how fast its jobs follow."""

import asyncio

import pytest

from ravenna.compaction import collect
from ravenna.compaction.compactor import Compactor
from ravenna.errors import Unavailable
from tests.support.garbage import BASE, MAIN, OLD, gc, oids, start


async def test_collections_that_keep_failing_in_the_rescue_leave_one_copy(tmp_path, monkeypatch):
    site = await start(tmp_path)
    before = len(site.stored_packs())

    def no_room(*_):
        raise Unavailable("no room")

    with monkeypatch.context() as patch:
        patch.setattr(collect, "rescue", no_room)
        for _ in range(4):
            with pytest.raises(Unavailable, match="no room"):
                await gc(site)
    assert len(site.stored_packs()) == before + 1
    assert await site.push([(MAIN, BASE[0], OLD[0])]) == {MAIN: "ok"}
    assert await gc(site) == []
    assert (await site.objects(), len(site.stored_packs()), await site.fsck()) == (oids(BASE, OLD), 1, [])


@pytest.mark.parametrize(("fault", "left"), [(Unavailable("no answer"), 0), (asyncio.CancelledError(), 1)])
async def test_collections_that_keep_ending_after_the_upload_leave_no_more(
    tmp_path, monkeypatch, fault, left
):
    site = await start(tmp_path)
    before = len(site.stored_packs())

    async def fail(*_):
        raise fault

    for _ in range(4):
        target = await site.target()
        monkeypatch.setattr(target.store, "check", fail)
        await collect.take_over(target)
        with pytest.raises(type(fault)):
            await collect.collect(target, 0)
    assert (len(site.stored_packs()), await site.fsck()) == (before + left, [])


async def test_one_poll_merges_many_more_repositories_than_there_are_slots(tmp_path):
    site = await start(tmp_path)
    names = [f"test/small{number}" for number in range(40)]
    for name in names:
        await site.push([(MAIN, None, BASE[0])], *BASE, name=name)
        await site.push([(MAIN, BASE[0], OLD[0])], *OLD, name=name)
    site.now += 31
    await site.refcas.archive()
    await Compactor((await site.target()).resources).poll()
    await site.runtime.tasks.wait()
    assert [len((await site.state(name)).packs) for name in names] == [1] * len(names)
