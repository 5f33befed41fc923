"""A collection's rescue: how large its packs get, and what happens if it keeps failing."""

import asyncio
import random

import pytest

from ravenna.compaction import collect, mark
from ravenna.errors import DiskFull, Unavailable
from ravenna.proto import records_pb2 as pb
from tests.support.garbage import BASE, B, gc, oids, start
from tests.support.packs import snapshot
from tests.support.races import pause_at_commit

HOUR = 3600


async def test_a_large_rescue_is_written_as_several_packs(tmp_path, monkeypatch):
    monkeypatch.setattr(mark, "pack_bytes_max", lambda repository: 5000)
    site = await start(tmp_path)
    rng = random.Random(0)
    chain = [BASE]
    for size_bytes in [*[1500] * 8, 2400, 2400, 4900]:
        chain.append(snapshot(rng.randbytes(size_bytes), chain[-1][0]))
    tip = chain[-1][0]
    await site.push([(B, None, tip)], *(obj for objects in chain[1:] for obj in objects))
    await site.push([(B, tip, None)])

    refcas, reached, released = pause_at_commit(site.refcas, "condemn", "before")
    collecting = asyncio.create_task(collect.collect(await site.target(refcas=refcas), 0))
    await reached.wait()
    assert await site.push([(B, None, tip)]) == {B: "ok"}
    released.set()
    await collecting

    assert max(pack.pack_bytes for pack in (await site.state()).packs.values()) <= 5000
    assert await site.objects() == oids(*chain)
    assert await site.fsck() == []


@pytest.mark.parametrize(
    ("fault", "hours_given_up"),
    [(Unavailable("refused"), [2, 7]), (MemoryError(), [2, 7]), (DiskFull("full"), [])],
    ids=["refusal", "bug", "full disk"],
)
async def test_a_collection_that_keeps_failing_is_given_up_ever_more_slowly(
    tmp_path, monkeypatch, fault, hours_given_up
):
    site = await start(tmp_path)

    async def fail(*_):
        raise fault

    given_up = []
    with monkeypatch.context() as patch:
        patch.setattr(collect, "erase_git_checksums", fail)
        for hour in range(1, 12):
            site.now += HOUR
            with pytest.raises(type(fault)):
                await gc(site)
            if {pack.status for pack in (await site.state()).packs.values()} == {pb.Pack.ACTIVE}:
                given_up.append(hour)
    assert given_up == hours_given_up

    await gc(site)
    state = await site.state()
    assert (len(site.stored_packs()), state.header.collections_given_up) == (1, 0)
    assert await site.fsck() == []
