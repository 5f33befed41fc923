"""Copy one repository to a backup, while it is being written to and collected.

The copy has the listed packs of one archived version, the log that is retained at that version, and the LFS
objects. What a server makes again by itself is left out: cached responses, block checksums, the history
index. Each blob is checked against what the repository knows of it, and is read back from the destination.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobInfo, BlobMissing, BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable, disk_errors
from ravenna.packs.lfs.objects import LFS, LfsObjects
from ravenna.packs.lfs.records import LFS_ORPHANS
from ravenna.packs.lfs.upload_notes import noted_uploads
from ravenna.packs.store.stored import (
    PACKS,
    PARTS,
    BlobPart,
    DamagedPack,
    accelerator_parts,
    blob_part,
    checksum,
    file_chunks,
)
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap_large
from ravenna.recovery.archived import archived_state
from ravenna.recovery.backup.lfs import LfsSurvey, lfs_name
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, SPARES, Archive, repository_prefix
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.runtime import Runtime
from ravenna.units import MIB

# Checks a downloaded blob, and raises `DataLoss`. For a segment of the log, it returns the last version.
_Check = Callable[[Path], int | None]


class CopyResources(NamedTuple):
    """What the copies of all repositories in one run share."""

    refcas: RefCas
    source: BlobStore
    target: BlobStore
    scratch: Path
    recheck: bool  # Also read back what earlier runs have copied.
    on_copied: Callable[[int], None]  # called with the size of each blob that is written
    runtime: Runtime


class RepositoryCopier:
    """Copies one repository. `previous` is what the backup's manifest has of it so far.

    A blob's `path` is its key without the repository's prefix.
    """

    def __init__(
        self, repository_id: str, previous: pb.BackupRepository | None, resources: CopyResources
    ) -> None:
        self.forgotten_lfs_generations: dict[str, int] = {}  # See `LfsSurvey`. It is set by `run`.
        self._id = repository_id
        self._prefix = repository_prefix(repository_id)
        self._resources = resources
        self._runtime = resources.runtime
        self._previous_copy = previous or pb.BackupRepository()
        self._previous = {blob.path: blob for blob in self._previous_copy.blobs}
        self._done: dict[str, pb.BackupBlob] = {}  # by this run, so that another try need not copy them
        self._in_source: dict[str, BlobInfo] = {}
        self._in_target: dict[str, BlobInfo] = {}

    async def run(self) -> pb.BackupRepository | None:
        """Copy a version with all that was acknowledged before this call. None if there is nothing to keep.

        Raises `DataLoss` if the repository is damaged, and `FailedPrecondition` if the backup has a history
        of it that the server has not.
        """
        refcas = self._resources.refcas
        self._in_target = await self._list(self._resources.target)
        seen_damage: set[str] = set()
        for _ in range(self._runtime.limits.compactor.backup_tries_max):
            [version] = await refcas.read_versions([self._id])
            if version < self._previous_copy.version:
                raise self._diverged_error()
            if not version:  # Only an upload for a creation that has not happened.
                return None
            try:
                state = await self._archived_through(version)
                if state.header.destroyed:
                    return None
                copy = await self._copy_version(state)
            except DataLoss as damage:
                # What a collection has taken, the next version does not need. So only damage comes twice.
                if str(damage) in seen_damage:
                    if isinstance(damage, DamagedPack):
                        damage.report(self._id, self._runtime)
                    raise
                seen_damage.add(str(damage))
                continue
            if not await self._may_lack_lfs_objects(state.version):
                return copy
        raise Unavailable(f"repository {self._id} is collected faster than it can be copied; try again")

    async def _archived_through(self, version: int) -> State:
        archive = Archive(self._id, self._resources.source, self._runtime)
        state = await archived_state(archive, self._id)
        if state.version < version:
            await self._resources.refcas.archive_log(self._id, checkpoint=False)
            state = await archived_state(archive, self._id)
        if state.version < version:
            raise archive.missing_version_error(state.version + 1)
        return state

    async def _may_lack_lfs_objects(self, version: int) -> bool:
        refcas = self._resources.refcas
        if await refcas.read_versions([self._id]) == [version]:
            return False
        later = await refcas.load(self._id)
        return later.header.destroyed or later.may_have_lost_lfs_objects(version)

    async def _copy_version(self, state: State) -> pb.BackupRepository:
        self._in_source = await self._list(self._resources.source)
        # What the server has lost, the backup may still have.
        known = self._in_source.keys() | self._previous.keys()
        known |= {path.replace(SPARES, SEGMENTS, 1) for path in _under(self._in_source, SPARES)}
        checkpoints, segments = retained_log(state, _versions(known, CHECKPOINTS), _versions(known, SEGMENTS))
        lfs = await self._survey_lfs(state)

        checks = self._pack_checks(state)  # They come first, since compaction replaces them soonest.
        checks |= {path: partial(self._check_record, pb.Checkpoint, path) for path in checkpoints}
        checks |= {path: partial(self._check_record, pb.ArchiveSegment, path) for path in segments}
        for path in _under(self._in_source, LFS_ORPHANS):
            checks[path] = partial(self._check_record, pb.LfsOrphans, path)
        checks |= {path: partial(self._check_lfs_object, path) for path in lfs.paths.values()}
        at_once = self._runtime.limits.compactor.backup_blobs_at_once
        await for_each(
            checks, lambda path: self._copy_or_mend(path, checks[path], segments.get(path)), at_once
        )

        # A sweep may have thinned the listing, so the log is followed from end to end.
        last_versions = {first: self._done[path].last_version for path, first in segments.items()}
        version = min(checkpoints.values()) if checkpoints and 1 not in last_versions else 0
        while version < state.version:
            if version + 1 not in last_versions:
                raise DataLoss(f"version {version + 1} is missing from {self._prefix}/{SEGMENTS}")
            version = last_versions[version + 1]

        return pb.BackupRepository(
            header=state.header,
            version=state.version,
            checkpoint_version=max(checkpoints.values(), default=0),
            updated_ms=state.updated_ms,
            has_queues=bool(state.queues.by_branch),
            blobs=[self._done[path] for path in checks],
            lfs_generations=lfs.generations(),
            lost_lfs_oids=sorted(lfs.lost_generations),
        )

    def _pack_checks(self, state: State) -> dict[str, _Check]:
        """The listed packs, newest first, and the accelerators."""
        blobs = [
            [blob_part(self._id, pack, part) for part in PARTS] for pack in reversed(state.packs.values())
        ]
        blobs.append(list(accelerator_parts(self._id, state.header.accelerators).values()))
        return {self._path(parts[0].key): partial(_check_parts, parts) for parts in blobs if parts}

    async def _survey_lfs(self, state: State) -> LfsSurvey:
        source = self._resources.source

        async def still_holds(path: str) -> bool:
            return await self._still_holds(self._previous[path])

        async def list_again() -> Collection[str]:
            listed = {self._path(blob.key): blob async for blob in source.list(f"{self._prefix}/{LFS}")}
            self._in_source |= listed
            return listed

        noted = await noted_uploads(self._resources.refcas.scan_keys, self._id)
        survey = LfsSurvey(LfsObjects(self._id, source, self._runtime), self._in_source, noted)
        await survey.add_previous(self._previous_copy, state.header.bans, still_holds)
        await survey.add_unseen(list_again)
        self.forgotten_lfs_generations = survey.forgotten_generations
        return survey

    async def _copy_or_mend(self, path: str, check: _Check, segment_start: int | None) -> None:
        """Copy a blob. If it is a damaged segment that has a spare, mend it in the source first."""
        try:
            await self._copy(path, check)
        except DataLoss:
            if segment_start:  # The caller's next try finds it whole.
                await Archive(self._id, self._resources.source, self._runtime).mend_segment(segment_start)
            raise

    async def _copy(self, path: str, check: _Check) -> None:
        """See to it that the destination has a sound copy of a blob."""
        if path in self._done:
            return
        key = f"{self._prefix}/{path}"
        listed = self._in_source.get(path)
        previous = self._previous.get(path)
        is_same = previous and (not listed or listed.modified_ms == previous.modified_ms)
        if previous and is_same and await self._still_holds(previous):
            self._done[path] = previous
            return
        if not listed:
            is_pack = path.startswith(f"{PACKS}/")
            raise (DamagedPack if is_pack else BlobMissing)(f"{key} is missing from the blob store")

        in_thread = self._runtime.threads.run
        file = self._resources.scratch / self._runtime.new_id()
        with disk_errors("use its scratch space"):
            try:
                await self._resources.source.download(key, file, 0, listed.size_bytes)
                last_version = await in_thread(check, file)
                size_bytes, crc32 = await in_thread(checksum, file_chunks(file))
                blob = pb.BackupBlob(
                    path=path,
                    bytes=size_bytes,
                    crc32=crc32,
                    modified_ms=listed.modified_ms,
                    last_version=last_version,
                )
                if previous and previous.crc32 != crc32:
                    raise self._diverged_error()
                await self._write(blob, file)
            finally:
                await in_thread(partial(file.unlink, missing_ok=True))
        self._done[path] = blob

    async def _write(self, blob: pb.BackupBlob, file: Path) -> None:
        """Write a blob and read it back, unless a run that was interrupted has left a good copy."""
        target = self._resources.target
        key = f"{self._prefix}/{blob.path}"
        if blob.path in self._in_target:
            if await self._reads_back(blob):
                return
            await target.delete_for_reuse(key)
        await target.upload(key, [file])
        if not await self._reads_back(blob):
            raise Unavailable(f"{key} did not read back from the destination as it was written")
        self._resources.on_copied(blob.bytes)

    async def _still_holds(self, blob: pb.BackupBlob) -> bool:
        stored = self._in_target.get(blob.path)
        if not stored or stored.size_bytes != blob.bytes:
            return False
        return not self._resources.recheck or await self._reads_back(blob)

    async def _reads_back(self, blob: pb.BackupBlob) -> bool:
        in_thread = self._runtime.threads.run
        file = self._resources.scratch / self._runtime.new_id()
        try:
            # One more byte is asked for, so that a longer blob differs.
            await self._resources.target.download(f"{self._prefix}/{blob.path}", file, 0, blob.bytes + 1)
            return await in_thread(checksum, file_chunks(file)) == (blob.bytes, blob.crc32)
        except BlobMissing:
            return False
        finally:
            await in_thread(partial(file.unlink, missing_ok=True))

    def _check_record(
        self, kind: type[pb.Checkpoint | pb.ArchiveSegment | pb.LfsOrphans], path: str, file: Path
    ) -> int | None:
        record = unwrap_large(kind, file.read_bytes(), f"{self._prefix}/{path}")
        return record.records[-1].last_version if isinstance(record, pb.ArchiveSegment) else None

    def _check_lfs_object(self, path: str, file: Path) -> None:
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != lfs_name(path)[0]:
                raise DataLoss(f"{self._prefix}/{path} is corrupt in the blob store")

    async def _list(self, blobs: BlobStore) -> dict[str, BlobInfo]:
        return {self._path(blob.key): blob async for blob in blobs.list(self._prefix)}

    def _path(self, key: str) -> str:
        return key.removeprefix(f"{self._prefix}/")

    def _diverged_error(self) -> FailedPrecondition:
        return FailedPrecondition(
            f"the backup has writes to repository {self._id} that this server has not, as after a return to "
            "older data; keep it, and choose an empty destination"
        )


def retained_log(
    state: State, checkpoints: Mapping[str, int], segments: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, int]]:
    """Pick the checkpoints and the segments that replay a state's retained log. Each maps path to version.

    Raises `DataLoss` if the log has no start.
    """
    first_versions = set(segments.values())
    starts = [
        version
        for version in (0, *checkpoints.values())
        if version <= state.history_version and (version + 1 in first_versions or version == state.version)
    ]
    if not starts:
        repository_id = state.header.repository_id
        raise DataLoss(f"the log of repository {repository_id} is missing after {state.history_version}")
    start = max(starts)
    return (
        {path: version for path, version in checkpoints.items() if start <= version <= state.version},
        {path: version for path, version in segments.items() if start < version <= state.version},
    )


def _under(paths: Iterable[str], directory: str) -> list[str]:
    return [path for path in paths if path.startswith(f"{directory}/")]


def _versions(paths: Iterable[str], directory: str) -> dict[str, int]:
    names = {path: path.rpartition("/")[2] for path in sorted(_under(paths, directory))}
    return {path: int(name) for path, name in names.items() if name.isdecimal()}


def _check_parts(parts: Sequence[BlobPart], file: Path) -> None:
    """Raise `DamagedPack` unless a file has these parts, one after another."""
    with file.open("rb") as content:
        for part in parts:
            chunks = (content.read(min(MIB, part.length - at)) for at in range(0, part.length, MIB))
            if not part.matches(chunks):
                raise part.corrupt()
