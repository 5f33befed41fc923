"""Git's smart HTTP protocol, as a replica serves it: ref advertisements, pushes and fetches.

Each of Git's two operations starts with a ref advertisement, and each request is one method here:

    git push     GET  info/refs?service=git-receive-pack    advertise_push
                 POST git-receive-pack                      push     goes on in `api/push.py`
    git fetch    GET  info/refs?service=git-upload-pack     advertise_fetch
                 POST git-upload-pack                       fetch    goes on in `fetch/service.py`

A method first waits for admission, which shares the replica fairly between flows. A `Flow` is one token's
reads of one repository, or its writes. Then the method finds the repository. The registry has several ways to
do that, and a method tries the cheapest that is safe:

- `last_seen` needs no I/O, and may give a stale state.
- `current` needs no I/O, and gives None unless it is sure that the state is up to date.
- `get` and `find_for_push` bring the state up to date, and raise if the caller may not open the repository.
"""

from functools import partial

from ravenna.access import Caller
from ravenna.concurrency.flow import READS, WRITES, Flow
from ravenna.git.refnames import only_published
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

    The frontend has checked each caller's rights, except for those that depend on the repository's state.
    In each method `name` is that of the repository, and `protocol` is the version of Git's wire protocol.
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
        """Return the ref advertisement with which a push begins.

        Git leaves out of its pack only what it knows the server to have. So beside the refs there are
        `.have` lines, for older commits that the client is likely to know.
        """
        with await self._admission.enter(Flow((name, WRITES), caller.quota_key), is_prelude=True):
            repository = self._registry.current(name)
            if not repository or not caller.covers_repository(repository.state.header):
                repository = await self._registry.find_for_push(caller, name)
            # If there is none yet, this caller's push may create it.
            if not repository or repository.state.may_choose_format:
                return advertisement.for_creation(protocol)

            if caller.refs:  # A token that is scoped to some refs gets a short advertisement.
                haves = await self._haves.for_scoped_token(caller, repository)
                advertisements = advertisements_of(repository)
                return advertisements.for_scoped_push(repository.state, protocol, caller.refs, haves)
            haves = await self._haves.for_unscoped_token(repository)
            advertisements = advertisements_of(repository)
            await advertisements.warm_for_push(repository)
            return advertisements.for_push(repository.state, protocol, haves)

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Return what `advertise_push` would, if that is short and needs no wait. Otherwise return None.

        This is the fast path for a token that is scoped to a few refs. It skips admission, because to list
        those refs costs less than to wait for a turn.
        """
        if not caller.refs:
            return None
        repository = self._registry.current(name)
        if not repository or not caller.covers_repository(repository.state.header):
            return None
        if repository.state.may_choose_format:
            return None
        haves = self._haves.for_scoped_token_nowait(caller, repository)
        if haves is None:
            return None
        return advertisements_of(repository).for_few_refs(repository.state, protocol, caller.refs, haves)

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        """Receive the commands and the pack of a push, and return the report on each ref."""
        with await self._admission.enter(Flow((name, WRITES), caller.quota_key)):
            return await self._pushes.receive(caller, name, body)

    async def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> bytes:
        """Return the advertisement with which a fetch begins: refs, or in protocol 2 only capabilities."""
        with await self._admission.enter(Flow((name, READS), caller.quota_key)):
            # Protocol 2 lists no ref here, so a stale state will do, and a poll needs only the version check
            # of its next request. An outsider gets a check even so, of whether the repository is still
            # public, because this is the only request for which git shows why it failed.
            lists_refs = protocol != 2
            repository = None if lists_refs else self._registry.last_seen(name)
            if not repository or not caller.covers_repository(repository.state.header):
                repository = await self._registry.get(caller, name)

            advertisements = advertisements_of(repository)
            if lists_refs and not caller.advertised_patterns:
                await advertisements.warm_for_fetch(repository)
            state = repository.state
            # It may read only because the repository is public.
            is_outsider = not caller.covers_repository(state.header)
            if is_outsider and lists_refs:
                # The server's own refs, under refs/ravenna/, are not published to it.
                # The version goes along, so that the fetch may want these tips even if they move meanwhile.
                refs = advertisements.for_fetch(state, protocol, only_published(caller.advertised_patterns))
                return OutsiderAdvertisement.of(refs, RepositoryVersion(repository.id, state.version))
            return advertisements.for_fetch(state, protocol, caller.advertised_patterns, caller.token.checks)

    def advertise_fetch_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Return what `advertise_fetch` would, if that lists no ref and needs no wait. Otherwise None."""
        repository = self._registry.last_seen(name) if protocol == 2 else None
        if not repository or not caller.covers_repository(repository.state.header):
            return None
        return advertisements_of(repository).for_fetch(repository.state, protocol)

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply:
        """Serve one request of a fetch: an `ls-refs`, a round of negotiation, or the one that gets the pack.

        `advertised` is the version that this client was shown, if that was an `OutsiderAdvertisement`.
        """
        with await self._admission.enter(Flow((name, READS), caller.quota_key)):
            repository = await self._registry.get(caller, name)
            # What a token fetches becomes the `.have` lines of its next push.
            note_wants = partial(self._haves.note_fetch, caller, repository)
            return await self._fetches.fetch(caller, repository, protocol, body, advertised, note_wants)
