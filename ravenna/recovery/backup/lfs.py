"""Which LFS objects go into a backup, and what their records say after a restore.

The records change, so they are not copied. The manifest says what a restore needs to write them anew.
A blob's `path` is its key without the repository's prefix.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from ravenna.packs.lfs.objects import LFS, LfsObjects
from ravenna.packs.lfs.records import LFS_RECORDS, LfsRecord, LfsRecords
from ravenna.proto import records_pb2 as pb


class LfsSurvey:
    """Sorts the LFS objects of one repository into those to copy, the lost and the erased.

    `listed` has the paths of the server's blobs, and `noted` is the repository's `noted_uploads`. Call the
    two `add` methods in their order.
    """

    def __init__(self, objects: LfsObjects, listed: Collection[str], noted: Mapping[str, int]) -> None:
        self._objects = objects
        self._noted = noted
        self._recorded_oids = {
            path.rpartition("/")[2] for path in listed if path.startswith(f"{LFS_RECORDS}/")
        }
        # All by oid. An object is in only one of them.
        self.paths = _newest_paths(listed)
        self.lost_generations: dict[str, int] = {}
        self._erased_oids: set[str] = set()
        # Of the objects that the backup knows, those of which the server has neither a blob nor a record.
        self.forgotten_generations: dict[str, int] = {}

    async def add_previous(
        self,
        previous: pb.BackupRepository,
        bans: Iterable[pb.Ban],
        still_holds: Callable[[str], Awaitable[bool]],
    ) -> None:
        """Take what the server has lost from among the objects that the backup has known so far."""
        previous_paths = _newest_paths(blob.path for blob in previous.blobs)
        purged_oids = {ban.oid.hex() for ban in bans if ban.lfs and not ban.is_purging}
        for oid in [*previous_paths, *previous.lost_lfs_oids]:
            if oid in self.paths or oid in purged_oids or await self._is_erased(oid):
                continue
            generation = previous.lfs_generations.get(oid, 0)
            if oid not in self._recorded_oids:
                self.forgotten_generations[oid] = generation
            if oid in previous_paths and await still_holds(previous_paths[oid]):
                self.paths[oid] = previous_paths[oid]
            else:
                self.lost_generations[oid] = generation

    async def add_unseen(self, list_again: Callable[[], Awaitable[Collection[str]]]) -> None:
        """Settle the objects that have a record or a note, and no blob so far."""
        known_oids = self._recorded_oids | self._noted.keys() | self.lost_generations.keys()
        unseen_oids = known_oids - self.paths.keys()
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
        self._erased_oids = self._recorded_oids - self.paths.keys() - self.lost_generations.keys()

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


async def record_forgotten(records: LfsRecords, generations: Mapping[str, int], now_ms: int) -> None:
    """Give a server's forgotten objects records again, so that it reports their loss and can purge them.

    A record that has been written meanwhile stays.
    """
    for oid, generation in generations.items():
        await records.swap(oid, LfsRecord(generation, used_ms=now_ms))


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
