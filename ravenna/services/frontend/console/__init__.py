"""The console: one page, with its style and its script inside it."""

import hashlib
from base64 import b64encode
from importlib.resources import files

from ravenna.services.frontend.http import Exchange


def _read(name: str) -> bytes:
    return files(__name__).joinpath(name).read_bytes()


def _assemble(style: bytes, script: bytes) -> bytes:
    page = _read("console.html")
    page = page.replace(b"<style></style>", b"<style>%s</style>" % style)
    return page.replace(b"<script></script>", b"<script>%s</script>" % script)


def _policy_hash(content: bytes) -> bytes:
    return b64encode(hashlib.sha256(content).digest())


_STYLE = _read("console.css")
_SCRIPT = _read("console.js")
_BODY = _assemble(_STYLE, _SCRIPT)
# The style and the script are allowed by their hashes, since 'self' would also allow whatever a repository
# holds.
_POLICY = (
    b"default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; connect-src 'self'; img-src data:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
) % (_policy_hash(_STYLE), _policy_hash(_SCRIPT))
_HEADERS = [
    (b"content-type", b"text/html; charset=utf-8"),
    (b"content-security-policy", _POLICY),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
]


async def serve(exchange: Exchange) -> None:
    """Send the page. It is the same for everyone, and gets its data from the API."""
    await exchange.respond(200, _HEADERS, _BODY)
