"""Compare each ref with its partner upstream, for `ravenna mirror status`. It fetches and writes nothing."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, Unavailable
from ravenna.git.hashes import FORMATS
from ravenna.mirror.destination import Destination, ListedRef
from ravenna.mirror.forge import landing
from ravenna.mirror.forge.ledger import Entry, Ledger, Pair, Record, records_prefix
from ravenna.mirror.forge.local import LocalRepository
from ravenna.mirror.forge.mapping import RefMapping, Rule
from ravenna.mirror.forge.rules import BranchRules
from ravenna.mirror.job import Job


class RefStatus(NamedTuple):
    """How a ref stands with its partner. An empty oid means no ref."""

    pair: Pair
    here: bytes
    theirs: bytes
    state: str  # docs/mirrors.md lists them
    detail: str  # for the user


class Comparison(NamedTuple):
    """How a repository stands with one upstream. Its times are Unix times, and zero for never."""

    refs: list[RefStatus]
    brought_seconds: float  # when a ref last came in, by the records
    sent_seconds: float  # when one last went out
    upstream_error: str  # why the upstream could not be listed, if so


def compare(job: Job, patterns: Sequence[bytes]) -> Comparison:
    """Compare the refs whose names here match the patterns. The records say which have been renamed."""
    destination = job.destination
    repository = destination.get()
    format = FORMATS[repository.object_format]
    rules = BranchRules.of(repository)
    prefix = records_prefix(job.upstream.key)
    listed = destination.refs([*patterns, prefix + b"*"])
    mapping = RefMapping.of_patterns(patterns)
    ledger = Ledger(job.upstream.key, {name: ref.oid for name, ref in listed.items()}, format, mapping)

    upstream: dict[bytes, bytes] = {}
    upstream_error = ""
    with tempfile.TemporaryDirectory() as directory:  # A sync may hold the lock of the usual one.
        try:
            upstream = LocalRepository(job, Path(directory), format).list_upstream().refs
        except (Unavailable, FailedPrecondition) as error:
            upstream_error = str(error)

    refs = []
    for pair, entry in sorted(_entries_by_pair(ledger, upstream).items()):
        if not mapping.selects(pair.here) or (rules.is_candidate(pair.here) and not entry.sent):
            continue
        theirs = upstream.get(pair.upstream, b"")
        if upstream_error:
            state, detail = "unknown", "the upstream could not be read"
        elif entry.here or theirs:
            state, detail = _judge(destination, entry, theirs)
        else:
            continue
        if state == landing.CONFLICT:
            its_ledger = Ledger(job.upstream.key, {}, format, RefMapping([Rule(*pair)]))
            detail += f"; {landing.advice_on_merging(its_ledger, pair.here)}"
        refs.append(RefStatus(pair, entry.here, theirs, state, detail))
    brought_seconds = _last_written(listed, prefix, "brought")
    return Comparison(refs, brought_seconds, _last_written(listed, prefix, "sent"), upstream_error)


def _entries_by_pair(ledger: Ledger, upstream: Mapping[bytes, bytes]) -> dict[Pair, Entry]:
    """Pair each ref as its records do. One that has none goes with the ref of the same name."""
    entries = dict(ledger.other_entries)
    paired_here = {pair.here for pair in entries}
    paired_upstream = {pair.upstream for pair in entries}
    for name in {*ledger.entries, *upstream}:
        entry = ledger[name]
        is_unpaired_here = entry.here and name not in paired_here
        is_unpaired_upstream = name in upstream and name not in paired_upstream
        if entry != Entry(entry.here) or is_unpaired_here or is_unpaired_upstream:
            entries[Pair(name, name)] = entry
    return entries


def _judge(destination: Destination, entry: Entry, theirs: bytes) -> tuple[str, str]:
    """The state of a ref that at least one side has, and a line about it."""
    if entry.here == theirs:
        return "agreed", ""
    if not theirs:
        return "only_here", "it was deleted upstream" if entry.agreed else "it has not been sent"
    bases = _merge_bases(destination, entry.here, theirs)
    if theirs in bases:
        if entry.agreed not in (b"", theirs) and theirs in _merge_bases(destination, entry.agreed, theirs):
            return "diverged", "a force push has moved it back upstream"
        return "ahead", "Ravenna has commits that the upstream lacks"
    if entry.blocked == theirs:
        return landing.CONFLICT, "the upstream's commits conflict with it"
    if entry.queued == theirs:
        report = landing.report_on_queued(destination, entry)
        if report.state == landing.LANDED:  # just now
            return "ahead", report.detail
        return report.state, report.detail
    if not entry.here:
        return "only_upstream", "it was deleted here" if entry.agreed else "it has not been brought in"
    if theirs == entry.agreed:
        return "ahead", "it has changed here, and not upstream"
    if entry.here in (entry.agreed, *bases):
        return "behind", "it has changed upstream, and not here"
    return "diverged", "it has changed on both sides" if entry.agreed else "it differs, and was never synced"


def _merge_bases(destination: Destination, first: bytes, second: bytes) -> set[bytes]:
    """The best common ancestors of two commits. There are none if the server lacks either."""
    if not first:
        return set()
    try:
        found = destination.client.merge_base(destination.name, first.hex(), second.hex())
    except (NotFound, InvalidArgument, FailedPrecondition):
        return set()
    return set(map(bytes.fromhex, found.commits))


def _last_written(listed: Mapping[bytes, ListedRef], prefix: bytes, column: str) -> float:
    records = ((Record.parse(name, prefix), ref) for name, ref in listed.items())
    return max(
        (ref.moved_seconds for record, ref in records if record and record.column == column), default=0
    )
