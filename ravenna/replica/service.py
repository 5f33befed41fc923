"""A replica in this process."""

from collections.abc import Callable
from functools import partial

from ravenna.access import Caller
from ravenna.concurrency.fairness import Flow
from ravenna.git.refnames import published
from ravenna.replica.api.push import PushHandler
from ravenna.replica.fetch import advertisement
from ravenna.replica.fetch.haves import Haves
from ravenna.replica.fetch.request import FetchRequest
from ravenna.replica.graph.snapshot import Snapshots
from ravenna.replica.interface import Body, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.parts import Parts
from ravenna.replica.state.registry import Registry
from ravenna.replica.write.pipeline import Pipeline


class Replica:
    """The frontend has checked each caller's rights, but for those that depend on the repository."""

    def __init__(self, parts: Parts, is_alone: Callable[[], bool] = lambda: False) -> None:
        """`is_alone` says whether the installation has no other replica at the moment."""
        self.parts = parts
        self.registry = Registry(parts)
        self.haves = Haves(parts, is_alone)
        self.pipeline = Pipeline(self.registry, parts)
        self.queues = LandingQueues(self.registry, self.pipeline, parts)
        self._pushes = PushHandler(self.registry, self.pipeline, self.queues, parts)
        self._admission = parts.admission
        self.snapshots = Snapshots(self.registry, self._admission, parts)

    async def advertise_push(self, caller: Caller, name: str, protocol: int) -> bytes:
        with await self._admission.enter(Flow((name, True), caller.key)):
            repository = self.registry.current(name)
            if not (repository and caller.opens(repository.state.header)):
                repository = await self.registry.find_for_push(caller, name)
            if not repository:
                return advertisement.for_creation(protocol)
            if not caller.refs:
                haves = await self.haves.of_all(repository)
                return repository.listings.for_push(repository.state, protocol, haves)
            haves = await self.haves.of(caller, repository)
            return repository.listings.for_scoped_push(repository.state, protocol, caller.refs, haves)

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """A scoped token's few refs. Listing them costs less than waiting for a turn to would."""
        repository = self.registry.current(name) if caller.refs else None
        if not (repository and caller.opens(repository.state.header)):
            return None
        haves = self.haves.at_hand(caller, repository)
        if haves is None:
            return None
        return repository.listings.for_few_refs(repository.state, protocol, caller.refs, haves)

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        with await self._admission.enter(Flow((name, True), caller.key)):
            return await self._pushes.receive(caller, name, body)

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes:
        with await self._admission.enter(Flow((name, False), caller.key)):
            # Version 2 lists no ref here, so the next request's check is the only one that a poll needs.
            # Whether a repository is still public is checked here too: git shows why only this request fails.
            repository = self.registry.last_seen(name) if protocol == 2 else None
            if not (repository and caller.opens(repository.state.header)):
                repository = await self.registry.get(caller, name)
            shown = caller.shown_refs
            if caller.opens(repository.state.header) or protocol == 2:
                return repository.listings.for_fetch(repository.state, protocol, shown)
            refs = repository.listings.for_fetch(repository.state, protocol, published(shown))
            return OutsiderAdvertisement.of(refs, RepositoryVersion(repository.id, repository.state.version))

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply:
        with await self._admission.enter(Flow((name, False), caller.key)):
            repository = await self.registry.get(caller, name)
            wanted = partial(self.haves.note, caller, repository)
            return await FetchRequest(caller, repository, self.parts, advertised).run(protocol, body, wanted)
