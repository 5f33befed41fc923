"""A collection that stalls while another one ends."""

import pytest

from ravenna.compaction import collect
from ravenna.errors import Aborted, DataLoss
from ravenna.refcas import installation
from tests.support import packs
from tests.support.site import Site


@pytest.mark.parametrize(("is_overtaken", "error"), [(True, Aborted), (False, DataLoss)])
async def test_a_missing_log_is_lost_only_if_no_collection_has_passed_it(tmp_path, is_overtaken, error):
    site = Site(tmp_path)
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
