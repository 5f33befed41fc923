"""Tell from a request's URL which handler it is for. Pure."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ravenna.services.frontend import (
    connect,
    console,
    git_routes,
    github,
    lfs,
    mcp,
    raw_files,
    remote_archive,
)
from ravenna.services.frontend.events import sse

_CACHED_URL_BYTES_MAX = 320  # enough for the Git URLs of the longest repository name
_CACHED_URLS_MAX = 8192


@dataclass(frozen=True, slots=True)
class Route:
    """Where a URL leads."""

    # As metrics and logs name it: "files", "lfs", "github", "mcp", "api", "console", "other", or the end of a
    # Git URL.
    kind: str
    match: re.Match[bytes] | None = None  # of the path, for a route that is about one repository
    git: git_routes.Endpoint | None = None


def route_of(path: bytes, query: bytes) -> Route:
    """Return the route of a URL. Results are cached, since every push asks for the same few URLs."""
    if len(path) + len(query) > _CACHED_URL_BYTES_MAX:
        return _parse(path, query)
    return _parse_cached(path, query)


def _parse(path: bytes, query: bytes) -> Route:
    match = raw_files.PATH.fullmatch(path)  # It comes first, since a file may be called info/refs.
    if match:
        return Route("files", match)
    if console.is_file_page(path) and not github.PATH.fullmatch(path):
        return Route(console.KIND)
    match = git_routes.PATH.fullmatch(path)
    if match:
        return Route(match[2].decode(), match, git_routes.endpoint_of(match, query))
    match = lfs.PATH.fullmatch(path)
    if match:
        return Route("lfs", match)
    match = remote_archive.PATH.fullmatch(path)
    if match:
        return Route(remote_archive.SERVICE_NAME, match)
    if github.PATH.fullmatch(path):
        return Route(github.KIND)
    if path == mcp.PATH:
        return Route(mcp.KIND)
    if path.startswith(connect.PREFIX):
        return Route("api")
    if console.claims(path) and not sse.PATH.fullmatch(path):
        return Route(console.KIND)
    return Route("other")


_parse_cached = lru_cache(maxsize=_CACHED_URLS_MAX)(_parse)
