"""The life of a node: pair with its stores, join the others, serve, and stop.

A node starts from the inside out: its view of the cluster, its roles, the gRPC port, its first heartbeat, and
last the HTTP port. So nothing is sent to it that it cannot yet serve. Each step puts its own clean-up on one
exit stack, so a start that fails halfway undoes what it has done.

A stop ends the work that would never end by itself, gives the requests in flight time to finish, and archives
the log last, so that the archive has their writes too.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from ravenna.blob import check_conditional_writes, folder_of
from ravenna.errors import DiskFull, InvalidArgument, OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.backup.restoring import conclude_restore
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
from ravenna.services.node import folder_check
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.disk_space import DiskWatch, ReservingStore
from ravenna.services.node.health import Health
from ravenna.services.node.prefork import PreforkMetrics
from ravenna.services.node.roles import Environment, Roles
from ravenna.services.node.settings import Settings
from ravenna.services.node.start_check import StartCheck
from ravenna.urls import parse_url

log = logging.getLogger(__name__)

_CANCEL_SECONDS = 5  # how long a stop waits for the work that it has cancelled


@asynccontextmanager
async def running(
    environment: Environment,
    settings: Settings,
    admin_token: str,
    listener: socket.socket,
    grpc_address: Address,
) -> AsyncIterator["Node"]:
    """Serve until the block ends; then finish the work in flight, and archive the log."""
    grpc = GrpcServer(grpc_address, settings.tls, environment.runtime)
    node = Node(environment, settings, await _identity(environment, settings, admin_token), grpc)
    async with AsyncExitStack() as stack:
        await node.start(admin_token, listener, stack)
        yield node


async def _identity(environment: Environment, settings: Settings, admin_token: str) -> Identity:
    """Derive the key with which the nodes of this installation prove themselves to each other."""
    options = settings.options
    installation_id = await _installation_id(environment)
    in_cluster = settings.etcd or settings.join
    if in_cluster and not (options.cluster_secret or options.admin_token):
        raise InvalidArgument(
            "the nodes of a cluster need a shared secret: give every node the same RAVENNA_ADMIN_TOKEN, "
            "such as the output of `openssl rand -hex 24`"
        )
    secret = options.cluster_secret or admin_token
    salt = await keys.load_salt(environment.blobs)
    return await environment.runtime.threads.run(keys.derive_identity, installation_id, secret, salt)


async def _installation_id(environment: Environment) -> str:
    """Find the installation that the stores belong to, with some patience for stores that are starting."""
    blobs = environment.blobs
    runtime = environment.runtime
    loop = asyncio.get_running_loop()
    limits = runtime.limits
    deadline = loop.time() + limits.cluster.start_wait_seconds
    while True:
        try:
            with suppress(DiskFull):  # Reads must go on, and the start that paired the stores has checked.
                await check_conditional_writes(blobs, runtime)
            if environment.log_store:
                installation_id = await installation.pair(environment.log_store, blobs, runtime)
                with suppress(DiskFull):  # A full disk must not stop a start.
                    await conclude_restore(environment.log_store, blobs, runtime)
                return installation_id
            found, _ = await installation.read_from_store(blobs)
            if found:
                return found.id
            raise Unavailable("the blob store is empty: give --blob the store of the node to join")
        except RavennaError as error:
            may_pass = error.code in (Unavailable.code, OutcomeUnknown.code)
            if not may_pass or loop.time() > deadline:
                raise
        await asyncio.sleep(limits.cluster.reconnect_seconds)


class Node:
    """One member of the cluster: its roles, its two ports, and its periodic jobs. `running` makes one."""

    def __init__(
        self, environment: Environment, settings: Settings, identity: Identity, grpc: GrpcServer
    ) -> None:
        self.identity = identity
        self.grpc = grpc
        host, port = settings.options.advertise or grpc.address.reachable(from_afar=bool(settings.etcd))
        self.address = str(Address(host, port or grpc.address.port))  # its name in the cluster
        # With `--workers`, the first worker's address. Empty if the node is one process.
        self._prefork_group = settings.first_worker_address
        if not self._prefork_group and settings.options.workers > 1:
            self._prefork_group = self.address
        self._disk = DiskWatch(settings.options.data, folder_of(settings.blob_url), environment.runtime)
        blobs = ReservingStore(environment.blobs, self._disk, environment.runtime)
        self._environment = replace(environment, blobs=blobs)
        self._settings = settings
        self._runtime = environment.runtime
        self._limits = environment.runtime.limits
        self._credentials = settings.tls.for_channel() if settings.tls else None
        self._health = Health(
            self.address, str(grpc.own_address), self._prefork_group, settings, environment.runtime
        )
        self._links = LinkServer(identity, environment.runtime)
        self._periodic_jobs = Tasks()
        self._watches: list[asyncio.Task[None]] = []  # the periodic jobs that end if the node is fenced
        self._stopping = False
        self.start_check: StartCheck | None = None  # only on a node that has the log

    async def start(self, admin_token: str, listener: socket.socket, stack: AsyncExitStack) -> None:
        """Start the roles and serve both ports. Closing `stack` stops the node, however far this got."""
        settings = self._settings
        if isinstance(self._environment.log_store, EtcdLog):
            self._environment.log_store.require(installation.fence_key(self.identity.installation_id))
        await self._set_up_membership(stack)
        await self._check_repositories(stack)

        self._roles = Roles(
            self._environment,
            settings,
            self.identity,
            self._membership,
            self._links,
            self._every,
            self.address,
            self._disk,
        )
        stack.push_async_callback(self._roles.stop_endless_work)
        backends, api = await self._roles.start(admin_token, self._compactor_config(), self._metrics)

        await self._disk.check()
        self._every(self._limits.node.disk_check_seconds, "disk", self._disk.check, at_once=False)

        self._roles.gate.own_urls = _own_urls(settings, http_port=listener.getsockname()[1])
        await self.grpc.start(self._roles.gate, api, self._links)
        stack.push_async_callback(self.grpc.stop, None)
        # If the first heartbeat fails, the node starts as not ready. It may have to compact etcd first.
        with suppress(Unavailable, OutcomeUnknown):
            await self._membership.refresh()
        self._every(self._limits.cluster.heartbeat_seconds, "mend", self._compact_etcd_if_stuck)

        frontend = Frontend(
            self._roles.gate, self.identity, backends, api, self.is_ready, self._metrics, self._runtime
        )
        frontend.readiness_warning = self._readiness_warning
        stack.push_async_callback(frontend.close)
        tls = settings.tls.for_http() if settings.tls else None
        self._http = HttpServer(frontend.handle, frontend.respond_at_once, listener, tls, self._limits)
        stack.push_async_callback(self._stop)
        self._start_watching()

    async def _set_up_membership(self, stack: AsyncExitStack) -> None:
        """Build this node's view of the cluster, and offer that view to those who ask over links."""
        directory = await self._open_directory(stack)
        called_roles = _roles_called_by(self._settings.roles)
        self._membership = Membership(
            directory, self._health.describe, called_roles, self._connect, self._runtime
        )
        self._metrics = PreforkMetrics(self._prefork_group, self._membership, self._runtime)
        stack.push_async_callback(self._membership.close)
        stack.push_async_callback(self._periodic_jobs.cancel)
        self._links.methods |= methods_of(heartbeats.SERVICE, DirectoryMethods(directory, self._membership))

    async def _check_repositories(self, stack: AsyncExitStack) -> None:
        """Start the check of the repositories, and with a log in the data folder, wait a while for it."""
        settings = self._settings
        log_store = self._environment.log_store
        if not log_store or REFCAS not in settings.roles:
            return
        data_folder = None if settings.etcd else settings.options.data
        check = StartCheck(log_store, self._environment.blobs, self._runtime, data_folder, settings.blob_url)
        await check.open()
        stack.push_async_callback(check.close)
        self.start_check = check
        self._health.start_check = check
        self._periodic_jobs.spawn(check.run())
        if data_folder:
            self._links.methods |= methods_of(folder_check.SERVICE, folder_check.DataFolderMethods(check))
            await check.wait()

    def _check_result(self) -> tuple[bool, str]:
        """Whether the data folder is torn, and what to say of it. A further worker hears from the first."""
        if self.start_check:
            return self.start_check.is_torn, self.start_check.summary
        first_worker = self._membership.peers.get(self._prefork_group)
        return (
            (first_worker.member.is_torn, first_worker.member.check_warning) if first_worker else (False, "")
        )

    def _readiness_warning(self) -> str:
        _, check_warning = self._check_result()
        return "; ".join(filter(None, [self._disk.problem, check_warning]))

    def _compactor_config(self) -> CompactorConfig:
        return CompactorConfig(
            node_address=self.address,
            node_local_address=str(self.grpc.own_address),
            identity=self.identity,
            tls=self._settings.tls,
            blob_url=self._settings.blob_url,
            limits=self._limits,
            data=str(self._settings.options.data.absolute()),
            keeps_admin_token=not self._settings.options.admin_token,
        )

    def _start_watching(self) -> None:
        """Start the heartbeats, the watch on the stores, and the updates of gRPC's health service."""
        sending_heartbeats = self._periodic_jobs.spawn(self._membership.send_heartbeats())
        watching_stores = self._periodic_jobs.spawn(
            self._health.watch_stores(
                self._environment.blobs, self._environment.log_store, self.identity.installation_id
            )
        )
        self._watches = [sending_heartbeats, watching_stores]
        self._every(
            self._limits.cluster.heartbeat_seconds, "health", lambda: self.grpc.set_ready(self.is_ready())
        )

    async def until_fenced(self) -> None:
        """Wait until a store has passed to another installation, and raise the error that says so."""
        done, _ = await asyncio.wait(self._watches, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def stop_accepting(self) -> None:
        """Take no more HTTP connections, and report as not ready. Links are still served."""
        self._stopping = True
        self._http.stop()

    def is_ready(self) -> bool:
        """Whether a load balancer should send requests here: the stores work, and the needed roles are up."""
        membership = self._membership
        if self._stopping or membership.problem or self._health.problem:
            return False
        is_torn, _ = self._check_result()
        if is_torn or not membership.usable(REFCAS):
            return False
        return FRONTEND not in self._settings.roles or bool(membership.usable(REPLICA))

    async def _compact_etcd_if_stuck(self) -> None:
        """Compact etcd's history if heartbeats are failing, in case it is full.

        That is usually one node's job. But a full etcd takes no heartbeat, so no one knows whether that node
        is alive.
        """
        if self._membership.problem and isinstance(self._environment.log_store, EtcdLog):
            with suppress(Unavailable):  # The heartbeat has reported that.
                await self._environment.log_store.compact_history()

    def _connect(self, member: pb.Member) -> Link:
        """Make a link to a member. The workers of one node need no certificate for each other."""
        if member.prefork_group and member.prefork_group == self._prefork_group:
            return Link(member.nearby_address, self.identity, None, self._runtime)
        return Link(member.address, self.identity, self._credentials, self._runtime)

    def _every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        """Repeat a job until the node stops. `name` labels its failures in the log and the metrics."""
        self._periodic_jobs.spawn(self._runtime.every(seconds, name, job, at_once))

    async def _open_directory(self, stack: AsyncExitStack) -> Directory:
        """Choose where heartbeats are kept: in the process that this one joins, on etcd, or in memory."""
        if self._settings.join:
            address = str(self._settings.join)
            prefork_group = self._prefork_group if self._settings.joins_first_worker else ""
            link = self._connect(
                pb.Member(address=address, prefork_group=prefork_group, nearby_address=address)
            )
            stack.push_async_callback(link.close)
            await link.wait_until_up(self._limits.cluster.start_wait_seconds)
            return RemoteDirectory(link, self._runtime)
        if self._settings.etcd and self._environment.log_store:
            return CatalogDirectory(self._environment.log_store, self._runtime)
        return MemoryDirectory(self._runtime)

    async def _stop(self) -> None:
        """Stop in good order: no new work, then the work in flight, then the archive."""
        self._stopping = True
        self._links.begin_closing()
        await self._roles.stop_endless_work()
        await self._periodic_jobs.cancel()
        await self.grpc.set_ready(False)
        await self._finish_work_in_flight()
        try:
            async with asyncio.timeout(self._limits.node.shutdown_seconds):
                await self._roles.archive()
        except (RavennaError, TimeoutError) as error:
            log.warning("the log will be archived later", extra={"cause": str(error)})

    async def _finish_work_in_flight(self) -> None:
        """Leave the cluster, and wait for requests and background tasks. Cancel what takes too long."""
        seconds = self._limits.node.shutdown_seconds
        tasks = self._runtime.tasks
        try:
            async with asyncio.timeout(seconds):
                await asyncio.gather(self._membership.leave(), self._http.close(), self.grpc.stop(seconds))
                await self._roles.close_replica()
                await tasks.wait()
        except TimeoutError:
            log.warning("work in flight did not finish in time, and is abandoned")
            self._http.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await asyncio.gather(self._http.close(), self.grpc.stop(None), tasks.cancel())


def _roles_called_by(roles: tuple[str, ...]) -> set[str]:
    """The roles of the other nodes to which a node with these roles needs links."""
    if FRONTEND in roles:
        return set(ROLES)
    called = set()
    if roles != (REFCAS,):
        called.add(REFCAS)
    if COMPACTOR in roles:  # After `ravenna gc`, it has the replicas tidy their caches.
        called.add(REPLICA)
    return called


def _own_urls(settings: Settings, http_port: int) -> list[str]:
    """List what a clone URL of this node may start with, as far as its settings tell."""
    options = settings.options
    listen = Address(options.listen.host, http_port)
    addresses = [listen.reachable(), listen.reachable(from_afar=True)]
    if options.advertise:
        addresses.append(Address(options.advertise.host, http_port))
    scheme = "https" if settings.tls else "http"
    return [parse_url(f"{scheme}://{address}").text for address in addresses]
