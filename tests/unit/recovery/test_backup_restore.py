"""A restore of a backup that is cut off, and what follows it."""

import asyncio
import copy
import dataclasses
import itertools
import random
from contextlib import suppress

import pytest

from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import api_pb2 as api
from ravenna.recovery.backup.destination import MANIFEST
from ravenna.recovery.backup.restoring import conclude_restore, holds_backup, restore_backup
from ravenna.recovery.restore import restore
from ravenna.refcas import installation
from tests.support.backups import Target, back_up, with_lfs_file
from tests.support.garbage import OLD, B
from tests.support.memory import MemoryLog, settled
from tests.support.site import CALLER, NAME, Site

TOKEN_KEY = "tokens/example"


class Cutter:
    """Fails every call to a site's two stores, from the one with this number on."""

    def __init__(self, site, step):
        self._calls_left = step
        self._stores = site.blobs, site.log

    def __enter__(self):
        for store in self._stores:
            store.at = self._count

    def __exit__(self, *_):
        for store in self._stores:
            del store.at

    async def _count(self, point):
        self._calls_left -= point.startswith("before")
        if self._calls_left <= 0:
            raise Unavailable("cut off")


@pytest.fixture
async def backup(tmp_path):
    """A backup with a token, an LFS object, and two repositories of one name."""
    site = await with_lfs_file(tmp_path)
    site.log.catalog[TOKEN_KEY] = b"its record"
    target = Target()
    await back_up(site, target)
    await site.push([(B, None, OLD[0])], *OLD)
    for key in [key for key in site.blobs.blobs if "/packs/" in key]:
        await site.blobs.delete(key)
    await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name=NAME))
    site.now += 1
    await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
    await back_up(site, target, problem_count=1)
    return target.inner


def site_on(backup, folder):
    site = Site(folder)
    site.blobs.inner = copy.deepcopy(backup)
    return site


async def run_restore(site):
    """Do as `ravenna restore` does."""
    command = restore_backup if await holds_backup(site.blobs, site.runtime) else restore
    return await command(site.log, site.blobs, site.runtime, ignore_progress)


async def is_cut_off(site, step):
    with Cutter(site, step):
        try:
            await run_restore(site)
            return False
        except Unavailable:
            await settled()
            return True


async def assert_restored(site, expected):
    await installation.pair(site.log, site.blobs, site.runtime)
    assert MANIFEST not in site.blobs.blobs
    assert TOKEN_KEY in site.log.catalog
    assert await site.refcas.list_names("", "", 10) == [(name, id) for name, id, _ in expected.repositories]
    for repository in expected.repositories:
        assert await site.fsck(repository.id) == []


async def test_a_restore_that_is_cut_off_at_any_step_can_be_run_again(backup, tmp_path):
    expected = await run_restore(site_on(backup, tmp_path))
    assert len(expected.repositories) == 2
    for step in itertools.count(1):
        site = site_on(backup, tmp_path)
        if not await is_cut_off(site, step):
            break
        if MANIFEST in site.blobs.blobs:
            assert (await run_restore(site))[1:] == expected[1:]
        else:
            with pytest.raises(FailedPrecondition, match="just start the server"):
                await run_restore(site)
        await assert_restored(site, expected)
    assert step > 30


async def test_a_restore_that_is_cut_off_with_two_logs_in_turn_still_brings_the_tokens(backup, tmp_path):
    expected = await run_restore(site_on(backup, tmp_path))
    site = site_on(backup, tmp_path)
    for _ in "a log that is then removed", "the next":
        site.log.inner = MemoryLog()
        site.log.fail_once("before append", Unavailable("cut off"))
        with pytest.raises(Unavailable):
            await run_restore(site)
        await settled()
    assert (await run_restore(site))[1:] == expected[1:]
    await assert_restored(site, expected)


async def test_a_restore_that_another_has_overtaken_leaves_it_the_manifest(backup, tmp_path):
    expected = await run_restore(site_on(backup, tmp_path))
    first = site_on(backup, tmp_path)
    second = Site(tmp_path)
    second.runtime.new_id()  # So the two installations get different ids.
    second.blobs.inner = first.blobs.inner

    async def take_over():
        second.log.fail_once("before append", Unavailable("cut off"))
        with pytest.raises(Unavailable):
            await run_restore(second)

    first.log.once("before append", take_over)
    with pytest.raises(FailedPrecondition, match="but the blob store to"):
        await run_restore(first)
    assert (await run_restore(second))[1:] == expected[1:]
    await assert_restored(second, expected)


async def test_a_restore_cannot_take_the_store_from_a_server_that_has_started_meanwhile(backup, tmp_path):
    first = site_on(backup, tmp_path)
    first.blobs.fail_once("before delete", Unavailable("cut off"))
    with pytest.raises(Unavailable):
        await run_restore(first)
    second = Site(tmp_path)
    second.runtime.new_id()  # So the two installations get different ids.
    second.blobs.inner = first.blobs.inner

    second.blobs.once("before replace", lambda: conclude_restore(first.log, first.blobs, first.runtime))
    with pytest.raises(FailedPrecondition, match="has taken the store meanwhile"):
        await run_restore(second)
    await installation.pair(first.log, first.blobs, first.runtime)


@pytest.mark.parametrize("command", ["backup", "lost log"])
async def test_a_restore_that_wakes_at_any_step_cannot_change_a_log_that_another_has_finished(
    backup, tmp_path, command
):
    if command == "lost log":
        restored = site_on(backup, tmp_path)
        restored.runtime.new_id()  # So the two installations get different ids.
        await run_restore(restored)
        backup = restored.blobs.inner
    for step in itertools.count(1):
        site = site_on(backup, tmp_path)
        rival = Overtaker(site, step)
        with suppress(Aborted, FailedPrecondition):
            await run_restore(site)
        if not rival.left_behind:
            break
        assert without_housekeeping(site.log.inner) == rival.left_behind, step
    assert step > 10


def without_housekeeping(log):
    """A copy of a log store, but for the archive round and the compactors' visits, which any run may add."""
    rows = {
        key: value for key, value in log.catalog.items() if not key.startswith(("installation", "visits"))
    }
    return rows, dict(log.heads)


class Overtaker:
    """Holds a restore at one of its calls to the log, while another finishes it and a token is revoked."""

    def __init__(self, site, step):
        self.left_behind = None
        self._calls_left = step
        self._turn = asyncio.Lock()
        self._rival = Site(site.folder)
        self._rival.runtime = dataclasses.replace(site.runtime, randomness=random.Random(2))
        self._rival.log.inner = site.log.inner
        self._rival.blobs.inner = site.blobs.inner
        site.log.at = self._count

    async def _count(self, point):
        async with self._turn:  # All of the first restore's tasks stand still.
            self._calls_left -= point.startswith("before")
            if self._calls_left == 0 and not self.left_behind:
                await settled()
                with suppress(FailedPrecondition):  # The first may have finished already.
                    await run_restore(self._rival)
                self._rival.log.catalog.pop(TOKEN_KEY, None)
                self.left_behind = without_housekeeping(self._rival.log.inner)
