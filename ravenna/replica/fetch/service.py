"""The entry to this package: serve the fetch requests of all of a replica's repositories."""

from collections.abc import Callable

from ravenna.access import Caller
from ravenna.concurrency.budget import Budget
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.git.process import Git
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore
from ravenna.refcas.interface import RefCas
from ravenna.replica.fetch.advertised import AdvertisedTips
from ravenna.replica.fetch.negotiation import PackRequest
from ravenna.replica.fetch.pack_sources import PackGenerator
from ravenna.replica.fetch.prepared import PreparedPacks
from ravenna.replica.fetch.request import FetchRequest
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseKey
from ravenna.replica.fetch.shared_responses import BlobStoreResponses
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.fetch.tags import Tags
from ravenna.replica.graph.visibility import VisibilityPolicy
from ravenna.replica.interface import Body, Reply, RepositoryVersion
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class FetchService:
    """Holds what all fetches share, and gives each request a `FetchRequest` of its own."""

    def __init__(
        self,
        *,
        policy: VisibilityPolicy,
        responses: ResponseCache,
        prepared: PreparedPacks,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        limits = runtime.limits
        self._policy = policy
        self._responses = responses
        self._prepared = prepared  # the packs of earlier clones, from which later ones are made
        self._refcas = refcas
        self._cache = cache
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        # This bounds the packs that are being made in this process at once.
        self._packing_slots = FairSemaphore(
            limits.fetch.packings_max, limits.node.slot_wait_seconds, "fetches"
        )
        self._shared_responses_of = PerRepository(
            lambda repository: BlobStoreResponses(repository, store, cache, refcas, runtime)
        )

    async def fetch(
        self,
        caller: Caller,
        repository: Repository,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None,
        wanted: Callable[[bytes], None],
    ) -> Reply:
        """Respond to one POST of git-upload-pack, in the given version of Git's protocol.

        `advertised` is the version whose refs this client was last shown, if it is an outsider: one who may
        read the repository only because it is public. `wanted` is called with the request's bytes if they
        may ask for objects.
        """
        visibility = self._policy.for_caller(caller, repository)
        advertised_tips = AdvertisedTips(advertised, repository, self._refcas, self._runtime)
        request = FetchRequest(
            caller,
            repository,
            visibility,
            advertised_tips,
            self._generate_pack,
            self._responses,
            self._shared_responses_of(repository),
            self._git,
            self._buffered_bytes,
            self._runtime,
        )
        return await request.run(protocol, body, wanted)

    async def _generate_pack(
        self,
        request: PackRequest,
        key: ResponseKey,
        tags: Tags | None,
        repository: Repository,
        spool: ResponseSpool,
    ) -> str:
        """Write a fetch's pack to the spool, and return the name of its source."""
        generator = PackGenerator(
            request,
            key,
            tags,
            repository,
            spool,
            shared_responses=self._shared_responses_of(repository),
            prepared=self._prepared,
            packing_slots=self._packing_slots,
            cache=self._cache,
            git=self._git,
            buffered_bytes=self._buffered_bytes,
            runtime=self._runtime,
        )
        return await generator.run()
