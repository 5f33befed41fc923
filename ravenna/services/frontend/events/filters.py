"""Turn the filters of a request for history into a query. Pure."""

from contextlib import suppress
from datetime import time

from ravenna.access import tokens
from ravenna.errors import InvalidArgument, show
from ravenna.git import refnames
from ravenna.proto import events_pb2 as api
from ravenna.refcas.history import ACTION, STATUS, TIME_MS_MAX, Query
from ravenna.units import parse_moment, parse_seconds


def wants_actions(request: api.HistoryRequest, is_outsider: bool) -> bool:
    """Tell whether a request is to get actions. A plain one does not: its caller expects only refs."""
    if request.actions not in ("", "include", "exclude", "only"):
        raise InvalidArgument(
            f"bad actions '{show(request.actions.encode())}': give include, exclude or only"
        )
    if request.actions:
        return request.actions != "exclude"
    is_filtered = any([request.token_id, request.actor, request.since, request.until])
    return is_filtered and not request.refs and not is_outsider


def query_of(request: api.HistoryRequest, patterns: tuple[bytes, ...], now_ms: int) -> Query:
    """Build the query. `patterns` may include `STATUS` and `ACTION`, and ages count back from `now_ms`."""
    since_ms = parse_time_ms(request.since, time.min, now_ms) if request.since else 0
    until_ms = TIME_MS_MAX
    if request.until:
        until_ms = parse_time_ms(request.until, time.max, now_ms)
        if not until_ms % 1000:  # Events show whole seconds, and the time that one shows is to include it.
            until_ms += 999
    if request.since and since_ms > until_ms:
        raise InvalidArgument("since is later than until, so nothing can be between them")
    only_actions = request.actions == "only"
    selects_only_refs = not only_actions and ACTION not in patterns and STATUS not in patterns
    query = Query(
        wanted=refnames.selector([ACTION] if only_actions else patterns),
        token_id=tokens.id_of(request.token_id) if request.token_id else "",
        actor=request.actor,
        since_ms=since_ms,
        until_ms=until_ms,
        only_actions=only_actions,
        ref_prefixes=tuple(pattern.removesuffix(b"*") for pattern in patterns) if selects_only_refs else (),
    )
    # With no filter nearly every version is an event, and a pattern may well match all the newest too.
    if request.page_size and not query.is_narrow and (request.after_version or not request.refs):
        query = query._replace(first_window_versions=min(2 * request.page_size, query.first_window_versions))
    return query


def parse_time_ms(text: str, time_of_day: time, now_ms: int) -> int:
    """Read an age, a moment or a day. A day gets `time_of_day`."""
    with suppress(ValueError):
        return now_ms - 1000 * parse_seconds(text)
    try:
        return int(1000 * parse_moment(text.strip(), time_of_day).timestamp())
    except ValueError:
        raise InvalidArgument(
            f"bad time '{show(text.encode())}': give one like 2h, 2030-01-31 or 2030-01-31T12:00:00Z"
        ) from None
