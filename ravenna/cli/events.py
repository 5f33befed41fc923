"""`ravenna watch` and `ravenna history`."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Literal

import click

from ravenna.cli import matches
from ravenna.cli.common import api_text, connected, count_option, name_argument, printable, whole_number
from ravenna.client import Client, Event, NotFound
from ravenna.proto.events_pb2 import Action
from ravenna.proto.spelling import fields_of

_PAGE_SIZE_MAX = 1000
_SHORT_OID_DIGITS = 12
_ACTIONS_BY_FLAG: dict[bool | None, Literal["", "include", "exclude"]] = {
    None: "",
    True: "include",
    False: "exclude",
}

_statuses_option = click.option(
    "--statuses", is_flag=True, help="Also each status that is set on any commit."
)


@click.command()
@name_argument
@click.option(
    "--from", "version", type=whole_number(0, 2**63), metavar="VERSION", help="Start just after this."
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
@click.option("--token", metavar="TOKEN_OR_ID", help="Only what this token did.")
@click.option("--actor", metavar="NAME", help="Only what the tokens of this name did.")
@click.option("--since", metavar="TIME", help="Only what happened then or later.")
@click.option("--until", metavar="TIME", help="Only what happened then or earlier.")
@click.option("--commit", metavar="REV", help="Only the move that brought this commit to the branch.")
@click.option(
    "--settings/--no-settings",
    default=None,
    help="Also changes of rules, settings and queues. It is the default with a filter and no REF.",
)
@click.option("--only-settings", is_flag=True, help="Only those changes.")
@_statuses_option
@count_option
@connected
def history(
    client: Client,
    name: str,
    patterns: Sequence[str],
    commit: str | None,
    settings: bool | None,
    only_settings: bool,
    statuses: bool,
    count: int | None,
    as_json: bool,
    **options: str | None,
) -> None:
    """Print who did what and when, newest first. A REF is a full name, a branch, a tag, or a prefix and *.

    A TIME is an age such as 2h, a day in UTC such as 2030-01-31, or a moment such as
    2030-01-31T12:00:00+01:00. With --commit, a REF names the branch, if that is not the default one.
    """
    for option, value in {"commit": commit, **options}.items():
        if value == "":  # A script's unset variable must not select everything.
            raise click.UsageError(f"--{option} is empty")
    filters = {option: value for option, value in options.items() if value}
    if commit:
        if filters or settings or only_settings or statuses or len(patterns) > 1:
            raise click.UsageError("--commit takes one branch at most, and no other filter")
        _print_event(_trace(client, name, commit, patterns[0] if patterns else ""), as_json, with_token=True)
        return
    if only_settings and (patterns or statuses or settings is False):
        raise click.UsageError("--only-settings does not go with a REF, --statuses or --no-settings")

    events = client.history(
        name,
        _resolve_head(client, name, patterns),
        page_size=min(count or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX),
        statuses=statuses,
        actions="only" if only_settings else _ACTIONS_BY_FLAG[settings],
        **filters,
    )
    is_empty = True
    for event in islice(events, count):
        _print_event(event, as_json)
        is_empty = False
    if is_empty and (filters or only_settings):
        matches.note("nothing within retention matches")
    elif is_empty and patterns:
        matches.note(f"no ref that matches {' or '.join(patterns)} has changed within retention")


def _trace(client: Client, name: str, revision: str, branch: str) -> Event:
    """Return the event that brought a commit, or its copy, to a branch."""
    found = client.find_landed(name, revision, branch, trace=True)
    original = found.original[:_SHORT_OID_DIGITS]
    where = printable(branch) or "the default branch"
    if not found.landed:
        raise NotFound(f"{original} has not landed on {where}; to trace it on another branch, name that")
    if not found.HasField("event"):
        raise NotFound(f"{original} is on {where}, but the history no longer shows how it came there")
    if found.commit != found.original:
        matches.note(f"{original} was {found.how}, and landed as {found.commit[:_SHORT_OID_DIGITS]}")
    return found.event


def _resolve_head(client: Client, name: str, patterns: Sequence[str]) -> list[str]:
    """Put the default branch in the place of HEAD, which has no events of its own."""
    return [
        f"refs/heads/{client.get_repository(name).default_branch}" if pattern == "HEAD" else pattern
        for pattern in patterns
    ]


def _print_event(event: Event, as_json: bool, with_token: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(fields_of(event)))
        return
    words = [str(event.version), event.time, event.actor]
    if event.HasField("action"):
        click.echo(printable("  ".join([*words, *_action_words(event.action)])))
        return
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
    if with_token and event.token_id:
        words.append(f"token {event.token_id}")
    click.echo(printable("  ".join(words)))


def _action_words(action: Action) -> list[str]:
    words = [action.kind]
    if action.subject:
        words.append(action.subject)
    words += [f"entry {entry_id}" for entry_id in action.entry_ids]
    for change in action.changes:
        old = (change.old or "none") if change.HasField("old") else "unknown"
        words.append(f"{change.name}: {old} -> {change.new or 'none'}")
    return words
