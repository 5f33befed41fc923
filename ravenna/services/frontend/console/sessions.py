"""The cookie of a browser that has signed in.

The cookie does not hold the token. It holds the token's id and a time of expiry, signed with a key that comes
from the one that the installation's nodes share. So every node can check it, and it outlasts a restart.
The token is looked up by its id for each request, so the session ends with the token. Only a sign-out is
stored, so that it also ends any copy of the cookie.
"""

import hmac
from typing import NamedTuple

from werkzeug.http import dump_cookie
from werkzeug.sansio.http import parse_cookie

from ravenna.access import ADMIN, ANONYMOUS, Caller
from ravenna.access.authenticator import Authenticator
from ravenna.errors import Unauthenticated
from ravenna.runtime import Runtime
from ravenna.services.cluster.identity import Identity
from ravenna.services.frontend.http import Exchange

# A browser that has once been given a Basic password keeps sending it. A cookie with this value overrides it.
_SIGNED_OUT = "out"
# A browser takes a cookie whose name starts with this only over TLS, and from no other host of the domain.
_SECURE_PREFIX = "__Host-"


class Session(NamedTuple):
    """What a request's cookie stands for."""

    caller: Caller  # `ANONYMOUS` if the session is over
    expires_ms: int = 0
    has_lapsed: bool = False  # whether it is over though the user has not signed out


class Sessions:
    """Makes and checks session cookies."""

    def __init__(self, authenticator: Authenticator, identity: Identity, runtime: Runtime) -> None:
        self._authenticator = authenticator
        self._runtime = runtime
        # The nodes' key is salted, so a cookie does not let its holder try guesses of the admin token.
        self._key = hmac.digest(identity.key_pem.encode(), b"console sessions", "sha256")
        # The admin token has no id to look up. With this key, its sessions end when it is replaced.
        self._admin_key = authenticator.derive_key(self._key)
        # A browser sends a host's cookies to all of its ports, so each installation has its own name.
        self._name = f"ravenna-{hmac.digest(self._key, b'name', 'sha256').hex()[:12]}"

    async def of(self, exchange: Exchange) -> Session | None:
        """Return a request's session, or None if it has no cookie of this installation's."""
        cookies = parse_cookie(exchange.header(b"cookie"))
        value = cookies.get(_SECURE_PREFIX + self._name)
        if not value and not _uses_tls(exchange):
            value = cookies.get(self._name)
        if not value:
            return None
        if value == _SIGNED_OUT:
            return Session(ANONYMOUS)
        lapsed = Session(ANONYMOUS, has_lapsed=True)
        token_id, _, rest = value.partition(".")
        expires_ms, _, _ = rest.partition(".")
        if not hmac.compare_digest(value.encode(), self._signed(token_id, expires_ms).encode()):
            return lapsed
        if int(expires_ms) <= self._runtime.now_ms():
            return lapsed
        try:
            caller = await self._authenticator.valid_caller(token_id) if token_id else ADMIN
        except Unauthenticated:
            return lapsed
        if await self._authenticator.sign_outs.has_ended(token_id, int(expires_ms)):
            return lapsed
        return Session(caller, int(expires_ms))

    async def begin(self, exchange: Exchange, token: str) -> tuple[bytes, bytes]:
        """Return the header that signs a browser in, or raise `Unauthenticated` for a bad token."""
        caller = await self._authenticator.authenticate(b"Bearer " + token.encode())
        if caller.anonymous:
            raise Unauthenticated("enter a token")
        seconds = self._runtime.limits.access.session_seconds
        value = self._signed(caller.id, str(self._runtime.now_ms() + seconds * 1000))
        return self._header(exchange, value, seconds)

    async def end(self, session: Session | None) -> None:
        """Make a session's cookie worthless, whoever has it."""
        if session and not session.caller.anonymous:
            await self._authenticator.sign_outs.end(session.caller.id, session.expires_ms)

    def removal(self, exchange: Exchange) -> tuple[bytes, bytes]:
        """Return the header that signs a browser out."""
        if exchange.header(b"authorization"):
            return self._header(exchange, _SIGNED_OUT, None)  # Like the password, it lasts until the exit.
        return self._header(exchange, "", 0)

    def _signed(self, token_id: str, expires_ms: str) -> str:
        claim = f"{token_id}.{expires_ms}"
        key = self._key if token_id else self._admin_key
        return f"{claim}.{hmac.digest(key, claim.encode(), 'sha256').hex()}"

    def _header(self, exchange: Exchange, value: str, seconds: int | None) -> tuple[bytes, bytes]:
        secure = _uses_tls(exchange)
        name = _SECURE_PREFIX + self._name if secure else self._name
        # Lax, and not Strict, so that a link from a chat or a webhook's message opens signed in.
        cookie = dump_cookie(name, value, seconds, secure=secure, httponly=True, samesite="Lax")
        return b"set-cookie", cookie.encode()


def _uses_tls(exchange: Exchange) -> bool:
    """Whether the browser uses TLS. A form's origin shows that even if a proxy does not."""
    return exchange.base_url.startswith("https:") or exchange.header(b"origin").startswith("https:")
