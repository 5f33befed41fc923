"""Find the entries of a queue whose tokens have been revoked."""

from collections.abc import Collection

from ravenna.access import tokens
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX
from ravenna.runtime import in_batches


class Revocations:
    """Remembers which tokens are valid, for as long as the catalog's count of changes to tokens stands still.

    So a look costs one read, unless there are new entries or a token has changed. A token that has merely
    expired keeps its entries, since it had the right when it queued them.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._change_count = -1
        self._valid_ids: set[str] = set()

    async def revoked_entries(self, entries: Collection[pb.QueueEntry]) -> list[int]:
        """Return the ids of the entries whose tokens, or their issuers, were revoked before this call."""
        token_ids = {entry.origin.token_id for entry in entries} - {""}  # The admin has no id.
        if not token_ids:
            return []
        [changes] = await self._catalog.get_keys([tokens.CHANGES])
        change_count = tokens.parse_changes(changes).count
        self._valid_ids = self._valid_ids & token_ids if change_count == self._change_count else set()
        self._change_count = change_count

        found = await self._read(token_ids - self._valid_ids)
        issuers = await self._read({token.issuer_id for token in found.values()} - {""})
        self._valid_ids |= {
            id for id, token in found.items() if not token.issuer_id or token.issuer_id in issuers
        }
        revoked = token_ids - self._valid_ids
        return [entry.id for entry in entries if entry.origin.token_id in revoked] if revoked else []

    async def _read(self, ids: set[str]) -> dict[str, pb.Token]:
        found = {}
        for some_ids in in_batches(sorted(ids), KEYS_MAX):
            keys = [tokens.TOKENS + id for id in some_ids]
            for id, key, value in zip(some_ids, keys, await self._catalog.get_keys(keys), strict=True):
                if value:
                    found[id] = tokens.parse(key, value)
        return found
