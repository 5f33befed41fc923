"""The life of a node: pair with its stores, join the others, serve, and stop."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ravenna.blob import check_conditional_writes
from ravenna.errors import InvalidArgument, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from ravenna.refcas.etcd import EtcdLog
from ravenna.runtime import Tasks
from ravenna.services.cluster import heartbeats, keys
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.heartbeats import CatalogDirectory, Directory, MemoryDirectory, RemoteDirectory
from ravenna.services.cluster.identity import Identity
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.link_server import LinkServer
from ravenna.services.cluster.membership import Membership
from ravenna.services.cluster.methods import methods_of
from ravenna.services.cluster.placement import COMPACTOR, FRONTEND, REFCAS, REPLICA, ROLES
from ravenna.services.cluster.status import DirectoryMethods
from ravenna.services.frontend.application import Frontend
from ravenna.services.frontend.grpc import GrpcServer
from ravenna.services.frontend.http import HttpServer
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.health import Health
from ravenna.services.node.prefork import PreforkMetrics
from ravenna.services.node.roles import Environment, Roles
from ravenna.services.node.settings import Settings
from ravenna.urls import parse_url

log = logging.getLogger(__name__)

_CANCEL_SECONDS = 5


@asynccontextmanager
async def running(
    world: Environment, settings: Settings, admin_token: str, listener: socket.socket, grpc_address: Address
) -> AsyncIterator["Node"]:
    """Serve until the block ends; then finish the work in flight, and archive the log."""
    grpc = GrpcServer(grpc_address, settings.tls, world.runtime.limits)
    node = Node(world, settings, await _identity(world, settings, admin_token), grpc)
    async with AsyncExitStack() as stack:
        await node.start(admin_token, listener, stack)
        yield node


async def _identity(world: Environment, settings: Settings, admin_token: str) -> Identity:
    installation_id = await _installation_id(world)
    if (settings.etcd or settings.join) and not (settings.cluster_secret or settings.admin_token):
        raise InvalidArgument(
            "the nodes of a cluster need a shared secret: give every node the same RAVENNA_ADMIN_TOKEN, "
            "such as the output of `openssl rand -hex 24`"
        )
    secret = settings.cluster_secret or admin_token
    salt = await keys.load_salt(world.blobs)
    return await world.runtime.threads.run(keys.derive_identity, installation_id, secret, salt)


async def _installation_id(world: Environment) -> str:
    """Waits a little for stores that are starting along with the node."""
    loop, limits = asyncio.get_running_loop(), world.runtime.limits
    deadline = loop.time() + limits.cluster.start_wait_seconds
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
        await asyncio.sleep(limits.cluster.reconnect_seconds)


class Node:
    def __init__(self, world: Environment, settings: Settings, identity: Identity, grpc: GrpcServer) -> None:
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
        self._health = Health(self.address, str(grpc.own_address), self._family, settings, world.runtime)
        self._links = LinkServer(identity, world.runtime)
        self._chores = Tasks()
        self._watches: list[asyncio.Task[None]] = []
        self._stopping = False

    async def start(self, admin_token: str, listener: socket.socket, stack: AsyncExitStack) -> None:
        settings, roles, runtime = self._settings, self._settings.roles, self._runtime
        if isinstance(self._world.log_store, EtcdLog):
            self._world.log_store.require(installation.fence_key(self.identity.installation_id))
        members = await self._directory(stack)
        needed = set(ROLES if FRONTEND in roles else [REFCAS] * (roles != (REFCAS,)))
        if COMPACTOR in roles:  # After `ravenna gc`, it has the replicas tidy their caches.
            needed.add(REPLICA)
        self._membership = Membership(members, self._health.describe, needed, self._connect, runtime)
        self._metrics = PreforkMetrics(self._family, self._membership, runtime)
        stack.push_async_callback(self._membership.close)
        stack.push_async_callback(self._chores.cancel)
        self._links.methods |= methods_of(heartbeats.SERVICE, DirectoryMethods(members, self._membership))
        orders = CompactorConfig(
            self.address,
            str(self.grpc.own_address),
            self.identity,
            settings.tls,
            settings.blob_url,
            self._limits,
        )
        self._roles = Roles(self._world, settings, self.identity, self._membership, self._links, self._every)
        stack.push_async_callback(self._roles.stop_own_work)
        backends, api = await self._roles.start(admin_token, orders, self._metrics)

        self._roles.gate.own_urls = _own_urls(settings, listener.getsockname()[1])
        await self.grpc.start(self._roles.gate, api, self._links)
        stack.push_async_callback(self.grpc.stop, None)
        with suppress(Unavailable, OutcomeUnknown):  # It starts as not ready. It may have to mend etcd first.
            await self._membership.refresh()
        self._every(self._limits.cluster.beat_seconds, "mend", self._mend_etcd)
        frontend = Frontend(self._roles.gate, backends, api, self.is_ready, self._metrics, runtime)
        tls = settings.tls.for_http() if settings.tls else None
        self._http = HttpServer(frontend.handle, frontend.answer_at_once, listener, tls, self._limits)
        stack.push_async_callback(self._stop)
        self._watches = [
            self._chores.spawn(self._membership.keep_fresh()),
            self._chores.spawn(
                self._health.watch_stores(
                    self._world.blobs, self._world.log_store, self.identity.installation_id
                )
            ),
        ]
        self._every(self._limits.cluster.beat_seconds, "health", lambda: self.grpc.set_ready(self.is_ready()))

    async def until_fenced(self) -> None:
        """Raises once a store has passed to another installation."""
        done, _ = await asyncio.wait(self._watches, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def stop_accepting(self) -> None:
        self._stopping = True
        self._http.stop()

    def is_ready(self) -> bool:
        roles, membership = self._settings.roles, self._membership
        if self._stopping or membership.problem or self._health.problem:
            return False
        return bool(membership.usable(REFCAS)) and (FRONTEND not in roles or bool(membership.usable(REPLICA)))

    async def _mend_etcd(self) -> None:
        """A full etcd takes no heartbeat, so no one knows whether the node that looks after it is alive."""
        if self._membership.problem and isinstance(self._world.log_store, EtcdLog):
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
            await link.wait_until_up(self._limits.cluster.start_wait_seconds)
            return RemoteDirectory(link, self._runtime)
        if self._settings.etcd and self._world.log_store:
            return CatalogDirectory(self._world.log_store, self._runtime)
        return MemoryDirectory(self._runtime)

    async def _stop(self) -> None:
        limits = self._limits
        tasks = self._runtime.tasks
        self._stopping = True
        self._links.begin_closing()
        await self._roles.stop_own_work()
        await self._chores.cancel()
        await self.grpc.set_ready(False)
        try:
            async with asyncio.timeout(limits.node.shutdown_seconds):
                await asyncio.gather(
                    self._membership.leave(), self._http.close(), self.grpc.stop(limits.node.shutdown_seconds)
                )
                await self._roles.close_replica()
                await tasks.wait()
        except TimeoutError:
            log.warning("work in flight did not finish in time, and is abandoned")
            self._http.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await asyncio.gather(self._http.close(), self.grpc.stop(None), tasks.cancel())
        try:
            async with asyncio.timeout(limits.node.shutdown_seconds):
                await self._roles.archive()
        except (RavennaError, TimeoutError) as error:
            log.warning("the log will be archived later", extra={"cause": str(error)})


def _own_urls(settings: Settings, port: int) -> list[str]:
    """What a clone URL of this node starts with, as far as its settings tell."""
    listen = Address(settings.listen.host, port)
    addresses = [listen.reachable(), listen.reachable(from_afar=True)]
    if settings.advertise:
        addresses.append(Address(settings.advertise.host, port))
    scheme = "https" if settings.tls else "http"
    return [parse_url(f"{scheme}://{address}").text for address in addresses]
