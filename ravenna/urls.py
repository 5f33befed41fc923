"""The URLs of servers, and the names of repositories as people type them. Pure.

The client and the server both pass each API request through `normalize_names`. The client does so that
a token in a clone URL is never sent on, and the server so that rights are checked on the name that is
then opened.
"""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from google.protobuf.message import Message

from ravenna.errors import InvalidArgument, show
from ravenna.proto import api_pb2 as api
from ravenna.proto.hooks_pb2 import AddHookRequest

TOKEN_PREFIXES = ("rvt_", "rvn_")  # of the tokens that a server issues, and of an admin token that it makes
NO_PASSWORD = "x-oauth-basic"  # As a password, this says that the user name is the token.

_DEFAULT_PORTS = {"http": 80, "https": 443}
# A text is a whole name, and not the start of one, if it is a URL, ends in .git, or is owner/name/.
_WHOLE_NAME = re.compile(r"://|\.git/?$|[^/]/[^/]+/$")


class Url(NamedTuple):
    """An HTTP URL in its canonical spelling, and apart from it the token that it held."""

    text: str  # with no credentials, default port, doubled slash or final slash
    token: str | None  # empty, and not None, if the URL names a user and gives no token


class CloneUrl(NamedTuple):
    """The parts of a repository's Git URL. `server` and `token` are as in `Url`."""

    server: str
    name: str
    token: str | None


def parse_url(text: str) -> Url:
    """Parse an HTTP or HTTPS URL, or raise `InvalidArgument`.

    No error repeats the text, since it may hold a token.
    """
    problem = InvalidArgument("the server's URL must look like http://HOST:PORT")
    try:
        parts = urlsplit(text.strip())
        port = parts.port
    except ValueError:
        raise problem from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise problem
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    if port not in (None, _DEFAULT_PORTS[parts.scheme]):
        host += f":{port}"
    path = re.sub("//+", "/", parts.path).rstrip("/")
    token = (
        None if parts.username is None else _token_of(unquote(parts.username), unquote(parts.password or ""))
    )
    return Url(f"{parts.scheme}://{host}{path}", token)


def _token_of(user: str, password: str) -> str:
    """The token in a URL's login. It is the password, unless it stands in the user's place."""
    if password == NO_PASSWORD or (not password and user.startswith(TOKEN_PREFIXES)):
        return user
    return password


def is_url(text: str) -> bool:
    """Whether the text is meant as a URL, valid or not, rather than as owner/name."""
    return "://" in text


def parse_clone_url(text: str) -> CloneUrl:
    """Parse a repository's Git URL, or raise `InvalidArgument`.

    A server behind a proxy may have a path of its own, so the name is the last two parts of the path.
    """
    problem = InvalidArgument("a repository's URL must look like http://HOST:PORT/owner/name.git")
    try:
        url = parse_url(text)
    except InvalidArgument:
        raise problem from None
    if urlsplit(url.text).path.count("/") < 2:
        raise problem
    server, owner, name = url.text.rsplit("/", 2)
    return CloneUrl(server, f"{owner}/{name.removesuffix('.git')}", url.token)


def parse_server(text: str) -> Url:
    """Parse a server's URL. A clone URL that ends in .git stands for its server."""
    url = parse_url(text)
    if url.text.endswith(".git"):
        return Url(parse_clone_url(text).server, url.token)
    return url


def is_same_server(first: str, second: str) -> bool:
    """Whether two URLs, as `parse_url` spells them, name the same server.

    The scheme is ignored, since a proxy may end TLS. So this tells whether a name is meant for a server, and
    not whether a token may be sent to a URL.
    """

    def host_and_path(url: str) -> str:
        without_scheme = url.partition("://")[2]
        return re.sub(r"^localhost(?=$|[:/])", "127.0.0.1", without_scheme)

    return host_and_path(first) == host_and_path(second)


def repository_name(text: str, servers: Collection[str]) -> str:
    """Reduce what a user typed to owner/name. Whether that is a valid name is left to the catalog.

    The text may have .git or slashes around it, or be a clone URL on one of `servers`. A URL on another
    server raises `InvalidArgument`.
    """
    if not is_url(text):
        # What leaves nothing stays as it is, since an empty field may have a meaning of its own.
        return text.strip("/").removesuffix(".git") or text
    clone_url = parse_clone_url(text)
    if not any(is_same_server(clone_url.server, server) for server in servers):
        raise other_server(clone_url, next(iter(servers), "this one"))
    return clone_url.name


def other_server(clone_url: CloneUrl, in_use: str) -> InvalidArgument:
    """Make the error for a clone URL that is not on the server in use."""
    named = show(clone_url.server.encode())
    return InvalidArgument(
        f"the URL names the server {named}, but the one in use is {in_use}; "
        "switch to that server, or write owner/name for a repository on this one"
    )


def normalize_names(request: Message, servers: Collection[str]) -> None:
    """Rewrite each repository that an API request names as owner/name.

    A new hook that names no server gets the first of `servers`, which is the one that the caller has used.
    """
    for field in ("name", "new_name"):
        text = getattr(request, field, "")
        if text:
            setattr(request, field, repository_name(text, servers))
    if isinstance(request, api.ListRepositoriesRequest) and _WHOLE_NAME.search(request.prefix):
        request.prefix = repository_name(request.prefix, servers)
    if isinstance(request, AddHookRequest) and not request.server_url:
        request.server_url = next(iter(servers), "")
    if isinstance(request, api.CreateTokensRequest):
        for spec in request.tokens:
            scopes = [scope.strip() for text in spec.repositories for scope in text.split(",")]
            # Only URLs: to strip the slash from "$OWNER/*" with no OWNER would give every repository.
            spec.repositories[:] = [
                repository_name(scope, servers) if is_url(scope) else scope for scope in scopes
            ]
