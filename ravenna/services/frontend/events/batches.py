"""Cut a run of changes into messages. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ravenna.limits import MIB
from ravenna.proto import events_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.refcas.history import Change
from ravenna.runtime import time_text

_BATCH_BYTES_MAX = 1 * MIB
_SEARCHED_MAX = 8192


class Cursor(NamedTuple):
    version: int  # All changes through this have been passed,
    beyond: int = 0  # and so many of the next version's.


class Step(NamedTuple):
    batch: api.EventBatch
    cursor: Cursor
    check_access: bool  # before the next


def event_of(change: Change) -> api.Event:
    version, ref, old, new, time_ms, origin = change
    event = api.Event(
        version=version, ref=to_text(ref), old=old.hex(), new=new.hex(), time=time_text(time_ms)
    )
    if origin:
        event.actor, event.token_id, event.request_id = origin.actor, origin.token_id, origin.request_id
        event.push_options.extend(option.decode(errors="backslashreplace") for option in origin.push_options)
    return event


def next_step(
    changes: Sequence[Change], through: int, cursor: Cursor, wanted: Callable[[bytes], bool], events_max: int
) -> Step:
    """`changes` are all that follow the cursor through a version, and may start earlier."""
    batch, bytes_left = api.EventBatch(), _BATCH_BYTES_MAX
    start = end = _index_after(changes, cursor.version) + cursor.beyond
    check_access = False
    for change in changes[start : start + _SEARCHED_MAX]:
        end += 1
        if check_access := not change.ref:
            break
        if wanted(change.ref):
            batch.events.append(event := event_of(change))
            if (bytes_left := bytes_left - event.ByteSize()) < 0 or len(batch.events) >= events_max:
                break
    if end < len(changes):
        version = changes[end].version - 1
        cursor = Cursor(version, end - _index_after(changes, version))
    else:
        cursor = Cursor(through)
    batch.version = cursor.version
    return Step(batch, cursor, check_access)


def _index_after(changes: Sequence[Change], version: int) -> int:
    return bisect_right(changes, version, key=attrgetter("version"))
