"""Find the packs that a log names and the blob store lacks, and the newest version that needs none of them.

That is the mark of a folder which was copied while its server ran. Only listings are read, and no pack.
"""

from collections.abc import Mapping
from contextlib import suppress

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss
from ravenna.packs.store.stored import PACKS, pack_key, stored_bytes
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, SPARES, Archive, repository_prefix
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


async def missing_packs(state: State, blobs: BlobStore) -> list[str]:
    """Return the keys of a state's packs that are not stored, or are cut short."""
    if not state.packs:
        return []
    return _lacking(state, await _stored_packs(state.header.repository_id, blobs))


def describe(missing: list[str]) -> str:
    """Say that these packs are missing."""
    return f"its log names {len(missing)} missing pack(s), such as {missing[0]}"


async def newest_whole_version(repository_id: str, blobs: BlobStore, runtime: Runtime) -> tuple[int, int]:
    """Return the newest version that the archive leads to and whose packs are all stored, or zero.

    With it comes the time at which a ref had then last changed, in milliseconds.
    """
    archive = Archive(repository_id, blobs, runtime)
    stored = await _stored_packs(repository_id, blobs)
    checkpoints = await archive.keys(CHECKPOINTS)
    end = float("inf")  # where the stretch that was last tried begins
    for start in reversed([0, *checkpoints.values()]):
        newest = (0, 0)
        with suppress(DataLoss):  # What comes before the damage still counts.
            state = await archive.checkpoint(start) if start else State.empty(repository_id)
            if not _lacking(state, stored):
                newest = (state.version, state.updated_ms)
            while state.version < end and (records := await archive.segment(state.version + 1)):
                for record in records:
                    state.apply(record)
                    if not _lacking(state, stored):
                        newest = (state.version, state.updated_ms)
        if newest[0]:
            return newest
        end = start
    return 0, 0


async def cut_archive(repository_id: str, version: int, blobs: BlobStore, runtime: Runtime) -> None:
    """Drop all that an archive has after a version. It goes from the end, so that it can be run again."""
    archive = Archive(repository_id, blobs, runtime)
    for key, checkpoint_version in (await archive.keys(CHECKPOINTS)).items():
        if checkpoint_version > version:
            await blobs.delete_for_reuse(key)
    # A spare would bring back what is cut from its segment.
    for key, first_version in (await archive.keys(SPARES)).items():
        await archive.mend_segment(first_version)
        await blobs.delete_for_reuse(key)
    for key, first_version in reversed((await archive.keys(SEGMENTS)).items()):
        if first_version > version:
            await blobs.delete_for_reuse(key)
            continue
        records = await archive.segment(first_version)
        kept = [record for record in records if record.last_version <= version]
        tagged = await blobs.get_tagged(key)
        if tagged and len(kept) < len(records):
            await blobs.replace(key, wrap(pb.ArchiveSegment(records=kept)), tagged.tag)
        return


async def _stored_packs(repository_id: str, blobs: BlobStore) -> dict[str, int]:
    prefix = f"{repository_prefix(repository_id)}/{PACKS}"
    return {blob.key: blob.size_bytes async for blob in blobs.list(prefix)}


def _lacking(state: State, stored: Mapping[str, int]) -> list[str]:
    sizes = {
        pack_key(state.header.repository_id, name): stored_bytes(pack) for name, pack in state.packs.items()
    }
    return [key for key, size_bytes in sizes.items() if stored.get(key, 0) < size_bytes]
