"""A garbage collection: seal, mark, condemn, rescue, retire. docs/compaction.md says why it is safe."""

import enum
import logging
from contextlib import suppress

from ravenna.compaction import lfs, mark, plan
from ravenna.compaction.accelerators import accelerate
from ravenna.compaction.checksums import erase_git_checksums
from ravenna.compaction.holders import Holders, Rescue, find_holders
from ravenna.compaction.retention import Roots, find_roots, tips
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import Aborted, RavennaError
from ravenna.packs import helper
from ravenna.packs.local import LocalPack
from ravenna.packs.salvage import rescue
from ravenna.packs.stored import as_local, following_manifest
from ravenna.packs.workspace import ProgressCallback, Workspace, quietly
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import discarded_tips
from ravenna.refcas.state import State

log = logging.getLogger(__name__)


class _Skip(enum.Enum):
    """Why a collection ends after its seal."""

    NO_GARBAGE = enum.auto()
    CAN_WAIT = enum.auto()


async def take_over(target: MaintainedRepository, report: ProgressCallback = quietly) -> None:
    """End a collection that another worker began. If that one is only slow, its next step is refused."""
    await target.refresh()
    collection = target.state.header.collection
    if collection.id and collection.phase == pb.Collection.SEALED:  # Its marks went with it.
        await target.change(pb.Transaction(abort=pb.Cycle(id=collection.id)))
    elif collection.id:
        async with target.workspace() as space:
            try:
                await _rescue_and_retire(target, space, collection.id, report)
            except RavennaError:
                await _give_up(target, collection.id)
                raise


async def collect(
    target: MaintainedRepository,
    retain_seconds: int | None = None,
    if_worthwhile: bool = False,
    report: ProgressCallback = quietly,
) -> Holders | None:
    """If it is told to retain nothing, it returns what still holds objects that no branch or tag reaches.

    Raises `Aborted` if another worker intervenes. After any failure every pack is still listed.
    """
    now_ms = await target.agreed_time_ms()
    await target.refresh()
    settings_version = target.state.header.settings_version
    report("finding the tips to keep")
    roots = await find_roots(
        target, target.state.retain_seconds if retain_seconds is None else retain_seconds, now_ms
    )
    cycle = pb.Cycle(id=target.runtime.new_id())
    seal = pb.Seal(
        id=cycle.id,
        horizon_version=roots.horizon_version,
        horizon_ms=roots.horizon_ms,
        marked_version=roots.state.version,
        history_version=roots.history_version,
        garbage_ms=plan.garbage_since_ms(roots.state),
        next_garbage_ms=roots.retained_since_ms,
    )
    async with target.workspace() as space:
        await target.change(pb.Transaction(seal=seal), settings_version=settings_version)
        try:
            sealed = _require(target.state, cycle.id).packs_that_are(pb.Pack.SEALED)
            if if_worthwhile and (skip := await _reason_to_skip(target, space, roots, sealed, now_ms)):
                # The horizon has moved even so, which lets the sweep shorten the archive.
                abort = pb.Cycle(id=cycle.id, not_worthwhile=True, no_garbage=skip is _Skip.NO_GARBAGE)
                await target.change(pb.Transaction(abort=abort))
                return None
            # With no roots nothing is kept, so nothing need be read.
            sources = await mark.fetch_for_git(target, space, sealed, report) if roots.oids else []
            live = await mark.pack_live(target, space, roots, sealed, sources, report)
            unlisted = [as_local(new, f"live{number}") for number, new in enumerate(live)]
            await lfs.list_orphans(target, space, sealed, sources, unlisted)
            report("storing what is live")
            listed = await target.change(pb.Transaction(condemn=cycle), live)
            local = [as_local(new, pack.name) for new, pack in zip(live, listed, strict=True)]
            space.adopt(local)
            try:
                # Before the collection ends, because until then no merge takes the live packs.
                await accelerate(target, space, roots.state, listed, local, report)
            except RavennaError as error:
                log.warning(
                    "no accelerators were built", extra={"repository_id": target.id, "cause": str(error)}
                )
            ending = await _rescue_and_retire(target, space, cycle.id, report)
        except RavennaError:
            await _give_up(target, cycle.id)
            raise
        return await find_holders(target, space, roots, ending) if retain_seconds == 0 else None


async def _reason_to_skip(
    target: MaintainedRepository, space: Workspace, roots: Roots, sealed: list[pb.Pack], now_ms: int
) -> _Skip | None:
    """None if the sealed packs are worth rewriting: for the space, or to erase their garbage in time."""
    limits = target.limits
    if plan.is_mostly_unsearched(roots.state, limits):
        return None
    is_due = plan.erase_due_ms(roots.state, limits) <= now_ms
    if not (is_due or roots.any_expired or roots.state.header.collection_owed):
        return _Skip.CAN_WAIT
    if not roots.oids:
        return None
    sources = await mark.fetch_for_git(target, space, sealed, quietly)
    total = sum(pack.pack_bytes for pack in sealed)
    if (
        total - await mark.live_bytes(target, space, roots, sources)
        >= total * limits.collection.collect_garbage_share_min
    ):
        return None
    if not await mark.has_garbage(target, space, roots, sources):
        return _Skip.NO_GARBAGE
    return None if is_due else _Skip.CAN_WAIT


async def _rescue_and_retire(
    target: MaintainedRepository, space: Workspace, cycle_id: str, report: ProgressCallback
) -> Rescue:
    """Any state after the condemnation will do: it has every object that was active just then, and
    every ref of that moment is either still there or among the tips discarded since the marks."""

    async def fetch() -> tuple[State, dict[str, LocalPack]]:
        state = _require(target.state, cycle_id).copy()
        return state, dict(
            zip(state.packs, await space.fetch(list(state.packs.values()), report), strict=True)
        )

    state, local = await following_manifest(target, target.runtime, fetch)
    report("rescuing what was pushed meanwhile")
    collection, roots = state.header.collection, tips(state)
    await target.tools.refcas.archive_log(target.id, checkpoint=False)
    async for record in target.archive.history(collection.marked_version, state.version):
        roots |= discarded_tips(record)
    active = state.packs_that_are(pb.Pack.ACTIVE)
    linking = [p for p in active if p.name not in collection.live_packs and p.content != pb.Pack.FILES]
    rescued = await helper.call(
        target.tools.helpers,
        rescue,
        roots,
        [local[pack.name] for pack in linking],
        [local[pack.name] for pack in active],
        [local[pack.name] for pack in state.packs_that_are(pb.Pack.CONDEMNED)],
        str(space.new_path()),
        state.header.object_format,
        target.limits,
    )
    if rescued:
        await mark.check_with_git(target, space, rescued)
    for name in collection.live_packs:  # They are about to be the only copy.
        await target.store.check(target.id, state.packs[name])
    # Before the objects go, so that a worker which takes over does not leave their checksums behind.
    kept = [local[pack.name] for pack in active] + ([as_local(rescued, "rescued")] if rescued else [])
    await erase_git_checksums(target, kept)
    retire = pb.Cycle(id=cycle_id, own_objects_only=True)
    listed = await target.change(pb.Transaction(retire=retire), [rescued] if rescued else [])
    target.runtime.metrics.collections.inc()
    if rescued:
        space.adopt([as_local(rescued, listed[0].name)])
    return Rescue(
        roots,
        live=[pack for pack in active if pack.name in collection.live_packs],
        written=[pack for pack in active if pack.name not in collection.live_packs] + listed,
        condemned=state.packs_that_are(pb.Pack.CONDEMNED),
    )


def _require(state: State, cycle_id: str) -> State:
    if state.header.collection.id != cycle_id:
        raise Aborted("another worker has ended this collection")
    return state


async def _give_up(target: MaintainedRepository, cycle_id: str) -> None:
    with suppress(RavennaError):  # Then the next worker to visit does.
        await target.change(pb.Transaction(abort=pb.Cycle(id=cycle_id)))
