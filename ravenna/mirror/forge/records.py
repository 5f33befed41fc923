"""Push changes to the ledger's records, when no commits have to go with them."""

from collections.abc import Mapping, Sequence

from ravenna.git.hashes import FORMATS
from ravenna.git.receive import Command
from ravenna.git.refnames import selector
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination, pack_of_blob
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, records_prefix
from ravenna.mirror.job import Job
from ravenna.runtime import in_batches

# A record that changes is one ref to delete and one to create.
_ENTRIES_PER_PUSH = Limits.push.push_refs_max // (2 * len(Entry._fields))


def store(destination: Destination, ledger: Ledger, entries: Mapping[bytes, Entry]) -> None:
    """Store entries on the server and in the ledger. Raises `Aborted` if another sync has changed one."""
    for batch in in_batches(list(entries.items()), _ENTRIES_PER_PUSH):
        changes = dict(batch)
        commands = ledger.commands(changes)
        if not ledger.is_marker_stored and any(command.new == ledger.marker for command in commands):
            destination.push(commands, ledger.format, pack_of_blob(MARKER, ledger.format))
            ledger.is_marker_stored = True
        else:
            destination.push(commands, ledger.format)
        ledger.note_stored(changes)


def drop_steps(destination: Destination, ledger: Ledger) -> None:
    """Delete the refs that have kept the parts of a history that was stored in steps."""
    destination.push([Command(ledger.step_ref(oid), oid, b"") for oid in ledger.steps], ledger.format)


def forget(job: Job, patterns: Sequence[bytes]) -> int:
    """Delete the records of the refs that match, and any steps. Returns how many refs had records."""
    destination = job.destination
    format = FORMATS[destination.get().object_format]
    # The refs themselves are not read, so to this ledger they do not exist, and it leaves them alone.
    listed = destination.refs([records_prefix(job.upstream.key) + b"*"])
    ledger = Ledger(job.upstream.key, {name: ref.oid for name, ref in listed.items()}, format)
    names = list(filter(selector(patterns), ledger.entries))
    store(destination, ledger, dict.fromkeys(names, Entry()))
    drop_steps(destination, ledger)
    return len(names)
