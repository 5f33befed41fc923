"""The check at a start, in process: what it says until it has ended, and that nothing ends it early."""

import asyncio
import shutil

import pytest

from ravenna.errors import Unavailable
from ravenna.services.node import live_copy
from ravenna.services.node.start_check import StartCheck
from tests.support.garbage import BASE, MAIN, start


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
