"""Idempotency keys, as the log keeps them. Pure."""

import hashlib

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.write.request import Provenance


def marked(origin: pb.Origin, key: str, scope: bytes, request: bytes, limits: Limits) -> Provenance:
    """`request` is what a retry repeats. The key does not belong to a token, so a retry may use another."""
    if not key:
        return Provenance(origin)
    if len(key.encode()) > limits.api.idempotency_key_bytes_max:
        raise LimitExceeded(
            f"the idempotency key is over the limit of {limits.api.idempotency_key_bytes_max} bytes"
        )
    return Provenance(origin, _digest(b"%s\0%s" % (scope, key.encode())).hex(), _digest(request))


def earlier(state: State, mark: Provenance) -> pb.IdempotencyKey | None:
    """The transaction that this one repeats."""
    seen = state.idempotency_keys.get(mark.key)
    if seen and seen.digest != mark.digest:
        raise InvalidArgument("the idempotency key has just been used for a different request")
    return seen


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
