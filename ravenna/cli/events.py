"""`ravenna watch` and `ravenna history`."""

import json
from collections.abc import Sequence
from itertools import islice

import click

from ravenna.cli import matches
from ravenna.cli.common import api_text, connected, count_option, name_argument, printable
from ravenna.client import Client, Event
from ravenna.proto.spelling import fields_of

_PAGE_SIZE_MAX = 1000
_SHORT_OID_DIGITS = 12

_statuses_option = click.option(
    "--statuses", is_flag=True, help="Also each status that is set on any commit."
)


@click.command()
@name_argument
@click.option(
    "--from", "version", type=click.IntRange(0, 2**63), metavar="VERSION", help="Start just after this."
)
@click.option(
    "--ref", "patterns", type=api_text, multiple=True, metavar="PATTERN", help="Only these. Repeatable."
)
@_statuses_option
@count_option
@connected
def watch(
    client: Client,
    name: str,
    version: int | None,
    patterns: Sequence[str],
    statuses: bool,
    count: int | None,
    as_json: bool,
) -> None:
    """Print a line for each change of a ref, from now on. It resumes by itself if the server restarts."""
    patterns = _resolve_head(client, name, patterns)
    with client.watch(name, patterns, from_version=version, statuses=statuses) as events:
        matches.note_filter(client, name, patterns)
        for event in islice(events, count):
            _print_event(event, as_json)


@click.command()
@name_argument
@click.argument("patterns", metavar="[REF]...", type=api_text, nargs=-1)
@_statuses_option
@count_option
@connected
def history(
    client: Client, name: str, patterns: Sequence[str], statuses: bool, count: int | None, as_json: bool
) -> None:
    """Print who moved refs and when, newest first. A REF is a full name, a branch, a tag, or a prefix and
    *."""
    page_size = min(count or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX)
    events = client.history(
        name, _resolve_head(client, name, patterns), page_size=page_size, statuses=statuses
    )
    is_empty = True
    for event in islice(events, count):
        _print_event(event, as_json)
        is_empty = False
    if patterns and is_empty:
        matches.note(f"no ref that matches {' or '.join(patterns)} has changed within retention")


def _resolve_head(client: Client, name: str, patterns: Sequence[str]) -> list[str]:
    """Put the default branch in the place of HEAD, which has no events of its own."""
    return [
        f"refs/heads/{client.get_repository(name).default_branch}" if pattern == "HEAD" else pattern
        for pattern in patterns
    ]


def _print_event(event: Event, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(fields_of(event)))
        return
    words = [str(event.version), event.time, event.actor]
    if event.HasField("status"):
        status = event.status
        words += ["status", status.commit[:_SHORT_OID_DIGITS], f"{status.check}: {status.state}", status.link]
        click.echo(printable("  ".join(words).rstrip()))
        return
    old = event.old[:_SHORT_OID_DIGITS] or "none"
    new = event.new[:_SHORT_OID_DIGITS] or "none"
    words += [event.ref, f"{old} -> {new}", *event.push_options]
    if len(event.landed) > 1:  # One alone has the event's own actor.
        words.append(f"for {', '.join(dict.fromkeys(change.actor for change in event.landed))}")
    click.echo(printable("  ".join(words)))
