"""A response's file that rots while its first reader is still at it."""

import asyncio
import random
import zlib
from types import SimpleNamespace

import pytest

from ravenna.git import block_checksums
from ravenna.packs.store.rot import CacheDamaged
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.repository import CacheEpoch
from tests.support.large_file import flip
from tests.support.site import Site, collect

CONTENT = random.Random(0).randbytes(2_500_000)


async def make(spool):
    for at in range(0, len(CONTENT), 100_001):  # No write ends with a block.
        await spool.write(CONTENT[at : at + 100_001])
    return True


def start(folder, write):
    site = Site(folder)
    responses = ResponseCache(site.replica.cache, Admission(site.runtime.limits), site.runtime)
    job = ResponseJob(ResponseKey("ab", CacheEpoch(1, False), "0" * 64), False, write, lambda _: None)
    return site, responses, job


@pytest.mark.parametrize("offset", [1_500_000, len(CONTENT) - 1])
async def test_a_slow_reader_gets_no_wrong_byte_and_the_next_gets_all(tmp_path, offset):
    site, responses, job = start(tmp_path, make)
    pieces = responses.stream(job, progress=False)
    received = await anext(pieces)
    await site.runtime.tasks.wait()
    [file] = site.replica.cache.directory.glob("responses/*")
    flip(file, offset)

    with pytest.raises(CacheDamaged):
        async for piece in pieces:
            received += piece
    assert CONTENT.startswith(received)
    await site.runtime.tasks.wait()
    assert await collect(responses.stream(job, progress=False)) == CONTENT
    await site.runtime.tasks.wait()


async def test_a_late_reader_of_the_damaged_file_leaves_the_new_one_alone(tmp_path):
    made = []

    async def count_and_make(spool):
        made.append(spool)
        return await make(spool)

    site, responses, job = start(tmp_path, count_and_make)
    readers = [responses.stream(job, progress=False) for _ in range(3)]
    for reader in readers:
        await anext(reader)
    await site.runtime.tasks.wait()
    [file] = site.replica.cache.directory.glob("responses/*")
    flip(file, len(CONTENT) - 1)

    for reader in readers:
        with pytest.raises(CacheDamaged):
            await collect(reader)
        await site.runtime.tasks.wait()
        assert await collect(responses.stream(job, progress=False)) == CONTENT
        await site.runtime.tasks.wait()
    assert len(made) == 2


async def test_small_writes_and_small_reads_check_each_byte_about_once(tmp_path, monkeypatch):
    checked_bytes = 0
    is_written = asyncio.Event()

    def count_crc32(data, *crc32):
        nonlocal checked_bytes
        checked_bytes += len(data)
        return zlib.crc32(data, *crc32)

    async def make_in_crumbs(spool):
        for at in range(0, len(CONTENT), 4001):
            await spool.write(CONTENT[at : at + 4001])
        is_written.set()
        return False

    monkeypatch.setattr(block_checksums, "zlib", SimpleNamespace(crc32=count_crc32))
    monkeypatch.setattr(ResponseCache, "_piece_bytes", lambda _: 32_768)  # as with very many readers
    site, responses, job = start(tmp_path, make_in_crumbs)
    pieces = responses.stream(job, progress=False)
    first_piece = await anext(pieces)
    await is_written.wait()
    assert first_piece + await collect(pieces) == CONTENT
    await site.runtime.tasks.wait()
    assert checked_bytes < 2.1 * len(CONTENT)  # once for the writer, and once for the reader
