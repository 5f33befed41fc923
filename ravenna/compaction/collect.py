"""A garbage collection: seal, mark, condemn, rescue, retire.

The problem is to drop what no ref reaches while pushes go on. A push may link to any listed object, or be a
delta on it, so garbage can come back to life at any moment. A collection stops no writer. It copies what is
live, makes writers stop trusting the old packs, and then saves whatever they came to need in between:

1. **Seal** all active packs, and move the retention horizon. Sealed packs are served and trusted, but not
   merged, so the set that is being collected stays fixed.
2. **Mark** from the refs and the retained tips, and write what they reach into *live packs* (`mark.py`).
3. **Condemn**, in one transaction: list the live packs, condemn the sealed ones, and raise the epoch. That
   fences every write which was checked before. A later write that needs a condemned object copies it.
4. **Rescue** the objects that only condemned packs hold and that the writes between steps 1 and 3 have come
   to need: all that is reached from the refs, from tips discarded since the marks, or from any object or
   delta of an active pack. Even an object that no ref reaches counts, since later pushes trust it.
5. **Retire**, in one transaction: list the rescued packs, and unlist the condemned ones. `sweep.py` deletes
   them later.

The invariant is that the listed packs are closed at every version: they hold each ref's target, each link of
their objects, and each delta's base. Nothing is unlisted before step 5, so any failure can end the collection
by making every pack active again. After step 3 that would leave a second copy of all that is live. So from
then on the next try goes on from step 4, unless the failure is damage or has lasted for long. A new
collection may then succeed, since it marks all that this one had to rescue.

Each transaction is conditional on the collection's id and phase. So any compactor may take over from one that
seems dead, and if that one is only slow, its next step is refused. docs/compaction.md has each rule's reason.
"""

import enum
import logging
from collections.abc import Set
from contextlib import suppress

from ravenna.compaction import lfs, mark, plan, sweep
from ravenna.compaction.accelerators import accelerate
from ravenna.compaction.checksums import erase_git_checksums
from ravenna.compaction.holders import Holders, RescueResult, find_holders
from ravenna.compaction.reach import tips_reaching
from ravenna.compaction.repository import MaintainedRepository
from ravenna.compaction.retention import Purge, Roots, find_roots, tips
from ravenna.errors import Aborted, DataLoss, DiskFull, RavennaError
from ravenna.git.hashes import FORMATS
from ravenna.packs import helper
from ravenna.packs.read.local import LocalPack, find
from ravenna.packs.repack.salvage import rescue
from ravenna.packs.store.stored import as_local, retry_if_repacked
from ravenna.packs.store.workspace import ProgressCallback, Workspace, ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import discarded_tips
from ravenna.refcas.state import State

log = logging.getLogger(__name__)

_LISTED_DROPPED_TIPS_MAX = 10_000  # Every node reads the record that lists them.


class _SkipReason(enum.Enum):
    """Why a collection ends after its seal."""

    NO_GARBAGE = enum.auto()
    CAN_WAIT = enum.auto()  # There may be garbage, but little, and none that is due to be erased.


async def collect(
    repository: MaintainedRepository,
    retain_seconds: int | None = None,
    if_worthwhile: bool = False,
    report: ProgressCallback = ignore_progress,
    purge: Purge | None = None,
) -> Holders | None:
    """Run one collection. Call `take_over` first, in case another is under way.

    `retain_seconds` replaces the repository's own retention. If it is zero, the result says what still holds
    objects that no branch or tag reaches. Otherwise the result is None. With `if_worthwhile`, the packs are
    rewritten only if that gains enough space, or if garbage is due to be erased. The retained tips that
    reach any object of a `purge` are not kept.

    Raises `Aborted` if another compactor intervenes. After any failure every pack is still listed.
    """
    now_ms = await repository.agreed_time_ms()
    await repository.refresh()
    if repository.state.header.collection_owed:  # The last one may have died with its live packs uploaded.
        await sweep.sweep_uploads(repository)
    # Read together with the retention, so that the seal is fenced if someone changes that meanwhile.
    settings_version = repository.state.header.settings_version
    retention_seconds = repository.state.retain_seconds if retain_seconds is None else retain_seconds
    report("finding the tips to keep")
    roots = await find_roots(repository, retention_seconds, now_ms, purge)
    if purge and not any(ban.version == purge.ban_version for ban in roots.state.header.bans):
        raise Aborted("the purge's ban has been lifted")  # So its range may lack some fast-forwarded tips.
    await _checkpoint_expired_log(repository, roots)
    collection_id = repository.runtime.new_id()

    async with repository.workspace() as workspace:
        seal = _seal_transaction(collection_id, roots, purge)
        await repository.change(seal, settings_version=settings_version)
        try:
            _check_still_ours(repository.state, collection_id)
            sealed = repository.state.packs_with_status(pb.Pack.SEALED)
            if roots.doubtful_tips:
                purged = purge.oids if purge else frozenset()
                roots = await _settle_doubtful_tips(repository, workspace, roots, sealed, purged, report)
            if if_worthwhile:
                reason = await _reason_to_skip(repository, workspace, roots, sealed, now_ms)
                if reason:
                    await _skip(repository, collection_id, reason)
                    return None
            await _mark_and_condemn(repository, workspace, collection_id, roots, sealed, report)
            rescue_result = await _rescue_and_retire(repository, workspace, collection_id, report)
        except RavennaError as error:
            await _handle_failure(repository, collection_id, error)
            raise
        if retain_seconds == 0:
            return await find_holders(repository, workspace, roots, rescue_result)
        return None


async def take_over(repository: MaintainedRepository, report: ProgressCallback = ignore_progress) -> None:
    """End a collection that another compactor began, if there is one: undo it, or finish it."""
    await repository.refresh()
    collection = repository.state.header.collection
    if not collection.id:
        return
    if collection.phase == pb.Collection.SEALED:  # Its marks were only in that compactor's scratch space.
        await repository.change(pb.Transaction(abort=pb.CollectionStep(id=collection.id)))
        return
    async with repository.workspace() as workspace:
        try:
            await _rescue_and_retire(repository, workspace, collection.id, report)
        except Exception as error:  # Even a bug must not leave the packs condemned for ever.
            await _handle_failure(repository, collection.id, error)
            raise


async def _checkpoint_expired_log(repository: MaintainedRepository, roots: Roots) -> None:
    """Store a checkpoint that lets the sweep take the expired log. A quiet repository may get no other.

    It comes before the seal, so that whoever knows where the history starts also finds this checkpoint, and
    does not replay from an older one that is about to be swept.
    """
    if roots.history_version > roots.state.history_version:
        with suppress(DataLoss, DiskFull):  # A collection may be the cure for either.
            await repository.archive.add_checkpoint_by_replay(roots.history_version)


def _seal_transaction(collection_id: str, roots: Roots, purge: Purge | None) -> pb.Transaction:
    """Build step 1, which also records what a compactor that takes over must know of the roots."""
    seal = pb.Seal(
        id=collection_id,
        horizon_version=roots.horizon_version,
        horizon_ms=roots.horizon_ms,
        marked_version=roots.state.version,
        history_version=roots.history_version,
        garbage_ms=plan.garbage_since_ms(roots.state),
        next_garbage_ms=roots.retained_since_ms,
        purges=bool(purge),
        purged_range=purge.versions if purge else None,
    )
    return pb.Transaction(seal=seal)


async def _settle_doubtful_tips(
    repository: MaintainedRepository,
    workspace: Workspace,
    roots: Roots,
    sealed: list[pb.Pack],
    purged: Set[bytes],
    report: ProgressCallback,
) -> Roots:
    """Add to the roots those of the doubtful tips that are stored, and reach no purged object."""
    local_sealed = await workspace.fetch_in_place(sealed, repository.resources.blob_folder, report)
    format = FORMATS[repository.format_name]
    kept = set(await repository.runtime.threads.run(find, local_sealed, roots.doubtful_tips, format))
    dropped: set[bytes] = set()
    if purged:
        sources = await mark.fetch_for_git(repository, workspace, sealed, report)
        dropped = await tips_reaching(repository, workspace, sealed, sources, kept, purged)
    return roots._replace(oids=roots.oids | (kept - dropped), doubtful_tips=set(), dropped_tips=dropped)


def _condemn_transaction(collection_id: str, dropped_tips: Set[bytes]) -> pb.Transaction:
    """Build step 3, which also tells fsck of the tips that a purge drops."""
    if len(dropped_tips) > _LISTED_DROPPED_TIPS_MAX:
        return pb.Transaction(condemn=pb.CollectionStep(id=collection_id, drops_unlisted_tips=True))
    return pb.Transaction(condemn=pb.CollectionStep(id=collection_id, dropped_tips=sorted(dropped_tips)))


async def _reason_to_skip(
    repository: MaintainedRepository, workspace: Workspace, roots: Roots, sealed: list[pb.Pack], now_ms: int
) -> _SkipReason | None:
    """Return why the sealed packs are not worth rewriting, or None if they are. Cheaper tests come first."""
    limits = repository.limits
    has_room = not await repository.is_short_of_room()
    if has_room and plan.is_mostly_unsearched(roots.state, limits):  # A search for deltas will gain space.
        return None
    is_erasure_due = plan.erase_due_ms(roots.state, limits) <= now_ms
    was_interrupted = roots.state.header.collection_owed
    if not (is_erasure_due or roots.any_expired or was_interrupted):
        return _SkipReason.CAN_WAIT
    if not roots.oids:  # Everything is garbage.
        return None
    if not has_room:  # To measure the garbage would take more than to drop it.
        return None

    sources = await mark.fetch_for_git(repository, workspace, sealed, ignore_progress)
    total_bytes = sum(pack.pack_bytes for pack in sealed)
    garbage_bytes = total_bytes - await mark.live_bytes(repository, workspace, roots, sources)
    if garbage_bytes >= total_bytes * limits.collection.collect_garbage_share_min:
        return None
    if not await mark.has_garbage(repository, workspace, roots, sources):
        return _SkipReason.NO_GARBAGE
    return None if is_erasure_due else _SkipReason.CAN_WAIT


async def _skip(repository: MaintainedRepository, collection_id: str, reason: _SkipReason) -> None:
    """End a collection after its seal. The horizon has moved even so, which lets the sweep trim the log."""
    abort = pb.CollectionStep(
        id=collection_id, not_worthwhile=True, no_garbage=reason is _SkipReason.NO_GARBAGE
    )
    await repository.change(pb.Transaction(abort=abort))


async def _mark_and_condemn(
    repository: MaintainedRepository,
    workspace: Workspace,
    collection_id: str,
    roots: Roots,
    sealed: list[pb.Pack],
    report: ProgressCallback,
) -> None:
    """Take steps 2 and 3, and build accelerators for the live packs."""
    sources: list[LocalPack] = []
    if await repository.is_short_of_room():
        live = await mark.copy_live(repository, workspace, roots, sealed, report)
    else:
        if roots.oids:  # With no roots nothing is kept, so nothing need be read.
            sources = await mark.fetch_for_git(repository, workspace, sealed, report)
        live = await mark.pack_live(repository, workspace, roots, sealed, sources, report)
    unnamed_live = [as_local(new, f"live{number}") for number, new in enumerate(live)]
    await lfs.list_orphans(repository, workspace, sealed, sources, unnamed_live)

    report("storing what is live")
    listed_live = await repository.change(_condemn_transaction(collection_id, roots.dropped_tips), live)
    # The live packs have their names now. The workspace keeps them, so that the rescue need not fetch them.
    local_live = [as_local(new, pack.name) for new, pack in zip(live, listed_live, strict=True)]
    workspace.adopt(local_live)

    try:
        # Before the collection ends, because until then no merge takes the live packs.
        await accelerate(repository, workspace, roots.state, listed_live, local_live, report)
    except RavennaError as error:
        log.warning("no accelerators were built", extra={"repository_id": repository.id, "cause": str(error)})


async def _rescue_and_retire(
    repository: MaintainedRepository, workspace: Workspace, collection_id: str, report: ProgressCallback
) -> RescueResult:
    """Take steps 4 and 5. They need nothing from the compactor that took the others.

    Any state after the condemnation will do: it has every object that was active just then, and every ref
    of that moment is either still there or among the tips discarded since the marks.
    """
    state, local = await _fetch_listed_packs(repository, workspace, collection_id, report)
    report("rescuing what was pushed meanwhile")
    collection = state.header.collection
    root_oids = tips(state)
    # The archive is read next.
    await repository.resources.refcas.archive_log(repository.id, checkpoint=False)
    async with repository.reading_log_of(state):
        async for record in repository.archive.history(collection.marked_version, state.version):
            root_oids |= discarded_tips(record)

    active = state.packs_with_status(pb.Pack.ACTIVE)
    condemned = state.packs_with_status(pb.Pack.CONDEMNED)
    live = [pack for pack in active if pack.name in collection.live_packs]
    written_since_seal = [pack for pack in active if pack.name not in collection.live_packs]
    # Only these can link to condemned objects: the live packs are closed, and a blob links to nothing.
    linking = [pack for pack in written_since_seal if pack.content != pb.Pack.FILES]
    rescued = await helper.call(
        repository.resources.helpers,
        rescue,
        root_oids,
        [local[pack.name] for pack in linking],
        [local[pack.name] for pack in active],
        [local[pack.name] for pack in condemned],
        str(workspace.new_path()),
        state.header.object_format,
        repository.limits,
        mark.pack_bytes_max(repository),
    )
    kept = [local[pack.name] for pack in active]
    for number, new in enumerate(rescued):
        await mark.check_with_git(repository, workspace, new)
        kept.append(as_local(new, f"rescued{number}"))
    for name in collection.live_packs:  # They are about to be the only copy, so read them back once more.
        await repository.store.check(repository.id, state.packs[name])
    # Before the objects go, so that a compactor which takes over does not leave their checksums behind.
    await erase_git_checksums(repository, kept)

    retire = pb.CollectionStep(id=collection_id, own_objects_only=True)
    listed_rescued = await repository.change(pb.Transaction(retire=retire), rescued)
    repository.runtime.metrics.collections.inc()
    workspace.adopt([as_local(new, pack.name) for new, pack in zip(rescued, listed_rescued, strict=True)])
    return RescueResult(root_oids, live, written=written_since_seal + listed_rescued, condemned=condemned)


async def _fetch_listed_packs(
    repository: MaintainedRepository, workspace: Workspace, collection_id: str, report: ProgressCallback
) -> tuple[State, dict[str, LocalPack]]:
    """Return a copy of one state of this collection, and a local copy of each pack that it lists, by name."""

    async def fetch() -> tuple[State, dict[str, LocalPack]]:
        _check_still_ours(repository.state, collection_id)
        state = repository.state.copy()
        # C git may need the active ones later, when they may have been merged and swept. So copy those.
        await workspace.fetch(state.packs_with_status(pb.Pack.ACTIVE), report)
        packs = list(state.packs.values())
        local_packs = await workspace.fetch_in_place(packs, repository.resources.blob_folder, report)
        return state, dict(zip(state.packs, local_packs, strict=True))

    return await retry_if_repacked(repository, repository.runtime, fetch)


def _check_still_ours(state: State, collection_id: str) -> None:
    if state.header.collection.id != collection_id:
        raise Aborted("another compactor has ended this collection")


async def _handle_failure(repository: MaintainedRepository, collection_id: str, error: Exception) -> None:
    """End a collection that has failed, which makes every pack active again, or leave it to be resumed.

    Once the live packs are listed they must stay, since new deltas rest on them. To start again would add
    another copy at each failure. But damage does not pass, and the condemned packs may be the good copy.
    """
    with suppress(RavennaError):  # Then the next compactor to look at the repository decides.
        await repository.refresh()
        is_condemned = repository.state.header.collection.phase == pb.Collection.CONDEMNED
        if not is_condemned or isinstance(error, DataLoss):
            await repository.change(pb.Transaction(abort=pb.CollectionStep(id=collection_id)))
            return
        is_overdue = plan.give_up_due_ms(repository.state, repository.limits) <= repository.runtime.now_ms()
        # A lost race is no failure, and on a full disk a new collection would need more room than this one.
        if is_overdue and not isinstance(error, Aborted | DiskFull):
            await repository.change(pb.Transaction(abort=pb.CollectionStep(id=collection_id, gives_up=True)))
            details = {"repository_id": repository.id, "cause": str(error)}
            log.warning("a collection that keeps failing was given up", extra=details)
