"""One repository as a replica holds it in memory, and the registry that finds it by name."""

from collections import OrderedDict
from contextlib import suppress
from itertools import compress, islice

from ravenna.access import Caller, rights
from ravenna.errors import Unavailable
from ravenna.git.hashes import FORMATS, KIND_NAMES, ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.packs.known import KnownObjects
from ravenna.packs.local import INDEX, KINDS
from ravenna.packs.objects import StoredObjects
from ravenna.packs.stored import Damaged
from ravenna.packs.views import Views
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.replica.listing import Listings
from ravenna.replica.parts import Parts
from ravenna.replica.quotas import PushRate
from ravenna.replica.writer import Writer, backlog
from ravenna.runtime import SharedCheck, each


class Repository(Follower):
    def __init__(self, repository_id: str, parts: Parts) -> None:
        self.listings = Listings()
        super().__init__(repository_id, parts.refcas, self.listings.changed)
        self.objects = StoredObjects(self, parts.cache, parts.runtime)
        self.views = Views(self, parts.cache, parts.runtime)
        self.full_views = Views(self, parts.cache, parts.runtime, all_refs=True)
        self.push_rate = PushRate()
        self.writer = Writer(self, parts)
        self.used = True
        self._pool = parts.known
        self._known = parts.known.new(0)
        self._parts = parts
        self.learn_newest = SharedCheck(self._learn_newest)

    @property
    def format(self) -> ObjectFormat:
        return FORMATS[self.state.header.object_format]

    @property
    def known(self) -> KnownObjects:
        """For the current epoch. Take it before a search, and add the search's results to that one."""
        if self._known.epoch != self.state.header.epoch:
            self._known = self._pool.new(self.state.header.epoch)
        return self._known

    async def _learn_newest(self) -> None:
        """Add to `known` the small packs that other replicas have just listed: pushes build on those."""
        known, limits, format = self.known, self._parts.runtime.limits, self.format
        newest = list(islice(reversed(self.state.packs.values()), limits.learned_packs_max))

        async def learn(pack: pb.Pack) -> None:
            with suppress(Damaged):  # It has been merged, or else a search will say what is wrong.
                found = await self._parts.store.read(self.id, pack, with_objects=False)
                with found.open(INDEX) as index, found.open(KINDS) as kinds:
                    oids = PackIndex(index, format).oids()
                    for kind in KIND_NAMES:
                        known.add(kind, compress(oids, map(kind.__eq__, kinds[:])))

        unread = [
            pack
            for pack in newest
            if pack.name not in known.packs
            and pack.status != pb.Pack.CONDEMNED
            and pack.objects <= limits.learned_pack_objects_max
            and not self._parts.cache.in_memory(self.id, pack.name)
        ]
        if unread:
            await each(unread, learn, min(len(unread), limits.downloads_max))
        known.packs = {pack.name for pack in newest}


class Registry:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._open: OrderedDict[str, Repository] = OrderedDict()  # by name, least recently used first
        parts.runtime.metrics.repositories_open.set_function(lambda: len(self._open))

    async def find(self, name: str) -> Repository | None:
        """The repository that has this name now, brought up to date."""
        for _ in range(self._parts.runtime.limits.fence_retries_max):
            if repository := self._open.get(name):
                self._open.move_to_end(name)
            elif repository_id := await self._parts.refcas.resolve(check_name(name)):
                repository = self._open.get(name) or self._add(name, repository_id)
            else:
                return None
            await repository.refresh()
            header = repository.state.header
            if header.name == name and not header.deleted_ms:
                repository.used = True
                return repository
            if self._open.get(name) is repository:
                self._drop(name)
        raise Unavailable(f"the name {name} keeps changing hands; try again")

    def last_seen(self, name: str) -> Repository | None:
        """The repository that had this name when it was last brought up to date."""
        repository = self._open.get(name)
        header = repository and repository.state.header
        return repository if header and header.name == name and not header.deleted_ms else None

    async def get(self, caller: Caller, name: str) -> Repository:
        """One that the caller may read. Whether it is public is judged by the state that will be served."""
        if not (repository := await self.find(name)):
            raise rights.hidden(caller, name)
        if not caller.covers(name):
            rights.check_repository(caller, rights.Need.READ, name, repository.state.header.settings.public)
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
        runtime, packs, mergeable = self._parts.runtime, 0, 0
        for repository in list(self._open.values()):
            await repository.refresh()
            self._tidy(repository)
            packs += len(repository.state.packs)
            mergeable += backlog(repository.state, runtime.limits)
        runtime.metrics.packs.set(packs)
        runtime.metrics.backlog_packs.set(mergeable)

    async def distrust_cache(self) -> None:
        self._parts.cache.distrust()
        for repository in self._open.values():
            repository.views.drop()
            repository.full_views.drop()

    async def tidy_cache(self, repository_id: str) -> None:
        """Drop the files that a repository no longer lists, whether or not it is open."""
        repository = next((found for found in self._open.values() if found.id == repository_id), None)
        repository = repository or Repository(repository_id, self._parts)
        await repository.refresh()
        self._tidy(repository)

    async def tidy_whole_cache(self) -> None:
        for repository_id in self._parts.cache.repositories():
            await self.tidy_cache(repository_id)

    def close(self) -> None:
        for name in list(self._open):
            self._drop(name)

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
