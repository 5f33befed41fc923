"""Parse an upstream's URL or path into what identifies it, what may be shown, and what is secret."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from ravenna.errors import InvalidArgument
from ravenna.urls import NO_PASSWORD

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(?:([^/]*)@)?([^/?]*)([^?]*)(\?.*)?")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]*))?")
_SCP = re.compile(r"(?:([^/@]*)@)?(\[[^\]]*\]|[^/:]+):(.*)")  # [USER@]HOST:PATH, which means SSH
# HOST::MODULE. It must not match Git's HELPER::URL.
_RSYNC_DAEMON = re.compile(r"((?:[^/]*@)?[^/:@]+)::((?!\w+://)[^:]+)")
_ANY_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_USUAL_PORTS = (None, "", "22", "80", "443", "9418")
_SECRET_LENGTH_MIN = 4  # Hiding every occurrence of a shorter text would only garble a message.


@dataclass(frozen=True)
class Address:
    """Where an upstream is. Its `repr` holds no credentials."""

    url: str = field(repr=False)  # with any credentials, to be given to git
    shown: str  # with no credentials, for messages
    # Names the upstream in stored records. The usual ways to reach it, such as HTTPS and SSH, share a key.
    key: str
    scheme: str = ""  # empty for a path, and for USER@HOST:PATH
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # what `scrub` hides

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parse a URL or a path as git or rsync would take it, or raise `InvalidArgument`."""
        text = text.strip()
        # A program would take a leading dash for an option.
        if not text or text.startswith("-") or not text.isprintable():
            raise InvalidArgument("the upstream must be a URL or a path, on one line")
        daemon = _RSYNC_DAEMON.fullmatch(text)
        if daemon:
            text = f"rsync://{daemon[1]}/{daemon[2]}"
        url = _URL.fullmatch(text)
        if url:
            return cls._of_url(url)
        scp = _SCP.fullmatch(text)
        if scp:
            return cls._of_scp(scp)
        return cls._of_path(text)

    @classmethod
    def _of_url(cls, match: re.Match[str]) -> "Address":
        scheme, login, authority, path, query = match.groups("")
        if scheme == "file" and not login:
            return cls._of_path(unquote(path))
        host_and_port = _HOST_AND_PORT.fullmatch(authority)
        if not host_and_port or "@" in path + query:
            raise _ambiguous()
        host, port = host_and_port.groups()

        user, _, password = login.partition(":")
        secret = password
        if password in ("", NO_PASSWORD) and scheme.startswith("http"):
            secret = user  # A token may stand alone, in the user's place.
        candidates = {secret, unquote(secret), query.removeprefix("?")}
        secrets = [each for each in candidates if len(each) >= _SECRET_LENGTH_MIN]
        secrets.sort(key=len, reverse=True)  # One may contain another, and must still be hidden whole.
        return cls(
            url=match.string,
            shown=f"{scheme}://{authority}{path}",
            key=_key(host if port in _USUAL_PORTS else authority, path),
            scheme=scheme.lower(),
            user=unquote(user),
            password=unquote(password),
            secrets=tuple(secrets),
        )

    @classmethod
    def _of_scp(cls, match: re.Match[str]) -> "Address":
        user, host, path = match.groups("")
        if "@" in path:
            raise _ambiguous()
        # A relative path is in the user's home. The user `git` of a forge stands for all of its users.
        if user not in ("", "git") and not path.startswith("/"):
            path = f"~{user}/{path}"
        return cls(url=match.string, shown=match.string, key=_key(host, path))

    @classmethod
    def _of_path(cls, text: str) -> "Address":
        path = os.path.realpath(os.path.expanduser(text))
        # On a disk, `app` and `app.git` are two repositories. The "/." stops `_key` from dropping ".git".
        return cls(url=path, shown=path, key=_key("", path.removesuffix("/.git") + "/."))

    def scrub(self, text: str) -> str:
        """Remove this address's secrets, and the login of any URL, from a program's output."""
        text = _ANY_CREDENTIALS.sub("", text.replace(self.url, self.shown))
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text


def _ambiguous() -> InvalidArgument:
    """The error for a URL in which part of a password may have been taken for the path. It quotes nothing."""
    return InvalidArgument(
        "the URL's login, host and path cannot be told apart; "
        "in a password write / as %2F and ? as %3F, and in a path @ as %40"
    )


def _key(host: str, path: str) -> str:
    path = path.strip("/").removesuffix(".git").rstrip("/")
    return hashlib.sha256(os.fsencode(f"{host.lower()}/{path}")).hexdigest()[:16]
