"""Tell the user what a pattern of refs, or a token's path, matches now, so that a mistyped one is noticed."""

from collections.abc import Sequence
from itertools import islice, product

import click

from ravenna.cli.common import printable
from ravenna.client import Client, NotFound, RavennaError, Token

_EXAMPLES_MAX = 3
_COUNTED_MAX = 1000  # one page of refs
_LOOKUPS_MAX = 16  # for one token


def matches_text(count: int, examples: Sequence[str], at_least: bool = False) -> str:
    """Write the end of a sentence about a pattern, such as "matches 2 refs now: a, b"."""
    if not count:
        return "matches no ref now"
    amount = "1 ref" if count == 1 else f"{count:,} refs"
    if at_least:
        amount = f"at least {amount}"
    rest = ", ..." if count > len(examples) else ""
    return printable(f"matches {amount} now: {', '.join(examples)}{rest}")


def note(text: str) -> None:
    """Print a remark on stderr, where it does not mix with the command's result."""
    click.echo(f"ravenna: note: {printable(text)}", err=True)


def note_filter(client: Client, name: str, patterns: Sequence[str]) -> None:
    """Print a note on what each pattern matches in a repository."""
    for pattern in patterns:
        note(f"{pattern} {_look_up(client, name, pattern)}")


def note_token(client: Client, token: Token) -> None:
    """Print notes on what a new token's patterns match in its repositories.

    The token has been made and must still be printed, so a lookup that fails does not fail the command.
    """
    patterns = [("--ref", ref) for ref in token.refs] + [("--show", ref) for ref in token.shown_refs]
    lookups = [(name, flag, pattern) for name in token.repositories for flag, pattern in patterns]
    for name, flag, pattern in lookups[:_LOOKUPS_MAX]:
        if name.endswith("*"):
            note(f"{flag} means {pattern} in each of {name}")
            continue
        try:
            # What lands on refs/land/BRANCH is stored under the branch's name.
            found = _look_up(client, name, pattern.replace("refs/land/", "refs/heads/", 1))
        except NotFound:
            found = "matches no ref now, since that repository does not exist yet"
        except RavennaError as error:
            found = f"could not be looked up: {error}"
        note(f"in {name}, {flag} {pattern} {found}")


def note_missing_paths(client: Client, token: Token) -> None:
    """Print a note for each of a new token's paths that a default branch lacks. It never fails."""
    paths = [("--path", path) for path in token.paths] + [
        ("--deny-path", path) for path in token.denied_paths
    ]
    names = [name for name in token.repositories if not name.endswith("*")]
    for name, (flag, path) in islice(product(names, paths), _LOOKUPS_MAX):
        try:
            next(iter(client.list_tree(name, path=path)), None)
        except NotFound:
            note(f"in {name}, {flag} {path} matches no file of the default branch now")
        except RavennaError:  # It is a file, or the server cannot say.
            continue


def _look_up(client: Client, name: str, pattern: str) -> str:
    names = [ref.name for ref in islice(client.list_refs(name, pattern), _COUNTED_MAX)]
    return matches_text(len(names), names[:_EXAMPLES_MAX], at_least=len(names) == _COUNTED_MAX)
