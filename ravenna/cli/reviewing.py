"""The commands that say what has changed, who changed it, and whether it has landed, with no clone."""

import sys
from collections.abc import Sequence
from math import ceil

import click

from ravenna.cli.common import (
    Result,
    api_text,
    at_version,
    client_command,
    connected,
    name_argument,
    print_items,
    printable,
)
from ravenna.cli.revision_arguments import (
    LineRange,
    PathspecCommand,
    lines_option,
    past_the_end,
    refuse_revision_as_path,
    revisions_and_paths,
    revisions_and_paths_argument,
    split_range,
)
from ravenna.client import BlamePage, Client, FileDiff, RavennaError
from ravenna.proto.spelling import fields_of

_SHORT_OID_DIGITS = 12
_DATE_LENGTH = len("2030-01-31")
_NAME_WIDTH_MAX = 24
_PATH_WIDTH_MAX = 60
_BAR_WIDTH_MAX = 40


@click.command(cls=PathspecCommand)
@name_argument
@revisions_and_paths_argument("[BASE] REV")
@click.option("--name-status", is_flag=True, help="Only the paths, and what became of each.")
@click.option("--stat", is_flag=True, help="Only how many lines each file gains and loses.")
@at_version
@connected
def diff(
    client: Client,
    name: str,
    words: Sequence[str],
    name_status: bool,
    stat: bool,
    version: int | None,
    as_json: bool,
) -> None:
    """Show what changes from BASE to REV; or with one revision, what that commit changed.

    BASE...REV shows what REV has changed since it left BASE, and nothing that BASE has gained since.
    A PATH is a pathspec, such as '*.py' or ':!tests'.
    """
    if stat and name_status:
        raise click.UsageError("give either --stat or --name-status")
    truncated_paths = []

    def text(file: FileDiff) -> str | bytes:
        if name_status:
            columns = [printable(column) for column in (file.status, file.old_path, file.path) if column]
            return "\t".join(columns) + "\n"
        if file.truncated:
            truncated_paths.append(file.path)
        if not file.patch:  # It is not UTF-8.
            return file.patch_bytes
        # Only a terminal needs protecting. Anywhere else the patch must stay exact, so that it applies.
        return printable(file.patch, kept="\t\r\n") if sys.stdout.isatty() else file.patch

    is_range = bool(words) and ".." in words[0]
    revisions, paths = revisions_and_paths(words, 1 if is_range else 2)
    if is_range or not revisions[1]:
        base, revision, has_three_dots = split_range(revisions[0])
    else:
        base, revision = revisions
        has_three_dots = False
    listing = client.diff(
        name,
        base,
        revision,
        paths=paths,
        names_only=name_status or stat,
        from_merge_base=has_three_dots,
        with_stats=stat,
        version=version or 0,
    )
    if stat and not as_json:
        files = list(listing)  # The columns are as wide as the widest of all.
        file_count = len(files)
        if files:
            click.echo(_stat_text(files))
    else:
        file_count = print_items("files", listing, as_json, text)
    if not file_count:
        refuse_revision_as_path(client, name, paths, version)
    if truncated_paths:
        path = printable(truncated_paths[0])
        raise RavennaError(f"the patch of {path} is too long, and was cut short; use a clone")


@click.command()
@name_argument
@click.argument("revision", metavar="REV", type=api_text)
@click.argument("path", type=api_text)
@lines_option
@at_version
@client_command
def blame(
    client: Client, name: str, revision: str, path: str, lines: LineRange | None, version: int | None
) -> Result:
    """Show the commit that last changed each line of a file. It follows the file through renames."""
    lines = lines or LineRange()
    found = client.blame(name, revision, path, *lines, version=version or 0)
    return Result(fields_of(found), _blame_text(found), past_the_end(lines, path, found.total_lines))


@click.command()
@name_argument
@click.argument("first", metavar="[BASE] REV", type=api_text)
@click.argument("second", metavar="", type=api_text, required=False)
@at_version
@client_command
def compare(client: Client, name: str, first: str, second: str | None, version: int | None) -> Result:
    """Count the commits by which REV is ahead of BASE, and behind it.

    By default BASE is the default branch. BASE...REV works too.
    """
    if second is None:
        base, revision, _ = split_range(first)
    else:
        base, revision = first, second
    found = client.compare(name, base, revision, version=version or 0)
    return Result(fields_of(found), f"{found.ahead} ahead, {found.behind} behind")


@click.command()
@name_argument
@click.argument("revision", metavar="REV", type=api_text)
@click.option(
    "--branch",
    type=api_text,
    metavar="BRANCH",
    default="HEAD",
    help="Where to look. By default, the default branch.",
)
@at_version
@client_command
def landed(client: Client, name: str, revision: str, branch: str, version: int | None) -> Result:
    """Print the commit that REV has landed as, and how: ancestor, rebased or squashed.

    It fails if REV has not landed.
    """
    if not branch:
        raise click.UsageError("--branch is empty; leave it out for the default branch")
    found = client.find_landed(name, revision, branch, version=version or 0)
    if found.landed:
        return Result(fields_of(found), f"{found.commit} {found.how}")
    where = "the default branch" if branch == "HEAD" else printable(branch)
    failure = f"{found.original[:_SHORT_OID_DIGITS]} has not landed on {where}"
    if found.unconfirmed:
        failure += f"; {found.unconfirmed[0][:_SHORT_OID_DIGITS]} claims to be its copy, but lacks its change"
    return Result(fields_of(found), "", failure)


def _stat_text(files: Sequence[FileDiff]) -> str:
    """Lay out the counts of changed lines in the manner of `git diff --stat`."""
    paths = [printable(f"{file.old_path} => {file.path}" if file.old_path else file.path) for file in files]
    path_width = min(max(map(len, paths)), _PATH_WIDTH_MAX)
    most_lines = max(file.additions + file.deletions for file in files)
    lines_per_sign = max(most_lines / _BAR_WIDTH_MAX, 1)
    count_width = len(str(most_lines))
    rows = []
    for path, file in zip(paths, files, strict=True):
        bar = "+" * ceil(file.additions / lines_per_sign) + "-" * ceil(file.deletions / lines_per_sign)
        amount = "Bin" if file.binary else f"{file.additions + file.deletions:>{count_width}} {bar}"
        rows.append(f" {path:<{path_width}} | {amount}".rstrip())

    additions = sum(file.additions for file in files)
    deletions = sum(file.deletions for file in files)
    totals = [f" {_counted(len(files), 'file')} changed"]
    if additions or not deletions:
        totals.append(f"{_counted(additions, 'insertion')}(+)")
    if deletions or not additions:
        totals.append(f"{_counted(deletions, 'deletion')}(-)")
    return "\n".join([*rows, ", ".join(totals)])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _blame_text(found: BlamePage) -> str:
    """Lay out each line after its commit, its author, the day on which that was written, and its number."""
    if not found.lines:
        return ""
    authors = {commit.oid: commit.author for commit in found.commits}
    name_width = min(max(len(author.name) for author in authors.values()), _NAME_WIDTH_MAX)
    number_width = len(str(found.lines[-1].line_number))
    rows = []
    for line in found.lines:
        author = authors[line.commit]
        who = f"{printable(author.name):<{name_width}} {author.time[:_DATE_LENGTH]}"
        text = printable(line.line.removesuffix("\r"), kept="\t")
        if line.truncated:
            text += "..."
        rows.append(f"{line.commit[:_SHORT_OID_DIGITS]} ({who} {line.line_number:>{number_width}}) {text}")
    return "\n".join(rows)


COMMANDS = [diff, blame, compare, landed]
