"""Cut past events down to what an outsider may see: those that led to what the refs still reach.

An outsider is a caller who may read a repository only because it is public. Deleted work is hidden from one.
"""

from collections.abc import Sequence

from ravenna.proto import events_pb2 as api
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.api_pb2 import Repository
from ravenna.proto.envelope import copy_message
from ravenna.proto.spelling import from_text


def question_about(events: Sequence[api.Event], repository: Repository) -> wire.FindHiddenRequest:
    """Build the request that asks a replica which of the events' refs and oids are hidden."""
    return wire.FindHiddenRequest(
        name=repository.name,
        repository_id=repository.id,
        refs={from_text(event.ref) for event in events},
        oids={bytes.fromhex(oid) for event in events for oid in (event.old, event.new) if oid},
    )


def redacted(events: Sequence[api.Event], hidden: wire.Hidden) -> list[api.Event]:
    """Drop the deletions and the events about anything hidden, and blank any hidden `old` of the rest.

    The events given are shared between subscribers, and are not changed.
    """
    hidden_refs = set(hidden.refs)
    hidden_oids = {oid.hex() for oid in hidden.oids}
    shown = []
    for event in events:
        if not event.new or event.new in hidden_oids or from_text(event.ref) in hidden_refs:
            continue
        if event.old in hidden_oids:
            event = copy_message(event)
            event.old = ""
        shown.append(without_heads(event))
    return shown


def without_heads(event: api.Event) -> api.Event:
    """Leave out the commits that a merge queue was asked to land: it may have landed only copies."""
    if event.landed:
        event = copy_message(event)
        for change in event.landed:
            change.head = ""
    return event
