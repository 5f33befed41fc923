"""Wire the roles of a node together, over the stores that it is given."""

import asyncio
import math
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Protocol

from ravenna.access import Caller
from ravenna.access.authenticator import Authenticator
from ravenna.access.token_service import TokenService
from ravenna.blob import BlobStore
from ravenna.errors import RavennaError
from ravenna.git.process import Git
from ravenna.packs.cache import PackCache
from ravenna.packs.helper import Helpers
from ravenna.packs.stored import PackStore
from ravenna.proto import api_pb2
from ravenna.proto.public import SERVICES
from ravenna.recovery.upgrade import record_former_names
from ravenna.refcas import census, rpc
from ravenna.refcas.etcd import EtcdLog
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.service import RefCasService
from ravenna.refcas.sqlite import SqliteLog
from ravenna.replica.api import screening
from ravenna.replica.api.files import service as files
from ravenna.replica.service import Replica
from ravenna.runtime import Runtime, Tasks
from ravenna.services.cluster import caches, git_rpc
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.membership import Membership
from ravenna.services.cluster.methods import Method, methods_of
from ravenna.services.cluster.placement import COMPACTOR, FRONTEND, REFCAS, REPLICA, ranked
from ravenna.services.cluster.refcas_router import RoutedRefCas
from ravenna.services.cluster.router import Router
from ravenna.services.cluster.status import FRONTEND_SERVICE, ClusterService
from ravenna.services.frontend.application import Backends
from ravenna.services.frontend.events.service import EventsService
from ravenna.services.frontend.gate import Gate
from ravenna.services.frontend.lfs import Lfs
from ravenna.services.frontend.raw_files import Gateway
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.compactors import CompactorPool
from ravenna.services.node.prefork import PreforkMetrics
from ravenna.services.node.settings import Settings


@dataclass(frozen=True)
class Environment:
    """All that a node has of the outside."""

    runtime: Runtime
    log_store: LogStore | None  # None if it joins the process that has it
    blobs: BlobStore
    git: Git
    helpers: Helpers


class Every(Protocol):
    def __call__(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        """Repeat a chore until the node stops."""


def _methods(**implementations: object) -> dict[str, Method]:
    """Of services of the public API."""
    return {
        path: method
        for service, implementation in implementations.items()
        for path, method in methods_of(SERVICES[service], implementation).items()
    }


class Roles:
    def __init__(
        self,
        world: Environment,
        settings: Settings,
        identity: Identity,
        membership: Membership,
        links: LinkServer,
        every: Every,
    ) -> None:
        self._world = world
        self._runtime = world.runtime
        self._limits = world.runtime.limits
        self._settings = settings
        self._identity = identity
        self._membership = membership
        self._links = links
        self._every = every
        self._compactors = Tasks()
        self._local_refcas: RefCasService | None = None
        self._replica: Replica | None = None
        self._events: EventsService | None = None
        self._files = methods_of(files.SERVICE, None)
        self._screening = methods_of(screening.SERVICE, None)

    async def start(
        self, admin_token: str, orders: CompactorConfig, metrics: PreforkMetrics
    ) -> tuple[Backends | None, dict[str, Method]]:
        """Returns what its frontend serves, if it has one."""
        if REFCAS in self._settings.roles:
            assert self._world.log_store
            await record_former_names(self._world.log_store, self._world.blobs, self._runtime)
            self._add_refcas()
        self._refcas = RoutedRefCas(self._membership, self._local_refcas, self._runtime)
        self._add_gate(admin_token)
        folder = await self._cache_folder()
        of_replicas, of_compactors = await self._add_replica(folder), self._add_compactor(folder, orders)
        if FRONTEND not in self._settings.roles:
            return None, {}
        return self._add_frontend(of_replicas, of_compactors, metrics)

    async def stop_own_work(self) -> None:
        """What would never end by itself."""
        if self._events:
            self._events.stop()
        await self._compactors.cancel()  # Any worker can resume from any step.

    async def close_replica(self) -> None:
        if self._replica:
            with suppress(RavennaError):
                await self._replica.haves.save()
            self._replica.close()

    async def archive(self) -> None:
        if self._local_refcas:
            await self._local_refcas.archive()

    async def _cache_folder(self) -> Path:
        """Cleared of what earlier installations left there."""
        folder = self._settings.data / "cache" / self._identity.installation_id
        for other in await self._runtime.threads.run(
            lambda: list(folder.parent.glob("?" * len(folder.name)))
        ):
            if other != folder:
                await self._runtime.threads.run(shutil.rmtree, other, True)
        await self._runtime.threads.run(shutil.rmtree, folder / "workers", True)
        return folder

    def _leads(self) -> bool:
        """One Ref-CAS node does the chores of all. Two at once would only waste work."""
        peers = [p for p in self._membership.peers.values() if REFCAS in p.member.roles and not p.problem]
        return REFCAS in self._settings.roles and (not peers or ranked(peers, "archive")[0].is_local)

    def _add_gate(self, admin_token: str) -> None:
        authenticator, limits = Authenticator(admin_token, self._refcas, self._runtime), self._limits
        self.gate = Gate(authenticator, self._runtime)
        self._tokens = TokenService(self._refcas, self._runtime, authenticator.forget)

        async def sweep() -> None:
            if self._leads():
                await self._tokens.sweep()

        self._every(limits.access.token_poll_seconds, "tokens", self.gate.watch)
        self._every(limits.access.token_sweep_seconds, "sweep_tokens", sweep, at_once=False)
        self._every(limits.node.repository_idle_seconds, "drop_idle", self.gate.drop_idle)
        self._every(limits.fairness.usage_seconds, "usage", self.gate.usage.turn)

    def _add_refcas(self) -> None:
        log_store, limits = self._world.log_store, self._limits
        assert log_store
        refcas = self._local_refcas = RefCasService(log_store, self._world.blobs, self._runtime)
        self._links.methods |= methods_of(rpc.SERVICE, rpc.RefCasMethods(refcas, self._runtime))

        async def archive() -> None:
            if self._leads():
                try:
                    await refcas.archive()
                finally:
                    if isinstance(log_store, EtcdLog):
                        await log_store.compact_history()

        async def advance_census() -> None:
            if self._leads():
                await census.advance(log_store, self._runtime)

        self._every(limits.refcas.archive_interval_seconds, "archive", archive)
        self._every(limits.refcas.archive_interval_seconds, "census", advance_census, at_once=False)
        self._every(limits.node.repository_idle_seconds, "drop_idle", refcas.drop_idle)

    async def _add_replica(self, cache_folder: Path) -> dict[str, Method]:
        """Returns the methods of the API that replicas answer."""
        if REPLICA not in self._settings.roles:
            return _methods(Repositories=None, Contents=None, Changes=None)
        world, limits = self._world, self._limits
        store = PackStore(world.blobs, world.runtime)
        cache = PackCache(cache_folder, store, world.runtime)
        await cache.open()
        log_store = world.log_store
        replica = self._replica = Replica(
            refcas=self._refcas,
            store=store,
            cache=cache,
            git=world.git,
            helpers=world.helpers,
            runtime=world.runtime,
            announced_version=log_store.announced_version if isinstance(log_store, SqliteLog) else None,
            is_alone=lambda: len(self._membership.peers) == 1,
        )
        await replica.responses.open()
        registry = self._replica.registry
        self._every(limits.node.repository_idle_seconds, "drop_idle", registry.drop_idle)
        self._every(limits.node.repository_idle_seconds, "drop_idle", self._replica.haves.drop_idle)
        self._every(limits.access.token_poll_seconds, "fetched_tips", self._replica.haves.save)
        # Often enough that a read which may be stale seldom has to wait for the log.
        follow_seconds = min(limits.node.follow_seconds, limits.node.staleness_seconds_max / 3 or math.inf)
        self._every(follow_seconds, "follow", registry.follow)
        self._every(limits.objects.cache_trust_seconds, "distrust", registry.distrust_cache)

        async def tidy_whole_cache() -> None:
            # Soon after a start too, for what was erased while this node was down.
            await asyncio.sleep(limits.cluster.start_wait_seconds)
            await registry.tidy_whole_cache()

        self._every(limits.objects.cache_trust_seconds, "tidy", tidy_whole_cache)
        self._links.methods |= methods_of(caches.SERVICE, caches.CacheMethods(registry.tidy_cache))
        self._every(limits.node.repository_idle_seconds, "drop_idle", replica.queues.drop_idle)
        api = _methods(
            Repositories=replica.repositories_api, Contents=replica.contents_api, Changes=replica.changes_api
        )
        self._files = methods_of(files.SERVICE, replica.files_api)
        self._screening = methods_of(screening.SERVICE, replica.screening_api)
        self._links.methods |= self._screening
        self._links.methods |= (
            api | self._files | methods_of(git_rpc.SERVICE, git_rpc.GitMethods(replica.git_api))
        )
        return api

    def _add_compactor(self, cache_folder: Path, orders: CompactorConfig) -> dict[str, Method]:
        """Returns the methods of the API that compactors answer."""
        settings = self._settings
        if COMPACTOR not in settings.roles:
            return _methods(Maintenance=None)
        tidy_own = self._replica.registry.tidy_cache if self._replica else None
        tidy_caches = partial(caches.tidy_all, self._membership, tidy_own, self._limits)
        workers = CompactorPool(orders, cache_folder / "workers", self._refcas, tidy_caches, self._runtime)
        for _ in range(settings.compactors):
            self._compactors.spawn(workers.keep_one_running())
        api = _methods(Maintenance=workers)
        self._links.methods |= api
        return api

    def _add_frontend(
        self, of_replicas: dict[str, Method], of_compactors: dict[str, Method], metrics: PreforkMetrics
    ) -> tuple[Backends, dict[str, Method]]:
        router = Router(self._membership, self._replica.git_api if self._replica else None, self._limits)
        self._every(self._limits.cluster.beat_seconds, "groups", router.groups.tidy)
        status = ClusterService(
            self._identity.installation_id, self._membership, router.groups, self._refcas, self.gate.usage
        )
        api = router.forwarding(of_replicas, REPLICA) | router.forwarding(of_compactors, COMPACTOR)
        get_repository = api["/ravenna.v1.Repositories/GetRepository"].call

        async def look(caller: Caller, name: str) -> api_pb2.Repository:
            found: api_pb2.Repository = await get_repository(caller, api_pb2.GetRepositoryRequest(name=name))
            return found

        async def create(caller: Caller, name: str) -> api_pb2.Repository:
            method = api["/ravenna.v1.Repositories/CreateRepository"]
            request = api_pb2.CreateRepositoryRequest(name=name, only_if_never_used=True)
            made: api_pb2.Repository = await method.call(caller, request)
            return made

        [find_hidden] = (method.call for method in router.forwarding(self._screening, REPLICA).values())
        lfs = Lfs(look, create, find_hidden, self._refcas, self._world.blobs, self._runtime)
        backends = Backends(router, lfs, Gateway(router.forwarding(self._files, REPLICA), lfs))
        own = SimpleNamespace(
            get_own_usage=self.gate.usage.get_own_usage, get_own_metrics=metrics.get_own_metrics
        )
        self.gate.look, self._events = look, EventsService(look, find_hidden, self._refcas, self._runtime)
        self._links.methods |= methods_of(FRONTEND_SERVICE, own)
        return backends, api | _methods(Cluster=status, Tokens=self._tokens, Events=self._events)
