"""Describe to a model what became of a commit, a landing or a merge, and what it should do next. Pure."""

from typing import NamedTuple

from ravenna.proto.changes_pb2 import CommitResult, FileConflict
from ravenna.proto.checks_pb2 import QueueEntry
from ravenna.services.frontend.mcp.answers import Failure, first_that_fit, shortened, without_empty
from ravenna.services.frontend.mcp.protocol import Json

_SIDE_BYTES_MAX = 3000  # of one hunk
_LINE_BYTES_MAX = 200


class Sides(NamedTuple):
    """What the two sides of a conflict are, and how to settle it. They differ from tool to tool."""

    ours: str
    theirs: str
    advice: str


def describe_result(result: CommitResult, sides: Sides, bytes_max: int) -> Json:
    """Describe a result. A conflict is a failure, unless it is what a dry run has found out."""
    commit = "" if result.dry_run else result.commit  # A model takes a commit as a sign that it has landed.
    answer = without_empty(outcome=result.outcome, commit=commit, dry_run=result.dry_run)
    if result.outcome != "conflict":
        return answer
    answer |= _describe_conflicts(result, sides, bytes_max)
    return answer if result.dry_run else Failure(answer)


def _describe_conflicts(result: CommitResult | QueueEntry, sides: Sides, bytes_max: int) -> Json:
    details = (_describe_conflict(conflict, bytes_max // 4) for conflict in result.conflict_details)
    shown = first_that_fit(details, bytes_max * 3 // 4)
    described = {
        "conflict_count": len(result.conflicts),
        "paths": first_that_fit(result.conflicts, bytes_max // 4),
        "ours": sides.ours,
        "theirs": sides.theirs,
        "conflicts": shown,
        "next": f"Nothing was changed. {sides.advice}",
    }
    if len(shown) < len(result.conflicts):
        described["note"] = "Not every conflict is shown. For the other paths, read_file shows each side."
    return described


def _describe_conflict(conflict: FileConflict, bytes_max: int) -> Json:
    hunks = first_that_fit(map(_describe_hunk, conflict.hunks), bytes_max)
    is_cut = conflict.truncated or len(hunks) < len(conflict.hunks)
    collision = conflict.collided_with
    return without_empty(
        path=conflict.path,
        kind=conflict.kind,
        hunks=hunks,
        note=is_cut and "Not every hunk is shown. For the rest, read_file shows each side.",
        collided_with=without_empty(
            commit=collision.commit,
            subject=shortened(collision.subject, _LINE_BYTES_MAX),
            actor=collision.actor,
        ),
    )


def _describe_hunk(hunk: FileConflict.Hunk) -> Json:
    return {
        "base": shortened(hunk.base, _SIDE_BYTES_MAX),
        "ours": shortened(hunk.ours, _SIDE_BYTES_MAX),
        "theirs": shortened(hunk.theirs, _SIDE_BYTES_MAX),
        "ours_line": hunk.ours_line,
        "theirs_line": hunk.theirs_line,
        **without_empty(not_utf8=hunk.lossy),
    }


def describe_entry(entry: QueueEntry, sides: Sides, bytes_max: int) -> Json:
    """Describe a change that is in a merge queue, or has left it."""
    answer: Json = {"outcome": entry.outcome or "queued", "entry_id": entry.id}
    answer |= without_empty(commit=entry.commit, place=entry.place, progress=entry.progress)
    if not entry.outcome:
        answer["next"] = (
            "It has not landed yet. Do not send it again: call landing_status with this entry_id."
        )
        return answer
    if entry.outcome == "conflict":
        return Failure(answer | _describe_conflicts(entry, sides, bytes_max))
    if entry.outcome in ("refused", "cancelled"):
        status = entry.status
        check = without_empty(name=status.check, state=status.state, link=status.link, output=status.output)
        advice = "Nothing has landed. If a check has failed, fix the cause with edit, and land again."
        return Failure(answer, **without_empty(reason=entry.reason, check=check), next=advice)
    return answer
