"""A stream of events that resumes by itself."""

import random
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from typing import Self

from ravenna.client.transport import Transport
from ravenna.errors import DeadlineExceeded, LimitExceeded, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import events_pb2 as api

_PASSING = (Unavailable, OutcomeUnknown, DeadlineExceeded, LimitExceeded)
_FIRST_PAUSE_SECONDS, _PAUSE_SECONDS_MAX = 0.1, 2.0


class Watch:
    """An iterator that gives each event once, in order, however often the connection breaks. It has
    subscribed by the time that it is made."""

    def __init__(self, transport: Transport, request: api.WatchRequest, outage_seconds: float) -> None:
        self._transport = transport
        self._request = request
        self._outage_seconds = outage_seconds
        self._ready: deque[api.Event] = deque()
        self._unfinished: list[api.Event] = []  # of a version that has more to come
        self._batches = self._connect()
        self._closed = False
        self._take(next(self._batches))

    @property
    def version(self) -> int:
        """Every event through this one has been given. Keep it, to resume from in another process."""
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
            except RavennaError:
                self._batches = self._connect()  # Another call tries again.
                raise
        if self._closed:
            self._batches.close()
            raise StopIteration
        return self._ready.popleft()

    def close(self) -> None:
        """Another thread that is waiting for an event stops at the next message, so within 10 seconds."""
        self._closed = True
        with suppress(ValueError):  # That thread is in it.
            self._batches.close()

    def _connect(self) -> Generator[api.EventBatch, None, None]:
        self._unfinished = []
        yield from self._transport.stream("Events/Watch", self._request, api.EventBatch)
        raise Unavailable("the server ended the stream of events")

    def _next_batch(self) -> api.EventBatch:
        deadline, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return next(self._batches)
            except _PASSING:
                self._batches, deadline = self._connect(), deadline or time.monotonic() + self._outage_seconds
                if time.monotonic() >= deadline:
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _PAUSE_SECONDS_MAX)

    def _take(self, batch: api.EventBatch) -> None:
        self._unfinished += batch.events
        if self._unfinished and self._unfinished[0].version <= batch.version:
            self._ready += (event for event in self._unfinished if event.version <= batch.version)
            self._unfinished = [event for event in self._unfinished if event.version > batch.version]
        self._request.from_version, self._request.repository_id = batch.version, batch.repository_id
