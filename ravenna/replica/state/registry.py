"""The repositories that a replica holds in memory, by name."""

from collections import OrderedDict

from ravenna.access import Caller, old_names, rights
from ravenna.errors import RavennaError, Unavailable
from ravenna.git.hashes import ObjectFormat
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import names
from ravenna.refcas.catalog import check_name
from ravenna.replica.parts import Parts
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.commit import backlog
from ravenna.runtime import each_apart

_FOLLOWED_AT_ONCE = 32


class Registry:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._open: OrderedDict[str, Repository] = OrderedDict()  # by name, least recently used first
        parts.runtime.metrics.repositories_open.set_function(lambda: len(self._open))

    async def find(self, name: str, staleness_seconds: float = 0) -> Repository | None:
        """The repository that has this name now, brought up to date unless it lately was."""
        for _ in range(self._parts.runtime.limits.fence_retries_max):
            if repository := self._open.get(name):
                self._open.move_to_end(name)
            elif repository_id := await self._parts.refcas.resolve(check_name(name)):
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
        announced_version = self._parts.announced_version
        if not (
            repository and announced_version and announced_version(repository.id) == repository.state.version
        ):
            return None
        self._parts.runtime.metrics.version_checks.inc()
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
        staleness_seconds = min(caller.staleness_seconds, self._parts.runtime.limits.staleness_seconds_max)
        repository = self.current(name) or await self.find(name, staleness_seconds)
        if not repository:
            raise await self.absence(caller, name)
        header = repository.state.header
        if not caller.opens(header):
            rights.check_opens(caller, need, header)
        return repository

    async def absence(self, caller: Caller, name: str) -> RavennaError:
        """The error for a name that no repository has."""
        refcas = self._parts.refcas
        if not caller.covers(name):
            return rights.hidden(caller, name)
        return await old_names.absence(refcas, caller, await names.read(refcas, name))

    async def find_for_push(self, caller: Caller, name: str) -> Repository | None:
        """None if the push may create it. It never does so under a name that a repository has given up."""
        refcas = self._parts.refcas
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
        repository = Repository(self._parts.runtime.new_id(), self._parts)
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
        runtime, repositories = self._parts.runtime, list(self._open.values())

        async def follow(repository: Repository) -> None:
            await repository.refresh()
            self._tidy(repository)

        try:
            await each_apart(repositories, follow, min(len(repositories), _FOLLOWED_AT_ONCE))
        finally:
            runtime.metrics.packs.set(sum(len(repository.state.packs) for repository in repositories))
            runtime.metrics.backlog_packs.set(sum(backlog(one.state, runtime.limits) for one in repositories))

    async def distrust_cache(self) -> None:
        self._parts.cache.distrust()
        self._parts.responses.distrust()
        self._parts.prepared.drop_all()
        for repository in self._open.values():
            repository.views.drop()
            repository.full_views.drop()

    async def tidy_cache(self, repository_id: str) -> None:
        """Drop the files that a repository no longer lists, whether or not it is open."""
        repository = next((found for found in self._open.values() if found.id == repository_id), None)
        repository = repository or Repository(repository_id, self._parts)
        await repository.refresh()
        self._tidy(repository)
        await self._parts.cache.finish_removals()

    async def tidy_whole_cache(self) -> None:
        ids = {*self._parts.cache.repositories(), *self._parts.responses.repositories()}
        await each_apart(sorted(ids), self.tidy_cache, 1)

    def close(self) -> None:
        for name in list(self._open):
            self._drop(name)
        self._parts.prepared.drop_all()

    def _add(self, name: str, repository_id: str) -> Repository:
        if len(self._open) >= self._parts.runtime.limits.repositories_open_max:
            self._drop(next(iter(self._open)))
        repository = self._open[name] = Repository(repository_id, self._parts)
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
            self._parts.cache.retain(repository.id, listed)
            era = None if state.header.deleted_ms else repository.era
            self._parts.responses.retain(repository.id, era)
            self._parts.prepared.retain(repository.id, era)
