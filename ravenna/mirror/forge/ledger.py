"""What has passed between a repository and one upstream, kept as refs in that repository. Pure.

Being refs, the records change in the same atomic update as the refs that they are about, and any machine
can go on with a sync. A record has its commit's id in its name, and points to a fixed blob. If it pointed to
the commit, it would keep a deleted or rewritten history from being erased.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.receive import Command
from ravenna.git.refnames import LANDING, MIRROR, OWN, name_problem

MARKER = b"The name of this ref is a record of `ravenna mirror`.\n"


class Entry(NamedTuple):
    """One ref. An id is empty where there is none."""

    here: bytes = b""
    brought: bytes = b""  # as a sync last brought it in
    sent: bytes = b""  # as the upstream took it, since then
    sending: bytes = b""  # as the upstream may have taken it
    shared: bytes = b""  # any id, if it was not brought in, and yet the upstream had it before it was sent
    foreign: bytes = b""  # the last commit that someone else put on it upstream, which a rewrite must keep
    offered: bytes = b""  # the upstream's tip, which is stored here until the branch has merged it

    @property
    def agreed(self) -> bytes:
        """Where both sides last had it."""
        return self.sent or self.brought


_COLUMNS = Entry._fields[1:]
# COLUMN/REF/@ID. With the last part, the records of `a` and of `a/b` can both exist. A record with no id in
# its name points to its commit, as an offer does, and as all did in earlier releases.
_RECORD = re.compile(rb"(%s)/(.+)/@([0-9a-f]{40}|[0-9a-f]{64})?" % "|".join(_COLUMNS).encode())


def folder_of(key: str) -> bytes:
    return b"%s%s/" % (MIRROR, key.encode())


def may_be_synced(name: bytes) -> bool:
    return name.startswith(b"refs/") and not name.startswith((OWN, LANDING))


class Ledger:
    """The records of one upstream, beside the refs that they are about."""

    def __init__(self, key: str, refs: Mapping[bytes, bytes], format: ObjectFormat) -> None:
        folder = self._folder = folder_of(key)
        self.format = format
        self.marker = format.oid(BLOB, MARKER)
        self.is_marker_stored = self.marker in refs.values()
        self.head_ref = folder + b"head"  # a blob with the name of the upstream's HEAD, as last followed
        self.head = refs.get(self.head_ref, b"")
        self.steps = {oid for name, oid in refs.items() if name == self.step_ref(oid)}
        self._stored: defaultdict[bytes, dict[bytes, bytes]] = defaultdict(dict)  # each ref's records
        rows: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)
        for name, oid in refs.items():
            if may_be_synced(name):
                rows[name]["here"] = oid
            elif record := _RECORD.fullmatch(name.removeprefix(folder)):
                column, subject, named_oid = record.groups()
                self._stored[b"refs/" + subject][name] = oid
                rows[b"refs/" + subject][column.decode()] = (
                    bytes.fromhex(named_oid.decode()) if named_oid else oid
                )
        self.entries = {name: Entry(**row) for name, row in rows.items()}

    def __getitem__(self, name: bytes) -> Entry:
        return self.entries.get(name, Entry())

    def step_ref(self, oid: bytes) -> bytes:
        """It keeps a part of a history whose rest is still to come."""
        return b"%ssteps/%s" % (self._folder, oid.hex().encode())

    def offer_ref(self, name: bytes) -> bytes:
        return self._record_ref("offered", name, b"")

    def subject_of(self, name: bytes) -> bytes:
        """The ref that a ref of the ledger is about. Any other is returned as it is."""
        record = _RECORD.fullmatch(name.removeprefix(self._folder))
        return b"refs/" + record[2] if record else name

    def can_track(self, name: bytes) -> bool:
        """Whether the names of the ref's records are short enough."""
        return not name_problem(self._record_ref(max(_COLUMNS, key=len), name, self.marker))

    def outdated(self) -> dict[bytes, Entry]:
        """The entries whose records are not as they would be written now."""
        return {
            name: self[name]
            for name, stored in self._stored.items()
            if stored != self._records_of(name, self[name]) and self.can_track(name)
        }

    def commands(self, changes: Mapping[bytes, Entry]) -> list[Command]:
        commands = []
        for name, entry in changes.items():
            old = {name: self[name].here, **self._stored.get(name, {})}
            new = {name: entry.here, **self._records_of(name, entry)}
            moves = (Command(ref, old.get(ref, b""), new.get(ref, b"")) for ref in old | new)
            commands += [move for move in moves if move.old != move.new]
        return commands

    def note_stored(self, changes: Mapping[bytes, Entry]) -> None:
        """The server has taken the commands for these changes."""
        for name, entry in changes.items():
            self.entries[name] = entry
            self._stored[name] = self._records_of(name, entry)

    def _records_of(self, name: bytes, entry: Entry) -> dict[bytes, bytes]:
        records = {}
        for column, oid in zip(_COLUMNS, entry[1:], strict=True):
            if oid and column == "offered":
                records[self.offer_ref(name)] = oid
            elif oid:
                records[self._record_ref(column, name, oid)] = self.marker
        return records

    def _record_ref(self, column: str, name: bytes, oid: bytes) -> bytes:
        return b"%s%s/%s/@%s" % (
            self._folder,
            column.encode(),
            name.removeprefix(b"refs/"),
            oid.hex().encode(),
        )
