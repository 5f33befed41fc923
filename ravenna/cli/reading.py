"""The commands that read a repository with no clone."""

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

_revision = click.argument("revision", metavar="[REV]", type=api_text, default="")
_ONLY_A_PATHSPEC = re.compile(r"^:|[*?\[]")  # No revision looks like this.
_AFTER_DASHES = "ravenna.after_dashes"  # a key of the click context's `meta`
_LOOKUPS_MAX = 4  # of paths that may be revisions


class _PathspecCommand(click.Command):
    """A command in which, as in git, -- parts revisions from paths. Click drops it, so note where it was."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1
        return super().parse_args(ctx, args)


def _words(revisions: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.argument("words", metavar=f"{revisions} [[--] PATH...]", type=api_text, nargs=-1)


@click.command()
@name_argument
@_revision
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
@_revision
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
        return f"{details}{printable(entry.path)}{'/' * (entry.kind == 'folder')}\n"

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
        missing = [
            f"there is no path '{printable(file.path)}' in that revision"
            for file in found.files
            if file.missing
        ]
        print_result(Result(fields_of(found), "", next(iter(missing), None)), as_json)
        return
    if len(paths) > 1:  # All come from one version.
        revision, version = client.resolve(name, revision, version=version or 0).oid, None
    for path in paths:
        sys.stdout.buffer.writelines(client.stream_file(name, revision, path, version=version or 0))
    sys.stdout.buffer.flush()


@click.command(cls=_PathspecCommand)
@name_argument
@_words("[REV]")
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
        message, author = printable(commit.message, "\t\n").rstrip("\n"), commit.author
        if oneline:
            return f"{commit.oid} {next(iter(message.splitlines()), '')}\n"
        who = printable(f"{author.name} <{author.email}>")
        return f"commit {commit.oid}\nAuthor: {who}\nDate:   {author.time}\n\n{indent(message, '    ')}\n\n"

    [revision], paths = _revisions_and_paths(words, 1)
    exclude, revision = _range(revision)
    listing = client.log(
        name,
        revision,
        exclude=exclude,
        paths=paths,
        first_parent=first_parent,
        version=version or 0,
        page_size=min(count or 1000, 1000),
    )
    if not print_items("commits", listing, as_json, text, count):
        _refuse_revision_as_path(client, name, paths, version)


@click.command(cls=_PathspecCommand)
@name_argument
@_words("[BASE] REV")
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
    cut = []

    def text(file: FileDiff) -> str | bytes:
        if name_status:
            return "\t".join(map(printable, filter(None, [file.status, file.old_path, file.path]))) + "\n"
        cut.extend([file.path] * file.truncated)
        return (
            printable(file.patch, "\t\r\n")
            if file.patch and sys.stdout.isatty()
            else file.patch or file.patch_bytes
        )

    is_range = bool(words) and ".." in words[0]
    revisions, paths = _revisions_and_paths(words, 1 if is_range else 2)
    base, revision = _range(revisions[0]) if is_range or not revisions[1] else revisions
    file_count = print_items(
        "files",
        client.diff(name, base, revision, paths=paths, names_only=name_status, version=version or 0),
        as_json,
        text,
    )
    if not file_count:
        _refuse_revision_as_path(client, name, paths, version)
    if cut:
        raise RavennaError(f"the patch of {printable(cut[0])} is too long, and was cut short; use a clone")


@click.command()
@name_argument
@click.argument("first", metavar="REV", type=api_text)
@click.argument("second", metavar="REV", type=api_text)
@at_version
@client_command
def merge_base(client: Client, name: str, first: str, second: str, version: int | None) -> Result:
    """Print the best common ancestors of two commits."""
    found = client.merge_base(name, first, second, version=version or 0)
    return Result(
        fields_of(found),
        "\n".join(found.commits),
        None if found.commits else "they have no history in common",
    )


@click.command(cls=_PathspecCommand)
@name_argument
@click.argument("pattern")
@_words("[REV]")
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
        text = printable(match.line.removesuffix("\r"), "\t")
        return f"{printable(match.path)}:{match.line_number}:{text}{'...' * match.truncated}\n"

    [revision], paths = _revisions_and_paths(words, 1)
    listing = client.grep(
        name, pattern, revision, paths=paths, fixed=fixed, ignore_case=ignore_case, version=version or 0
    )
    if not print_items("matches", listing, as_json, line, count):
        _refuse_revision_as_path(client, name, paths, version)
        raise NotFound("nothing matches")


def _revisions_and_paths(words: Sequence[str], count: int) -> tuple[list[str], list[str]]:
    """`count` revisions, of which those that were left out are empty, and then the paths."""
    if parted := _part_at_dashes(words):
        revisions, paths = parted
        if len(revisions) > count:
            raise _extra_revision(revisions[count])
    else:
        revisions = list(takewhile(lambda word: not _ONLY_A_PATHSPEC.search(word), words[:count]))
        paths = list(words[len(revisions) :])
    return revisions + [""] * (count - len(revisions)), paths


def _part_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """The words before the -- that ends the revisions, and those after it. None if there is no such --."""
    after_dashes = click.get_current_context().meta.get(_AFTER_DASHES)
    if after_dashes is not None and after_dashes <= len(words):
        at = len(words) - after_dashes
        return list(words[:at]), list(words[at:])
    if "--" in words:  # The first one only ended the options, as before a pattern that starts with -.
        at = words.index("--")
        return list(words[:at]), list(words[at + 1 :])
    return None


def _refuse_revision_as_path(client: Client, name: str, paths: Sequence[str], version: int | None) -> None:
    """For an empty result. Git would take `main topic` or `main ^topic` for two revisions."""
    if _part_at_dashes(click.get_current_context().params["words"]):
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


def _range(text: str) -> tuple[str, str]:
    """As in git, an end that is left out is HEAD."""
    if "..." in text:
        raise click.UsageError("a range has two dots; `ravenna merge-base` finds where two branches part")
    base, dots, revision = text.rpartition("..")
    return base or ("HEAD" if dots else ""), revision


COMMANDS = [resolve, refs, ls, cat, log, diff, merge_base, grep]
