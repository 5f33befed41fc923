"""Idempotency keys, by which the log recognizes a request that repeats an earlier one. No I/O."""

import hashlib

from ravenna.errors import InvalidArgument, LimitExceeded
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.write.request import Provenance

_DIGEST_BYTES = 16


def provenance_with_key(
    origin: pb.Origin, key: str, scope: bytes, request: bytes, limits: Limits
) -> Provenance:
    """Make the provenance of a request, with its idempotency key if the caller has given one.

    Equal keys in different scopes are different keys. `request` is what a retry repeats. The key does not
    belong to a token, so a retry may use another.
    """
    if not key:
        return Provenance(origin)
    encoded_key = key.encode()
    key_bytes_max = limits.api.idempotency_key_bytes_max
    if len(encoded_key) > key_bytes_max:
        raise LimitExceeded(f"the idempotency key is over the limit of {key_bytes_max} bytes")
    scoped_key = _digest(b"%s\0%s" % (scope, encoded_key))
    return Provenance(origin, key=scoped_key.hex(), digest=_digest(request))


def find_first_try(state: State, provenance: Provenance) -> pb.IdempotencyKey | None:
    """Find the committed transaction that this request repeats, if there is one.

    Raises `InvalidArgument` if its key has been used for a different request.
    """
    seen = state.idempotency_keys.get(provenance.key)
    if seen and seen.digest != provenance.digest:
        raise InvalidArgument("the idempotency key has just been used for a different request")
    return seen


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]
