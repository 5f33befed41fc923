"""Tell who is calling, from a cache of tokens that is never far behind the catalog.

A lookup for each request would be too slow, yet a revocation must soon hold on every node. So each revocation
or renewal also adds the token's id to one key in the catalog, which every node polls, dropping those tokens
from its cache. The cache is trusted only for a short time from the start of such a read. A node that is cut
off from the catalog therefore refuses tokens. The admin token needs no catalog.

One race remains: a token may change while it is being loaded, after its record was read and before that is
cached. Dropping it from the cache would then do nothing. So each load also collects the ids that change while
it runs, and starts over if its token or that token's issuer is among them.
"""

import asyncio
import hashlib
import hmac
import math
from dataclasses import dataclass

from ravenna.access import tokens
from ravenna.access.caller import ADMIN, ANONYMOUS, Caller
from ravenna.access.sign_outs import SignOuts
from ravenna.access.tokens import CHANGES, TOKENS
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import Unauthenticated, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Catalog
from ravenna.refcas.keys import KeyReader
from ravenna.runtime import Runtime

_INVALID = "the token is not valid: it is wrong, revoked or expired"


@dataclass(slots=True)
class _CachedToken:
    """What a node knows of one token's id."""

    caller: Caller | None  # None if it is not valid
    expires_ms: float = math.inf  # its own, or its issuer's if that is sooner
    issuer_id: str = ""
    used: bool = True  # since the last `drop_idle`


class Authenticator:
    """Turns Authorization headers into callers. Its owner must call `poll` and `drop_idle` regularly."""

    def __init__(self, admin_token: str, catalog: Catalog, runtime: Runtime) -> None:
        assert admin_token
        self._admin_token = admin_token.encode()
        self.sign_outs = SignOuts(catalog, runtime)
        self._catalog = catalog
        self._reader = KeyReader(catalog, runtime)
        self._runtime = runtime
        # By id. It is no `LruCache`, since every request reads it, and a plain dict needs no reordering.
        self._cache: dict[str, _CachedToken] = {}
        # The token's id for each Authorization header that has passed, or "" for the admin's. The key is
        # a hash of the header, so that no secret is kept and the time of a lookup tells nothing.
        self._ids_by_header: dict[bytes, str] = {}
        self._loop = asyncio.get_running_loop()
        # For each load that is under way, the ids that have changed since it began. None if any may have.
        self._changed_during_load: dict[object, set[str] | None] = {}
        self._changes_seen = 0  # the count of all changes, as of the last read
        self._trusted_until = -math.inf  # on the event loop's clock
        self._catch_up = SharedCheck(self._read_changes)

    def authenticate_from_cache(self, authorization: bytes) -> Caller | None:
        """Return a header's caller if that needs no wait. After None, ask `authenticate`."""
        if not authorization:
            return ANONYMOUS
        id = self._ids_by_header.get(hashlib.blake2s(authorization).digest())
        if id is None:
            return None
        return self.cached_caller(id) if id else ADMIN

    async def authenticate(self, authorization: bytes) -> Caller:
        """Return a header's caller, which is `ANONYMOUS` if it holds no token.

        Raises `Unauthenticated` if its token is not valid.
        """
        text = tokens.from_authorization(authorization, self._admin_token)
        if not text:
            return ANONYMOUS
        if hmac.compare_digest(text, self._admin_token):
            caller = ADMIN
        else:
            caller = await self._verify(text)
        if len(self._ids_by_header) >= self._runtime.limits.access.tokens_cached_max:
            self._ids_by_header.clear()
        self._ids_by_header[hashlib.blake2s(authorization).digest()] = caller.id
        return caller

    def derive_key(self, secret: bytes) -> bytes:
        """Return a key that depends both on a secret and on the admin token."""
        return hmac.digest(secret, self._admin_token, "sha256")

    def cached_caller(self, id: str) -> Caller | None:
        """Return the caller for a token's id if the cache shows it to be valid now, or else None."""
        cached = self._cache.get(id)
        if not (cached and self._is_trusted()):
            return None
        if cached.expires_ms != math.inf and cached.expires_ms <= self._runtime.now_ms():
            return None
        cached.used = True
        return cached.caller

    async def valid_caller(self, id: str) -> Caller:
        """Return the caller for a token's id, or raise `Unauthenticated` unless it is valid now."""
        if not self._is_trusted():
            await self._catch_up()
        cached = self._cache.get(id)
        if not cached or cached.expires_ms <= self._runtime.now_ms():  # It may just have been renewed.
            cached = await self._load(id)
        if not cached.caller:
            raise Unauthenticated(_INVALID)
        return cached.caller

    async def poll(self) -> None:
        """Read the list of changes. Call this often enough that requests need not wait for that."""
        if self._cache:
            await self._catch_up()

    def forget(self, ids: set[str] | None) -> None:
        """Drop tokens that have changed from the cache, with any that they issued. None drops all."""
        if ids is None:
            self._cache = {}
            self._changed_during_load = dict.fromkeys(self._changed_during_load, None)
            return
        for changed in self._changed_during_load.values():
            if changed is not None:
                changed |= ids

        possible_issuers = set()
        for id in ids:
            cached = self._cache.pop(id, None)
            if not cached or _may_be_issuer(cached):
                possible_issuers.add(id)
        if possible_issuers:  # Otherwise the search of the whole cache is spared.
            issued = [id for id, cached in self._cache.items() if cached.issuer_id in possible_issuers]
            for id in issued:
                del self._cache[id]

    async def drop_idle(self) -> None:
        """Drop the tokens that have not been used since the last call."""
        self._cache = {id: cached for id, cached in self._cache.items() if cached.used}
        for cached in self._cache.values():
            cached.used = False
        self._ids_by_header = {key: id for key, id in self._ids_by_header.items() if id in self._cache}

    def _is_trusted(self) -> bool:
        return self._loop.time() < self._trusted_until

    async def _verify(self, text: bytes) -> Caller:
        """Return the caller for a token's text. An id is no secret, so the whole hash must match."""
        if not tokens.TOKEN_PATTERN.fullmatch(text.decode("latin-1")):
            raise Unauthenticated(_INVALID)
        id, digest = tokens.hashed(text)
        caller = self.cached_caller(id) or await self.valid_caller(id)
        if not hmac.compare_digest(digest, caller.token.hash):
            raise Unauthenticated(_INVALID)
        return caller

    async def _read_changes(self) -> None:
        """Drop the tokens that have changed since the last read, and trust the cache for a while longer."""
        began = self._loop.time()  # A change that comes during the read may be missed, so trust starts here.
        [value] = await self._catalog.get_keys([CHANGES])
        changes = tokens.parse_changes(value)
        missed = changes.count - self._changes_seen
        if 0 < missed <= len(changes.ids):
            self.forget(set(changes.ids[-missed:]))
        elif missed:  # The list does not reach back that far, or the count has gone back.
            self.forget(None)
        self._changes_seen = changes.count
        self._trusted_until = began + self._runtime.limits.access.token_trust_seconds

    async def _load(self, id: str) -> _CachedToken:
        """Read a token and its issuer from the catalog, and cache the verdict, valid or not."""
        this_load = object()
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            self._changed_during_load[this_load] = set()
            try:
                token = await self._read(id)
                issuer = token  # One that the admin made depends on no other.
                if token and token.issuer_id:
                    issuer = await self._read(token.issuer_id)
            finally:
                changed = self._changed_during_load.pop(this_load)
            cached = self._judge(token, issuer)
            if changed is None:  # What it read is good for this request, and cannot be kept.
                return cached
            if changed.isdisjoint((id, cached.issuer_id)):
                self._remember(id, cached)
                return cached
        raise Unavailable("the token keeps changing; try again")

    def _judge(self, token: pb.Token | None, issuer: pb.Token | None) -> _CachedToken:
        """A token is valid while both it and its issuer exist, and neither has expired."""
        if not token:
            return _CachedToken(None)
        if issuer:
            expires_ms = min(token.expires_ms or math.inf, issuer.expires_ms or math.inf)
            if expires_ms > self._runtime.now_ms():
                return _CachedToken(Caller(token), expires_ms, token.issuer_id)
        return _CachedToken(None, issuer_id=token.issuer_id)

    def _remember(self, id: str, cached: _CachedToken) -> None:
        if len(self._cache) >= self._runtime.limits.access.tokens_cached_max:
            oldest_quarter = len(self._cache) // 4 + 1
            self._cache = dict(list(self._cache.items())[oldest_quarter:])
        self._cache[id] = cached

    async def _read(self, id: str) -> pb.Token | None:
        value = await self._reader.get(TOKENS + id)
        return tokens.parse(TOKENS + id, value) if value else None


def _may_be_issuer(cached: _CachedToken) -> bool:
    return not cached.caller or cached.caller.token.issuer
