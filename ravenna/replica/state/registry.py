"""The repositories that a replica holds in memory, by name."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ravenna.access import Caller, old_names, rights
from ravenna.concurrency.fan_out import each_apart
from ravenna.errors import RavennaError, Unavailable
from ravenna.git.hashes import ObjectFormat
from ravenna.packs.cache import PackCache
from ravenna.packs.stored import backlog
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
        """The ids of the repositories for which it may hold something from before this process began."""

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop all that it has of a repository, but for what belongs to this epoch."""

    def distrust(self) -> None:
        """Check or remake each file before its next use."""


class Registry:
    """Finds repositories by name, keeps those in use open, and drops from the caches what they let go."""

    def __init__(
        self,
        new_repository: Callable[[str], Repository],
        derived_caches: Sequence[DerivedCache],
        announced_version: Callable[[str], int | None] | None,
        refcas: RefCas,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        """`announced_version` is `SqliteLog.announced_version`, where this process alone has the log."""
        self._new_repository = new_repository
        self._derived_caches = derived_caches
        self._announced_version = announced_version
        self._refcas = refcas
        self._cache = cache
        self._runtime = runtime
        self._open: OrderedDict[str, Repository] = OrderedDict()  # by name, least recently used first
        runtime.metrics.repositories_open.set_function(lambda: len(self._open))

    async def find(self, name: str, staleness_seconds: float = 0) -> Repository | None:
        """The repository that has this name now, brought up to date unless it lately was."""
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            if repository := self._open.get(name):
                self._open.move_to_end(name)
            elif repository_id := await self._refcas.resolve(check_name(name)):
                repository = self._open.get(name) or self._add(name, repository_id)
            else:
                return None
            if not (staleness_seconds and repository.age_seconds() < staleness_seconds):
                await repository.refresh()
            header = repository.state.header
            if header.name == name and not header.deleted_ms:
                repository.used = True
                return repository
            if self._open.get(name) is repository:
                self._drop(name)
        raise Unavailable(f"the name {name} keeps changing hands; try again")

    def current(self, name: str) -> Repository | None:
        """What `find` would give, if the repository is open and is seen with no wait to be up to date."""
        repository = self.last_seen(name)
        announced_version = self._announced_version
        if not (
            repository and announced_version and announced_version(repository.id) == repository.state.version
        ):
            return None
        self._runtime.metrics.version_checks.inc()
        self._open.move_to_end(name)
        repository.used = True
        return repository

    def last_seen(self, name: str) -> Repository | None:
        """The repository that had this name when it was last brought up to date."""
        repository = self._open.get(name)
        header = repository and repository.state.header
        return repository if header and header.name == name and not header.deleted_ms else None

    def is_open(self, repository_id: str) -> bool:
        return any(repository.id == repository_id for repository in self._open.values())

    async def get(
        self, caller: Caller, name: str, need: rights.Permission = rights.Permission.READ
    ) -> Repository:
        """One that is the caller's, or for a read is public, judged by the state that will be served."""
        staleness_seconds = min(caller.staleness_seconds, self._runtime.limits.node.staleness_seconds_max)
        repository = self.current(name) or await self.find(name, staleness_seconds)
        if not repository:
            raise await self.absence(caller, name)
        header = repository.state.header
        if not caller.opens(header):
            rights.check_opens(caller, need, header)
        return repository

    async def absence(self, caller: Caller, name: str) -> RavennaError:
        """The error for a name that no repository has."""
        refcas = self._refcas
        if not caller.covers(name):
            return rights.hidden(caller, name)
        return await old_names.absence(refcas, caller, await names.read(refcas, name))

    async def find_for_push(self, caller: Caller, name: str) -> Repository | None:
        """None if the push may create it. It never does so under a name that a repository has given up."""
        refcas = self._refcas
        repository = await self.find(name)
        if not repository:
            status = await names.read(refcas, name)
            if rights.may_create(caller) and not status.generation:
                return None
            repository = await self.find(name) if status.stored_holder else None  # It has just been taken.
            if not repository:
                raise await old_names.absence(refcas, caller, status)
        rights.check_opens(caller, rights.Permission.WRITE, repository.state.header)
        return repository

    def provisional(self, name: str, format: ObjectFormat) -> Repository:
        """An empty repository with no log, which comes to exist if a write to it is accepted."""
        repository = self._new_repository(self._runtime.new_id())
        repository.state.header = pb.Header(repository_id=repository.id, name=name, object_format=format.name)
        return repository

    async def drop_idle(self) -> None:
        """Forget the repositories that have not been used since the last call."""
        for name, repository in list(self._open.items()):
            if not repository.used:
                self._drop(name)
            repository.used = False

    async def follow(self) -> None:
        """Keep up with the manifests: let go of the packs that workers have replaced."""
        runtime, repositories = self._runtime, list(self._open.values())

        async def follow(repository: Repository) -> None:
            await repository.refresh()
            self._tidy(repository)

        try:
            await each_apart(repositories, follow, min(len(repositories), _FOLLOWED_AT_ONCE))
        finally:
            runtime.metrics.packs.set(sum(len(repository.state.packs) for repository in repositories))
            runtime.metrics.backlog_packs.set(sum(backlog(one.state, runtime.limits) for one in repositories))

    async def distrust_cache(self) -> None:
        self._cache.distrust()
        for derived in self._derived_caches:
            derived.distrust()
        for repository in self._open.values():
            repository.views.drop()
            repository.full_views.drop()

    async def tidy_cache(self, repository_id: str) -> None:
        """Drop the files that a repository no longer lists, whether or not it is open."""
        repository = next((found for found in self._open.values() if found.id == repository_id), None)
        repository = repository or self._new_repository(repository_id)
        await repository.refresh()
        self._tidy(repository)
        await self._cache.finish_removals()

    async def tidy_whole_cache(self) -> None:
        ids = set(self._cache.repositories())
        for derived in self._derived_caches:
            ids.update(derived.repositories())
        await each_apart(sorted(ids), self.tidy_cache, 1)

    def close(self) -> None:
        for name in list(self._open):
            self._drop(name)

    def _add(self, name: str, repository_id: str) -> Repository:
        if len(self._open) >= self._runtime.limits.node.repositories_open_max:
            self._drop(next(iter(self._open)))
        repository = self._open[name] = self._new_repository(repository_id)
        return repository

    def _drop(self, name: str) -> None:
        repository = self._open.pop(name)  # Requests that hold it finish with it.
        repository.views.close()
        repository.full_views.close()
        self._tidy(repository)

    def _tidy(self, repository: Repository) -> None:
        state = repository.state
        if state.version:
            listed = () if state.header.deleted_ms else {*state.packs, state.header.accelerators.name}
            repository.views.drop_stale()
            repository.full_views.drop_stale()
            self._cache.retain(repository.id, listed)
            cache_epoch = None if state.header.deleted_ms else repository.cache_epoch
            for derived in self._derived_caches:
                derived.retain(repository.id, cache_epoch)
