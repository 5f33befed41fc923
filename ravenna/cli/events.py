"""`ravenna watch` and `ravenna history`."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

import click

from ravenna.cli.common import api_text, connected, count_option, name_argument, printable
from ravenna.client import Client, Event
from ravenna.proto.spelling import fields_of


@click.command()
@name_argument
@click.option(
    "--from", "version", type=click.IntRange(0, 2**63), metavar="VERSION", help="Start just after this."
)
@click.option(
    "--ref", "patterns", type=api_text, multiple=True, metavar="PATTERN", help="Only these. Repeatable."
)
@count_option
@connected
def watch(
    client: Client, name: str, version: int | None, patterns: Sequence[str], count: int | None, as_json: bool
) -> None:
    """Print a line for each change of a ref, from now on. It resumes by itself if the server restarts."""
    with client.watch(name, _in_full(client, name, patterns), from_version=version) as events:
        for event in islice(events, count):
            _print(event, as_json)


@click.command()
@name_argument
@click.argument("patterns", metavar="[REF]...", type=api_text, nargs=-1)
@count_option
@connected
def history(client: Client, name: str, patterns: Sequence[str], count: int | None, as_json: bool) -> None:
    """Print who moved refs and when, newest first. A REF is a full name, a branch, a tag, or a prefix and
    *."""
    for event in islice(
        client.history(name, _in_full(client, name, patterns), page_size=min(count or 1000, 1000)), count
    ):
        _print(event, as_json)


def _in_full(client: Client, name: str, patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        if pattern == "HEAD":
            yield f"refs/heads/{client.get_repository(name).default_branch}"
        elif pattern.startswith(("refs/", "*")):
            yield pattern
        else:
            yield from (f"refs/heads/{pattern}", f"refs/tags/{pattern}")


def _print(event: Event, as_json: bool) -> None:
    move = f"{event.old[:12] or 'none'} -> {event.new[:12] or 'none'}"
    words = [str(event.version), event.time, event.actor, event.ref, move, *event.push_options]
    click.echo(json.dumps(fields_of(event)) if as_json else printable("  ".join(words)))
