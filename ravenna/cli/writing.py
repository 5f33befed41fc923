"""The commands that change a repository with no clone."""

import os
import re
from collections.abc import Callable, Sequence

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    name_argument,
    printable,
    progress_lines,
    whole_number,
)
from ravenna.client import (
    Client,
    CommitResult,
    Conflict,
    LimitExceeded,
    Person,
    QueueEntry,
    RefUpdate,
    Refused,
    UpdatedRefs,
)
from ravenna.client.waiting import OnEntry
from ravenna.limits import Limits
from ravenna.proto.conflict_text import detail_lines
from ravenna.proto.spelling import fields_of
from ravenna.units import size_text

_PERSON = re.compile(r"(?P<name>[^<>]*)(?:<(?P<email>[^<>]*)>\s*)?")
_GIT_MODES = {"644": "100644", "755": "100755"}  # by the short forms that --mode takes too


def _given_branch(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    """Parse --branch. An empty one is mostly an unset variable, and must not mean the default branch."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty; for the default branch, leave it out")
    return api_text(text or "")


branch_option = click.option(
    "-b",
    "--branch",
    callback=_given_branch,
    metavar="BRANCH",
    help="The branch to change, if not the default one.",
)
put_option = click.option(
    "--put", "puts", multiple=True, metavar="PATH=FILE", help="Write FILE to PATH; - is stdin. Repeatable."
)
delete_option = click.option(
    "--delete",
    "deletes",
    type=api_text,
    multiple=True,
    metavar="PATH",
    help="Delete a file or a folder. Repeatable.",
)
author_option = click.option(
    "--author", type=api_text, default="", metavar="'NAME <EMAIL>'", help="By default, the token's name."
)
key_option = click.option(
    "--key", type=api_text, metavar="KEY", default="", help="An idempotency key, which makes a retry safe."
)
no_wait_option = click.option(
    "--no-wait",
    "--nowait",
    "no_wait",
    is_flag=True,
    help="If the branch requires checks, only join its queue, and print the entry's id.",
)
push_option = click.option(
    "-o",
    "--push-option",
    "options",
    type=api_text,
    multiple=True,
    metavar="TEXT",
    help="Record this with the event, as `git push -o` does. Repeatable.",
)


@click.command()
@name_argument
@branch_option
@click.option(
    "-m",
    "--message",
    type=api_text,
    metavar="TEXT",
    required=True,
    multiple=True,
    help="The commit's message. Repeat it for more paragraphs.",
)
@click.option(
    "--expect", type=api_text, metavar="COMMIT", help="Where the branch must be; '' if it must not exist."
)
@click.option("--from", "start", type=api_text, default="", metavar="REV", help="Where a new branch starts.")
@put_option
@click.option(
    "--replace",
    "replacements",
    type=(api_text, str, str),
    multiple=True,
    metavar="PATH OLD NEW",
    help="OLD must occur in the file exactly once. Repeatable.",
)
@click.option(
    "--patch",
    "patches",
    multiple=True,
    metavar="FILE",
    help="As `git apply` takes it; - is stdin. Repeatable.",
)
@delete_option
@click.option(
    "--rename", "renames", multiple=True, metavar="OLD=NEW", help="Move a file or a folder. Repeatable."
)
@click.option(
    "--mode",
    "modes",
    multiple=True,
    metavar="PATH=MODE",
    help="644, 755, or 120000 for a symlink. Repeatable.",
)
@author_option
@click.option(
    "--land",
    is_flag=True,
    help="Land it, so the branch may have moved on from --expect. With no --expect, it may add files, "
    "and --replace and --patch apply to the tip as it is then.",
)
@click.option("--allow-empty", is_flag=True, help="Commit even if no file changes.")
@no_wait_option
@key_option
@push_option
@client_command
def commit(
    client: Client,
    name: str,
    branch: str,
    message: Sequence[str],
    expect: str | None,
    start: str,
    puts: Sequence[str],
    replacements: Sequence[tuple[str, str, str]],
    patches: Sequence[str],
    deletes: Sequence[str],
    renames: Sequence[str],
    modes: Sequence[str],
    author: str,
    land: bool,
    allow_empty: bool,
    no_wait: bool,
    key: str,
    options: Sequence[str],
) -> Result:
    """Commit changes to files, and print the commit's id. A branch that does not exist is created."""
    if not (puts or replacements or patches or deletes or renames or modes or allow_empty):
        raise click.UsageError("give --put, --replace, --patch, --delete, --rename, --mode or --allow-empty")
    person = parse_author(author)
    sources = _parse_pairs("--put", puts, _is_stdin_or_exists)
    if [*sources.values(), *patches].count("-") > 1:
        raise click.UsageError("only one --put or --patch can read stdin")
    files = _read_files(sources)
    diffs = _read_files({str(number): file for number, file in enumerate(patches)}).values()
    new_paths = _parse_pairs("--rename", renames)
    given_modes = _parse_pairs("--mode", modes, str.isdigit)
    return commit_result(
        lambda on_progress: client.commit(
            name,
            branch,
            "\n\n".join(message),
            put=files,
            replace=[(path, os.fsencode(old), os.fsencode(new)) for path, old, new in replacements],
            patch=diffs,
            delete=deletes,
            rename=new_paths,
            modes={path: _GIT_MODES.get(mode, mode) for path, mode in given_modes.items()},
            expected=expect,
            start=start,
            land=land,
            author=person,
            allow_empty=allow_empty,
            idempotency_key=key,
            push_options=options,
            wait=not no_wait,
            on_progress=on_progress,
        )
    )


@click.command()
@name_argument
@click.argument("updates", metavar="[REV]:REF[:EXPECTED]...", type=api_text, nargs=-1, required=True)
@key_option
@push_option
@client_command
def update_refs(
    client: Client, name: str, updates: Sequence[str], key: str, options: Sequence[str]
) -> Result:
    """Move, create and delete refs, all or none.

    main:tags/v1 points that tag at main, and :old deletes that branch. EXPECTED is the id
    that the ref must have; left empty after its colon, the ref must not exist.
    """
    parsed = [_parse_update(update) for update in updates]
    return _moves_result(client.update_refs(name, parsed, idempotency_key=key, push_options=options))


@click.command()
@name_argument
@click.argument("ref", type=api_text)
@click.option(
    "--to", "version", type=whole_number(1, 2**63), metavar="VERSION", help="Where it was at this version."
)
@click.option(
    "--expect", type=api_text, metavar="ID", help="Where the ref must be. Empty: it must not exist."
)
@click.option("--dry-run", is_flag=True, help="Only print the move that it would make.")
@client_command
def undo(
    client: Client, name: str, ref: str, version: int | None, expect: str | None, dry_run: bool
) -> Result:
    """Put a ref back where it was before its last change. REF is a branch, a tag or a full name."""
    return _moves_result(client.undo(name, ref, to_version=version or 0, expected=expect, dry_run=dry_run))


def parse_author(text: str) -> Person:
    """Parse the argument of --author."""
    person = _PERSON.fullmatch(text)
    if not person:
        raise click.UsageError("write --author as 'NAME <EMAIL>'")
    return Person(name=person["name"], email=person["email"])


def read_puts(arguments: Sequence[str]) -> dict[str, bytes]:
    """Read the files that the arguments of --put name, and return their contents by path."""
    return _read_files(_parse_pairs("--put", arguments, _is_stdin_or_exists))


def _parse_update(text: str) -> RefUpdate:
    """Parse [REV]:REF[:EXPECTED]."""
    match text.split(":"):
        case [new, ref]:
            return RefUpdate(ref=ref, new=new, delete=not new)
        case [new, ref, expected]:
            return RefUpdate(ref=ref, new=new, delete=not new, expected=expected)
    raise click.UsageError(f"write '{printable(text)}' as REV:REF, or as :REF to delete it")


def commit_result(call: Callable[[OnEntry], CommitResult], is_dry_run: bool = False) -> Result:
    """Make a call that commits or lands. A conflict or a refusal fails the command, but --json shows it."""
    try:
        with progress_lines() as show:

            def on_progress(entry: QueueEntry) -> None:
                show(printable(f"{entry.progress} (entry {entry.id})"))

            result = call(on_progress)
    except Refused as refusal:
        entry = refusal.entry
        summary, *output = str(refusal).split("\n")
        for line in output:  # It comes first, so that the failure is the last line, as for any command.
            click.echo(line, err=True)
        fields = fields_of(CommitResult(outcome=entry.outcome, version=entry.version, entry_id=entry.id))
        fields["reason"] = entry.reason
        if entry.HasField("status"):
            fields["status"] = fields_of(entry.status)
        return Result(fields, "", failure=printable(summary))
    except Conflict as conflict:
        refused = CommitResult(
            outcome="conflict",
            conflicts=conflict.paths,
            conflict_details=conflict.details,
            dry_run=is_dry_run,
        )
        lines = []
        for detail in conflict.details:
            lines += [f"conflict: {printable(detail.path)}", *detail_lines(detail)]
        return Result(fields_of(refused), "\n".join(lines), failure=str(conflict))
    if is_dry_run:
        return Result(fields_of(result), result.outcome)
    return Result(fields_of(result), str(result.entry_id) if result.outcome == "queued" else result.commit)


def _moves_result(result: UpdatedRefs) -> Result:
    lines = [f"{printable(move.ref)}: {move.old or 'none'} -> {move.new or 'none'}" for move in result.moves]
    if result.dry_run:
        lines.append("Nothing was changed.")
    return Result(fields_of(result), "\n".join(lines))


def _parse_pairs(
    flag: str, arguments: Sequence[str], may_be_value: Callable[[str], bool] = bool
) -> dict[str, str]:
    """Parse the PATH=VALUE arguments of a flag, into values by path.

    Either side may hold = too, as long as `may_be_value` leaves only one way to split the argument.
    """
    pairs: dict[str, str] = {}
    for argument in arguments:
        splits = [(argument[: sign.start()], argument[sign.end() :]) for sign in re.finditer("=", argument)]
        if len(splits) > 1:
            plausible = [(path, value) for path, value in splits if may_be_value(value)]
            splits = plausible or splits[-1:]  # With none, a later error says what is wrong with the value.
        if len(splits) != 1:
            advice = "it is ambiguous; write an = in a path as \\x3d" if splits else "it needs an ="
            raise click.UsageError(f"{flag} '{printable(api_text(argument))}': {advice}")
        [(path, value)] = splits
        if path in pairs:
            raise click.UsageError(f"{flag} has '{printable(api_text(path))}' twice")
        pairs[path] = value
    return pairs


def _is_stdin_or_exists(file: str) -> bool:
    return file == "-" or os.path.exists(os.path.expanduser(file))


def _read_files(files: dict[str, str]) -> dict[str, bytes]:
    """Read the local file for each path, but no more in all than one commit may bring."""
    if list(files.values()).count("-") > 1:
        raise click.UsageError("only one --put can read stdin")
    limit = Limits().api.commit_request_bytes_max
    bytes_left = limit
    contents = {}
    for path, file in files.items():
        try:
            with click.open_file(os.path.expanduser(file), "rb") as source:
                contents[path] = source.read(bytes_left + 1)
        except OSError as error:
            raise click.UsageError(f"cannot read '{printable(api_text(file))}': {error.strerror}") from None
        bytes_left -= len(contents[path])
        if bytes_left < 0:
            raise LimitExceeded(f"the files are over the limit of {size_text(limit)}; push them with git")
    return contents


COMMANDS = [commit, update_refs, undo]
