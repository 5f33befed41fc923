"""The packed table of idempotency keys, and each token's share of it."""

from types import SimpleNamespace

import pytest

from ravenna.errors import Throttled
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap, wrap_parts
from ravenna.refcas.idempotency_keys import IdempotencyKeys
from ravenna.refcas.state import State
from ravenna.replica.write.idempotency import check_room
from ravenna.replica.write.request import Provenance


def record(n):
    return pb.IdempotencyKey(key=f"key {n}", version=n, time_ms=n, oid=b"o" * (n % 33), digest=b"%d" % n)


def test_keys_outlast_a_checkpoint_and_expire_in_order():
    state = State.empty("r")
    for n in range(3000):  # enough for some to share a bucket
        state.idempotency_keys.add(record(n), f"token {n % 2}")
    copy = state.copy()
    stored = wrap_parts(state.checkpoint_parts())
    assert stored == wrap(state.to_checkpoint())
    loaded = State.from_checkpoint(unwrap(pb.Checkpoint, stored, "it"))
    for keys in state.idempotency_keys, loaded.idempotency_keys:
        keys.expire(before_ms=1000)
        assert [keys.get(f"key {n}") for n in range(3000)] == [None] * 1000 + [
            *map(record, range(1000, 3000))
        ]
        assert (len(keys), keys.count_of("token 0")) == (2000, 1000)
    assert copy.idempotency_keys.get("key 0") == record(0)


def test_the_keys_of_an_older_checkpoint_are_read():
    keys = IdempotencyKeys.from_checkpoint(pb.Checkpoint(idempotency_keys=[record(1), record(2)]))
    assert (len(keys), keys.get("key 2")) == (2, record(2))


def test_one_token_cannot_take_the_last_share():
    limits = SimpleNamespace(api=SimpleNamespace(idempotency_keys_max=100))
    state = State.empty("r")
    for n in range(90):
        state.idempotency_keys.add(record(n), "busy")
    with pytest.raises(Throttled):
        check_room(state, Provenance(pb.Origin(token_id="busy", time_ms=100), "new"), limits)
    check_room(state, Provenance(pb.Origin(token_id="quiet", time_ms=100), "new"), limits)
