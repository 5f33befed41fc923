"""Say how the entries of a queue stand, in the API's messages and in lines for a person. Pure."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from ravenna.errors import FailedPrecondition, RavennaError, show
from ravenna.git.refnames import BRANCHES
from ravenna.git.trees import PATH_BYTES_MAX
from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.proto.spelling import to_text
from ravenna.refcas.status_text import describe_status
from ravenna.refcas.statuses import Statuses
from ravenna.replica.land.merge_queue.chain import Trial, Verdict
from ravenna.replica.land.merge_queue.steps import QueueSnapshot
from ravenna.replica.land.result import CANCELLED, REFUSED, LandingResult, short_oid
from ravenna.runtime import time_text

_VERDICT_NAMES = {
    Verdict.TESTING: "testing",
    Verdict.PASSED: "passed",
    Verdict.FAILED: "failed",
    Verdict.STALLED: "timed_out",
    Verdict.IGNORED: "timed_out",
}


class QueueProgress:
    """Describes the entries that are in one queue at one version."""

    def __init__(self, snapshot: QueueSnapshot) -> None:
        self.snapshot = snapshot

    def describe(self, entry_id: int) -> api.QueueEntry:
        """Describe an entry that is in the queue."""
        snapshot = self.snapshot
        described = _describe_entry(snapshot.queue.entries[entry_id], snapshot.branch)
        described.place = self._places[entry_id]
        trials = snapshot.chain.trials
        index = bisect_left(trials, described.place, key=lambda trial: trial.length)
        trial = trials[index] if index < len(trials) else None
        if trial:
            described.candidate = to_text(trial.candidate.ref)
        name = show(snapshot.branch.removeprefix(BRANCHES))
        described.progress = f"Place {described.place} in the queue of {name}: {self._awaited(trial)}"
        return described

    @cached_property
    def _places(self) -> dict[int, int]:
        return {entry_id: place for place, entry_id in enumerate(self.snapshot.queue.entries, 1)}

    def _awaited(self, trial: Trial | None) -> str:
        if self.snapshot.queue.paused:
            return "the queue is paused"
        if not trial:
            return "waiting to be tested"
        candidate = show(trial.candidate.ref.removeprefix(BRANCHES))
        if trial.verdict is Verdict.TESTING:
            return f"waiting for the check {trial.check} on {candidate}"
        if trial.verdict is Verdict.PASSED:
            return f"{candidate} has passed"
        return f"{candidate} has not passed, and is being narrowed down"


def describe_candidate(
    trial: Trial, checks: tuple[str, ...], statuses: Statuses, paused: bool
) -> api.Candidate:
    """Describe a candidate, with the statuses of these checks."""
    candidate = trial.candidate
    found = [statuses.get(candidate.commit, check) for check in checks]
    is_timed = trial.verdict is Verdict.TESTING and not paused
    return api.Candidate(
        ref=to_text(candidate.ref),
        commit=candidate.commit.hex(),
        changes=trial.length,
        state=_VERDICT_NAMES[trial.verdict],
        version=candidate.version,
        time=time_text(candidate.time_ms),
        retries=candidate.retries,
        statuses=[describe_status(status) for status in found if status],
        timeout_time=time_text(int(trial.deadline_ms)) if is_timed else "",
    )


def describe_result(result: pb.QueueResult) -> api.QueueEntry:
    """Describe an entry that has left its queue."""
    ending = result.ending
    described = _describe_entry(result.entry, result.branch)
    described.progress = result_lines(result)[0]
    described.outcome = ending.outcome
    described.commit = result.commit.hex()
    described.conflicts.extend(map(to_text, ending.conflicts))
    described.reason = ending.reason
    described.version = result.version
    described.end_time = time_text(result.time_ms)
    if ending.HasField("status"):
        described.status.CopyFrom(describe_status(ending.status))
    return described


def as_landing_result(result: pb.QueueResult) -> LandingResult | RavennaError:
    """Return an entry's result as an ungated landing would have it."""
    ending = result.ending
    if ending.outcome in (REFUSED, CANCELLED):
        return FailedPrecondition("\n".join(result_lines(result)))
    return LandingResult(
        ending.outcome, result.commit, list(ending.conflicts), result.version, entry_id=result.entry.id
    )


def result_lines(result: pb.QueueResult, details: Sequence[FileConflict] = ()) -> list[str]:
    """Return the lines that tell the author of a change how it has ended. The first can stand alone."""
    ending = result.ending
    if ending.outcome not in (REFUSED, CANCELLED):
        return LandingResult(
            ending.outcome, result.commit, list(ending.conflicts), details=details
        ).push_messages(result.branch)
    status = ending.status
    summary = f"Nothing landed: {ending.reason}"
    if status.commit:
        summary += f", on {short_oid(status.commit)}"
    notes = [
        f": {status.description}" if status.description else "",
        f" {status.link}" if status.link else "",
    ]
    # What a check prints comes from an agent's code, and goes to a terminal.
    output = [f"| {show(line.encode(), PATH_BYTES_MAX)}" for line in status.output.expandtabs().splitlines()]
    return [summary + "".join(notes), *output]


def _describe_entry(entry: pb.QueueEntry, branch: bytes) -> api.QueueEntry:
    return api.QueueEntry(
        id=entry.id,
        branch=to_text(branch),
        head=entry.head.hex(),
        actor=entry.origin.actor,
        token_id=entry.origin.token_id,
        time=time_text(entry.origin.time_ms),
    )
