"""Leases, which spare workers from doing the same job at once. One that has lost its lease goes on:
it is Ref-CAS that refuses whatever would no longer be safe."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import Aborted, DataLoss, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.archive import repository_folder

LEASES = "leases"
WHOLE = "whole"  # for the jobs that read all of a repository


class Held(Aborted):
    pass


@asynccontextmanager
async def leased(target: MaintainedRepository, names: Iterable[str]) -> AsyncIterator[None]:
    """Raises `Held` if another worker has one of them."""
    async with AsyncExitStack() as stack:
        for name in sorted(names):
            lease = _Lease(target, name)
            if not await lease.write(target.limits.compactor.lease_seconds, take_over=True):
                raise Held("another worker is at it")
            stack.push_async_callback(lease.release)
            stack.callback(asyncio.create_task(lease.renew()).cancel)
        yield


class _Lease:
    def __init__(self, target: MaintainedRepository, name: str) -> None:
        self._blobs, self._runtime = target.tools.blobs, target.runtime
        self._key = f"{repository_folder(target.id)}/{LEASES}/{name}"
        self._holder = target.runtime.new_id()

    async def write(self, seconds: float, take_over: bool = False) -> bool:
        current, now_ms = await self._blobs.get_tagged(self._key), self._runtime.now_ms()
        data = wrap(pb.Lease(holder=self._holder, expires_ms=now_ms + int(seconds * 1000) if seconds else 0))
        if current is None:
            return take_over and await self._blobs.create(self._key, data)
        try:
            lease = unwrap(pb.Lease, current.data, self._key)
        except DataLoss:
            lease = pb.Lease()
        # One that ends further off than any worker would ask for comes from a clock that was wrong.
        running = 0 < lease.expires_ms - now_ms <= 10_000 * self._runtime.limits.compactor.lease_seconds
        if lease.holder != self._holder and (running or not take_over):
            return False
        return await self._blobs.replace(self._key, data, current.tag)

    async def renew(self) -> None:
        seconds = self._runtime.limits.compactor.lease_seconds
        while True:
            await asyncio.sleep(seconds / 3)
            with suppress(RavennaError):
                await self.write(seconds)

    async def release(self) -> None:
        with suppress(RavennaError):  # It runs out by itself.
            await self.write(0)
