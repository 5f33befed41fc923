"""Change the ledger alone."""

from collections.abc import Mapping, Sequence

from ravenna.git.hashes import FORMATS
from ravenna.git.receive import Command
from ravenna.git.refnames import selector
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination, pack_of_blob
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, folder_of
from ravenna.mirror.job import Job
from ravenna.runtime import in_batches

# A record that changes is one ref to delete and one to create.
_ENTRIES_PER_UPDATE = Limits.push.push_refs_max // (2 * len(Entry._fields))


def record(destination: Destination, ledger: Ledger, entries: Mapping[bytes, Entry]) -> None:
    for some in map(dict, in_batches(list(entries.items()), _ENTRIES_PER_UPDATE)):
        commands = ledger.commands(some)
        needs_marker = not ledger.is_marker_stored and any(each.new == ledger.marker for each in commands)
        destination.push(
            commands, ledger.format, pack_of_blob(MARKER, ledger.format) if needs_marker else None
        )
        ledger.is_marker_stored |= needs_marker
        ledger.note_stored(some)


def drop_steps(destination: Destination, ledger: Ledger) -> None:
    destination.push([Command(ledger.step_ref(oid), oid, b"") for oid in ledger.steps], ledger.format)


def forget(job: Job, patterns: Sequence[bytes]) -> int:
    """Returns of how many refs."""
    destination, key = job.destination, job.upstream.key
    format = FORMATS[destination.get().object_format]
    listed = destination.refs([folder_of(key) + b"*"])
    ledger = Ledger(key, {name: ref.oid for name, ref in listed.items()}, format)
    names = list(filter(selector(patterns), ledger.entries))
    record(destination, ledger, dict.fromkeys(names, Entry()))
    drop_steps(destination, ledger)
    return len(names)
