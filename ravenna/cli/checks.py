"""`ravenna check`: set and list the statuses of a commit, and run a check on a merge queue's candidates."""

import json
import signal
import threading
from pathlib import Path

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    data_option,
    duration,
    find_credentials,
    json_option,
    name_argument,
    printable,
    table,
)
from ravenna.cli.matches import note
from ravenna.client import Client
from ravenna.client.discovery import LOGIN
from ravenna.client.logins import logins_path
from ravenna.proto.spelling import fields_of

_SHORT_COMMIT_DIGITS = 12
_check_argument = click.argument("check_name", metavar="CHECK", type=api_text)


@click.group()
def check() -> None:
    """Report the results of checks, and run them."""


@check.command("set")
@name_argument
@click.argument("revision", metavar="COMMIT", type=api_text)
@_check_argument
@click.argument("state", type=click.Choice(["success", "failure", "pending", "error"]))
@click.option("--description", default="", type=api_text, metavar="TEXT", help="One line about the result.")
@click.option("--link", default="", type=api_text, metavar="URL", help="Where to read more, such as a log.")
@client_command
def set_status(
    client: Client, name: str, revision: str, check_name: str, state: str, description: str, link: str
) -> Result:
    """Set the status of one check of a commit.

    It replaces what that check has said of the commit before. The token must have --checks.
    """
    status = client.set_status(name, revision, check_name, state, description=description, link=link)
    commit = status.commit[:_SHORT_COMMIT_DIGITS]
    return Result(fields_of(status), f"Set {printable(status.check)} to {status.state} on {commit}.")


@check.command("list")
@name_argument
@click.argument("revision", metavar="[COMMIT]", default="", type=api_text)
@click.option("--output", "with_output", is_flag=True, help="Also show the end of what each check printed.")
@client_command
def list_statuses(client: Client, name: str, revision: str, with_output: bool) -> Result:
    """List the statuses of a commit, by default of the default branch."""
    found = client.statuses(name, revision)
    if not found.statuses:
        return Result(fields_of(found), f"No check has reported on {found.commit[:_SHORT_COMMIT_DIGITS]}.")
    rows = [
        [printable(cell) for cell in (one.check, one.state, one.actor, one.time, one.description, one.link)]
        for one in found.statuses
    ]
    parts = [table(["CHECK", "STATE", "BY", "TIME", "DESCRIPTION", "LINK"], rows)]
    if with_output:
        outputs = [f"{one.check}:\n{one.output.rstrip()}" for one in found.statuses if one.output]
        parts += [printable(output, kept="\n\t") for output in outputs]
    return Result(fields_of(found), "\n\n".join(parts))


@check.command()
@name_argument
@_check_argument
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Test N at once.  [default: 1]"
)
@click.option(
    "--branch",
    type=api_text,
    metavar="BRANCH",
    help="Test only its candidates.  [default: all that require the check]",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=duration,
    metavar="DURATION",
    help="A command that takes longer fails.  [default: the timeout of the branch's rule]",
)
@click.option(
    "--work-dir",
    "work_directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="For the checkouts, and what is fetched.  [default: a temporary one]",
)
@data_option
@json_option
def run(
    name: str,
    check_name: str,
    command: tuple[str, ...],
    jobs: int,
    branch: str | None,
    timeout_seconds: int | None,
    work_directory: Path | None,
    data: Path | None,
    as_json: bool,
) -> None:
    """Run a command in a checkout of each candidate of the merge queue, and report the result.

    The check passes if COMMAND exits with status 0. It runs until it is stopped, and shares the work with any
    other runners. The token must have --checks. COMMAND is agents' code: it is not given the token, but it
    can do whatever your user can, unless you confine it.
    """
    from ravenna.runner import runner

    if branch == "":
        raise click.UsageError("--branch is empty; give a branch, or leave it out")
    if timeout_seconds == 0:
        raise click.UsageError("--timeout must be at least a second")
    credentials = find_credentials(data)
    token_file = str(logins_path()) if credentials.source == LOGIN else credentials.source
    if Path(token_file).is_absolute():
        note(f"the token is from {token_file}, which the command can read unless it is confined")

    def show(report: runner.Report) -> None:
        if report.event == "note":
            note(report.description)
        elif as_json:
            click.echo(json.dumps(report._asdict()))
        else:
            words = [report.ref.removeprefix("refs/heads/"), f"{report.event}:", report.description]
            click.echo(printable(" ".join(words).strip()))

    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: stop.set())
    options = runner.Options(
        name, check_name.strip(), command, jobs, branch or "", timeout_seconds, work_directory
    )
    runner.run(credentials, options, show, stop)
