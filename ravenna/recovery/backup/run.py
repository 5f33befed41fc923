"""`ravenna backup`: bring a backup up to date with a running installation."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Aborted, DataLoss, RavennaError
from ravenna.packs.lfs.records import LfsRecords
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.recovery import adoption
from ravenna.recovery.backup.catalog import is_copied
from ravenna.recovery.backup.destination import Destination, read_manifest
from ravenna.recovery.backup.lfs import record_forgotten
from ravenna.recovery.backup.repository import CopyResources, RepositoryCopier
from ravenna.recovery.completeness import describe_lost
from ravenna.refcas import catalog, keys
from ravenna.refcas.archive import repository_prefix
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime, in_batches, time_text

_REPOSITORIES_AT_ONCE = 4
_DELETES_PER_RENEWAL = 256


class BackupRun:
    """One run of a backup. `scratch` must be a directory with room for the blobs that are on their way."""

    def __init__(
        self,
        refcas: RefCas,
        source: BlobStore,
        destination: Destination,
        scratch: Path,
        runtime: Runtime,
        report: ProgressCallback,
        recheck: bool = False,
    ) -> None:
        self._resources = CopyResources(
            refcas, source, destination.blobs, scratch, recheck, self._count_copy, runtime
        )
        self._refcas = refcas
        self._destination = destination
        self._runtime = runtime
        self._report = report
        self._result = api.BackupResult()
        # All by the repository's id.
        self._previous: dict[str, pb.BackupRepository] = {}
        self._copies: dict[str, pb.BackupRepository] = {}
        self._names: dict[str, str] = {}  # for messages, as the catalog had them at the start
        self._problems: dict[str, str] = {}
        self._forgotten_lfs_generations: dict[str, dict[str, int]] = {}

    async def run(
        self, installation_id: str, check_source: Callable[[], Awaitable[None]]
    ) -> tuple[api.BackupResult, list[str]]:
        """Return what was done, and a problem for each repository that could not be copied whole.

        `check_source` is awaited once all has been read. If it raises, the previous backup stays.
        """
        await self._destination.claim(installation_id, self._report)
        renewals = self._runtime.tasks.spawn(self._destination.keep_renewing())
        try:
            await self._update(check_source)
        finally:
            with suppress(RavennaError):  # The lease runs out by itself.
                await self._destination.release()
            renewals.cancel()
        return self._result, sorted(self._problems.values())

    async def _update(self, check_source: Callable[[], Awaitable[None]]) -> None:
        started_ms = self._runtime.now_ms()
        previous, tag = await read_manifest(self._destination.blobs, self._runtime)
        if previous:
            self._previous = {copy.header.repository_id: copy for copy in previous.repositories}

        self._report("listing repositories")
        await self._read_names()
        stored_ids = await adoption.repository_ids(self._resources.source)
        await self._read_names()  # Again, since a scan can miss a repository that is renamed meanwhile.
        await self._copy_all(sorted({*self._names, *stored_ids, *self._previous}))
        await self._settle_names()

        self._report("copying the catalog")
        manifest = pb.Backup(
            id=self._destination.id,
            started_ms=started_ms,
            repositories=self._copies.values(),
            problems=sorted(self._problems.values()),
        )
        async for rows in keys.pages(self._refcas, ""):
            manifest.catalog.update({key: value for key, value in rows if is_copied(key)})
        await check_source()
        await self._destination.commit(manifest, tag)
        await self._record_forgotten()  # only now, since a backup that is refused may be of another history

        self._report("deleting what is no longer needed")
        await self._prune()
        blobs = [blob for copy in self._copies.values() for blob in copy.blobs]
        self._result.start_time = time_text(started_ms)
        self._result.repositories = len(self._copies)
        self._result.blobs = len(blobs)
        self._result.bytes = sum(blob.bytes for blob in blobs)

    async def _read_names(self) -> None:
        for prefix in catalog.NAMES, "deleted/":
            async for rows in keys.pages(self._refcas, prefix):
                for key, value in rows:
                    name = key.removeprefix(prefix).partition(" ")[0]
                    if prefix != catalog.NAMES:
                        name += " (deleted)"
                    self._names[unwrap(pb.NameEntry, value, key).repository_id] = name

    async def _copy_all(self, repository_ids: Collection[str]) -> None:
        done = 0

        async def copy_one(repository_id: str) -> None:
            nonlocal done
            self._report("copying repositories", done, len(repository_ids))
            previous = self._previous.get(repository_id)
            name = self._names.get(repository_id, repository_id)
            copier = RepositoryCopier(repository_id, previous, self._resources)
            try:
                copy = await copier.run()
                if copy and copier.forgotten_lfs_generations:
                    self._forgotten_lfs_generations[repository_id] = copier.forgotten_lfs_generations
                if copy and copy.lost_lfs_oids:
                    self._problems[repository_id] = (
                        f"{name} is copied, but {describe_lost(copy.lost_lfs_oids)}"
                    )
            except DataLoss as damage:  # One repository's damage must not leave the others with no backup.
                copy = self._copies.get(repository_id, previous)
                outcome = f"stays at version {copy.version} in the backup" if copy else "is not in the backup"
                self._problems[repository_id] = f"{name} {outcome}: {damage}"
            if copy:
                self._copies[repository_id] = copy
            else:
                self._copies.pop(repository_id, None)
            done += 1

        await for_each(repository_ids, copy_one, _REPOSITORIES_AT_ONCE)

    async def _settle_names(self) -> None:
        """Copy again those that have one name, because it passed from one to the other between the copies.

        A damaged one cannot be brought up to date. It keeps its old name, and a restore settles that.
        """
        for _ in range(self._runtime.limits.compactor.backup_tries_max):
            sound = [copy for key, copy in self._copies.items() if key not in self._problems]
            live = [copy.header for copy in sound if not copy.header.deleted_ms]
            holders = Counter(header.name for header in live)
            rivals = [header for header in live if holders[header.name] > 1]
            if not rivals:
                return
            await self._copy_all([header.repository_id for header in rivals])
        raise Aborted(f"the name {rivals[0].name} keeps passing between repositories; try again")

    async def _record_forgotten(self) -> None:
        for repository_id, generations in self._forgotten_lfs_generations.items():
            records = LfsRecords(repository_id, self._resources.source, self._runtime)
            with suppress(RavennaError):  # The backup still knows of them, so the next run tries again.
                await record_forgotten(records, generations, self._runtime.now_ms())

    async def _prune(self) -> None:
        target = self._destination.blobs
        needed = keys_of(self._copies.values())
        unneeded = [blob.key async for blob in target.list(adoption.REPOSITORIES) if blob.key not in needed]
        for batch in in_batches(unneeded, _DELETES_PER_RENEWAL):
            await self._destination.renew()  # A run that has taken over may be about to need them.
            await for_each(batch, target.delete, self._runtime.limits.objects.downloads_max)
        self._result.deleted_blobs = len(unneeded)

    def _count_copy(self, size_bytes: int) -> None:
        self._result.copied_blobs += 1
        self._result.copied_bytes += size_bytes


def keys_of(copies: Iterable[pb.BackupRepository]) -> dict[str, int]:
    """Return the keys of the blobs of some repositories in a backup, each with its size in bytes."""
    return {
        f"{repository_prefix(copy.header.repository_id)}/{blob.path}": blob.bytes
        for copy in copies
        for blob in copy.blobs
    }
