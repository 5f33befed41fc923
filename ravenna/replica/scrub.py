"""Rid a replica of all that it has cached of a purged object, in memory as well as on disk.

No cache knows which objects are in a response or behind a delta. So everything goes that was made from packs
which are no longer listed, and the small caches in memory are emptied, since a purge is rare.
"""

import asyncio
from collections.abc import Callable, Sequence

from ravenna.errors import DeadlineExceeded
from ravenna.packs.store.disk_cache import PackCache
from ravenna.refcas.state import pack_epoch
from ravenna.replica.fetch.response_cache import ResponseCache
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_POLL_SECONDS = 0.1


class Scrubber:
    """Clears one replica's caches for a purge. Each of `memory_clearers` empties some cache in memory."""

    def __init__(
        self,
        registry: Registry,
        cache: PackCache,
        responses: ResponseCache,
        memory_clearers: Sequence[Callable[[], None]],
        runtime: Runtime,
    ) -> None:
        self._registry = registry
        self._cache = cache
        self._responses = responses
        self._memory_clearers = memory_clearers
        self._runtime = runtime

    async def scrub(self, repository_id: str, version: int) -> None:
        """Drop what was cached of a repository before a version, and return once that is off the disk.

        It waits for the requests that still use any of that, and raises if one takes too long.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._runtime.limits.compactor.scrub_wait_seconds
        while True:
            repository = await self._registry.tidy_cache(repository_id)
            is_in_use = self._is_old_data_in_use(repository, version)
            if not is_in_use or loop.time() > deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)

        await self._registry.tidy_cache(repository_id)  # The last request may have just cached something.
        for clear in self._memory_clearers:
            clear()
        if is_in_use:
            raise DeadlineExceeded("a request that began before the purge is still running")

    def _is_old_data_in_use(self, repository: Repository, version: int) -> bool:
        state = repository.state
        listed = {*state.packs, state.header.accelerators.name}
        unlisted = self._cache.names_of(repository.id) - listed
        return (
            # A pack of this epoch may be on its way into the manifest.
            any(pack_epoch(name) < state.header.epoch for name in unlisted)
            or self._cache.has_view_before(repository.id, version)
            or self._responses.is_streaming_outside(repository.id, repository.cache_epoch)
        )
