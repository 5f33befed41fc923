"""Tell who is calling from an Authorization header."""

import base64
import hmac
from typing import NamedTuple

from ravenna.errors import Unauthenticated


class Caller(NamedTuple):
    name: str  # the actor in the log

    def encode(self) -> bytes:
        """For another node, which believes it."""
        return self.name.encode()

    @classmethod
    def decode(cls, data: bytes) -> "Caller":
        return cls(data.decode())


ADMIN = Caller("admin")


def presented_token(authorization: bytes) -> bytes:
    """The Bearer token or the Basic password, whatever the user name. Empty if there is neither."""
    scheme, _, value = authorization.strip().partition(b" ")
    match scheme.lower():
        case b"bearer":
            return value.strip()
        case b"basic":
            try:
                return base64.b64decode(value).partition(b":")[2].strip()
            except ValueError:
                return b""
    return b""


class Authenticator:
    def __init__(self, admin_token: str) -> None:
        assert admin_token
        self._admin_token = admin_token.encode()

    async def authenticate(self, authorization: bytes) -> Caller:
        token = presented_token(authorization)
        if hmac.compare_digest(token, self._admin_token):
            return ADMIN
        if token:
            raise Unauthenticated("the token is not valid")
        raise Unauthenticated("a token is needed, as the Basic password or as a Bearer token")
