"""The rounds of `ravenna mirror`: set one up from flags, repeat it, and say what it did.

`ravenna.mirror` is imported only inside functions, so that other commands do not wait for it to load.
"""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import click

from ravenna.cli.common import Result, print_result, printable, read_text
from ravenna.errors import (
    Aborted,
    DeadlineExceeded,
    InvalidArgument,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Throttled,
    Unauthenticated,
    Unavailable,
)
from ravenna.git import refpatterns
from ravenna.proto.spelling import to_text
from ravenna.units import GIB, MIB, size_text

if TYPE_CHECKING:
    from ravenna.mirror.forge.mapping import RefMapping
    from ravenna.mirror.forge.plan import Change, Outcome
    from ravenna.mirror.forge.push import Forwarder
    from ravenna.mirror.job import Job

Round = Callable[[], Result]  # Each call runs one round.

_PATTERNS_MAX = 60  # after each short name has become a branch and a tag
_ALL_REFS = ("refs/heads/*", "refs/tags/*")
_FILE_BYTES_MAX = 16 * MIB
_CHANGES_SHOWN_MAX = 20
_GIT_STEP_BYTES = GIB
_RSYNC_STEP_BYTES = 256 * MIB
_VERSIONS_KEPT = 2
_TEMPORARY_ERRORS = (Unavailable, OutcomeUnknown, Aborted, DeadlineExceeded, Throttled)


class _Backlog(NamedTuple):
    """The refs that `mirror push` has yet to send. The fields are named as in the output of --json."""

    waiting: int
    lag_seconds: int  # of the one that has waited longest


def pull_round(
    job: "Job",
    step_size: int | None,
    refs: Sequence[str],
    overwrite: Sequence[str],
    allow_missing_lfs: bool,
    retry: bool,
    wait: int | None,
) -> Round:
    """Set up `mirror sync` from a Git upstream. The parameters are the command's flags."""
    from ravenna.mirror.forge import pull

    mapping = mapping_of(refs, is_source_here=False)
    overwritten = patterns_of(overwrite) if overwrite else ()
    options = pull.PullOptions(
        mapping=mapping,
        overwritten=overwritten,
        step_bytes=step_size or _GIT_STEP_BYTES,
        allow_missing_lfs=allow_missing_lfs,
        retrying=retry,
        wait_seconds=wait or 0,
    )
    return lambda: _describe(pull.sync(job, options), mapping, f"from {job.upstream.shown}", "not brought in")


def push_round(job: "Job", forwarder: "Forwarder", mapping: "RefMapping") -> Round:
    """Set up `mirror push`. Each round's result, or its error, also says how far behind the upstream is."""

    def run_round() -> Result:
        try:
            outcome = forwarder.run_round()
        except RavennaError as error:
            backlog = _backlog_of(forwarder)
            if backlog.waiting:
                error.args = (f"{error} ({backlog.waiting} ref(s) waiting, lag {backlog.lag_seconds} s)",)
            raise
        return _describe(outcome, mapping, f"to {job.upstream.shown}", "rejected", _backlog_of(forwarder))

    return run_round


def _backlog_of(forwarder: "Forwarder") -> _Backlog:
    if not forwarder.waiting:
        return _Backlog(0, 0)
    oldest = min(forwarder.waiting.values())
    return _Backlog(len(forwarder.waiting), max(int(time.time() - oldest), 0))


def rsync_round(
    job: "Job",
    step_size: int | None,
    keep: int | None,
    exclude: Sequence[str],
    exclude_from: Sequence[BinaryIO],
    password_file: BinaryIO | None,
    no_delta: bool,
) -> Round:
    """Set up `mirror sync` from an rsync upstream. The parameters are the command's flags."""
    from ravenna.mirror.rsync.sync import RsyncOptions, sync

    # The patterns reach rsync as the lines of a file, where a # or a ; would start a comment.
    excludes = [f"- {pattern}" if pattern.startswith(("#", ";")) else pattern for pattern in exclude]
    for file in exclude_from:
        excludes += _read_lines(file)
    options = RsyncOptions(
        excludes=excludes,
        password=_read_password(password_file) if password_file else None,
        keep=keep or _VERSIONS_KEPT,
        delta=not no_delta,
        batch_bytes=step_size or _RSYNC_STEP_BYTES,
    )

    def run_round() -> Result:
        done = sync(job, options)
        lines = [f"note: {note}" for note in done.notes]
        if done.changed:
            fetched = f"fetched {done.fetched}, in {size_text(done.received_bytes)}"
            lines.append(f"{job.destination.name} is now {done.commit}, with {done.files} files; {fetched}.")
        else:
            lines.append(f"Nothing new from {job.upstream.shown}.")
        failure = None
        if done.unreadable:
            failure = (
                f"{done.unreadable} path(s) are unreadable upstream, and were not updated; see --exclude"
            )
        elif done.banned:
            failure = (
                f"{done.banned} file(s) have been purged here, and were not updated; "
                "see --exclude, or `ravenna repo lift-ban`"
            )
        return Result(asdict(done), "\n".join(lines), failure)

    return run_round


def _read_password(file: BinaryIO) -> str:
    lines = _read_lines(file)
    if len(lines) != 1:
        raise InvalidArgument(f"{file.name} must hold one line, with the password alone")
    return lines[0]


def _read_lines(file: BinaryIO) -> list[str]:
    """The lines of a user's text file, without blank ones and without spaces at their ends."""
    data = file.read(_FILE_BYTES_MAX + 1)
    if len(data) > _FILE_BYTES_MAX:
        raise InvalidArgument(f"{file.name} is over the limit of {size_text(_FILE_BYTES_MAX)}")
    text = read_text(data, file.name)
    if "\0" in text:
        raise InvalidArgument(f"{file.name} holds a NUL; save it as UTF-8")
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def patterns_of(texts: Sequence[str]) -> tuple[bytes, ...]:
    """Turn the user's ref patterns into full ones. No pattern means every branch and tag."""
    patterns = refpatterns.parse_filter(texts or _ALL_REFS, _PATTERNS_MAX)
    _check_count(patterns)
    return patterns


def mapping_of(texts: Sequence[str], is_source_here: bool) -> "RefMapping":
    """Read the --ref flags of a sync or a push, each a pattern or SOURCE:DESTINATION."""
    from ravenna.mirror.forge.mapping import RefMapping

    mapping = RefMapping.parse(refpatterns.split(texts or _ALL_REFS, _PATTERNS_MAX), is_source_here)
    _check_count(mapping.patterns_here)
    return mapping


def _check_count(patterns: Sequence[bytes]) -> None:
    if len(patterns) > _PATTERNS_MAX:
        raise InvalidArgument(f"a sync takes {_PATTERNS_MAX} patterns, and a short name counts as two")


def noted(job: "Job", verb: str, refs: Sequence[str], run_round: Round) -> Round:
    """Make each round leave a note of what it did, for `ravenna mirror status`."""
    from ravenna.mirror.last_rounds import RoundNotes

    notes = RoundNotes(job, verb, refs)

    def run_noted_round() -> Result:
        try:
            result = run_round()
        except RavennaError as error:
            notes.add(str(error), news=None)
            raise
        notes.add(result.failure or "", news=result.text if _has_news(result) else None)
        return result

    return run_noted_round


def repeat(job: "Job", run_round: Round, wait: Callable[[float, int], None], as_json: bool) -> None:
    """Run rounds until the process is stopped. A round with no news prints nothing.

    Between rounds it calls `wait` with the monotonic time at which the round began, and the number of rounds
    that have failed in a row. Only two errors end it: a refused token, and a lasting error before any round
    has succeeded, which is likely a mistake in the command.
    """
    failures = 0
    last_result = None
    while True:
        began = time.monotonic()
        try:
            result = run_round()
            if failures or not last_result or (result != last_result and _has_news(result)):
                # A ref that was left out is printed, and does not end the command.
                print_round(job, result._replace(failure=None), as_json)
            failures = 0
            last_result = result
        except RavennaError as error:
            if isinstance(error, Unauthenticated | PermissionDenied):
                raise
            if not last_result and not isinstance(error, _TEMPORARY_ERRORS):
                raise
            failures += 1
            job.report("")
            click.echo(f"ravenna: {error}; it will try again", err=True)
        wait(began, failures)


def _has_news(result: Result) -> bool:
    assert isinstance(result.value, dict)
    return any(result.value.get(key) for key in ("changed", "changes", "problems", "notes", "landings"))


def print_round(job: "Job", result: Result, as_json: bool) -> None:
    """Clear the line of progress, and print a round's result."""
    job.report("")
    print_result(result, as_json)


def _describe(
    outcome: "Outcome", mapping: "RefMapping", direction: str, verdict: str, backlog: _Backlog | None = None
) -> Result:
    """Put a Git round's outcome into words and JSON. `verdict` is what is said of a ref that was left out."""
    lines = [_change_line(change, mapping) for change in outcome.changes[:_CHANGES_SHOWN_MAX]]
    if len(outcome.changes) > _CHANGES_SHOWN_MAX:
        lines.append(f"and {len(outcome.changes) - _CHANGES_SHOWN_MAX} more")
    # One that has failed is among the problems.
    landings = {ref: report for ref, report in outcome.landings.items() if ref not in outcome.problems}
    lines += [f"{to_text(ref)}  {report.detail}" for ref, report in landings.items()]
    lines += [f"{to_text(ref)}  {verdict}: {reason}" for ref, reason in outcome.problems.items()]
    lines += [f"note: {note}" for note in outcome.notes]

    behind = (
        f"; {backlog.waiting} waiting, lag {backlog.lag_seconds} s" if backlog and backlog.waiting else ""
    )
    queued_count = sum(report.state == "queued" for report in outcome.landings.values())
    if queued_count:
        behind += f"; {queued_count} queued, and not landed yet"
    if outcome.changes or outcome.landings:
        landed = {ref for ref, report in landings.items() if report.state == "landed"}
        count = len(landed.union(change.ref for change in outcome.changes))
        objects = f" and {outcome.lfs_objects} LFS object(s)" if outcome.lfs_objects else ""
        lines.append(f"Synced {count} ref(s){objects} {direction}{behind}.")
    else:
        lines.append(f"Nothing new {direction}{behind}.")

    fields: dict[str, object] = {
        "changes": [_change_json(change, mapping) for change in outcome.changes],
        "problems": [{"ref": to_text(ref), "reason": reason} for ref, reason in outcome.problems.items()],
        "notes": outcome.notes,
        "lfs_objects": outcome.lfs_objects,
    }
    if outcome.landings:
        fields["landings"] = [
            {"ref": to_text(ref), **report._asdict(), "commit": report.commit.hex()}
            for ref, report in outcome.landings.items()
        ]
    if backlog:
        fields |= backlog._asdict()

    failure = None
    if outcome.problems:
        ref, reason = next(iter(outcome.problems.items()))
        failure = printable(f"{len(outcome.problems)} ref(s) {verdict}, such as {to_text(ref)}: {reason}")
    return Result(fields, "\n".join(map(printable, lines)), failure)


def _change_line(change: "Change", mapping: "RefMapping") -> str:
    old = change.old.hex()[:12] or "none"
    new = change.new.hex()[:12] or "none"
    lag = "" if change.lag_seconds is None else f"  lag {change.lag_seconds} s"
    upstream_name = mapping.upstream_name(change.ref)
    renamed = "" if upstream_name == change.ref else f" (upstream {to_text(upstream_name)})"
    return f"{to_text(change.ref)}{renamed}  {old} -> {new}{lag}"


def _change_json(change: "Change", mapping: "RefMapping") -> dict[str, object]:
    fields: dict[str, object] = {"ref": to_text(change.ref), "old": change.old.hex(), "new": change.new.hex()}
    if mapping.upstream_name(change.ref) != change.ref:
        fields["upstream_ref"] = to_text(mapping.upstream_name(change.ref))
    if change.lag_seconds is not None:
        fields["lag_seconds"] = change.lag_seconds
    return fields
