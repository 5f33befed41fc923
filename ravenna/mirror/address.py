"""An upstream's URL or path: what names it, and what in it is secret."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from ravenna.errors import InvalidArgument

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(?:([^/]*)@)?([^/?]*)([^?]*)(\?.*)?")
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]*))?")
_SCP = re.compile(r"(?:([^/@]*)@)?(\[[^\]]*\]|[^/:]+):(.*)")
_RSYNC = re.compile(r"((?:[^/]*@)?[^/:@]+)::((?!\w+://)[^:]+)")  # HOST::MODULE. Git writes HELPER::URL.
_ANY_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_USUAL_PORTS = (None, "", "22", "80", "443", "9418")
_SECRET_LENGTH_MIN = 4  # Blotting out every such text would only garble a message.


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    shown: str  # with no credentials
    key: str  # the same for the usual ways to reach one upstream, such as HTTPS and SSH
    scheme: str = ""
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (text := text.strip()) or text.startswith("-") or not text.isprintable():
            raise InvalidArgument("the upstream must be a URL or a path, on one line")
        if daemon := _RSYNC.fullmatch(text):
            text = f"rsync://{daemon[1]}/{daemon[2]}"
        if not (match := _URL.fullmatch(text)):
            if not (scp := _SCP.fullmatch(text)):
                return cls.of_path(text)
            user, host, path = scp.groups("")
            if "@" in path:
                raise _ambiguous()
            is_in_a_home = user not in ("", "git") and not path.startswith("/")
            return cls(text, text, _key(host, f"~{user}/{path}" if is_in_a_home else path))
        scheme, login, authority, path, query = match.groups("")
        if scheme == "file" and not login:
            return cls.of_path(unquote(path))
        if not (parts := _HOST.fullmatch(authority)) or "@" in path + query:
            raise _ambiguous()
        user, _, password = login.partition(":")
        secret = password or (user if scheme.startswith("http") else "")  # A token may stand alone.
        secrets = {secret, unquote(secret), query[1:]}
        return cls(
            text,
            f"{scheme}://{authority}{path}",
            _key(parts[1] if parts[2] in _USUAL_PORTS else authority, path),
            scheme.lower(),
            unquote(user),
            unquote(password),
            (*sorted((each for each in secrets if len(each) >= _SECRET_LENGTH_MIN), key=len, reverse=True),),
        )

    @classmethod
    def of_path(cls, text: str) -> "Address":
        path = os.path.realpath(os.path.expanduser(text))
        return cls(path, path, _key("", path.removesuffix("/.git") + "/."))

    def scrub(self, text: str) -> str:
        text = _ANY_CREDENTIALS.sub("", text.replace(self.url, self.shown))
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text


def _ambiguous() -> InvalidArgument:
    return InvalidArgument(
        "the URL's login, host and path cannot be told apart; "
        "in a password write / as %2F and ? as %3F, and in a path @ as %40"
    )


def _key(host: str, path: str) -> str:
    path = path.strip("/").removesuffix(".git").rstrip("/")
    return hashlib.sha256(os.fsencode(f"{host.lower()}/{path}")).hexdigest()[:16]
