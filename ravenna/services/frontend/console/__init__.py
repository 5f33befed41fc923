"""The console: one page, with its style and its script inside it."""

import hashlib
from base64 import b64encode
from importlib.resources import files

from ravenna.services.frontend.http import Exchange

_PAGE, _STYLE, _SCRIPT = (
    files(__name__).joinpath(f"console.{kind}").read_bytes() for kind in ("html", "css", "js")
)
_BODY = _PAGE.replace(b"<style></style>", b"<style>%s</style>" % _STYLE).replace(
    b"<script></script>", b"<script>%s</script>" % _SCRIPT
)
# By hashes, since 'self' would also allow whatever a repository holds.
_POLICY = (
    b"default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; connect-src 'self'; img-src data:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
) % tuple(b64encode(hashlib.sha256(text).digest()) for text in (_STYLE, _SCRIPT))
_HEADERS = [
    (b"content-type", b"text/html; charset=utf-8"),
    (b"content-security-policy", _POLICY),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
]


async def serve(exchange: Exchange) -> None:
    await exchange.respond(200, _HEADERS, _BODY)
