"""A limit on a rate, by the token bucket algorithm. Its "tokens" have nothing to do with access tokens."""

import math

_OVERDRAFT_REQUESTS = 8  # about what one git command makes


class TokenBucket:
    """A limit on requests per second, which allows bursts of a second's worth. It reads no clock."""

    __slots__ = ("_at_seconds", "_used")

    def __init__(self) -> None:
        self._used = 0.0  # requests that time has not yet made up for, as of `_at_seconds`
        self._at_seconds = 0.0

    def take(self, per_second: int, now_seconds: float, may_overdraw: bool = False) -> int:
        """Count one request and return 0, or else return the whole seconds to wait before asking again.

        `may_overdraw` lets work that is under way overdraw the bucket by a second burst.
        """
        refilled = (now_seconds - self._at_seconds) * per_second
        self._used = max(self._used - refilled, 0)
        self._at_seconds = now_seconds
        capacity = 2 * per_second + _OVERDRAFT_REQUESTS if may_overdraw else per_second
        excess = self._used + 1 - capacity
        if excess > 0:
            return math.ceil(excess / per_second)
        self._used += 1
        return 0
