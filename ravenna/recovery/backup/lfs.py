"""Which LFS objects go into a backup, and what their records say after a restore.

The records change, so they are not copied. The manifest says what a restore needs to write them anew.
A blob's `path` is its key without the repository's prefix.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from ravenna.packs.lfs.objects import LFS, LfsObjects
from ravenna.packs.lfs.records import LFS_RECORDS, LfsRecord
from ravenna.proto import records_pb2 as pb


class LfsSurvey:
    """Sorts the LFS objects of one repository into those to copy, the lost and the erased.

    `noted` is the repository's `noted_uploads`. Call the three `add` methods in their order.
    """

    def __init__(self, objects: LfsObjects, noted: Mapping[str, int]) -> None:
        self._objects = objects
        self._noted = noted
        # All by oid. An object is in only one of them.
        self.paths: dict[str, str] = {}
        self.lost_generations: dict[str, int] = {}
        self._erased_oids: set[str] = set()

    def add_stored(self, listed: Iterable[str]) -> None:
        """Take the newest generation of each object in a listing of the server's blobs."""
        self.paths = _newest_paths(listed)

    async def add_kept(self, previous: Iterable[str], still_holds: Callable[[str], Awaitable[bool]]) -> None:
        """Take what the server has lost from among the paths that the backup has had so far."""
        for oid, path in _newest_paths(previous).items():
            if oid in self.paths or await self._is_erased(oid):
                continue
            if await still_holds(path):
                self.paths[oid] = path
            else:
                self.lost_generations[oid] = lfs_name(path)[1]

    async def add_unseen(
        self, listed: Iterable[str], list_again: Callable[[], Awaitable[Collection[str]]]
    ) -> None:
        """Settle the objects that have a record or a note, and no blob so far."""
        recorded_oids = {path.rpartition("/")[2] for path in listed if path.startswith(f"{LFS_RECORDS}/")}
        unseen_oids = (recorded_oids | self._noted.keys() | self.lost_generations.keys()) - self.paths.keys()
        if not unseen_oids:
            return
        for oid in sorted(unseen_oids):
            if await self._objects.is_lost(oid, self._noted.get(oid)):
                record = await self._objects.records.get(oid)
                self.lost_generations[oid] = max(record.generation, self._noted.get(oid, 0))
        # One that is not lost now may have been until a moment ago, and an older push may need it.
        for oid, path in _newest_paths(await list_again()).items():
            if oid in unseen_oids:
                self.paths[oid] = path
                self.lost_generations.pop(oid, None)
        self._erased_oids = recorded_oids - self.paths.keys() - self.lost_generations.keys()

    def generations(self) -> dict[str, int]:
        """The manifest's `lfs_generations`."""
        generations = dict.fromkeys(self._erased_oids, 1)
        generations |= self.lost_generations  # So a blob that is put back under its old key is found.
        generations |= {oid: lfs_name(path)[1] for oid, path in self.paths.items()}
        return {oid: generation for oid, generation in generations.items() if generation}

    async def _is_erased(self, oid: str) -> bool:
        """Whether the object's record says so, and no note shows that the record is out of date."""
        if not await self._objects.is_erased(oid):
            return False
        return not await self._objects.is_lost(oid, self._noted.get(oid))


def restored_records(copy: pb.BackupRepository, taken_ms: int) -> dict[str, LfsRecord]:
    """The records that a repository's LFS objects need after a restore, by oid.

    Each object that has not been erased counts as used when the backup was taken. So its loss, before the
    backup or after the restore, is reported until someone uploads it again or gives it up.
    """
    records = {oid: LfsRecord(generation) for oid, generation in copy.lfs_generations.items()}
    for oid in [*_newest_paths(blob.path for blob in copy.blobs), *copy.lost_lfs_oids]:
        records[oid] = LfsRecord(copy.lfs_generations.get(oid, 0), used_ms=taken_ms)
    return records


def lfs_name(path: str) -> tuple[str, int]:
    """The oid and the generation in the path of an LFS object."""
    oid, _, generation = path.rpartition("/")[2].partition(".")
    return oid, int(generation) if generation.isdecimal() else 0


def _newest_paths(paths: Iterable[str]) -> dict[str, str]:
    """Of the LFS objects among these paths, that of each one's newest generation, by oid."""
    lfs_paths = [path for path in paths if path.startswith(f"{LFS}/")]
    return {lfs_name(path)[0]: path for path in sorted(lfs_paths, key=lfs_name)}
