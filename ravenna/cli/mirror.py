"""`ravenna mirror`."""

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

from ravenna.cli import mirror_schedule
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
from ravenna.errors import RavennaError

if TYPE_CHECKING:
    from ravenna.mirror.job import Job

_RSYNC_FLAGS = ("keep", "exclude", "exclude_from", "password_file", "no_delta")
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
        address = replace(address, key=Address.parse(known_as).key) if known_as else address
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Children end too.
        credentials = find_credentials(data)
        with (
            closing(Destination(credentials.url, credentials.token, name)) as destination,
            progress_lines() as report,
        ):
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
    once = (mirror_schedule.rsync_round if is_rsync else mirror_schedule.git_round)(job, step_size, **own)
    if not every:
        mirror_schedule.show(job, once(), as_json)
        return
    mirror_schedule.repeat(
        job, once, lambda began, _: time.sleep(max(began + every - time.monotonic(), 0)), as_json
    )


@mirror.command()
@ref_option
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
    from ravenna.mirror.forge import push as outward

    if job.upstream.scheme == "rsync":
        raise click.UsageError("refs can be sent only to a Git repository")
    if overwrite and follow:
        raise click.UsageError("--overwrite is for one push; run that without --follow")
    patterns = mirror_schedule.patterns_of(refs)
    overwritten = mirror_schedule.patterns_of(overwrite) if overwrite else ()
    forwarder = outward.Forwarder(job, outward.Options(patterns, overwritten, delete, allow_missing_lfs))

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
        return mirror_schedule.result_of(
            outcome, f"to {job.upstream.shown}", "rejected", waiting=waiting, lag_seconds=seconds
        )

    def wait(_: float, failures: int) -> None:
        time.sleep(min(_ROUND_PAUSE_SECONDS * 2 ** min(failures, 16), _OUTAGE_PAUSE_SECONDS_MAX))
        changed.wait(0 if failures else outward.RETRY_SECONDS)
        changed.clear()

    if not follow:
        mirror_schedule.show(job, once(), as_json)
        return
    changed = outward.changes(job.destination, patterns)
    mirror_schedule.repeat(job, once, wait, as_json)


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
