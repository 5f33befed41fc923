"""No route sends a wrong byte of a large file, whether the blob store or the cache is damaged."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ravenna.errors import DataLoss
from ravenna.git import uncompressed
from ravenna.git.block_checksums import BLOCK_BYTES, ChecksumBuilder
from ravenna.packs.checksums import BlockDamaged, ChecksumCache, checked_part
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import api_pb2
from ravenna.refcas import installation
from ravenna.runtime import Runtime
from ravenna.units import MIB
from tests.support import packs
from tests.support.garbage import BASE, MAIN, A, gc
from tests.support.large_file import CONTENT, DAMAGED_AT, HEADER, POINTER, SIZE, flip, flipped
from tests.support.memory import InlineThreads
from tests.support.site import CALLER, NAME, collect

AROUND_DAMAGE = range(DAMAGED_AT - 100_000, DAMAGED_AT + 100_000)
SNAPSHOT = packs.snapshot(CONTENT)
BLOB = SNAPSHOT[2]
ENTRIES = {
    "uncompressed": HEADER + b"".join(uncompressed.encode([CONTENT], SIZE)),
    "compressed": packs.whole(BLOB),
}


async def pieces_of(data, size_bytes=MIB):
    for at in range(0, len(data), size_bytes):
        yield data[at : at + size_bytes]


@given(st.sampled_from([1, BLOCK_BYTES, BLOCK_BYTES + 1, 200_000]), st.integers(9000, 150_000), st.data())
async def test_any_part_is_given_exactly_and_any_flip_in_it_is_caught(size, piece_bytes, data):
    content = CONTENT[:size]
    builder = ChecksumBuilder()
    async for piece in pieces_of(content, piece_bytes):
        builder.update(piece)
    checksums = builder.finish()
    start = data.draw(st.integers(0, size - 1))
    wanted = range(start, data.draw(st.integers(start + 1, size)))
    around = checksums.blocks_around(wanted)

    async def read(stored):
        pieces = pieces_of(stored[around.start : around.stop], piece_bytes)
        return await collect(checked_part(pieces, checksums, wanted, Runtime(InlineThreads())))

    assert await read(content) == content[wanted.start : wanted.stop]
    for damaged in flipped(content, data.draw(st.sampled_from(wanted))), content[: wanted.stop - 1]:
        with pytest.raises(BlockDamaged):
            await read(damaged)


@pytest.fixture
async def site(site):
    await installation.pair(site.log, site.blobs, site.runtime)  # A collection needs that.
    await site.push([(MAIN, None, BASE[0])], *BASE)
    return site


def checksum_keys(site):
    return [key for key in site.blobs.blobs if "/checksums/" in key]


async def push_file(site, stored_as="uncompressed"):
    assert await site.push([(A, None, SNAPSHOT[0])], *SNAPSHOT[:2], ENTRIES[stored_as]) == {A: "ok"}
    await site.runtime.tasks.wait()


async def read(replica, wanted):
    """What has been received is right, even if the read then fails."""
    repository = await replica.registry.get(CALLER, NAME)
    at = wanted.start
    async for piece in replica.files.open(BLOB.oid, repository).read(SIZE, wanted):
        assert piece == CONTENT[at : at + len(piece)]
        at += len(piece)
    assert at == wanted.stop


def downloaded_bytes(site):
    return site.runtime.metrics.registry.get_sample_value("ravenna_downloaded_bytes_total")


@pytest.mark.parametrize("stored_as", ENTRIES)
@pytest.mark.parametrize("has_checksums", [True, False], ids=["new", "stored by the release"])
@pytest.mark.parametrize("wanted", [AROUND_DAMAGE, range(SIZE)], ids=["part", "whole"])
async def test_the_cache_heals_and_a_damaged_store_fails_the_read(site, stored_as, has_checksums, wanted):
    await push_file(site, stored_as)
    [checksums] = checksum_keys(site)

    def forget_checksums():
        if not has_checksums:
            del site.blobs.blobs[checksums]

    forget_checksums()
    [cached] = [path for path in site.folder.glob("*/packs/*.pack") if path.stat().st_size > SIZE]
    sound = cached.read_bytes()
    flip(cached, DAMAGED_AT)
    await read(site.replica, wanted)
    assert cached.read_bytes() == sound and checksum_keys(site) == [checksums]

    forget_checksums()
    for key in site.stored_packs():
        if len(site.blobs.blobs[key]) > SIZE:
            site.blobs.blobs[key] = flipped(site.blobs.blobs[key], DAMAGED_AT)
    with pytest.raises(DataLoss, match="corrupt in the blob store"):
        await read(site.new_replica(), wanted)
    assert len(checksum_keys(site)) == has_checksums  # None are made from damaged content.


async def test_checksums_that_are_lost_or_damaged_are_made_once_and_keep_a_cold_range_cheap(site):
    await push_file(site)
    [key] = checksum_keys(site)
    sound = site.blobs.blobs[key]
    for at in 1, len(sound) // 2:
        site.blobs.blobs[key] = flipped(sound, at, 4)
        [problem] = await site.fsck()
        assert key in problem and "nothing is lost" in problem
        await read(site.new_replica(), AROUND_DAMAGE)
        assert site.blobs.blobs[key] == sound

    await site.runtime.tasks.wait()
    before = downloaded_bytes(site)
    await read(site.new_replica(), AROUND_DAMAGE)
    assert downloaded_bytes(site) - before < MIB // 2


async def test_checksums_outlive_a_collection_and_go_with_their_file(site):
    await push_file(site)
    await gc(site)
    assert len(checksum_keys(site)) == 1
    await site.push([(A, SNAPSHOT[0], None)])
    await gc(site)
    assert checksum_keys(site) == [] and BLOB.oid not in await site.objects()


async def test_a_fork_gets_the_checksums_of_its_own_files_only(site):
    async def fork(name):
        request = api_pb2.ForkRepositoryRequest(name=NAME, new_name=name)
        async for _ in site.api.fork_repository(CALLER, request):
            pass
        folder = f"repos/{await site.refcas.resolve(name)}/"
        return [site.blobs.blobs[key] for key in checksum_keys(site) if key.startswith(folder)]

    await push_file(site)
    [key] = checksum_keys(site)
    assert await fork("test/with") == [site.blobs.blobs[key]]
    await site.push([(A, SNAPSHOT[0], None)])
    assert await fork("test/without") == []


async def test_a_reader_that_races_a_collection_leaves_no_checksums_behind(site):
    await push_file(site)
    del site.blobs.blobs[checksum_keys(site)[0]]
    await site.push([(A, SNAPSHOT[0], None)])
    site.blobs.once("before create", lambda: gc(site))
    with pytest.raises(DataLoss):
        await read(site.replica, AROUND_DAMAGE)
    assert checksum_keys(site) == []


@pytest.mark.parametrize("has_checksums", [True, False], ids=["new", "stored by the release"])
async def test_a_part_of_an_lfs_object_is_checked_and_cheap(site, has_checksums):
    objects = LfsObjects(site.id, site.blobs, site.runtime)
    await objects.put(POINTER, pieces_of(CONTENT))
    [stored] = [key for key in site.blobs.blobs if key.endswith(f"/lfs/{POINTER.oid[:2]}/{POINTER.oid}")]

    async def read_cold(wanted):
        return await collect(objects.read_part(POINTER, wanted, ChecksumCache(site.runtime)))

    if not has_checksums:
        del site.blobs.blobs[checksum_keys(site)[0]]
    site.blobs.blobs[stored] = flipped(CONTENT, DAMAGED_AT)
    with pytest.raises(DataLoss, match="corrupt in the blob store"):
        await read_cold(AROUND_DAMAGE)

    site.blobs.blobs[stored] = CONTENT
    assert await read_cold(range(SIZE - 5, SIZE)) == CONTENT[-5:]
    before = downloaded_bytes(site)
    assert await read_cold(range(7, 9)) == CONTENT[7:9]
    assert downloaded_bytes(site) - before < 2 * BLOCK_BYTES

    del site.blobs.blobs[stored]
    await gc(site)
    assert checksum_keys(site) == []
