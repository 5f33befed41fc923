"""The lease that lets one restore at a time work on a blob store.

A restore deletes blobs and ends archives, which would damage the installation that another has made of the
same store. Two restores may share neither a machine nor a log, so the lease is a blob.

The holder rewrites that blob while it works. A rival takes the lease only after it has watched the blob stay
the same for a whole term, so their clocks need not agree. A holder that has stood still for so long learns of
that in `confirm`, before it sends its next request.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ravenna.blob import BlobStore, Tagged
from ravenna.errors import Aborted, FailedPrecondition, RavennaError, Unavailable
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.runtime import Runtime

KEY = "restore-lease"

_FREE = "free"  # stands in the blob in place of a holder
_RENEWALS_PER_TERM = 4
_LOOKS_PER_TERM = 30  # of a rival that waits
_RENEWAL_ATTEMPTS_MAX = 3
_RIVAL = "another restore is working on this blob store, or has just finished; see how that one ends"


class RestoreLease:
    """One run's hold on a blob store."""

    def __init__(self, blobs: BlobStore, runtime: Runtime) -> None:
        self._blobs = blobs
        self._runtime = runtime
        self._term_seconds = runtime.limits.compactor.backup_lease_seconds
        self._holder = runtime.new_id()
        self._renewed_at = 0.0  # by the time of day, since the loop's clock stops while a laptop sleeps
        self._renewing = asyncio.Lock()

    @asynccontextmanager
    async def held(self, report: ProgressCallback) -> AsyncIterator[None]:
        """Hold the lease for the length of the block. Raises `FailedPrecondition` if a live rival has it."""
        await self._take(report)
        try:
            yield
        finally:
            with suppress(RavennaError):  # The lease runs out by itself.
                async with self._renewing:
                    await self._pass_to(_FREE)

    async def confirm(self) -> None:
        """Return once most of a term is left. Raises `Aborted` if a rival has taken the lease."""
        async with self._renewing:
            # The process can stand still in a renewal too, so the clock is read again after each.
            for _ in range(_RENEWAL_ATTEMPTS_MAX):
                now = self._runtime.clock()
                if abs(now - self._renewed_at) < self._term_seconds / _RENEWALS_PER_TERM:
                    return
                await self._pass_to(self._holder)
                self._renewed_at = now
        raise Unavailable("the blob store answers too slowly for a restore to keep its lease; try again")

    async def _take(self, report: ProgressCallback) -> None:
        found = await self._blobs.get_tagged(KEY)
        if found and not _names(found, _FREE):
            report("waiting for an earlier restore")
            await self._watch_for_a_term(found)
        self._renewed_at = self._runtime.clock()
        content = self._content(self._holder)
        if found:
            is_taken = await self._blobs.replace(KEY, content, found.tag)
        else:
            is_taken = await self._blobs.create(KEY, content)
        if not is_taken:
            raise FailedPrecondition(_RIVAL)

    async def _watch_for_a_term(self, found: Tagged) -> None:
        for _ in range(_LOOKS_PER_TERM):
            await asyncio.sleep(self._term_seconds / _LOOKS_PER_TERM)
            # A release counts too: to go on would take the store from the log that has just been restored.
            if await self._blobs.get_tagged(KEY) != found:
                raise FailedPrecondition(_RIVAL)

    async def _pass_to(self, holder: str) -> None:
        found = await self._blobs.get_tagged(KEY)
        is_ours = found and _names(found, self._holder)
        if not (found and is_ours and await self._blobs.replace(KEY, self._content(holder), found.tag)):
            raise Aborted("this restore stood still for too long, and another has taken over the blob store")

    def _content(self, holder: str) -> bytes:
        # Equal contents may have equal tags, so no two writes are alike.
        return f"{holder} {self._runtime.new_id()}".encode()


def _names(lease: Tagged, holder: str) -> bool:
    return lease.data.startswith(f"{holder} ".encode())
