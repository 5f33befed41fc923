"""The cookie of a browser that has signed in.

The cookie does not hold the token. It holds the token's id and a time of expiry, signed with a key that comes
from the admin token. So every node can check it, nothing is stored, and it outlasts a restart. The token is
looked up by its id for each request, so the session ends when the token does.
"""

import hmac

from werkzeug.http import dump_cookie, parse_cookie

from ravenna.access import ADMIN, Caller
from ravenna.access.authenticator import Authenticator
from ravenna.errors import Unauthenticated
from ravenna.runtime import Runtime
from ravenna.services.frontend.http import Exchange

SESSION_SECONDS = 7 * 86400


class Sessions:
    """Makes and checks session cookies."""

    def __init__(self, authenticator: Authenticator, runtime: Runtime) -> None:
        self._authenticator = authenticator
        self._runtime = runtime
        self._key = authenticator.derive_key(b"console sessions")
        self._name = f"ravenna-{self._sign('name')[:12]}"

    async def caller_of(self, exchange: Exchange) -> Caller | None:
        """Return whom a request's cookie stands for, or None if it has no cookie.

        Raises `Unauthenticated` if the session has ended.
        """
        value = parse_cookie(exchange.header(b"cookie")).get(self._name)
        if not value:
            return None
        claim, _, signature = value.rpartition(".")
        token_id, _, expires_ms = claim.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._sign(claim).encode())
        if not is_ours or int(expires_ms) <= self._runtime.now_ms():
            raise Unauthenticated("your session has ended")
        return await self._authenticator.valid_caller(token_id) if token_id else ADMIN

    async def authenticate(self, token: str) -> Caller:
        """Return the caller of a token that a user has typed, or raise `Unauthenticated`."""
        caller = await self._authenticator.authenticate(b"Bearer " + token.encode())
        if caller.anonymous:
            raise Unauthenticated("enter a token")
        return caller

    def begin(self, exchange: Exchange, caller: Caller) -> tuple[bytes, bytes]:
        """Return the header that signs a browser in."""
        claim = f"{caller.id}.{self._runtime.now_ms() + SESSION_SECONDS * 1000}"
        return self._header(exchange, f"{claim}.{self._sign(claim)}", SESSION_SECONDS)

    def end(self, exchange: Exchange) -> tuple[bytes, bytes]:
        """Return the header that signs a browser out."""
        return self._header(exchange, "", 0)

    def _sign(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def _header(self, exchange: Exchange, value: str, seconds: int) -> tuple[bytes, bytes]:
        secure = exchange.base_url.startswith("https:")
        cookie = dump_cookie(self._name, value, seconds, secure=secure, httponly=True, samesite="Lax")
        return b"set-cookie", cookie.encode()
