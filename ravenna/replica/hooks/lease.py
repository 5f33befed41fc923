"""The right to send a hook's deliveries, which one replica has at a time.

Replicas mostly agree on whose turn it is, but not while one comes or goes. The lease keeps their deliveries
from interleaving then. Only order rests on it: if a clock jumps or a process stalls, a receiver may get a
delivery again, and late, but never misses one.

The hook's progress is saved with each renewal, and so not once for each delivery.
"""

import asyncio
import math

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.replica.hooks.store import HookStore
from ravenna.runtime import Runtime

_RENEWALS_PER_LEASE = 4


class HookLease:
    """One replica's hold on one hook. The sender changes `progress`, and this stores it."""

    def __init__(self, hook: pb.Hook, holder: str, store: HookStore, runtime: Runtime) -> None:
        """`holder` is the node's address, so that a node that restarts need not wait for its own lease."""
        self.hook = hook  # as it was last seen in the catalog
        self.progress = pb.HookProgress()
        self._holder = holder
        self._store = store
        self._runtime = runtime
        self._limits = runtime.limits.hooks
        self._renewed_at = -math.inf  # by the loop's clock

    @property
    def covers_a_delivery(self) -> bool:
        """Whether a request that starts now will have ended before another replica can take the lease."""
        return self._age_seconds() + self._limits.delivery_seconds < self._limits.hook_lease_seconds

    async def take(self) -> bool:
        """Take the lease and load the progress, unless another replica has it or the hook is gone."""

        def edit(stored: pb.Hook) -> None:
            if stored.holder in ("", self._holder) or stored.lease_ends_ms < self._runtime.now_ms():
                stored.holder = self._holder
                self._extend(stored)

        started_at = asyncio.get_running_loop().time()
        if not self._is_held(await self._store.update(self.hook, edit)):
            return False
        self._renewed_at = started_at
        self.progress = copy_message(self.hook.progress)
        return True

    async def renew(self) -> bool:
        """Save the progress and extend the lease, if either is needed. Returns whether it is still held."""
        is_due = self._age_seconds() > self._limits.hook_lease_seconds / _RENEWALS_PER_LEASE
        if self.progress == self.hook.progress and not is_due:
            return True

        def edit(stored: pb.Hook) -> None:
            if stored.holder == self._holder:
                stored.progress.CopyFrom(self.progress)
                self._extend(stored)

        started_at = asyncio.get_running_loop().time()
        if not self._is_held(await self._store.update(self.hook, edit)):
            return False
        self._renewed_at = started_at
        return True

    async def release(self) -> None:
        """Save the progress, and let any replica go on from there."""

        def edit(stored: pb.Hook) -> None:
            if stored.holder == self._holder:
                stored.progress.CopyFrom(self.progress)
                stored.holder = ""
                stored.lease_ends_ms = 0

        self.hook = await self._store.update(self.hook, edit) or self.hook

    def _is_held(self, stored: pb.Hook | None) -> bool:
        """Note what the catalog now has, and tell whether that gives this replica the lease."""
        if stored is None:
            return False
        self.hook = stored
        return stored.holder == self._holder

    def _extend(self, stored: pb.Hook) -> None:
        stored.lease_ends_ms = self._runtime.now_ms() + int(self._limits.hook_lease_seconds * 1000)

    def _age_seconds(self) -> float:
        return asyncio.get_running_loop().time() - self._renewed_at
