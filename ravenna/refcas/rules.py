"""Decide Commits: accept or refuse each transaction, and build the log record of those accepted.

A rule can be free of races only if it is checked at the point where writes are put in order. That point is
`decide`. It is pure: it does no I/O, reads no clock and leaves the state as it is. So the sequencer can throw
a decision away when it loses the append, and decide again. A decision counts only once its record is in the
log. Records store their outcomes and are never judged again, so changing a rule does not change the past.

Each Commit passes these checks in order, and sees the effects of those before it in the batch:

1. The fence (`_RecordBuilder._fence`): is what the sender checked it against still true?
2. For each transaction, its idempotency key: has this request been accepted before? And its token: has that
   been recalled?
3. For ref updates, `PendingRefs.update` in `pending_refs.py`. For a change, `change_problem` in `changes.py`.
   A status, or a change of a merge queue, first has its own conditions checked here.

Where a new ref rule goes

Put its check in `PendingRefs._check_rules`, and refuse with `Outcome.RULE` and a reason for the user. A rule
that is also about creating a ref goes beside `land_only`, and one about existing refs beside `deny_delete`.
It then holds for every writer: pushes, the API, landings, undos and syncs. A replica runs the same code to
refuse a push early. The rule also needs:

- Its setting: a field of `RefRule` in `proto/ravenna/proto/records.proto`; then run `make proto`. An older
  server would ignore the field, so raise the storage format: `FORMAT` in `proto/envelope.py`, with
  `docs/storage.md` and the changelog's upgrade steps.
- A way to set and show it: `api.proto`, `replica/api/settings.py`, `client/client.py` and `cli/rules.py`. A
  search for `land_only` finds each place.
- Its evidence, if it depends on objects, which Ref-CAS never reads. The replica works the fact out and sends
  it in the `RefUpdate`, as `replica/write/connect.py` does for `fast_forward`. Mind that `connect` returns
  early for a plain fast-forward, and that landings and forks build their own `RefUpdate`s.
- A look at two short cuts, if it is to hold without any `RefRule`. `PendingRefs.try_plain_move`, and the
  caller of `has_rules` in `replica/write/authorize.py`, skip the checks for a ref that no `RefRule` covers.
- Tests in `tests/unit/refcas/test_rules.py` and `tests/e2e/access/test_ref_rules.py`, a line in
  `docs/access.md`, and a run of `make docs`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.changes import change_problem
from ravenna.refcas.idempotency_keys import IDEMPOTENCY_MS
from ravenna.refcas.pending_refs import PendingRefs
from ravenna.refcas.recalled import recall_refusal
from ravenna.refcas.state import State, pack_epoch
from ravenna.refcas.statuses import CHECKS_OF_A_COMMIT_MAX
from ravenna.refcas.transactions import idempotency_record, origin_in

_PREFERRED_HEADS = (b"refs/heads/main", b"refs/heads/master")
# These steps of a compactor do not depend on the name or the settings, so a change of those fences none.
_INDEPENDENT_OF_SETTINGS = (
    "list_merged",
    "unlist_merged",
    "condemn",
    "retire",
    "abort",
    "accelerate",
    "swept",
)


class Decision(NamedTuple):
    """What `decide` makes of a batch of Commits."""

    record: pb.LogRecord | None  # None if nothing was accepted
    outcomes: list[list[pb.Outcome]]  # for each Commit, of each transaction


def stands_alone(commit: pb.Commit) -> bool:
    """Whether a Commit changes something other than refs, and so needs a record to itself.

    Within a batch the rules track only refs and packs, so they would judge later Commits as if the change had
    not happened.
    """
    return bool(commit.transactions) and commit.transactions[0].WhichOneof("change") is not None


def refuse_all(commit: pb.Commit, refusal: pb.Outcome.Refusal, reason: str) -> list[pb.Outcome]:
    """Return the same refusal for each of a Commit's transactions."""
    return [pb.Outcome(refusal=refusal, reason=reason)] * len(commit.transactions)


def decide(state: State, commits: Sequence[pb.Commit], time_ms: int) -> Decision:
    """Judge a batch of Commits in order against `state`. `time_ms` becomes the record's time."""
    assert len(commits) == 1 or not any(map(stands_alone, commits))
    builder = _RecordBuilder(state, time_ms)
    outcomes = [builder.add(commit) for commit in commits]
    return Decision(builder.record if builder.record.entries else None, outcomes)


def _default_branch_candidates(commit: pb.Commit, transaction: pb.Transaction) -> list[bytes]:
    """Return the branches that a transaction writes and that may become the default branch."""
    branches = [
        update.name for update in transaction.updates if update.new and update.name.startswith(BRANCHES)
    ]
    if transaction.HasField("queue"):  # A candidate is soon deleted.
        return [name for name in branches if name == transaction.queue.branch]
    if origin_in(commit, transaction).ref_scoped:  # One agent's own branch is not to become the default.
        return [name for name in branches if name in _PREFERRED_HEADS]
    return branches


def _choose_default_branch(candidates: Sequence[bytes]) -> bytes:
    for name in _PREFERRED_HEADS:
        if name in candidates:
            return name
    return candidates[0]


def _replaced_by(transaction: pb.Transaction, header: pb.Header) -> pb.Previous | None:
    """Return what a change of the name, the default branch or the settings replaces, for the history."""
    match transaction.WhichOneof("change"):
        case "rename" | "undelete":
            return pb.Previous(name=header.name)
        case "set_head":
            return pb.Previous(head=header.head)
        case "configure":
            return pb.Previous(settings=header.settings)
    return None


def _ends_push(transactions: Sequence[pb.Transaction], index: int) -> bool:
    """Whether a transaction is the last of its push. One Commit may hold many pushes, each with an origin."""
    return index + 1 == len(transactions) or transactions[index + 1].origin != transactions[index].origin


class _RecordBuilder:
    """Builds one record, and tracks what the transactions accepted so far would do to the state."""

    def __init__(self, state: State, time_ms: int) -> None:
        self.record = pb.LogRecord(first_version=state.version + 1, time_ms=time_ms)
        self._state = state
        self._version = state.version  # of the last accepted transaction
        self._pending_refs = PendingRefs(state)
        self._head_chosen = state.header.head_chosen
        self._recalled_tokens = frozenset(state.header.settings.recalled_tokens)
        self._new_keys: dict[str, pb.IdempotencyKey] = {}
        self._new_packs: set[str] = set()
        self._changed_queues: set[bytes] = set()  # the branches of those whose serials have moved

    def add(self, commit: pb.Commit) -> list[pb.Outcome]:
        """Return each transaction's outcome, and add the Commit to the record if any is accepted."""
        fenced = self._fence(commit)
        if fenced:
            refusal, reason = fenced
            return refuse_all(commit, refusal, reason)

        version_before = self._version
        outcomes = []
        head_candidates = []
        new_head = b""
        transactions = commit.transactions
        for index, transaction in enumerate(transactions):
            outcome = self._decide_transaction(commit, transaction, alone=len(transactions) == 1)
            outcomes.append(outcome)
            if self._head_chosen:
                continue
            # The first push of a branch chooses the default branch. The choice waits for the end of that
            # push, so that main wins wherever it comes in it.
            if not outcome.refusal:
                head_candidates += _default_branch_candidates(commit, transaction)
            if head_candidates and _ends_push(transactions, index):
                new_head = _choose_default_branch(head_candidates)
                self._pending_refs.head = new_head
                self._head_chosen = True

        if self._version > version_before:
            previous = _replaced_by(transactions[0], self._state.header)
            self.record.entries.add(commit=commit, outcomes=outcomes, head=new_head, previous=previous)
            self.record.last_version = self._version
            self._new_packs.update(pack.name for pack in commit.packs)
        return outcomes

    def _fence(self, commit: pb.Commit) -> tuple[pb.Outcome.Refusal, str] | None:
        """Return why the whole Commit is refused, or None. After FENCED, the sender checks again."""
        header = self._state.header
        change = commit.transactions[0].WhichOneof("change") if commit.transactions else None
        never_created = not self._state.version and change != "create"
        if (header.deleted_ms or never_created) and change not in ("destroy", "undelete"):
            return pb.Outcome.DELETED, "the repository has been deleted"
        # The objects that the sender found present may since have been condemned. That matters even to a
        # Commit that brings no pack.
        if commit.epoch != header.epoch:
            return pb.Outcome.FENCED, "a garbage collection has moved on"
        # The sender checked rights and rules against the name and the settings that it knew.
        if commit.settings_version != header.settings_version and change not in _INDEPENDENT_OF_SETTINGS:
            return pb.Outcome.FENCED, "the repository's name or settings have changed"
        for pack in commit.packs:
            # The sweep may delete any unlisted pack of an older epoch.
            if pack_epoch(pack.name) != header.epoch:
                return pb.Outcome.FENCED, f"pack {pack.name} is of another epoch"
            is_listed = pack.name in self._state.packs or pack.name in self._new_packs
            if is_listed or pack.status != pb.Pack.ACTIVE:
                return pb.Outcome.INVALID, f"pack {pack.name} is not new"
        return None

    def _decide_transaction(self, commit: pb.Commit, transaction: pb.Transaction, alone: bool) -> pb.Outcome:
        """Refuse a transaction, or give it the next version. `alone` says that its Commit has no other."""
        key = transaction.idempotency_key
        if key:
            earlier = self._earlier_use_of(key)
            if earlier:
                return pb.Outcome(refusal=pb.Outcome.REPEATED, version=earlier.version, oid=earlier.oid)

        if self._recalled_tokens:
            refusal = recall_refusal(transaction, origin_in(commit, transaction), self._recalled_tokens)
            if refusal:
                return refusal

        updates = transaction.updates
        if transaction.HasField("queue") or (not updates and transaction.HasField("status")):
            refusal = self._decide_gate_transaction(commit, transaction)
            if refusal:
                return refusal
        elif transaction.WhichOneof("change") is None:
            is_done = len(updates) == 1 and self._pending_refs.try_plain_move(updates[0])
            if not is_done:
                refusal = self._pending_refs.update(updates, origin_in(commit, transaction))
                if refusal:
                    return refusal
        elif alone and not transaction.updates:
            problem = change_problem(self._state, transaction)
            if problem:
                return pb.Outcome(refusal=pb.Outcome.PRECONDITION, reason=problem)
        else:
            return pb.Outcome(refusal=pb.Outcome.INVALID, reason="a change must be alone in its Commit")

        self._version += 1
        if key:
            self._new_keys[key] = idempotency_record(transaction, self._version, self.record.time_ms)
        return pb.Outcome(version=self._version)

    def _decide_gate_transaction(self, commit: pb.Commit, transaction: pb.Transaction) -> pb.Outcome | None:
        """Set a status or change a merge queue, or else return the refusal."""
        refs = self._pending_refs
        if transaction.HasField("expected_status") and not refs.statuses.holds(transaction.expected_status):
            return pb.Outcome(refusal=pb.Outcome.MOVED, reason="the status has been set again meanwhile")
        if transaction.HasField("status"):
            if refs.statuses.try_put(transaction.status, self._version + 1):
                return None
            reason = f"the commit has the limit of {CHECKS_OF_A_COMMIT_MAX} checks"
            return pb.Outcome(refusal=pb.Outcome.PRECONDITION, reason=reason)

        change = transaction.queue
        branch = change.branch
        if change.HasField("expected_serial") and (
            branch in self._changed_queues or change.expected_serial != self._state.queues.of(branch).serial
        ):
            return pb.Outcome(refusal=pb.Outcome.MOVED, reason="the queue has changed meanwhile")
        # The fence is not enough, since a fenced write is sent again as it is.
        if (
            change.HasField("expected_settings_version")
            and change.expected_settings_version != self._state.header.settings_version
        ):
            return pb.Outcome(refusal=pb.Outcome.MOVED, reason="the rules have changed meanwhile")
        if change.HasField("expected_tip") and change.expected_tip != refs.oid(branch):
            return pb.Outcome(refusal=pb.Outcome.MOVED, reason="the branch has moved meanwhile")
        refusal = refs.update(transaction.updates, origin_in(commit, transaction), by_queue=True)
        if not refusal and not change.HasField("join"):
            self._changed_queues.add(branch)
        return refusal

    def _earlier_use_of(self, key: str) -> pb.IdempotencyKey | None:
        """Return what was stored for an idempotency key, unless it has expired."""
        stored = self._new_keys.get(key) or self._state.idempotency_keys.get(key)
        # The state drops expired keys only when it applies a record, so it may still have some.
        if stored and stored.time_ms >= self.record.time_ms - IDEMPOTENCY_MS:
            return stored
        return None
