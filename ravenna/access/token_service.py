"""The Tokens service of the public API, and the clearing of tokens that are no longer valid."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence

from ravenna.access import rights, tokens
from ravenna.access.caller import Caller
from ravenna.access.tokens import CHANGES, FETCHED, TOKENS
from ravenna.concurrency.fan_out import each
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable
from ravenna.limits import Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached, wrap
from ravenna.proto.pages import page_size
from ravenna.refcas import names
from ravenna.refcas.interface import Catalog
from ravenna.refcas.keys import pages
from ravenna.refcas.logstore import KEYS_MAX, Swap
from ravenna.runtime import Runtime, in_batches

log = logging.getLogger(__name__)

_WRITES_AT_ONCE = 4
_BACKOFF_SECONDS = 0.01


class TokenService:
    def __init__(self, catalog: Catalog, runtime: Runtime, changed: Callable[[set[str]], None]) -> None:
        """`changed` is told the ids of the tokens that this node revokes or renews."""
        self._catalog = catalog
        self._runtime = runtime
        self._limits = runtime.limits
        self._changed = changed
        # All changes meet at one key, so this node's own do not race each other.
        self._changing = FairSemaphore(1, runtime.limits.cluster.rpc_seconds, "changes of tokens")

    async def who_am_i(self, caller: Caller, request: api.WhoAmIRequest) -> api.Token:
        token = tokens.describe(caller.token)
        if caller.admin:
            token.admin = True
            token.create_time = ""
        return token

    async def create_tokens(
        self, caller: Caller, request: api.CreateTokensRequest
    ) -> api.CreateTokensResponse:
        self._check_count(request.tokens)
        threads = self._runtime.threads
        made, exact_names, response = await threads.run(self._make_all, caller, request.tokens)
        statuses = await names.read_many(self._catalog, exact_names)
        swaps = await threads.run(_bind_all, caller, made, statuses, self._limits)

        async def store(some: Sequence[Swap]) -> None:
            if not await self._catalog.swap_keys(some):
                raise Unavailable("a new token's id is in use; try again")

        await each(in_batches(swaps, KEYS_MAX), store, _WRITES_AT_ONCE)
        log.info("tokens made", extra={"count": len(swaps), "actor": caller.name})
        return response

    async def list_tokens(self, caller: Caller, request: api.ListTokensRequest) -> api.ListTokensResponse:
        size = page_size(request, self._limits)
        rows = await self._catalog.scan_keys(TOKENS, TOKENS + request.page_token, size + 1)
        found = [tokens.parse(*row) for row in rows[:size]]
        return api.ListTokensResponse(
            tokens=map(tokens.describe, await self._valid(t for t in found if _manages(caller, t))),
            next_page_token=found[-1].id if len(rows) > size else "",
        )

    async def renew_tokens(self, caller: Caller, request: api.RenewTokensRequest) -> api.ChangedTokens:
        if not (expires_ms := tokens.expiry_ms(request.ttl_seconds, self._runtime.now_ms())):
            raise InvalidArgument("a renewal needs a lifetime of a second or more")

        def renewed(token: pb.Token) -> bytes:
            token.expires_ms = expires_ms
            rights.check_issue(caller, token)
            return wrap(token)

        return await self._change(caller, request.tokens, renewed, "tokens renewed")

    async def revoke_tokens(self, caller: Caller, request: api.RevokeTokensRequest) -> api.ChangedTokens:
        return await self._change(caller, request.tokens, lambda _: None, "tokens revoked")

    async def sweep(self) -> None:
        """Nodes refuse these tokens already, so they need not be told."""
        async for rows in pages(self._catalog, TOKENS):
            valid = {TOKENS + token.id for token in await self._valid(tokens.parse(*row) for row in rows)}
            await self._delete([row for row in rows if row[0] not in valid])
        async for rows in pages(self._catalog, FETCHED):
            owners = await self._read({key.split("/")[1] for key, _ in rows})
            await self._delete([row for row in rows if row[0].split("/")[1] not in owners])

    def _check_count(self, items: Sequence[object]) -> None:
        if not items:
            raise InvalidArgument("the request names no token")
        if len(items) > (limit := self._limits.access.tokens_per_call_max):
            raise LimitExceeded(f"the request has over the limit of {limit} tokens")

    def _make_all(
        self, issuer: Caller, specs: Sequence[api.TokenSpec]
    ) -> tuple[list[pb.Token], set[str], api.CreateTokensResponse]:
        """The new tokens, the exact names that they are for, and the response."""
        made = []
        response = api.CreateTokensResponse()
        now_ms = self._runtime.now_ms()
        for number, spec in enumerate(specs, 1):
            try:
                text, token = tokens.make(spec, issuer, now_ms, self._runtime.randomness, self._limits)
                rights.check_issue(issuer, token)
            except RavennaError as error:
                raise type(error)(f"token {number}: {error}" if len(specs) > 1 else str(error)) from None
            made.append(token)
            response.tokens.append(tokens.describe(token, text))
        exact_names = {name for token in made for name in token.repositories if not name.endswith("*")}
        return made, exact_names, response

    async def _change(
        self, caller: Caller, named: Sequence[str], new: Callable[[pb.Token], bytes | None], event: str
    ) -> api.ChangedTokens:
        self._check_count(named)
        ids, changed = [*dict.fromkeys(map(tokens.id_of, named))], list[pb.Token]()
        for some in in_batches(ids, KEYS_MAX - 1):
            async with self._changing.hold():
                changed += await self._change_some(caller, some, new)
        done = {token.id for token in changed}
        log.info(event, extra={"count": len(done), "actor": caller.name, "ids": ",".join(sorted(done)[:20])})
        return api.ChangedTokens(
            tokens=map(tokens.describe, changed), unknown_ids=[id for id in ids if id not in done]
        )

    async def _change_some(
        self, caller: Caller, ids: Sequence[str], new: Callable[[pb.Token], bytes | None]
    ) -> list[pb.Token]:
        keys = [TOKENS + id for id in ids]
        for attempt in range(self._limits.refcas.append_attempts_max):
            *values, before = await self._catalog.get_keys([*keys, CHANGES])
            stored = {key: value for key, value in zip(keys, values, strict=True) if value}
            found = [tokens.parse(*row) for row in stored.items()]
            if not (found := await self._valid(token for token in found if _manages(caller, token))):
                return []
            swaps = [Swap(TOKENS + token.id, stored[TOKENS + token.id], new(token)) for token in found]
            changes = tokens.parse_changes(before)
            changes.count += len(found)
            changes.ids[:] = [*changes.ids, *(token.id for token in found)][
                -self._limits.access.token_changes_kept :
            ]
            if await self._catalog.swap_keys([*swaps, Swap(CHANGES, before, wrap(changes))]):
                self._changed({token.id for token in found})
                return [*map(detached, found)]
            await asyncio.sleep(self._runtime.randomness.random() * _BACKOFF_SECONDS * (attempt + 1))
        raise Unavailable("the catalog is contended; try again")

    async def _valid(self, found: Iterable[pb.Token]) -> list[pb.Token]:
        now_ms = self._runtime.now_ms()
        live = [token for token in found if not tokens.is_expired(token, now_ms)]
        issuers = await self._read({token.issuer_id for token in live} - {""})
        good = {"", *(id for id, issuer in issuers.items() if not tokens.is_expired(issuer, now_ms))}
        return [token for token in live if token.issuer_id in good]

    async def _read(self, ids: set[str]) -> dict[str, pb.Token]:
        found = []
        for keys in in_batches([TOKENS + id for id in ids], KEYS_MAX):
            rows = zip(keys, await self._catalog.get_keys(keys), strict=True)
            found += [tokens.parse(key, value) for key, value in rows if value]
        return {token.id: token for token in found}

    async def _delete(self, rows: list[tuple[str, bytes]]) -> None:
        for some in in_batches(rows, KEYS_MAX):  # If one has changed, the next sweep looks again.
            await self._catalog.swap_keys([Swap(key, value, None) for key, value in some])


def _bind_all(
    issuer: Caller, made: Sequence[pb.Token], statuses: Mapping[str, names.NameStatus], limits: Limits
) -> list[Swap]:
    """Tie each exact name to its repository. Returns the swaps that store the tokens."""
    generations = {name: rights.generation_to_give(issuer, status) for name, status in statuses.items()}
    for token in made:
        for name in token.repositories:
            if generations.get(name):
                token.name_generations[name] = generations[name]
        tokens.check_size(token, limits)
    return [Swap(TOKENS + token.id, None, wrap(token)) for token in made]


def _manages(caller: Caller, token: pb.Token) -> bool:
    return caller.admin or token.issuer_id == caller.id != ""
