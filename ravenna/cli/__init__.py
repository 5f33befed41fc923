"""The `ravenna` command. A command's docstring is its `--help`.

- `common`: what the client commands share. `matches`: their notes on what a ref pattern matches.
- `repo`, `rules`, `queue`, `tokens`, `recall`, `hooks`, `maintenance`, `cluster`: those that manage a server.
- `reading`, `writing`, `landing`, `events`: those that work on a repository with no clone.
- `reviewing`: diffs, blames and what has landed. `revision_arguments`: what it shares with `reading`.
- `overlaps`: the other work that touches a branch's files.
- `checks`: statuses, and the runner of checks.
- `purge`: erasing one object.
- `login`, `git_config`, `asking_git`: keeping a token, for these commands and for git.
- `mirror`, `mirror_schedule`, `mirror_status`, `bench`: syncs, and the load harness.
- `serve`, `recovery`: the commands that open the stores. `stores` makes their flags, and `config` loads their
  settings.

Every command imports all of these but `config`, so they import the server's code only inside functions.
"""

import os
import re
import sys

import click

from ravenna import __version__
from ravenna.cli import landing, reading, reviewing, writing
from ravenna.cli.bench import bench
from ravenna.cli.checks import check
from ravenna.cli.cluster import cluster, top
from ravenna.cli.events import history, watch
from ravenna.cli.hooks import hook
from ravenna.cli.login import git_credential, login, logout, whoami
from ravenna.cli.maintenance import backup, compact, fsck, gc
from ravenna.cli.mirror import mirror
from ravenna.cli.overlaps import overlaps
from ravenna.cli.purge import purge
from ravenna.cli.queue import queue
from ravenna.cli.recovery import export, move, restore
from ravenna.cli.repo import repo
from ravenna.cli.rules import expire, protect, unprotect
from ravenna.cli.serve import serve
from ravenna.cli.tokens import token
from ravenna.errors import RavennaError

# The user and password in a URL. An error may repeat a URL that was given where something else belongs.
_CREDENTIALS = re.compile(r"(?<=://)\S*@")
_INTERRUPTED_STATUS = 130  # what a shell reports for a program that Ctrl-C has ended


@click.group(
    commands=[
        serve,
        repo,
        token,
        protect,
        unprotect,
        expire,
        queue,
        top,
        compact,
        gc,
        purge,
        fsck,
        cluster,
        backup,
        move,
        restore,
        login,
        logout,
        whoami,
        git_credential,
        *reading.COMMANDS,
        *reviewing.COMMANDS,
        *writing.COMMANDS,
        overlaps,
        *landing.COMMANDS,
        watch,
        history,
        hook,
        check,
        mirror,
        export,
        bench,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="ravenna")
def command() -> None:
    """Git storage for fleets of coding agents.

    Client commands find the server by RAVENNA_URL and RAVENNA_TOKEN, by `ravenna login`, or by the data
    folder. A NAME is owner/name, or the repository's Git URL.
    """


def main() -> None:
    """Run the command line, and exit. Every failure is one line on stderr."""
    try:
        sys.exit(command(prog_name="ravenna", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        text = _CREDENTIALS.sub("", " ".join(error.format_message().split()))
        print(f"ravenna: {text}", file=sys.stderr)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(_INTERRUPTED_STATUS)
    except RavennaError as error:
        is_server_fault = error.http_status >= 500  # Its operator can then find the request in the log.
        trace = f" (request {error.request_id})" if error.request_id and is_server_fault else ""
        sys.exit(f"ravenna: {_CREDENTIALS.sub('', str(error))}{trace}")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # It may be the output that failed, and would again.
        sys.exit(f"ravenna: {error}")
