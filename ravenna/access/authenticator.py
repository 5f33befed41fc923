"""Tell who is calling, from a cache of tokens that is never far behind the catalog."""

import asyncio
import hashlib
import hmac
import math
from dataclasses import dataclass

from ravenna.access import tokens
from ravenna.access.caller import ADMIN, ANONYMOUS, Caller
from ravenna.access.tokens import CHANGES, TOKENS
from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import Unauthenticated, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Catalog
from ravenna.refcas.keys import KeyReader
from ravenna.runtime import Runtime

_INVALID = "the token is not valid: it is wrong, revoked or expired"


@dataclass(slots=True)
class _Known:
    caller: Caller | None  # None if it is not valid
    expires_ms: float = math.inf  # its own, or its issuer's if that is sooner
    issuer_id: str = ""
    used: bool = True


class Authenticator:
    """A cached token is believed only while the list of changes has been read a moment ago, so a node that
    is cut off from the catalog refuses tokens. The admin token needs no catalog."""

    def __init__(self, admin_token: str, catalog: Catalog, runtime: Runtime) -> None:
        assert admin_token
        self._admin_token = admin_token.encode()
        self._catalog = catalog
        self._reader = KeyReader(catalog, runtime)
        self._runtime = runtime
        self._known: dict[str, _Known] = {}
        # The token's id for each Authorization header that has passed, or "" for the admin's. The key is
        # a hash of the header, so that no secret is kept and the time of a lookup tells nothing.
        self._ids_by_header: dict[bytes, str] = {}
        self._loop = asyncio.get_running_loop()
        self._loading: dict[object, set[str] | None] = {}  # for each load, the ids that changed; None for any
        self._changes = 0
        self._trusted_until = -math.inf
        self._sync = SharedCheck(self._read_changes)

    def recognize(self, authorization: bytes) -> Caller | None:
        """The caller, if that can be told with no wait. Otherwise, ask `authenticate`."""
        if not authorization:
            return ANONYMOUS
        id = self._ids_by_header.get(hashlib.blake2s(authorization).digest())
        if id is None:
            return None
        return self.at_hand(id) if id else ADMIN

    async def authenticate(self, authorization: bytes) -> Caller:
        text = tokens.presented(authorization)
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

    def at_hand(self, id: str) -> Caller | None:
        """The token's caller, if it is known to be valid now."""
        known = self._known.get(id)
        if not (known and self._is_trusted()):
            return None
        if known.expires_ms != math.inf and known.expires_ms <= self._runtime.now_ms():
            return None
        known.used = True
        return known.caller

    async def current(self, id: str) -> Caller:
        """Raises `Unauthenticated` unless the token is valid now."""
        if not self._is_trusted():
            await self._sync()
        known = self._known.get(id)
        if not known or known.expires_ms <= self._runtime.now_ms():  # It may just have been renewed.
            known = await self._load(id)
        if not known.caller:
            raise Unauthenticated(_INVALID)
        return known.caller

    async def poll(self) -> None:
        """Call it often enough that requests need not wait for a check."""
        if self._known:
            await self._sync()

    def forget(self, ids: set[str] | None) -> None:
        """These tokens have changed, or any may have."""
        if ids is None:
            self._known, self._loading = {}, dict.fromkeys(self._loading)
            return
        for changed in self._loading.values():
            if changed is not None:
                changed |= ids
        issuers = {id for id in ids if not (known := self._known.pop(id, None)) or _may_have_issued(known)}
        for id in [id for id, known in self._known.items() if known.issuer_id in issuers] if issuers else ():
            del self._known[id]

    async def drop_idle(self) -> None:
        self._known = {id: known for id, known in self._known.items() if known.used}
        for known in self._known.values():
            known.used = False
        self._ids_by_header = {key: id for key, id in self._ids_by_header.items() if id in self._known}

    def _is_trusted(self) -> bool:
        return self._loop.time() < self._trusted_until

    async def _verify(self, text: bytes) -> Caller:
        if not tokens.TEXT.fullmatch(text.decode("latin-1")):
            raise Unauthenticated(_INVALID)
        id, digest = tokens.hashed(text)
        caller = self.at_hand(id) or await self.current(id)
        if not hmac.compare_digest(digest, caller.token.hash):
            raise Unauthenticated(_INVALID)
        return caller

    async def _read_changes(self) -> None:
        began = self._loop.time()
        changes = tokens.parse_changes((await self._catalog.get_keys([CHANGES]))[0])
        if missed := changes.count - self._changes:
            self.forget(set(changes.ids[-missed:]) if 0 < missed <= len(changes.ids) else None)
        self._changes = changes.count
        self._trusted_until = began + self._runtime.limits.access.token_trust_seconds

    async def _load(self, id: str) -> _Known:
        limits, load = self._runtime.limits, object()
        for _ in range(limits.refcas.append_attempts_max):
            self._loading[load] = set()
            try:
                token = await self._read(id)
                issuer = await self._read(token.issuer_id) if token and token.issuer_id else token
            finally:
                changed = self._loading.pop(load)
            known = _Known(None, issuer_id=token.issuer_id if token else "")
            if token and issuer:
                expires_ms = min(token.expires_ms or math.inf, issuer.expires_ms or math.inf)
                if expires_ms > self._runtime.now_ms():
                    known.caller, known.expires_ms = Caller(token), expires_ms
            if changed is None:  # What it read is good for this request, and cannot be kept.
                return known
            if changed.isdisjoint((id, known.issuer_id)):
                if len(self._known) >= limits.access.tokens_cached_max:
                    self._known = dict(list(self._known.items())[len(self._known) // 4 + 1 :])
                self._known[id] = known
                return known
        raise Unavailable("the token keeps changing; try again")

    async def _read(self, id: str) -> pb.Token | None:
        value = await self._reader.get(TOKENS + id)
        return tokens.parse(TOKENS + id, value) if value else None


def _may_have_issued(known: _Known) -> bool:
    return not known.caller or known.caller.token.issuer
