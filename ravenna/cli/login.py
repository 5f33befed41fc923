"""`ravenna login`, `logout` and `whoami`, and the credential helper through which git gets the token."""

import os
import select
import stat
import sys
from pathlib import Path

import click

from ravenna import urls
from ravenna.cli import asking_git, git_config
from ravenna.cli.common import Result, data_option, json_option, print_result, read_text
from ravenna.cli.matches import note
from ravenna.cli.tokens import public_fields, rights_text
from ravenna.client import Client, FailedPrecondition, RavennaError, Token, discovery
from ravenna.client.discovery import Credentials
from ravenna.client.logins import editing_logins, read_logins
from ravenna.units import KIB

_STDIN_BYTES_MAX = 64 * KIB
_STDIN_SECONDS = 15


@click.command()
@click.argument("url", required=False)
@data_option
@json_option
def login(url: str | None, data: Path | None, as_json: bool) -> None:
    """Keep a token for a server, for these commands and for git.

    The token is what is piped in, or RAVENNA_TOKEN, or the admin token of a server on this machine.
    Otherwise it is asked for. It is kept outside any clone, in a file that only you can read.
    """
    if url is None:
        server = discovery.named_server() or discovery.local_server(data) or discovery.server_in_use(data)
        token_in_url = None
    else:
        server, token_in_url = urls.parse_server(url)
    if token_in_url is None:
        credentials = _find_token(server, data)
    else:
        credentials = discovery.from_url(server, token_in_url)
    identity = _identity(credentials)  # A token that the server refuses is not kept.
    token = credentials.token.strip()
    with editing_logins() as logins:
        git_config.install(server)
        logins.tokens[server] = token
        logins.current = server
    if os.environ.get("RAVENNA_TOKEN", token).strip() != token:
        note("RAVENNA_TOKEN is set, and comes before this login until you unset it")
    text = f"Logged in to {server} as {identity.name}, with the token from {credentials.source}."
    print_result(Result(_fields(identity, credentials), text), as_json)


@click.command()
@click.argument("url", required=False)
@data_option
@json_option
def logout(url: str | None, data: Path | None, as_json: bool) -> None:
    """Forget the token of a server. It stays valid until it expires or is revoked."""
    server = discovery.server_in_use(data) if url is None else urls.parse_server(url).text
    with editing_logins() as logins:
        if not logins.tokens.pop(server, None):
            others = f"; you are logged in to {', '.join(logins.tokens)}" if logins.tokens else ""
            raise FailedPrecondition(f"you are not logged in to {server}{others}")
        if logins.current == server:
            logins.current = ""
        git_config.uninstall(server, is_last=not logins.tokens)
    print_result(Result({"url": server, "logged_out": True}, f"Logged out of {server}."), as_json)


@click.command()
@data_option
@json_option
def whoami(data: Path | None, as_json: bool) -> None:
    """Show the server and the token that commands use, and what that token may do."""
    credentials = discovery.discover(data)
    identity = _identity(credentials)
    rows = {
        "name": identity.name,
        "id": identity.id,
        "server": credentials.url,
        "token from": credentials.source,
        "repositories": " ".join(identity.repositories),
        "rights": "all" if identity.admin else rights_text(identity),
        "expires": identity.expire_time or "never",
    }
    text = "\n".join(f"{key:<14}{value}" for key, value in rows.items() if value)
    print_result(Result(_fields(identity, credentials), text), as_json)


@click.command(git_config.HELPER_COMMAND, hidden=True)
@click.argument("server")
@click.argument("operation")
def git_credential(server: str, operation: str) -> None:
    """Answer git, as gitcredentials(7) describes. `ravenna login` sets it up for SERVER."""
    lines = sys.stdin.buffer.read(_STDIN_BYTES_MAX).decode(errors="replace").split("\n")
    if operation != "get":  # What git offers to store or erase may be another token, from a URL.
        return
    git_request = dict(line.split("=", 1) for line in lines if "=" in line)
    try:
        token = _token_for_git(server, git_request)
    except RavennaError as error:
        click.echo(f"ravenna: {error}", err=True)
        click.echo("quit=1")  # Git is not to look for a password elsewhere.
        return
    if token:
        click.echo(f"username={git_config.USER_NAME}\npassword={token}")


def _token_for_git(server: str, git_request: dict[str, str]) -> str | None:
    """Return the token for git's request, or None if that is not for this server or this user.

    Raises if git would go on to hand the token to a helper that may store it.
    """
    origin = urls.parse_url(f"{git_request.get('protocol')}://{git_request.get('host')}").text
    if not f"{server}/".startswith(f"{origin}/"):
        return None
    if git_request.get("username", git_config.USER_NAME) != git_config.USER_NAME:
        return None  # The URL names someone else, who is not to get this token.
    if asking_git.user_in_url() not in (None, git_config.USER_NAME):
        raise FailedPrecondition(
            "the token in git's URL was refused, or git has dropped it; write it as http://me:TOKEN@HOST/..."
        )
    token = _given_token_for(server) or read_logins().tokens.get(server)
    if not token:
        return None
    if not token.isprintable():  # A newline would add lines to the reply to git.
        raise FailedPrecondition("the token holds characters that no token has")
    later = git_config.later_helpers(server)
    if later:
        raise FailedPrecondition(
            f"git would hand the token to the credential helper in its {later[0].scope} configuration, "
            f"which may store it; run `ravenna login {server}` here to turn that off for this server"
        )
    return token


def _given_token_for(server: str) -> str | None:
    """Return the environment's token, unless RAVENNA_URL says that it is another server's."""
    given = discovery.given_token()
    if not given:
        return None
    in_use = discovery.server_in_use(None)
    if urls.is_same_server(server, in_use):
        return given.token
    if discovery.named_server():
        return None
    # It may be for either server. One must not be sent the other's token, nor an agent get the login.
    raise FailedPrecondition(
        f"RAVENNA_TOKEN may be for {server} or for {in_use}; set RAVENNA_URL to the server that it is for"
    )


def _find_token(server: str, data: Path | None) -> Credentials:
    """Find the token to log in with: on stdin, in the environment, as this machine's admin, or by asking."""
    is_piped = _stdin_is_redirected()
    piped_token = _read_piped_token() if is_piped else ""
    if piped_token:
        return Credentials(server, piped_token, "stdin")
    given = discovery.given_token()
    named = discovery.named_server()
    if given and (not named or urls.is_same_server(named, server)):
        return Credentials(server, given.token, given.source)
    admin = discovery.admin_of(server, data)
    if admin and is_piped and not data:
        # It may be `ravenna token create ... | ravenna login`, of which the first half has failed.
        raise FailedPrecondition(
            "stdin gave no token; to log in as the admin, run `ravenna login </dev/null`"
        )
    if admin:
        return admin
    if not os.isatty(0):
        if given:
            advice = f"the one in {given.source} is for {named}, so pipe one in"
        else:
            advice = "pipe one in, or set RAVENNA_TOKEN"
        raise FailedPrecondition(f"there is no token for {server}: {advice}")
    return Credentials(server, click.prompt(f"Token for {server}", hide_input=True, err=True), "the prompt")


def _stdin_is_redirected() -> bool:
    """Whether stdin is a pipe or a file, as opposed to a terminal, /dev/null or nothing."""
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(0).st_mode)


def _read_piped_token() -> str:
    """Read one token from stdin, or return an empty text if nothing comes.

    The wait is bounded, since some programs give a command a pipe that they never write to or close.
    """
    data = b""
    while len(data) < _STDIN_BYTES_MAX and b"\n" not in data:
        readable, _, _ = select.select([0], [], [], _STDIN_SECONDS)
        if not readable:
            break
        piece = os.read(0, _STDIN_BYTES_MAX)
        if not piece:
            break
        data += piece
    words = read_text(data, "stdin").split()
    if data and len(words) != 1:
        raise FailedPrecondition("stdin must hold one token and nothing else; or else add </dev/null")
    return words[0] if words else ""


def _identity(credentials: Credentials) -> Token:
    with Client(credentials.url, credentials.token) as client:
        return client.whoami()


def _fields(identity: Token, credentials: Credentials) -> dict[str, object]:
    return {**public_fields(identity), "url": credentials.url, "source": credentials.source}
