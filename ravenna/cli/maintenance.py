"""`ravenna compact`, `ravenna gc` and `ravenna fsck`. Progress goes to stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
