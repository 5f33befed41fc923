"""The token services of a node, in the test's own process."""

from ravenna.access import ADMIN
from ravenna.access.authenticator import Authenticator
from ravenna.access.token_service import TokenService
from ravenna.client import TokenSpec, Unauthenticated
from ravenna.proto import api_pb2 as api
from tests.support.site import NAME


class Node:
    """The authenticator and the token service of one node, on a `Site`'s Ref-CAS."""

    def __init__(self, site):
        self.authenticator = Authenticator("admin", site.refcas, site.runtime)
        self.book = TokenService(site.refcas, site.runtime, self.authenticator.forget)

    async def make(self, by=ADMIN, count=1, **spec):
        """Create `count` tokens for the site's repository, and return their secrets."""
        request = api.CreateTokensRequest(tokens=[TokenSpec(repositories=[NAME], **spec)] * count)
        return [token.token for token in (await self.book.create_tokens(by, request)).tokens]

    async def revoke(self, *tokens):
        """Revoke tokens as the admin."""
        await self.book.revoke_tokens(ADMIN, api.RevokeTokensRequest(tokens=tokens))

    async def caller(self, token):
        """Return whom this node takes a token for, or None if it refuses the token."""
        try:
            return await self.authenticator.authenticate(b"Bearer " + token.encode())
        except Unauthenticated:
            return None
