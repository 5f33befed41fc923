"""Backups in process, with a collection, a rename or a fault at each step."""

import copy
import itertools
import time

import pytest

from ravenna import layout
from ravenna.blob import open_store
from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import api_pb2 as api
from ravenna.recovery.backup.destination import Destination
from ravenna.recovery.backup.restoring import restore_backup
from ravenna.services.node import data_folder
from ravenna.services.node.offline import run_restore
from tests.support.backups import (
    CONTENT,
    NAMING,
    POINTER,
    Target,
    back_up,
    erase_branch,
    restored,
    upload,
    with_lfs_file,
)
from tests.support.garbage import BASE, DAY, MAIN, OLD, A, B, let_a_compactor_run, start
from tests.support.site import CALLER, NAME, Site


async def test_a_collection_at_any_step_leaves_a_whole_backup(tmp_path):
    for step in itertools.count(1, 3):
        site = await with_lfs_file(tmp_path)
        target = Target()
        target.countdown = step
        target.action = lambda site=site: erase_branch(site)
        await back_up(site, target)
        refs = await (await restored(site, target)).refs()
        assert refs in ({MAIN: BASE[0].oid}, {MAIN: BASE[0].oid, A: NAMING[0].oid})
        if target.countdown > 0:
            break
    assert step > 10


async def test_a_run_that_is_cut_off_at_any_step_leaves_the_old_backup_or_the_new(tmp_path):
    site = await with_lfs_file(tmp_path)
    first = Target()
    await back_up(site, first)
    old_refs = await site.refs()
    await erase_branch(site)
    await site.push([(B, None, OLD[0])], *OLD)
    new_refs = await site.refs()

    outcomes = []
    for step in itertools.count(1):
        target = Target(copy.deepcopy(first.inner))

        async def die(target=target):
            target.countdown = 1  # Every later call fails too.
            raise Unavailable("cut off")

        target.countdown, target.action = step, die
        try:
            await back_up(site, target)
            break
        except Unavailable:
            outcomes.append(await (await restored(site, target)).refs())
    assert [refs for refs, _ in itertools.groupby(outcomes)] == [old_refs, new_refs]


async def test_an_erased_lfs_object_leaves_the_backup_and_can_come_again(tmp_path):
    site = await with_lfs_file(tmp_path)
    target = Target()
    await back_up(site, target)
    await erase_branch(site)
    await back_up(site, target)
    assert CONTENT not in target.inner.blobs.values()
    new = await restored(site, target)
    assert await LfsObjects(new.id, new.blobs, new.runtime).is_erased(POINTER.oid)

    await upload(site)
    await site.push([(A, None, NAMING[0])], *NAMING)
    await back_up(site, target)
    new = await restored(site, target)
    assert await LfsObjects(new.id, new.blobs, new.runtime).size(POINTER.oid) == len(CONTENT)


async def test_what_the_server_has_lost_stays_in_the_backup(tmp_path):
    site = await with_lfs_file(tmp_path)
    target = Target()
    await back_up(site, target)
    for key in list(site.blobs.blobs):
        if "/lfs/" in key or "/packs/" in key:
            await site.blobs.delete(key)
    assert (await back_up(site, target)).deleted_blobs == 0
    await restored(site, target)


async def test_a_log_that_has_been_swept_is_copied_from_its_checkpoint(tmp_path):
    site = await start(tmp_path, checkpoint_segments_max=1)
    target = Target()
    for seconds in 1, 100, 8 * DAY, 700, 30 * DAY, 700:
        await site.push([(B, None, BASE[0])])
        await site.push([(B, BASE[0], None)])
        await let_a_compactor_run(site, seconds)
        await back_up(site, target)
        assert await (await restored(site, target)).refs() == {MAIN: BASE[0].oid}
    assert not [key for key in target.inner.blobs if key.endswith(f"/log/{1:020d}")]


async def test_a_destroyed_repository_leaves_the_backup(tmp_path):
    site = await start(tmp_path)
    target = Target()
    await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name=NAME))
    assert (await back_up(site, target)).repositories == 1
    for seconds in 1, 8 * DAY, 700:
        await let_a_compactor_run(site, seconds)
    assert (await back_up(site, target)).repositories == 0
    assert sorted(target.inner.blobs) == ["backup", "installation"]


async def test_a_rename_during_a_run_leaves_the_name_that_was_copied(tmp_path):
    site = await start(tmp_path)
    target = Target()
    rename = api.RenameRepositoryRequest(name=NAME, new_name="new/name")
    target.once("before upload", lambda: site.api.rename_repository(CALLER, rename))
    await back_up(site, target)
    new = await restored(site, target)
    assert await new.refcas.list_names("", "", 10) == [(NAME, site.id)]
    assert await new.push([(B, None, BASE[0])]) == {B: "ok"}


async def test_a_server_that_is_behind_its_backup_does_not_overwrite_it(tmp_path):
    behind, ahead = await start(tmp_path), await start(tmp_path)  # Both are seeded, and so have the same ids.
    await ahead.push([(B, None, BASE[0])])
    target = Target()
    await back_up(ahead, target)
    with pytest.raises(FailedPrecondition, match="that this server has not"):
        await back_up(behind, target)
    assert B in await (await restored(ahead, target)).refs()


async def test_a_source_that_is_found_damaged_after_it_was_read_leaves_the_old_backup(tmp_path):
    site = await with_lfs_file(tmp_path)
    target = Target()
    await back_up(site, target)
    old_refs = await site.refs()
    await erase_branch(site)

    async def find_damage():
        raise FailedPrecondition("damaged")

    with pytest.raises(FailedPrecondition, match="damaged"):
        await back_up(site, target, check_source=find_damage)
    assert await (await restored(site, target)).refs() == old_refs


async def test_a_run_whose_destination_is_taken_over_commits_nothing(tmp_path):
    site = await start(tmp_path)
    target = Target()
    rival = Destination(target, 0, site.runtime)
    target.once("before upload", lambda: rival.claim("source", ignore_progress))
    with pytest.raises(Aborted, match="taken over"):
        await back_up(site, target)
    assert "backup" not in target.inner.blobs


async def test_a_damaged_repository_that_was_replaced_stops_no_backup_and_is_kept(tmp_path):
    site = await start(tmp_path)
    target = Target()
    await back_up(site, target)
    await site.push([(B, None, OLD[0])], *OLD)
    for key in list(site.blobs.blobs):
        if "/packs/" in key:
            await site.blobs.delete(key)
    site.now += 1
    await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name=NAME))
    await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
    await back_up(site, target, problem_count=1)

    new = Site(site.folder)
    new.now = site.now
    new.blobs.inner = target.inner
    await restore_backup(new.log, new.blobs, new.runtime, ignore_progress)
    assert await new.refcas.list_names("", "", 10) == [
        (NAME, await site.refcas.resolve(NAME)),
        (f"{NAME}-{site.id[:8]}", site.id),
    ]
    state = await new.refcas.load(site.id)
    assert state.header.name == f"{NAME}-{site.id[:8]}"
    assert {name: ref.oid for name, ref in state.refs.targets.items()} == {MAIN: BASE[0].oid}


async def test_a_restore_that_a_run_overtakes_leaves_the_backup_whole(tmp_path):
    site = await with_lfs_file(tmp_path)
    target = Target()
    await back_up(site, target)
    await erase_branch(site)

    new = Site(site.folder)
    new.blobs.inner = target.inner
    new.blobs.once("before replace", lambda: back_up(site, target))
    with pytest.raises(FailedPrecondition, match="a backup has begun"):
        await restore_backup(new.log, new.blobs, new.runtime, ignore_progress)
    assert (await restore_backup(new.log, new.blobs, new.runtime, ignore_progress)).problems == []
    assert await new.fsck() == []
    assert await new.refs() == {MAIN: BASE[0].oid}


async def test_a_folder_is_not_restored_while_a_run_has_it(tmp_path):
    site = await start(tmp_path)
    folder = tmp_path / "backup"
    blob_url = layout.blob_url(None, folder)

    async def restore():
        began_ms = int(time.time() * 1000)
        return await run_restore(tmp_path / "data", None, blob_url, ignore_progress, False, False, began_ms)

    with data_folder.locked(folder):
        async with open_store(blob_url, site.runtime) as target:
            await back_up(site, target)
        with pytest.raises(FailedPrecondition, match="in use by a server or a backup"):
            await restore()
    assert [repository.name for repository in (await restore()).repositories] == [NAME]
