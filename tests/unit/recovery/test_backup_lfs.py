"""What a backup does with an LFS object that the server, or the backup too, has lost."""

import itertools

import pytest

from ravenna.packs.lfs.objects import LfsObjects
from tests.support.backups import (
    CONTENT,
    NAMING,
    POINTER,
    Target,
    back_up,
    erase_branch,
    restored_unchecked,
    upload,
    with_lfs_file,
)
from tests.support.garbage import OLD, A, B

LOST = {POINTER.oid}


def lose(store, *directories):
    """Take the blobs in these directories of a repository out of a store in memory, and return them."""
    keys = [key for key in store.blobs if any(f"/{name}/" in key for name in directories)]
    assert keys
    return {key: store.blobs.pop(key) for key in keys}


def objects_of(site):
    return LfsObjects(site.id, site.blobs, site.runtime)


@pytest.fixture(params=["uploaded once", "erased and uploaded again"])
async def site(request, tmp_path):
    site = await with_lfs_file(tmp_path)
    if request.param == "erased and uploaded again":
        await erase_branch(site)
        await upload(site)
        await site.push([(A, None, NAMING[0])], *NAMING)
    return site


async def test_the_backup_keeps_an_object_that_the_server_has_lost_with_its_record(site):
    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs", "lfs-records")
    await back_up(site, target)
    assert await objects_of(await restored_unchecked(site, target)).size(POINTER.oid) == len(CONTENT)


async def test_a_restored_server_notices_the_loss_of_an_object_from_the_backup(site):
    target = Target()
    await back_up(site, target)
    new = await restored_unchecked(site, target)
    assert await objects_of(new).lost({}) == set()
    lose(new.blobs.inner, "lfs")
    assert await objects_of(new).lost({}) == LOST


async def test_an_object_that_the_backup_lacks_can_be_put_back_after_a_restore(site):
    blobs = lose(site.blobs.inner, "lfs")
    target = Target()
    await back_up(site, target, problem_count=1)
    new = await restored_unchecked(site, target)
    assert await objects_of(new).lost({}) == LOST
    for key, content in blobs.items():
        await new.blobs.upload(key, [content])
    assert await objects_of(new).lost({}) == set()
    assert await objects_of(new).size(POINTER.oid) == len(CONTENT)


async def test_an_object_that_both_have_lost_does_not_hold_back_the_refs(site):
    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs")
    lose(target.inner, "lfs")
    await site.push([(B, None, OLD[0])], *OLD)
    await back_up(site, target, problem_count=1)
    new = await restored_unchecked(site, target)
    assert await new.refs() == await site.refs()
    assert await objects_of(new).lost({}) == LOST


async def test_a_lost_object_that_is_uploaded_at_any_step_is_copied_or_reported(site):
    source = site.blobs = Target(site.blobs)  # So the steps are the calls to the server's own store.
    was_copied = set()
    for step in itertools.count(1):
        lose(source.inner.inner, "lfs")
        source.countdown, source.action = step, lambda: upload(site)
        target = Target()
        await back_up(site, target, problem_count=None)
        objects = objects_of(await restored_unchecked(site, target))
        is_copied = await objects.size(POINTER.oid) is not None
        assert await objects.lost({}) == (set() if is_copied else LOST)
        was_copied.add(is_copied)
        if source.countdown > 0:
            break
    assert was_copied == {True, False}
