"""Choose the server to call, and the token to send it.

Two rules hold throughout. A token goes only to the server that it was given for. And a setting that is
there but blank is an error: it is what a failed `$(ravenna token create ...)` leaves, and whatever
would be tried next may be the admin's.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ravenna import urls
from ravenna.client.logins import read_logins
from ravenna.errors import FailedPrecondition
from ravenna.layout import TOKEN_FILE, URL_FILE, default_data_folder, read_line

LOGIN = "ravenna login"  # as a source of tokens


@dataclass(frozen=True)
class Credentials:
    """A server, its token, and where that token was found."""

    url: str
    token: str = field(repr=False)
    source: str


@dataclass(frozen=True)
class GivenToken:
    """A token from the environment, and the variable that held it. It is for the server in use."""

    token: str = field(repr=False)
    source: str


def discover(data: Path | None, clone_url: urls.CloneUrl | None = None) -> Credentials:
    """Choose the server and the token for a command, or raise an error that says what to set.

    `data` is the folder of --data, and `clone_url` the URL by which the repository was named.
    """
    if clone_url and clone_url.token is not None:  # As with git, a URL's own token comes first.
        return from_url(clone_url.server, clone_url.token)
    given = given_token()
    url = server_in_use(data)
    if clone_url and not urls.is_same_server(clone_url.server, url):
        raise urls.other_server(clone_url, url)
    if given:
        return Credentials(url, given.token, given.source)
    # Whoever names a data folder means its admin. Otherwise a login comes first, since it may be narrower.
    found = admin_of(url, data) if data else None
    found = found or _login_of(url) or admin_of(url, data)
    if not found:
        raise FailedPrecondition(f"there is no token for {url}: run `ravenna login`, or set RAVENNA_TOKEN")
    return found


def from_url(server: str, token: str) -> Credentials:
    """Make the credentials for a token that was the password in a URL. A blank one is refused."""
    return Credentials(server, _unless_blank(token, "the URL"), "the URL")


def given_token() -> GivenToken | None:
    """Return the environment's token, if it has one.

    One inside RAVENNA_URL, which git would use too, comes before RAVENNA_TOKEN.
    """
    token = variable("RAVENNA_TOKEN")
    url = variable("RAVENNA_URL")
    in_url = urls.parse_server(url).token if url else None
    if in_url is not None:
        return GivenToken(_unless_blank(in_url, "RAVENNA_URL"), "RAVENNA_URL")
    return GivenToken(token, "RAVENNA_TOKEN") if token else None


def server_in_use(data: Path | None) -> str:
    """Return the URL of the server that commands call, or raise `FailedPrecondition` if there is none.

    It is RAVENNA_URL; or that of a data folder that is named; or the last login's; or the default folder's.
    """
    url = named_server()
    if url:
        return url
    folder_is_named = data or variable("RAVENNA_DATA")
    if not folder_is_named:
        url = read_logins().current
    url = url or local_server(data)
    if not url:
        raise FailedPrecondition(
            f"no server has run in {_data_folder(data)}: start `ravenna serve`, or run `ravenna login URL`"
        )
    return url


def named_server() -> str | None:
    """Return the server that RAVENNA_URL names, without any token in it, or None if that is not set."""
    url = variable("RAVENNA_URL")
    return urls.parse_server(url).text if url else None


def local_server(data: Path | None) -> str | None:
    """Return the URL of the server that last ran in the data folder, or None if none has."""
    url = _read(_data_folder(data), URL_FILE)
    return urls.parse_url(url).text if url else None


def admin_of(url: str, data: Path | None) -> Credentials | None:
    """Return the admin's credentials for a server, or None unless this machine has that server's."""
    token = variable("RAVENNA_ADMIN_TOKEN")
    if token and url == (named_server() or local_server(data)):
        return Credentials(url, token, "RAVENNA_ADMIN_TOKEN")
    if url != local_server(data):
        return None
    folder = _data_folder(data)
    token = _read(folder, TOKEN_FILE)
    return Credentials(url, token, str(folder / TOKEN_FILE)) if token else None


def variable(name: str) -> str | None:
    """Read an environment variable, or return None if it is not set. A blank one is refused."""
    value = os.environ.get(name)
    if value is None:
        return None
    if not value.strip():
        raise FailedPrecondition(f"{name} is set but empty; give it a value, or unset it")
    return value.strip()


def _unless_blank(token: str, where: str) -> str:
    if not token.strip():
        raise FailedPrecondition(f"the token in {where} is empty; give it as the password, after x:")
    return token.strip()


def _login_of(url: str) -> Credentials | None:
    token = read_logins().tokens.get(url)
    return Credentials(url, token, LOGIN) if token else None


def _data_folder(data: Path | None) -> Path:
    return data or Path(variable("RAVENNA_DATA") or default_data_folder()).expanduser()


def _read(folder: Path, name: str) -> str:
    try:
        return read_line(folder / name)
    except OSError as error:
        raise FailedPrecondition(f"cannot read the data folder {folder}: {error.strerror}") from None
