"""LFS objects that only discarded commits named are erased, and no race erases one that is needed."""

import asyncio
import hashlib
import random

import pytest

from ravenna.compaction import commands, lfs
from ravenna.errors import Aborted, Unavailable
from ravenna.git.lfs import Pointer
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from tests.support import garbage, packs
from tests.support.garbage import DAY, A, B, gc, let_days_pass
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME

CONTENT = random.Random(1).randbytes(1000)
POINTER = Pointer(hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))
NAMING = snapshot(POINTER.encode())
HOUR = 1 / 24


@pytest.fixture
async def site(tmp_path):
    """The object is uploaded, and branch A names it."""
    made = await garbage.start(tmp_path)
    await upload(made)
    await made.push([(A, None, NAMING[0])], *NAMING)
    yield made
    assert await made.fsck() == []
    await made.runtime.tasks.wait()


def objects_of(site, repository_id=None):
    return LfsObjects(repository_id or site.id, site.blobs, site.runtime)


async def upload(site):
    async def chunks():
        yield CONTENT

    await objects_of(site).put(POINTER, chunks())


async def download(site, repository_id=None):
    objects = objects_of(site, repository_id)
    if await objects.size(POINTER.oid) is None:
        return None
    return b"".join([piece async for piece in objects.read(POINTER)])


async def delete_branch(site):
    assert await site.push([(A, NAMING[0], None)]) == {A: "ok"}


def is_stored(site):
    return CONTENT in site.blobs.blobs.values()


def before_step(site, step, action):
    """Run an action once, just before an erasure condemns the object, raises its generation or deletes it."""
    method, mark, skipped = {
        "condemn": ("replace", "/lfs-records/", 0),
        "raise": ("replace", "/lfs-records/", 1),
        "delete": ("delete", "/lfs/", 0),
    }[step]
    inner = getattr(site.blobs.inner, method)
    calls = []

    async def call(key, *arguments):
        if mark in key:
            calls.append(key)
            if len(calls) == skipped + 1:
                await action()
        return await inner(key, *arguments)

    setattr(site.blobs, method, call)


async def test_it_goes_by_itself_within_a_day_of_its_commit_leaving_retention(site):
    await delete_branch(site)
    await let_days_pass(site, 7 - HOUR)
    assert await download(site) == CONTENT
    await let_days_pass(site, 1 + 2 * HOUR)
    assert not is_stored(site)
    await upload(site)
    assert await download(site) == CONTENT


async def test_being_reported_present_starts_its_retention_anew(site):
    await delete_branch(site)
    await let_days_pass(site, 6)
    assert await objects_of(site).claim(POINTER.oid) == len(CONTENT)
    await let_days_pass(site, 7 - HOUR)
    assert NAMING[2].oid not in await site.objects()
    assert await download(site) == CONTENT
    await let_days_pass(site, 1 + 2 * HOUR)
    assert not is_stored(site)


async def test_with_no_retention_a_push_still_has_time_to_follow_its_upload(site):
    await site.change(configure=pb.Settings(retain_seconds=0))
    await delete_branch(site)
    await let_days_pass(site, 6 * HOUR)
    assert NAMING[2].oid not in await site.objects()
    await site.push([(B, None, NAMING[0])], *NAMING)
    await let_days_pass(site, 5)
    assert await download(site) == CONTENT
    await site.push([(B, NAMING[0], None)])
    await let_days_pass(site, 1)
    assert not is_stored(site)


async def test_one_that_no_commit_here_named_stays(tmp_path):
    site = await garbage.start(tmp_path)
    await upload(site)
    await let_days_pass(site, 30)
    assert await gc(site) == []
    assert await download(site) == CONTENT


@pytest.mark.parametrize("text", [POINTER.encode().replace(b"\n", b"\r\n"), POINTER.encode() + b"future 1\n"])
async def test_one_that_another_file_names_stays(site, text):
    other = snapshot(text)
    await site.push([(B, None, other[0])], *other)
    await delete_branch(site)
    assert await gc(site) == []
    assert await download(site) == CONTENT


async def test_one_that_the_release_stored_has_no_record_and_goes_too(site):
    for key in [key for key in site.blobs.blobs if "/lfs-records/" in key]:
        del site.blobs.blobs[key]
    assert await download(site) == CONTENT
    await delete_branch(site)
    await commands.collect_now(await site.target(), 0, False, ignore_progress)
    assert is_stored(site)  # It was uploaded just now.
    await let_days_pass(site, 8 + HOUR)
    assert not is_stored(site)


@pytest.mark.parametrize("step", ["condemn", "raise"])
@pytest.mark.parametrize("use", ["upload", "present"])
async def test_a_use_during_the_erasure_keeps_it_and_gc_says_so(site, step, use):
    await delete_branch(site)

    async def make_use():
        if use == "upload":
            await upload(site)
        else:
            assert await objects_of(site).claim(POINTER.oid) == len(CONTENT)

    before_step(site, step, make_use)
    assert [POINTER.oid in problem for problem in await gc(site)] == [True]
    assert await download(site) == CONTENT
    assert (await gc(site), is_stored(site)) == ([], False)


async def test_a_late_delete_does_not_hit_a_new_upload(site):
    await delete_branch(site)

    async def upload_again():
        assert await objects_of(site).claim(POINTER.oid) is None
        await upload(site)

    before_step(site, "delete", upload_again)
    await gc(site)
    assert await download(site) == CONTENT


async def test_the_answer_present_is_not_given_for_an_object_that_was_erased_meanwhile(site):
    await delete_branch(site)
    site.blobs.once("after size", lambda: gc(site))
    assert await objects_of(site).claim(POINTER.oid) is None


async def test_an_upload_that_an_erasure_overtakes_is_not_acknowledged(site):
    await delete_branch(site)
    site.blobs.once("before upload_stream", lambda: gc(site))
    with pytest.raises(Unavailable, match="upload it again"):
        await upload(site)
    assert not is_stored(site)


async def test_a_push_that_names_it_while_it_can_be_downloaded_keeps_it(site):
    await delete_branch(site)

    async def push():
        assert await site.push([(B, None, NAMING[0])], *NAMING) == {B: "ok"}
        assert await download(site) == CONTENT

    before_step(site, "condemn", push)
    assert await gc(site) == []
    assert await download(site) == CONTENT


async def test_an_undo_during_the_collection_keeps_it(site):
    await delete_branch(site)
    commit = site.refcas.inner.commit

    async def undo_before_condemning(repository_id, its):
        if its.transactions[0].HasField("condemn") and A not in await site.refs():
            assert await site.push([(A, None, NAMING[0])]) == {A: "ok"}
        return await commit(repository_id, its)

    site.refcas.commit = undo_before_condemning
    assert await gc(site) == []
    assert await download(site) == CONTENT


@pytest.mark.parametrize("step", ["condemn", "raise", "delete"])
async def test_a_worker_finishes_what_a_dead_one_began(site, step):
    async def die():
        raise Unavailable("down")

    await delete_branch(site)
    before_step(site, step, die)
    with pytest.raises(Unavailable):
        await gc(site)
    await let_days_pass(site, 8 + HOUR if step == "condemn" else HOUR)
    assert not is_stored(site)
    assert not [key for key in site.blobs.blobs if "/lfs-orphans/" in key]


async def fork(site):
    request = api.ForkRepositoryRequest(name=NAME, new_name="test/fork")
    return [progress async for progress in site.api.fork_repository(CALLER, request)][-1].repository.id


async def test_a_fork_is_never_made_without_an_object_that_its_refs_name(site):
    with site.blobs.pause_once("after upload") as pause:
        forking = asyncio.create_task(fork(site))
        await pause.reached()
        await delete_branch(site)
        await gc(site)
    with pytest.raises(Aborted, match="try again"):
        await forking
    assert await site.refcas.resolve("test/fork") is None


async def test_a_fork_does_not_get_an_orphan_that_is_waiting_to_go(site):
    await delete_branch(site)
    await commands.collect_now(await site.target(), 0, False, ignore_progress)
    assert (await download(site), await download(site, await fork(site))) == (CONTENT, None)


async def test_a_destruction_takes_the_records_too(site):
    await site.change(delete=pb.Delete())
    await garbage.let_a_compactor_run(site, 8 * DAY)
    assert not [key for key in site.blobs.blobs if "/lfs" in key]


async def erase(site):
    await delete_branch(site)
    assert (await gc(site), is_stored(site)) == ([], False)


def padding(size_bytes):
    """A file that makes a pack large enough to be checked in a thread, or in a helper."""
    return packs.blob(random.Random(2).randbytes(size_bytes))


@pytest.mark.parametrize("size_bytes", [1, 2**19, 2**21])
async def test_a_pointer_to_an_erased_object_is_refused_until_it_is_uploaded(site, size_bytes):
    await erase(site)
    push = [(B, None, NAMING[0])], *NAMING, padding(size_bytes)
    assert f"LFS object {POINTER.oid} has been erased" in (await site.push(*push))[B]
    assert B not in await site.refs()
    await upload(site)
    assert await site.push(*push) == {B: "ok"}


async def test_a_pointer_to_an_object_that_was_never_here_is_accepted(site):
    await erase(site)
    other = snapshot(Pointer("1" * 64, 5).encode())
    assert await site.push([(B, None, other[0])], *other) == {B: "ok"}


async def test_records_are_read_only_for_pointers_and_only_once_something_has_been_erased(site):
    keys = []

    async def get_tagged(key):
        keys.append(key)
        return await site.blobs.inner.get_tagged(key)

    async def reads_for(ref, content):
        keys.clear()
        objects = snapshot(content)
        assert await site.push([(ref, None, objects[0])], *objects) == {ref: "ok"}
        return sum("/lfs-records/" in key for key in keys)

    site.blobs.get_tagged = get_tagged
    assert await reads_for(b"refs/heads/1", Pointer("1" * 64, 5).encode()) == 0
    await erase(site)
    assert await reads_for(b"refs/heads/2", b"x" * 130) == 0
    assert await reads_for(b"refs/heads/3", Pointer("3" * 64, 5).encode()) == 1


@pytest.mark.parametrize("size_bytes", [1, 2**21])
@pytest.mark.parametrize("checked_at", ["start", "condemn"])
async def test_a_push_that_an_erasure_overtakes_is_refused(site, size_bytes, checked_at):
    await delete_branch(site)
    await commands.collect_now(await site.target(), 0, False, ignore_progress)
    pushes = []
    with site.blobs.pause_once("after upload") as pause:

        async def begin_push():
            pushes.append(
                asyncio.create_task(site.push([(B, None, NAMING[0])], *NAMING, padding(size_bytes)))
            )
            await pause.reached()

        if checked_at == "start":
            await begin_push()
        else:
            before_step(site, "condemn", begin_push)
        await lfs.erase_orphans(await site.target(), site.runtime.now_ms(), 0, 0)
        assert not is_stored(site)
    assert "has been erased" in (await pushes[0])[B]
