"""Delete the notes of LFS uploads that no copy of the data folder can need any more.

A note matters only to a copy that was under way when it was written, and such a copy keeps its own. So an old
note goes, unless this folder is that copy and the note is what shows a loss in it.
"""

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.upload_notes import UploadNote, read_notes
from ravenna.refcas.interface import RefCas
from ravenna.refcas.logstore import KEYS_MAX, Swap
from ravenna.runtime import Runtime


async def sweep_notes(refcas: RefCas, blobs: BlobStore, runtime: Runtime) -> None:
    """Delete the notes that are past their time and show no loss."""
    oldest_ms = runtime.now_ms() - 1000 * runtime.limits.lfs.lfs_note_seconds
    deletions: list[Swap] = []
    async for note in read_notes(refcas.scan_keys):
        if note.time_ms < oldest_ms and not await _shows_loss(note, refcas, blobs, runtime):
            deletions.append(Swap(note.key, note.stored, None))
        if len(deletions) == KEYS_MAX:
            await refcas.swap_keys(deletions)
            deletions = []
    if deletions:
        await refcas.swap_keys(deletions)


async def _shows_loss(note: UploadNote, refcas: RefCas, blobs: BlobStore, runtime: Runtime) -> bool:
    objects = LfsObjects(note.repository_id, blobs, runtime)
    try:
        for oid, generation in note.generations().items():
            if await objects.is_lost(oid, generation):
                return await _exists(note.repository_id, refcas)
    except DataLoss:  # `fsck` reports that, and it must not keep other repositories' notes from their turn.
        return True
    return False


async def _exists(repository_id: str, refcas: RefCas) -> bool:
    """False for one that has been destroyed, and for a fork that failed. Their blobs are gone on purpose."""
    [version] = await refcas.read_versions([repository_id])
    return bool(version) and not (await refcas.load(repository_id)).header.destroyed
