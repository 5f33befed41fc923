"""No job keeps what it has read of a rotted index, even if the bit flips while it runs."""

from pathlib import Path

import pytest

from ravenna.errors import DataLoss
from ravenna.git.hashes import SHA1
from ravenna.git.packindex import OIDS_AT, PackIndex
from ravenna.packs.helper import HelperDied
from ravenna.packs.read.local import INDEX, PACK
from ravenna.packs.store import checked
from ravenna.packs.store.rot import CacheDamaged, FileChecksum, within_budget
from ravenna.packs.store.stored import PARTS
from ravenna.proto import api_pb2 as api
from ravenna.refcas import installation
from ravenna.replica.api import fork
from tests.support.garbage import MAIN
from tests.support.large_file import flip
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME, Site

OBJECTS = snapshot(b"content")
OIDS = sorted(obj.oid for obj in OBJECTS)
EVERY_ROW = checked.SoughtRows(lambda _: range(256), SHA1)
IN_FIRST_OID = OIDS_AT + 10


@pytest.fixture
async def site(tmp_path):
    """Its one pack, `pack`, is on disk, and every file counts as too large for the budgets."""
    made = Site(tmp_path, recent_packs_bytes_max=0, job_rot_check_bytes_max=0, git_rot_check_bytes_max=0)
    await installation.pair(made.log, made.blobs, made.runtime)
    await made.replica.cache.open()
    await made.push([(MAIN, None, OBJECTS[0])], *OBJECTS)
    [made.pack] = (await made.state()).packs.values()
    made.cache = made.replica.cache
    async with made.cache.pinned(made.id, [made.pack], PARTS) as [local]:
        made.index = Path(local.stem + INDEX)
    yield made
    await made.runtime.tasks.wait()


def oids_in(local):
    with local.open(INDEX) as data:
        return PackIndex(data, SHA1).oids()


async def make_fork(site):
    request = api.ForkRepositoryRequest(name=NAME, new_name="test/fork")
    return [step async for step in site.api.fork_repository(CALLER, request)]


@pytest.mark.parametrize("rows", [None, EVERY_ROW])
async def test_a_search_runs_again_if_a_bit_flips_after_its_first_check(site, rows):
    seen = []

    def job(packs):
        if not seen:
            flip(site.index, IN_FIRST_OID)
        seen.append(oids_in(packs[0]))
        return seen[-1]

    assert await checked.search(site.cache, site.id, [site.pack], (INDEX,), job, rows) == OIDS
    assert seen[0] != OIDS


@pytest.mark.parametrize("failure", [IndexError, DataLoss, HelperDied])
async def test_a_job_that_rot_has_failed_blames_the_cache(site, failure):
    with pytest.raises(CacheDamaged):
        async with site.cache.pinned(site.id, [site.pack], PARTS):
            flip(site.index, IN_FIRST_OID)
            raise failure("it failed")
    with pytest.raises(failure):  # The file has been replaced, so this has another cause.
        async with site.cache.pinned(site.id, [site.pack], PARTS):
            raise failure("it failed")


async def test_a_guarded_job_starts_on_a_sound_index(site):
    flip(site.index, IN_FIRST_OID)
    async with checked.guarded(site.cache, site.id, [site.pack], PARTS) as [local]:
        assert oids_in(local) == OIDS


@pytest.mark.parametrize("is_repaired_meanwhile", [False, True])
async def test_a_guarded_job_fails_if_it_may_have_read_rot(site, is_repaired_meanwhile):
    with pytest.raises(CacheDamaged):
        async with checked.guarded(site.cache, site.id, [site.pack], PARTS):
            flip(site.index, IN_FIRST_OID)
            if is_repaired_meanwhile:
                found = await checked.search(
                    site.cache, site.id, [site.pack], (INDEX,), lambda x: oids_in(*x)
                )
                assert found == OIDS


async def test_git_starts_on_a_sound_index_and_its_result_is_void_if_that_rots(site):
    views = (await site.replica.registry.get(CALLER, NAME)).views
    sound = site.index.read_bytes()
    async with views.open():
        pass
    flip(site.index, IN_FIRST_OID)
    with pytest.raises(CacheDamaged):
        async with views.open() as view:
            [index] = view.glob("objects/pack/*.idx")
            assert index.read_bytes() == sound
            flip(index, IN_FIRST_OID)


@pytest.mark.parametrize("part", PARTS)
async def test_a_fork_copies_no_rot(site, part):
    flip(site.index.with_suffix(part), 1)
    await make_fork(site)
    assert not await site.fsck(await site.refcas.resolve("test/fork"))


@pytest.mark.parametrize("part", [PACK, INDEX])
async def test_a_fork_during_which_a_bit_flips_blames_the_cache_and_works_again(site, monkeypatch, part):
    def prune_and_flip(*arguments):
        monkeypatch.undo()
        pruned = fork.prune(*arguments)
        flip(site.index.with_suffix(part), 20)
        return pruned

    monkeypatch.setattr(fork, "prune", prune_and_flip)
    with pytest.raises(CacheDamaged):
        await make_fork(site)
    await make_fork(site)
    assert not await site.fsck(await site.refcas.resolve("test/fork"))


def test_the_budget_spares_only_the_largest_packs():
    sizes = {"a.pack": 4, "b.pack": 9, "c.pack": 5, "b.idx": 100, "commit-graph": 100}
    files = {path: FileChecksum(size, 0) for path, size in sizes.items()}
    assert within_budget(files, 10).keys() == sizes.keys() - {"b.pack"}
