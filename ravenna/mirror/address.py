"""An upstream's URL or path: what names it, and what in it is secret."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from ravenna.errors import InvalidArgument

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(?:([^/]*)@)?([^/?]*)([^?]*)(\?.*)?")
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(?::[0-9]*)?")
_SCP = re.compile(r"(?:[^/@]*@)?(\[[^\]]*\]|[^/:]+):(.*)")
_ANY_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_LENGTH_MIN = 4  # Blotting out every such text would only garble a message.


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    shown: str  # with no credentials
    key: str  # the same for every way to reach one upstream: by any scheme, user or port
    scheme: str = ""
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (text := text.strip()) or text.startswith("-") or not text.isprintable():
            raise InvalidArgument("the upstream must be a URL or a path, on one line")
        if not (match := _URL.fullmatch(text)):
            if scp := _SCP.fullmatch(text):
                return cls(text, text, _key(scp[1], scp[2]))
            path = os.path.realpath(os.path.expanduser(text))
            return cls(path, path, _key("", path))
        scheme, login, authority, path, query = (part or "" for part in match.groups())
        if not (host := _HOST.fullmatch(authority)):
            raise InvalidArgument("the URL has a bad port; in a password, write / as %2F and ? as %3F")
        user, _, password = login.partition(":")
        secret = password or (user if scheme.startswith("http") else "")  # A token may stand alone.
        secrets = {secret, unquote(secret), query[1:]}
        return cls(
            text,
            f"{scheme}://{authority}{path}",
            _key(host[1], path),
            scheme.lower(),
            unquote(user),
            unquote(password),
            (*sorted((each for each in secrets if len(each) >= _SECRET_LENGTH_MIN), key=len, reverse=True),),
        )

    def scrub(self, text: str) -> str:
        text = _ANY_CREDENTIALS.sub("", text.replace(self.url, self.shown))
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text


def _key(host: str, path: str) -> str:
    path = path.strip("/").removesuffix(".git").rstrip("/")
    return hashlib.sha256(os.fsencode(f"{host.lower()}/{path}")).hexdigest()[:16]
