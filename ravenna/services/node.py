"""Wire the roles of a node together over the stores that it is given, and run them."""

import asyncio
import logging
import math
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from ravenna.access import Caller
from ravenna.access.authenticator import Authenticator
from ravenna.access.book import TokenBook
from ravenna.blob import BlobStore, check_conditional_writes
from ravenna.errors import OutcomeUnknown, RavennaError, Unavailable
from ravenna.git.process import Git
from ravenna.packs.cache import PackCache
from ravenna.packs.helper import Helpers
from ravenna.packs.stored import PackStore
from ravenna.proto import api_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.proto.public import SERVICES
from ravenna.refcas import installation, rpc
from ravenna.refcas.etcd import EtcdLog
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.service import RefCasService
from ravenna.replica.browsing.service import Contents
from ravenna.replica.editing.service import Changes
from ravenna.replica.gateway import service as files
from ravenna.replica.parts import Parts
from ravenna.replica.repositories import Repositories
from ravenna.replica.service import Replica
from ravenna.runtime import Runtime, Tasks
from ravenna.services.address import Address
from ravenna.services.cluster import directory, git_rpc
from ravenna.services.cluster.directory import CatalogDirectory, Directory, MemoryDirectory, RemoteDirectory
from ravenna.services.cluster.frames import Identity
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.placement import COMPACTOR, FRONTEND, REFCAS, REPLICA, ROLES, ranked
from ravenna.services.cluster.refcas_router import RoutedRefCas
from ravenna.services.cluster.roster import Roster
from ravenna.services.cluster.router import Router
from ravenna.services.cluster.status import FRONTEND_SERVICE, DirectoryMethods, Status
from ravenna.services.events.service import Events
from ravenna.services.family import FamilyMetrics
from ravenna.services.frontend import Backends, Frontend
from ravenna.services.gate import Gate
from ravenna.services.gateway import Gateway
from ravenna.services.grpc_server import GrpcServer
from ravenna.services.http_server import HttpServer
from ravenna.services.lfs import Lfs
from ravenna.services.methods import Method, methods_of
from ravenna.services.orders import Orders
from ravenna.services.settings import Settings
from ravenna.services.vitals import Vitals
from ravenna.services.workers import Workers

log = logging.getLogger(__name__)

_CANCEL_SECONDS = 5


@dataclass(frozen=True)
class World:
    """All that a node has of the outside."""

    runtime: Runtime
    log_store: LogStore | None  # None if it joins the process that has it
    blobs: BlobStore
    git: Git
    helpers: Helpers


@asynccontextmanager
async def running(
    world: World, settings: Settings, admin_token: str, listener: socket.socket, grpc_address: Address
) -> AsyncIterator["Node"]:
    """Serve until the block ends; then finish the work in flight, and archive the log."""
    grpc = GrpcServer(grpc_address, settings.tls, world.runtime.limits)
    installation_id = await _installation_id(world)
    node = Node(world, settings, Identity(installation_id, settings.cluster_secret or admin_token), grpc)
    async with AsyncExitStack() as stack:
        await node.start(admin_token, listener, stack)
        yield node


async def _installation_id(world: World) -> str:
    """Waits a little for stores that are starting along with the node."""
    loop, limits = asyncio.get_running_loop(), world.runtime.limits
    deadline = loop.time() + limits.start_wait_seconds
    while True:
        try:
            await check_conditional_writes(world.blobs, world.runtime)
            if world.log_store:
                return await installation.pair(world.log_store, world.blobs, world.runtime)
            if found := (await installation.read_from_store(world.blobs))[0]:
                return found.id
            raise Unavailable("the blob store is empty: give --blob the store of the node to join")
        except RavennaError as error:
            if error.code not in ("unavailable", "unknown") or loop.time() > deadline:
                raise
        await asyncio.sleep(limits.reconnect_seconds)


def _methods(**implementations: object) -> dict[str, Method]:
    """Of services of the public API."""
    return {
        path: method
        for service, implementation in implementations.items()
        for path, method in methods_of(SERVICES[service], implementation).items()
    }


class Node:
    def __init__(self, world: World, settings: Settings, identity: Identity, grpc: GrpcServer) -> None:
        self.identity = identity
        self.grpc = grpc
        host, port = settings.advertise or grpc.address.reachable(from_afar=bool(settings.etcd))
        self.address = str(Address(host, port or grpc.address.port))
        self._family = settings.family or self.address * (settings.workers > 1)
        self._world = world
        self._settings = settings
        self._runtime = world.runtime
        self._limits = world.runtime.limits
        self._credentials = settings.tls.for_channel() if settings.tls else None
        self._vitals = Vitals(self.address, str(grpc.own_address), self._family, settings, world.runtime)
        self._links = LinkServer(identity, world.runtime)
        self._chores, self._compactors = Tasks(), Tasks()
        self._watches: list[asyncio.Task[None]] = []
        self._stopping = False
        self._local_refcas: RefCasService | None = None
        self._replica: Replica | None = None
        self._events: Events | None = None
        self._files = methods_of(files.SERVICE, None)

    async def start(self, admin_token: str, listener: socket.socket, stack: AsyncExitStack) -> None:
        roles, runtime = self._settings.roles, self._runtime
        if isinstance(self._world.log_store, EtcdLog):
            self._world.log_store.require(installation.fence_key(self.identity.installation_id))
        members = await self._directory(stack)
        needed = ROLES if FRONTEND in roles else [REFCAS] * (roles != (REFCAS,))
        self._roster = Roster(members, self._vitals.describe, needed, self._connect, runtime)
        self._metrics = FamilyMetrics(self._family, self._roster, runtime)
        stack.push_async_callback(self._roster.close)
        stack.push_async_callback(self._chores.cancel)
        stack.push_async_callback(self._compactors.cancel)
        self._links.methods |= methods_of(directory.SERVICE, DirectoryMethods(members, self._roster))
        if REFCAS in roles:
            self._add_refcas()
        self._refcas = RoutedRefCas(self._roster, self._local_refcas, runtime)
        self._add_gate(admin_token)
        cache_folder = await self._cache_folder()
        of_replicas, of_compactors = await self._add_replica(cache_folder), self._add_compactor(cache_folder)
        backends, api = self._add_frontend(of_replicas, of_compactors) if FRONTEND in roles else (None, {})

        await self.grpc.start(self._gate, api, self._links)
        stack.push_async_callback(self.grpc.stop, None)
        with suppress(Unavailable, OutcomeUnknown):  # It starts as not ready. It may have to mend etcd first.
            await self._roster.refresh()
        self._every(self._limits.beat_seconds, "mend", self._mend_etcd)
        self._frontend = Frontend(self._gate, backends, api, self.is_ready, self._metrics, runtime)
        self._http = HttpServer(self._frontend, listener, self._settings.tls, self._limits)
        stack.push_async_callback(self._stop)
        self._watches = [
            self._chores.spawn(self._roster.keep_fresh()),
            self._chores.spawn(
                self._vitals.watch_stores(
                    self._world.blobs, self._world.log_store, self.identity.installation_id
                )
            ),
        ]
        self._every(self._limits.beat_seconds, "health", lambda: self.grpc.set_ready(self.is_ready()))

    async def until_fenced(self) -> None:
        """Raises once a store has passed to another installation."""
        done, _ = await asyncio.wait(self._watches, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def stop_accepting(self) -> None:
        self._stopping = True
        self._http.stop()  # type: ignore[no-untyped-call]

    def is_ready(self) -> bool:
        roles, roster = self._settings.roles, self._roster
        if self._stopping or roster.problem or self._vitals.problem:
            return False
        return bool(roster.usable(REFCAS)) and (FRONTEND not in roles or bool(roster.usable(REPLICA)))

    async def _mend_etcd(self) -> None:
        """A full etcd takes no heartbeat, so no one knows whether the node that looks after it is alive."""
        if self._roster.problem and isinstance(self._world.log_store, EtcdLog):
            with suppress(Unavailable):  # The heartbeat has reported that.
                await self._world.log_store.compact_history()

    def _connect(self, member: pb.Member) -> Link:
        if member.family and member.family == self._family:
            return Link(member.nearby_address, self.identity, None, self._runtime)
        return Link(member.address, self.identity, self._credentials, self._runtime)

    def _every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        self._chores.spawn(self._runtime.every(seconds, name, job, at_once))

    async def _directory(self, stack: AsyncExitStack) -> Directory:
        if self._settings.join:
            address, family = str(self._settings.join), self._family * self._settings.joins_first
            link = self._connect(pb.Member(address=address, family=family, nearby_address=address))
            stack.push_async_callback(link.close)
            await link.wait_until_up(self._limits.start_wait_seconds)
            return RemoteDirectory(link, self._runtime)
        if self._settings.etcd and self._world.log_store:
            return CatalogDirectory(self._world.log_store, self._runtime)
        return MemoryDirectory(self._runtime)

    async def _cache_folder(self) -> Path:
        """Cleared of what earlier installations left there."""
        folder = self._settings.data / "cache" / self.identity.installation_id
        for other in await self._runtime.threads.run(
            lambda: list(folder.parent.glob("?" * len(folder.name)))
        ):
            if other != folder:
                await self._runtime.threads.run(shutil.rmtree, other, True)
        await self._runtime.threads.run(shutil.rmtree, folder / "workers", True)
        return folder

    def _leads(self) -> bool:
        """One Ref-CAS node does the chores of all. Two at once would only waste work."""
        peers = [p for p in self._roster.peers.values() if REFCAS in p.member.roles and not p.problem]
        return REFCAS in self._settings.roles and (not peers or ranked(peers, "archive")[0].is_local)

    def _add_gate(self, admin_token: str) -> None:
        authenticator, limits = Authenticator(admin_token, self._refcas, self._runtime), self._limits
        self._gate = Gate(authenticator, self._runtime)
        self._tokens = TokenBook(self._refcas, self._runtime, authenticator.forget)

        async def sweep() -> None:
            if self._leads():
                await self._tokens.sweep()

        self._every(limits.token_poll_seconds, "tokens", self._gate.watch)
        self._every(limits.token_sweep_seconds, "sweep_tokens", sweep, at_once=False)
        self._every(limits.repository_idle_seconds, "drop_idle", self._gate.drop_idle)
        self._every(limits.usage_seconds, "usage", self._gate.usage.turn)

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

        self._every(limits.archive_interval_seconds, "archive", archive)
        self._every(limits.repository_idle_seconds, "drop_idle", refcas.drop_idle)

    async def _add_replica(self, cache_folder: Path) -> dict[str, Method]:
        """Returns the methods of the API that replicas answer."""
        if REPLICA not in self._settings.roles:
            return _methods(Repositories=None, Contents=None, Changes=None)
        world, limits = self._world, self._limits
        store = PackStore(world.blobs, world.runtime)
        cache = PackCache(cache_folder, store, world.runtime)
        await cache.open()
        self._replica = Replica(Parts(world.runtime, self._refcas, store, cache, world.git, world.helpers))
        await self._replica.parts.responses.open()
        registry = self._replica.registry
        self._every(limits.repository_idle_seconds, "drop_idle", registry.drop_idle)
        self._every(limits.repository_idle_seconds, "drop_idle", self._replica.haves.drop_idle)
        self._every(limits.token_poll_seconds, "fetched_tips", self._replica.haves.save)
        # Often enough that a read which may be stale seldom has to wait for the log.
        follow_seconds = min(limits.follow_seconds, limits.staleness_seconds_max / 3 or math.inf)
        self._every(follow_seconds, "follow", registry.follow)
        self._every(limits.cache_trust_seconds, "distrust", registry.distrust_cache)
        self._every(limits.cache_trust_seconds, "tidy", registry.tidy_whole_cache, at_once=False)
        parts, scenes, queues = self._replica.parts, self._replica.scenes, self._replica.queues
        self._every(limits.repository_idle_seconds, "drop_idle", queues.drop_idle)
        api = _methods(
            Repositories=Repositories(registry, parts),
            Contents=Contents(scenes, parts),
            Changes=Changes(scenes, registry, queues, parts),
        )
        self._files = methods_of(files.SERVICE, files.Gateway(scenes, parts))
        self._links.methods |= (
            api | self._files | methods_of(git_rpc.SERVICE, git_rpc.GitMethods(self._replica))
        )
        return api

    def _add_compactor(self, cache_folder: Path) -> dict[str, Method]:
        """Returns the methods of the API that compactors answer."""
        settings = self._settings
        if COMPACTOR not in settings.roles:
            return _methods(Maintenance=None)
        orders = Orders(
            self.address,
            str(self.grpc.own_address),
            self.identity,
            settings.tls,
            settings.blob_url,
            self._limits,
        )
        collected = self._replica.registry.tidy_cache if self._replica else None
        workers = Workers(orders, cache_folder / "workers", self._refcas, collected, self._runtime)
        for _ in range(settings.compactors):
            self._compactors.spawn(workers.keep_one_running())
        api = _methods(Maintenance=workers)
        self._links.methods |= api
        return api

    def _add_frontend(
        self, of_replicas: dict[str, Method], of_compactors: dict[str, Method]
    ) -> tuple[Backends, dict[str, Method]]:
        router = Router(self._roster, self._replica, self._limits)
        self._every(self._limits.beat_seconds, "groups", router.groups.tidy)
        status = Status(
            self.identity.installation_id, self._roster, router.groups, self._refcas, self._gate.usage
        )
        api = router.forwarding(of_replicas, REPLICA) | router.forwarding(of_compactors, COMPACTOR)
        get_repository = api["/ravenna.v1.Repositories/GetRepository"].call

        async def look(caller: Caller, name: str) -> api_pb2.Repository:
            found: api_pb2.Repository = await get_repository(caller, api_pb2.GetRepositoryRequest(name=name))
            return found

        async def create(caller: Caller, name: str) -> api_pb2.Repository:
            method = api["/ravenna.v1.Repositories/CreateRepository"]
            made: api_pb2.Repository = await method.call(caller, api_pb2.CreateRepositoryRequest(name=name))
            return made

        lfs = Lfs(look, create, self._refcas, self._world.blobs, self._runtime)
        backends = Backends(router, lfs, Gateway(router.forwarding(self._files, REPLICA), lfs))
        own = SimpleNamespace(
            get_own_usage=self._gate.usage.get_own_usage, get_own_metrics=self._metrics.get_own_metrics
        )
        self._gate.look, self._events = look, Events(look, self._refcas, self._runtime)
        self._links.methods |= methods_of(FRONTEND_SERVICE, own)
        return backends, api | _methods(Cluster=status, Tokens=self._tokens, Events=self._events)

    async def _stop(self) -> None:
        limits, frontend, tasks = self._limits, self._frontend, self._runtime.tasks
        self._stopping = True
        self._links.begin_closing()
        if self._events:
            self._events.stop()
        await self._compactors.cancel()  # Any worker can resume from any step.
        await self._chores.cancel()
        await self.grpc.set_ready(False)
        try:
            async with asyncio.timeout(limits.shutdown_seconds):
                await asyncio.gather(
                    self._roster.leave(), self._http.close(), self.grpc.stop(limits.shutdown_seconds)
                )
                await frontend.finish()
                if self._replica:
                    with suppress(RavennaError):
                        await self._replica.haves.save()
                    self._replica.registry.close()
                await tasks.wait()
        except TimeoutError:
            log.warning("work in flight did not finish in time, and is abandoned")
            frontend.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await asyncio.gather(frontend.finish(), self.grpc.stop(None), tasks.cancel())
        try:
            async with asyncio.timeout(limits.shutdown_seconds):
                if self._local_refcas:
                    await self._local_refcas.archive()
        except (RavennaError, TimeoutError) as error:
            log.warning("the log will be archived later", extra={"cause": str(error)})
