"""Describe the steps of a recall, and what became of them, as the API does. Pure."""

from ravenna.errors import RavennaError
from ravenna.proto import recall_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.replica.api.recall.plan import REFUSED, Step
from ravenna.replica.land.result import CONFLICT, QUEUED, LandingResult

_CONFLICTS_MAX = 100  # paths of one step


def describe(step: Step) -> api.RecallStep:
    """Describe a step of the plan."""
    return api.RecallStep(
        action=step.action,
        ref=to_text(step.ref),
        before=step.before.hex(),
        after=step.after.hex(),
        cause=step.cause,
        reason=step.reason,
    )


def describe_failure(step: Step, error: RavennaError) -> api.RecallStep:
    """Describe a step that has met an error."""
    cause = "failed" if error.http_status >= 500 else REFUSED
    return describe(step._replace(cause=cause, reason=str(error)))


def describe_revert(step: Step, outcome: LandingResult | RavennaError, is_dry_run: bool) -> api.RecallStep:
    """Describe a revert that has been tried."""
    if isinstance(outcome, RavennaError):
        return describe_failure(step, outcome)
    described = describe(step)
    described.entry_id = outcome.entry_id
    if outcome.outcome == CONFLICT:
        described.cause = "conflict"
        described.reason = "it conflicts with later work"
        described.conflicts.extend(map(to_text, outcome.conflicts[:_CONFLICTS_MAX]))
    elif outcome.outcome == QUEUED:
        described.cause = "queued"
        described.reason = "it waits for the merge queue; run the recall again once that has moved"
    elif not is_dry_run:  # A preview's commits are not stored.
        described.commit = outcome.commit.hex()
    return described
