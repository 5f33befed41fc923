"""Wire the roles of a node together over the stores that it is given, and run them."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ravenna.access import Authenticator
from ravenna.blob import BlobStore
from ravenna.errors import RavennaError
from ravenna.git.process import Git
from ravenna.packs.cache import PackCache
from ravenna.packs.helper import Helpers
from ravenna.packs.stored import PackStore
from ravenna.proto import api_pb2
from ravenna.refcas import installation, rpc
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.service import RefCasService
from ravenna.replica.parts import Parts
from ravenna.replica.repositories import Repositories
from ravenna.replica.service import Replica
from ravenna.runtime import Runtime, Tasks
from ravenna.services import grpc_server
from ravenna.services.address import Address
from ravenna.services.frontend import Frontend
from ravenna.services.http_server import HttpServer
from ravenna.services.methods import methods_of
from ravenna.services.orders import Orders
from ravenna.services.workers import Workers

log = logging.getLogger(__name__)

_CANCEL_SECONDS = 5


@dataclass(frozen=True)
class World:
    """All that a node has of the outside."""

    runtime: Runtime
    log_store: LogStore
    blobs: BlobStore
    git: Git
    helpers: Helpers
    cache_folder: Path
    blob_folder: Path  # where workers find `blobs`
    compactors: int


class Node(NamedTuple):
    installation_id: str
    grpc_address: Address
    refcas: RefCasService
    replica: Replica


@asynccontextmanager
async def running(
    world: World, admin_token: str, listener: socket.socket, grpc_address: Address
) -> AsyncIterator[Node]:
    """Serve until the block ends; then finish the work in flight, and archive the log."""
    runtime, limits = world.runtime, world.runtime.limits
    installation_id = await installation.pair(world.log_store, world.blobs, runtime)
    refcas = RefCasService(world.log_store, world.blobs, runtime)
    store = PackStore(world.blobs, runtime)
    cache = PackCache(world.cache_folder / installation_id, store, runtime)
    await cache.open()
    replica = Replica(Parts(runtime, refcas, store, cache, world.git, world.helpers))

    authenticator = Authenticator(admin_token)
    services = api_pb2.DESCRIPTOR.services_by_name
    methods = methods_of(services["Repositories"], Repositories(replica.registry, replica.parts))
    workers = Workers(replica.registry, replica.parts)
    methods |= methods_of(services["Maintenance"], workers)
    internal = methods_of(rpc.SERVICE, rpc.RefCasMethods(refcas, installation_id, runtime))
    grpc, grpc_address = await grpc_server.start(grpc_address, authenticator, methods | internal, limits)
    workers.orders = Orders(
        str(grpc_address.reachable()), admin_token, installation_id, str(world.blob_folder), limits
    )
    frontend = Frontend(authenticator, replica, methods, runtime)
    http = HttpServer(frontend, listener, limits)

    chores = Tasks()
    chores.spawn(runtime.every(limits.archive_interval_seconds, "archive", refcas.archive))
    chores.spawn(runtime.every(limits.repository_idle_seconds, "drop_idle", refcas.drop_idle))
    chores.spawn(runtime.every(limits.repository_idle_seconds, "drop_idle", replica.registry.drop_idle))
    chores.spawn(runtime.every(limits.follow_seconds, "follow", replica.registry.follow))
    chores.spawn(runtime.every(limits.cache_trust_seconds, "distrust", replica.registry.distrust_cache))
    chores.spawn(runtime.every(limits.cache_trust_seconds, "tidy", replica.registry.tidy_whole_cache, False))
    compactors = Tasks()
    for _ in range(world.compactors):
        compactors.spawn(workers.keep_one_running())
    try:
        yield Node(installation_id, grpc_address, refcas, replica)
    finally:
        frontend.ready = False
        await compactors.cancel()  # Any worker can resume from any step.
        try:
            async with asyncio.timeout(limits.shutdown_seconds):
                await asyncio.gather(http.close(), grpc.stop(limits.shutdown_seconds))
                await frontend.finish()
                replica.registry.close()
                await runtime.tasks.wait()
        except TimeoutError:
            log.warning("work in flight did not finish in time, and is abandoned")
            frontend.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await asyncio.gather(frontend.finish(), grpc.stop(None), runtime.tasks.cancel())
        await chores.cancel()
        try:
            async with asyncio.timeout(limits.shutdown_seconds):
                await refcas.archive()
        except (RavennaError, TimeoutError) as error:
            log.warning("the log will be archived at the next start", extra={"cause": str(error)})
