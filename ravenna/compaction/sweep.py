"""Delete the blobs that nothing can need again. Its safety rests on versions and epochs; times only
spare running readers a retry."""

import re
from collections.abc import Iterable, Mapping

from ravenna.blob import BlobInfo
from ravenna.compaction.checksums import erase_lfs_checksums
from ravenna.compaction.leases import LEASES
from ravenna.compaction.plan import NEVER
from ravenna.compaction.target import MaintainedRepository
from ravenna.concurrency.fan_out import each
from ravenna.limits import Limits
from ravenna.packs.checksums import CHECKSUMS
from ravenna.packs.lfs import LFS
from ravenna.packs.lfs_records import LFS_ORPHANS, LFS_RECORDS
from ravenna.packs.stored import ACCELERATORS, PACKS, RESPONSES, pack_key
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, SPILLS, repository_folder
from ravenna.refcas.interface import Archived
from ravenna.refcas.state import State, pack_epoch
from ravenna.runtime import in_batches

_NAME = re.compile(r".*/(\d+-[0-9a-f]+)(?:\.pack)?")
_RESPONSE = re.compile(r".*/(\d+)-[0-9a-f]+(?:\.[0-9a-f]+)?")
_NAMES_PER_TRANSACTION = 10_000
_KEPT_UNTIL_PURGE = (LEASES, LFS, LFS_RECORDS, LFS_ORPHANS, CHECKSUMS)


def strays(state: State, blobs: Iterable[BlobInfo]) -> tuple[list[BlobInfo], list[BlobInfo]]:
    """Of the blobs that the state does not know: those that can never be listed, since their epoch is
    over, and those that still can. A key of another shape is not ours to judge."""
    dead: list[BlobInfo] = []
    pending: list[BlobInfo] = []
    for blob in blobs:
        if match := _NAME.fullmatch(blob.key):
            name = match[1]
            if (
                name not in state.packs
                and name not in state.unlisted
                and name != state.header.accelerators.name
            ):
                (dead if pack_epoch(name) < state.header.epoch else pending).append(blob)
    return dead, pending


def response_due_ms(blob: BlobInfo, state: State, limits: Limits) -> float:
    """A cached answer goes with its epoch, or once it is old."""
    match = _RESPONSE.fullmatch(blob.key)
    if not match:
        return NEVER
    return (
        0
        if int(match[1]) < state.header.epoch
        else blob.modified_ms + limits.responses.shared_response_seconds * 1000
    )


def expired_archive(
    history_version: int, archived: Archived, checkpoints: Mapping[str, int], segments: Mapping[str, int]
) -> list[str]:
    """All before the newest checkpoint at or before the history's start that the log goes on from."""
    starts = set(segments.values())
    usable = (v for v in checkpoints.values() if v == archived.checkpoint_version or v + 1 in starts)
    kept = max((v for v in usable if v <= min(history_version, archived.checkpoint_version)), default=0)
    return [key for key, v in checkpoints.items() if v < kept] + [
        key for key, v in segments.items() if v <= kept
    ]


async def sweep_unlisted(target: MaintainedRepository, grace_seconds: float) -> None:
    """The packs and accelerators that were listed before. They never are again."""
    await target.refresh()
    before_ms = target.runtime.now_ms() - grace_seconds * 1000
    names = [
        name for name, time_ms in target.state.unlisted.items() if time_ms <= before_ms or not grace_seconds
    ]
    if names:
        # Archived first, so that the blob store alone is always a whole copy.
        await target.tools.refcas.archive_log(target.id, checkpoint=False)
    for some in in_batches(names, _NAMES_PER_TRANSACTION):
        await _delete(target, [pack_key(target.id, name) for name in some])
        gone = set(some)
        stale = [b.key async for b in target.tools.blobs.list(_folder(target, ACCELERATORS))]
        await _delete(target, [key for key in stale if key.rpartition("/")[2] in gone])
        await target.change(pb.Transaction(swept=pb.Swept(names=some)))


async def sweep_rest(target: MaintainedRepository, grace_seconds: float) -> float:
    """All that takes a listing to find. Returns when there will be more."""
    blobs, runtime = target.tools.blobs, target.runtime
    stored = [blob for kind in (PACKS, ACCELERATORS) async for blob in blobs.list(_folder(target, kind))]
    await target.refresh()
    header, abandoned_ms = target.state.header, target.limits.collection.abandoned_upload_seconds * 1000
    dead, pending = strays(target.state, stored)
    if (
        any(blob.modified_ms + abandoned_ms <= runtime.now_ms() for blob in pending)
        and not header.collection.id
    ):
        await target.change(pb.Transaction(raise_epoch=pb.Empty()))  # If its writer lives, it uploads again.
        header = target.state.header
        dead, pending = strays(target.state, stored)
    history_version = target.state.history_version
    archived = await target.tools.refcas.archive_log(target.id, checkpoint=header.purged)
    before_ms = runtime.now_ms() - grace_seconds * 1000
    young = {blob for blob in dead if grace_seconds and blob.modified_ms > before_ms}
    keys = [blob.key for blob in dead if blob not in young]
    checkpoints, segments = await target.archive.keys(CHECKPOINTS), await target.archive.keys(SEGMENTS)
    keys += expired_archive(history_version, archived, checkpoints, segments)
    keys += [
        key for key, version in (await target.archive.keys(SPILLS)).items() if version <= archived.version
    ]
    if header.purged:
        keys += [blob.key for kind in _KEPT_UNTIL_PURGE async for blob in blobs.list(_folder(target, kind))]
    later = [b.modified_ms + abandoned_ms for b in pending]
    later += [b.modified_ms + grace_seconds * 1000 for b in young]
    async for blob in blobs.list(_folder(target, RESPONSES)):
        if (due_ms := response_due_ms(blob, target.state, target.limits)) <= runtime.now_ms():
            keys.append(blob.key)
        else:
            later.append(due_ms)
    await _delete(target, keys)
    await erase_lfs_checksums(target)
    return min(later, default=NEVER)


def _folder(target: MaintainedRepository, kind: str) -> str:
    return f"{repository_folder(target.id)}/{kind}"


async def _delete(target: MaintainedRepository, keys: list[str]) -> None:
    await each(keys, target.tools.blobs.delete, target.limits.objects.downloads_max)
    target.runtime.metrics.swept_blobs.inc(len(keys))
