"""Leases, which spare compactors from doing the same job at once.

A lease is a small blob that names its holder and when it ends. It is only for speed. A compactor that has
lost its lease goes on, since it is Ref-CAS that refuses whatever is not safe any more.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted, DataLoss, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.archive import repository_prefix

LEASES = "leases"  # the part of a repository's blob keys under which they are
WHOLE_REPOSITORY = "whole"  # the name of the lease for the jobs that read all of a repository

_RENEWALS_PER_TERM = 3
# A lease that ends further off than this many terms comes from a clock that was wrong.
_PLAUSIBLE_TERMS_MAX = 10


class LeaseHeld(Aborted):
    """Another compactor holds a lease that the job needs."""


@asynccontextmanager
async def leased(repository: MaintainedRepository, names: Iterable[str]) -> AsyncIterator[None]:
    """Hold and renew these leases for the length of the block. Raises `LeaseHeld` at once if one is taken."""
    async with AsyncExitStack() as stack:
        for name in sorted(names):
            lease = _Lease(repository, name)
            if not await lease.acquire():
                raise LeaseHeld("another compactor is at it")
            # The stack unwinds in reverse, so the renewal is cancelled before the release.
            stack.push_async_callback(lease.release)
            renewal = asyncio.create_task(lease.keep_renewing())
            stack.callback(renewal.cancel)
        yield


class _Lease:
    """One job's claim on one lease."""

    def __init__(self, repository: MaintainedRepository, name: str) -> None:
        self._blobs = repository.resources.blobs
        self._runtime = repository.runtime
        self._term_seconds = repository.limits.compactor.lease_seconds
        self._key = f"{repository_prefix(repository.id)}/{LEASES}/{name}"
        self._holder = repository.runtime.new_id()

    async def acquire(self) -> bool:
        """Take the lease if it is free or has run out, and tell whether that worked."""
        return await self._write(self._term_seconds, may_take=True)

    async def keep_renewing(self) -> None:
        """Extend the lease until cancelled. One that another has taken meanwhile is left to it."""
        while True:
            await asyncio.sleep(self._term_seconds / _RENEWALS_PER_TERM)
            with suppress(RavennaError):
                await self._write(self._term_seconds, may_take=False)

    async def release(self) -> None:
        """End the lease, if it is still ours."""
        with suppress(RavennaError):  # It runs out by itself.
            await self._write(0, may_take=False)

    async def _write(self, seconds: float, may_take: bool) -> bool:
        """Make the lease ours for this long, with a conditional write. Zero seconds end it."""
        stored = await self._blobs.get_tagged(self._key)
        now_ms = self._runtime.now_ms()
        expires_ms = now_ms + int(seconds * 1000) if seconds else 0
        data = wrap(pb.Lease(holder=self._holder, expires_ms=expires_ms))
        if stored is None:
            if not may_take:
                return False
            return await self._blobs.create(self._key, data)

        try:
            lease = unwrap(pb.Lease, stored.data, self._key)
        except DataLoss:  # A damaged lease counts as one that has run out.
            lease = pb.Lease()
        is_in_force = 0 < lease.expires_ms - now_ms <= _PLAUSIBLE_TERMS_MAX * 1000 * self._term_seconds
        if lease.holder != self._holder and (is_in_force or not may_take):
            return False
        return await self._blobs.replace(self._key, data, stored.tag)
