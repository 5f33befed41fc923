"""Hold one job's reads to its budget, and keep it from holding the event loop for long."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from ravenna.git.entries import TooLarge
from ravenna.git.unpack import ReadBudget
from ravenna.runtime import Runtime
from ravenna.units import KIB

T = TypeVar("T")
Args = TypeVarTuple("Args")

# All work is weighed in bytes, by how many could have been inflated in the same time.
TURN_BYTES = 192 * KIB  # about a millisecond
INLINE_BYTES_MAX = 256 * KIB  # A single piece of work that weighs more goes to a thread.
STEP_BYTES = 1 * KIB  # reading one entry, or applying one delta, whatever its size
_OBJECT_BYTES = 3 * KIB  # finding an object, and what the caller then does with it


class Meter:
    """What is left of one job's budget, and of its current turn of the event loop.

    Where a method says that the turn is over, its caller awaits `next_turn`. That keeps the usual
    case, in which it is not, free of coroutines.
    """

    __slots__ = ("_bytes_left", "_object_bytes_max", "_threads", "objects_left", "turn_bytes_left")

    def __init__(self, budget: ReadBudget, runtime: Runtime) -> None:
        self.objects_left = budget.objects
        self._bytes_left = budget.inflated_bytes
        self._object_bytes_max = runtime.limits.fetch.read_object_bytes_max
        self.turn_bytes_left = TURN_BYTES
        self._threads = runtime.threads

    def spend(self, size_bytes: int) -> bool:
        """Pay for content of this size before it is made, and say whether the turn is over.

        Raises `TooLarge`.
        """
        self._bytes_left -= size_bytes
        if self._bytes_left < 0 or size_bytes > self._object_bytes_max:
            raise TooLarge
        self.turn_bytes_left -= size_bytes + STEP_BYTES
        return self.turn_bytes_left < 0

    def pay_for_read(self, spent_bytes: int, deltas: int, size_bytes: int) -> None:
        """Pay afterwards for an object that the compiled code has rebuilt. Raises `TooLarge`.

        `size_bytes` is its size, `spent_bytes` all the content that went into it, and `deltas` how many were
        applied.
        """
        self.objects_left -= 1
        self._bytes_left -= spent_bytes
        if self.objects_left < 0 or self._bytes_left < 0 or size_bytes > self._object_bytes_max:
            raise TooLarge
        self.turn_bytes_left -= _OBJECT_BYTES + spent_bytes + deltas * STEP_BYTES

    def count_object(self) -> bool:
        """Pay for one object, and say whether the turn is over. Raises `TooLarge`."""
        self.objects_left -= 1
        if self.objects_left < 0:
            raise TooLarge
        self.turn_bytes_left -= _OBJECT_BYTES
        return self.turn_bytes_left < 0

    def ends_turn(self, weight_bytes: int) -> bool:
        """Count some work against the turn, but not against the budget, and say whether the turn is over."""
        self.turn_bytes_left -= weight_bytes
        return self.turn_bytes_left < 0

    async def next_turn(self) -> None:
        """Let the loop do its other work."""
        self.turn_bytes_left = TURN_BYTES
        await asyncio.sleep(0)

    async def run(self, weight_bytes: int, job: Callable[[*Args], T], *args: *Args) -> T:
        """Do a piece of work on the loop if it is light, and in a thread if not. Returns its result."""
        if weight_bytes > INLINE_BYTES_MAX:
            return await self._threads.run(job, *args)
        if self.ends_turn(weight_bytes):
            await self.next_turn()
        return job(*args)
