"""`ravenna token`: the commands that make, list, renew and revoke tokens."""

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
from ravenna.cli.recall import recall
from ravenna.client import ChangedTokens, Client, InvalidArgument, Token, TokenSpec
from ravenna.git import refpatterns
from ravenna.limits import Limits
from ravenna.proto.spelling import fields_of, to_text
from ravenna.units import MIB, size_text

_FILE_BYTES_MAX = 4 * MIB  # for --refs-from
_UNKNOWN_IDS_SHOWN_MAX = 10

_tokens_argument = click.argument("named", metavar="TOKEN_OR_ID...", type=api_text, nargs=-1, required=True)


@click.group()
def token() -> None:
    """Make, list, renew, revoke and recall tokens."""


token.add_command(recall)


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
@click.option(
    "--path",
    type=api_text,
    multiple=True,
    metavar="PREFIX",
    help="It may change only this file or directory, such as src. It can read all. Repeatable.",
)
@click.option(
    "--deny-path",
    type=api_text,
    multiple=True,
    metavar="PREFIX",
    help="It may not change this file or directory, such as .github, even under a --path. Repeatable.",
)
@click.option("--refs-from", type=click.File("rb"), metavar="FILE", help="A token for each line of patterns.")
@click.option(
    "--ttl", type=lifetime, default="never", metavar="DURATION", help="Such as 30m or 7d.  [default: never]"
)
@click.option(
    "--name",
    type=api_text,
    default="",
    metavar="TEXT",
    help="The actor in the log.  [default: its branch if it has one --ref, else token-ID]",
)
@click.option("--issuer", is_flag=True, help="It may make, renew and revoke tokens no wider than itself.")
@click.option("--delete", is_flag=True, help="With --issuer: it may delete the repositories that it covers.")
@click.option("--checks", is_flag=True, help="It may set statuses, as a CI must. Give this to no agent.")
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
    path: tuple[str, ...],
    deny_path: tuple[str, ...],
    refs_from: BinaryIO | None,
    ttl: int,
    name: str,
    issuer: bool,
    delete: bool,
    checks: bool,
    mirror: bool,
    monitor: bool,
    per_second: int,
    push_size: int,
    max_refs: int,
) -> Result:
    """Make a token and print it. It is not stored, so it cannot be shown again."""
    if not (repo or monitor):
        raise click.UsageError("say which repositories it is for, with --repo")
    # Each token has patterns of its own, beside those of --ref. With no file, there is one token, with none.
    patterns_by_token = _lines_of_patterns(refs_from) if refs_from else [[]]
    specs = [
        TokenSpec(
            name=_token_name(name, own_patterns),
            repositories=repo,
            write=write,
            refs=[*own_patterns, *ref],
            shown_refs=show,
            paths=path,
            denied_paths=deny_path,
            ttl_seconds=ttl,
            issuer=issuer,
            delete=delete,
            checks=checks,
            mirror=mirror,
            monitor=monitor,
            requests_per_second=per_second,
            push_bytes_max=push_size,
            refs_max=max_refs,
        )
        for own_patterns in patterns_by_token
    ]
    made = client.create_tokens(specs)
    if (ref or refs_from) and not write:
        matches.note("without --write a token only reads, whatever its refs")
    if (path or deny_path) and not write:
        matches.note("without --write a token only reads, and path rules hide nothing from it")
    if not refs_from:
        matches.note_token(client, made[0])
    matches.note_missing_paths(client, made[0])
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
    text = table(("ID", "NAME", "REPOSITORIES", "RIGHTS", "EXPIRES"), rows)
    return Result([public_fields(each) for each in found], text)


@token.command()
@_tokens_argument
@click.option("--ttl", type=lifetime, required=True, metavar="DURATION", help="From now, such as 30m.")
@client_command
def renew(client: Client, named: tuple[str, ...], ttl: int) -> Result:
    """Give tokens that have not expired a new lifetime."""
    return _changes_result(client.renew_tokens(*named, ttl_seconds=ttl), "Renewed")


@token.command()
@_tokens_argument
@client_command
def revoke(client: Client, named: tuple[str, ...]) -> Result:
    """Revoke tokens, and any that they issued, on every node within 2 seconds."""
    return _changes_result(client.revoke_tokens(*named), "Revoked")


def _token_name(given_name: str, own_patterns: list[str]) -> str:
    """Tell the tokens of --refs-from apart, by adding each one's first branch to --name."""
    if not (given_name and own_patterns):
        return given_name
    branch = own_patterns[0].removeprefix("refs/heads/").rstrip("/*")
    return f"{given_name}/{branch}"


def _lines_of_patterns(file: BinaryIO) -> list[list[str]]:
    """Read the file of --refs-from, and return the full ref patterns of each line.

    Blank lines and comments are skipped. So a name here can hold no space, and cannot start a line with #.
    """
    data = file.read(_FILE_BYTES_MAX + 1)
    if len(data) > _FILE_BYTES_MAX:
        raise InvalidArgument(f"{file.name} is over the limit of {size_text(_FILE_BYTES_MAX)}")
    lines = []
    for number, line in enumerate(read_text(data, file.name).splitlines(), 1):
        patterns = line.split()
        if not patterns or patterns[0].startswith("#"):
            continue
        try:
            if ";" in line:
                raise InvalidArgument("put spaces or commas between patterns, and not ;")
            grants = refpatterns.parse_grants(patterns, Limits.access.token_patterns_max)
        except InvalidArgument as error:
            raise InvalidArgument(f"{file.name}, line {number}: {error}") from None
        lines.append([to_text(pattern) for pattern in grants])
    lines_max = Limits.access.tokens_per_call_max
    if not 0 < len(lines) <= lines_max:
        raise InvalidArgument(f"{file.name} has {len(lines)} lines of refs; give 1 to {lines_max}")
    return lines


def rights_text(found: Token) -> str:
    """Sum up what a token may do in one line, such as "write refs/heads/a, issuer"."""
    rights = []
    if found.repositories:
        rights.append(" ".join(["write", *found.refs]) if found.write else "read")
    if found.paths:
        rights.append(" ".join(["paths", *found.paths]))
    if found.denied_paths:
        rights.append(" ".join(["denied paths", *found.denied_paths]))
    if found.shown_refs:
        rights.append(" ".join(["shown", *found.shown_refs]))
    rights += [flag for flag in ("checks", "mirror", "issuer", "delete", "monitor") if getattr(found, flag)]
    return ", ".join(rights)


def public_fields(found: Token) -> dict[str, object]:
    """Return what --json shows of an existing token: all but the field for its secret."""
    return {key: value for key, value in fields_of(found).items() if key != "token"}


def _changes_result(changed: ChangedTokens, verb: str) -> Result:
    """List the tokens that were renewed or revoked, and fail if any was not found."""
    unknown = list(changed.unknown_ids)
    failure = None
    if unknown:
        failure = f"no valid token has the id {', '.join(unknown[:_UNKNOWN_IDS_SHOWN_MAX])}"
        if len(unknown) > _UNKNOWN_IDS_SHOWN_MAX:
            failure += ", ..."
    fields = {"tokens": [public_fields(each) for each in changed.tokens], "unknown_ids": unknown}
    lines = [f"{verb} {each.id} ({each.name})." for each in changed.tokens]
    return Result(fields, "\n".join(lines), failure)
