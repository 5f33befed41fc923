"""The commands that read a repository with no clone.

`log`, `diff` and `grep` take revisions and then paths, as git does. The functions at the end tell them apart.
"""

import re
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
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
from ravenna.client import Client, Commit, FileDiff, InvalidArgument, Match, NotFound, RavennaError, TreeEntry
from ravenna.proto.spelling import fields_of

_revision_argument = click.argument("revision", metavar="[REV]", type=api_text, default="")
_ONLY_A_PATHSPEC = re.compile(r"^:|[*?\[]")  # No revision looks like this.
_AFTER_DASHES = "ravenna.after_dashes"  # a key of the click context's `meta`
_PAGE_SIZE_MAX = 1000
_LOOKUPS_MAX = 4  # of paths that may be revisions


class _PathspecCommand(click.Command):
    """A command in which, as in git, -- separates revisions from paths.

    Click drops the --, so this notes how many arguments came after it.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1
        return super().parse_args(ctx, args)


def _revisions_and_paths_argument(revisions: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Declare the one argument that takes both the revisions and the paths."""
    return click.argument("words", metavar=f"{revisions} [[--] PATH...]", type=api_text, nargs=-1)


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
@click.argument("paths", metavar="PATH...", type=api_text, nargs=-1, required=True)
@at_version
@connected
def cat(
    client: Client, name: str, revision: str, paths: Sequence[str], version: int | None, as_json: bool
) -> None:
    """Print files, byte for byte. In JSON their contents are base64."""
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


@click.command(cls=_PathspecCommand)
@name_argument
@_revisions_and_paths_argument("[REV]")
@count_option
@click.option("--first-parent", is_flag=True, help="Do not follow what was merged in.")
@click.option("--oneline", is_flag=True, help="Only each commit's id and subject.")
@at_version
@connected
def log(
    client: Client,
    name: str,
    words: Sequence[str],
    count: int | None,
    first_parent: bool,
    oneline: bool,
    version: int | None,
    as_json: bool,
) -> None:
    """List commits, newest first. REV may be a range, such as main..agent/7.

    A PATH is a pathspec, such as '*.py' or ':!tests'.
    """

    def text(commit: Commit) -> str:
        if oneline:
            subject = printable(commit.subject, kept="\t")
            return f"{commit.oid} {subject}\n"
        message = printable(commit.message, kept="\t\n").strip("\n")
        author = commit.author
        who = printable(f"{author.name} <{author.email}>")
        lines = [f"commit {commit.oid}", f"Author: {who}", f"Date:   {author.time}"]
        for status in commit.statuses:
            lines.append(printable(f"Check:  {status.check}: {status.state} {status.link}".rstrip()))
        return "\n".join([*lines, "", indent(message, "    ")]) + "\n\n"

    [revision], paths = _revisions_and_paths(words, 1)
    exclude, revision = _split_range(revision)
    listing = client.log(
        name,
        revision,
        exclude=exclude,
        paths=paths,
        first_parent=first_parent,
        version=version or 0,
        page_size=min(count or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX),
    )
    if not print_items("commits", listing, as_json, text, count):
        _refuse_revision_as_path(client, name, paths, version)


@click.command(cls=_PathspecCommand)
@name_argument
@_revisions_and_paths_argument("[BASE] REV")
@click.option("--name-status", is_flag=True, help="Only the paths, and what became of each.")
@at_version
@connected
def diff(
    client: Client,
    name: str,
    words: Sequence[str],
    name_status: bool,
    version: int | None,
    as_json: bool,
) -> None:
    """Show what changes from BASE to REV; or with one revision, what that commit changed.

    A PATH is a pathspec, such as '*.py' or ':!tests'.
    """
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
    revisions, paths = _revisions_and_paths(words, 1 if is_range else 2)
    if is_range or not revisions[1]:
        base, revision = _split_range(revisions[0])
    else:
        base, revision = revisions
    listing = client.diff(name, base, revision, paths=paths, names_only=name_status, version=version or 0)
    if not print_items("files", listing, as_json, text):
        _refuse_revision_as_path(client, name, paths, version)
    if truncated_paths:
        path = printable(truncated_paths[0])
        raise RavennaError(f"the patch of {path} is too long, and was cut short; use a clone")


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


@click.command(cls=_PathspecCommand)
@name_argument
@click.argument("pattern")
@_revisions_and_paths_argument("[REV]")
@click.option("-F", "--fixed", is_flag=True, help="PATTERN is plain text.")
@click.option("-i", "--ignore-case", is_flag=True)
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

    [revision], paths = _revisions_and_paths(words, 1)
    listing = client.grep(
        name, pattern, revision, paths=paths, fixed=fixed, ignore_case=ignore_case, version=version or 0
    )
    if not print_items("matches", listing, as_json, line, count):
        _refuse_revision_as_path(client, name, paths, version)
        raise NotFound("nothing matches")


def _revisions_and_paths(words: Sequence[str], count: int) -> tuple[list[str], list[str]]:
    """Split the words into exactly `count` revisions, and the paths.

    Revisions that were left out are empty. With no --, the first words are revisions, unless they can only be
    pathspecs.
    """
    halves = _split_at_dashes(words)
    if halves:
        revisions, paths = halves
        if len(revisions) > count:
            raise _extra_revision(revisions[count])
    else:
        revisions = list(takewhile(lambda word: not _ONLY_A_PATHSPEC.search(word), words[:count]))
        paths = list(words[len(revisions) :])
    return revisions + [""] * (count - len(revisions)), paths


def _split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Return the words before the -- that ends the revisions, and those after it, or else None."""
    after_dashes = click.get_current_context().meta.get(_AFTER_DASHES)
    if after_dashes is not None and after_dashes <= len(words):
        position = len(words) - after_dashes
        return list(words[:position]), list(words[position:])
    if "--" in words:  # The first one only ended the options, as before a pattern that starts with -.
        position = words.index("--")
        return list(words[:position]), list(words[position + 1 :])
    return None


def _refuse_revision_as_path(client: Client, name: str, paths: Sequence[str], version: int | None) -> None:
    """After an empty result, raise if a word that was taken for a path is a revision.

    Git would take `main topic` or `main ^topic` for two revisions, so an empty result would mislead.
    """
    if _split_at_dashes(click.get_current_context().params["words"]):
        return
    for path in paths[:_LOOKUPS_MAX]:
        revision = path.removeprefix("^")
        if not revision or _ONLY_A_PATHSPEC.search(revision):
            continue
        try:
            client.resolve(name, revision, version=version or 0)
        except (NotFound, InvalidArgument):
            continue
        raise _extra_revision(path)


def _extra_revision(word: str) -> click.UsageError:
    return click.UsageError(f"'{printable(word)}' is one revision too many; if it is a path, put it after --")


def _split_range(text: str) -> tuple[str, str]:
    """Split BASE..REV. As in git, an end that is left out is HEAD. With no dots, the base is empty."""
    if "..." in text:
        raise click.UsageError("a range has two dots; `ravenna merge-base` finds where two branches part")
    base, dots, revision = text.rpartition("..")
    if dots and not base:
        base = "HEAD"
    return base, revision  # To the API, an empty revision is HEAD already.


COMMANDS = [resolve, refs, ls, cat, log, diff, merge_base, grep]
