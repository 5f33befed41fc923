"""The Tokens service of the public API, and the clearing of tokens that are no longer valid.

A revocation or a renewal changes the token's record and the list of changes in one atomic swap, so no node
that polls that list can miss it: see `authenticator.py`.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence

from ravenna.access import rights, tokens
from ravenna.access.caller import Caller
from ravenna.access.tokens import CHANGES, FETCHED, RECALLED, TOKENS
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable
from ravenna.limits import Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message, wrap
from ravenna.proto.pages import page_size
from ravenna.proto.spelling import to_text
from ravenna.refcas import names
from ravenna.refcas.interface import Catalog
from ravenna.refcas.keys import pages
from ravenna.refcas.logstore import KEYS_MAX, Swap
from ravenna.runtime import Runtime, in_batches

log = logging.getLogger(__name__)

_WRITES_AT_ONCE = 4
_BACKOFF_SECONDS = 0.01
_LOGGED_IDS_MAX = 20

# Gives a token's new stored value, or None to delete it.
_Rewrite = Callable[[pb.Token], bytes | None]


class TokenService:
    """Makes, lists, renews and revokes tokens. The admin manages all, and an issuer those that it made."""

    def __init__(self, catalog: Catalog, runtime: Runtime, changed: Callable[[set[str]], None]) -> None:
        """`changed` is told the ids of the tokens that this node revokes or renews."""
        self._catalog = catalog
        self._runtime = runtime
        self._limits = runtime.limits
        self._changed = changed
        # All changes meet at one key, so this node's own do not race each other.
        self._changing = FairSemaphore(1, runtime.limits.cluster.rpc_seconds, "changes of tokens")

    async def who_am_i(self, caller: Caller, request: api.WhoAmIRequest) -> api.Token:
        """Describe the caller's own token."""
        token = tokens.describe(caller.token)
        if caller.admin:
            token.admin = True
            token.delete = True
            token.create_time = ""
        return token

    async def create_tokens(
        self, caller: Caller, request: api.CreateTokensRequest
    ) -> api.CreateTokensResponse:
        """Make and store tokens. The response is the only place where their texts ever appear."""
        self._check_count(request.tokens)
        threads = self._runtime.threads  # A call may make thousands, which would hold up the event loop.
        made, exact_names, response = await threads.run(self._make_all, caller, request.tokens)
        statuses = await names.read_many(self._catalog, exact_names)
        swaps = await threads.run(_bind_all, caller, made, statuses, self._limits)

        async def store(batch: Sequence[Swap]) -> None:
            if not await self._catalog.swap_keys(batch):
                raise Unavailable("a new token's id is in use; try again")

        await for_each(in_batches(swaps, KEYS_MAX), store, _WRITES_AT_ONCE)
        log.info("tokens made", extra={"count": len(swaps), "actor": caller.name})
        return response

    async def list_tokens(self, caller: Caller, request: api.ListTokensRequest) -> api.ListTokensResponse:
        """List one page of the valid tokens that the caller manages. A page before the last may be empty."""
        size = page_size(request, self._limits)
        if request.id:
            named = await self._read({tokens.id_of(request.id)})
            valid = await self._valid(token for token in named.values() if _manages(caller, token))
            return api.ListTokensResponse(tokens=map(tokens.describe, valid))
        # One row more shows whether there is another page.
        rows = await self._catalog.scan_keys(TOKENS, TOKENS + request.page_token, size + 1)
        scanned = [tokens.parse(key, value) for key, value in rows[:size]]
        managed = (token for token in scanned if _manages(caller, token))
        valid = await self._valid(token for token in managed if _mentions(token, request.search))
        return api.ListTokensResponse(
            tokens=map(tokens.describe, valid), next_page_token=scanned[-1].id if len(rows) > size else ""
        )

    async def renew_tokens(self, caller: Caller, request: api.RenewTokensRequest) -> api.ChangedTokens:
        """Give valid tokens a new lifetime from now, which may not outlast the caller's own."""
        expires_ms = tokens.expiry_ms(request.ttl_seconds, self._runtime.now_ms())
        if not expires_ms:
            raise InvalidArgument("a renewal needs a lifetime of a second or more")

        def renewed(token: pb.Token) -> bytes:
            token.expires_ms = expires_ms
            rights.check_issue(caller, token)
            return wrap(token)

        return await self._change(caller, request.tokens, renewed, "tokens renewed")

    async def revoke_tokens(self, caller: Caller, request: api.RevokeTokensRequest) -> api.ChangedTokens:
        """Delete tokens. Those that they issued stop being valid too."""
        return await self._change(caller, request.tokens, lambda _: None, "tokens revoked")

    async def sweep(self) -> None:
        """Delete the records of tokens that are no longer valid, and the tips that deleted tokens fetched.

        Nodes refuse these tokens already, so they need not be told.
        """
        async for rows in pages(self._catalog, TOKENS):
            valid = await self._valid(tokens.parse(key, value) for key, value in rows)
            valid_keys = {TOKENS + token.id for token in valid}
            await self._delete([(key, value) for key, value in rows if key not in valid_keys])
        async for rows in pages(self._catalog, RECALLED):
            now_ms = self._runtime.now_ms()
            await self._delete([row for row in rows if tokens.is_expired(tokens.parse(*row), now_ms)])
        async for rows in pages(self._catalog, FETCHED):
            owners = await self._read({_owner_id(key) for key, _ in rows})
            await self._delete([(key, value) for key, value in rows if _owner_id(key) not in owners])

    def _check_count(self, items: Sequence[object]) -> None:
        if not items:
            raise InvalidArgument("the request names no token")
        limit = self._limits.access.tokens_per_call_max
        if len(items) > limit:
            raise LimitExceeded(f"the request has over the limit of {limit} tokens")

    def _make_all(
        self, issuer: Caller, specs: Sequence[api.TokenSpec]
    ) -> tuple[list[pb.Token], set[str], api.CreateTokensResponse]:
        """Return the new tokens' records, the exact names that they are for, and the response."""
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
        self, caller: Caller, tokens_or_ids: Sequence[str], rewrite: _Rewrite, event: str
    ) -> api.ChangedTokens:
        """Rewrite the named tokens, a batch at a time, and log that as `event`."""
        self._check_count(tokens_or_ids)
        ids = list(dict.fromkeys(map(tokens.id_of, tokens_or_ids)))
        changed: list[pb.Token] = []
        for batch in in_batches(ids, KEYS_MAX - 1):  # The list of changes takes one key of each swap.
            async with self._changing.hold():
                changed += await self._change_batch(caller, batch, rewrite)
        changed_ids = {token.id for token in changed}
        logged_ids = ",".join(sorted(changed_ids)[:_LOGGED_IDS_MAX])
        log.info(event, extra={"count": len(changed_ids), "actor": caller.name, "ids": logged_ids})
        return api.ChangedTokens(
            tokens=map(tokens.describe, changed), unknown_ids=[id for id in ids if id not in changed_ids]
        )

    async def _change_batch(self, caller: Caller, ids: Sequence[str], rewrite: _Rewrite) -> list[pb.Token]:
        """Rewrite in one swap, and return, those tokens that are valid and that the caller manages."""
        keys = [TOKENS + id for id in ids]
        for attempt in range(self._limits.refcas.append_attempts_max):
            *values, stored_changes = await self._catalog.get_keys([*keys, CHANGES])
            stored = {key: value for key, value in zip(keys, values, strict=True) if value}
            existing = [tokens.parse(key, value) for key, value in stored.items()]
            targets = await self._valid(token for token in existing if _manages(caller, token))
            if not targets:
                return []

            swaps = [Swap(TOKENS + token.id, stored[TOKENS + token.id], rewrite(token)) for token in targets]
            target_ids = [token.id for token in targets]
            swaps.append(self._announcement(stored_changes, target_ids))
            if await self._catalog.swap_keys(swaps):
                self._changed(set(target_ids))
                return [copy_message(token) for token in targets]
            await asyncio.sleep(self._runtime.randomness.random() * _BACKOFF_SECONDS * (attempt + 1))
        raise Unavailable("the catalog is contended; try again")

    def _announcement(self, stored_changes: bytes | None, ids: list[str]) -> Swap:
        """Make the swap that adds these ids to the list of changes, which every node polls."""
        changes = tokens.parse_changes(stored_changes)
        changes.count += len(ids)
        kept = self._limits.access.token_changes_kept
        changes.ids[:] = [*changes.ids, *ids][-kept:]
        return Swap(CHANGES, stored_changes, wrap(changes))

    async def _valid(self, candidates: Iterable[pb.Token]) -> list[pb.Token]:
        """Keep the tokens that have not expired, and whose issuer is the admin or is still valid."""
        now_ms = self._runtime.now_ms()
        unexpired = [token for token in candidates if not tokens.is_expired(token, now_ms)]
        issuers = await self._read({token.issuer_id for token in unexpired if token.issuer_id})
        valid_issuers = {id for id, issuer in issuers.items() if not tokens.is_expired(issuer, now_ms)}
        return [token for token in unexpired if not token.issuer_id or token.issuer_id in valid_issuers]

    async def _read(self, ids: set[str]) -> dict[str, pb.Token]:
        """Read the records of those of the tokens that exist, by id."""
        found = []
        for keys in in_batches([TOKENS + id for id in ids], KEYS_MAX):
            rows = zip(keys, await self._catalog.get_keys(keys), strict=True)
            found += [tokens.parse(key, value) for key, value in rows if value]
        return {token.id: token for token in found}

    async def _delete(self, rows: list[tuple[str, bytes]]) -> None:
        for batch in in_batches(rows, KEYS_MAX):  # If one has changed, the next sweep looks again.
            await self._catalog.swap_keys([Swap(key, value, None) for key, value in batch])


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
    if caller.admin:
        return True
    # An empty id must not match: the anonymous caller has one, and so has the issuer of the admin's tokens.
    return caller.id != "" and token.issuer_id == caller.id


def _mentions(token: pb.Token, search: str) -> bool:
    if not search:
        return True
    texts = token.name, token.id, token.issuer_id, *token.repositories, *map(to_text, token.refs)
    return search.casefold() in "\n".join(texts).casefold()


def _owner_id(fetched_key: str) -> str:
    """Take the token's id from a key under `FETCHED`."""
    return fetched_key.split("/")[1]
