"""Cut a run of changes into messages. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ravenna.proto import events_pb2 as api
from ravenna.refcas.event_text import event_of
from ravenna.refcas.history import RefChange
from ravenna.units import MIB

_BATCH_BYTES_MAX = 1 * MIB
_SEARCHED_MAX = 8192  # changes in one step, so that a filter that matches none does not hold the event loop


class Cursor(NamedTuple):
    """A subscriber's position. It can be within a version, since one transaction may change many refs."""

    version: int  # All changes through this version have been passed.
    beyond: int = 0  # how many of the next version's changes have been passed too


class Step(NamedTuple):
    """A subscriber's next message, and where it is after that."""

    batch: api.EventBatch
    cursor: Cursor
    check_access: bool  # whether its right to read must be checked again before the next step


def next_step(
    changes: Sequence[RefChange],
    through: int,
    cursor: Cursor,
    wanted: Callable[[bytes], bool],
    events_max: int,
) -> Step:
    """Make the batch of wanted events that follows a cursor. It may be empty.

    `changes` are all that follow the cursor through version `through`, and may start earlier.
    """
    batch = api.EventBatch()
    bytes_left = _BATCH_BYTES_MAX
    start = _index_after(changes, cursor.version) + cursor.beyond
    end = start
    check_access = False
    for change in changes[start : start + _SEARCHED_MAX]:
        end += 1
        if not change.ref:  # Who may read the repository may have changed, so nothing later is sent yet.
            check_access = True
            break
        if wanted(change.ref):
            event = event_of(change)
            batch.events.append(event)
            bytes_left -= event.ByteSize()
            if bytes_left < 0 or len(batch.events) >= events_max:
                break
    if end < len(changes):
        version = changes[end].version - 1  # the last that has been passed whole
        cursor = Cursor(version, end - _index_after(changes, version))
    else:
        cursor = Cursor(through)
    batch.version = cursor.version
    return Step(batch, cursor, check_access)


def _index_after(changes: Sequence[RefChange], version: int) -> int:
    return bisect_right(changes, version, key=attrgetter("version"))
