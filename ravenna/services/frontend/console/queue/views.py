"""Work out what the queue's page says, from the API's replies. Pure."""

import re
from datetime import datetime
from typing import NamedTuple

from ravenna.proto import checks_pb2 as api
from ravenna.services.frontend.console import charts

# A runner takes a candidate within seconds. A CI that polls may need a minute or so.
_SILENCE_SECONDS = 120
_LAST_LINES = 6  # of a check's output, which show with no click
# What a terminal would take as colours and as moves of the cursor.
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Silence(NamedTuple):
    """Required checks that nothing seems to run."""

    checks: list[str]
    since: str  # when the oldest candidate was published, or the queue resumed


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
    """Find the checks that have not begun on any candidate, if those have waited for suspiciously long."""
    testing = [candidate for candidate in queue.candidates if candidate.state in ("testing", "timed_out")]
    if queue.paused or not testing:
        return None
    # These times are all in UTC and of one length, so they sort as text.
    since = max(min(candidate.time for candidate in testing), queue.pause_time)
    # With a short timeout, the warning must still come before the refusal.
    patience_seconds = min(_SILENCE_SECONDS, queue.check_timeout_seconds / 2)
    if (now - datetime.fromisoformat(since)).total_seconds() < patience_seconds:
        return None
    checks = [
        check
        for check in queue.required_checks
        if not any(current_status(candidate, check) for candidate in queue.candidates)
    ]
    return Silence(checks, since) if checks else None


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
