"""Decide Commits against a state. Pure: the answers count only once the record is in the log."""

from collections.abc import Sequence
from typing import NamedTuple

from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.changes import change_problem
from ravenna.refcas.pending_refs import PendingRefs
from ravenna.refcas.state import IDEMPOTENCY_MS, State, origin_in, pack_epoch, remembered

_PREFERRED_HEADS = (b"refs/heads/main", b"refs/heads/master")
_BLIND_TO_SETTINGS = ("list_merged", "unlist_merged", "condemn", "retire", "abort", "accelerate", "swept")


class Decision(NamedTuple):
    record: pb.LogRecord | None  # None if nothing was accepted
    outcomes: list[list[pb.Outcome]]  # for each Commit, of each transaction


def stands_alone(commit: pb.Commit) -> bool:
    """A change to anything but refs has a record to itself, so no rule sees one half-made."""
    return bool(commit.transactions) and commit.transactions[0].WhichOneof("change") is not None


def refuse_all(commit: pb.Commit, refusal: pb.Outcome.Refusal, reason: str) -> list[pb.Outcome]:
    return [pb.Outcome(refusal=refusal, reason=reason)] * len(commit.transactions)


def decide(state: State, commits: Sequence[pb.Commit], time_ms: int) -> Decision:
    assert len(commits) == 1 or not any(map(stands_alone, commits))
    builder = _RecordBuilder(state, time_ms)
    outcomes = [builder.add(commit) for commit in commits]
    return Decision(builder.record if builder.record.entries else None, outcomes)


def _possible_heads(commit: pb.Commit, transaction: pb.Transaction) -> list[bytes]:
    scoped = origin_in(commit, transaction).ref_scoped
    names = (update.name for update in transaction.updates if update.new and update.name.startswith(BRANCHES))
    return [name for name in names if not scoped or name in _PREFERRED_HEADS]


class _RecordBuilder:
    def __init__(self, state: State, time_ms: int) -> None:
        self.record = pb.LogRecord(first_version=state.version + 1, time_ms=time_ms)
        self._state = state
        self._version = state.version
        self._draft = PendingRefs(state)
        self._head_chosen = state.header.head_chosen
        self._keys: dict[str, pb.IdempotencyKey] = {}
        self._packs: set[str] = set()

    def add(self, commit: pb.Commit) -> list[pb.Outcome]:
        if refusal := self._fence(commit):
            return refuse_all(commit, *refusal)
        before, head = self._version, b""
        outcomes, branches = [], []
        transactions = commit.transactions
        for at, transaction in enumerate(transactions):
            outcome = self._transact(commit, transaction, alone=len(transactions) == 1)
            outcomes.append(outcome)
            if not self._head_chosen:
                if not outcome.refusal:
                    branches += _possible_heads(commit, transaction)
                ends_push = at + 1 == len(transactions) or transactions[at + 1].origin != transaction.origin
                if branches and ends_push:
                    head = next((name for name in _PREFERRED_HEADS if name in branches), branches[0])
                    self._draft.head, self._head_chosen = head, True
        if self._version > before:
            self.record.entries.add(commit=commit, outcomes=outcomes, head=head)
            self.record.last_version = self._version
            self._packs.update(pack.name for pack in commit.packs)
        return outcomes

    def _fence(self, commit: pb.Commit) -> tuple[pb.Outcome.Refusal, str] | None:
        header = self._state.header
        change = commit.transactions[0].WhichOneof("change") if commit.transactions else None
        absent = header.deleted_ms or not (self._state.version or change == "create")
        if absent and change not in ("purge", "undelete"):
            return pb.Outcome.DELETED, "the repository has been deleted"
        if commit.epoch != header.epoch:
            return pb.Outcome.FENCED, "a garbage collection has moved on"
        if commit.settings_version != header.settings_version and change not in _BLIND_TO_SETTINGS:
            return pb.Outcome.FENCED, "the repository's name or settings have changed"
        for pack in commit.packs:
            if pack_epoch(pack.name) != header.epoch:
                return pb.Outcome.FENCED, f"pack {pack.name} is of another epoch"
            if pack.name in self._state.packs or pack.name in self._packs or pack.status != pb.Pack.ACTIVE:
                return pb.Outcome.INVALID, f"pack {pack.name} is not new"
        return None

    def _transact(self, commit: pb.Commit, transaction: pb.Transaction, alone: bool) -> pb.Outcome:
        key = transaction.idempotency_key
        if key and (seen := self._seen(key)):
            return pb.Outcome(refusal=pb.Outcome.REPEATED, version=seen.version, oid=seen.oid)
        if transaction.WhichOneof("change") is None:
            updates = transaction.updates
            is_done = len(updates) == 1 and self._draft.move_plainly(updates[0])
            refusal = None if is_done else self._draft.update(updates, origin_in(commit, transaction))
        elif alone and not transaction.updates:
            problem = change_problem(self._state, transaction)
            refusal = pb.Outcome(refusal=pb.Outcome.PRECONDITION, reason=problem) if problem else None
        else:
            refusal = pb.Outcome(refusal=pb.Outcome.INVALID, reason="a change must be alone in its Commit")
        if refusal:
            return refusal
        self._version += 1
        if key:
            self._keys[key] = remembered(transaction, self._version, self.record.time_ms)
        return pb.Outcome(version=self._version)

    def _seen(self, key: str) -> pb.IdempotencyKey | None:
        seen = self._keys.get(key) or self._state.idempotency_keys.get(key)
        return seen if seen and seen.time_ms >= self.record.time_ms - IDEMPOTENCY_MS else None
