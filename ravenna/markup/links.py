"""Work out where the links and the images of a document in a repository lead. Pure."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

# Every id in a document starts with this, so that none can stand in for one of the page's.
ID_PREFIX = "user-content-"

_OUTSIDE_SCHEMES = ("http", "https", "mailto")
_LINES = re.compile(r"L\d+(-L\d+)?")
_INLINE_IMAGE = re.compile(r"data:image/(png|gif|jpeg|webp);base64,[\w+/=]+")


@dataclass(frozen=True)
class LinkBase:
    """Where a document is. Each address is that of the revision's root, and has no slash at its end."""

    pages_url: str
    raw_url: str
    directory: str  # the document's, from the root

    def link(self, address: str) -> str | None:
        """Return where a link leads, or None if it is not to be followed."""
        try:
            parts = urlsplit(address.strip())
        except ValueError:
            return None
        if parts.scheme or parts.netloc:
            return address if parts.scheme in ("", *_OUTSIDE_SCHEMES) else None

        fragment = _fragment(parts.fragment)
        if not parts.path:
            return fragment or "#"
        if parts.query in ("raw=true", "raw=1"):
            return self.raw_url + self._from_root(parts.path)
        query = "?plain=1" if parts.query == "plain=1" else ""
        return self.pages_url + self._from_root(parts.path) + query + fragment

    def image(self, address: str) -> str | None:
        """Return where an image is loaded from, or None if it is not in the repository or the document."""
        if _INLINE_IMAGE.fullmatch(address):
            return address
        try:
            parts = urlsplit(address.strip())
        except ValueError:
            return None
        if parts.scheme or parts.netloc or not parts.path:
            return None
        return self.raw_url + self._from_root(parts.path)

    def _from_root(self, encoded_path: str) -> str:
        """Resolve a path. No number of `..`, however they are spelled, leads above the root."""
        path = posixpath.join("/", self.directory, unquote(encoded_path, errors="surrogateescape"))
        normal = posixpath.normpath("/" + path.lstrip("/"))
        return quote(normal, errors="surrogateescape")


def _fragment(name: str) -> str:
    if not name:
        return ""
    if _LINES.fullmatch(name) or name.startswith(ID_PREFIX):
        return f"#{name}"
    return f"#{ID_PREFIX}{quote(unquote(name).lower())}"
