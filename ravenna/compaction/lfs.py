"""Erase the LFS objects that only discarded commits named.

LFS objects are stored beside the packs, and Ref-CAS knows nothing of them. A client uploads one, or is told
that it is present, some time before it pushes the pointer. So an object that no pack names may be about to be
needed. Each object has a small **record** in the blob store, on which clients and compactors agree by
conditional writes. The invariant is that no write is acknowledged with a pointer to an erased object (unless
it asks for that).

A collection lists as **orphans** the objects whose every pointer it is about to drop. An object that no
commit here ever named is never an orphan, since the repository may be another's LFS store. An orphan is
erased once no listed pack mentions it, and it has not been uploaded or reported as present within retention:

1. Read its record, and then search the listed packs.
2. **Condemn** it in its record. From now on it cannot be downloaded.
3. Fence the writes in flight, and search the packs that were listed meanwhile. If one mentions it, lift the
   condemnation.
4. Raise the **generation** in its record, and delete the blob of the old generation.

The races, none of which depends on a lease or on how long a compactor stalls:

- **An upload, or the response "present".** Each rewrites the record before it responds, and steps 2 and 4 are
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
from ravenna.compaction.pointers import ListedPointers, search_packs
from ravenna.compaction.repository import MaintainedRepository
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Aborted
from ravenna.packs.lfs.objects import LfsBlob, LfsObjects
from ravenna.packs.lfs.records import LfsRecord, OrphanLists
from ravenna.packs.read.local import LocalPack
from ravenna.packs.store.workspace import ProgressCallback, Workspace, ignore_progress
from ravenna.proto import records_pb2 as pb


async def list_orphans(
    repository: MaintainedRepository,
    workspace: Workspace,
    sealed: list[pb.Pack],
    sources: list[LocalPack],
    live: list[LocalPack],
) -> None:
    """Record as orphans the LFS objects that have a pointer in the sealed packs, and no mention in the live.

    A collection calls this before it condemns, since afterwards nothing shows that a commit ever named them.
    `sources` are the sealed packs as C git reads them, or empty if the collection has not fetched those.
    """
    candidates = {pointer.oid async for pointer in _lfs_objects(repository).list()}
    if candidates and live:
        in_live = await search_packs(repository, workspace, live, candidates)
        candidates -= in_live.mentioned
    if not candidates:
        return
    if not sources:
        sources = await mark.fetch_for_git(repository, workspace, sealed, ignore_progress)
    in_sealed = await search_packs(repository, workspace, sources, candidates)
    if in_sealed.by_pointer:
        # Their records have not been read. The time zero has the next job look at those at once.
        await _orphan_lists(repository).add(in_sealed.by_pointer, used_ms=0)


async def oldest_use_ms(repository: MaintainedRepository) -> float:
    """Return the earliest last use of any orphan, as far as the lists say. `NEVER` means there is none."""
    used_ms_by_list = await _orphan_lists(repository).keys()
    return min(used_ms_by_list.values(), default=NEVER)


async def erase_orphans(
    repository: MaintainedRepository,
    now_ms: int,
    retain_seconds: int | None,
    grace_seconds: float,
    report: ProgressCallback = ignore_progress,
) -> set[str]:
    """Erase the orphans that have been unused for the retention, and for at least the grace time.

    `retain_seconds` replaces the repository's own retention. Returns the orphans that stay because they were
    used since. Raises `Aborted` if another compactor intervenes.
    """
    lists = _orphan_lists(repository)
    orphans_by_list = await lists.read()
    if not orphans_by_list:
        return set()
    report("erasing LFS objects")
    await repository.refresh()
    state = repository.state
    # A running collection's list may be among these, while its condemned packs still make the orphans look
    # needed.
    if state.header.collection.id:
        raise Aborted("a collection is under way")
    if retain_seconds is None:
        retain_seconds = state.retain_seconds
    settings_version = state.header.settings_version

    orphans: set[str] = set().union(*orphans_by_list.values())
    records = await _records_of_stored(repository, orphans)
    cutoff_ms = now_ms - max(retain_seconds, grace_seconds) * 1000
    # One that is condemned already was left halfway by another compactor.
    unused = {
        oid: record for oid, record in records.items() if record.condemned or record.used_ms <= cutoff_ms
    }
    settled = await _erase_unless_named(repository, unused, settings_version)

    # The new list is written before the old ones are deleted, so that a crash forgets no orphan.
    remaining = records.keys() - settled
    if remaining:
        await lists.add(remaining, min(records[oid].used_ms for oid in remaining))
    await for_each(
        orphans_by_list, repository.resources.blobs.delete, repository.limits.objects.downloads_max
    )
    return remaining


async def _records_of_stored(repository: MaintainedRepository, oids: set[str]) -> dict[str, LfsRecord]:
    """Return the records of those of the objects that are stored.

    It also deletes any blob of an old generation, which a compactor that died in step 4 has left.
    """
    objects = _lfs_objects(repository)
    records: dict[str, LfsRecord] = {}

    async def read_record(blob: LfsBlob) -> None:
        record = await objects.records.get(blob.oid)
        if blob.generation < record.generation:
            await objects.delete(blob.oid, blob.generation)
        elif blob.generation == record.generation:
            # If no use is on record, the upload counts as the last.
            records[blob.oid] = record._replace(used_ms=record.used_ms or blob.modified_ms)

    blobs = [blob async for blob in objects.blobs() if blob.oid in oids]
    await for_each(blobs, read_record, repository.limits.objects.downloads_max)
    return records


async def _erase_unless_named(
    repository: MaintainedRepository, unused: dict[str, LfsRecord], settings_version: int
) -> set[str]:
    """Take the four steps for these orphans, whose records have just been read.

    Returns those that have ceased to be orphans: they are erased, or a listed pack mentions them. Any whose
    record a client has rewritten meanwhile is not among them, since each swap is conditional.
    """
    if not unused:
        return set()
    objects = _lfs_objects(repository)
    at_once = repository.limits.objects.downloads_max
    condemned: dict[str, LfsRecord] = {}
    settled: set[str] = set()

    async def condemn(oid: str) -> None:
        record = await objects.records.swap(oid, unused[oid]._replace(condemned=True))
        if record:
            condemned[oid] = record

    async def lift_condemnation(oid: str) -> None:
        # Even if it is not condemned: another compactor may be about to do that, and then die.
        record = condemned.get(oid, unused[oid])
        if await objects.records.swap(oid, record._replace(condemned=False)):
            settled.add(oid)

    async def erase(oid: str) -> None:
        record = condemned[oid]
        if await objects.records.swap(oid, LfsRecord(record.generation + 1, tag=record.tag)):
            await objects.delete(oid, record.generation)
            settled.add(oid)

    async with repository.workspace() as workspace:
        # Step 1
        pointers = ListedPointers(repository, workspace, set(unused))
        await pointers.catch_up()
        unnamed = sorted(unused.keys() - pointers.mentioned)
        if unnamed:
            # It is fenced if the retention has been changed, and refused if the repository has been deleted.
            await repository.change(pb.Transaction(erase_lfs=pb.Empty()), settings_version=settings_version)
            # The blob store alone must stay a whole copy, and an older archive may list the pointers.
            await repository.resources.refcas.archive_log(repository.id, checkpoint=False)
            # Step 2
            await for_each(unnamed, condemn, at_once)
            # Step 3. A write that read a record before step 2 must not be committed after the search.
            await repository.change(pb.Transaction(erase_lfs=pb.Empty()))
            await pointers.catch_up()
    await for_each(sorted(pointers.mentioned), lift_condemnation, at_once)
    # Step 4
    await for_each(sorted(condemned.keys() - pointers.mentioned), erase, at_once)
    return settled


def _lfs_objects(repository: MaintainedRepository) -> LfsObjects:
    return LfsObjects(repository.id, repository.resources.blobs, repository.runtime)


def _orphan_lists(repository: MaintainedRepository) -> OrphanLists:
    return OrphanLists(repository.id, repository.resources.blobs, repository.runtime)
