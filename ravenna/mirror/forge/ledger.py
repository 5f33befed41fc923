"""What has passed between a repository and one upstream, kept as refs in that repository. So it changes in
the same atomic update as the refs that it is about, and any machine can go on with a sync. Pure."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ravenna.git.receive import Command
from ravenna.git.refnames import LANDING, MIRROR, OWN

_END = b"/@"  # With it, the entries of `a` and of `a/b` can both exist.


class Entry(NamedTuple):
    """One ref. An id is empty where there is none."""

    here: bytes = b""
    brought: bytes = b""  # as a sync last brought it in
    sent: bytes = b""  # as the upstream took it, since then
    sending: bytes = b""  # as the upstream may have taken it
    shared: bytes = b""  # any id, if it was not brought in, and yet the upstream had it before it was sent

    @property
    def agreed(self) -> bytes:
        """Where both sides last had it."""
        return self.sent or self.brought


_COLUMNS = [name.encode() for name in Entry._fields[1:]]


def folder_of(key: str) -> bytes:
    return b"%s%s/" % (MIRROR, key.encode())


def may_be_synced(name: bytes) -> bool:
    return name.startswith(b"refs/") and not name.startswith((OWN, LANDING))


class Ledger:
    def __init__(self, key: str, refs: Mapping[bytes, bytes]) -> None:
        folder = self._folder = folder_of(key)
        self.head_ref = folder + b"head"  # a blob with the name of the upstream's HEAD, as last followed
        self.head = refs.get(self.head_ref, b"")
        self.steps = {oid for name, oid in refs.items() if name == self.step_ref(oid)}
        rows: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)
        for name, oid in refs.items():
            if may_be_synced(name):
                rows[name]["here"] = oid
            elif (about := self.subject_of(name)) != name:
                rows[about][name.removeprefix(folder).partition(b"/")[0].decode()] = oid
        self.entries = {name: Entry(**row) for name, row in rows.items()}

    def __getitem__(self, name: bytes) -> Entry:
        return self.entries.get(name, Entry())

    def step_ref(self, oid: bytes) -> bytes:
        """It keeps a part of a history whose rest is still to come."""
        return b"%ssteps/%s" % (self._folder, oid.hex().encode())

    def subject_of(self, name: bytes) -> bytes:
        """The ref that a ref of the ledger is about. Any other is returned as it is."""
        column, _, rest = name.removeprefix(self._folder).partition(b"/")
        return b"refs/" + rest.removesuffix(_END) if column in _COLUMNS and rest.endswith(_END) else name

    def commands(self, changes: Mapping[bytes, Entry]) -> list[Command]:
        commands = []
        for name, entry in changes.items():
            rest = name.removeprefix(b"refs/") + _END
            names = [name, *(b"%s%s/%s" % (self._folder, column, rest) for column in _COLUMNS)]
            commands += [
                Command(*row) for row in zip(names, self[name], entry, strict=True) if row[1] != row[2]
            ]
        return commands
