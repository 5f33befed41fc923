"""Start the hooks that have something to deliver, and let the others cost nothing.

Every replica knows all hooks, and runs those of the repositories for which it is the preferred one. An idle
hook has no task, no connection and no open repository. The dispatcher polls the versions of their logs
instead, with one read for a batch of them, however many there are. A hook that is behind gets a sender, which
then follows the log by itself until that falls quiet or a try fails.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ravenna.errors import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.refcas.logstore import KEYS_MAX
from ravenna.replica.hooks.lease import HookLease
from ravenna.replica.hooks.sender import Sender, SenderResources
from ravenna.replica.hooks.store import HookStore
from ravenna.runtime import Tasks

log = logging.getLogger(__name__)

_STOP_SECONDS = 2.0  # A stop waits so long for requests in flight, and as long again to save positions.


@dataclass
class _KnownHook:
    """A hook as this replica last saw it, and its work here."""

    hook: pb.Hook
    task: asyncio.Task[None] | None = None
    sender: Sender | None = None
    deleted_at_version: int = 0  # Its repository was found deleted, with its log at this version.

    def is_due(self, version: int, now_ms: int) -> bool:
        """Whether to start it, given the version of its repository's log."""
        progress = self.hook.progress
        if self.task or progress.stopped or version <= self.deleted_at_version:
            return False
        return progress.retry_ms <= now_ms if progress.failures else version > progress.version


class HookDispatcher:
    """Runs one replica's share of the hooks. Its owner calls `poll` periodically, and `stop` at the end."""

    def __init__(
        self, store: HookStore, resources: SenderResources, is_preferred: Callable[[str], bool], address: str
    ) -> None:
        """`is_preferred` says whether this replica should run the hooks of a repository name."""
        self._store = store
        self._resources = resources
        self._runtime = resources.runtime
        self._is_preferred = is_preferred
        self._address = address
        self._change_tag: bytes | None = None
        self._by_repository: dict[str, dict[str, _KnownHook]] = {}  # by repository id, and then by hook id
        self._rotation: deque[str] = deque()  # the ids of those repositories, the next to be polled first
        self._running: dict[str, _KnownHook] = {}  # by hook id
        self._tasks = Tasks()
        self._is_stopped = False

    async def poll(self) -> None:
        """Learn what the admin has changed, and start the hooks that are due."""
        try:
            await self._reload()
            repository_ids = self._next_batch()
            versions = await self._resources.refcas.read_versions(repository_ids) if repository_ids else []
        except RavennaError:
            return  # An outage of the log is reported by the node's heartbeat.
        for known in self._running.values():
            if known.sender and not self._is_preferred(known.hook.first_name):
                known.sender.finish()
        now_ms = self._runtime.now_ms()
        for repository_id, version in zip(repository_ids, versions, strict=True):
            for known in self._by_repository[repository_id].values():
                if known.is_due(version, now_ms) and self._is_preferred(known.hook.first_name):
                    self._start(known, version)

    def cancel(self, hook_id: str) -> None:
        """Stop sending for a hook that has been removed."""
        known = self._running.get(hook_id)
        if known and known.sender:
            known.sender.finish()

    async def stop(self) -> None:
        """End all senders, and save their positions if that can be done soon."""
        self._is_stopped = True
        for hook_id in self._running:
            self.cancel(hook_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await self._tasks.wait()
        await self._tasks.cancel()

    async def _reload(self) -> None:
        tag = await self._store.change_tag()
        if tag == self._change_tag:
            return
        by_repository: dict[str, dict[str, _KnownHook]] = {}
        for hook in await self._store.list():
            known = self._by_repository.get(hook.repository_id, {}).get(hook.id) or _KnownHook(hook)
            known.hook = hook
            by_repository.setdefault(hook.repository_id, {})[hook.id] = known
        for hook_id, known in self._running.items():
            if hook_id not in by_repository.get(known.hook.repository_id, {}):
                self.cancel(hook_id)
        # The others keep their places, so that frequent changes starve none.
        added = [one for one in by_repository if one not in self._by_repository]
        self._rotation = deque(added + [one for one in self._rotation if one in by_repository])
        self._by_repository = by_repository
        self._change_tag = tag

    def _next_batch(self) -> list[str]:
        """Choose the repositories to poll: first those that are in use here, and then the others in turn."""
        if len(self._rotation) <= KEYS_MAX:
            return list(self._rotation)
        open_ids = self._resources.registry.open_ids()
        batch = dict.fromkeys([one for one in open_ids if one in self._by_repository][: KEYS_MAX // 2])
        while len(batch) < KEYS_MAX:
            batch[self._rotation[0]] = None
            self._rotation.rotate(-1)
        return list(batch)

    def _start(self, known: _KnownHook, version: int) -> None:
        if self._is_stopped:
            return

        def forget(_: object) -> None:
            known.task = None
            known.sender = None
            del self._running[known.hook.id]

        self._running[known.hook.id] = known
        known.task = self._tasks.spawn_shared(self._run(known, version))
        known.task.add_done_callback(forget)

    async def _run(self, known: _KnownHook, version: int) -> None:
        """Run a hook's sender under its lease. If the catalog fails, a later poll starts it again."""
        lease = HookLease(known.hook, self._address, self._store, self._runtime)
        if not await lease.take():
            known.hook = lease.hook
            return
        try:
            # Another replica may have tried since this one last looked.
            if lease.progress.stopped or lease.progress.retry_ms > self._runtime.now_ms():
                return
            known.sender = Sender(lease, self._resources)
            await self._keep_lease(lease, asyncio.create_task(known.sender.run()))
            if known.sender.found_deleted:
                await self._remove_if_destroyed(known.hook)
                known.deleted_at_version = version
        finally:
            with suppress(RavennaError, TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS if self._is_stopped else None):
                    await lease.release()
            known.hook = lease.hook

    async def _keep_lease(self, lease: HookLease, sending: asyncio.Task[None]) -> None:
        """Renew the lease until the sender ends. If the lease is lost, end the sender."""
        try:
            while True:
                await asyncio.wait([sending], timeout=self._runtime.limits.hooks.hook_save_seconds)
                with suppress(RavennaError):  # The sender stops by itself before the lease runs out.
                    if sending.done() or not await lease.renew():
                        return
        finally:
            sending.cancel()
            await asyncio.wait([sending])

    async def _remove_if_destroyed(self, hook: pb.Hook) -> None:
        """Erase the hook of a deleted repository, once that can no longer be put back."""
        repository = Follower(hook.repository_id, self._resources.refcas, threads=self._runtime.threads)
        await repository.refresh()
        if repository.state.header.destroyed:
            await self._store.remove(hook)
            log.info("erased a hook", extra={"hook": hook.id, "repository_id": hook.repository_id})
