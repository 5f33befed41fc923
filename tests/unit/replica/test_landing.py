"""Landings that wait, share a batch, or race other writes."""

import asyncio

import pytest

from ravenna.client import NotFound
from ravenna.proto import api_pb2 as api
from tests.support import packs
from tests.support.edits import files_of, nested, put
from tests.support.garbage import BASE, MAIN, OLD, gc, start
from tests.support.memory import settled
from tests.support.site import CALLER, NAME

BASE_FILE = b"100644", b"base"


async def test_the_objects_of_a_waiting_landing_count_as_buffered(tmp_path):
    site = await start(tmp_path)
    change = packs.snapshot(bytes(1_000_000), BASE[0])
    with site.refcas.pause_once("before commit") as pause:
        first = asyncio.create_task(put(site.replica, {"a": "1"}, expected=BASE[0].hex, land=True))
        await pause.reached()
        counted = asyncio.Event()
        land = site.replica.queues.land

        def note_and_land(*arguments):
            counted.set()
            return land(*arguments)

        site.replica.queues.land = note_and_land
        second = asyncio.create_task(site.push([(b"refs/land/main", None, change[0])], *change))
        await asyncio.wait_for(counted.wait(), 30)
        assert site.replica.buffered_bytes.total >= 1_000_000
    await asyncio.gather(first, second)
    assert site.replica.buffered_bytes.total == 0


async def queued(site, *changes):
    """Each from BASE, and all while the first is being committed. Returns the tasks."""
    tasks = []
    with site.refcas.pause_once("before commit") as pause:
        for files in changes:
            tasks.append(asyncio.create_task(put(site.replica, files, expected=BASE[0].hex, land=True)))
            await pause.reached()
            await settled()
        assert not any(task.done() for task in tasks)
    return tasks


async def test_those_that_wait_share_a_record_in_order_and_a_conflict_holds_up_none(tmp_path):
    site = await start(tmp_path, landing_batch_seconds=600)
    appends = site.log.calls["append"]
    results = await asyncio.gather(
        *await queued(site, {"a": "1"}, {"b": "1"}, {"b": "2"}, {"b": "1"}, {"c": "1"})
    )
    first = results[0].version
    assert [(r.outcome, r.version - first, r.conflicts) for r in results] == [
        ("committed", 0, []),
        ("rebased", 1, []),
        ("conflict", 1, ["b"]),
        ("unchanged", 1, []),
        ("rebased", 2, []),
    ]
    assert site.log.calls["append"] == appends + 2
    assert await files_of(site.replica) == {"a": "1", "b": "1", "c": "1", "file": "base"}


async def test_a_batch_that_is_outrun_is_worked_out_again(tmp_path):
    site = await start(tmp_path, landing_batch_seconds=600)
    tasks = await queued(site, {"a": "1"}, {"b": "1"}, {"b": "2"})
    site.refcas.once("before commit", lambda: put(site.new_replica(), {"b": "2"}, land=True))
    assert [r.outcome for r in await asyncio.gather(*tasks)] == ["committed", "conflict", "unchanged"]
    assert (await files_of(site.replica), await site.fsck()) == ({"a": "1", "b": "2", "file": "base"}, [])


async def test_a_landing_whose_base_is_collected_spoils_no_other(tmp_path):
    site = await start(tmp_path, landing_batch_seconds=600)
    keeps_old_file = packs.tree((b"100644", b"file", BASE[2]), (b"100644", b"old", OLD[2]))
    head = packs.commit(keeps_old_file, BASE[0])
    with site.refcas.pause_once("before commit") as pause:
        first = asyncio.create_task(put(site.replica, {"a": "1"}, land=True))
        await pause.reached()
        spoiled = asyncio.create_task(site.push([(b"refs/land/main", None, head)], head, keeps_old_file))
        last = asyncio.create_task(put(site.replica, {"b": "1"}, land=True))
        await settled()
        await gc(site)
    assert "missing necessary objects" in (await spoiled)[b"refs/land/main"]
    await asyncio.gather(first, last)
    assert (await files_of(site.replica), await site.fsck()) == ({"a": "1", "b": "1", "file": "base"}, [])


async def test_a_landing_does_not_follow_its_repository_to_another_name(tmp_path):
    site = await start(tmp_path)
    rename = api.RenameRepositoryRequest(name=NAME, new_name="test/other")
    site.refcas.once("before commit", lambda: site.api.rename_repository(CALLER, rename))
    with pytest.raises(NotFound):
        await put(site.replica, {"a": "1"}, land=True)
    assert await site.refs("test/other") == {MAIN: BASE[0].oid}


@pytest.mark.parametrize(("remembered", "distant_bytes"), [(4, 1), (4, 10_000), (1000, 1)])
async def test_what_has_landed_is_known_however_far_back_it_lies(tmp_path, remembered, distant_bytes):
    site, one = (
        await start(tmp_path, mainline_commits_max=remembered, distant_history_bytes_max=distant_bytes),
        nested({"file": BASE_FILE, "a": BASE_FILE}),
    )
    two = nested({"file": BASE_FILE, "a": BASE_FILE, "b": BASE_FILE})
    first = packs.commit(one[0], BASE[0])
    second = packs.commit(two[0], first)
    await put(site.replica, {"n": "moved"})
    await site.push([(b"refs/land/main", None, first)], first, one[0])
    for n in range(8):
        site.now += 1
        await put(site.replica, {"a": str(n)})
    assert await site.push(
        [(b"refs/land/main", None, second)], second, two[0], replica=site.new_replica()
    ) == {b"refs/land/main": "ok"}
    assert await files_of(site.replica) == {"file": "base", "a": "7", "b": "base", "n": "moved"}
