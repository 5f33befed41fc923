"""The commands that land stored commits, that merge, and that revert."""

from collections.abc import Sequence

import click

from ravenna.cli.common import Result, api_text, client_command, name_argument, whole_number
from ravenna.cli.writing import (
    author_option,
    branch_option,
    commit_result,
    delete_option,
    key_option,
    no_wait_option,
    parse_author,
    push_option,
    put_option,
    read_puts,
)
from ravenna.client import Client, CommitResult
from ravenna.client.waiting import OnEntry
from ravenna.errors import FailedPrecondition


@click.command()
@name_argument
@click.argument("revision", metavar="REV", type=api_text)
@branch_option
@click.option("--dry-run", is_flag=True, help="Only print the outcome that it would have.")
@click.option("--squash", is_flag=True, help="Land the commits as one.")
@click.option(
    "-m",
    "--message",
    type=api_text,
    metavar="TEXT",
    multiple=True,
    help="The message of the squash. Repeat it for more paragraphs.",
)
@click.option("--delete-source", is_flag=True, help="Then delete the branch REV, unless it has moved on.")
@no_wait_option
@key_option
@push_option
@client_command
def land(
    client: Client,
    name: str,
    revision: str,
    branch: str,
    dry_run: bool,
    squash: bool,
    message: Sequence[str],
    delete_source: bool,
    no_wait: bool,
    key: str,
    options: Sequence[str],
) -> Result:
    """Put the commits of REV onto a branch, and print where the branch then is."""

    def call(on_progress: OnEntry) -> CommitResult:
        result = client.land(
            name,
            branch,
            revision,
            dry_run=dry_run,
            squash=squash,
            message="\n\n".join(message),
            delete_source=delete_source,
            idempotency_key=key,
            push_options=options,
            wait=not no_wait,
            on_progress=on_progress,
        )
        if delete_source and not dry_run and not result.source_deleted:
            raise FailedPrecondition(
                f"it has landed as {result.commit}, but the source has moved on or could not be deleted"
            )
        return result

    return commit_result(call, dry_run)


@click.command()
@name_argument
@click.argument("source", metavar="FROM", type=api_text)
@branch_option
@put_option
@delete_option
@click.option(
    "-m",
    "--message",
    type=api_text,
    metavar="TEXT",
    multiple=True,
    help="The merge's message. Repeat it for more paragraphs.",
)
@click.option("--expect", type=api_text, metavar="COMMIT", help="Where the branch must be.")
@author_option
@key_option
@push_option
@client_command
def merge(
    client: Client,
    name: str,
    source: str,
    branch: str,
    puts: Sequence[str],
    deletes: Sequence[str],
    message: Sequence[str],
    expect: str | None,
    author: str,
    key: str,
    options: Sequence[str],
) -> Result:
    """Bring FROM into a branch as `git merge` does, and print where the branch then is.

    Each path that conflicts must be settled with --put or --delete.
    """
    files = read_puts(puts)
    return commit_result(
        lambda _on_progress: client.merge(
            name,
            branch,
            source,
            put=files,
            delete=deletes,
            message="\n\n".join(message),
            expected=expect,
            author=parse_author(author),
            idempotency_key=key,
            push_options=options,
        )
    )


@click.command()
@name_argument
@click.argument("commits", metavar="[COMMIT]...", type=api_text, nargs=-1)
@branch_option
@click.option("--landing", is_flag=True, help="Revert the whole landing that brought each COMMIT.")
@click.option(
    "--version",
    "versions",
    type=whole_number(1, 2**63),
    multiple=True,
    metavar="VERSION",
    help="Revert the landing that made this version. Repeatable.",
)
@click.option(
    "--mainline", type=whole_number(1, 2**31), metavar="N", help="For a merge: the parent to go back to."
)
# It has no -m, which in `git revert` is the mainline.
@click.option(
    "--message",
    type=api_text,
    metavar="TEXT",
    multiple=True,
    help="In place of git's subject. Repeat it for more paragraphs.",
)
@click.option("--dry-run", is_flag=True, help="Only print the outcome that it would have.")
@no_wait_option
@key_option
@push_option
@client_command
def revert(
    client: Client,
    name: str,
    commits: Sequence[str],
    branch: str,
    landing: bool,
    versions: Sequence[int],
    mainline: int | None,
    message: Sequence[str],
    dry_run: bool,
    no_wait: bool,
    key: str,
    options: Sequence[str],
) -> Result:
    """Undo commits of a branch with new commits, and print where the branch then is.

    They land through the branch's queue, all or none, so later work stays and its rules hold.
    """

    def call(on_progress: OnEntry) -> CommitResult:
        result = client.revert(
            name,
            branch,
            commits,
            landing=landing,
            versions=versions,
            mainline=mainline or 0,
            message="\n\n".join(message),
            dry_run=dry_run,
            idempotency_key=key,
            push_options=options,
            wait=not no_wait,
            on_progress=on_progress,
        )
        if result.outcome == "unchanged" and not dry_run:
            click.echo("unchanged: the branch no longer has that change, so nothing was reverted", err=True)
        return result

    return commit_result(call, dry_run)


COMMANDS = [land, merge, revert]
