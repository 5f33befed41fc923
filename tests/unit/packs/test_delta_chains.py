"""Reading objects whose deltas lead through several packs. The packs are built by hand."""

import asyncio
import random
import zlib
from itertools import pairwise
from pathlib import Path

import pytest

from ravenna.errors import DataLoss
from ravenna.git import packindex
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB, SHA1
from ravenna.git.packfile import WrittenPack
from ravenna.git.unpack import ReadBudget
from ravenna.packs import ranks
from ravenna.packs.read import compiled_reads
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.store import stored
from ravenna.proto import records_pb2 as pb
from tests.support import packs
from tests.support.garbage import BASE, start
from tests.support.packs import blob, delta, ref_delta, whole
from tests.support.site import CALLER, NAME

TEXT = random.Random(1).randbytes(3000)
VERSIONS = [blob(TEXT + b"line\n" * n) for n in range(ranks.RANK_MAX + 1)]
A, B, C = VERSIONS[:3]
AMPLE = ReadBudget(10_000, 2**31)


@pytest.fixture(params=["as installed", "in Python"])
async def site(tmp_path, request, monkeypatch):
    if request.param == "in Python":
        monkeypatch.setattr(compiled_reads, "locate", None)
        monkeypatch.setattr(compiled_reads, "rebuild", None)
    made = await start(tmp_path)
    yield made
    await made.runtime.tasks.wait()


def new_pack(*rows):
    """Each row is a file, the file that it is a delta on or None, and its rank."""
    entries = [
        ref_delta(base, delta(base.data, file.data)) if base else whole(file) for file, base, _ in rows
    ]
    data = packs.pack(*entries)
    index_rows, offset = [], 12
    for (file, _, rank), entry in zip(rows, entries, strict=True):
        index_rows.append((file.oid, offset, zlib.crc32(entry), ranks.kinds_byte(BLOB, rank)))
        offset += len(entry)
    index, kinds = packindex.encode(index_rows, data[-20:], SHA1)
    return stored.in_memory(data, WrittenPack(len(data), zlib.crc32(data), index, kinds))


async def list_pack(site, *rows):
    """List a pack as a push would. Returns its name."""
    update = pb.RefUpdate(name=b"refs/heads/" + site.runtime.new_id().encode(), new=BASE[0].oid)
    [pack] = await (await site.target()).change(pb.Transaction(updates=[update]), [new_pack(*rows)])
    return pack.name


async def merge(site, names, *rows):
    """Replace some packs by one, and delete them."""
    target, record = await site.target(), pb.Merge(inputs=names)
    [output] = await target.change(pb.Transaction(list_merged=record), [new_pack(*rows)])
    record.outputs.append(output.name)
    await target.change(pb.Transaction(unlist_merged=record))
    for name in names:
        await site.blobs.delete(stored.pack_key(site.id, name))


async def list_chain(site, versions):
    """A pack for each version, with a delta on the one before. Returns their names."""
    names = [await list_pack(site, (versions[0], None, 0))]
    for rank, (base, file) in enumerate(pairwise(versions), 1):
        names.append(await list_pack(site, (file, base, rank)))
    return names


async def reader_of(replica, budget=AMPLE):
    return ObjectReader((await replica.registry.get(CALLER, NAME)).locator, budget)


async def test_a_chain_of_every_rank_is_read_by_a_cold_replica(site):
    await list_chain(site, VERSIONS)
    reader = await reader_of(site.new_replica())
    for file in reversed(VERSIONS):
        assert await reader.object_type(file.oid) == BLOB
        assert await reader.size(file.oid) == len(file.data)
        assert await reader.read(file.oid) == (BLOB, file.data)
    assert await reader.entry(B.oid) == (A.oid, ref_delta(A, delta(A.data, B.data)))


@pytest.mark.parametrize("first", [A, B])
async def test_objects_that_are_deltas_on_each_other_are_read(site, first):
    await list_chain(site, [A, B, A, B, A])
    reader = await reader_of(site.new_replica())
    for file in first, A, B:
        assert await reader.read(file.oid) == (BLOB, file.data)


async def test_a_copy_in_the_same_pack_is_a_base_only_if_its_rank_is_lower(site):
    await list_pack(site, (A, None, 0))
    await list_pack(site, (B, A, 1), (A, B, 2), (C, A, 3))
    assert await (await reader_of(site.new_replica())).read(C.oid) == (BLOB, C.data)


async def test_a_delta_of_rank_zero_keeps_to_its_own_pack(site):
    await list_pack(site, (B, A, 0), (A, None, 0))
    await list_pack(site, (A, B, 0), (B, None, 0), (C, A, 0))
    reader = await reader_of(site.new_replica())
    for file in C, B, A:
        assert await reader.read(file.oid) == (BLOB, file.data)


async def test_a_read_goes_on_when_a_pack_in_the_middle_of_its_chain_is_replaced(site):
    names = await list_chain(site, [A, B, C])
    reader = await reader_of(site.new_replica())
    await reader.entry(C.oid)
    with site.blobs.pause_once("before download") as pause:
        reading = asyncio.create_task(reader.read(C.oid))
        await pause.reached()
        await merge(site, names[:2], (A, None, 0), (B, A, 0))
    assert await reading == (BLOB, C.data)


async def test_the_pack_that_is_damaged_on_disk_is_the_one_that_is_repaired(site):
    names = await list_chain(site, [A, B, C])
    replica = site.new_replica()
    repository = await replica.registry.get(CALLER, NAME)
    listed = list(repository.state.packs.values())
    async with replica.cache.pinned(site.id, listed, stored.PARTS) as local:
        [path] = [Path(pack.stem + ".pack") for pack in local if pack.name == names[1]]
    path.write_bytes(path.read_bytes().replace(A.oid, C.oid))
    site.blobs.calls.clear()
    assert await (await reader_of(replica)).read(C.oid) == (BLOB, C.data)
    assert site.blobs.calls == {"download": 1}
    assert A.oid in path.read_bytes()


async def test_a_base_that_no_pack_has_is_reported_as_a_loss(site):
    name = await list_pack(site, (B, A, 1))
    with pytest.raises(DataLoss, match=f"pack {name} has a delta on {A.hex}"):
        await (await reader_of(site.replica)).base(B.oid)


async def test_every_version_along_a_chain_counts_against_the_budget(site):
    await list_chain(site, VERSIONS[:10])
    with pytest.raises(TooLarge):
        await (await reader_of(site.replica, ReadBudget(10, 5 * len(TEXT)))).read(VERSIONS[9].oid)


async def test_a_base_has_the_rank_of_a_copy_that_is_not_condemned(site):
    await list_chain(site, [A, B])
    assert await (await reader_of(site.replica)).base(B.oid) == (BLOB, B.data, 1)
    assert await (await reader_of(site.replica)).base(C.oid) is None

    target, cycle = await site.target(), site.runtime.new_id()
    await target.change(pb.Transaction(seal=pb.Seal(id=cycle)))
    assert (await (await reader_of(site.replica)).base(B.oid)).rank == 1
    await target.change(pb.Transaction(condemn=pb.CollectionStep(id=cycle)), [new_pack((A, None, 0))])
    reader = await reader_of(site.replica)
    assert await reader.base(B.oid) == (BLOB, B.data, ranks.UNTRUSTED)
    assert await reader.base(A.oid) == (BLOB, A.data, 0)


async def test_a_large_file_that_is_a_delta_on_another_pack_is_streamed(site):
    old = blob(TEXT * 1000)
    new = blob(old.data + b"one more line\n")
    await list_chain(site, [old, new])
    replica = site.new_replica()
    repository = await replica.registry.get(CALLER, NAME)
    assert b"".join([chunk async for chunk in replica.files.open(new.oid, repository).whole()]) == new.data
