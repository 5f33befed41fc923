"""`ravenna token`."""

from typing import BinaryIO

import click

from ravenna.cli import matches
from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    lifetime,
    rate,
    read_text,
    size,
    table,
)
from ravenna.client import ChangedTokens, Client, InvalidArgument, Token, TokenSpec
from ravenna.git import refpatterns
from ravenna.limits import MIB, Limits, size_text
from ravenna.proto.spelling import fields_of, to_text

_FILE_BYTES_MAX = 4 * MIB

_named = click.argument("named", metavar="TOKEN_OR_ID...", type=api_text, nargs=-1, required=True)


@click.group()
def token() -> None:
    """Make, list, renew and revoke tokens."""


@token.command()
@click.option(
    "--repo", type=api_text, multiple=True, metavar="NAME", help="owner/name, owner/* or *. Repeatable."
)
@click.option("--write", is_flag=True, help="It may push. Otherwise it may only read.")
@click.option(
    "--ref",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="It may update only these: a branch, tags/NAME or land/BRANCH, or a prefix and *. Repeatable.",
)
@click.option(
    "--show",
    type=api_text,
    multiple=True,
    metavar="PATTERN",
    help="A plain clone or fetch brings only these, its own refs and the default branch. "
    "It hides nothing. Repeatable.",
)
@click.option("--refs-from", type=click.File("rb"), metavar="FILE", help="A token for each line of patterns.")
@click.option(
    "--ttl", type=lifetime, default="never", metavar="DURATION", help="Such as 30m or 7d.  [default: never]"
)
@click.option(
    "--name", type=api_text, default="", metavar="TEXT", help="The actor in the log.  [default: its branch]"
)
@click.option("--issuer", is_flag=True, help="It may make, renew and revoke tokens no wider than itself.")
@click.option("--mirror", is_flag=True, help="It may write the records of syncs, as `ravenna mirror` must.")
@click.option("--monitor", is_flag=True, help="It may read /metrics and the cluster's status.")
@click.option(
    "--rate", "per_second", type=rate, default=0, metavar="N", help="Its quota of requests a second."
)
@click.option(
    "--push-size", type=size, default="0", metavar="SIZE", help="Its quota for one push, such as 50MB."
)
@click.option(
    "--max-refs",
    type=rate,
    default=0,
    metavar="N",
    help="How many of one repository's refs it may have created.  [default: 100000; with --mirror, 1000000]",
)
@client_command
def create(
    client: Client,
    repo: tuple[str, ...],
    write: bool,
    ref: tuple[str, ...],
    show: tuple[str, ...],
    refs_from: BinaryIO | None,
    ttl: int,
    name: str,
    issuer: bool,
    mirror: bool,
    monitor: bool,
    per_second: int,
    push_size: int,
    max_refs: int,
) -> Result:
    """Make a token and print it. It is not stored, so it cannot be shown again."""
    if not (repo or monitor):
        raise click.UsageError("say which repositories it is for, with --repo")
    specs = [
        TokenSpec(
            name=f"{name}/{own[0].removeprefix('refs/heads/').rstrip('/*')}" if name and own else name,
            repositories=repo,
            write=write,
            refs=[*own, *ref],
            shown_refs=show,
            ttl_seconds=ttl,
            issuer=issuer,
            mirror=mirror,
            monitor=monitor,
            requests_per_second=per_second,
            push_bytes_max=push_size,
            refs_max=max_refs,
        )
        for own in (_lines_of_patterns(refs_from) if refs_from else [[]])
    ]
    made = client.create_tokens(specs)
    if (ref or refs_from) and not write:
        matches.note("without --write a token only reads, whatever its refs")
    if not refs_from:
        matches.note_token(client, made[0])
    fields = [fields_of(each) for each in made]
    return Result(fields if refs_from else fields[0], "\n".join(each.token for each in made))


@token.command("list")
@client_command
def list_(client: Client) -> Result:
    """List the valid tokens. An issuer sees those that it made."""
    found = sorted(client.list_tokens(), key=lambda each: (each.name, each.create_time))
    rows = [
        (each.id, each.name, ",".join(each.repositories), rights_text(each), each.expire_time or "never")
        for each in found
    ]
    return Result(
        [*map(public_fields, found)], table(("ID", "NAME", "REPOSITORIES", "RIGHTS", "EXPIRES"), rows)
    )


@token.command()
@_named
@click.option("--ttl", type=lifetime, required=True, metavar="DURATION", help="From now, such as 30m.")
@client_command
def renew(client: Client, named: tuple[str, ...], ttl: int) -> Result:
    """Give tokens that have not expired a new lifetime."""
    return _changed(client.renew_tokens(*named, ttl_seconds=ttl), "Renewed")


@token.command()
@_named
@client_command
def revoke(client: Client, named: tuple[str, ...]) -> Result:
    """Revoke tokens, and any that they issued, on every node within 2 seconds."""
    return _changed(client.revoke_tokens(*named), "Revoked")


def _lines_of_patterns(file: BinaryIO) -> list[list[str]]:
    """A ref's name holds no space and does not start with #."""
    if len(data := file.read(_FILE_BYTES_MAX + 1)) > _FILE_BYTES_MAX:
        raise InvalidArgument(f"{file.name} is over the limit of {size_text(_FILE_BYTES_MAX)}")
    lines = []
    for number, line in enumerate(read_text(data, file.name).splitlines(), 1):
        if (patterns := line.split()) and not patterns[0].startswith("#"):
            try:
                if ";" in line:
                    raise InvalidArgument("put spaces or commas between patterns, and not ;")
                grants = refpatterns.parse_grants(patterns, Limits.access.token_patterns_max)
            except InvalidArgument as error:
                raise InvalidArgument(f"{file.name}, line {number}: {error}") from None
            lines.append([to_text(pattern) for pattern in grants])
    if not 0 < len(lines) <= Limits.access.tokens_per_call_max:
        raise InvalidArgument(
            f"{file.name} has {len(lines)} lines of refs; give 1 to {Limits.access.tokens_per_call_max}"
        )
    return lines


def rights_text(found: Token) -> str:
    rights = []
    if found.repositories:
        rights.append(" ".join(["write", *found.refs]) if found.write else "read")
    if found.shown_refs:
        rights.append(" ".join(["shown", *found.shown_refs]))
    rights += [flag for flag in ("mirror", "issuer", "monitor") if getattr(found, flag)]
    return ", ".join(rights)


def public_fields(found: Token) -> dict[str, object]:
    return {key: value for key, value in fields_of(found).items() if key != "token"}


def _changed(changed: ChangedTokens, verb: str) -> Result:
    unknown = list(changed.unknown_ids)
    failure = (
        unknown and f"no valid token has the id {', '.join(unknown[:10])}{', ...' * (len(unknown) > 10)}"
    )
    return Result(
        {"tokens": [*map(public_fields, changed.tokens)], "unknown_ids": unknown},
        "\n".join(f"{verb} {each.id} ({each.name})." for each in changed.tokens),
        failure or None,
    )
