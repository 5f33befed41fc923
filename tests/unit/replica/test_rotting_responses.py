"""A response's file that rots while its first reader is still at it."""

import random

import pytest

from ravenna.packs.store.rot import CacheDamaged
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.repository import CacheEpoch
from tests.support.large_file import flip
from tests.support.site import Site

CONTENT = random.Random(0).randbytes(2_500_000)


async def make(spool):
    for start in range(0, len(CONTENT), 100_001):  # No write ends with a block.
        await spool.write(CONTENT[start : start + 100_001])
    return True


@pytest.mark.parametrize("offset", [1_500_000, len(CONTENT) - 1])
async def test_a_slow_reader_gets_no_wrong_byte_and_the_next_gets_all(tmp_path, offset):
    site = Site(tmp_path)
    cache = site.replica.cache
    responses = ResponseCache(cache, Admission(site.runtime.limits), site.runtime)
    job = ResponseJob(ResponseKey("ab", CacheEpoch(1, False), "0" * 64), False, make, lambda _: None)
    pieces = responses.stream(job, progress=False)
    received = await anext(pieces)
    await site.runtime.tasks.wait()
    [file] = cache.directory.glob("responses/*")
    flip(file, offset)

    with pytest.raises(CacheDamaged):
        async for piece in pieces:
            received += piece
    assert CONTENT.startswith(received)
    await site.runtime.tasks.wait()
    assert b"".join([piece async for piece in responses.stream(job, progress=False)]) == CONTENT
    await site.runtime.tasks.wait()
