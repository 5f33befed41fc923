"""The rounds of `ravenna mirror`: set one up from flags, repeat it, and say what it did."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, BinaryIO

import click

from ravenna.cli.common import (
    Result,
    print_result,
    printable,
    read_text,
)
from ravenna.errors import InvalidArgument, PermissionDenied, RavennaError, Throttled, Unauthenticated
from ravenna.git import refpatterns
from ravenna.limits import GIB, MIB, size_text
from ravenna.proto.spelling import to_text

if TYPE_CHECKING:
    from ravenna.mirror.forge.plan import Outcome
    from ravenna.mirror.job import Job

_PATTERNS_MAX = 60  # after short names have become a branch and a tag
_FILE_BYTES_MAX = 16 * MIB
_CHANGES_SHOWN_MAX = 20
_PASSING = ("unavailable", "unknown", "aborted", "deadline_exceeded")


def git_round(
    job: "Job", step_size: int | None, refs: Sequence[str], overwrite: Sequence[str], allow_missing_lfs: bool
) -> Callable[[], Result]:
    from ravenna.mirror.forge import pull

    overwritten = patterns_of(overwrite) if overwrite else ()
    options = pull.Options(patterns_of(refs), overwritten, step_size or GIB, allow_missing_lfs)
    return lambda: result_of(pull.sync(job, options), f"from {job.upstream.shown}", "not brought in")


def rsync_round(
    job: "Job",
    step_size: int | None,
    keep: int | None,
    exclude: Sequence[str],
    exclude_from: Sequence[BinaryIO],
    password_file: BinaryIO | None,
    no_delta: bool,
) -> Callable[[], Result]:
    from ravenna.mirror.rsync import sync as rsync

    # They pass as the lines of a file, where a # or a ; would start a comment.
    excludes = [
        *(f"- {each}" if each.startswith(("#", ";")) else each for each in exclude),
        *(line for file in exclude_from for line in _lines(file)),
    ]
    if password_file and len(passwords := _lines(password_file)) != 1:
        raise InvalidArgument(f"{password_file.name} must hold one line, with the password alone")
    password = passwords[0] if password_file else None
    options = rsync.Options(excludes, password, keep or 2, not no_delta, step_size or 256 * MIB)

    def once() -> Result:
        done = rsync.sync(job, options)
        lines = [f"note: {note}" for note in done.notes]
        if done.changed:
            fetched = f"fetched {done.fetched}, in {size_text(done.received_bytes)}"
            lines.append(f"{job.destination.name} is now {done.commit}, with {done.files} files; {fetched}.")
        else:
            lines.append(f"Nothing new from {job.upstream.shown}.")
        return Result(asdict(done), "\n".join(lines))

    return once


def _lines(file: BinaryIO) -> list[str]:
    if len(data := file.read(_FILE_BYTES_MAX + 1)) > _FILE_BYTES_MAX:
        raise InvalidArgument(f"{file.name} is over the limit of {size_text(_FILE_BYTES_MAX)}")
    if "\0" in (text := read_text(data, file.name)):
        raise InvalidArgument(f"{file.name} holds a NUL; save it as UTF-8")
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def patterns_of(texts: Sequence[str]) -> tuple[bytes, ...]:
    patterns = refpatterns.parse_filter(texts or ["refs/heads/*", "refs/tags/*"], _PATTERNS_MAX)
    if len(patterns) > _PATTERNS_MAX:
        raise InvalidArgument(f"a sync takes {_PATTERNS_MAX} patterns, and a short name counts as two")
    return patterns


def repeat(job: "Job", once: Callable[[], Result], wait: Callable[[float, int], None], as_json: bool) -> None:
    """Until it is stopped. Only a token that is refused ends it, or a fault that is there from the start and
    that waiting would not mend. A round with no news prints nothing."""
    failures, last = 0, None
    while True:
        began = time.monotonic()
        try:
            result = once()
            if failures or not last or (result != last and not _is_quiet(result)):
                show(job, result._replace(failure=None), as_json)
            failures, last = 0, result
        except RavennaError as error:
            passing = error.code in _PASSING or isinstance(error, Throttled)
            if isinstance(error, Unauthenticated | PermissionDenied) or not (last or passing):
                raise
            failures += 1
            job.report("")
            click.echo(f"ravenna: {error}; it will try again", err=True)
        wait(began, failures)


def _is_quiet(result: Result) -> bool:
    assert isinstance(result.value, dict)
    return not any(result.value.get(key) for key in ("changed", "changes", "problems", "notes"))


def show(job: "Job", result: Result, as_json: bool) -> None:
    job.report("")
    print_result(result, as_json)


def result_of(outcome: "Outcome", where: str, left: str, **figures: int) -> Result:
    changes = [
        {
            "ref": to_text(ref),
            "old": old.hex(),
            "new": new.hex(),
            **({} if lag is None else {"lag_seconds": lag}),
        }
        for ref, old, new, lag in outcome.changes
    ]
    problems = [{"ref": to_text(ref), "reason": reason} for ref, reason in outcome.problems.items()]
    lines = [
        f"{to_text(ref)}  {old.hex()[:12] or 'none'} -> {new.hex()[:12] or 'none'}"
        + ("" if lag is None else f"  lag {lag} s")
        for ref, old, new, lag in outcome.changes[:_CHANGES_SHOWN_MAX]
    ]
    lines += [f"and {more} more"] if (more := len(changes) - len(lines)) else []
    lines += [f"{problem['ref']}  {left}: {problem['reason']}" for problem in problems]
    lines += [f"note: {note}" for note in outcome.notes]
    objects = f" and {outcome.lfs_objects} LFS object(s)" if outcome.lfs_objects else ""
    behind = "; {waiting} waiting, lag {lag_seconds} s".format(**figures) if figures.get("waiting") else ""
    lines.append(
        f"Synced {len(changes)} ref(s){objects} {where}{behind}."
        if changes
        else f"Nothing new {where}{behind}."
    )
    fields = {
        "changes": changes,
        "problems": problems,
        "notes": outcome.notes,
        "lfs_objects": outcome.lfs_objects,
    }
    failure = (
        f"{len(problems)} ref(s) {left}, such as {problems[0]['ref']}: {problems[0]['reason']}"
        if problems
        else None
    )
    return Result(fields | figures, "\n".join(map(printable, lines)), failure and printable(failure))
