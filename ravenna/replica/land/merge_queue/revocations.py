"""Find the entries of a queue whose tokens have been revoked."""

from ravenna.access import tokens
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX
from ravenna.refcas.queues import Queue
from ravenna.runtime import in_batches


class Revocations:
    """Remembers which tokens are valid, until the catalog lists them as changed.

    So a look costs one read, unless there are new entries or a token has changed. A token that has merely
    expired keeps its entries while it is remembered. Once its record is swept, a new look cannot tell it from
    a revoked one.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._change_count = 0
        self._issuer_ids: dict[str, str] = {}  # by the id of each token that is known to be valid

    async def revoked_entries(self, queue: Queue) -> list[int]:
        """Return the ids of the entries whose tokens, or their issuers, were revoked before this call."""
        token_ids = queue.counts_by_token.keys() - {""}  # The admin has no id.
        if not token_ids:
            return []
        [stored] = await self._catalog.get_keys([tokens.CHANGES])
        self._forget_changed(tokens.parse_changes(stored))
        if len(self._issuer_ids) > 2 * len(token_ids):
            self._issuer_ids = {id: issuer for id, issuer in self._issuer_ids.items() if id in token_ids}

        unknown = token_ids.difference(self._issuer_ids)
        found = await self._read(unknown)
        issuers = await self._read({token.issuer_id for token in found.values()} - {""})
        for id, token in found.items():
            if not token.issuer_id or token.issuer_id in issuers:
                self._issuer_ids[id] = token.issuer_id
        revoked = unknown.difference(self._issuer_ids)
        if not revoked:
            return []
        return [entry.id for entry in queue.entries.values() if entry.origin.token_id in revoked]

    def _forget_changed(self, changes: pb.TokenChanges) -> None:
        """Forget the tokens that have changed since the last look, and those that they have issued."""
        missed = changes.count - self._change_count
        self._change_count = changes.count
        if 0 < missed <= len(changes.ids):
            changed = set(changes.ids[-missed:])
            self._issuer_ids = {
                id: issuer
                for id, issuer in self._issuer_ids.items()
                if id not in changed and issuer not in changed
            }
        elif missed:  # The list does not reach back that far, or the count has gone back.
            self._issuer_ids = {}

    async def _read(self, ids: set[str]) -> dict[str, pb.Token]:
        found = {}
        for some_ids in in_batches(sorted(ids), KEYS_MAX):
            keys = [tokens.TOKENS + id for id in some_ids]
            for id, key, value in zip(some_ids, keys, await self._catalog.get_keys(keys), strict=True):
                if value:
                    found[id] = tokens.parse(key, value)
        return found
