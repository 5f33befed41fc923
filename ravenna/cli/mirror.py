"""The commands and flags of `ravenna mirror`. `mirror_schedule` runs their rounds.

`ravenna.mirror` is imported only inside functions, so that other commands do not wait for it to load.
"""

import functools
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from platformdirs import user_cache_path

from ravenna.cli import mirror_schedule, mirror_status
from ravenna.cli.common import (
    Result,
    api_text,
    data_option,
    duration,
    find_credentials,
    json_option,
    name_argument,
    print_result,
    progress_lines,
    size,
)

if TYPE_CHECKING:
    from ravenna.mirror.job import Job

_RSYNC_FLAGS = ("keep", "exclude", "exclude_from", "password_file", "no_delta")
# The pause between the rounds of `push --follow`. It doubles with each failure in a row, up to a maximum.
_ROUND_PAUSE_SECONDS = 0.2
_OUTAGE_PAUSE_SECONDS_MAX = 10.0

ref_option = click.option(
    "--ref",
    "refs",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Only these. Repeatable.  [default: all branches and tags]",
)
mapped_ref_option = click.option(
    "--ref",
    "refs",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Only these. SOURCE:DESTINATION renames them. Repeatable.  [default: all branches and tags]",
)
missing_lfs_option = click.option(
    "--allow-missing-lfs", is_flag=True, help="Go on without the LFS objects that the source does not have."
)


@click.group()
def mirror() -> None:
    """Keep a repository in step with an upstream. This process talks to it, and the server never does."""


def _seconds(text: str) -> int:
    """Parse the duration of --timeout, --every or --wait."""
    seconds = duration(text)
    if not 1 <= seconds <= 365 * 86400:
        raise click.BadParameter(f"'{text}' is not between 1s and 365d")
    return seconds


def _job_command(work: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments that all mirror commands share, and pass them to the command as one `Job`."""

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
    @data_option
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
        if known_as:
            address = replace(address, key=Address.parse(known_as).key)
        # Exit by an exception, so that a running git or rsync is killed on the way out.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        credentials = find_credentials(data)
        with (
            closing(Destination(credentials.url, credentials.token, name)) as destination,
            progress_lines() as report,
        ):
            job = Job(
                destination=destination,
                upstream=address,
                cache=cache.expanduser().absolute(),
                timeout_seconds=timeout,
                report=report,
            )
            work(job, **arguments)

    return command


@mirror.command()
@click.option("--every", type=_seconds, metavar="DURATION", help="Repeat it, such as every 1m.")
@click.option(
    "--step-size",
    type=size,
    metavar="SIZE",
    help="How much is stored at a time.  [default: 1GiB; rsync 256MiB]",
)
@mapped_ref_option
@click.option(
    "--overwrite",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Take these refs as the upstream has them, even if they were made or moved here. Repeatable.",
)
@missing_lfs_option
@click.option("--wait", type=_seconds, metavar="DURATION", help="Wait so long for what it queues to land.")
@click.option("--retry", is_flag=True, help="Queue again the commits that a merge queue has refused.")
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

    From Git come branches, tags, HEAD and LFS objects, and only refs that a sync brought are changed. On a
    branch that is land-only or requires checks, the commits land with their ids. From rsync, each sync that
    finds a change is one commit on main.

    It creates NAME if need be. If it is interrupted, run it again.
    """
    if every and (flags["retry"] or flags["wait"]):
        raise click.UsageError("--retry and --wait are for one sync; run that without --every")
    rsync_flags = {name: value for name, value in flags.items() if name in _RSYNC_FLAGS}
    git_flags = {name: value for name, value in flags.items() if name not in _RSYNC_FLAGS}
    if job.upstream.scheme == "rsync":
        _refuse_flags(git_flags, only_for="a Git upstream")
        run_round = mirror_schedule.rsync_round(job, step_size, **rsync_flags)
    else:
        _refuse_flags(rsync_flags, only_for="an rsync:// upstream")
        run_round = mirror_schedule.pull_round(job, step_size, **git_flags)
    run_round = mirror_schedule.noted(job, "sync", flags["refs"], run_round)
    if not every:
        mirror_schedule.print_round(job, run_round(), as_json)
        return

    def wait(began: float, _failures: int) -> None:
        time.sleep(max(began + every - time.monotonic(), 0))

    mirror_schedule.repeat(job, run_round, wait, as_json)


def _refuse_flags(flags: dict[str, Any], only_for: str) -> None:
    """Raise a usage error if any of these flags, which are for the other type of upstream, was given."""
    for name, value in flags.items():
        if value:
            flag = "ref" if name == "refs" else name.replace("_", "-")
            raise click.UsageError(f"--{flag} is only for {only_for}")


@mirror.command()
@mapped_ref_option
@click.option("--follow", is_flag=True, help="Go on, and forward each change as it happens.")
@click.option("--delete", is_flag=True, help="Forward deletions too.")
@click.option(
    "--overwrite",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="Send these refs as they are here, and drop what others have put on them upstream. Repeatable.",
)
@missing_lfs_option
@_job_command
def push(
    job: "Job",
    refs: Sequence[str],
    follow: bool,
    delete: bool,
    overwrite: Sequence[str],
    allow_missing_lfs: bool,
    as_json: bool,
) -> None:
    """Send the refs that were made or moved here, with their LFS objects, to the Git repository at URL.

    It leaves alone what someone else has put there, and says how to merge that.
    """
    from ravenna.mirror.forge.push import RETRY_SECONDS, Forwarder, PushOptions, watch_refs

    if job.upstream.scheme == "rsync":
        raise click.UsageError("refs can be sent only to a Git repository")
    if overwrite and follow:
        raise click.UsageError("--overwrite is for one push; run that without --follow")
    mapping = mirror_schedule.mapping_of(refs, is_source_here=True)
    overwritten = mirror_schedule.patterns_of(overwrite) if overwrite else ()
    options = PushOptions(mapping, overwritten, deleting=delete, allow_missing_lfs=allow_missing_lfs)
    run_round = mirror_schedule.push_round(job, Forwarder(job, options), mapping)
    run_round = mirror_schedule.noted(job, "push", refs, run_round)
    if not follow:
        mirror_schedule.print_round(job, run_round(), as_json)
        return

    changed = watch_refs(job.destination, mapping.patterns_here)

    def wait(_began: float, failures: int) -> None:
        backoff_seconds = _ROUND_PAUSE_SECONDS * 2 ** min(failures, 16)
        time.sleep(min(backoff_seconds, _OUTAGE_PAUSE_SECONDS_MAX))
        if not failures:
            changed.wait(RETRY_SECONDS)
        changed.clear()  # Before the round reads the refs, so that a later change starts another.

    mirror_schedule.repeat(job, run_round, wait, as_json)


@mirror.command()
@ref_option
@_job_command
def status(job: "Job", refs: Sequence[str], as_json: bool) -> None:
    """Show what each sync and push last did, and how each ref of NAME stands with the upstream at URL.

    It changes nothing on either side.
    """
    mirror_schedule.print_round(job, mirror_status.describe(job, mirror_schedule.patterns_of(refs)), as_json)


@mirror.command()
@ref_option
@_job_command
def forget(job: "Job", refs: Sequence[str], as_json: bool) -> None:
    """Drop the records of what has passed between NAME and the Git repository at URL.

    The refs then count as made here, and as never sent.
    """
    from ravenna.mirror.forge import records

    count = records.forget(job, mirror_schedule.patterns_of(refs))
    print_result(Result({"forgotten": count}, f"Forgot {count} ref(s) of {job.upstream.shown}."), as_json)
