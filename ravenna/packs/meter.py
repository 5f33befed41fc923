"""Hold one job's reads to its budget, and keep it from holding the event loop for long."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from ravenna.git.entries import TooLarge
from ravenna.git.unpack import Budget
from ravenna.limits import KIB
from ravenna.runtime import Runtime

T = TypeVar("T")
Args = TypeVarTuple("Args")

# All work is weighed in bytes, by how many could have been inflated in the same time.
TURN_BYTES = 192 * KIB  # about a millisecond
INLINE_BYTES_MAX = 256 * KIB  # A single piece of work that weighs more goes to a thread.
_OBJECT_BYTES = 4 * KIB


class Meter:
    """What is left of one job's budget, and of its current turn of the event loop.

    Where a method says that the turn is over, its caller awaits `asyncio.sleep(0)`. That keeps the usual
    case, in which it is not, free of coroutines.
    """

    __slots__ = ("_bytes_left", "_object_bytes_max", "_threads", "_turn_bytes_left", "objects_left")

    def __init__(self, budget: Budget, runtime: Runtime) -> None:
        self.objects_left = budget.objects
        self._bytes_left = budget.inflated_bytes
        self._object_bytes_max = runtime.limits.read_object_bytes_max
        self._turn_bytes_left = TURN_BYTES
        self._threads = runtime.threads

    def spend(self, size_bytes: int) -> None:
        """Pay for content of this size before it is made. Raises `TooLarge`."""
        self._bytes_left -= size_bytes
        if self._bytes_left < 0 or size_bytes > self._object_bytes_max:
            raise TooLarge

    def count_object(self) -> bool:
        """Pay for one object, and say whether the turn is over. Raises `TooLarge`."""
        self.objects_left -= 1
        if self.objects_left < 0:
            raise TooLarge
        return self.ends_turn(_OBJECT_BYTES)

    def ends_turn(self, weight_bytes: int) -> bool:
        """Count some work, and say whether the turn is over."""
        self._turn_bytes_left -= weight_bytes
        if self._turn_bytes_left >= 0:
            return False
        self._turn_bytes_left = TURN_BYTES
        return True

    def fits_turn(self, weight_bytes: int) -> bool:
        """Count some work if the turn has room for it. If not, the caller gives it to `run`."""
        if weight_bytes > self._turn_bytes_left:
            return False
        self._turn_bytes_left -= weight_bytes
        return True

    async def run(self, weight_bytes: int, job: Callable[[*Args], T], *args: *Args) -> T:
        """Do a piece of work on the loop if it is light, and in a thread if not."""
        if weight_bytes > INLINE_BYTES_MAX:
            return await self._threads.run(job, *args)
        if self.ends_turn(weight_bytes):
            await asyncio.sleep(0)
        return job(*args)
