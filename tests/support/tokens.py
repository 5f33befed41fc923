"""The token services of a node, in the test's own process."""

from ravenna.access import ADMIN
from ravenna.access.authenticator import Authenticator
from ravenna.access.token_service import TokenService
from ravenna.client import TokenSpec, Unauthenticated
from ravenna.proto import api_pb2 as api
from tests.support.site import NAME


class Node:
    """The token parts of one node."""

    def __init__(self, site):
        self.authenticator = Authenticator("admin", site.refcas, site.runtime)
        self.book = TokenService(site.refcas, site.runtime, self.authenticator.forget)

    async def make(self, by=ADMIN, count=1, **spec):
        request = api.CreateTokensRequest(tokens=[TokenSpec(repositories=[NAME], **spec)] * count)
        return [token.token for token in (await self.book.create_tokens(by, request)).tokens]

    async def revoke(self, *tokens):
        await self.book.revoke_tokens(ADMIN, api.RevokeTokensRequest(tokens=tokens))

    async def caller(self, token):
        try:
            return await self.authenticator.authenticate(b"Bearer " + token.encode())
        except Unauthenticated:
            return None
