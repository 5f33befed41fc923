"""The log of a quiet repository goes when its retention ends."""

import pytest

from ravenna.compaction import sweep
from ravenna.errors import DiskFull
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, Archive
from tests.support.garbage import A, let_days_pass, start


def segments_naming(site, ref):
    return [key for key, data in site.blobs.blobs.items() if f"/{SEGMENTS}/" in key and ref in data]


async def test_no_segment_names_a_deleted_branch_once_its_retention_has_ended(tmp_path):
    site = await start(tmp_path)
    await let_days_pass(site, 6)
    assert segments_naming(site, A)
    await let_days_pass(site, 4)
    assert not segments_naming(site, A)
    assert await site.fsck() == []


@pytest.fixture
async def unswept(tmp_path, monkeypatch):
    """A site whose history has moved on past a branch's segments, which the sweep has yet to delete."""

    async def no_keys(*_):
        return []

    site = await start(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sweep, "_obsolete_archive_keys", no_keys)
        await let_days_pass(site, 10)
    assert segments_naming(site, A)
    return site


def sweep_once_checkpoints_are_listed(site, monkeypatch):
    keys = Archive.keys

    async def list_and_sweep(archive, directory):
        listed = await keys(archive, directory)
        if directory == CHECKPOINTS:
            monkeypatch.setattr(Archive, "keys", keys)
            await sweep.sweep_by_listing(await site.target(), 0)
        return listed

    monkeypatch.setattr(Archive, "keys", list_and_sweep)


async def test_fsck_takes_no_sweep_for_damage(unswept, monkeypatch):
    sweep_once_checkpoints_are_listed(unswept, monkeypatch)
    assert await unswept.fsck() == []
    assert not segments_naming(unswept, A)


async def test_the_check_for_missing_history_takes_no_sweep_for_a_loss(unswept, monkeypatch):
    target = await unswept.target()
    await target.refresh()
    archived = await unswept.refcas.archive_log(unswept.id, checkpoint=False)
    sweep_once_checkpoints_are_listed(unswept, monkeypatch)
    await target.archive.require_history(target.state.history_version, archived.version)
    assert not segments_naming(unswept, A)


async def test_a_disk_with_no_room_for_that_checkpoint_stops_no_collection(tmp_path, monkeypatch):
    async def no_room(*_):
        raise DiskFull("no room")

    site = await start(tmp_path)
    monkeypatch.setattr(Archive, "add_checkpoint_by_replay", no_room)
    await let_days_pass(site, 10)
    assert (await site.refcas.load(site.id)).history_version
    assert await site.fsck() == []
