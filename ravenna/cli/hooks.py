"""`ravenna hook`."""

from urllib.parse import urlsplit

import click

from ravenna.cli.common import Result, api_text, client_command, name_argument, printable, table
from ravenna.cli.matches import note
from ravenna.client import Client, Hook
from ravenna.proto.spelling import fields_of
from ravenna.units import duration_text

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")

_id_argument = click.argument("hook_id", metavar="[ID]", type=api_text, default="")


@click.group()
def hook() -> None:
    """Tell a CI or another server of each move of a ref.

    An ID may be left out if the repository has only one hook.
    """


@hook.command()
@name_argument
@click.argument("url", type=api_text)
@click.option(
    "--ref",
    "refs",
    metavar="PATTERN",
    multiple=True,
    type=api_text,
    help="Only these refs, such as 'queue/*'.",
)
@click.option(
    "--server-url",
    metavar="URL",
    default="",
    type=api_text,
    help="Where the receiver clones from this server. By default, where this command reaches it.",
)
@client_command
def add(client: Client, name: str, url: str, refs: tuple[str, ...], server_url: str) -> Result:
    """Post each later move of a ref to URL, as GitHub would.

    It prints the secret with which deliveries are signed. That is never shown again.
    """
    added = client.add_hook(name, url, refs=refs, server_url=server_url)
    if _is_loopback(added.server_url) and not _is_loopback(added.url):
        note(f"the receiver is told to clone from {added.server_url}; if it cannot, use --server-url")
    return Result(fields_of(added), f"Added hook {added.id}. Its secret is shown only now:\n{added.secret}")


@hook.command(name="list")
@name_argument
@client_command
def list_hooks(client: Client, name: str) -> Result:
    """List hooks, with the lag and the last error of each."""
    hooks = client.hooks(name)
    header = ["ID", "URL", "REFS", "STATE", "DELIVERED", "LAG", "LAST ERROR"]
    lines = [table(header, [_row(one) for one in hooks]) if hooks else f"{name} has no hooks."]
    lines += [f"Hook {one.id} has skipped {one.skipped}." for one in hooks if one.skipped]
    return Result({"hooks": [fields_of(one) for one in hooks]}, "\n".join(lines))


@hook.command()
@name_argument
@_id_argument
@client_command
def remove(client: Client, name: str, hook_id: str) -> Result:
    """Delete a hook, with whatever it has yet to deliver."""
    removed = client.remove_hook(name, hook_id)
    return Result(fields_of(removed), f"Removed hook {removed.id}.")


@hook.command()
@name_argument
@_id_argument
@client_command
def test(client: Client, name: str, hook_id: str) -> Result:
    """Send a ping, and fail unless the receiver accepts it.

    If it does, a hook that was waiting to retry or had stopped goes on at once.
    """
    result = client.test_hook(name, hook_id)
    if result.error:
        return Result(fields_of(result), "", failure=f"hook {result.id} failed: {result.error}")
    return Result(fields_of(result), f"The receiver of hook {result.id} answered {result.status}.")


@hook.command()
@name_argument
@_id_argument
@client_command
def skip(client: Client, name: str, hook_id: str) -> Result:
    """Give up a delivery that keeps failing, so that later ones can go."""
    skipping = client.skip_delivery(name, hook_id)
    return Result(fields_of(skipping), f"Hook {skipping.id} skips one delivery.")


def _row(one: Hook) -> list[str]:
    lag = f"{one.lag} version{'' if one.lag == 1 else 's'}" if one.lag else "none"
    if one.lag_seconds:
        lag += f", {duration_text(one.lag_seconds)}"
    error = f"{one.last_error_time} {one.last_error}" if one.last_error else ""
    refs = printable(",".join(one.refs))
    return [one.id, printable(one.url), refs, one.state, str(one.delivered), lag, error]


def _is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in _LOOPBACK_HOSTS
