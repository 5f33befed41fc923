"""The lease that lets one restore at a time work on a bucket.

A restore deletes blobs and ends archives, which would damage the installation that another has made of the
same store. Two restores may share neither a machine nor a log, so the lease is a blob. A backup keeps its own
lease in the installation's record, which would not do here, since a restore replaces that record.

The holder rewrites that blob while it works. A rival takes the lease only after it has watched the blob stay
the same for a whole term. A holder that has stood still for so long learns of that in `confirm`, before it
sends its next write. What it has sent by then cannot be called back, since not every store can make a delete
conditional. So a store that is a folder is locked instead, which leaves no such gap.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ravenna.blob import BlobStore, Tagged
from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.runtime import Runtime

KEY = "restore-lease"

_FREE = "free"  # stands in the blob in place of a holder
_RENEWALS_PER_TERM = 4
_LOOKS_PER_TERM = 30  # of a rival that waits
_CONFIRM_ATTEMPTS_MAX = 3
_RIVAL = "another restore is working on this blob store, or has just ended; see what that one says"


class RestoreLease:
    """One run's hold on a blob store."""

    def __init__(self, blobs: BlobStore, runtime: Runtime) -> None:
        self._blobs = blobs
        self._runtime = runtime
        self._term_seconds = runtime.limits.compactor.backup_lease_seconds
        self._holder = runtime.new_id()
        self._renewed_at = 0.0  # by the time of day, since the loop's clock stops while a laptop sleeps
        self._writing = asyncio.Lock()

    @asynccontextmanager
    async def held(self, report: ProgressCallback) -> AsyncIterator[None]:
        """Hold the lease for the length of the block.

        Raises `FailedPrecondition` if a living rival has it. If a rival takes it later, the block ends with
        `Aborted`, since any other outcome may be the rival's doing.
        """
        await self._take(report)
        renewals = self._runtime.tasks.spawn(self._keep_renewing())
        try:
            yield
        finally:
            try:
                with suppress(Unavailable):  # The lease runs out by itself.
                    await self._pass_to(_FREE)
            finally:
                renewals.cancel()

    async def confirm(self) -> None:
        """Return once the lease is still ours, with half of a term left. Otherwise raise `Aborted`."""
        for _ in range(_CONFIRM_ATTEMPTS_MAX):
            # The clock alone would not do, since it may have stood still with a virtual machine.
            await self._read_own()
            # Nor would the read alone, since the process may have stood still while the answer came.
            if abs(self._runtime.clock() - self._renewed_at) < self._term_seconds / 2:
                return
            await self._renew()
        raise Unavailable("the blob store answers too slowly for a restore to keep its lease; try again")

    async def _take(self, report: ProgressCallback) -> None:
        found = await self._blobs.get_tagged(KEY)
        if found and not _names(found, _FREE):
            report(f"waiting up to {self._term_seconds:g} s for an earlier restore")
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
            if await self._blobs.get_tagged(KEY) != found:
                raise FailedPrecondition(_RIVAL)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._term_seconds / _RENEWALS_PER_TERM)
            with suppress(Unavailable):  # The next may succeed, and no write goes out on an old lease.
                await self._renew()

    async def _renew(self) -> None:
        now = self._runtime.clock()
        await self._pass_to(self._holder)
        self._renewed_at = now

    async def _pass_to(self, holder: str) -> None:
        async with self._writing:
            found = await self._read_own()
            if not await self._blobs.replace(KEY, self._content(holder), found.tag):
                await self._read_own()
                # It is still ours, so a renewal that had been given up has taken effect late.
                raise Unavailable("the lease of this restore could not be renewed; try again")

    async def _read_own(self) -> Tagged:
        found = await self._blobs.get_tagged(KEY)
        if not found or not _names(found, self._holder):
            raise Aborted("this restore stood still for too long, and another has taken over the blob store")
        return found

    def _content(self, holder: str) -> bytes:
        # Equal contents may have equal tags, so the random id keeps any two writes from being alike.
        return f"{holder} {self._runtime.new_id()}".encode()


def _names(lease: Tagged, holder: str) -> bool:
    return lease.data.startswith(f"{holder} ".encode())
