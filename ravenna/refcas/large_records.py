"""Decide and apply writes of very many refs in a thread, so that they do not hold up the event loop.

The live state is read on the event loop with no lock, so no thread may change it, or read it while it
changes. A thread therefore works on a copy. Its owner then puts the copy in the live state's place in one
step, and so no reader sees a part of a record.
"""

from collections.abc import Sequence

from ravenna.proto import records_pb2 as pb
from ravenna.refcas import rules
from ravenna.refcas.state import State
from ravenna.runtime import Threads
from ravenna.units import KIB

# About 5,000 ref updates. Fewer take so little time that copying a large state would cost more.
INLINE_BYTES_MAX = 256 * KIB


def is_large(message: pb.Commit | pb.LogRecord) -> bool:
    """Whether a Commit or a record is too much work for the event loop."""
    return message.ByteSize() > INLINE_BYTES_MAX


async def decide(
    state: State, commits: Sequence[pb.Commit], time_ms: int, threads: Threads
) -> rules.Decision:
    """Do as `rules.decide` does, against the state as it is now. It may have moved on by the return."""
    if sum([commit.ByteSize() for commit in commits]) <= INLINE_BYTES_MAX:
        return rules.decide(state, commits, time_ms)
    return await threads.run(rules.decide, state.copy(), commits, time_ms)


async def applied_to_copy(state: State, record: pb.LogRecord, threads: Threads) -> State:
    """Return the state that follows a record, and leave the given one as it is."""
    copy = state.copy()
    await threads.run(copy.apply, record)
    return copy
