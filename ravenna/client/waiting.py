"""Wait for a change in a merge queue, for as long as that takes.

One request would be cut by a timeout, a proxy or a restart of the server. So the client asks only to join the
queue, and then follows its entry in a stream, which it opens again whenever that breaks.
"""

import random
import time
from collections.abc import Callable
from contextlib import closing

from ravenna.client.transport import Transport
from ravenna.client.watching import TRANSIENT_ERRORS
from ravenna.errors import FailedPrecondition, OutcomeUnknown, Unavailable, show
from ravenna.proto import checks_pb2 as api
from ravenna.proto.changes_pb2 import CommitResult

# Called with an entry of a merge queue, every few seconds and whenever it changes.
OnEntry = Callable[[api.QueueEntry], None] | None

_OUTAGE_SECONDS = 600
_FIRST_PAUSE_SECONDS = 0.1
_PAUSE_SECONDS_MAX = 2.0
_OUTPUT_LINE_BYTES_MAX = 4096


class Refused(FailedPrecondition):
    """A change has left its merge queue without landing, as when a check has failed.

    Unlike that of other errors, its text goes on for more lines, with the end of the check's output.
    """

    def __init__(self, entry: api.QueueEntry) -> None:
        lines = entry.status.output.expandtabs().splitlines()
        output = [f"| {show(line.encode(), _OUTPUT_LINE_BYTES_MAX)}" for line in lines]
        super().__init__("\n".join([entry.progress, *output]))
        self.entry = entry  # Its `status` has the check, the link and the output.


def wait_for_entry(transport: Transport, name: str, entry_id: int, on_progress: OnEntry) -> CommitResult:
    """Return what becomes of an entry. Raises `Refused`, or `OutcomeUnknown` after a long outage."""
    entry = _last_of(transport, api.EntryRequest(name=name, id=entry_id), on_progress)
    if entry.outcome in ("refused", "cancelled"):
        raise Refused(entry)
    return CommitResult(
        version=entry.version,
        commit=entry.commit,
        outcome=entry.outcome,
        conflicts=entry.conflicts,
        conflict_details=entry.conflict_details,
        entry_id=entry.id,
    )


def _last_of(transport: Transport, request: api.EntryRequest, on_progress: OnEntry) -> api.QueueEntry:
    heard_at = time.monotonic()
    pause_seconds = _FIRST_PAUSE_SECONDS
    while True:
        try:
            with closing(transport.stream("Queue/FollowEntry", request, api.QueueEntry)) as entries:
                for entry in entries:
                    if entry.outcome:
                        return entry
                    heard_at = time.monotonic()
                    pause_seconds = _FIRST_PAUSE_SECONDS
                    if on_progress:
                        on_progress(entry)
            raise Unavailable("the server ended the stream with no result")
        except TRANSIENT_ERRORS as error:
            if time.monotonic() > heard_at + _OUTAGE_SECONDS:
                raise OutcomeUnknown(
                    f"the change is entry {request.id} and may still land, but {error}"
                ) from None
        # The jitter keeps those who wait from all coming back at once.
        time.sleep(pause_seconds * random.uniform(0.5, 1))
        pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)
