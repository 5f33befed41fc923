"""The notes of LFS uploads: when they are written, what they show to be lost, and when they go."""

import asyncio
import hashlib

import pytest

from ravenna.errors import Unavailable
from ravenna.git.lfs import Pointer
from ravenna.packs.lfs.note_sweep import sweep_notes
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.records import LfsRecord
from ravenna.packs.lfs.upload_notes import UploadNoteWriter, noted_uploads, read_notes
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.logstore import KEYS_MAX, Swap
from tests.support.garbage import DAY, let_days_pass, start
from tests.support.memory import settled


def objects_of(site, repository_id=None):
    notes = UploadNoteWriter(site.refcas, site.runtime)
    return LfsObjects(repository_id or site.id, site.blobs, site.runtime, notes)


def oid_of(content):
    return hashlib.sha256(content).hexdigest()


async def upload(objects, content=b"large"):
    async def chunks():
        yield content

    await objects.put(Pointer(oid_of(content), len(content)), chunks())
    return oid_of(content)


async def miss_uploads(site):
    """Take away every object and its record."""
    for key in [key for key in site.blobs.blobs if "/lfs" in key]:
        await site.blobs.delete(key)


async def erase(objects, oid):
    record = await objects.records.get(oid)
    await objects.records.swap(oid, LfsRecord(record.generation + 1, tag=record.tag))
    await objects.delete(oid, record.generation)


async def lost(site):
    return await objects_of(site).lost(await noted_uploads(site.log.scan, site.id))


async def count_notes(site):
    return len([note async for note in read_notes(site.log.scan)])


async def test_uploads_that_wait_together_share_a_note(tmp_path):
    site = await start(tmp_path)
    objects = objects_of(site)
    with site.log.pause_once("before swap") as pause:
        uploads = [asyncio.create_task(upload(objects, b"first"))]
        await pause.reached()
        uploads += [asyncio.create_task(upload(objects, b"%d" % n)) for n in range(KEYS_MAX + 1)]
        await settled()
        assert not any(task.done() for task in uploads)
    oids = set(await asyncio.gather(*uploads))
    assert (await count_notes(site), await lost(site)) == (3, set())
    await miss_uploads(site)
    assert await lost(site) == oids


async def test_an_object_is_not_called_present_until_its_note_is_written(tmp_path):
    site = await start(tmp_path)
    objects = objects_of(site)
    oid = oid_of(b"large")
    for attempt in lambda: upload(objects), lambda: objects.claim(oid):
        site.log.fail_once("before swap", Unavailable("down"))
        with pytest.raises(Unavailable, match="down"):
            await attempt()
    for _ in range(2):
        assert await objects.claim(oid) == len(b"large")
        assert await count_notes(site) == 1


async def test_an_erased_object_is_lost_only_if_a_later_upload_is_missed(tmp_path):
    site = await start(tmp_path)
    objects = objects_of(site)
    await erase(objects, await upload(objects))
    assert await lost(site) == set()

    before_upload = dict(site.blobs.blobs)
    oid = await upload(objects)
    site.blobs.blobs.clear()
    site.blobs.blobs.update(before_upload)
    assert await lost(site) == {oid}


@pytest.mark.parametrize("folder", ["/lfs-records/", "/lfs/"])
async def test_an_object_is_lost_if_its_record_and_its_blob_are_of_different_generations(tmp_path, folder):
    site = await start(tmp_path)
    objects = objects_of(site)
    oid = await upload(objects)
    stale = {key: blob for key, blob in site.blobs.blobs.items() if folder in key}
    await erase(objects, oid)
    await upload(objects)
    assert await lost(site) == set()

    for key in [key for key in site.blobs.blobs if folder in key]:
        del site.blobs.blobs[key]
    site.blobs.blobs.update(stale)
    assert (await objects.size(oid), await lost(site)) == (None, {oid})


async def test_a_condemned_object_is_lost_only_if_it_has_been_uploaded_since(tmp_path):
    site = await start(tmp_path)
    objects = objects_of(site)
    oid = await upload(objects)
    record = await objects.records.get(oid)
    await objects.records.swap(oid, record._replace(condemned=True))
    assert (await objects.lost({oid: 0}), await objects.lost({oid: 1})) == (set(), {oid})


async def test_a_damaged_note_fails_no_check_and_is_deleted_in_its_time(tmp_path):
    site = await start(tmp_path)
    await upload(objects_of(site))
    [note] = [note async for note in read_notes(site.log.scan)]
    assert await site.log.swap([Swap(note.key, note.stored, note.stored[:-1] + b"x")])
    assert await site.fsck() == []
    site.now += 8 * DAY
    await sweep_notes(site.refcas, site.blobs, site.runtime)
    assert await count_notes(site) == 0


async def test_old_notes_are_deleted_unless_they_show_a_loss(tmp_path):
    site = await start(tmp_path)
    objects = objects_of(site)
    missed = await upload(objects, b"missed")
    await upload(objects_of(site, "f" * 32))  # as by a fork that fails
    await miss_uploads(site)
    for number in range(KEYS_MAX + 1):
        await upload(objects, b"%d" % number)
    site.now += 6 * DAY
    recent = await upload(objects, b"recent")
    site.now += 2 * DAY

    await sweep_notes(site.refcas, site.blobs, site.runtime)
    assert await count_notes(site) == 2
    assert await noted_uploads(site.log.scan, site.id) == {missed: 0, recent: 0}


async def test_the_notes_of_a_destroyed_repository_are_deleted(tmp_path):
    site = await start(tmp_path)
    await upload(objects_of(site))
    await site.change(delete=pb.Delete())
    await let_days_pass(site, 40)
    assert not [key for key in site.blobs.blobs if "/lfs" in key]
    assert await count_notes(site) == 1
    await sweep_notes(site.refcas, site.blobs, site.runtime)
    assert await count_notes(site) == 0
