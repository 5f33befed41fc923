"""Cut a run of changes into messages. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ravenna.proto import events_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.history import RefChange
from ravenna.refcas.status_text import summarize_status
from ravenna.runtime import time_text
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


def event_of(change: RefChange) -> api.Event:
    """Convert a change of a ref, or a status, into the API's event."""
    version, ref, old, new, time_ms, origin, status, landed = change
    event = api.Event(version=version, old=old.hex(), new=new.hex(), time=time_text(time_ms))
    if status:
        event.status.CopyFrom(summarize_status(status))
    else:
        event.ref = to_text(ref)
    if origin:
        _copy_origin(origin, event)
    for result in landed:
        entry = result.entry
        described = event.landed.add(entry_id=entry.id, head=entry.head.hex(), commit=result.commit.hex())
        _copy_origin(entry.origin, described)
    return event


def _copy_origin(origin: pb.Origin, target: api.Event | api.LandedChange) -> None:
    target.actor = origin.actor
    target.token_id = origin.token_id
    target.request_id = origin.request_id
    target.push_options.extend(option.decode(errors="backslashreplace") for option in origin.push_options)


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
