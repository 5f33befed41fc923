"""Git's smart HTTP protocol, as a replica answers it: the ref advertisements, pushes and fetches."""

from functools import partial

from ravenna.access import Caller
from ravenna.concurrency.flow import Flow
from ravenna.git.refnames import published
from ravenna.replica.api.push import PushHandler
from ravenna.replica.fetch import advertisement
from ravenna.replica.fetch.advertisement import advertisements_of
from ravenna.replica.fetch.haves import Haves
from ravenna.replica.fetch.service import FetchService
from ravenna.replica.interface import Body, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.registry import Registry


class GitHandler:
    """The `GitService` of a replica in this process.

    The frontend has checked each caller's rights, but for those that depend on the repository.
    """

    def __init__(
        self,
        registry: Registry,
        admission: Admission,
        haves: Haves,
        pushes: PushHandler,
        fetches: FetchService,
    ) -> None:
        self._registry = registry
        self._admission = admission
        self._haves = haves
        self._pushes = pushes
        self._fetches = fetches

    async def advertise_push(self, caller: Caller, name: str, protocol: int) -> bytes:
        with await self._admission.enter(Flow((name, True), caller.key)):
            repository = self._registry.current(name)
            if not (repository and caller.opens(repository.state.header)):
                repository = await self._registry.find_for_push(caller, name)
            if not repository:
                return advertisement.for_creation(protocol)
            if not caller.refs:
                haves = await self._haves.of_all(repository)
                return advertisements_of(repository).for_push(repository.state, protocol, haves)
            haves = await self._haves.of(caller, repository)
            return advertisements_of(repository).for_scoped_push(
                repository.state, protocol, caller.refs, haves
            )

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """A scoped token's few refs. Listing them costs less than waiting for a turn to would."""
        repository = self._registry.current(name) if caller.refs else None
        if not (repository and caller.opens(repository.state.header)):
            return None
        haves = self._haves.at_hand(caller, repository)
        if haves is None:
            return None
        return advertisements_of(repository).for_few_refs(repository.state, protocol, caller.refs, haves)

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        with await self._admission.enter(Flow((name, True), caller.key)):
            return await self._pushes.receive(caller, name, body)

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes:
        with await self._admission.enter(Flow((name, False), caller.key)):
            # Version 2 lists no ref here, so the next request's check is the only one that a poll needs.
            # Whether a repository is still public is checked here too: git shows why only this request fails.
            repository = self._registry.last_seen(name) if protocol == 2 else None
            if not (repository and caller.opens(repository.state.header)):
                repository = await self._registry.get(caller, name)
            shown = caller.shown_refs
            if caller.opens(repository.state.header) or protocol == 2:
                return advertisements_of(repository).for_fetch(repository.state, protocol, shown)
            refs = advertisements_of(repository).for_fetch(repository.state, protocol, published(shown))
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
            repository = await self._registry.get(caller, name)
            wanted = partial(self._haves.note, caller, repository)
            return await self._fetches.fetch(caller, repository, protocol, body, advertised, wanted)
