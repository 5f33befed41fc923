"""Erase the block checksums of files that are gone. `packs/checksums.py` has the design."""

from collections.abc import Sequence

from ravenna.compaction.target import MaintainedRepository
from ravenna.concurrency.fan_out import each
from ravenna.git.hashes import FORMATS
from ravenna.packs import local
from ravenna.packs.checksums import GIT_FILES, StoredChecksums
from ravenna.packs.lfs import LfsObjects
from ravenna.packs.local import LocalPack


async def erase_git_checksums(target: MaintainedRepository, kept: Sequence[LocalPack]) -> None:
    """For a collection that has condemned its packs, and will keep these.

    A file that is being pushed just now may lose its checksums too. Its first reader makes them again.
    """
    stored = StoredChecksums(target.id, GIT_FILES, target.tools.blobs, target.runtime)
    oids = set(map(bytes.fromhex, await stored.oids()))
    if not oids:
        return
    format = FORMATS[target.state.header.object_format]
    found = await target.runtime.threads.run(local.find, kept, oids, format)
    await each([oid.hex() for oid in oids - found.keys()], stored.delete, target.limits.objects.downloads_max)


async def erase_lfs_checksums(target: MaintainedRepository) -> None:
    objects = LfsObjects(target.id, target.tools.blobs, target.runtime)
    # Checksums are stored after their object, so listing them first spares those of a new one.
    oids = await objects.checksums.oids()
    if oids:
        oids -= {pointer.oid async for pointer in objects.list()}
        await each(oids, objects.checksums.delete, target.limits.objects.downloads_max)
