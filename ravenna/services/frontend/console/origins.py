"""Tell from a request's headers whether a browser has sent it, and for which site's page. Pure.

A browser attaches a cookie whichever page makes the request, and counts all ports of a host as one site. But
it also says where the request comes from, in headers that no page can set: Sec-Fetch-Site, over TLS and to
the local machine, and Origin, with every form.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

from ravenna import urls
from ravenna.errors import InvalidArgument, PermissionDenied

RequestHeaders = Mapping[bytes, bytes]


def is_browser(headers: RequestHeaders) -> bool:
    """Whether the client is a browser, which would answer a Basic challenge with a password dialog."""
    if b"sec-fetch-site" in headers:
        return True
    # Some scripts' clients call themselves Mozilla too, but they name no language.
    return headers.get(b"user-agent", b"").startswith(b"Mozilla/") and b"accept-language" in headers


def is_navigation(headers: RequestHeaders) -> bool:
    """Whether a browser will show the response as a page. Only the Accept header counts, for caches' sake."""
    return headers.get(b"accept", b"").startswith(b"text/html,application/xhtml+xml")


def is_embedded_elsewhere(headers: RequestHeaders) -> bool:
    """Whether a browser says that it asks on behalf of another origin's page, as for an image or a frame."""
    is_foreign = headers.get(b"sec-fetch-site") in (b"same-site", b"cross-site")
    return is_foreign and headers.get(b"sec-fetch-dest") != b"document"


def check_form(headers: RequestHeaders, base_url: str) -> None:
    """Raise `PermissionDenied` unless a form was sent by one of this server's pages, or by no browser."""
    site = headers.get(b"sec-fetch-site")
    origin = headers.get(b"origin")
    if site is not None:
        is_own = site == b"same-origin"
    elif origin is not None:
        is_own = _is_origin_of(origin.decode("latin-1"), base_url)
    else:
        is_own = not is_browser(headers)
    if not is_own:
        raise PermissionDenied(
            "nothing was done, since the form did not come from this server's own page; "
            "if it did, have the proxy pass on the Host header"
        )


def _is_origin_of(url: str, base_url: str) -> bool:
    """Whether a URL has the server's host and port."""
    try:
        return urlsplit(urls.parse_url(url).text).netloc == urlsplit(urls.parse_url(base_url).text).netloc
    except InvalidArgument:  # such as "null", from a sandboxed page
        return False
