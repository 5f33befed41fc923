"""A purge: erase one object from a repository, and keep everything that does not reach it.

1. **Ban** the object, in a transaction that fences the writes in flight. No later write reaches it.
2. **Survey** a version after the ban. If a ref reaches the object, lift the ban: the purge is refused.
   Otherwise no ref ever will.
3. **Collect**, without the retained tips that reach it. A collection writes each live object afresh, so no
   delta rests on it afterwards. Survey again, and repeat until no listed pack has it. The listed packs are
   closed, so they then have nothing that reaches it either.
4. **Delete** an LFS object's blob, and all that is unlisted, with no grace time.
5. **Scrub** the caches of every replica, and record that the purge has finished.

The header has the version of the last purge, and a tip that was replaced before that is retained if it is
still stored (`retention.py`). The log lists the dropped tips for fsck, unless there are very many.

Every step can be repeated, and the ban says whether the last has been taken. So any compactor finishes a
purge whose command has died. The collection has its usual rules, so even a ban that is lifted halfway loses
nothing that a ref reaches: the purge then only fails.
"""

from typing import NamedTuple

from ravenna.compaction import collect, sweep
from ravenna.compaction.purge_target import Survey, Target, survey
from ravenna.compaction.repository import MaintainedRepository
from ravenna.compaction.retention import Purge
from ravenna.errors import Aborted, FailedPrecondition
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.records import LfsRecord
from ravenna.packs.lfs.upload_notes import noted_uploads
from ravenna.packs.store.workspace import ProgressCallback, ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.bans import find_ban, lift_ban


class PurgeOutcome(NamedTuple):
    """How a purge has ended. The object is erased only if both lists are empty."""

    refs: list[bytes]  # They reach the object, so the purge is refused.
    problems: list[str]


async def finish_abandoned(repository: MaintainedRepository) -> None:
    """Finish the purges whose commands have died. Raises if one cannot be, so that it is tried again."""
    for ban in [ban for ban in repository.state.header.bans if ban.is_purging]:
        outcome = await finish(repository, Target(ban.oid, ban.lfs))
        if outcome.problems:
            raise FailedPrecondition(f"the purge of {ban.oid.hex()} has a problem: {outcome.problems[0]}")


async def finish(
    repository: MaintainedRepository, target: Target, report: ProgressCallback = ignore_progress
) -> PurgeOutcome:
    """Take steps 2 to 5 for an object that has been banned. Raises `Aborted` if a compactor intervenes."""
    await collect.take_over(repository, report)
    ban = find_ban(repository.state.header, target.oid, target.lfs)

    collections_left = repository.limits.collection.erase_tries_max
    while True:
        async with survey(repository, report) as current:
            report("looking for the object")
            stored = await current.stored_objects(target)
            refs = await current.refs_reaching(stored)
            purge = await _plan_collection(current, stored, ban) if ban and stored and not refs else None
        if refs:
            if _still_stands(repository, ban):
                await repository.change(lift_ban(target.oid, target.lfs))
            return PurgeOutcome(refs, [])
        if not (ban and _still_stands(repository, ban)):
            return _ban_was_lifted()
        if not purge:
            break
        if not collections_left:
            return PurgeOutcome([], ["pushes keep using it as a delta base; stop them, and purge it again"])
        collections_left -= 1
        await collect.collect(repository, purge=purge, report=report)

    report("deleting")
    if target.lfs and not await _erase_lfs_object(repository, ban):
        return _ban_was_lifted()
    if ban.is_purging:
        # The sweep can then delete every upload that is not listed, such as a dead compactor's merge.
        await repository.change(pb.Transaction(raise_epoch=pb.Empty()))
    await sweep.sweep_unlisted(repository, grace_seconds=0)
    await sweep.sweep_by_listing(repository, grace_seconds=0)

    report("clearing caches")
    erased_version = ban.erased_version or current.state.version
    problems = await repository.resources.scrub_caches(repository.id, erased_version)
    await repository.refresh()
    if not _still_stands(repository, ban):
        return _ban_was_lifted()
    if ban.is_purging:  # Even if a node has not answered, since each also tidies its cache by itself.
        ended = pb.Ban(oid=ban.oid, lfs=ban.lfs, version=ban.version, erased_version=erased_version)
        await repository.change(pb.Transaction(end_purge=ended))
    return PurgeOutcome([], problems)


async def _plan_collection(current: Survey, stored: set[bytes], ban: pb.Ban) -> Purge:
    """Find what the collection must know. No ref reaches the objects, so no later tip will."""
    dropped = await current.retained_tips_reaching(stored)
    return Purge(stored, dropped.versions, current.state.header.purged_version, ban.version)


def _still_stands(repository: MaintainedRepository, ban: pb.Ban | None) -> bool:
    """Tell whether a ban has been in force all the time, up to the last refresh."""
    if not ban:
        return False
    current = find_ban(repository.state.header, ban.oid, ban.lfs)
    return current is not None and current.version == ban.version


def _ban_was_lifted() -> PurgeOutcome:
    return PurgeOutcome([], ["its ban was lifted meanwhile, so it may be stored; purge it again"])


async def _erase_lfs_object(repository: MaintainedRepository, ban: pb.Ban) -> bool:
    """Erase a banned LFS object that has no pointer left. Returns False if the ban has been lifted.

    The ban alone would keep writes from naming it. But it may be lifted at any moment, so this takes the
    steps of `lfs.py`, with a look at the ban in place of the second search.
    """
    objects = LfsObjects(repository.id, repository.resources.blobs, repository.runtime)
    oid = ban.oid.hex()
    # The blob store alone must stay a whole copy, and an older archive may list the pointers.
    await repository.change(pb.Transaction(erase_lfs=pb.Empty()))
    await repository.resources.refcas.archive_log(repository.id, checkpoint=False)

    record = await objects.records.get(oid)
    condemned = await objects.records.swap(oid, record._replace(condemned=True))
    if not condemned:
        raise Aborted("the LFS object has just been uploaded again")
    await repository.change(pb.Transaction(erase_lfs=pb.Empty()))
    if not _still_stands(repository, ban):
        await objects.records.swap(oid, condemned._replace(condemned=False))
        return False

    # If the record has been lost, only a note or a blob shows which generation must end.
    noted = await noted_uploads(repository.resources.refcas.scan_keys, repository.id)
    stored = [blob.generation async for blob in objects.blobs() if blob.oid == oid]
    generation = max(condemned.generation, noted.get(oid, 0), *stored)
    # An upload that is under way has the old generation, and deletes its own blob when it ends.
    if not await objects.records.swap(oid, LfsRecord(generation + 1, tag=condemned.tag)):
        raise Aborted("the LFS object has just been uploaded again")
    for blob in [blob async for blob in objects.blobs() if blob.oid == oid]:
        if blob.generation <= generation:
            await objects.delete(oid, blob.generation)
    return True
