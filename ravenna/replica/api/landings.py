"""Describe a branch's landings over time for the API, from the counts in the repository's state. Pure."""

from itertools import islice
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.proto import checks_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.refcas.landings import HOUR_MS, MINUTE_MS, Landing
from ravenna.refcas.state import State
from ravenna.runtime import time_text

_BRANCHES_MAX = 20


class _Period(NamedTuple):
    """How a period is cut into intervals. The last is the one that is still going on."""

    interval_ms: int
    interval_count: int


_PERIODS = {
    "hour": _Period(MINUTE_MS, 60),
    "day": _Period(HOUR_MS, 24),
    "week": _Period(6 * HOUR_MS, 28),
}


def describe_landings(state: State, branch: bytes, period_name: str, now_ms: int) -> api.Landings:
    """Count a branch's landings in the period that ends now, and list the latest, without their subjects."""
    period = _PERIODS.get(period_name or "day")
    if not period:
        raise InvalidArgument(f"bad period '{show(period_name.encode())}': give hour, day or week")
    interval_ms = period.interval_ms
    end_ms = (now_ms // interval_ms + 1) * interval_ms
    start_ms = end_ms - period.interval_count * interval_ms
    starts_ms = range(start_ms, end_ms, interval_ms)
    kept = state.landings.of(branch)
    return api.Landings(
        version=state.version,
        branch=to_text(branch),
        commit=state.refs.oid(branch).hex(),
        start_time=time_text(start_ms),
        interval_seconds=interval_ms // 1000,
        landed=[kept.landed.within(start, interval_ms) for start in starts_ms],
        refused=[kept.refused.within(start, interval_ms) for start in starts_ms],
        counted_since=time_text(kept.since_ms) if kept.since_ms > start_ms else "",
        latest=map(_describe_landing, reversed(kept.latest)),
        branches=map(to_text, _notable_branches(state, now_ms)),
    )


def _describe_landing(landing: Landing) -> api.Landing:
    return api.Landing(
        version=landing.version,
        time=time_text(landing.time_ms),
        old=landing.old.hex(),
        new=landing.new.hex(),
        actor=landing.actor,
        token_id=landing.token_id,
    )


def _notable_branches(state: State, now_ms: int) -> list[bytes]:
    """Return the default branch, those with a queue, those that a rule gates by name, and the busiest."""
    gated = [rule.pattern for rule in state.header.settings.rules if rule.required_checks]
    existing = filter(state.refs.oid, [*gated, *state.landings.busiest(now_ms)])
    with_queues = islice(state.queues.by_branch, _BRANCHES_MAX)
    return list(dict.fromkeys([state.header.head, *with_queues, *existing]))[:_BRANCHES_MAX]
