"""The repositories that a replica holds in memory, by name.

A name can pass from one repository to another, by a rename or a deletion. So what is open under a name is
only a guess, which is confirmed by reading that repository's log: its header says what its name is now.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ravenna.access import Caller, old_names, rights
from ravenna.concurrency.fan_out import for_each_despite_errors
from ravenna.errors import RavennaError, Unavailable
from ravenna.git.hashes import ObjectFormat
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import merge_backlog
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.interface import RefCas
from ravenna.replica.state.repository import CacheEpoch, Repository
from ravenna.runtime import Runtime

_FOLLOWED_AT_ONCE = 32


class DerivedCache(Protocol):
    """A disk cache of what was made from repositories' objects, which must go when those do."""

    def repositories(self) -> Iterable[str]:
        """Return the ids of the repositories of which it may hold something from an earlier process."""

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop all that it has of a repository, but for what belongs to this cache epoch."""

    def distrust(self) -> None:
        """Check or remake each file before its next use."""


class Registry:
    """Finds repositories by name, keeps those in use open, and drops from the caches what they unlist."""

    def __init__(
        self,
        new_repository: Callable[[str], Repository],
        *,
        derived_caches: Sequence[DerivedCache],
        announced_version: Callable[[str], int | None] | None,
        refcas: RefCas,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        """`new_repository` takes an id, and makes a repository that has not read its log yet.

        `announced_version` gives a log's version with no I/O. There is one only where this process alone has
        the log (`SqliteLog.announced_version`).
        """
        self._new_repository = new_repository
        self._derived_caches = derived_caches
        self._announced_version = announced_version
        self._refcas = refcas
        self._cache = cache
        self._runtime = runtime
        # By name, least recently used first. Every request looks here, and an `LruCache` would add calls.
        self._open: OrderedDict[str, Repository] = OrderedDict()
        runtime.metrics.repositories_open.set_function(lambda: len(self._open))

    # Finding a repository, with no regard to the caller's rights

    async def find(self, name: str, staleness_seconds: float = 0) -> Repository | None:
        """Return the repository that has this name now, or None if none has.

        Its state is brought up to date, unless that was done less than `staleness_seconds` ago.
        """
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            repository = self._open.get(name)
            if repository:
                self._open.move_to_end(name)
            else:
                repository_id = await self._refcas.resolve(check_name(name))
                if not repository_id:
                    return None
                # Another request may have opened it during that wait.
                repository = self._open.get(name) or self._add(name, repository_id)

            is_fresh_enough = staleness_seconds and repository.age_seconds() < staleness_seconds
            if not is_fresh_enough:
                await repository.refresh()
            header = repository.state.header
            if header.name == name and not header.deleted_ms:
                repository.was_used = True
                return repository
            # It has given the name up, and another may have taken it.
            if self._open.get(name) is repository:
                self._drop(name)
        raise Unavailable(f"the name {name} keeps changing hands; try again")

    async def find_by_id(self, repository_id: str, likely_name: str = "") -> Repository | None:
        """Return a repository under whatever name it has now, up to date, or None if it has been deleted.

        `likely_name` spares a search of all open repositories, if it is right.
        """
        known = self._open.get(likely_name)
        if not (known and known.id == repository_id):
            known = next((found for found in self._open.values() if found.id == repository_id), None)
        if known and self.current(known.state.header.name) is known:
            return known
        known = known or self._new_repository(repository_id)
        await known.refresh()
        header = known.state.header
        if header.deleted_ms or not header.name:
            return None
        if self._open.get(header.name) is known:
            known.was_used = True
            return known
        found = await self.find(header.name)
        return found if found and found.id == repository_id else None

    def current(self, name: str) -> Repository | None:
        """Return what `find` would, if it is open and is seen with no I/O to be up to date. Else None."""
        repository = self.last_seen(name)
        announced_version = self._announced_version
        if not (repository and announced_version):
            return None
        if announced_version(repository.id) != repository.state.version:
            return None
        self._runtime.metrics.version_checks.inc()
        self._open.move_to_end(name)
        repository.was_used = True
        return repository

    def last_seen(self, name: str) -> Repository | None:
        """Return the open repository that had this name when it last read its log. It may be out of date."""
        repository = self._open.get(name)
        if not repository:
            return None
        header = repository.state.header
        return repository if header.name == name and not header.deleted_ms else None

    def is_open(self, repository_id: str) -> bool:
        """Whether the repository with this id is in memory."""
        return any(repository.id == repository_id for repository in self._open.values())

    def open_ids(self) -> list[str]:
        """Return the ids of the repositories in memory, the most recently used first."""
        return [repository.id for repository in reversed(self._open.values())]

    # Finding a repository for a caller

    async def get(
        self, caller: Caller, name: str, permission: rights.Permission = rights.Permission.READ
    ) -> Repository:
        """Return the repository of this name, or raise if there is none that the caller may use.

        The caller's token must be for it, or for a read it must be public. That is judged by the very state
        that will be served.
        """
        staleness_seconds = min(caller.staleness_seconds, self._runtime.limits.node.staleness_seconds_max)
        repository = self.current(name)
        if not repository:
            repository = await self.find(name, staleness_seconds)
        if not repository:
            raise await self.not_found_error(caller, name)
        header = repository.state.header
        if not caller.covers_repository(header):
            rights.check_covers_repository(caller, permission, header)
        return repository

    async def not_found_error(self, caller: Caller, name: str) -> RavennaError:
        """Return the error for a name that no repository has. It tells only what the caller may know."""
        if not caller.covers(name):
            return rights.hidden_repository_error(caller, name)
        status = await names.read(self._refcas, name)
        return await old_names.missing_repository_error(self._refcas, caller, status)

    async def find_for_push(self, caller: Caller, name: str) -> Repository | None:
        """Return the repository that a push goes to, or None if the push may create it. Otherwise, raise.

        A push never creates a repository under a name that another has given up.
        """
        repository = await self.find(name)
        if not repository:
            status = await names.read(self._refcas, name)
            if rights.may_create(caller) and not status.generation:  # A name gets one when it is given up.
                return None
            if status.stored_holder:  # The name has just been taken.
                repository = await self.find(name)
            if not repository:
                raise await old_names.missing_repository_error(self._refcas, caller, status)
        rights.check_covers_repository(caller, rights.Permission.WRITE, repository.state.header)
        return repository

    def empty_repository(self, name: str, format: ObjectFormat) -> Repository:
        """Make an empty repository with no log, which comes to exist if a write to it is accepted."""
        repository = self._new_repository(self._runtime.new_id())
        repository.state.header = pb.Header(repository_id=repository.id, name=name, object_format=format.name)
        return repository

    # Upkeep

    async def drop_idle(self) -> None:
        """Close the repositories that have not been used since the last call."""
        for name, repository in list(self._open.items()):
            if not repository.was_used:
                self._drop(name)
            repository.was_used = False

    async def refresh_all(self) -> None:
        """Refresh every open repository, and drop from the caches the packs that compaction has replaced."""
        repositories = list(self._open.values())

        async def refresh(repository: Repository) -> None:
            await repository.refresh()
            self._drop_unlisted_files(repository)

        try:
            await for_each_despite_errors(repositories, refresh, min(len(repositories), _FOLLOWED_AT_ONCE))
        finally:
            metrics = self._runtime.metrics
            states = [repository.state for repository in repositories]
            metrics.packs.set(sum(len(state.packs) for state in states))
            metrics.backlog_packs.set(sum(merge_backlog(state, self._runtime.limits) for state in states))

    async def distrust_cache(self) -> None:
        """Have every cached file checked or remade before its next use, since a disk can rot unseen."""
        self._cache.require_recheck()
        for derived in self._derived_caches:
            derived.distrust()
        for repository in self._open.values():
            repository.views.drop()
            repository.full_views.drop()

    async def shrink_cache(self, size_bytes: int) -> None:
        """Free disk space: drop all that is derived from packs, and so many bytes of those not in use."""
        for derived in self._derived_caches:
            for repository_id in derived.repositories():
                derived.retain(repository_id, None)
        for repository in self._open.values():  # Their links would keep the files on the disk.
            repository.views.drop()
            repository.full_views.drop()
        self._cache.evict(size_bytes)
        await self._cache.scratch.finish_removals()

    async def tidy_cache(self, repository_id: str) -> Repository:
        """Remove the cached files that a repository no longer lists, and return it. It need not be open."""
        repository = next((found for found in self._open.values() if found.id == repository_id), None)
        if not repository:
            repository = self._new_repository(repository_id)
        await repository.refresh()
        self._drop_unlisted_files(repository)
        await self._cache.scratch.finish_removals()
        return repository

    async def tidy_whole_cache(self) -> None:
        """Run `tidy_cache` for each repository that has files in any of the caches, one at a time."""
        repository_ids = set(self._cache.repositories())
        for derived in self._derived_caches:
            repository_ids.update(derived.repositories())
        await for_each_despite_errors(sorted(repository_ids), self.tidy_cache, 1)

    def close(self) -> None:
        """Close every open repository."""
        for name in list(self._open):
            self._drop(name)

    def _add(self, name: str, repository_id: str) -> Repository:
        if len(self._open) >= self._runtime.limits.node.repositories_open_max:
            least_recently_used = next(iter(self._open))
            self._drop(least_recently_used)
        repository = self._new_repository(repository_id)
        self._open[name] = repository
        return repository

    def _drop(self, name: str) -> None:
        repository = self._open.pop(name)  # Requests that hold it finish with it.
        repository.views.close()
        repository.full_views.close()
        self._drop_unlisted_files(repository)

    def _drop_unlisted_files(self, repository: Repository) -> None:
        """Drop from every cache what the repository's state no longer needs; if it is deleted, all."""
        state = repository.state
        if not state.version:  # It has not read its log, so its empty manifest means nothing.
            return
        is_deleted = state.header.deleted_ms
        listed = () if is_deleted else {*state.packs, state.header.accelerators.name}
        repository.drop_stale_bases()
        repository.views.drop_stale()
        repository.full_views.drop_stale()
        self._cache.retain(repository.id, listed)
        cache_epoch = None if is_deleted else repository.cache_epoch
        for derived in self._derived_caches:
            derived.retain(repository.id, cache_epoch)
