"""`ravenna protect`, `ravenna unprotect` and `ravenna expire`."""

from collections.abc import Sequence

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
from ravenna.client import Client, RefRule, Repository
from ravenna.git import refpatterns
from ravenna.limits import Limits
from ravenna.proto.spelling import fields_of, to_text
from ravenna.units import duration_text

_pattern_argument = click.argument("pattern", type=api_text)


@click.command()
@name_argument
@_pattern_argument
@click.option(
    "--land-only", is_flag=True, help="Refuse all other pushes too: these branches move only by landing."
)
@click.option(
    "--require",
    "checks",
    type=api_text,
    multiple=True,
    metavar="CHECK",
    help="Land only what has passed this check, by a merge queue. Implies --land-only. Repeatable.",
)
@click.option(
    "--unrequire", type=api_text, multiple=True, metavar="CHECK", help="Require it no longer. Repeatable."
)
@click.option(
    "--timeout",
    type=lifetime,
    metavar="DURATION",
    help="How long a check may be silent before the change is refused.  [default: 1h]",
)
@click.option(
    "--retries",
    type=click.IntRange(0, 10),
    metavar="N",
    help="Test a failed change N more times.  [default: 0]",
)
@click.option(
    "--candidates", type=click.IntRange(1, 64), metavar="N", help="Test up to N at once.  [default: 8]"
)
@client_command
def protect(
    client: Client,
    name: str,
    pattern: str,
    land_only: bool,
    checks: Sequence[str],
    unrequire: Sequence[str],
    timeout: int | None,
    retries: int | None,
    candidates: int | None,
) -> Result:
    """Refuse force pushes and deletions of refs, and with --require, untested changes.

    PATTERN is a branch or a tag, or a prefix and *, such as main, 'release/*' or 'tags/*'.

    Given again, it adds to the rule: earlier checks stay required, and what is left out stays as it is.
    """
    if timeout == 0:
        raise click.UsageError("--timeout cannot be never, or a lost check would hold up the queue for ever")
    # None leaves that part of the rule as it is.
    repository = client.set_ref_rule(
        name,
        pattern,
        protected=True,
        land_only=land_only or None,
        add_checks=checks,
        remove_checks=unrequire,
        check_timeout_seconds=timeout,
        check_retries=retries,
        candidates_max=candidates,
    )
    if checks:
        _note_other_checks(repository, pattern, checks)
    return _result(repository)


def _note_other_checks(repository: Repository, pattern: str, added: Sequence[str]) -> None:
    """Say if the rule of a pattern requires other checks than those that have just been added."""
    added_keys = {check.strip().lower() for check in added}  # The case of a check's name does not matter.
    for text in refpatterns.split([pattern], Limits().access.ref_rules_max):
        short_pattern = f"heads/{repository.default_branch}" if text == "HEAD" else text
        branches = to_text(refpatterns.expansions(short_pattern)[0])
        required = [
            check for rule in repository.rules if rule.pattern == branches for check in rule.required_checks
        ]
        others = ", ".join(check for check in required if check.lower() not in added_keys)
        if others:
            note(printable(f"{text} still requires {others} too; to change that, use --unrequire"))


@click.command()
@name_argument
@_pattern_argument
@client_command
def unprotect(client: Client, name: str, pattern: str) -> Result:
    """Take back a `ravenna protect` of the same PATTERN, with the checks that it requires."""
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
        if rule.required_checks:
            effects.append(_checks_text(rule))
        if rule.expire_seconds:
            effects.append(f"expires after {duration_text(rule.expire_seconds)}")
        matches = matches_text(rule.matching_refs, rule.examples)
        subject = "it" if rule.matching_refs else "but it"
        lines.append(f"{printable(rule.pattern)} {' and '.join(effects)} ({subject} {matches})")
    return lines


def _checks_text(rule: RefRule) -> str:
    return (
        f"requires {printable(', '.join(rule.required_checks))} "
        f"[timeout {duration_text(rule.check_timeout_seconds)}, retries {rule.check_retries}, "
        f"candidates {rule.candidates_max}]"
    )


def _protected_patterns(repository: Repository) -> set[str]:
    return {rule.pattern for rule in repository.rules if rule.protected or rule.land_only}


def _result(repository: Repository) -> Result:
    return Result(
        fields_of(repository), "\n".join(rules_text(repository)) or f"{repository.name} has no rules."
    )
