"""The records of what has passed between a repository and one upstream. They are refs in that repository.

Being refs, the records change in the same atomic update as the refs that they are about, and any machine
can go on with a sync. They are under `refs/ravenna/mirror/KEY/`, where KEY stands for the upstream:

    COLUMN/heads/main/@OID   one field of the `Entry` of refs/heads/main
    as/NAME/COLUMN/...       the same, for a ref whose name upstream is another; NAME is percent-encoded
    steps/OID                part of a history that is being stored in several pushes
    head                     a blob with the name of the upstream's default branch, as last followed
    missing-lfs              a blob that lists the pointers whose LFS objects have not come

A record has its commit's oid in its name, and points to a fixed blob, the marker. If it pointed to the
commit, it would keep a deleted or rewritten history from being erased. Nothing here does I/O.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.receive import Command
from ravenna.git.refnames import MIRROR, name_problem
from ravenna.mirror.forge.mapping import RefMapping, may_be_synced

MARKER = b"The name of this ref is a record of `ravenna mirror`.\n"


class Entry(NamedTuple):
    """One ref, and all that is recorded about it. A field is an oid, or empty where there is none.

    The names of the fields after the first are stored, as the COLUMN of a record.
    """

    here: bytes = b""  # where the ref itself is, on the Ravenna server
    brought: bytes = b""  # where a sync last put it, when it brought it in from the upstream
    sent: bytes = b""  # what the upstream has accepted from here, since then
    sending: bytes = b""  # recorded before a push, so the upstream may or may not have accepted it
    # Only whether it is set matters: the ref was not brought in, yet the upstream had it before it was sent.
    shared: bytes = b""
    foreign: bytes = b""  # the last commit that someone else put on it upstream, which a rewrite must keep
    offered: bytes = b""  # the upstream's tip, which is stored here until the branch has merged it
    # These are only of a branch that moves by landing.
    queued: bytes = b""  # the upstream's tip that was last put into the merge queue
    ticket: bytes = b""  # the id of its entry there, in 8 bytes
    blocked: bytes = b""  # the upstream's tip, if it conflicts with the branch

    @property
    def agreed(self) -> bytes:
        """Where both sides last had the ref."""
        return self.sent or self.brought


_COLUMNS = Entry._fields[1:]
# COLUMN/REF/@OID. The last part lets the records of `a` and of `a/b` both exist. A record with no oid in
# its name points to its commit, as an offer does, and as all did in earlier releases.
_RECORD = re.compile(
    rb"(?:as/([^/]+)/)?(%s)/(.+)/@([0-9a-f]{16}|[0-9a-f]{40}|[0-9a-f]{64})?" % "|".join(_COLUMNS).encode()
)


class Pair(NamedTuple):
    """A ref's full names on the two sides. Each pair has records of its own."""

    here: bytes
    upstream: bytes


def records_prefix(key: str) -> bytes:
    """How the name of every record begins, for the upstream with this `Address.key`."""
    return b"%s%s/" % (MIRROR, key.encode())


class Record(NamedTuple):
    """What the name of a record says."""

    pair: Pair
    column: str
    value: bytes  # empty if the record points to it instead

    @classmethod
    def parse(cls, name: bytes, prefix: bytes) -> "Record | None":
        """Read a ref's name, if it is that of a record under this `records_prefix`."""
        match = name.startswith(prefix) and _RECORD.fullmatch(name, len(prefix))
        if not match:
            return None
        other_name, column, subject, value = match.groups(b"")
        pair = Pair(b"refs/" + subject, b"refs/" + (unquote_to_bytes(other_name) or subject))
        return cls(pair, column.decode(), bytes.fromhex(value.decode()))


class Ledger:
    """The records of one upstream and the refs that they are about, as read from one version of the refs.

    To change it, push `commands(changes)`, and once the server has accepted them call `note_stored(changes)`.
    """

    def __init__(
        self, key: str, refs: Mapping[bytes, bytes], format: ObjectFormat, mapping: RefMapping
    ) -> None:
        self._prefix = records_prefix(key)
        self.mapping = mapping
        self.format = format
        self.marker = format.oid(BLOB, MARKER)
        self.is_marker_stored = self.marker in refs.values()
        self.head_ref = self._prefix + b"head"
        self.head = refs.get(self.head_ref, b"")  # the oid of the blob, and not the name in it
        self.missing_lfs_ref = self._prefix + b"missing-lfs"
        self.missing_lfs = refs.get(self.missing_lfs_ref, b"")  # likewise
        self.steps = {oid for name, oid in refs.items() if name == self.step_ref(oid)}

        # For each ref, its records as they are on the server: their names, and what they point to.
        self._stored: defaultdict[bytes, dict[bytes, bytes]] = defaultdict(dict)
        fields: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)
        other_fields: defaultdict[Pair, dict[str, bytes]] = defaultdict(dict)
        for name, oid in refs.items():
            if may_be_synced(name):
                fields[name]["here"] = oid
                continue
            record = Record.parse(name, self._prefix)
            if not record:
                continue
            subject = record.pair.here
            if record.pair.upstream == mapping.upstream_name(subject):
                self._stored[subject][name] = oid
                fields[subject][record.column] = record.value or oid
            else:
                other_fields[record.pair][record.column] = record.value or oid
        self.entries = {name: Entry(**values) for name, values in fields.items()}
        # What commands with other mappings have recorded. This ledger never changes those.
        self.other_entries = {
            pair: Entry(refs.get(pair.here, b""), **values) for pair, values in other_fields.items()
        }

    def __getitem__(self, name: bytes) -> Entry:
        """A ref's entry, which is empty if neither the ref nor any record of it exists."""
        return self.entries.get(name, Entry())

    def step_ref(self, oid: bytes) -> bytes:
        """The name of the ref that keeps a commit from collection until the rest of its history is stored."""
        return b"%ssteps/%s" % (self._prefix, oid.hex().encode())

    def offer_ref(self, name: bytes) -> bytes:
        """The name of the ref from which a branch's owner can pull the upstream's side of it."""
        return self._record_ref("offered", name, b"")

    def subject_of(self, name: bytes) -> bytes:
        """The ref that a record is about. The name of anything but a record is returned as it is."""
        record = Record.parse(name, self._prefix)
        return record.pair.here if record else name

    def last_brought(self, name: bytes) -> bytes:
        """Where a sync last put a ref, from whichever ref of the upstream."""
        others = (entry.brought for pair, entry in self.other_entries.items() if pair.here == name)
        return self[name].brought or next(filter(None, others), b"")

    def can_track(self, name: bytes) -> bool:
        """Whether the names of the ref's records would be short enough for the server."""
        longest = self._record_ref(max(_COLUMNS, key=len), name, self.marker)
        return not name_problem(longest)

    def outdated(self) -> dict[bytes, Entry]:
        """The entries whose records are in an earlier release's form. Storing them again converts them."""
        return {
            name: self[name]
            for name, stored in self._stored.items()
            if stored != self._records_of(name, self[name]) and self.can_track(name)
        }

    def commands(self, changes: Mapping[bytes, Entry]) -> list[Command]:
        """The ref updates that give these refs these entries. Each expects what this ledger last saw."""
        commands = []
        for name, entry in changes.items():
            old = {name: self[name].here, **self._stored.get(name, {})}
            new = {name: entry.here, **self._records_of(name, entry)}
            for ref in old | new:
                command = Command(ref, old.get(ref, b""), new.get(ref, b""))
                if command.old != command.new:
                    commands.append(command)
        return commands

    def note_stored(self, changes: Mapping[bytes, Entry]) -> None:
        """Apply changes whose commands the server has accepted."""
        for name, entry in changes.items():
            self.entries[name] = entry
            self._stored[name] = self._records_of(name, entry)

    def _records_of(self, name: bytes, entry: Entry) -> dict[bytes, bytes]:
        """The records that stand for an entry: their names, and what they point to."""
        records = {}
        for column, oid in zip(_COLUMNS, entry[1:], strict=True):
            if not oid:
                continue
            if column == "offered":  # It is there to be pulled, so it must point to the commit itself.
                records[self.offer_ref(name)] = oid
            else:
                records[self._record_ref(column, name, oid)] = self.marker
        return records

    def _record_ref(self, column: str, name: bytes, oid: bytes) -> bytes:
        short_name = name.removeprefix(b"refs/")
        prefix = self._prefix
        upstream_name = self.mapping.upstream_name(name)
        if upstream_name != name:
            prefix += b"as/%s/" % quote(upstream_name.removeprefix(b"refs/"), safe="").encode()
        return b"%s%s/%s/@%s" % (prefix, column.encode(), short_name, oid.hex().encode())
