"""`ravenna protect`, `ravenna unprotect` and `ravenna expire`."""

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    duration_text,
    lifetime,
    name_argument,
)
from ravenna.client import Client, Repository
from ravenna.proto.spelling import fields_of

_pattern = click.argument("pattern", type=api_text)


@click.command()
@name_argument
@_pattern
@click.option(
    "--land-only", is_flag=True, help="Refuse all other pushes too: these branches move only by landing."
)
@client_command
def protect(client: Client, name: str, pattern: str, land_only: bool) -> Result:
    """Refuse force pushes and deletions of refs.

    PATTERN is a full ref name, or a prefix and *, such as refs/heads/main or 'refs/tags/*'.
    """
    return _result(client.set_ref_rule(name, pattern, protected=True, land_only=land_only or None))


@click.command()
@name_argument
@_pattern
@client_command
def unprotect(client: Client, name: str, pattern: str) -> Result:
    """Take back a `ravenna protect` of the same PATTERN."""
    return _result(client.set_ref_rule(name, pattern, protected=False, land_only=False))


@click.command()
@name_argument
@_pattern
@click.argument("seconds", metavar="DURATION", type=lifetime)
@client_command
def expire(client: Client, name: str, pattern: str, seconds: int) -> Result:
    """Delete branches that have had no push for a time.

    PATTERN is such as 'refs/heads/agent/*', and DURATION such as 12h or 7d, or never. It also takes the
    branches that are that old already.
    """
    return _result(client.set_ref_rule(name, pattern, expire_seconds=seconds))


def rules_text(repository: Repository) -> list[str]:
    lines = []
    for rule in repository.rules:
        lines += [f"{rule.pattern} is protected"] * rule.protected
        lines += [f"{rule.pattern} moves only by landing"] * rule.land_only
        lines += [f"{rule.pattern} expires after {duration_text(rule.expire_seconds)}"] * bool(
            rule.expire_seconds
        )
    return lines


def _result(repository: Repository) -> Result:
    return Result(
        fields_of(repository), "\n".join(rules_text(repository)) or f"{repository.name} has no rules."
    )
