"""The commands that read a repository's refs, files and log with no clone."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from textwrap import indent

import click

from ravenna.cli import matches
from ravenna.cli.common import (
    Result,
    api_text,
    at_version,
    client_command,
    connected,
    count_option,
    name_argument,
    print_items,
    print_result,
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
from ravenna.client import Branch, Client, Commit, InvalidArgument, Match, NotFound, TreeEntry
from ravenna.proto.spelling import fields_of
from ravenna.units import SECONDS_BY_UNIT, parse_seconds

_revision_argument = click.argument("revision", metavar="[REV]", type=api_text, default="")
_PAGE_SIZE_MAX = 1000


@click.command()
@name_argument
@_revision_argument
@at_version
@client_command
def resolve(client: Client, name: str, revision: str, version: int | None) -> Result:
    """Print the object id of a revision.

    A REV is a branch, a tag or an id, and then any of ~N, ^N and ^{tree}. By default it is HEAD.
    """
    found = client.resolve(name, revision, version=version or 0)
    return Result(fields_of(found), found.oid)


@click.command()
@name_argument
@click.argument("patterns", metavar="[PATTERN]...", type=api_text, nargs=-1)
@at_version
@connected
def refs(client: Client, name: str, patterns: Sequence[str], version: int | None, as_json: bool) -> None:
    """List refs. A PATTERN is a branch, a tag or a full ref name, or a prefix and *."""
    listing = client.list_refs(name, patterns, version=version or 0)
    count = print_items("refs", listing, as_json, lambda ref: f"{ref.oid}\t{printable(ref.name)}\n")
    if patterns and not count:
        matches.note(f"no ref matches {' or '.join(patterns)}")


@click.command()
@name_argument
@click.argument("search", default="")
@click.option("--by-name", is_flag=True, help="Sort by name.")
@connected
def branches(client: Client, name: str, search: str, by_name: bool, as_json: bool) -> None:
    """List branches with who last pushed each, the most recently pushed first.

    SEARCH is any part of a branch's name or of its actor's, in any case.
    """

    def line(branch: Branch) -> str:
        short_name = printable(branch.name.removeprefix("refs/heads/"))
        return f"{branch.oid[:12]}\t{branch.time}\t{printable(branch.actor)}\t{short_name}\n"

    listing = client.list_branches(name, search, order="name" if by_name else "recent")
    count = print_items("branches", listing, as_json, line)
    if search and not count:
        matches.note(f"no branch matches {printable(search)}")


@click.command()
@name_argument
@_revision_argument
@click.argument("path", type=api_text, default="")
@click.option("-r", "--recursive", is_flag=True, help="All files below, in place of the folders.")
@click.option("-l", "--long", is_flag=True, help="With modes, ids and sizes.")
@at_version
@connected
def ls(
    client: Client,
    name: str,
    revision: str,
    path: str,
    recursive: bool,
    long: bool,
    version: int | None,
    as_json: bool,
) -> None:
    """List a folder. Paths are from the root, and a folder's ends with /."""

    def line(entry: TreeEntry) -> str:
        details = f"{entry.mode} {entry.oid} {entry.size:>10}\t" if long else ""
        slash = "/" if entry.kind == "folder" else ""
        return f"{details}{printable(entry.path)}{slash}\n"

    listing = client.list_tree(
        name, revision, path, recursive=recursive, with_sizes=long or as_json, version=version or 0
    )
    print_items("entries", listing, as_json, line)


@click.command()
@name_argument
@click.argument("revision", metavar="REV", type=api_text)
@click.argument("globs", metavar="GLOB...", type=api_text, nargs=-1, required=True)
@click.option("-i", "--ignore-case", is_flag=True, help="Match in any case.")
@count_option
@at_version
@connected
def find(
    client: Client,
    name: str,
    revision: str,
    globs: Sequence[str],
    ignore_case: bool,
    count: int | None,
    version: int | None,
    as_json: bool,
) -> None:
    """List the files that match a GLOB. It fails if none does.

    '*.py' matches a name at any depth, and 'src/**/*.{c,h}' matches from the root. '!vendor' leaves that out.
    """
    listing = client.find_files(
        name, globs, revision, ignore_case=ignore_case, with_sizes=as_json, version=version or 0
    )
    if not print_items("entries", listing, as_json, lambda entry: f"{printable(entry.path)}\n", count):
        raise NotFound("no file matches")


@click.command()
@name_argument
@click.argument("revision", metavar="REV", type=api_text)
@click.argument("paths", metavar="PATH...", type=api_text, nargs=-1, required=True)
@lines_option
@at_version
@connected
def cat(
    client: Client,
    name: str,
    revision: str,
    paths: Sequence[str],
    lines: LineRange | None,
    version: int | None,
    as_json: bool,
) -> None:
    """Print files, byte for byte. In JSON their contents are base64.

    With --lines it prints part of one file, and says on stderr how many lines the file has.
    """
    if lines:
        if len(paths) > 1:
            raise click.UsageError("--lines is for one PATH")
        _print_lines(client, name, revision, paths[0], lines, version or 0, as_json)
        return
    if as_json:
        found = client.read_files(name, revision, paths, version=version or 0)
        missing = [file.path for file in found.files if file.missing]
        failure = f"there is no path '{printable(missing[0])}' in that revision" if missing else None
        print_result(Result(fields_of(found), "", failure), as_json)
        return
    if len(paths) > 1:  # The revision is pinned, so that all come from one commit even if a branch moves.
        revision = client.resolve(name, revision, version=version or 0).oid
        version = None
    for path in paths:
        sys.stdout.buffer.writelines(client.stream_file(name, revision, path, version=version or 0))
    sys.stdout.buffer.flush()


@click.command(cls=PathspecCommand)
@name_argument
@revisions_and_paths_argument("[REV]")
@count_option
@click.option("--first-parent", is_flag=True, help="Do not follow what was merged in.")
@click.option("--author", metavar="TEXT", default="", help="Only if the author's name or address has this.")
@click.option(
    "--actor", metavar="NAME", default="", help="Only what the token of this name pushed or landed."
)
@click.option(
    "--grep", "--text", "message_text", metavar="TEXT", default="", help="Only if the message has this."
)
@click.option("--since", metavar="TIME", default="", help="Only what was committed then or later.")
@click.option("--until", metavar="TIME", default="", help="Only what was committed then or earlier.")
@click.option("--oneline", is_flag=True, help="Only each commit's id and subject.")
@at_version
@connected
def log(
    client: Client,
    name: str,
    words: Sequence[str],
    count: int | None,
    first_parent: bool,
    author: str,
    actor: str,
    message_text: str,
    since: str,
    until: str,
    oneline: bool,
    version: int | None,
    as_json: bool,
) -> None:
    """List commits, newest first. REV may be a range, such as main..agent/7.

    A PATH is a pathspec, such as '*.py' or ':!tests'. A TEXT is plain, and matches in any case. A TIME is a
    day in UTC such as 2030-01-31, a moment such as 2030-01-31T12:00:00+01:00, or an age such as 2h.
    """

    def text(commit: Commit) -> str:
        if oneline:
            subject = printable(commit.subject, kept="\t")
            return f"{commit.oid} {subject}\n"
        message = printable(commit.message, kept="\t\n").strip("\n")
        who = printable(f"{commit.author.name} <{commit.author.email}>")
        lines = [f"commit {commit.oid}", f"Author: {who}", f"Date:   {commit.author.time}"]
        for status in commit.statuses:
            lines.append(printable(f"Check:  {status.check}: {status.state} {status.link}".rstrip()))
        return "\n".join([*lines, "", indent(message, "    ")]) + "\n\n"

    [revision], paths = revisions_and_paths(words, 1)
    exclude, revision, has_three_dots = split_range(revision)
    if has_three_dots:
        raise click.UsageError(
            "a log's range has two dots; `ravenna compare` counts the commits on both sides"
        )
    listing = client.log(
        name,
        revision,
        exclude=exclude,
        paths=paths,
        first_parent=first_parent,
        author=author,
        actor=actor,
        text=message_text,
        since=_without_age(since),
        until=_without_age(until),
        version=version or 0,
        page_size=min(count or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX),
    )
    if not print_items("commits", listing, as_json, text, count):
        refuse_revision_as_path(client, name, paths, version)


@click.command()
@name_argument
@click.argument("first", metavar="REV", type=api_text)
@click.argument("second", metavar="REV", type=api_text)
@at_version
@client_command
def merge_base(client: Client, name: str, first: str, second: str, version: int | None) -> Result:
    """Print the best common ancestors of two commits."""
    found = client.merge_base(name, first, second, version=version or 0)
    failure = None if found.commits else "they have no history in common"
    return Result(fields_of(found), "\n".join(found.commits), failure)


@click.command(cls=PathspecCommand)
@name_argument
@click.argument("pattern")
@revisions_and_paths_argument("[REV]")
@click.option("-F", "--fixed", is_flag=True, help="PATTERN is plain text.")
@click.option("-i", "--ignore-case", is_flag=True, help="Match in any case.")
@count_option
@at_version
@connected
def grep(
    client: Client,
    name: str,
    pattern: str,
    words: Sequence[str],
    fixed: bool,
    ignore_case: bool,
    count: int | None,
    version: int | None,
    as_json: bool,
) -> None:
    """Search text files for a Perl-compatible PATTERN. A PATH is a pathspec, such as '*.py' or ':!tests'.

    Like grep, it fails if nothing matches.
    """

    def line(match: Match) -> str:
        text = printable(match.line.removesuffix("\r"), kept="\t")
        if match.truncated:
            text += "..."
        return f"{printable(match.path)}:{match.line_number}:{text}\n"

    [revision], paths = revisions_and_paths(words, 1)
    listing = client.grep(
        name, pattern, revision, paths=paths, fixed=fixed, ignore_case=ignore_case, version=version or 0
    )
    if not print_items("matches", listing, as_json, line, count):
        refuse_revision_as_path(client, name, paths, version)
        raise NotFound("nothing matches")


def _print_lines(
    client: Client, name: str, revision: str, path: str, lines: LineRange, version: int, as_json: bool
) -> None:
    if as_json:
        found = client.read_lines(name, revision, path, *lines, version=version)
        print_result(Result(fields_of(found), "", past_the_end(lines, path, found.total_lines)), as_json)
        return
    for page in client.stream_lines(name, revision, path, *lines, version=version):
        sys.stdout.buffer.write(page.content)
    sys.stdout.buffer.flush()
    failure = past_the_end(lines, path, page.total_lines)
    if failure:
        raise NotFound(failure)
    matches.note(f"lines {lines.start}:{page.end_line} of {page.total_lines}" if page.content else "no lines")


def _without_age(time: str) -> datetime | str:
    """Turn an age, such as 2h, into the time that long ago. Any other text is for the server to read."""
    if time[-1:] not in SECONDS_BY_UNIT:
        return time
    try:
        return datetime.now(UTC) - timedelta(seconds=parse_seconds(time))
    except (ValueError, OverflowError, InvalidArgument):
        return time


COMMANDS = [resolve, refs, branches, ls, find, cat, log, merge_base, grep]
