"""`ravenna protect`, `ravenna unprotect` and `ravenna expire`."""

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    lifetime,
    name_argument,
    printable,
)
from ravenna.cli.matches import matches_text, note
from ravenna.client import Client, Repository
from ravenna.proto.spelling import fields_of
from ravenna.units import duration_text

_pattern_argument = click.argument("pattern", type=api_text)


@click.command()
@name_argument
@_pattern_argument
@click.option(
    "--land-only", is_flag=True, help="Refuse all other pushes too: these branches move only by landing."
)
@client_command
def protect(client: Client, name: str, pattern: str, land_only: bool) -> Result:
    """Refuse force pushes and deletions of refs.

    PATTERN is a branch or a tag, or a prefix and *, such as main, 'release/*' or 'tags/*'.
    """
    # Without the flag, an earlier --land-only stays: None leaves that part of the rule as it is.
    return _result(client.set_ref_rule(name, pattern, protected=True, land_only=land_only or None))


@click.command()
@name_argument
@_pattern_argument
@client_command
def unprotect(client: Client, name: str, pattern: str) -> Result:
    """Take back a `ravenna protect` of the same PATTERN."""
    before = _protected_patterns(client.get_repository(name))
    repository = client.set_ref_rule(name, pattern, protected=False, land_only=False)
    if _protected_patterns(repository) == before:
        note(f"no rule protected {pattern}, so nothing has changed")
    return _result(repository)


@click.command()
@name_argument
@_pattern_argument
@click.argument("seconds", metavar="DURATION", type=lifetime)
@client_command
def expire(client: Client, name: str, pattern: str, seconds: int) -> Result:
    """Delete branches that have had no push for a time.

    PATTERN is such as 'agent/*', and DURATION such as 12h or 7d, or never. It also takes the
    branches that are that old already.
    """
    return _result(client.set_ref_rule(name, pattern, expire_seconds=seconds))


def rules_text(repository: Repository) -> list[str]:
    """Describe each of a repository's ref rules in a line, with what it matches now."""
    lines = []
    for rule in repository.rules:
        effects = []
        if rule.protected:
            effects.append("is protected")
        if rule.land_only:
            effects.append("moves only by landing")
        if rule.expire_seconds:
            effects.append(f"expires after {duration_text(rule.expire_seconds)}")
        matches = matches_text(rule.matching_refs, rule.examples)
        subject = "it" if rule.matching_refs else "but it"
        lines.append(f"{printable(rule.pattern)} {' and '.join(effects)} ({subject} {matches})")
    return lines


def _protected_patterns(repository: Repository) -> set[str]:
    return {rule.pattern for rule in repository.rules if rule.protected or rule.land_only}


def _result(repository: Repository) -> Result:
    return Result(
        fields_of(repository), "\n".join(rules_text(repository)) or f"{repository.name} has no rules."
    )
