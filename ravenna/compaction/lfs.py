"""Erase the LFS objects that only discarded commits named.

A collection lists as **orphans** the objects whose every pointer it is about to drop. An object that no
commit here ever named is never an orphan, since the repository may be another's LFS store. An orphan is
erased once no listed pack mentions it, and it has not been uploaded or reported as present within retention:

1. Read its record, and then search the listed packs.
2. **Condemn** it in its record. From now on it cannot be downloaded.
3. Fence the writes in flight, and search the packs that were listed meanwhile. If one mentions it, lift the
   condemnation.
4. Raise the **generation** in its record, and delete the blob of the old generation.

The races, none of which depends on a lease or on how long a worker stalls:

- **An upload, or the answer "present".** Each rewrites the record before it answers, and steps 2 and 4 are
  conditional on the record as it was read. So either the object stays, or the client finds the generation
  raised and is told to upload. A blob's key has its generation, so a late delete cannot hit the new upload.
- **A push that names it again.** One that was committed before the fence is in a pack that step 3 searches.
  Any other is checked after step 2, and refused until the object is uploaded: see `write/erased_lfs.py`.
- **An undo**, or any other write that brings no pointer, reaches only what listed packs hold. Those are
  searched whole, reachable or not.
- **A fork or an export** copies the objects some time after it chose its version. A transaction before step 2
  lets it see that it may have missed one: see `State.may_have_lost_lfs_objects`.
"""

from ravenna.compaction import mark
from ravenna.compaction.plan import NEVER
from ravenna.compaction.pointers import ListedPointers, named_in
from ravenna.compaction.target import MaintainedRepository
from ravenna.concurrency.fan_out import each
from ravenna.errors import Aborted
from ravenna.packs.lfs import LfsBlob, LfsObjects
from ravenna.packs.lfs_records import LfsRecord, OrphanLists
from ravenna.packs.local import LocalPack
from ravenna.packs.workspace import ProgressCallback, Workspace, quietly
from ravenna.proto import records_pb2 as pb


async def list_orphans(
    target: MaintainedRepository,
    space: Workspace,
    sealed: list[pb.Pack],
    sources: list[LocalPack],
    live: list[LocalPack],
) -> None:
    """For a collection, before it condemns: afterwards nothing shows that a commit ever named them.

    `sources` are the sealed packs as C git reads them, unless the collection has had no need to fetch those.
    """
    stored = {pointer.oid async for pointer in _objects(target).list()}
    if stored and live:
        stored -= (await named_in(target, space, live, stored)).mentioned
    if not stored:
        return
    sources = sources or await mark.fetch_for_git(target, space, sealed, quietly)
    if orphans := (await named_in(target, space, sources, stored)).by_pointer:
        await _lists(target).add(orphans, used_ms=0)


async def oldest_use_ms(target: MaintainedRepository) -> float:
    """Of any orphan, as far as is known with no look at their records."""
    return min((await _lists(target).keys()).values(), default=NEVER)


async def erase_orphans(
    target: MaintainedRepository,
    now_ms: int,
    retain_seconds: int | None,
    grace_seconds: float,
    report: ProgressCallback = quietly,
) -> set[str]:
    """Erase the orphans that have been unused for the retention, and for at least the grace time.

    Returns those that stay because they were used since. Raises `Aborted` if another worker intervenes.
    """
    lists = _lists(target)
    orphans_by_key = await lists.read()
    if not orphans_by_key:
        return set()
    report("erasing LFS objects")
    await target.refresh()
    state = target.state
    # Its list may be among these, while its condemned packs still make the orphans look needed.
    if state.header.collection.id:
        raise Aborted("a collection is under way")
    keep_seconds = max(state.retain_seconds if retain_seconds is None else retain_seconds, grace_seconds)
    settings_version = state.header.settings_version

    records = await _records_of_stored(target, set().union(*orphans_by_key.values()))
    cutoff_ms = now_ms - keep_seconds * 1000
    unused = {
        oid: record for oid, record in records.items() if record.condemned or record.used_ms <= cutoff_ms
    }
    left = records.keys() - await _erase_unless_named(target, unused, settings_version)
    if left:
        await lists.add(left, min(records[oid].used_ms for oid in left))
    await each(orphans_by_key, target.tools.blobs.delete, target.limits.objects.downloads_max)
    return left


async def _records_of_stored(target: MaintainedRepository, oids: set[str]) -> dict[str, LfsRecord]:
    """Of those of the objects that are stored. It deletes any blobs of theirs that a dead worker has left."""
    objects = _objects(target)
    records: dict[str, LfsRecord] = {}

    async def read(blob: LfsBlob) -> None:
        record = await objects.records.get(blob.oid)
        if blob.generation < record.generation:
            await objects.delete(blob.oid, blob.generation)
        elif blob.generation == record.generation:
            records[blob.oid] = record._replace(used_ms=record.used_ms or blob.modified_ms)

    await each(
        [blob async for blob in objects.blobs() if blob.oid in oids],
        read,
        target.limits.objects.downloads_max,
    )
    return records


async def _erase_unless_named(
    target: MaintainedRepository, unused: dict[str, LfsRecord], settings_version: int
) -> set[str]:
    """Returns those that are orphans no longer: they are erased, or a listed pack mentions them."""
    if not unused:
        return set()
    objects = _objects(target)
    at_once = target.limits.objects.downloads_max
    condemned: dict[str, LfsRecord] = {}
    settled: set[str] = set()

    async def condemn(oid: str) -> None:
        if record := await objects.records.swap(oid, unused[oid]._replace(condemned=True)):
            condemned[oid] = record

    async def reprieve(oid: str) -> None:
        # Even if it is not condemned: another worker may be about to do that, and then die.
        record = condemned.get(oid, unused[oid])
        if await objects.records.swap(oid, record._replace(condemned=False)):
            settled.add(oid)

    async def erase(oid: str) -> None:
        record = condemned[oid]
        if await objects.records.swap(oid, LfsRecord(record.generation + 1, tag=record.tag)):
            await objects.delete(oid, record.generation)
            settled.add(oid)

    async with target.workspace() as space:
        pointers = ListedPointers(target, space, set(unused))
        await pointers.catch_up()
        if unnamed := sorted(unused.keys() - pointers.mentioned):
            # It is fenced if the retention has been changed, and refused if the repository has been deleted.
            await target.change(pb.Transaction(erase_lfs=pb.Empty()), settings_version=settings_version)
            # The blob store alone must stay a whole copy, and an older archive may list the pointers.
            await target.tools.refcas.archive_log(target.id, checkpoint=False)
            await each(unnamed, condemn, at_once)
            # A write that read a record before it was condemned must not be committed after the search.
            await target.change(pb.Transaction(erase_lfs=pb.Empty()))
            await pointers.catch_up()
    await each(sorted(pointers.mentioned), reprieve, at_once)
    await each(sorted(condemned.keys() - pointers.mentioned), erase, at_once)
    return settled


def _objects(target: MaintainedRepository) -> LfsObjects:
    return LfsObjects(target.id, target.tools.blobs, target.runtime)


def _lists(target: MaintainedRepository) -> OrphanLists:
    return OrphanLists(target.id, target.tools.blobs, target.runtime)
