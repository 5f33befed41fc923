"""The bounds on retries, with no server and no clock."""

import pytest

from ravenna.client import Client, InvalidArgument, LimitExceeded, OutcomeUnknown, Throttled, Unavailable
from ravenna.client.retries import DEFAULT_RETRIES, Effect, Tries, effect_of
from ravenna.client.wire import Unreachable
from ravenna.errors import DeadlineExceeded
from ravenna.proto import api_pb2, changes_pb2
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS


def pauses(error, retries, effect=Effect.KEYED_WRITE):
    """Return the pauses of a call that always fails at once with this error."""
    tries = Tries(effect, retries, now_seconds=0)
    made = []
    with pytest.raises(type(error)):
        while True:
            made.append(tries.pause_after(error, now_seconds=sum(made)))
    return made


def test_a_server_that_is_down_is_given_up_within_two_seconds():
    made = pauses(Unavailable("refused"), DEFAULT_RETRIES)
    assert len(made) == DEFAULT_RETRIES and made == sorted(made) and sum(made) < 2
    assert made != pauses(Unavailable("refused"), DEFAULT_RETRIES)


def test_no_try_comes_near_the_end_of_its_keys_life():
    made = pauses(OutcomeUnknown("lost"), retries=10**6)
    assert max(made) <= 5 and 60 < sum(made) < IDEMPOTENCY_MS / 1000 / 2


def test_a_throttled_call_waits_as_long_as_it_is_told():
    made = pauses(Throttled("slow down", 3), 2, Effect.WRITE)
    assert len(made) == 2 and min(made) >= 3


@pytest.mark.parametrize(
    "error",
    [Throttled("later", 60), LimitExceeded("too large"), DeadlineExceeded("slow"), Unreachable("silent")],
    ids=repr,
)
def test_what_a_quick_retry_cannot_cure_is_raised_at_once(error):
    assert pauses(error, DEFAULT_RETRIES, Effect.READ) == []


@pytest.mark.parametrize(
    ("method", "message", "effect"),
    [
        ("Tokens/WhoAmI", api_pb2.WhoAmIRequest(), Effect.READ),
        ("Changes/Land", changes_pb2.LandRequest(dry_run=True), Effect.READ),
        ("Changes/Land", changes_pb2.LandRequest(), Effect.KEYED_WRITE),
        ("Changes/Merge", changes_pb2.MergeRequest(), Effect.KEYED_WRITE),
        ("Changes/Undo", changes_pb2.UndoRequest(), Effect.WRITE),
    ],
)
def test_a_calls_effect_comes_from_the_definition_of_the_api(method, message, effect):
    assert effect_of(method, message) is effect


def test_a_negative_number_of_retries_is_refused():
    with pytest.raises(InvalidArgument, match="negative"):
        Client("http://127.0.0.1:8420", "token", retries=-1)
