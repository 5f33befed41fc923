"""Work out what the queue's page says, from the API's replies. Pure."""

import re
from datetime import datetime
from typing import NamedTuple

from ravenna.proto import checks_pb2 as api
from ravenna.services.frontend.console import charts

# A runner takes a candidate within seconds. A CI that polls may need a minute or so.
_SILENCE_SECONDS = 120
_POLL_SECONDS_MIN = 3
_ROWS_PER_SECOND = 20
_LAST_LINES = 6  # of a check's output, which show with no click
# What a terminal would take as colours and as moves of the cursor.
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Silence(NamedTuple):
    """Required checks that nothing seems to run."""

    checks: list[str]
    since: str  # the last report, or else when testing could begin


class Output(NamedTuple):
    """What a check has printed, in two parts."""

    earlier: str
    last: str


def current_status(candidate: api.Candidate, check: str) -> api.Status | None:
    """Return what a check says of this testing of a candidate. Of an earlier try, only a success counts."""
    for status in candidate.statuses:
        if status.check.casefold() == check.casefold():
            return status if status.state == "success" or status.version > candidate.version else None
    return None


def silence_of(queue: api.BranchQueue, now: datetime) -> Silence | None:
    """Find the checks that candidates have awaited for suspiciously long, with no report on any of them."""
    if queue.paused:
        return None
    starts = {check: _silent_since(queue, check, now) for check in queue.required_checks}
    silent = {check: since for check, since in starts.items() if since}
    return Silence(list(silent), min(silent.values())) if silent else None


def _silent_since(queue: api.BranchQueue, check: str, now: datetime) -> str:
    """Return when a check's silence began, or "" if that is no cause for worry."""
    awaiting_times = []
    report_times = []
    for candidate in queue.candidates:
        status = current_status(candidate, check)
        if status and status.version > candidate.version:
            report_times.append(status.time)
        if candidate.state in ("testing", "timed_out") and (not status or status.state == "pending"):
            awaiting_times.append(candidate.time)
    if not awaiting_times:
        return ""
    # These times are all in UTC and of one length, so they sort as text.
    since = max(min(awaiting_times), queue.pause_time, *report_times)
    # The warning must come before the refusal. Short of that, a job that has begun may take its time.
    patience_seconds = queue.check_timeout_seconds / 2
    if not report_times:
        patience_seconds = min(patience_seconds, _SILENCE_SECONDS)
    return since if (now - datetime.fromisoformat(since)).total_seconds() >= patience_seconds else ""


def poll_seconds(queue: api.BranchQueue | None) -> int:
    """Say how often to ask for news. A page that shows more asks less often, and so costs about the same."""
    if not queue:
        return _POLL_SECONDS_MIN
    checks = len(queue.required_checks)
    rows = len(queue.entries) + 2 * len(queue.results)
    rows += sum(1 + len(candidate.added) + checks for candidate in queue.candidates)
    return max(_POLL_SECONDS_MIN, rows // _ROWS_PER_SECOND)


def web_link(link: str) -> str:
    """Return a check's link if it is safe to follow, and otherwise "". The API takes no other kind either."""
    return link if link.lower().startswith(("http://", "https://")) else ""


def split_output(output: str) -> Output:
    """Take a terminal's codes out of a check's output, and set its last lines apart."""
    lines = _ESCAPE_SEQUENCE.sub("", output).rstrip().splitlines()
    return Output("\n".join(lines[:-_LAST_LINES]), "\n".join(lines[-_LAST_LINES:]))


def landings_chart(landings: api.Landings, has_queue: bool) -> charts.BarChart:
    """Lay out the chart. Only a merge queue keeps a record of what it refuses."""
    series = [charts.Series("Landed", list(landings.landed))]
    if has_queue or any(landings.refused):
        series.append(charts.Series("Refused", list(landings.refused), "bad"))
    start_seconds = int(datetime.fromisoformat(landings.start_time).timestamp())
    return charts.bar_chart(series, start_seconds, landings.interval_seconds)
