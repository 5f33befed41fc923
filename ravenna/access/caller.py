"""On whose behalf a request runs."""

from functools import cached_property, lru_cache

from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb


class Caller:
    """A token's rights, in a form that is quick to ask. It never changes."""

    def __init__(self, token: pb.Token, admin: bool = False) -> None:
        self.token = token
        self.admin = admin
        self.id = token.id  # empty for the admin, and with no token
        self.name = token.name  # the actor in the log
        self.key = token.id or token.name
        self.repositories = frozenset(token.repositories)
        self.write = token.write
        self.refs = tuple(token.refs)  # If there is none, it may update all.

    @property
    def anonymous(self) -> bool:
        return not (self.id or self.admin)

    def covers(self, name: str) -> bool:
        """Whether a repository is in its scope. `name` may be a pattern too."""
        scope = self.repositories
        return name in scope or "*" in scope or f"{name.partition('/')[0]}/*" in scope

    def encode(self) -> bytes:
        """For another node, which believes it."""
        return self._encoded

    @staticmethod
    @lru_cache(maxsize=16_384)
    def decode(data: bytes) -> "Caller":
        caller = wire.Caller.FromString(data)
        return Caller(caller.token, caller.admin)

    @cached_property
    def _encoded(self) -> bytes:
        return wire.Caller(token=self.token, admin=self.admin).SerializeToString()


ADMIN = Caller(pb.Token(name="admin", repositories=["*"], write=True, issuer=True, monitor=True), admin=True)
ANONYMOUS = Caller(pb.Token(name="anonymous"))
