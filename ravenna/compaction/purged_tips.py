"""Find the retained tips that a purge drops, and read only the parts of the log that have them.

The summary of the log has the tips that were discarded, and not those that were fast-forwarded. But a ref's
fast-forwards form a chain, in which each tip reaches those before it. So the tips that reach a purged object
are the end of a chain, whose last tip is a discarded one or is the ref's own. Each such chain is followed
back, as far as the first tip that does not reach the object. That tip is retained, and keeps the rest.

The **purged range** is the versions that this has read for some chain. Later collections read it too, since
nothing else keeps that first tip.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ravenna.compaction import log_summary
from ravenna.compaction.log_summary import Stretch
from ravenna.compaction.repository import MaintainedRepository
from ravenna.compaction.retention import overlaps, purged_range, tips
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.history import RefChange, changes_in
from ravenna.refcas.state import State


class PurgedTips(NamedTuple):
    """What the retained log has of the objects that are to be purged."""

    changes: list[RefChange]  # the last change away from each tip that reaches one, newest first
    versions: pb.VersionRange  # the purged range, with that of earlier purges


async def find_purged_tips(
    repository: MaintainedRepository,
    state: State,
    history_reaching: Callable[[set[bytes]], Awaitable[set[bytes]]],
) -> PurgedTips:
    """Search a state's retained log.

    Given some tips, `history_reaching` returns those of them and of their ancestors that reach the objects.
    """
    await repository.resources.refcas.archive_log(repository.id, checkpoint=False)  # It is read next.
    horizon_version = state.header.horizon_version
    spans = await log_summary.update(repository)
    stretches = list(log_summary.stretches(spans, horizon_version, state.version))
    earlier = purged_range(state.header)

    def must_be_read(stretch: Stretch) -> bool:
        # After an earlier purge, a chain may end in a tip that was fast-forwarded.
        return not stretch.span or overlaps(earlier, stretch.after, stretch.through)

    chain_ends = tips(state)
    for stretch in stretches:
        if must_be_read(stretch):
            async for record in repository.archive.history(stretch.after, stretch.through):
                chain_ends.update(change.old for change in changes_in([record]) if change.old)
        elif stretch.span:
            chain_ends.update(stretch.span.discarded_tips)
    reaching = await history_reaching(chain_ends)

    followed_refs = {name for name, ref in state.refs.targets.items() if ref.oid in reaching}
    last_change_of: dict[bytes, RefChange] = {}  # by old tip
    bounds = [earlier.after, earlier.through] if overlaps(earlier, horizon_version, state.version) else []
    for stretch in reversed(stretches):
        ends_chain = stretch.span and not reaching.isdisjoint(stretch.span.discarded_tips)
        if not (followed_refs or ends_chain or must_be_read(stretch)):
            continue
        found, first_tips = await _read(repository, stretch, reaching)
        if followed_refs or found:
            bounds += [stretch.after, stretch.through]
        for tip, change in found.items():
            last_change_of.setdefault(tip, change)
        followed_refs -= first_tips.keys()
        followed_refs |= {name for name, tip in first_tips.items() if tip in reaching}

    changes = sorted(last_change_of.values(), key=lambda change: -change.version)
    return PurgedTips(changes, pb.VersionRange(after=min(bounds, default=0), through=max(bounds, default=0)))


async def _read(
    repository: MaintainedRepository, stretch: Stretch, reaching: set[bytes]
) -> tuple[dict[bytes, RefChange], dict[bytes, bytes]]:
    """Return a stretch's last change away from each of these tips, and where each ref that it moves began."""
    last_change_of = {}
    first_tips: dict[bytes, bytes] = {}
    async for record in repository.archive.history(stretch.after, stretch.through):
        for change in changes_in([record]):
            first_tips.setdefault(change.ref, change.old)
            if change.old in reaching:
                last_change_of[change.old] = change
    return last_change_of, first_tips
