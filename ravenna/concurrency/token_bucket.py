"""A limit on a rate."""

import math

_OWED_REQUESTS = 8  # about what one git command makes


class TokenBucket:
    """A rate, with bursts of a second's worth. Pure."""

    __slots__ = ("_at_seconds", "_used")

    def __init__(self) -> None:
        self._used = 0.0
        self._at_seconds = 0.0

    def take(self, per_second: int, now_seconds: float, may_owe: bool = False) -> int:
        """Zero, or else the seconds to wait. Work that is under way `may_owe` a second burst."""
        self._used = max(self._used - (now_seconds - self._at_seconds) * per_second, 0)
        self._at_seconds = now_seconds
        excess = self._used + 1 - (2 * per_second + _OWED_REQUESTS if may_owe else per_second)
        if excess > 0:
            return math.ceil(excess / per_second)
        self._used += 1
        return 0
