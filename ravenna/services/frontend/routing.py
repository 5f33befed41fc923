"""Tell from a request's URL what answers it. Pure."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ravenna.services.frontend import connect, git_routes, lfs, raw_files

_REMEMBERED_URL_BYTES_MAX = 320  # enough for the Git URLs of the longest repository name
_REMEMBERED_URLS_MAX = 8192


@dataclass(frozen=True, slots=True)
class Route:
    """Where a URL leads."""

    kind: str  # as metrics and logs name it
    match: re.Match[bytes] | None = None  # of the path, for a route that is about one repository
    git: git_routes.Endpoint | None = None


def route_of(path: bytes, query: bytes) -> Route:
    if len(path) + len(query) > _REMEMBERED_URL_BYTES_MAX:
        return _parse(path, query)
    return _remembered(path, query)


def _parse(path: bytes, query: bytes) -> Route:
    if match := raw_files.PATH.fullmatch(path):  # It comes first, since a file may be called info/refs.
        return Route("files", match)
    if match := git_routes.PATH.fullmatch(path):
        return Route(match[2].decode(), match, git_routes.endpoint_of(match, query))
    if match := lfs.PATH.fullmatch(path):
        return Route("lfs", match)
    return Route("api" if path.startswith(connect.PREFIX) else "other")


_remembered = lru_cache(maxsize=_REMEMBERED_URLS_MAX)(_parse)
