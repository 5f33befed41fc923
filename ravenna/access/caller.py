"""On whose behalf a request runs."""

from functools import cached_property, lru_cache

from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb

DEFAULT_TOKEN_REFS_MAX = 100_000


def refs_quota(token: pb.Token) -> int:
    """How many of one repository's refs a token may have created."""
    return token.refs_max or DEFAULT_TOKEN_REFS_MAX


class Caller:
    """A token's rights, in a form that is quick to ask. It never changes."""

    def __init__(self, token: pb.Token, admin: bool = False, staleness_ms: int = 0) -> None:
        self.token = token
        self.admin = admin
        self.id = token.id  # empty for the admin, and with no token
        self.anonymous = not (token.id or admin)
        self.name = token.name  # the actor in the log
        self.key = token.id or token.name
        self.repositories = frozenset(token.repositories)
        self.write = token.write
        self.requests_per_second = token.requests_per_second  # zero for no quota
        self.refs_max = refs_quota(token) if token.id else 0  # The admin has no quota.
        self.refs = tuple(token.refs)  # If there is none, it may update all.
        self.shown_refs = (*token.shown_refs, *token.refs) if token.shown_refs else ()  # or else all
        self.staleness_seconds = staleness_ms / 1000  # how old a state its request may be answered from
        self._staleness_ms = staleness_ms
        self._tolerant: Caller | None = None

    def covers(self, name: str) -> bool:
        """Whether a repository is in its scope. `name` may be a pattern too."""
        scope = self.repositories
        return name in scope or "*" in scope or f"{name.partition('/')[0]}/*" in scope

    def tolerating(self, staleness_ms: int) -> "Caller":
        """The same caller, for a read on a node that allows staleness."""
        if not self._tolerant or self._tolerant._staleness_ms != staleness_ms:
            self._tolerant = Caller(self.token, self.admin, staleness_ms)
        return self._tolerant

    def encode(self) -> bytes:
        """For another node, which believes it."""
        return self._encoded

    @staticmethod
    @lru_cache(maxsize=16_384)
    def decode(data: bytes) -> "Caller":
        caller = wire.Caller.FromString(data)
        return Caller(caller.token, caller.admin, caller.max_staleness_ms)

    @cached_property
    def _encoded(self) -> bytes:
        return wire.Caller(
            token=self.token, admin=self.admin, max_staleness_ms=self._staleness_ms
        ).SerializeToString()


ADMIN = Caller(pb.Token(name="admin", repositories=["*"], write=True, issuer=True, monitor=True), admin=True)
ANONYMOUS = Caller(pb.Token(name="anonymous"))
