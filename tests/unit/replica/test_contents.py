"""Reading past versions, and the sizes of files that are stored as deltas."""

import random

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument, NotFound
from ravenna.packs.read.ranges import BLOCK_BYTES
from ravenna.replica.graph.objects import ObjectGraph
from tests.support import packs
from tests.support.edits import files_of, put
from tests.support.garbage import BASE, MAIN, gc, start
from tests.support.site import NAME


async def test_every_past_version_reads_until_it_leaves_retention(tmp_path):
    site = await start(tmp_path, recent_records_bytes_max=0)
    tips = [packs.snapshot(b"%d" % n, BASE[0]) for n in range(3)]
    first = (await site.state()).version
    await site.push(
        [(b"refs/heads/t%d" % n, None, tip[0]) for n, tip in enumerate(tips)], *(o for t in tips for o in t)
    )
    await site.refcas.archive_log(site.id, checkpoint=True)
    await site.push([(MAIN, BASE[0], tips[0][0])])
    await put(site.replica, {"file": "last"})
    cold = site.new_replica()
    assert await files_of(cold, "t1", version=first + 2) == {"file": "1"}
    with pytest.raises(NotFound):  # It is in the same record, and one version later.
        await files_of(cold, "t2", version=first + 2)
    assert [(await files_of(cold, version=first + n))["file"] for n in (3, 4, 5)] == ["base", "0", "last"]
    await gc(site)
    with pytest.raises(FailedPrecondition, match="past retention"):
        await files_of(cold, version=first + 4)
    with pytest.raises(InvalidArgument, match="no version"):
        await files_of(cold, version=first + 99)
    await site.runtime.tasks.wait()


async def test_the_size_of_a_delta_is_read_wherever_its_header_meets_the_end_of_a_block(site):
    await site.push([(MAIN, None, BASE[0])], *BASE)
    for length in range(BLOCK_BYTES - 40, BLOCK_BYTES - 20):
        base = packs.blob(random.Random(length).randbytes(length))
        file = packs.blob(base.data[:100])
        entries = packs.whole(base, 0), packs.ref_delta(base, packs.delta(base.data, file.data))
        await site.push([(b"refs/tags/%d" % length, None, file)], *entries)
        objects = ObjectGraph(await site.replica.registry.find(NAME), site.runtime)
        assert await objects.reader.size(file.oid) == 100
