"""A collection or a purge that stalls while another collection ends."""

import pytest

from ravenna.compaction import collect, commands
from ravenna.compaction.purge_command import purge_now
from ravenna.errors import Aborted, DataLoss
from ravenna.packs.store.stored import PackStore
from ravenna.packs.store.workspace import ignore_progress
from ravenna.refcas import installation
from tests.support import packs
from tests.support.garbage import BASE, start
from tests.support.site import Site


@pytest.mark.parametrize(("is_overtaken", "error"), [(True, Aborted), (False, DataLoss)])
async def test_a_missing_log_is_lost_only_if_no_collection_has_passed_it(tmp_path, is_overtaken, error):
    site = Site(tmp_path, work_poll_seconds=0.01)
    await installation.pair(site.log, site.blobs, site.runtime)
    for ref in b"refs/heads/a", b"refs/heads/b":
        objects = packs.snapshot(ref)
        await site.push([(ref, None, objects[0])], *objects)
    stalled = await site.target()

    async def swept_history(after, through):
        if is_overtaken:
            await collect.collect(await site.target(), 0)
        raise stalled.archive.missing_version_error(after + 1)
        yield

    stalled.archive.history = swept_history
    with pytest.raises(error):
        await collect.collect(stalled, 3600)


async def test_a_command_starts_again_if_a_pack_that_it_misses_is_no_longer_listed(tmp_path):
    site = Site(tmp_path, work_poll_seconds=0.01)
    await installation.pair(site.log, site.blobs, site.runtime)
    objects = packs.snapshot(b"a")
    await site.push([(b"refs/heads/a", None, objects[0])], *objects)
    [swept] = (await site.state()).packs.values()
    await commands.collect_now(await site.target(), 0, True, ignore_progress)
    unread = [swept]

    async def job():
        if unread:
            await PackStore(site.blobs, site.runtime).check(site.id, unread.pop())
        return "done"

    assert await commands.run_with_lease(await site.target(), job, ignore_progress) == "done"


@pytest.mark.parametrize("is_overtaken", [True, False])
async def test_a_purge_looks_again_if_a_collection_has_swept_the_log_that_it_reads(tmp_path, is_overtaken):
    site = await start(tmp_path)
    stalled = await site.target()

    async def swept_history(after, through):
        if is_overtaken:
            del stalled.archive.history
            await collect.collect(await site.target(), 0)
        raise stalled.archive.missing_version_error(after + 1)
        yield

    stalled.archive.history = swept_history
    purging = purge_now(stalled, BASE[2].hex, True, "admin", ignore_progress)
    if is_overtaken:
        result, _ = await purging
        assert result.refs == ["refs/heads/main"]
    else:
        with pytest.raises(DataLoss):
            await purging
