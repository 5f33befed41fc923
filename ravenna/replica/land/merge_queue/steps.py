"""Turn a merge queue's plan into the transaction that carries it out. Pure.

Each transaction holds only if the queue, the branch and the rules are as they were planned from. The builds
that a `Publish` needs are made by the caller, since that takes reading objects.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.gates import Gate, candidates_prefix, gate_of
from ravenna.refcas.pending_refs import PendingRefs
from ravenna.refcas.queues import Queue, entry_ref
from ravenna.refcas.refs import Ref
from ravenna.refcas.state import State
from ravenna.replica.land.merge_queue.chain import Chain, Trial, Verdict, chain_of, changes_something
from ravenna.replica.land.merge_queue.planner import Publish
from ravenna.replica.land.result import CANCELLED, CONFLICT, REFUSED
from ravenna.replica.write.request import Provenance, QueueWrite
from ravenna.units import duration_text

QUEUE_ACTOR = "merge queue"  # in the log, for what the queue does on behalf of several, or of no one


class QueueSnapshot(NamedTuple):
    """One branch's queue at one version. Unlike the state, it stays the same across an await."""

    branch: bytes
    tip: bytes
    gate: Gate
    settings_version: int
    queue: Queue
    chain: Chain
    candidate_oids: dict[bytes, bytes]  # where their refs are. Once a gate is lifted, anyone can move them.
    now_ms: int

    @classmethod
    def of(cls, state: State, branch: bytes, now_ms: int) -> "QueueSnapshot":
        """Read a branch's queue out of a state."""
        queue = state.queues.of(branch).copy()
        tip = state.refs.targets.get(branch, Ref(b"", b""))
        gate = gate_of(state.header.settings.rules, branch)
        candidate_oids = {ref: state.refs.oid(ref) for ref in queue.candidates}
        tip_ref = pb.Ref(oid=tip.oid, time_ms=tip.time_ms)
        chain = chain_of(queue, tip_ref, candidate_oids, state.statuses, gate, now_ms)
        return cls(branch, tip.oid, gate, state.header.settings_version, queue, chain, candidate_oids, now_ms)


def land(snapshot: QueueSnapshot, length: int) -> QueueWrite:
    """Move the branch to a build, and end the entries up to that one."""
    builds = snapshot.chain.builds[:length]
    results = [_result_of(snapshot, build) for build in builds]
    done = [trial.candidate for trial in snapshot.chain.trials if trial.length <= length]
    landed = [snapshot.queue.entries[build.entry_id] for build in builds if changes_something(build)]
    return _write(
        snapshot,
        pb.QueueChange(results=results),
        dropped=done,
        new_tip=builds[-1].commit,
        origin=landed[0].origin if len(landed) == 1 else None,
    )


def refuse(snapshot: QueueSnapshot, trial: Trial) -> QueueWrite:
    """Refuse the entries of a candidate that has failed or timed out. Those behind it must be built anew."""
    ending = pb.Ending(outcome=REFUSED, reason=_reason(trial, snapshot.gate))
    if trial.status and trial.verdict is not Verdict.IGNORED:
        ending.status.CopyFrom(trial.status)
    return _refuse_first(snapshot, trial.length, ending, relies_on=trial)


def obstacle(state: State, snapshot: QueueSnapshot, length: int) -> str:
    """Return why Ref-CAS would not move the branch to a build that has passed, or "" if it would.

    For example, a new branch's name may clash with another. `state` must be at the snapshot's version.
    """
    commit = snapshot.chain.builds[length - 1].commit
    move = pb.RefUpdate(
        name=snapshot.branch, expected=snapshot.tip, new=commit, fast_forward=True, landed=True
    )
    refusal = (
        PendingRefs(state).update([move], pb.Origin(), by_queue=True) if commit != snapshot.tip else None
    )
    return refusal.reason if refusal else ""


def give_up(snapshot: QueueSnapshot, length: int, reason: str) -> QueueWrite:
    """Refuse the first entries, since the branch cannot move to their build."""
    return _refuse_first(snapshot, length, pb.Ending(outcome=REFUSED, reason=reason), relies_on=None)


def _refuse_first(
    snapshot: QueueSnapshot, length: int, ending: pb.Ending, relies_on: Trial | None
) -> QueueWrite:
    entries = [snapshot.queue.entries[build.entry_id] for build in snapshot.chain.builds[:length]]
    change = pb.QueueChange(results=[_result(snapshot, entry, ending) for entry in entries], kept_builds=0)
    return _write(snapshot, change, dropped=snapshot.queue.candidates.values(), relies_on=relies_on)


def retry(snapshot: QueueSnapshot, trial: Trial) -> QueueWrite:
    """Replace a failed candidate by one of the same commit, whose new name makes a CI test it again."""
    again = _candidate(snapshot, snapshot.chain.builds[trial.length - 1])
    again.retries = trial.candidate.retries + 1
    return _write(snapshot, pb.QueueChange(candidates=[again]), dropped=[trial.candidate], relies_on=trial)


def publish(snapshot: QueueSnapshot, action: Publish, new_builds: Sequence[pb.Build]) -> QueueWrite:
    """Add builds to what is kept of the chain, and publish candidates.

    There may be fewer builds than the plan needs. The last that changes something is always published.
    """
    builds = [*snapshot.chain.builds[: action.kept_length], *new_builds]
    published = {trial.length for trial in snapshot.chain.trials if trial.length <= action.kept_length}
    candidates = []
    for planned in action.lengths:
        length = min(planned, len(builds))
        while length and not changes_something(builds[length - 1]):
            length -= 1
        if length and length not in published:
            published.add(length)
            candidates.append(_candidate(snapshot, builds[length - 1]))
    change = pb.QueueChange(kept_builds=action.kept_length, builds=new_builds, candidates=candidates)
    return _write(snapshot, change, dropped=action.dropped)


def cancel(
    snapshot: QueueSnapshot, entry_ids: Iterable[int], reason: str, origin: pb.Origin | None = None
) -> QueueWrite:
    """Take entries out. The next plan drops the candidates that hold them."""
    ending = pb.Ending(outcome=CANCELLED, reason=reason)
    results = [_result(snapshot, snapshot.queue.entries[entry_id], ending) for entry_id in entry_ids]
    return _write(snapshot, pb.QueueChange(results=results), origin=origin)


def _reason(trial: Trial, gate: Gate) -> str:
    if trial.verdict is Verdict.FAILED:
        tries = f" {trial.candidate.retries + 1} times" if trial.candidate.retries else ""
        return f"the check {trial.check} failed{tries}"
    timeout = duration_text(gate.timeout_seconds)
    if trial.verdict is Verdict.STALLED:
        return f"the check {trial.check} timed out: it began, and then did not report for {timeout}"
    return f"the check {trial.check} timed out: nothing reported on it for {timeout}; is its runner up?"


def _result(snapshot: QueueSnapshot, entry: pb.QueueEntry, ending: pb.Ending) -> pb.QueueResult:
    return pb.QueueResult(entry=entry, branch=snapshot.branch, ending=ending)


def _result_of(snapshot: QueueSnapshot, build: pb.Build) -> pb.QueueResult:
    """The result of an entry whose build has reached the branch."""
    result = _result(snapshot, snapshot.queue.entries[build.entry_id], build.ending)
    if build.ending.outcome not in (CONFLICT, REFUSED):
        result.commit = build.commit
    return result


def _candidate(snapshot: QueueSnapshot, build: pb.Build) -> pb.Candidate:
    """Name a candidate after its last entry, and after the queue's serial, so that no name comes twice."""
    name = b"%d-%d" % (build.entry_id, snapshot.queue.serial)
    return pb.Candidate(ref=candidates_prefix(snapshot.branch) + name, commit=build.commit)


def _write(
    snapshot: QueueSnapshot,
    change: pb.QueueChange,
    *,
    dropped: Iterable[pb.Candidate] = (),
    new_tip: bytes | None = None,
    relies_on: Trial | None = None,
    origin: pb.Origin | None = None,
) -> QueueWrite:
    """Complete a change with its conditions, and with the updates of the refs that it implies."""
    branch = snapshot.branch
    change.branch = branch
    change.expected_serial = snapshot.queue.serial
    change.expected_tip = snapshot.tip
    change.expected_settings_version = snapshot.settings_version
    change.dropped_candidates.extend(candidate.ref for candidate in dropped)

    commands = []
    if new_tip not in (None, snapshot.tip):
        assert new_tip
        commands.append(Command(branch, snapshot.tip, new_tip))
    for result in change.results:
        commands.append(Command(entry_ref(branch, result.entry.head), result.entry.head, b""))
    for ref in change.dropped_candidates:
        if snapshot.candidate_oids[ref]:
            commands.append(Command(ref, snapshot.candidate_oids[ref], b""))
    commands += [Command(candidate.ref, b"", candidate.commit) for candidate in change.candidates]

    expected_status = None
    if relies_on:  # A check may take its verdict back, or report at the last moment.
        version = relies_on.status.version if relies_on.status else 0
        expected_status = pb.StatusVersion(
            commit=relies_on.candidate.commit, check=relies_on.check, version=version
        )
    origin = origin or pb.Origin(actor=QUEUE_ACTOR, time_ms=snapshot.now_ms)
    return QueueWrite(change, commands, Provenance(origin), expected_status)
