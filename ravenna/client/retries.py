"""Decide whether a failed call is tried again, and after what pause. No I/O.

A refusal that changed nothing can always be retried. An unknown outcome can be retried only if a second try
cannot write twice: the call only reads, or has an idempotency key.
"""

import random
from enum import Enum, auto

from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from ravenna.client.wire import Unreachable
from ravenna.errors import Aborted, FailedPrecondition, OutcomeUnknown, RavennaError, Throttled, Unavailable

DEFAULT_RETRIES = 4
_FIRST_PAUSE_SECONDS = 0.1
_PAUSE_SECONDS_MAX = 5.0
_RETRY_AFTER_SECONDS_MAX = 10  # A caller who must wait longer is told so.
_LAST_TRY_SECONDS = 180  # after the first: well within the ten minutes for which the server keeps a key
_JITTER = 0.5  # as a share of the pause, so that clients that failed together do not come back together


class Effect(Enum):
    """What a call does, as far as repeating it is concerned."""

    READ = auto()
    KEYED_WRITE = auto()  # Its request has a field for an idempotency key.
    WRITE = auto()


def effect_of(method: str, request: Message) -> Effect:
    """Find what a call does, from the API's own definition of a method such as "Tokens/WhoAmI"."""
    definition = request.DESCRIPTOR.file.pool.FindMethodByName(f"ravenna.v1.{method.replace('/', '.')}")
    only_reads = definition.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
    if only_reads or getattr(request, "dry_run", False):
        return Effect.READ
    if "idempotency_key" in request.DESCRIPTOR.fields_by_name:
        return Effect.KEYED_WRITE
    return Effect.WRITE


class Tries:
    """The tries of one call. Times are by the wall clock, which also runs while a machine is suspended."""

    def __init__(self, effect: Effect, retries: int, now_seconds: float) -> None:
        self._effect = effect
        self._retries_left = retries
        self._deadline_seconds = now_seconds + _LAST_TRY_SECONDS
        self._backoff_seconds = _FIRST_PAUSE_SECONDS
        self._may_have_written = False

    def pause_after(self, error: RavennaError, now_seconds: float) -> float:
        """Return how many seconds to wait before the next try, or raise the error that ends the call."""
        pause_seconds = self._backoff_seconds * random.uniform(1 - _JITTER, 1)
        if isinstance(error, Throttled):
            pause_seconds = max(pause_seconds, error.retry_seconds * random.uniform(1, 1 + _JITTER))
        is_too_late = now_seconds + pause_seconds > self._deadline_seconds
        if self._retries_left <= 0 or is_too_late or not self._may_retry(error):
            raise self._final_error(error)

        if isinstance(error, OutcomeUnknown) and self._effect is not Effect.READ:
            self._may_have_written = True
        self._retries_left -= 1
        self._backoff_seconds = min(2 * self._backoff_seconds, _PAUSE_SECONDS_MAX)
        return pause_seconds

    def _may_retry(self, error: RavennaError) -> bool:
        if isinstance(error, Throttled):
            return error.retry_seconds <= _RETRY_AFTER_SECONDS_MAX
        if isinstance(error, OutcomeUnknown):
            return self._effect is not Effect.WRITE
        return isinstance(error, Unavailable) and not isinstance(error, Unreachable)

    def _final_error(self, error: RavennaError) -> RavennaError:
        """Never say that nothing was written if an earlier try may have written."""
        # The server judges a change only after it has looked for its key, so those verdicts settle the doubt.
        if not self._may_have_written or isinstance(error, OutcomeUnknown | Aborted | FailedPrecondition):
            return error
        unknown = OutcomeUnknown(f"the write may have been made: its answer was lost, and then: {error}")
        unknown.request_id = error.request_id
        return unknown
