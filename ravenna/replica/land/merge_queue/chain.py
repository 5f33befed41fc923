"""Read a queue: which of its builds and candidates hold, and what the checks say of each. Pure."""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.gates import Gate
from ravenna.refcas.queues import Queue
from ravenna.refcas.statuses import Statuses


class Verdict(enum.Enum):
    """What the required checks together say of a candidate."""

    TESTING = enum.auto()
    PASSED = enum.auto()
    FAILED = enum.auto()
    STALLED = enum.auto()  # A check began, and then was silent for too long. The change may be what hangs.
    IGNORED = enum.auto()  # A check has not even begun in time, so no change can be at fault.


class Trial(NamedTuple):
    """A candidate of the chain, and how its testing stands."""

    candidate: pb.Candidate
    length: int  # how many entries it holds
    verdict: Verdict
    check: str = ""  # the one that has failed, has timed out or is awaited
    status: pb.Status | None = None  # that check's latest
    deadline_ms: float = math.inf  # at which it times out, while it is being tested


class Chain(NamedTuple):
    """The builds of a queue's first entries, each on the one before, and the first on the branch's tip."""

    builds: Sequence[pb.Build]
    trials: Sequence[Trial]  # the shortest first
    obsolete: Sequence[pb.Candidate]  # those that are not on the chain


def changes_something(build: pb.Build) -> bool:
    """Whether a build has a commit of its own, and so can be a candidate."""
    return build.commit != build.onto


def chain_of(
    queue: Queue,
    tip: pb.Ref,
    candidate_oids: Mapping[bytes, bytes],
    statuses: Statuses,
    gate: Gate,
    now_ms: int,
) -> Chain:
    """Follow a queue's builds from the branch's tip, and judge the candidates on the way.

    `candidate_oids` says where the candidates' refs are. One that has been moved no longer keeps its commit.
    """
    by_commit = {
        one.commit: one for ref, one in queue.candidates.items() if candidate_oids[ref] == one.commit
    }
    builds = []
    lengths = {}  # by the candidate's ref
    top = tip.oid
    for entry_id in queue.entries:
        build = queue.builds.get(entry_id)
        if not build or build.onto != top:
            break
        builds.append(build)
        top = build.commit
        if changes_something(build) and top in by_commit:
            lengths[by_commit[top].ref] = len(builds)

    # Only a candidate's ref keeps the commits of builds from being collected.
    length = max(lengths.values(), default=0)
    while length < len(builds) and not changes_something(builds[length]):
        length += 1

    # While a CI reports on other candidates, one that it has not begun is only waiting for its turn.
    report_times_ms = [
        status.time_ms for ref in lengths for status in _required(statuses, queue.candidates[ref], gate)
    ]
    last_activity_ms = max(tip.time_ms, queue.resumed_ms, *report_times_ms)
    trials = []
    for ref, its_length in lengths.items():
        trial = _judge(queue.candidates[ref], its_length, statuses, gate, queue.resumed_ms, last_activity_ms)
        if trial.deadline_ms <= now_ms and not queue.paused:
            has_begun = _is_current(trial.status, trial.candidate)
            trial = trial._replace(verdict=Verdict.STALLED if has_begun else Verdict.IGNORED)
        trials.append(trial)
    obsolete = [candidate for ref, candidate in queue.candidates.items() if ref not in lengths]
    return Chain(builds[:length], trials, obsolete)


def _required(statuses: Statuses, candidate: pb.Candidate, gate: Gate) -> list[pb.Status]:
    found = (statuses.get(candidate.commit, check) for check in gate.checks)
    return [status for status in found if status]


def _is_current(status: pb.Status | None, candidate: pb.Candidate) -> bool:
    """Whether a status is about this testing of its commit. An older one may be of an earlier try."""
    return status is not None and status.version > candidate.version


def _judge(
    candidate: pb.Candidate,
    length: int,
    statuses: Statuses,
    gate: Gate,
    resumed_ms: int,
    last_activity_ms: int,
) -> Trial:
    """Judge a candidate by its statuses, and say when it would time out."""
    awaited = []
    for check in gate.checks:
        status = statuses.get(candidate.commit, check)
        if status and status.state == pb.Status.SUCCESS:  # However old, it is about this very commit.
            continue
        if not status or not _is_current(status, candidate):
            silent_since_ms = max(candidate.time_ms, last_activity_ms)
        elif status.state == pb.Status.PENDING:
            silent_since_ms = max(status.time_ms, resumed_ms)
        else:
            return Trial(candidate, length, Verdict.FAILED, check, status)
        deadline_ms = silent_since_ms + gate.timeout_seconds * 1000
        awaited.append(Trial(candidate, length, Verdict.TESTING, check, status, deadline_ms))
    passed = Trial(candidate, length, Verdict.PASSED)
    return min(awaited, key=lambda trial: trial.deadline_ms, default=passed)
