"""Push changes to the ledger's records, when no commits have to go with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from ravenna.git.hashes import FORMATS
from ravenna.git.receive import Command
from ravenna.git.refnames import selector
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination, pack_of_blob
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, Record, records_prefix
from ravenna.mirror.forge.mapping import RefMapping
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
    prefix = records_prefix(job.upstream.key)
    oids = {name: ref.oid for name, ref in destination.refs([prefix + b"*"]).items()}
    is_wanted = selector(patterns)
    commands: defaultdict[bytes, list[Command]] = defaultdict(list)  # by the ref that they are about
    for name, oid in oids.items():
        record = Record.parse(name, prefix)
        if record and is_wanted(record.pair.here):
            commands[record.pair.here].append(Command(name, oid, b""))
    for batch in in_batches(list(commands.values()), _ENTRIES_PER_PUSH):
        destination.push(list(chain.from_iterable(batch)), format)
    drop_steps(destination, Ledger(job.upstream.key, oids, format, RefMapping.of_patterns(patterns)))
    return len(commands)
