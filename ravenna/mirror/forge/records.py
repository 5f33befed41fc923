"""Change the ledger alone."""

from collections.abc import Mapping, Sequence

from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.refnames import selector
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination
from ravenna.mirror.forge.ledger import Entry, Ledger, folder_of
from ravenna.mirror.job import Job
from ravenna.runtime import in_batches

_ENTRIES_PER_UPDATE = Limits.push_refs_max // len(Entry._fields)


def record(
    destination: Destination, format: ObjectFormat, ledger: Ledger, entries: Mapping[bytes, Entry]
) -> None:
    for some in map(dict, in_batches(list(entries.items()), _ENTRIES_PER_UPDATE)):
        destination.push(ledger.commands(some), format)
        ledger.entries |= some


def forget(job: Job, patterns: Sequence[bytes]) -> int:
    """Returns of how many refs."""
    destination, key = job.destination, job.upstream.key
    format = FORMATS[destination.client.get_repository(destination.name).object_format]
    ledger = Ledger(key, {name: ref.oid for name, ref in destination.refs([folder_of(key) + b"*"]).items()})
    names = list(filter(selector(patterns), ledger.entries))
    record(destination, format, ledger, dict.fromkeys(names, Entry()))
    return len(names)
