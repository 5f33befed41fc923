"""A stream of events that resumes by itself.

A stream can be resumed only after a whole version, but one version's events may come in several batches. So
events are held back until a batch says that their version is complete. If the connection breaks, those held
back are dropped, and come again on the next one.
"""

import random
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import Self

from ravenna.client.connections import close_unless_running
from ravenna.client.transport import Transport
from ravenna.errors import DeadlineExceeded, LimitExceeded, OutcomeUnknown, Unavailable
from ravenna.proto import events_pb2 as api

TRANSIENT_ERRORS = (Unavailable, OutcomeUnknown, DeadlineExceeded, LimitExceeded)
_FIRST_PAUSE_SECONDS = 0.1
_PAUSE_SECONDS_MAX = 2.0


class Watch:
    """An iterator that gives each event once, in order, however often the connection breaks.

    It has subscribed by the time that the client's `watch` returns it.
    """

    def __init__(self, transport: Transport, request: api.WatchRequest, outage_seconds: float) -> None:
        self._transport = transport
        self._request = request
        self._outage_seconds = outage_seconds
        self._ready: deque[api.Event] = deque()
        self._unfinished: list[api.Event] = []  # of a version that has more to come
        self._batches = self._connect()
        self._closed = False

    def subscribe(self) -> None:
        """Connect for the first time, which fixes the version from which events come."""
        self._take(next(self._batches))

    @property
    def version(self) -> int:
        """The version through which every event has been given. Keep it, to resume in another process."""
        return self._ready[0].version - 1 if self._ready else self._request.from_version

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> api.Event:
        while not (self._ready or self._closed):
            try:
                self._take(self._next_batch())
            except BaseException:  # An interruption or a cancellation ends the stream too.
                self._batches = self._connect()  # Another call tries again.
                raise
        if self._closed:
            close_unless_running(self._batches)
            raise StopIteration
        return self._ready.popleft()

    def close(self) -> None:
        """End the iteration.

        Another thread or task that is waiting for an event stops at the next message, so within 10 seconds.
        """
        self._closed = True
        close_unless_running(self._batches)  # Otherwise the one who waits will close it.

    def _connect(self) -> Generator[api.EventBatch, None, None]:
        """Stream batches from the last complete version. Nothing is sent until the first is asked for."""
        self._unfinished = []
        with closing(self._transport.stream("Events/Watch", self._request, api.EventBatch)) as batches:
            yield from batches
        raise Unavailable("the server ended the stream of events")

    def _next_batch(self) -> api.EventBatch:
        """Wait for a batch, and reconnect after transient errors for up to `outage_seconds`."""
        deadline = None
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return next(self._batches)
            except TRANSIENT_ERRORS:
                self._batches = self._connect()
                if deadline is None:
                    deadline = time.monotonic() + self._outage_seconds
                if time.monotonic() >= deadline:
                    raise
            # The jitter keeps subscribers from all coming back at once.
            time.sleep(pause_seconds * random.uniform(0.5, 1))
            pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)

    def _take(self, batch: api.EventBatch) -> None:
        """Make ready the events of the versions that this batch completes, and note where to resume."""
        self._unfinished += batch.events
        if self._unfinished and self._unfinished[0].version <= batch.version:
            self._ready += (event for event in self._unfinished if event.version <= batch.version)
            self._unfinished = [event for event in self._unfinished if event.version > batch.version]
        self._request.from_version = batch.version
        # So that a later connection cannot pass silently to another repository that has got the name.
        self._request.repository_id = batch.repository_id
