"""What the stores really hold, and the product's promises, checked after every change to either store.

A broken promise is named at the start of its message. "linearizable": every update and read fits one order.
"durable": what was acknowledged can be loaded again. "closed": the listed packs hold all that the refs, the
retained tips and their own objects need.
"""

import hashlib
from collections import Counter

from ravenna.packs.store.stored import pack_key
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import AppendResult
from ravenna.refcas.state import State
from ravenna.runtime import Runtime
from tests.simulation.packfiles import read_stored
from tests.support.memory import MemoryBlobs, MemoryLog


class Broken(AssertionError):
    """The product has broken a promise."""


def require(condition, message):
    """Raise `Broken` unless the condition holds."""
    if not condition:
        raise Broken(message)


def at_once(coroutine):
    """Run a coroutine that never waits, so that nothing else can happen in the middle of a check."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited")


class _Now:
    """A thread pool that runs each job at once."""

    async def run(self, job, *args):
        return job(*args)


class Truth:
    """The stores of one repository, and a plain model of what they should hold."""

    def __init__(self, repository_id, now_ms):
        self.log = MemoryLog()
        self.blobs = MemoryBlobs(now_ms)
        self.state = State.empty(repository_id)
        self.links = {}  # of every object that a client has made, as the client knows them
        self.refs_at = [{}]  # for each version, by a plain model
        self.present = set()  # in the listed packs
        self.commits = Counter()  # how often each push is in the log
        self.changes = Counter()  # how often each sort of thing has happened
        self.trace = hashlib.sha1()  # of every call, to show that two runs were the same
        self._id = repository_id
        self._packs_at = {0: []}  # the names of the listed packs, by version
        self._discarded = []  # versions and tips
        self._banned = set()  # every oid that a purge has been started for
        self._contents = {}  # by pack name
        self._checked = None  # the names of the packs in which `present` was found
        self._journal = Journal(repository_id, self.log, self.blobs, Runtime(_Now()))

    def after(self, operation, args, result):
        """Follow a call that has taken effect on a store, and check what it could have broken."""
        self.trace.update(f"{operation} {args[0] if isinstance(args[0], str) else ''}".encode())
        if operation in ("append", "trim") and args[0] != self._id:
            return  # It is a fork's.
        if operation == "append" and result is AppendResult.DONE:
            record = unwrap(pb.LogRecord, args[3], "record")
            if record.spill_key:
                record = unwrap(pb.LogRecord, self._blob(record.spill_key), "spill")
            self._apply(record)
        if operation in ("append", "trim", "delete"):
            self._check_closed()
        if operation == "trim" or (operation == "delete" and "/packs/" not in args[0]):
            loaded = at_once(self._journal.load())
            require(
                loaded.to_checkpoint() == self.state.to_checkpoint(), "durable: the stores have lost a write"
            )

    def load(self, repository_id):
        """Return the state of another repository, such as a fork, from the stores."""
        return at_once(Journal(repository_id, self.log, self.blobs, Runtime(_Now())).load())

    def _blob(self, key):
        """Return a blob that must be stored."""
        require(key in self.blobs.blobs, f"closed: {key} is needed and not stored")
        return self.blobs.blobs[key]

    def _apply(self, record):
        """Follow a record that has entered the log, checking each update against the model's refs."""
        self.state.apply(record)
        self._banned.update(ban.oid for ban in self.state.header.bans)
        for entry in record.entries:
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:
                    continue
                refs = dict(self.refs_at[-1])
                for update in transaction.updates:
                    require(refs.get(update.name, b"") == update.expected, "linearizable: an update was lost")
                    refs[update.name] = update.new
                    self._discarded.append((outcome.version, update.expected))
                    self.commits.update(entry.commit.origins[transaction.origin].push_options)
                self.refs_at.append({name: oid for name, oid in refs.items() if oid})
                plain_change = "push" if transaction.updates else "forward"
                self.changes[transaction.WhichOneof("change") or plain_change] += 1
        self._packs_at[record.last_version] = list(self.state.packs)

    def reached(self, tips):
        """Return the oids that some tips reach."""
        reached = set()
        pending = list(tips)
        while pending:
            oid = pending.pop()
            reached.add(oid)
            pending += self.links[oid] - reached
        return reached

    def _read_pack(self, pack):
        """Check one stored pack by itself, and return its `Stored` entries by oid."""
        rows = read_stored(self._blob(pack_key(self._id, pack.name)), pack.pack_bytes)
        entries = dict(rows)
        require(len(entries) == len(rows), "a pack holds an object twice")
        require(pack.thin == any(entry.rank for entry in entries.values()), "a pack's thin flag is wrong")
        self.changes["thin_pack"] += pack.thin
        # Deltas of rank 0 are peeled off from their whole bases. Any that remain lead nowhere.
        left = {oid: entry.base for oid, entry in entries.items() if entry.base and not entry.rank}
        while left:
            sound = [oid for oid, base in left.items() if base in entries and base not in left]
            require(sound, "closed: a delta of rank 0 has no base in its pack")
            for oid in sound:
                require(not entries[left.pop(oid)].rank, "closed: a delta of rank 0 has a base with a rank")
        return entries

    def _check_packs(self):
        """Check that the listed packs hold every base and link that they need, and return their oids."""
        least_ranks = {}
        for pack in self.state.packs.values():
            if pack.name not in self._contents:
                self._contents[pack.name] = self._read_pack(pack)
            for oid, entry in self._contents[pack.name].items():
                least_ranks[oid] = min(entry.rank, least_ranks.get(oid, entry.rank))
        for name in self.state.packs:
            for rank, base in self._contents[name].values():
                require(not rank or least_ranks.get(base, rank) < rank, "closed: a delta has lost its base")
        present = set(least_ranks)
        require(all(present >= self.links[oid] for oid in present), "closed: a listed object has lost a link")
        return present

    def _check_closed(self):
        """Check that nothing which is listed, current or retained has been lost."""
        for name in self.state.packs:
            self._blob(pack_key(self._id, name))
        if self._checked != self.state.packs.keys():
            self._checked = set(self.state.packs)
            self.present = self._check_packs()
        present = self.present
        require(present >= set(self.refs_at[-1].values()), "closed: a ref has lost its target")
        horizon = self.state.header.horizon_version
        retained = {oid for version, oid in self._discarded if oid and version > horizon}
        for tip in retained - present:  # A purge drops those that reach its object.
            require(self.reached([tip]) & self._banned, "closed: a retained tip is lost")
        for name in self._packs_at[at_once(self.log.head(self._id)).trimmed]:
            self._blob(pack_key(self._id, name))  # The blob store alone is a whole, older copy.
