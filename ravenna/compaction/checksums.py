"""Erase the block checksums of files that are gone. `packs/checksums.py` has the design."""

from collections.abc import Sequence

from ravenna.compaction.repository import MaintainedRepository
from ravenna.concurrency.fan_out import for_each
from ravenna.git.hashes import FORMATS
from ravenna.packs.checksums import GIT_FILES, StoredChecksums
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.read import local
from ravenna.packs.read.local import LocalPack


async def erase_git_checksums(repository: MaintainedRepository, kept_packs: Sequence[LocalPack]) -> None:
    """Erase the checksums of the Git files that are in none of the packs that a collection will keep.

    A file that is being pushed just now may lose its checksums too. Its first reader makes them again.
    """
    checksums = StoredChecksums(repository.id, GIT_FILES, repository.resources.blobs, repository.runtime)
    oids = set(map(bytes.fromhex, await checksums.oids()))
    if not oids:
        return
    format = FORMATS[repository.format_name]
    kept = await repository.runtime.threads.run(local.find, kept_packs, oids, format)
    gone = [oid.hex() for oid in oids - kept.keys()]
    await for_each(gone, checksums.delete, repository.limits.objects.downloads_max)


async def erase_lfs_checksums(repository: MaintainedRepository) -> None:
    """Erase the checksums of the LFS objects that are not stored."""
    objects = LfsObjects(repository.id, repository.resources.blobs, repository.runtime)
    # Checksums are stored after their object, so listing them first spares those of a new one.
    oids = await objects.checksums.oids()
    if not oids:
        return
    oids -= {pointer.oid async for pointer in objects.list()}
    await for_each(oids, objects.checksums.delete, repository.limits.objects.downloads_max)
