"""The asyncio twin of `ravenna.client.waiting`. Do not edit: run `make proto`."""

import asyncio
import random
import time
from contextlib import aclosing

from ravenna.client.aio.transport import AsyncTransport
from ravenna.client.waiting import (
    _FIRST_PAUSE_SECONDS,
    _OUTAGE_SECONDS,
    _PAUSE_SECONDS_MAX,
    OnEntry,
    Refused,
)
from ravenna.client.watching import TRANSIENT_ERRORS
from ravenna.errors import OutcomeUnknown, Unavailable
from ravenna.proto import checks_pb2 as api
from ravenna.proto.changes_pb2 import CommitResult


async def wait_for_entry(
    transport: AsyncTransport, name: str, entry_id: int, on_progress: OnEntry
) -> CommitResult:
    """Return what becomes of an entry. Raises `Refused`, or `OutcomeUnknown` after a long outage."""
    entry = await _last_of(transport, api.EntryRequest(name=name, id=entry_id), on_progress)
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


async def _last_of(
    transport: AsyncTransport, request: api.EntryRequest, on_progress: OnEntry
) -> api.QueueEntry:
    heard_at = time.monotonic()
    pause_seconds = _FIRST_PAUSE_SECONDS
    while True:
        try:
            async with aclosing(transport.stream("Queue/FollowEntry", request, api.QueueEntry)) as entries:
                async for entry in entries:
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
        await asyncio.sleep(pause_seconds * random.uniform(0.5, 1))
        pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)
