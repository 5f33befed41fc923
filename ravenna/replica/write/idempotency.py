"""Idempotency keys, by which the log recognizes a request that repeats an earlier one. No I/O."""

import hashlib

from ravenna.errors import InvalidArgument, LimitExceeded, Throttled
from ravenna.limits import Limits
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS
from ravenna.refcas.state import State
from ravenna.replica.write.request import Provenance

_DIGEST_BYTES = 16
_SHARES = 10  # of the limit of keys
_KEY_REUSED = "the idempotency key has just been used for a different request"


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


def with_wording(provenance: Provenance, wording: bytes) -> Provenance:
    """Add a second digest, of a request as it was worded, for `find_first_try_by_wording`.

    It is for a request whose first digest is of what its names stood for, which a repeat may not find out.
    """
    if not provenance.key:
        return provenance
    return Provenance(provenance.origin, provenance.key, provenance.digest + _digest(wording))


def find_first_try(state: State, provenance: Provenance) -> pb.IdempotencyKey | None:
    """Find the committed transaction that this request repeats, if there is one.

    Raises `InvalidArgument` if its key has been used for a different request.
    """
    seen = state.idempotency_keys.get(provenance.key)
    if seen and seen.digest[:_DIGEST_BYTES] != provenance.digest[:_DIGEST_BYTES]:
        raise InvalidArgument(_KEY_REUSED)
    return seen


def find_first_try_by_wording(state: State, key: str, wording: bytes) -> pb.IdempotencyKey | None:
    """Like `find_first_try`, going by the digest that `with_wording` has added."""
    seen = state.idempotency_keys.get(key)
    if seen and seen.digest[_DIGEST_BYTES:] != _digest(wording):
        raise InvalidArgument(_KEY_REUSED)
    return seen


def check_room(state: State, provenance: Provenance, limits: Limits) -> None:
    """Raise `Throttled` if a request has a new key, and the repository has its limit of keys.

    No key is dropped to make room, since a repeat of its request would then be applied again. Writes that are
    under way are not counted, so they can pass the limit by their number.

    A token that holds a share of the keys cannot take from the last share, so it does not shut others out.
    """
    keys = state.idempotency_keys
    limit = limits.api.idempotency_keys_max
    share = limit // _SHARES
    if keys.count_of(provenance.origin.token_id) >= share:
        limit -= share
    if not provenance.key or len(keys) < limit:
        return
    # Expired keys stay until the next write. There is room once this one and those before it have expired.
    wait_ms = keys.time_ms_at(len(keys) - limit) + IDEMPOTENCY_MS - provenance.origin.time_ms
    if wait_ms >= 0:
        raise Throttled(
            f"the repository has taken its limit of {limit} writes with an idempotency key in ten minutes",
            retry_seconds=wait_ms // 1000 + 1,
        )


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]
