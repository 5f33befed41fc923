"""On whose behalf a request runs.

A token's scope has patterns (`owner/*`, `*`) and exact names. A pattern covers whichever repository has a
matching name. An exact name is bound to one repository, so that a token does not open a later repository that
reuses the name. For that, a name has a generation, which changes whenever a repository gives the name up, and
both the token and the repository note the generation that they were given.
"""

from functools import cached_property, lru_cache

from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.names import NameStatus
from ravenna.refcas.state import DEFAULT_REFS_MAX

DEFAULT_TOKEN_REFS_MAX = 100_000


def refs_quota(token: pb.Token) -> int:
    """Return how many of one repository's refs a token may have created."""
    # A sync creates every ref of its upstream, and a record for each.
    return token.refs_max or (DEFAULT_REFS_MAX if token.mirror else DEFAULT_TOKEN_REFS_MAX)


class Caller:
    """The admin, the holder of a token, or no one, with its rights in a form that is quick to ask.

    It never changes.
    """

    def __init__(self, token: pb.Token, admin: bool = False, staleness_ms: int = 0) -> None:
        self.token = token
        self.admin = admin
        self.id = token.id  # empty for the admin, and with no token
        self.anonymous = not (token.id or admin)
        self.name = token.name  # the actor in the log
        self.quota_key = token.id or token.name  # what its quotas and fair shares are counted under
        self.repositories = frozenset(token.repositories)
        # For each exact name that none of its patterns matches, the generation that a repository must have.
        self.generations = {
            name: token.name_generations.get(name, b"")
            for name in self.repositories
            if not self._has_pattern_for(name)
        }
        self.write = token.write
        self.mirror = token.mirror
        self.requests_per_second = token.requests_per_second  # zero for no quota
        self.refs_max = refs_quota(token) if token.id else 0  # The admin has no quota.
        self.refs = tuple(token.refs)  # the patterns of the refs that it may update; empty for all
        self.path_rules = token.path_rules if token.HasField("path_rules") else None
        # The patterns of the refs in its ref advertisement; empty for all.
        self.advertised_patterns = (*token.shown_refs, *token.refs) if token.shown_refs else ()
        self.staleness_seconds = staleness_ms / 1000  # how old a state its request may be answered from
        self._staleness_ms = staleness_ms
        self._tolerant: Caller | None = None  # the last result of `with_staleness`

    def covers(self, name: str) -> bool:
        """Whether a name or a pattern is in its scope. For a repository itself, ask `covers_repository`."""
        return name in self.repositories or self._has_pattern_for(name)

    def covers_repository(self, header: pb.Header) -> bool:
        """Whether a repository is in its scope, and is not just another with the same name."""
        name = header.name
        generation = self.generations.get(name)
        if generation is None:
            return self._has_pattern_for(name)
        if generation == header.name_generation:
            return True
        # A repository that was renamed and then got its old name back is still the token's.
        return any(held.name == name and held.generation == generation for held in header.former_names)

    def covers_holder_of(self, status: NameStatus) -> bool:
        """Like `covers_repository`, for the repository that has a name, or else the next one to get it."""
        generation = self.generations.get(status.name)
        if generation is None:
            return self._has_pattern_for(status.name)
        return generation in status.valid_generations

    def with_staleness(self, staleness_ms: int) -> "Caller":
        """Return the same caller, for a read that may be served from a state up to this old."""
        if not self._tolerant or self._tolerant._staleness_ms != staleness_ms:
            self._tolerant = Caller(self.token, self.admin, staleness_ms)
        return self._tolerant

    def encode(self) -> bytes:
        """Serialize the caller for another node, which trusts it without checking the token."""
        return self._encoded

    @staticmethod
    @lru_cache(maxsize=16_384)
    def decode(data: bytes) -> "Caller":
        """Rebuild a caller from `encode`. The same few come with every request, so they are cached."""
        caller = wire.Caller.FromString(data)
        return Caller(caller.token, caller.admin, caller.max_staleness_ms)

    def _has_pattern_for(self, name: str) -> bool:
        scope = self.repositories
        return "*" in scope or f"{name.partition('/')[0]}/*" in scope

    @cached_property
    def _encoded(self) -> bytes:
        return wire.Caller(
            token=self.token, admin=self.admin, max_staleness_ms=self._staleness_ms
        ).SerializeToString()


ADMIN = Caller(
    pb.Token(
        name="admin", repositories=["*"], write=True, issuer=True, monitor=True, mirror=True, checks=True
    ),
    admin=True,
)
ANONYMOUS = Caller(pb.Token(name="anonymous"))
