"""What a backup does with an LFS object that the server, or the backup too, has lost."""

import itertools

import pytest

from ravenna.compaction.purge_command import purge_now
from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.records import LfsRecord
from ravenna.packs.store.workspace import ignore_progress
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
from tests.support.packs import blob, commit, tree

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


@pytest.mark.parametrize("refuses_writes", [False, True])
async def test_every_run_reports_an_object_of_which_only_the_backup_knows(site, refuses_writes):
    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs", "lfs-records")
    lose(target.inner, "lfs")
    for _ in range(3):
        if refuses_writes:
            site.blobs.fail_once("before create", Unavailable("no writes"))
        await back_up(site, target, problem_count=1)
    assert await objects_of(site).lost({}) == (set() if refuses_writes else LOST)
    assert await objects_of(await restored_unchecked(site, target)).lost({}) == LOST


async def test_an_object_that_the_server_has_been_told_is_lost_can_be_uploaded_again(site):
    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs", "lfs-records")
    await back_up(site, target)
    assert await objects_of(site).lost({}) == LOST
    await upload(site)
    await back_up(site, target)
    assert await site.fsck() == []


async def test_an_object_that_was_forgotten_and_uploaded_again_leaves_the_backup_once_erased(site):
    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs", "lfs-records")
    await upload(site)
    await erase_branch(site)
    await back_up(site, target)
    assert not [key for key in target.inner.blobs if "/lfs/" in key]
    assert await site.fsck() == []


async def test_a_backup_that_is_refused_tells_the_server_of_no_loss(site):
    async def refuse():
        raise FailedPrecondition("refused")

    target = Target()
    await back_up(site, target)
    lose(site.blobs.inner, "lfs", "lfs-records")
    with pytest.raises(FailedPrecondition, match="refused"):
        await back_up(site, target, check_source=refuse)
    assert await objects_of(site).lost({}) == set()


async def test_a_purged_object_leaves_the_backup_though_its_record_is_lost(site):
    target = Target()
    await back_up(site, target)
    await site.push([(A, NAMING[0], None)])
    _, problems = await purge_now(
        await site.target(), f"sha256:{POINTER.oid}", False, "admin", ignore_progress
    )
    assert problems == []
    lose(site.blobs.inner, "lfs-records")
    await back_up(site, target)
    assert not [key for key in target.inner.blobs if "/lfs/" in key]
    assert await site.fsck() == []


@pytest.mark.parametrize("is_tracked", [False, True])
async def test_fsck_names_a_damaged_record_once_and_a_lost_object_beside_it(site, is_tracked):
    if is_tracked:
        rules = blob(b"file filter=lfs\n")
        file = blob(POINTER.encode())
        root = tree((b"100644", b".gitattributes", rules), (b"100644", b"file", file))
        tip = commit(root)
        assert await site.push([(B, None, tip)], tip, root, rules, file) == {B: "ok"}
    [key] = lose(site.blobs.inner, "lfs-records")
    await site.blobs.upload(key, [b"no record"])
    lost_oid = "f" * 64
    await objects_of(site).records.swap(lost_oid, LfsRecord(used_ms=1))

    damaged, lost = await site.fsck()
    assert key in damaged
    assert f"{lost_oid} was uploaded, and is missing" in lost


async def test_the_blob_of_an_erased_upload_does_not_hide_the_loss_of_the_next_from_fsck(tmp_path):
    site = await with_lfs_file(tmp_path)
    first_blobs = {key: data for key, data in site.blobs.blobs.items() if "/lfs/" in key}
    await erase_branch(site)
    await upload(site)
    lose(site.blobs.inner, "lfs")
    site.blobs.blobs.update(first_blobs)
    [problem] = await site.fsck()
    assert f"{POINTER.oid} was uploaded, and is missing" in problem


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
