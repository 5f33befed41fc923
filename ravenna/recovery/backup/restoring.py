"""Make an installation of a backup, in place: its store becomes the blob store, and gets a new log.

Every step can be repeated, and nothing is changed unless all that the manifest names is there.

The manifest has the hooks' secrets, which a live blob store does not hold. So it is deleted once the log is
finished, and before the blob store's record says so. If a restore dies between the two, that record shows the
next restore or start that there are steps left.
"""

from collections.abc import Iterable, Mapping

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import FailedPrecondition
from ravenna.packs.lfs.records import LfsRecords
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.recovery.adoption import NewLog
from ravenna.recovery.archived import archived_state
from ravenna.recovery.backup.catalog import restored_catalog
from ravenna.recovery.backup.destination import MANIFEST, read_manifest
from ravenna.recovery.backup.lfs import restored_records
from ravenna.recovery.backup.run import keys_of
from ravenna.recovery.restore import RestoredRepository, RestoreResult, restore_record, unique_name
from ravenna.refcas import installation, schedule
from ravenna.refcas.archive import Archive
from ravenna.refcas.logstore import LogStore
from ravenna.runtime import Runtime

_AT_ONCE = 8


async def holds_backup(blobs: BlobStore, runtime: Runtime) -> bool:
    """Whether a store holds a backup, or one whose restore has not finished."""
    owner, _ = await installation.read_from_store(blobs)
    if owner and owner.unfinished == "restore":
        manifest, _ = await read_manifest(blobs, runtime)
        return bool(manifest and manifest.id == owner.origin_id)
    return bool(owner and owner.unfinished == installation.BACKUP)


async def restore_backup(
    log: LogStore, blobs: BlobStore, runtime: Runtime, report: ProgressCallback, skip_damaged: bool = False
) -> RestoreResult:
    """Start a new installation in an empty log store, from a store that `holds_backup`.

    With problems and without `skip_damaged`, it changes nothing.
    """
    owner, owner_tag = await installation.read_from_store(blobs)
    assert owner
    if owner.backup_lease_ends_ms > runtime.now_ms():
        raise FailedPrecondition("a backup is being written there, or has just died; try again in a minute")
    manifest, _ = await read_manifest(blobs, runtime)
    if not manifest:
        raise FailedPrecondition(
            "no backup has finished there, so it is not whole; run `ravenna backup` again"
        )

    report("checking the backup")
    stored = {blob.key: blob.size_bytes async for blob in blobs.list(adoption.REPOSITORIES)}
    whole, problems = _sort_out(manifest.repositories, stored)
    if problems and not skip_damaged:
        return RestoreResult("", manifest.started_ms, [], [], problems, from_backup=True)
    repositories, notes = _settle_names(whole)
    notes += [f"when the backup was taken, {problem}" for problem in manifest.problems]

    new, _ = await installation.read_from_log(log)
    # An earlier run may have finished the log, and then only its last steps are left.
    if not new or new.unfinished or new.id != owner.id:
        # The origin is the backup, even if the unfinished restore of another log has the store by now.
        origin = pb.Installation(id=manifest.id, archived_ms=owner.archived_ms)
        new_log = await adoption.begin(log, "restore", origin, runtime)
        new = new_log.installation
        # A run that has begun since the manifest was read has changed the tag, and perhaps the blobs.
        if owner.id != new.id and not await blobs.replace(installation.KEY, wrap(new), owner_tag):
            raise FailedPrecondition(
                "a backup has begun there, or a server or another restore has taken the store meanwhile; "
                "try again when that has finished"
            )
        report("restoring repositories")
        # A run that was interrupted may have left later parts of the logs, which must not be taken for ours.
        strays = stored.keys() - keys_of(manifest.repositories).keys()
        await for_each(strays, blobs.delete_for_reuse, _AT_ONCE)
        names = {repository.id: repository.name for repository in repositories}

        async def restore_repository(copy: pb.BackupRepository) -> None:
            name = names.get(copy.header.repository_id, copy.header.name)
            if name != copy.header.name:
                await _rename(copy, name, blobs, runtime)
            await _write_lfs_records(copy, manifest.started_ms, blobs, runtime)
            await _start_log(copy, new_log, blobs, runtime)

        await for_each(whole, restore_repository, _AT_ONCE)
        report("restoring the catalog")
        rows = restored_catalog(manifest.catalog, whole, runtime.now_ms())
        await for_each(rows, lambda key: new_log.set_key(key, rows[key]), _AT_ONCE)
        guard_ms = int(runtime.limits.compactor.restored_backup_guard_seconds * 1000)
        await new_log.finish(refuses_restores_until_ms=runtime.now_ms() + guard_ms)

    await conclude_restore(log, blobs, runtime)
    return RestoreResult(new.id, manifest.started_ms, repositories, notes, problems, from_backup=True)


async def conclude_restore(log: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
    """Take the steps that are left once a restore has finished its log, if any are.

    Raises `FailedPrecondition` if another restore has taken the store over, and so needs the manifest.
    """
    in_store, _ = await installation.read_from_store(blobs)
    in_log, _ = await installation.read_from_log(log)
    installation.require_pair(in_log, in_store)
    if in_store and in_store.unfinished == "restore":
        if await holds_backup(blobs, runtime):
            await blobs.delete(MANIFEST)
        # This rewrites the store's record, so a restore that has read the old one cannot take the store.
        await installation.begin_archive_round(log, blobs)


def _sort_out(
    copies: Iterable[pb.BackupRepository], stored: Mapping[str, int]
) -> tuple[list[pb.BackupRepository], list[str]]:
    """Return the copies that are whole, given the size of each stored blob, and a problem for each other."""
    whole = []
    problems = []
    for copy in copies:
        lacking = [key for key, size_bytes in keys_of([copy]).items() if stored.get(key) != size_bytes]
        if lacking:
            problems.append(
                f"{copy.header.name} is not restored: the backup lacks {len(lacking)} of its blobs or has "
                f"them cut short, such as {lacking[0]}"
            )
        else:
            whole.append(copy)
    return whole, problems


def _settle_names(copies: list[pb.BackupRepository]) -> tuple[list[RestoredRepository], list[str]]:
    """Give a name to each copy that is not deleted. Also returns a note for each that cannot keep its own.

    Two have one name if a repository was damaged, so that its copy fell behind, and then gave up its name.
    The one that was active last keeps it.
    """
    live = [copy for copy in copies if not copy.header.deleted_ms]
    live.sort(key=lambda copy: max(copy.updated_ms, copy.header.created_ms), reverse=True)
    taken_names = set()
    repositories = []
    notes = []
    for copy in live:
        name = copy.header.name
        if name in taken_names:
            name = unique_name(copy.header)
            notes.append(f"two repositories were named {copy.header.name}; the older is now {name}")
        taken_names.add(name)
        repositories.append(RestoredRepository(name, copy.header.repository_id, copy.updated_ms))
    return sorted(repositories), notes


async def _rename(copy: pb.BackupRepository, name: str, blobs: BlobStore, runtime: Runtime) -> None:
    """End a repository's archive with a record that gives it a new name, and update `copy` to match."""
    repository_id = copy.header.repository_id
    archive = Archive(repository_id, blobs, runtime)
    state = await archived_state(archive, repository_id)
    segment = await archive.add_segment([restore_record(state, name, runtime)])
    [record] = segment.records
    state.apply(record)
    await archive.add_checkpoint(state)
    copy.header.CopyFrom(state.header)
    copy.version = copy.checkpoint_version = state.version


async def _write_lfs_records(
    copy: pb.BackupRepository, taken_ms: int, blobs: BlobStore, runtime: Runtime
) -> None:
    stored = LfsRecords(copy.header.repository_id, blobs, runtime)
    records = restored_records(copy, taken_ms)
    await for_each(records, lambda oid: stored.swap(oid, records[oid]), _AT_ONCE)


async def _start_log(copy: pb.BackupRepository, log: NewLog, blobs: BlobStore, runtime: Runtime) -> None:
    """Start a repository's log where its archive ends, and have a compactor look at it."""
    repository_id = copy.header.repository_id
    later_segments = [blob for blob in copy.blobs if blob.last_version > copy.checkpoint_version]
    mark = pb.ArchiveMark(
        checkpoint_version=copy.checkpoint_version,
        segments_since=len(later_segments),
        bytes_since=sum(blob.bytes for blob in later_segments),
    )
    await log.set_head(repository_id, copy.version, wrap(mark))
    await schedule.schedule(log.store, runtime, repository_id, 0)
