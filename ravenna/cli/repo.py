"""`ravenna repo`: the commands that create repositories, change their settings, and delete them."""

from datetime import timedelta

import click

from ravenna.cli.common import (
    Result,
    api_text,
    client_command,
    duration,
    lifetime,
    name_argument,
    progress_lines,
    rate,
    size,
)
from ravenna.cli.matches import note
from ravenna.cli.rules import rules_text
from ravenna.client import Client, Repository
from ravenna.proto.spelling import fields_of
from ravenna.units import size_text

_ttl_option = click.option(
    "--ttl",
    type=lifetime,
    default="never",
    metavar="DURATION",
    help="Delete the new repository after this time, such as 12h or 7d.  [default: never]",
)


@click.group()
def repo() -> None:
    """Create, list, show, set up, fork and delete repositories. A NAME is owner/name."""


@repo.command()
@name_argument
@click.option("--object-format", type=click.Choice(["sha1", "sha256"]), default="sha1", show_default=True)
@click.option("--default-branch", type=api_text, metavar="BRANCH", help="By default, the first one pushed.")
@_ttl_option
@client_command
def create(client: Client, name: str, object_format: str, default_branch: str | None, ttl: int) -> Result:
    """Create an empty repository, and print its Git URL."""
    created = client.create_repository(
        name, object_format=object_format, default_branch=default_branch, ttl_seconds=ttl
    )
    _note_lifetime(created)
    return Result(_fields(client, created), client.git_url(name))


@repo.command("list")
@click.argument("prefix", type=api_text, default="")
@click.option("--deleted", is_flag=True, help="Those that `ravenna repo undelete` can put back.")
@client_command
def list_(client: Client, prefix: str, deleted: bool) -> Result:
    """List the repositories, or those whose names start with PREFIX."""
    if deleted:
        summaries = list(client.list_repositories(prefix, deleted=True))
        lines = [f"{summary.name}  {summary.id}  {summary.delete_time}" for summary in summaries]
        return Result([fields_of(summary) for summary in summaries], "\n".join(lines))
    rows = [{"name": summary.name, "id": summary.id} for summary in client.list_repositories(prefix)]
    return Result(rows, "\n".join(row["name"] for row in rows))


@repo.command()
@name_argument
@client_command
def show(client: Client, name: str) -> Result:
    """Show a repository's settings and size."""
    repository = client.get_repository(name)
    fields = _fields(client, repository)
    bans = [f"{'LFS ' if ban.lfs else ''}{ban.oid} by {ban.actor} at {ban.time}" for ban in repository.bans]
    shown = {
        **fields,
        "expire_time": repository.expire_time or "never",
        "rules": "; ".join(rules_text(repository)) or "none",
        "accepted_objects": " ".join(repository.accepted_objects) or "none",
        "bans": "; ".join(bans) or "none",
    }
    width = max(len(key) for key in shown)
    return Result(fields, "\n".join(f"{key:<{width}}  {value}" for key, value in shown.items()))


@repo.command()
@name_argument
@click.argument("new_name", type=api_text)
@client_command
def rename(client: Client, name: str, new_name: str) -> Result:
    """Rename a repository, and print its new Git URL.

    Tokens for the old name stop working, and a push to it is refused until someone creates it again.
    """
    renamed = client.rename_repository(name, new_name)
    _note_lifetime(renamed)
    return Result(_fields(client, renamed), client.git_url(new_name))


@repo.command()
@name_argument
@click.argument("branch", type=api_text)
@client_command
def set_default_branch(client: Client, name: str, branch: str) -> Result:
    """Choose the branch that a clone checks out."""
    changed = client.set_default_branch(name, branch)
    return Result(_fields(client, changed), f"The default branch of {name} is {changed.default_branch}.")


@repo.command()
@name_argument
@click.argument("retention", metavar="DURATION", type=duration)
@client_command
def set_retention(client: Client, name: str, retention: int) -> Result:
    """Choose how long replaced and deleted tips are kept, such as 12h or 30d."""
    changed = client.set_retention(name, retention)
    return Result(_fields(client, changed), f"{name} retains tips for {timedelta(seconds=retention)}.")


@repo.command()
@name_argument
@click.argument("ttl", metavar="DURATION", type=lifetime)
@client_command
def set_ttl(client: Client, name: str, ttl: int) -> Result:
    """Have a repository deleted after a time from now, such as 12h or 7d, or never.

    To set a lifetime or to shorten one takes the right to delete the repository.
    """
    changed = client.set_ttl(name, ttl)
    return Result(_fields(client, changed), f"{_lifetime_text(changed)}.")


@repo.command()
@name_argument
@click.argument("visibility", type=click.Choice(["public", "private"], case_sensitive=False))
@client_command
def set_visibility(client: Client, name: str, visibility: str) -> Result:
    """Let anyone read a repository with no token, or stop that."""
    changed = client.set_visibility(name, public=visibility == "public")
    return Result(_fields(client, changed), f"{name} is {visibility}.")


@repo.command()
@name_argument
@click.option("--size", "bytes_max", type=size, metavar="SIZE", help="The size of its packs, such as 10GB.")
@click.option("--push-rate", type=rate, metavar="N", help="Pushes a second, on each replica.")
@click.option("--max-refs", type=rate, metavar="N", help="How many refs it may have. At first it is 1000000.")
@client_command
def set_quota(
    client: Client, name: str, bytes_max: int | None, push_rate: int | None, max_refs: int | None
) -> Result:
    """Limit a repository's size, its rate of pushes or its refs. 0 lifts a quota."""
    if bytes_max is None and push_rate is None and max_refs is None:
        raise click.UsageError("give --size, --push-rate or --max-refs")
    changed = client.set_quota(name, bytes_max=bytes_max, pushes_per_second=push_rate, refs_max=max_refs)
    size_quota = size_text(changed.bytes_max) if changed.bytes_max else "any size"
    push_quota = changed.pushes_per_second or "any number of"
    refs = changed.refs_max or "any number of"
    text = f"{name} may reach {size_quota}, and take {push_quota} pushes a second. It may have {refs} refs."
    return Result(_fields(client, changed), text)


@repo.command()
@name_argument
@click.argument("oids", metavar="ID...", type=api_text, nargs=-1, required=True)
@click.option("--withdraw", is_flag=True, help="Take them off the list. Those that are stored stay.")
@client_command
def accept_objects(client: Client, name: str, oids: tuple[str, ...], withdraw: bool) -> Result:
    """Let in old objects that were refused for a flaw, as git's fsck.skipList does.

    The refusal gives the ids. An object that could harm a client is refused even so.
    """
    changed = client.accept_objects(name, oids, withdraw=withdraw)
    text = f"{name} accepts {len(changed.accepted_objects)} object(s) in spite of their flaws."
    return Result(_fields(client, changed), text)


@repo.command()
@name_argument
@click.argument("oid", metavar="ID", type=api_text)
@client_command
def lift_ban(client: Client, name: str, oid: str) -> Result:
    """Let pushes and syncs bring a purged object again.

    It restores nothing, and forks keep their own bans. `ravenna repo show` lists the banned ids.
    """
    return Result(_fields(client, client.lift_ban(name, oid)), f"{oid} is no longer banned in {name}.")


@repo.command()
@name_argument
@click.option("--yes", is_flag=True, help="Confirm it.")
@client_command
def delete(client: Client, name: str, yes: bool) -> Result:
    """Delete a repository."""
    if not yes:
        raise click.UsageError(f"this deletes {name} with all its history; add --yes to confirm")
    client.delete_repository(name)
    return Result({"name": name, "deleted": True}, f"Deleted {name}.")


@repo.command()
@name_argument
@click.option(
    "--id", type=api_text, metavar="ID", default="", help="Which one; by default the last that was deleted."
)
@click.option("--as", "new_name", type=api_text, default="", metavar="NEW_NAME", help="If its name is taken.")
@client_command
def undelete(client: Client, name: str, id: str, new_name: str) -> Result:
    """Put back a repository that was deleted within its retention, and print its Git URL.

    If it had a lifetime, that is lifted.
    """
    repository = client.undelete_repository(name, id=id, new_name=new_name)
    return Result(_fields(client, repository), client.git_url(repository.name))


@repo.command()
@name_argument
@click.argument("new_name", type=api_text)
@_ttl_option
@client_command
def fork(client: Client, name: str, new_name: str, ttl: int) -> Result:
    """Copy a repository's refs and objects into a new one, and print its Git URL."""
    with progress_lines() as report:
        created = client.fork_repository(
            name,
            new_name,
            ttl_seconds=ttl,
            on_progress=lambda progress: report(progress.stage, progress.done, progress.total),
        )
    _note_lifetime(created)
    return Result(_fields(client, created), client.git_url(new_name))


def _lifetime_text(repository: Repository) -> str:
    if not repository.expire_time:
        return f"{repository.name} never expires"
    return f"{repository.name} will be deleted at {repository.expire_time}"


def _note_lifetime(repository: Repository) -> None:
    if repository.expire_time:
        note(f"{_lifetime_text(repository)}; `ravenna repo set-ttl` changes that")


def _fields(client: Client, repository: Repository) -> dict[str, object]:
    """Return what --json shows of a repository: the API's fields, and its Git URL."""
    return {**fields_of(repository), "url": client.git_url(repository.name)}
