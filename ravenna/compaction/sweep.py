"""Delete the blobs that nothing can need again.

Other jobs only unlist a pack that has been listed, and the sweep deletes it. The hazard is a blob that looks
unused, while a stalled writer is about to list it. No waiting time rules that out, so safety rests on
versions and epochs:

- A pack that **was listed** and is unlisted can go, since no name is ever listed twice.
- A pack that **was never listed** can go once the epoch in its name is over, since Ref-CAS lists a pack only
  in its own epoch. To be rid of an upload that seems abandoned, the sweep raises the epoch first.
- Either goes only after the version that shows this has been archived. So the blob store alone is always a
  whole, slightly older copy of the repository.
- Until a repository is destroyed, a key of a shape that the sweep does not know is never deleted.

Grace times only spare running readers a retry. Accelerators are named and swept like packs.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ravenna.blob import BlobInfo
from ravenna.compaction import log_summary
from ravenna.compaction.checksums import erase_lfs_checksums
from ravenna.compaction.leases import LEASES
from ravenna.compaction.plan import NEVER
from ravenna.compaction.repository import MaintainedRepository
from ravenna.concurrency.fan_out import for_each
from ravenna.limits import Limits
from ravenna.packs.checksums import CHECKSUMS
from ravenna.packs.lfs.objects import LFS
from ravenna.packs.lfs.records import LFS_ORPHANS, LFS_RECORDS
from ravenna.packs.store.stored import ACCELERATORS, PACKS, RESPONSES, pack_key
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, SPARES, SPILLS, repository_prefix
from ravenna.refcas.interface import ArchiveProgress
from ravenna.refcas.state import State, pack_epoch
from ravenna.runtime import in_batches

_PACK_KEY = re.compile(r".*/(?P<name>\d+-[0-9a-f]+)(?:\.pack)?")  # That of accelerators has no suffix.
_RESPONSE_KEY = re.compile(r".*/(?P<epoch>\d+)-[0-9a-f]+(?:\.[0-9a-f]+)?")
_NAMES_PER_TRANSACTION = 10_000
_KEPT_UNTIL_DESTROYED = (LEASES, LFS, LFS_RECORDS, LFS_ORPHANS, CHECKSUMS)


class Strays(NamedTuple):
    """Stored packs and accelerators of which the repository's state knows nothing."""

    dead: list[BlobInfo]  # They can never be listed, since their epoch is over.
    pending: list[BlobInfo]  # Their writers may still list them.


async def sweep_unlisted(repository: MaintainedRepository, grace_seconds: float) -> None:
    """Delete the packs and accelerators that were unlisted at least this long ago. The state names them."""
    await repository.refresh()
    cutoff_ms = repository.runtime.now_ms() - grace_seconds * 1000
    names = [
        name
        for name, unlisted_ms in repository.state.unlisted.items()
        if unlisted_ms <= cutoff_ms or not grace_seconds  # With no grace, no clock is asked.
    ]
    if not names:
        return
    # Archived first, so that the blob store alone is always a whole copy.
    await repository.resources.refcas.archive_log(repository.id, checkpoint=False)
    for batch in in_batches(names, _NAMES_PER_TRANSACTION):
        # A name does not say whether it is a pack's, so both places are tried.
        await _delete(repository, [pack_key(repository.id, name) for name in batch])
        batch_names = set(batch)
        accelerator_keys = [blob.key for blob in await _list(repository, ACCELERATORS)]
        await _delete(repository, [key for key in accelerator_keys if key.rpartition("/")[2] in batch_names])
        # Last, so that the state keeps the names until their blobs are gone.
        await repository.change(pb.Transaction(swept=pb.Swept(names=batch)))


async def sweep_by_listing(repository: MaintainedRepository, grace_seconds: float) -> float:
    """Delete all that it takes a listing of the blob store to find, and return when more will be due, in ms.

    That is uploads which were never listed, old parts of the log's archive, cached responses, and what is
    left of a destroyed repository.
    """
    runtime = repository.runtime
    abandoned_after_ms = repository.limits.collection.abandoned_upload_seconds * 1000
    dead, pending = await _find_strays(repository, abandoned_after_ms)
    # These are read before the log is archived, so that the archive is at least as new as they are.
    header = repository.state.header
    history_version = repository.state.history_version
    archived = await repository.resources.refcas.archive_log(repository.id, checkpoint=header.destroyed)

    keys: list[str] = []
    later_due_ms: list[float] = [blob.modified_ms + abandoned_after_ms for blob in pending]
    cutoff_ms = runtime.now_ms() - grace_seconds * 1000
    for blob in dead:
        if grace_seconds and blob.modified_ms > cutoff_ms:
            later_due_ms.append(blob.modified_ms + grace_seconds * 1000)
        else:
            keys.append(blob.key)

    await log_summary.trim(repository)  # It names the log's tips, and must not outlast them.
    keys += await _obsolete_archive_keys(repository, history_version, archived)
    if header.destroyed:
        keys += [blob.key for blob in await _list(repository, *_KEPT_UNTIL_DESTROYED)]
    async for blob in repository.resources.blobs.list(_prefix(repository, RESPONSES)):
        due_ms = _response_due_ms(blob, repository.state, repository.limits)
        if due_ms <= runtime.now_ms():
            keys.append(blob.key)
        else:
            later_due_ms.append(due_ms)

    await _delete(repository, keys)
    await erase_lfs_checksums(repository)
    return min(later_due_ms, default=NEVER)


async def sweep_uploads(repository: MaintainedRepository) -> None:
    """Delete at once the packs that were uploaded and never listed. A writer that lives is fenced."""
    dead, _ = await _find_strays(repository, abandoned_after_ms=-NEVER)
    if dead:
        await repository.resources.refcas.archive_log(repository.id, checkpoint=False)
        await _delete(repository, [blob.key for blob in dead])


def strays(state: State, blobs: Iterable[BlobInfo]) -> Strays:
    """Pick out the stored packs and accelerators that the state neither lists nor remembers as unlisted."""
    found = Strays(dead=[], pending=[])
    for blob in blobs:
        match = _PACK_KEY.fullmatch(blob.key)
        if not match:  # It is not ours to judge.
            continue
        name = match["name"]
        if name in state.packs or name in state.unlisted or name == state.header.accelerators.name:
            continue
        if pack_epoch(name) < state.header.epoch:
            found.dead.append(blob)
        else:
            found.pending.append(blob)
    return found


async def _find_strays(repository: MaintainedRepository, abandoned_after_ms: float) -> Strays:
    """List the strays. If one has been pending for too long, end its epoch, so that it can be deleted."""
    stored = await _list(repository, PACKS, ACCELERATORS)
    await repository.refresh()
    found = strays(repository.state, stored)
    any_abandoned = any(
        blob.modified_ms + abandoned_after_ms <= repository.runtime.now_ms() for blob in found.pending
    )
    if any_abandoned and not repository.state.header.collection.id:
        # If its writer lives after all, that is fenced, and uploads again.
        await repository.change(pb.Transaction(raise_epoch=pb.Empty()))
        found = strays(repository.state, stored)
    return found


async def _obsolete_archive_keys(
    repository: MaintainedRepository, history_version: int, archived: ArchiveProgress
) -> list[str]:
    """Return the blobs of the log's archive that are not needed to replay it from `history_version`.

    A spare is among them once a checkpoint covers it. If its segment is damaged, that is mended first.
    """
    checkpoints = await repository.archive.keys(CHECKPOINTS)
    segments = await repository.archive.keys(SEGMENTS)
    kept_version = _oldest_needed_checkpoint(history_version, archived, checkpoints, segments)
    keys = [key for key, version in checkpoints.items() if version < kept_version]
    keys += [key for key, first_version in segments.items() if first_version <= kept_version]
    for key, first_version in (await repository.archive.keys(SPARES)).items():
        if first_version > kept_version:
            if first_version > archived.checkpoint_version:
                continue
            await repository.archive.mend_segment(first_version)
        keys.append(key)
    # The history index has copies of the log, and must not outlast it. What is still needed is indexed again.
    keys += [repository.index.key(run) for run in await repository.index.runs() if run.after < kept_version]
    # A record that was too large for the log store is in a segment too, once it has been archived.
    spills = await repository.archive.keys(SPILLS)
    keys += [key for key, version in spills.items() if version <= archived.version]
    return keys


def _oldest_needed_checkpoint(
    history_version: int,
    archived: ArchiveProgress,
    checkpoints: Mapping[str, int],
    segments: Mapping[str, int],
) -> int:
    """Return the version of the newest usable checkpoint at or before the history's start, or zero.

    A checkpoint is usable if the log goes on from it: it is the current one, or a segment starts just after.
    """
    segment_starts = set(segments.values())
    version_max = min(history_version, archived.checkpoint_version)
    usable = [
        version
        for version in checkpoints.values()
        if version == archived.checkpoint_version or version + 1 in segment_starts
    ]
    return max((version for version in usable if version <= version_max), default=0)


def _response_due_ms(blob: BlobInfo, state: State, limits: Limits) -> float:
    """Return when a cached response is to go: with its epoch, since it may hold garbage, or once old."""
    match = _RESPONSE_KEY.fullmatch(blob.key)
    if not match:
        return NEVER
    if int(match["epoch"]) < state.header.epoch:
        return 0
    return blob.modified_ms + limits.responses.shared_response_seconds * 1000


def _prefix(repository: MaintainedRepository, section: str) -> str:
    return f"{repository_prefix(repository.id)}/{section}"


async def _list(repository: MaintainedRepository, *sections: str) -> list[BlobInfo]:
    """List the repository's blobs of some sections, such as `PACKS`."""
    blobs = []
    for section in sections:
        async for blob in repository.resources.blobs.list(_prefix(repository, section)):
            blobs.append(blob)
    return blobs


async def _delete(repository: MaintainedRepository, keys: list[str]) -> None:
    await for_each(keys, repository.resources.blobs.delete, repository.limits.objects.downloads_max)
    repository.runtime.metrics.swept_blobs.inc(len(keys))
