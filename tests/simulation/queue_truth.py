"""The promises of a merge queue, checked at each transaction of the log with none of the queue's own code.

"tested": a branch that requires checks moves only to a commit that has passed them. "once": the branch has
each change that has landed once, and nothing else. "truthful": the reason of each ending is true. "blamed": a
check refuses only a change that was tested alone on the branch, and that is what breaks it. "obedient": a
pause and a revocation are heeded.
"""

import re
from typing import NamedTuple

from ravenna.packs.store.stored import pack_key
from ravenna.proto import records_pb2 as pb
from tests.simulation.packfiles import read_objects
from tests.simulation.truth import Broken, Truth, require

MAIN = b"refs/heads/main"
CLOCK_SKEW_MS = 5_000  # the most by which a node's clock is off


class Said(NamedTuple):
    """The latest status of one check on one commit."""

    state: int
    version: int
    time_ms: int


_NOTHING_SAID = Said(pb.Status.PENDING, 0, 0)


def broken_files(files):
    """Return the files that fail the tests: each bad one, and both of a pair such as left-3 and right-3."""
    broken = {name for name in files if name.startswith(b"bad-")}
    for name in files:
        other = name.replace(b"left-", b"right-")
        if other != name and other in files:
            broken |= {name, other}
    return broken


class QueueTruth(Truth):
    """A plain model of a gated main. A change is one commit, whose subject is its label."""

    def __init__(self, repository_id, now_ms):
        super().__init__(repository_id, now_ms)
        self._now_ms = now_ms
        # The actors say what they do here.
        self.files_of_change = {}  # by label: the oid of each file that it adds, by name
        self.flaked = set()  # the commits that a check has failed though they are sound
        self.cancels = set()  # the ids of the entries that someone has asked to cancel
        self.revoked_at = {}  # by token id: the log's version at the time

        # The rest follows from the log.
        self.objects = {}
        self.tips = []  # of main, oldest first
        self.landed = []  # the labels on main
        self.waiting = {}  # entries, by id
        self.results = {}  # by the entry's id
        self.candidates = {}  # by ref: the commit, and the version and time of its publication
        self.rule = pb.RefRule()
        self._statuses = {}  # by commit and check
        self._untested = set()  # the files that main has got while it required no check
        self._is_paused = False

    @property
    def tip(self):
        """Where main is, or b"" before its first commit."""
        return self.tips[-1] if self.tips else b""

    def files(self, commit):
        """Return the oid of each of a commit's files, by name."""
        tree = self.objects[bytes.fromhex(self.objects[commit].data[5:45].decode())]
        return dict(re.findall(rb"100644 ([^\0]+)\0(.{20})", tree.data, re.DOTALL))

    def label(self, commit):
        """Return the label of the change that a commit makes."""
        return self.objects[commit].data.split(b"\n\n")[1].split(b"\n")[0]

    def _parents(self, commit):
        found = re.findall(rb"^parent (\w{40})$", self.objects[commit].data, re.MULTILINE)
        return [bytes.fromhex(oid.decode()) for oid in found]

    def _learn(self, pack):
        """Read a pack's objects, since the server makes commits and trees of its own."""
        objects = read_objects(self._blob(pack_key(self._id, pack.name))[: pack.pack_bytes], self.objects)
        require(objects is not None, "closed: a delta has no base")
        self.objects.update((obj.oid, obj) for obj in objects)
        for obj in objects:
            if obj.kind == "commit":
                self.links[obj.oid] = {bytes.fromhex(obj.data[5:45].decode()), *self._parents(obj.oid)}
            elif obj.kind == "tree":
                self.links[obj.oid] = set(re.findall(rb"100644 [^\0]+\0(.{20})", obj.data, re.DOTALL))
            else:
                self.links[obj.oid] = set()

    def _apply(self, record):
        for entry in record.entries:
            for pack in entry.commit.packs:
                self._learn(pack)
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if not outcome.refusal:
                    self._follow(transaction, outcome.version, record.time_ms)
        try:
            super()._apply(record)
        except KeyError as error:
            raise Broken(f"durable: a record cannot be replayed, for want of {error}") from error

    def _follow(self, transaction, version, time_ms):
        """Check one accepted transaction, and move the model on."""
        if transaction.HasField("configure"):
            self.rule = next(iter(transaction.configure.rules), pb.RefRule())
        if transaction.HasField("status"):
            status = transaction.status
            self._statuses[status.commit, status.check] = Said(status.state, version, time_ms)

        change = transaction.queue
        arrived = {}
        for update in transaction.updates:
            if update.name == MAIN:
                arrived = self._move_main(update.new)
        if transaction.HasField("queue"):
            ended = {self.label(result.entry.head) for result in change.results if result.commit}
            require(arrived.keys() <= ended, "once: a change has landed with no entry's result")
        for result in change.results:
            require(result.entry.id in self.waiting, "once: an entry has ended twice")
            self._check_result(result, arrived)
            del self.waiting[result.entry.id]
            self.results[result.entry.id] = result

        if change.HasField("join"):
            self.waiting[version] = change.join
        if change.HasField("paused"):
            self._is_paused = change.paused
        for update in transaction.updates:
            if update.name.startswith(b"refs/heads/queue/"):
                self.candidates.pop(update.name, None)
                if update.new:
                    self.candidates[update.name] = (update.new, version, time_ms)

    def _move_main(self, new):
        """Check a move of main, and return the commits that it gains, by label."""
        for check in self.rule.required_checks:
            said = self._statuses.get((new, check), _NOTHING_SAID)
            require(said.state == pb.Status.SUCCESS, f"tested: main has moved without a pass of {check}")

        arrived = {}
        commit = new
        while commit != self.tip:
            label = self.label(commit)
            require(label not in self.landed and label not in arrived, f"once: {label} has landed twice")
            arrived[label] = commit
            [commit] = self._parents(commit) or [b""]
        self.tips.append(new)
        self.landed += arrived

        expected = {name: oid for label in self.landed for name, oid in self.files_of_change[label].items()}
        require(self.files(new) == expected, "once: main's files are not those of its changes")
        if not self.rule.required_checks:
            self._untested.update(expected)
        require(broken_files(expected) <= self._untested, "tested: a broken change has passed the gate")
        return arrived

    def _check_result(self, result, arrived):
        """Check that an entry ends as it says, and may end so."""
        ending = result.ending
        entry = self.waiting[result.entry.id]
        label = self.label(entry.head)
        sort = "timed_out" if "timed out" in ending.reason else ending.outcome
        self.changes[sort] += 1
        if sort == "cancelled":
            is_revoked = entry.origin.token_id in self.revoked_at
            is_true = is_revoked if "revoked" in ending.reason else result.entry.id in self.cancels
            require(is_true, f"truthful: no one has cancelled {label}")
            self.changes["revoked"] += "revoked" in ending.reason
            return

        require(not self._is_paused, f"obedient: {label} has ended during a pause")
        if sort == "conflict":
            theirs = self.files(self.tip)
            clashing = [
                name for name, oid in self.files_of_change[label].items() if theirs.get(name, oid) != oid
            ]
            require(clashing and clashing == ending.conflicts, f"truthful: {label} has no such conflict")
        elif sort == "unchanged":
            require(label in self.landed, f"truthful: main lacks {label}")
        elif sort == "timed_out":
            self._check_timeout(label, ending.reason.split()[2])
        elif sort == "refused":
            self._check_blame(label, ending)
        else:
            require(arrived.get(label) == result.commit, f"truthful: {label} has not landed as it is told")
            self._check_not_revoked(result.entry)

    def _check_not_revoked(self, entry):
        """A queue that has seen a pass must also know of the revocations before it."""
        passes = [self._statuses[self.tip, check].version for check in self.rule.required_checks]
        seen_version = max([entry.id, *passes])
        revoked_version = self.revoked_at.get(entry.origin.token_id, seen_version)
        require(revoked_version >= seen_version, "obedient: a revoked token's change has landed")

    def _check_timeout(self, label, check):
        """Check by the true time that some node's clock can have seen the timeout pass."""
        require(check in self.rule.required_checks, f"truthful: {check} is not required")
        silences_ms = []
        for commit, version, published_ms in self.candidates.values():
            said = self._statuses.get((commit, check), _NOTHING_SAID)
            is_undecided = said.state == pb.Status.PENDING or said.version < version
            # A change that conflicts with one ahead of it is in no commit, and shares that one's fate.
            if is_undecided and self.files_of_change[label].keys() & self.files(commit).keys():
                silent_since_ms = said.time_ms if said.version > version else published_ms
                silences_ms.append(self._now_ms() - silent_since_ms)
        least_ms = self.rule.check_timeout_seconds * 1000 - CLOCK_SKEW_MS
        require(max(silences_ms, default=0) >= least_ms, f"truthful: {check} has not timed out for {label}")

    def _check_blame(self, label, ending):
        require(ending.HasField("status"), f"truthful: {label} is refused since {ending.reason}")
        commit = ending.status.commit
        check = ending.status.check
        said = self._statuses.get((commit, check), _NOTHING_SAID)
        require(check in self.rule.required_checks, f"truthful: {check} is not required")
        require(
            said.state in (pb.Status.FAILURE, pb.Status.ERROR), f"truthful: {check} has not failed {label}"
        )
        is_alone = self.label(commit) == label and self._parents(commit) == [self.tip]
        require(is_alone, f"blamed: {label} was not tested alone on main")
        broken = broken_files(self.files(commit))
        is_fair = (
            broken & self.files_of_change[label].keys() or broken & self._untested or commit in self.flaked
        )
        require(is_fair, f"blamed: {label} is a good change")
