"""The check at a start, in process: what it says until it has ended, and that nothing ends it early."""

import asyncio
import errno
import os
import shutil
from contextlib import closing

import pytest

from ravenna.errors import Unavailable
from ravenna.refcas.logstore import Swap
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import ThreadPool
from ravenna.services.node import live_copy
from ravenna.services.node.start_check import StartCheck
from tests.support.garbage import BASE, MAIN, start
from tests.support.memory import InlineThreads


async def opened(site, folder):
    check = StartCheck(site.log, site.blobs, site.runtime, folder, (folder / "blobs").as_uri())
    await check.open()
    return check


@pytest.mark.parametrize("is_copy", [False, True], ids=["killed", "copied"])
async def test_only_a_copy_is_not_ready_while_the_check_outlasts_the_start(tmp_path, is_copy):
    site = await start(tmp_path, start_check_wait_seconds=0)
    folder = tmp_path / "data"
    folder.mkdir()
    live_copy.set_mark(folder)
    if is_copy:
        folder = shutil.copytree(folder, tmp_path / "copy")
    check = await opened(site, folder)
    with site.log.pause_once("before scan") as pause:
        running = asyncio.create_task(check.run())
        await pause.reached()
        await check.wait()
        assert (check.is_torn, check.summary) == (is_copy, "the repositories are still being checked")
    await running
    assert (check.is_torn, check.summary) == (False, "")
    assert not (await opened(site, folder)).is_torn


@pytest.mark.parametrize(
    ("count", "end", "is_copy", "waits"),
    [
        (255, "stopped", False, True),
        (256, "stopped", False, False),
        (256, "killed", False, False),
        (256, "stopped with damage", False, True),
        (256, "killed, and then stopped before its check", False, True),
        (256, "stopped", True, True),
        (256, "killed", True, True),
    ],
)
async def test_a_restart_does_not_wait_for_many_repositories(tmp_path, count, end, is_copy, waits):
    site = await start(tmp_path, start_check_wait_seconds=3600)
    for number in range(1, count):  # The site has one already.
        await site.push([(MAIN, None, BASE[0])], *BASE, name=f"many/{number}")
    folder = tmp_path / "data"
    folder.mkdir()
    live_copy.set_mark(folder)
    if end.startswith("killed, and"):
        await (await opened(site, folder)).close()
    elif end != "killed":
        live_copy.clear_mark(folder, is_damaged=end == "stopped with damage")
    if is_copy:
        folder = shutil.copytree(folder, tmp_path / "copy")
    check = await opened(site, folder)
    waiting = asyncio.create_task(check.wait())
    with site.log.pause_once("before head") as pause:
        running = asyncio.create_task(check.run())
        await pause.reached()
        await asyncio.sleep(0)
        assert waiting.done() != waits
        assert check.summary == "the repositories are still being checked"
    running.cancel()
    waiting.cancel()


@pytest.mark.parametrize("fault", [Unavailable("down"), ValueError("a bug")])
async def test_a_failed_check_is_made_again_and_holds_up_no_other(tmp_path, fault):
    site = await start(tmp_path, start_check_again_seconds=0)
    await site.push([(MAIN, None, BASE[0])], *BASE, name="z/last")
    for key in [key for key in site.blobs.blobs if "/packs/" in key]:
        await site.blobs.delete(key)
    check = await opened(site, tmp_path)
    site.log.fail_once("before head", fault)
    running = asyncio.create_task(check.run())
    await check.has_seen_all.wait()
    assert "z/last: its log names" in check.warning()
    async with asyncio.timeout(60):
        while not check.summary.startswith("2 repositories"):
            await asyncio.sleep(0.001)
    running.cancel()


def change_again(path, earlier):
    """Move a file's change time past that of `earlier`, as `chown` does, however coarse the clock is."""
    earlier_ns = earlier.stat().st_ctime_ns
    while path.stat().st_ctime_ns <= earlier_ns:
        path.chmod(path.stat().st_mode)


def renamed(folder):
    return folder.rename(folder.with_name("renamed"))


def renumbered(folder):
    shutil.copy2(folder / "running", folder / "other")
    (folder / "other").replace(folder / "running")
    return folder


def given_another_owner(folder):
    for name in "lock", "running":
        change_again(folder / name, folder / name)
    return folder


def without_its_lock(folder):
    (folder / "lock").unlink()
    return folder


def cut_off_from_power(folder):
    (folder / "running").write_bytes(bytes(40))
    return folder


def copied(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"))
    change_again(copy / "lock", folder / "lock")
    return copy


def overwritten_by_its_copy(folder):
    """The files keep their inode numbers, as they may also by chance."""
    shutil.copytree(copied(folder), folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    change_again(folder / "lock", folder / "lock")
    return folder


@pytest.mark.parametrize(
    ("event", "is_copy"),
    [
        (renamed, False),
        (renumbered, False),
        (given_another_owner, False),
        (without_its_lock, False),
        (cut_off_from_power, False),
        (copied, True),
        (overwritten_by_its_copy, True),
    ],
)
def test_only_a_copy_of_a_killed_servers_folder_is_taken_for_one(tmp_path, event, is_copy):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "lock").touch()
    live_copy.set_mark(folder)
    folder = event(folder)
    assert live_copy.is_copy(folder, (folder / "blobs").as_uri()) == is_copy


@pytest.mark.parametrize("way", ["after a removal", "over a stopped server's folder"])
def test_a_copy_that_is_put_back_in_the_same_place_is_still_one(tmp_path, way):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "lock").touch()
    live_copy.set_mark(folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    if way == "after a removal":  # The file system may give the new files the same inode numbers.
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)
    else:  # A tool that syncs folders may leave the lock file alone.
        live_copy.clear_mark(folder)
        (folder / "stopped").unlink()
        shutil.copy2(copy / "running", folder)
    assert live_copy.is_copy(folder, (folder / "blobs").as_uri())


def marked_copy(tmp_path):
    (tmp_path / "data").mkdir()
    live_copy.set_mark(tmp_path / "data")
    return shutil.copytree(tmp_path / "data", tmp_path / "copy")


async def test_a_copy_can_be_accepted_before_every_repository_is_checked(tmp_path):
    site = await start(tmp_path)
    folder = marked_copy(tmp_path)
    check = await opened(site, folder)
    with site.log.pause_once("before head") as first_repository:
        running = asyncio.create_task(check.run())
        await first_repository.reached()
        (folder / "running").unlink()
    with site.log.pause_once("before scan") as its_notes:
        await its_notes.reached()
    with site.log.pause_once("before scan") as next_page:
        await next_page.reached()
        assert (check.is_torn, check.summary) == (False, "the repositories are still being checked")
    await running


@pytest.mark.parametrize("is_recognized", [False, True], ids=["elsewhere", "over a killed server's folder"])
async def test_a_copy_is_not_ready_if_the_files_of_its_log_are_from_different_moments(
    tmp_path, is_recognized
):
    site = await start(tmp_path)
    folder = marked_copy(tmp_path)
    if is_recognized:
        live_copy.set_mark(folder)
    await (await opened(site, folder)).close()  # A stop before the check must not count as a clean one.
    path = tmp_path / "data" / "log.sqlite"
    with closing(ThreadPool(1, "log")) as thread:

        async def open_and_write(keys, size_bytes):
            log = SqliteLog(path, thread)
            await log.open()
            assert await log.swap([Swap(key, await log.get(key), os.urandom(size_bytes)) for key in keys])
            return log

        # Each close moves the write-ahead log into the main file, which the copy has from before the second.
        await (await open_and_write([f"other/{number}" for number in range(200)], 100)).close()
        shutil.copy(path, folder)
        await (await open_and_write([f"other/{number}" for number in range(0, 200, 2)], 300)).close()
        log = await open_and_write(["other/last"], 3000)
        shutil.copy(f"{path}-wal", folder)
        assert await log.find_damage() == ""
        await log.close()

        log = SqliteLog(folder / "log.sqlite", thread)
        await log.open()
        check = StartCheck(log, site.blobs, site.runtime, folder, (folder / "blobs").as_uri())
        await check.open()
        await check.run()
        await log.close()
    assert (check.is_torn, check.summary) == (True, "the log in the data folder is damaged")
    assert "ravenna restore" in check.warning()
    await check.close()
    assert live_copy.may_be_copy(folder) and not live_copy.is_known(folder)


async def test_a_start_after_a_stop_with_damage_waits_even_if_a_crash_came_before(tmp_path):
    site = await start(tmp_path)
    for key in site.stored_packs():
        await site.blobs.delete(key)
    live_copy.set_mark(tmp_path)
    check = await opened(site, tmp_path)
    running = asyncio.create_task(check.run())
    await check.has_seen_all.wait()
    running.cancel()
    await check.close()
    assert (live_copy.is_known(tmp_path), live_copy.may_be_copy(tmp_path)) == (False, True)


async def test_a_log_that_cannot_be_read_for_a_while_is_not_called_damaged(tmp_path):
    site = await start(tmp_path, start_check_again_seconds=0)
    live_copy.set_mark(tmp_path)
    log = SqliteLog(tmp_path / "log.sqlite", InlineThreads())
    await log.open()
    interruptions = iter([True])
    log._db.set_progress_handler(lambda: next(interruptions, False), 1)
    check = StartCheck(log, site.blobs, site.runtime, tmp_path, (tmp_path / "blobs").as_uri())
    await check.open()
    await check.run()
    await log.close()
    assert (list(interruptions), check.is_torn, check.summary) == ([], False, "")


async def test_a_mark_that_cannot_be_read_for_a_while_does_not_accept_a_copy(tmp_path, monkeypatch):
    site = await start(tmp_path)
    for key in [key for key in site.blobs.blobs if "/packs/" in key]:
        await site.blobs.delete(key)
    folder = marked_copy(tmp_path)
    check = await opened(site, folder)

    def fail(path):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(live_copy, "read_line", fail)
        patch.setattr(live_copy.os, "listdir", fail)
        running = asyncio.create_task(check.run())
        await check.has_seen_all.wait()
    running.cancel()
    assert live_copy.is_copy(folder, (folder / "blobs").as_uri())
