"""Read the log to find what is still within retention: the roots of a collection, and the history to keep.

Two versions divide the log. Tips that were discarded up to the **horizon** may be erased. Records up to the
**history version** may be. They are the same, except after a collection that was asked to retain less than
the repository does: that erases tips early, and leaves the record of who moved which ref for its usual time.
"""

from contextlib import aclosing
from typing import NamedTuple

from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import DataLoss
from ravenna.refcas.archive import discarded_tips
from ravenna.refcas.state import State


class Roots(NamedTuple):
    """The objects from which a collection keeps all that is reachable, and how far retention has ended."""

    state: State  # whose refs are among them
    oids: set[bytes]
    horizon_version: int
    horizon_ms: int
    history_version: int
    any_expired: bool  # whether a discarded tip has left retention since the last horizon
    retained_since_ms: int  # when the oldest of the retained tips was discarded, or zero


def tips(state: State) -> set[bytes]:
    return {ref.oid for ref in state.refs.targets.values()}


async def find_roots(target: MaintainedRepository, retain_seconds: int, now_ms: int) -> Roots:
    """The refs, and the tips that were replaced or deleted within retention."""
    refcas = target.tools.refcas
    horizon_ms = now_ms - retain_seconds * 1000
    # One that the sweep can later keep in place of all before.
    await refcas.archive_log(target.id, checkpoint=True)
    horizon = after = target.state.header.horizon_version
    retained: set[bytes] = set()
    any_expired = False
    is_damaged = False
    retained_since_ms = 0
    # The second pass is short, so few tips are newer than the roots and left for the rescue.
    for _ in range(2):
        await target.refresh()
        state = target.state.copy()
        await refcas.archive_log(target.id, checkpoint=False)
        try:
            async for record in target.archive.history(after, state.version):
                has_ended = record.time_ms <= horizon_ms or not retain_seconds
                if has_ended and horizon == record.first_version - 1:
                    horizon = record.last_version
                    any_expired = any_expired or bool(discarded_tips(record))
                    continue
                if not retained:  # The horizon passes records in order, even if their times are not.
                    retained_since_ms = max(retained_since_ms, record.time_ms)
                retained |= discarded_tips(record)
        except DataLoss:
            if retain_seconds:
                raise
            # With nothing to retain, a damaged log is no obstacle.
            horizon = state.version
            any_expired = is_damaged = True
        after = state.version
    history = horizon if is_damaged else await _find_history_version(target, state, horizon, now_ms)
    return Roots(
        state,
        retained | tips(state),
        horizon,
        horizon_ms,
        history,
        any_expired,
        retained_since_ms if retained else 0,
    )


async def _find_history_version(target: MaintainedRepository, state: State, horizon: int, now_ms: int) -> int:
    """The last version, up to the horizon, that has left the repository's own retention."""
    if not state.retain_seconds:
        return horizon
    version = state.history_version
    try:
        async with aclosing(target.archive.history(version, horizon)) as records:
            async for record in records:
                if record.time_ms > now_ms - state.retain_seconds * 1000:
                    break
                version = record.last_version
    except DataLoss:  # History cannot be read across the damage, and no retained tip depends on it.
        return horizon
    return version
