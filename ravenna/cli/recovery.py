"""`ravenna move`, `ravenna restore` and `ravenna export`. They open the stores themselves, with no server.

Each imports the server's code only when it runs, so that client commands start without it.
"""

import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ravenna import layout, urls
from ravenna.cli.common import (
    Result,
    given_clone_url,
    json_option,
    name_argument,
    print_result,
    progress_lines,
    table,
)
from ravenna.cli.stores import StoreCommand
from ravenna.client.discovery import local_server
from ravenna.runtime import time_text
from ravenna.units import size_text

if TYPE_CHECKING:
    from ravenna.cli.config import Config
    from ravenna.recovery.export import ExportResult
    from ravenna.recovery.restore import RestoreResult


@click.command(cls=StoreCommand)
@click.option("--from-blob", metavar="URL", help="The blob store that it has now.  [default: DATA/blobs]")
@json_option
def move(config: "Config", from_blob: str | None, as_json: bool) -> None:
    """Move the stopped installation in DATA to --etcd and --blob, and verify it there.

    If it is interrupted, run it again.
    """
    import uvloop

    from ravenna.services.node.offline import run_move

    etcd = config.etcd_access
    if not etcd or not config.blob:
        raise click.UsageError("say where to, with --etcd and --blob")
    with progress_lines() as report:
        moved = uvloop.run(run_move(config.data, from_blob, etcd, config.blob, report))
    lines = [
        *moved.problems,
        f"Moved and verified {moved.repositories} repositories, of {size_text(moved.size_bytes)}.",
        "Start every node with these --etcd and --blob, and with the same admin token as before.",
    ]
    failure = f"the move is done, but fsck found {len(moved.problems)} problem(s)" if moved.problems else None
    print_result(Result(moved._asdict(), "\n".join(lines), failure), as_json)


@click.command(cls=StoreCommand)
@click.option("--yes", is_flag=True, help="Confirm it.")
@click.option(
    "--skip-damaged", is_flag=True, help="Finish without the repositories whose archives are damaged."
)
@click.option(
    "--roll-back",
    is_flag=True,
    help="Take each damaged repository back to its newest whole version, for good.",
)
@json_option
def restore(config: "Config", yes: bool, skip_damaged: bool, roll_back: bool, as_json: bool) -> None:
    """Make a log from a backup, or from a blob store whose log is lost, in an empty --etcd or else in DATA.

    A backup becomes the blob store, and brings its tokens and webhooks. Without one, the last writes
    before the loss may be missing, and every token is revoked. If it is interrupted, run it again.
    """
    began_ms = int(time.time() * 1000)  # before the imports below, which take a while

    import uvloop

    from ravenna.services.node.offline import run_restore

    if not yes:
        raise click.UsageError(
            "a restore shuts the old log out of the blob store for good, and makes a backup a live store; "
            "if that is what you want, add --yes"
        )
    with progress_lines() as report:
        done = uvloop.run(
            run_restore(
                config.data, config.etcd_access, config.blob, report, skip_damaged, roll_back, began_ms
            )
        )
    print_result(_restore_result(done, skip_damaged), as_json)


def _restore_result(done: "RestoreResult", skip_damaged: bool) -> Result:
    rows = [(found.name, found.id, _time(found.last_change_ms) or "") for found in done.repositories]
    since = _time(done.complete_ms)
    lines = [table(("REPOSITORY", "ID", "LAST CHANGE OF A REF"), rows), *done.notes, *done.problems]
    if done.problems and not skip_damaged:
        failure = "not finished: put the damaged blobs back and run it again, or add --skip-damaged"
        failure += f"; the first problem: {done.problems[0]}"
    elif done.from_backup:
        failure = None
        lines += [
            f"Restored {len(rows)} repositories, as installation {done.installation_id}.",
            f"They hold all writes from before {since}. Tokens and webhooks are as they were then.",
        ]
    else:
        failure = None
        lines += [
            f"Restored {len(rows)} repositories, as installation {done.installation_id}.",
            f"Writes from {since or 'the start'} until the log was lost may be missing; "
            "all before are there, except as noted above.",
            "Every token is revoked. The admin token is a setting of the nodes, and stays as it is.",
            "Webhooks are not restored. Add them again with `ravenna hook add`.",
        ]
    fields = {
        "installation_id": done.installation_id,
        "may_be_missing_since": since,
        "repositories": [dict(zip(("name", "id", "last_change"), row, strict=True)) for row in rows],
        "notes": done.notes,
        "problems": done.problems,
    }
    return Result(fields, "\n".join(lines), failure)


@click.command(cls=StoreCommand)
@name_argument
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--id", default="", help="The repository's id. It spares a search, and finds a deleted one.")
@json_option
def export(config: "Config", name: str, directory: Path, id: str, as_json: bool) -> None:
    """Write a repository and its LFS objects to DIR, as an ordinary bare repository.

    It reads only the blob store, and needs no server.
    """
    import uvloop

    from ravenna.services.node.offline import run_export

    if id and not re.fullmatch("[0-9a-f]{32}", id):
        raise click.UsageError("--id takes a repository's id, of 32 hex digits")
    clone_url = given_clone_url()
    if clone_url:
        own_server = local_server(config.data)
        if not (own_server and urls.is_same_server(clone_url.server, own_server)):
            raise click.UsageError(
                f"export reads the blob store, which may not be that of {clone_url.server}; write {name}"
            )
    blob_url = layout.blob_url(config.blob, config.data)
    directory = directory.expanduser().resolve()
    with progress_lines() as report:
        done = uvloop.run(run_export(blob_url, name, id, directory, report))
    print_result(_export_result(done, name, directory), as_json)


def _export_result(done: "ExportResult", name: str, directory: Path) -> Result:
    changed = _time(done.last_change_ms)
    since = _time(done.complete_ms)
    last_change = f", in which a ref last changed at {changed}" if changed else ""
    lines = [
        f"Exported {name} to {directory}: {done.refs} refs and {done.lfs_objects} LFS objects.",
        f"It is version {done.version}{last_change}.",
        f"Writes after {since} may be missing if a server is running or was killed; all before are there.",
    ]
    fields = {
        "name": name,
        "id": done.id,
        "version": done.version,
        "refs": done.refs,
        "lfs_objects": done.lfs_objects,
        "last_change": changed,
        "may_be_missing_since": since,
    }
    return Result(fields, "\n".join(lines))


def _time(time_ms: int) -> str | None:
    return time_text(time_ms) if time_ms else None
