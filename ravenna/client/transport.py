"""Call a server's methods, and retry where that is safe. `retries` has the rules."""

import secrets
import time
from collections.abc import Generator
from contextlib import closing, suppress
from copy import copy
from typing import Any, TypeVar

from google.protobuf.message import Message

from ravenna import urls
from ravenna.client.connections import Connections
from ravenna.client.retries import Effect, Tries, effect_of
from ravenna.errors import InvalidArgument, RavennaError
from ravenna.proto.changes_pb2 import CommitResult, UpdatedRefs
from ravenna.proto.events_pb2 import Event, HistoryPage, HistoryRequest

M = TypeVar("M", bound=Message)

_KEY_BYTES = 16
_HISTORY_PAGES_MAX = 20


class Transport(Connections):
    """Connections to one server, over which a call that fails is tried up to `retries` more times."""

    def __init__(self, url: str, token: str, timeout_seconds: float, retries: int = 0) -> None:
        if retries < 0:
            raise InvalidArgument("retries cannot be negative; zero turns them off")
        super().__init__(url, token, timeout_seconds)
        self._retries = retries

    def call(self, method: str, request: Message, response_type: type[M]) -> M:
        """Call a method, such as "Tokens/WhoAmI", and return its response, or raise the server's error.

        The repository names in `request` are normalized in place.
        """
        urls.normalize_names(request, [self.url])
        effect = effect_of(method, request)
        if self._retries and effect is Effect.KEYED_WRITE:
            return self._write_with_key(method, request, response_type)
        return self._call_with_retries(method, request, response_type, effect)

    def stream(self, method: str, request: Message, response_type: type[M]) -> Generator[M, None, None]:
        """Like `call`, for a method that responds with a stream. Nothing is sent until it is iterated.

        It is retried only until its first message, since the caller would get that one twice.
        """
        urls.normalize_names(request, [self.url])
        data = request.SerializeToString()
        tries = Tries(effect_of(method, request), self._retries, time.time())
        has_begun = False
        while True:
            try:
                with closing(self.stream_once(method, data, response_type)) as messages:
                    for message in messages:
                        has_begun = True
                        yield message
                return
            except RavennaError as error:
                if has_begun:
                    raise
                pause_seconds = tries.pause_after(error, time.time())
            time.sleep(pause_seconds)

    def _call_with_retries(self, method: str, request: Message, response_type: type[M], effect: Effect) -> M:
        data = request.SerializeToString()
        tries = Tries(effect, self._retries, time.time())
        while True:
            try:
                return self.call_once(method, data, response_type)
            except RavennaError as error:
                pause_seconds = tries.pause_after(error, time.time())
            time.sleep(pause_seconds)

    def _write_with_key(self, method: str, request: Any, response_type: type[M]) -> M:
        """Make a write under the caller's idempotency key, or else under a new one."""
        if request.idempotency_key:
            return self._call_with_retries(method, request, response_type, Effect.KEYED_WRITE)
        keyed = copy(request)
        keyed.idempotency_key = secrets.token_hex(_KEY_BYTES)
        response = self._call_with_retries(method, keyed, response_type, Effect.KEYED_WRITE)
        self._describe_first_try(request.name, response)
        return response

    def _describe_first_try(self, name: str, response: Message) -> None:
        """If a response says only that the write was a repeat, fill in what it did.

        The caller has made one call, and knows of no key. The write stands even if its events cannot be read.
        """
        if isinstance(response, CommitResult) and response.outcome == "repeated":
            events = self._events_of(name, response.version)
            response.outcome = "unchanged" if events == [] else "committed"
        elif isinstance(response, UpdatedRefs) and not response.moves:
            for event in self._events_of(name, response.version) or ():
                response.moves.add(ref=event.ref, old=event.old, new=event.new)

    def _events_of(self, name: str, version: int) -> list[Event] | None:
        """Return the moves of refs that made a recent version, or None if the history does not tell."""
        request = HistoryRequest(name=name)
        events: list[Event] = []
        with suppress(RavennaError):
            for _ in range(_HISTORY_PAGES_MAX):
                page = self._call_with_retries("Events/History", request, HistoryPage, Effect.READ)
                events += [event for event in page.events if event.version == version]
                if any(event.version < version for event in page.events):
                    return events
                if not page.next_page_token:
                    return events or None  # Its events may be past retention.
                request.page_token = page.next_page_token
        return None
