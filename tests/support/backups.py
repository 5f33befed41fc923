"""Helpers for tests of backups in process."""

import copy
import hashlib

from ravenna.git.lfs import Pointer
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.store.workspace import ignore_progress
from ravenna.recovery.backup.destination import Destination
from ravenna.recovery.backup.restoring import restore_backup
from ravenna.recovery.backup.run import BackupRun
from tests.support.garbage import A, gc, start
from tests.support.memory import Intercepted, MemoryBlobs
from tests.support.packs import snapshot
from tests.support.site import Site

CONTENT = b"an LFS object"
POINTER = Pointer(hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))
NAMING = snapshot(POINTER.encode())


class Target(Intercepted):
    """A destination that runs an action before one of its calls, counted from now."""

    def __init__(self, blobs=None):
        super().__init__(blobs or MemoryBlobs())
        self.countdown = -1
        self.action = None

    async def at(self, point):
        await super().at(point)
        if point.startswith("before"):
            self.countdown -= 1
            if self.countdown == 0:
                await self.action()


async def find_nothing():
    pass


async def back_up(site, target, problem_count=0, check_source=find_nothing):
    """Run a backup, which must find that many problems, or with None any number."""
    destination = Destination(target, 0, site.runtime)
    run = BackupRun(site.refcas, site.blobs, destination, site.folder, site.runtime, ignore_progress)
    result, problems = await run.run("source", check_source)
    assert problem_count in (None, len(problems)), problems
    return result


async def restored_unchecked(site, target):
    """Return a site that has been restored from a copy of the backup."""
    new = Site(site.folder)
    new.now = site.now
    new.blobs.inner = copy.deepcopy(target.inner)
    assert (await restore_backup(new.log, new.blobs, new.runtime, ignore_progress)).problems == []
    return new


async def restored(site, target):
    """The same, for a site that must pass fsck."""
    new = await restored_unchecked(site, target)
    assert await new.fsck() == []
    return new


async def with_lfs_file(folder):
    """Return a site whose branch A names an LFS object."""
    site = await start(folder)
    await upload(site)
    await site.push([(A, None, NAMING[0])], *NAMING)
    return site


async def upload(site):
    async def chunks():
        yield CONTENT

    await LfsObjects(site.id, site.blobs, site.runtime).put(POINTER, chunks())


async def erase_branch(site):
    await site.push([(A, NAMING[0], None)])
    site.now += 1
    assert await gc(site) == []
