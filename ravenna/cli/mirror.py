"""`ravenna mirror`."""

import functools
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
from platformdirs import user_cache_path

from ravenna.cli.common import (
    Result,
    api_text,
    duration,
    json_option,
    name_argument,
    print_result,
    printable,
    progress_lines,
    read_text,
    size,
)
from ravenna.client.transport import discover
from ravenna.errors import InvalidArgument, PermissionDenied, RavennaError, Throttled, Unauthenticated
from ravenna.git import refnames
from ravenna.limits import GIB, MIB, size_text
from ravenna.proto.spelling import to_text

if TYPE_CHECKING:
    from ravenna.mirror.forge.plan import Outcome
    from ravenna.mirror.job import Job

_PATTERNS_MAX = 60
_FILE_BYTES_MAX = 16 * MIB
_RSYNC_FLAGS = ("keep", "exclude", "exclude_from", "password_file", "no_delta")
_CHANGES_SHOWN_MAX = 20
_PASSING = ("unavailable", "unknown", "aborted", "deadline_exceeded")
_ROUND_PAUSE_SECONDS, _OUTAGE_PAUSE_SECONDS_MAX = 0.2, 10.0

ref_option = click.option(
    "--ref",
    "refs",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Only these. Repeatable.  [default: all branches and tags]",
)
missing_lfs_option = click.option(
    "--allow-missing-lfs", is_flag=True, help="Go on without the LFS objects that the source does not have."
)


@click.group()
def mirror() -> None:
    """Keep a repository in step with an upstream. This process talks to it, and the server never does."""


def _seconds(text: str) -> int:
    if not 1 <= (seconds := duration(text)) <= 365 * 86400:
        raise click.BadParameter(f"'{text}' is not between 1s and 365d")
    return seconds


def _job_command(work: Callable[..., None]) -> Callable[..., None]:
    """Give a command its job as its first argument."""

    @name_argument
    @click.argument("url")
    @click.option(
        "--cache",
        type=click.Path(path_type=Path),
        default=user_cache_path("ravenna") / "mirrors",
        show_default=True,
        metavar="DIR",
        help="For working files. It can be deleted between syncs.",
    )
    @click.option("--known-as", metavar="URL", help="Git: the upstream's URL in earlier or opposite syncs.")
    @click.option(
        "--timeout",
        type=_seconds,
        default="10m",
        show_default=True,
        metavar="DURATION",
        help="How long the upstream may be silent.",
    )
    @click.option(
        "--data", type=click.Path(path_type=Path), help="The data folder of a server on this machine."
    )
    @json_option
    @functools.wraps(work)
    def command(
        name: str,
        url: str,
        cache: Path,
        timeout: int,
        known_as: str | None,
        data: Path | None,
        **arguments: Any,
    ) -> None:
        from ravenna.mirror.address import Address
        from ravenna.mirror.destination import Destination
        from ravenna.mirror.job import Job

        address = Address.parse(url)
        address = replace(address, key=Address.parse(known_as).key) if known_as else address
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Children end too.
        with closing(Destination(*discover(data), name)) as destination, progress_lines() as report:
            work(
                Job(destination, address, cache.expanduser().absolute(), timeout, report),
                **arguments,
            )

    return command


@mirror.command()
@click.option("--every", type=_seconds, metavar="DURATION", help="Repeat it, such as every 1m.")
@click.option(
    "--step-size",
    type=size,
    metavar="SIZE",
    help="How much is stored at a time.  [default: 1GiB; rsync 256MiB]",
)
@ref_option
@click.option(
    "--overwrite",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Take these refs as the upstream has them, even if they were made or moved here. Repeatable.",
)
@missing_lfs_option
@click.option(
    "--keep", type=click.IntRange(1, 10_000), metavar="N", help="rsync: versions to keep.  [default: 2]"
)
@click.option("--exclude", multiple=True, metavar="PATTERN", help="rsync: leave these out. Repeatable.")
@click.option("--exclude-from", type=click.File("rb"), multiple=True, help="rsync: a file with one a line.")
@click.option("--password-file", type=click.File("rb"), help="rsync: a file with the password.")
@click.option("--no-delta", is_flag=True, help="rsync: fetch all of a large file that has changed.")
@_job_command
def sync(job: "Job", every: int | None, step_size: int | None, as_json: bool, **flags: Any) -> None:
    """Bring in the Git repository at URL, which may be a path; or the files at rsync://HOST/MODULE/PATH.

    From Git come branches, tags, HEAD and LFS objects, and only refs that a sync brought are changed. From
    rsync, each sync that finds a change is one commit on main.

    It creates NAME if need be. If it is interrupted, run it again.
    """
    is_rsync = job.upstream.scheme == "rsync"
    own = {name: flags.pop(name) for name in list(flags) if (name in _RSYNC_FLAGS) == is_rsync}
    for name in filter(flags.get, flags):
        kind = "a Git upstream" if is_rsync else "an rsync:// upstream"
        raise click.UsageError(f"--{'ref' if name == 'refs' else name.replace('_', '-')} is only for {kind}")
    once = (_rsync_round if is_rsync else _git_round)(job, step_size, **own)
    if not every:
        _show(job, once(), as_json)
        return
    _repeat(job, once, lambda began, _: time.sleep(max(began + every - time.monotonic(), 0)), as_json)


@mirror.command()
@ref_option
@click.option("--follow", is_flag=True, help="Go on, and forward each change as it happens.")
@click.option("--delete", is_flag=True, help="Forward deletions too.")
@missing_lfs_option
@_job_command
def push(
    job: "Job", refs: Sequence[str], follow: bool, delete: bool, allow_missing_lfs: bool, as_json: bool
) -> None:
    """Send the refs that were made or moved here, with their LFS objects, to the Git repository at URL.

    It never overwrites what someone else has put there.
    """
    from ravenna.mirror.forge import outward

    if job.upstream.scheme == "rsync":
        raise click.UsageError("refs can be sent only to a Git repository")

    forwarder = outward.Forwarder(
        job, outward.Options(patterns := _patterns(refs), delete, allow_missing_lfs)
    )

    def lag() -> tuple[int, int]:
        since = forwarder.waiting.values()
        return len(since), max(int(time.time() - min(since)), 0) if since else 0

    def once() -> Result:
        try:
            outcome = forwarder.round()
        except RavennaError as error:
            error.args = (
                ("{} ({} ref(s) waiting, lag {} s)".format(error, *lag()),) if lag()[0] else error.args
            )
            raise
        waiting, seconds = lag()
        return _result(outcome, f"to {job.upstream.shown}", "rejected", waiting=waiting, lag_seconds=seconds)

    def wait(_: float, failures: int) -> None:
        time.sleep(min(_ROUND_PAUSE_SECONDS * 2 ** min(failures, 16), _OUTAGE_PAUSE_SECONDS_MAX))
        changed.wait(0 if failures else outward.RETRY_SECONDS)
        changed.clear()

    if not follow:
        _show(job, once(), as_json)
        return
    changed = outward.changes(job.destination, patterns)
    _repeat(job, once, wait, as_json)


@mirror.command()
@ref_option
@_job_command
def forget(job: "Job", refs: Sequence[str], as_json: bool) -> None:
    """Drop the records of what has passed between NAME and the Git repository at URL.

    The refs then count as made here, and as never sent.
    """
    from ravenna.mirror.forge import records

    count = records.forget(job, _patterns(refs))
    print_result(Result({"forgotten": count}, f"Forgot {count} ref(s) of {job.upstream.shown}."), as_json)


def _git_round(
    job: "Job", step_size: int | None, refs: Sequence[str], overwrite: Sequence[str], allow_missing_lfs: bool
) -> Callable[[], Result]:
    from ravenna.mirror.forge import inward

    overwritten = _patterns(overwrite) if overwrite else ()
    options = inward.Options(_patterns(refs), overwritten, step_size or GIB, allow_missing_lfs)
    return lambda: _result(inward.sync(job, options), f"from {job.upstream.shown}", "not brought in")


def _rsync_round(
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


def _patterns(texts: Sequence[str]) -> tuple[bytes, ...]:
    return refnames.parse_patterns(texts or ["refs/heads/*", "refs/tags/*"], _PATTERNS_MAX)


def _repeat(
    job: "Job", once: Callable[[], Result], wait: Callable[[float, int], None], as_json: bool
) -> None:
    """Until it is stopped. Only a token that is refused ends it, or a fault that is there from the start and
    that waiting would not mend. A round with no news prints nothing."""
    failures, last = 0, None
    while True:
        began = time.monotonic()
        try:
            result = once()
            if failures or not last or (result != last and not _is_quiet(result)):
                _show(job, result._replace(failure=None), as_json)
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


def _show(job: "Job", result: Result, as_json: bool) -> None:
    job.report("")
    print_result(result, as_json)


def _result(outcome: "Outcome", where: str, left: str, **figures: int) -> Result:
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
