"""`ravenna compact`, `ravenna gc`, `ravenna fsck` and `ravenna backup`. Progress goes to stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import click

from ravenna.cli.common import Result, client_command, duration, name_argument, progress_lines
from ravenna.client import Client, MaintenanceResult, Progress
from ravenna.proto.spelling import fields_of
from ravenna.units import size_text


@click.command()
@name_argument
@client_command
def compact(client: Client, name: str) -> Result:
    """Merge a repository's packs now, and wait for it."""
    with _progress() as show:
        return _before_and_after(name, client.compact(name, on_progress=show))


@click.command()
@name_argument
@click.option(
    "--retain",
    type=duration,
    metavar="DURATION",
    help="Keep tips replaced within this time, such as 0s or 2h.  [default: the repository's retention]",
)
@click.option("--now", is_flag=True, help="Delete the garbage at once, with no grace time.")
@client_command
def gc(client: Client, name: str, retain: int | None, now: bool) -> Result:
    """Collect a repository's garbage now, and wait for it."""
    with _progress() as show:
        return _before_and_after(
            name, client.collect_garbage(name, retain_seconds=retain, now=now, on_progress=show)
        )


@click.command()
@name_argument
@client_command
def fsck(client: Client, name: str) -> Result:
    """Check all that is stored of a repository, and name what is wrong."""
    with _progress() as show:
        result = client.check(name, on_progress=show)
    return _result(
        name,
        result,
        f"{name} is sound at version {result.version}: {result.objects} objects in {result.packs} packs",
    )


@click.command()
@click.argument("destination")
@click.option("--recheck", is_flag=True, help="Also read back what earlier runs copied, and repair it.")
@client_command
def backup(client: Client, destination: str, recheck: bool) -> Result:
    """Back up a running server or cluster, copying only what is new. It needs the admin token.

    DESTINATION is a folder on the server's machine, s3://BUCKET/PREFIX or az://CONTAINER/PREFIX. A folder
    starts with `ravenna serve --data`, and a bucket after `ravenna restore`.
    """
    is_path = destination.strip() and "://" not in destination
    if is_path and _is_on_this_machine(client.url):
        destination = str(Path(destination).expanduser().absolute())
    with _progress() as show:
        result = client.backup(destination, recheck=recheck, on_progress=show)
    done = result.backup
    problems = list(result.problems)
    lines = [
        f"Backed up {done.repositories} repositories, of {size_text(done.bytes)}, to {done.destination}, "
        f"from the node {done.node}.",
        f"Copied and verified {done.copied_blobs} blobs, of {size_text(done.copied_bytes)}, "
        f"and deleted {done.deleted_blobs}.",
        *(problems or [f"It holds every write from before {done.start_time}."]),
    ]
    failure = f"the backup is not whole: {problems[0]}" if problems else None
    return Result({**fields_of(done), "problems": problems}, "\n".join(lines), failure)


def _is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _before_and_after(name: str, result: MaintenanceResult) -> Result:
    packs = f"{result.packs_before} -> {result.packs} packs"
    sizes = f"{size_text(result.bytes_before)} -> {size_text(result.bytes)}"
    return _result(name, result, f"{name}: {packs}, {sizes}")


def _result(name: str, result: MaintenanceResult, summary: str) -> Result:
    """Show the summary if the job found no problem. Otherwise show the problems, and fail."""
    problems = list(result.problems)
    failure = f"{name} has {len(problems)} problem(s), the first: {problems[0]}" if problems else None
    return Result(fields_of(result), "\n".join(problems) or summary, failure)


@contextmanager
def _progress() -> Iterator[Callable[[Progress], None]]:
    with progress_lines() as show:
        yield lambda progress: show(progress.stage, progress.done, progress.total)
