"""Build the roles of a node over the stores that it is given, and wire them together.

Each role that the node has adds its methods to the link server, where other nodes call them, and schedules
its periodic jobs. A frontend must also route to the roles that its own node lacks. So a table of methods is
made for those too, with None as the implementation: it has each method's path and types, and nothing to call.
"""

import asyncio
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
from ravenna.blob import BlobStore, folder_of
from ravenna.errors import RavennaError
from ravenna.git.process import Git
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs.note_sweep import sweep_notes
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore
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
from ravenna.replica.api.recall import service as recall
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
from ravenna.services.frontend.console.receipts import Receipts
from ravenna.services.frontend.events.service import EventsService
from ravenna.services.frontend.gate import Gate
from ravenna.services.frontend.lfs import LfsHandler
from ravenna.services.frontend.raw_files import RawFiles
from ravenna.services.frontend.recall import RecallService
from ravenna.services.frontend.remote_archive import RemoteArchives
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.compactors import CompactorPool
from ravenna.services.node.disk_space import DiskWatch
from ravenna.services.node.prefork import PreforkMetrics
from ravenna.services.node.settings import Settings

_COMPACTOR_SCRATCH = "workers"  # a directory in the cache


@dataclass(frozen=True)
class Environment:
    """All that a node uses of the outside world, so that a test can replace any of it."""

    runtime: Runtime
    log_store: LogStore | None  # None if it joins the process that has it
    blobs: BlobStore
    git: Git
    helpers: Helpers


class Scheduler(Protocol):
    """The node's scheduler of periodic jobs."""

    def __call__(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], at_once: bool = True
    ) -> None:
        """Repeat a job until the node stops. Without `at_once`, it first waits for one interval."""


def _methods(**implementations: object) -> dict[str, Method]:
    """Make the table of methods, by path, for the services of the public API that the keywords name."""
    table: dict[str, Method] = {}
    for service, implementation in implementations.items():
        table |= methods_of(SERVICES[service], implementation)
    return table


class Roles:
    """The Ref-CAS, replica, compactor and frontend of one node, or those of them that it is set to have."""

    def __init__(
        self,
        environment: Environment,
        settings: Settings,
        identity: Identity,
        membership: Membership,
        links: LinkServer,
        every: Scheduler,
        address: str,
        disk: DiskWatch,
    ) -> None:
        self._disk = disk
        self._environment = environment
        self._runtime = environment.runtime
        self._limits = environment.runtime.limits
        self._settings = settings
        self._identity = identity
        self._membership = membership
        self._links = links
        self._every = every
        self._address = address
        self._compactors = Tasks()
        self._local_refcas: RefCasService | None = None
        self._replica: Replica | None = None
        self._events: EventsService | None = None
        self._file_methods = methods_of(files.SERVICE, None)
        self._screening_methods = methods_of(screening.SERVICE, None)
        self._recall_methods = methods_of(recall.SERVICE, None)

    async def start(
        self, admin_token: str, compactor_config: CompactorConfig, metrics: PreforkMetrics
    ) -> tuple[Backends | None, dict[str, Method]]:
        """Build the roles, each after those that it calls.

        Returns what the frontend serves: its back ends for Git, LFS and files, and the methods of the public
        API. A node with no frontend has neither.
        """
        if REFCAS in self._settings.roles:
            assert self._environment.log_store
            await record_former_names(self._environment.log_store, self._environment.blobs, self._runtime)
            self._add_refcas()
        self._refcas = RoutedRefCas(self._membership, self._local_refcas, self._runtime)
        self._add_gate(admin_token)
        self._add_upload_notes()
        cache_directory = await self._prepare_cache_directory()
        replica_methods = await self._add_replica(cache_directory)
        compactor_methods = self._add_compactor(cache_directory, compactor_config)
        if FRONTEND not in self._settings.roles:
            return None, {}
        return self._add_frontend(replica_methods, compactor_methods, metrics)

    async def stop_endless_work(self) -> None:
        """End what would never end by itself: streams of events, merge queues, hooks and compactors."""
        if self._events:
            self._events.stop()
        if self._replica:
            await self._replica.merge_queues.stop()
            await self._replica.hooks.stop()
        await self._compactors.cancel()  # Any compactor can resume from any step.

    async def close_replica(self) -> None:
        """Save the tips that tokens have fetched, if that can be done, and close the replica."""
        if self._replica:
            with suppress(RavennaError):
                await self._replica.haves.save()
            self._replica.close()

    async def archive(self) -> None:
        """Copy the logs' newest records to the blob store, if this node has the refcas role."""
        if self._local_refcas:
            await self._local_refcas.archive()

    async def _prepare_cache_directory(self) -> Path:
        """Return this installation's cache directory, after deleting what earlier runs left behind."""
        threads = self._runtime.threads
        own = self._settings.options.data / "cache" / self._identity.installation_id
        # Whatever has a name as long as an installation's id is the cache of one.
        pattern = "?" * len(own.name)
        remove = partial(shutil.rmtree, ignore_errors=True)
        for cache in await threads.run(lambda: list(own.parent.glob(pattern))):
            if cache != own:
                await threads.run(remove, cache)
        await threads.run(remove, own / _COMPACTOR_SCRATCH)
        return own

    def _is_leader(self) -> bool:
        """Whether this is the Ref-CAS node that does the periodic jobs of all. Two would only waste work."""
        if REFCAS not in self._settings.roles:
            return False
        candidates = [
            peer
            for peer in self._membership.peers.values()
            if REFCAS in peer.member.roles and not peer.problem
        ]
        return not candidates or ranked(candidates, "archive")[0].is_local

    def _takes_landings_of(self, name: str) -> bool:
        """Whether this is the replica to which frontends send a repository's landings."""
        peers = self._membership.usable(REPLICA, writes=True)
        return bool(peers) and ranked(peers, name)[0].is_local

    def _add_gate(self, admin_token: str) -> None:
        """Build the gate, which checks tokens and rights. Every node has one, since every node has ports."""
        limits = self._limits
        authenticator = Authenticator(admin_token, self._refcas, self._runtime)
        self.gate = Gate(authenticator, self._runtime)
        self._tokens = TokenService(self._refcas, self._runtime, authenticator.forget)
        self._receipts = Receipts(self._refcas, self._runtime)

        async def sweep() -> None:
            if self._is_leader():
                await self._tokens.sweep()
                await self._receipts.sweep()
                await authenticator.sign_outs.sweep()

        self._every(limits.access.token_poll_seconds, "tokens", self.gate.end_revoked_requests)
        self._every(limits.access.token_sweep_seconds, "sweep_tokens", sweep, at_once=False)
        self._every(limits.node.repository_idle_seconds, "drop_idle", self.gate.drop_idle)
        self._every(limits.fairness.usage_seconds, "usage", self.gate.usage.start_window)

    def _add_upload_notes(self) -> None:
        """Build the writer of the notes of LFS uploads, if the log and the blobs are both files."""
        can_be_copied = not self._settings.etcd and folder_of(self._settings.blob_url)
        self._upload_notes = UploadNoteWriter(self._refcas, self._runtime) if can_be_copied else None

        async def sweep() -> None:  # on any stores, since a move takes the notes along
            if self._is_leader():
                await sweep_notes(self._refcas, self._environment.blobs, self._runtime)

        self._every(self._limits.lfs.lfs_note_sweep_seconds, "sweep_upload_notes", sweep, at_once=False)

    def _add_refcas(self) -> None:
        limits = self._limits
        log_store = self._environment.log_store
        assert log_store
        refcas = RefCasService(log_store, self._environment.blobs, self._runtime)
        self._local_refcas = refcas
        self._links.methods |= methods_of(rpc.SERVICE, rpc.RefCasMethods(refcas, self._runtime))

        async def archive() -> None:
            if self._is_leader():
                await refcas.archive()

        async def compact_etcd() -> None:
            if self._is_leader() and isinstance(log_store, EtcdLog):
                await log_store.compact_history()

        async def advance_census() -> None:
            if self._is_leader():
                await census.advance(log_store, self._runtime)

        self._every(limits.refcas.archive_interval_seconds, "archive", archive)
        self._every(limits.refcas.archive_interval_seconds, "compact_etcd", compact_etcd)
        self._every(limits.refcas.archive_interval_seconds, "census", advance_census, at_once=False)
        self._every(limits.node.repository_idle_seconds, "drop_idle", refcas.drop_idle)
        if isinstance(log_store, SqliteLog):
            self._every(limits.refcas.empty_wal_seconds, "empty_wal", log_store.empty_wal, at_once=False)

    async def _add_replica(self, cache_directory: Path) -> dict[str, Method]:
        """Build the replica, if this node has one. Returns the methods of the API that replicas serve."""
        if REPLICA not in self._settings.roles:
            return _methods(
                Repositories=None,
                Contents=None,
                Changes=None,
                Checks=None,
                Queue=None,
                Overlaps=None,
                Hooks=None,
            )
        environment = self._environment
        store = PackStore(environment.blobs, environment.runtime)
        cache = PackCache(cache_directory, store, environment.runtime)
        await cache.open()
        log_store = environment.log_store
        replica = Replica(
            refcas=self._refcas,
            store=store,
            cache=cache,
            git=environment.git,
            helpers=environment.helpers,
            runtime=environment.runtime,
            # Only one process can write a SQLite log, so that one knows each version with no I/O.
            announced_version=log_store.announced_version if isinstance(log_store, SqliteLog) else None,
            is_alone=lambda: len(self._membership.peers) == 1,
            is_preferred=self._takes_landings_of,
            address=self._address,
            upload_notes=self._upload_notes,
        )
        self._replica = replica
        await replica.responses.open()
        self._disk.shrink_cache = replica.registry.shrink_cache
        self._schedule_replica_jobs(replica)

        api = _methods(
            Repositories=replica.repositories_api,
            Contents=replica.contents_api,
            Changes=replica.changes_api,
            Checks=replica.checks_api,
            Queue=replica.queue_api,
            Overlaps=replica.overlaps_api,
            Hooks=replica.hooks_api,
        )
        self._file_methods = methods_of(files.SERVICE, replica.files_api)
        self._screening_methods = methods_of(screening.SERVICE, replica.screening_api)
        cache_methods = caches.CacheMethods(replica.registry.tidy_cache, replica.scrubber.scrub)
        self._links.methods |= methods_of(caches.SERVICE, cache_methods)
        self._recall_methods = methods_of(recall.SERVICE, replica.recall_api)
        self._links.methods |= self._recall_methods
        self._links.methods |= methods_of(git_rpc.SERVICE, git_rpc.GitMethods(replica.git_api, self._runtime))
        self._links.methods |= self._screening_methods | self._file_methods | api
        return api

    def _schedule_replica_jobs(self, replica: Replica) -> None:
        limits = self._limits
        registry = replica.registry

        follow_seconds = limits.node.follow_seconds
        if limits.node.staleness_seconds_max:
            # Often enough that a read which may be stale seldom has to wait for the log.
            follow_seconds = min(follow_seconds, limits.node.staleness_seconds_max / 3)

        async def tidy_whole_cache() -> None:
            # Soon after a start too, for what was erased while this node was down.
            await asyncio.sleep(limits.cluster.start_wait_seconds)
            await registry.tidy_whole_cache()

        self._every(limits.node.repository_idle_seconds, "drop_idle", registry.drop_idle)
        self._every(limits.node.repository_idle_seconds, "drop_idle", replica.haves.drop_idle)
        self._every(limits.access.token_poll_seconds, "fetched_tips", replica.haves.save)
        self._every(follow_seconds, "follow", registry.refresh_all)
        self._every(limits.objects.cache_trust_seconds, "distrust", registry.distrust_cache)
        self._every(limits.objects.cache_trust_seconds, "tidy", tidy_whole_cache)
        self._every(limits.node.repository_idle_seconds, "drop_idle", replica.queues.drop_idle)
        self._every(limits.queue.queue_search_seconds, "merge_queues", replica.merge_queues.resume_orphans)
        self._every(limits.hooks.hook_poll_seconds, "hooks", replica.hooks.poll)

    def _add_compactor(self, cache_directory: Path, config: CompactorConfig) -> dict[str, Method]:
        """Start the compactors, if this node has any. Returns the methods of the API that they serve."""
        if COMPACTOR not in self._settings.roles:
            return _methods(Maintenance=None)
        tidy_own_cache = self._replica.registry.tidy_cache if self._replica else None
        pool = CompactorPool(
            config=config,
            scratch=cache_directory / _COMPACTOR_SCRATCH,
            refcas=self._refcas,
            tidy_caches=partial(caches.tidy_all, self._membership, tidy_own_cache, self._limits),
            make_room=self._disk.make_room,
            runtime=self._runtime,
        )
        for _ in range(self._settings.options.compactors):
            self._compactors.spawn(pool.keep_one_running())
        api = _methods(Maintenance=pool)
        self._links.methods |= api
        return api

    def _add_frontend(
        self,
        replica_methods: dict[str, Method],
        compactor_methods: dict[str, Method],
        metrics: PreforkMetrics,
    ) -> tuple[Backends, dict[str, Method]]:
        """Build the frontend's back ends and its API. It routes the given methods, and serves the rest."""
        router = Router(self._membership, self._replica.git_api if self._replica else None, self._limits)
        self._every(self._limits.cluster.heartbeat_seconds, "groups", router.groups.refresh)
        status = ClusterService(
            self._identity.installation_id, self._membership, router.groups, self._refcas, self.gate.usage
        )
        routed = router.forwarding(replica_methods, REPLICA) | router.forwarding(compactor_methods, COMPACTOR)

        # A frontend holds no repository, so its own services ask a replica, in the caller's name.
        async def get_repository(caller: Caller, name: str) -> api_pb2.Repository:
            method = routed["/ravenna.v1.Repositories/GetRepository"]
            found: api_pb2.Repository = await method.call(caller, api_pb2.GetRepositoryRequest(name=name))
            return found

        async def create_repository(caller: Caller, name: str) -> api_pb2.Repository:
            method = routed["/ravenna.v1.Repositories/CreateRepository"]
            request = api_pb2.CreateRepositoryRequest(
                name=name, only_if_never_used=True, format_provisional=True
            )
            created: api_pb2.Repository = await method.call(caller, request)
            return created

        [screening_method] = router.forwarding(self._screening_methods, REPLICA).values()
        find_hidden = screening_method.call
        lfs = LfsHandler(
            get_repository,
            create_repository,
            find_hidden,
            self._refcas,
            self._environment.blobs,
            self._runtime,
            self._upload_notes,
        )
        file_methods = router.forwarding(self._file_methods, REPLICA)
        backends = Backends(
            router, lfs, RawFiles(file_methods, lfs), RemoteArchives(file_methods), self._receipts
        )
        self.gate.get_repository = get_repository
        self._events = EventsService(
            get_repository, find_hidden, self._refcas, self._environment.blobs, self._runtime
        )

        [recall_method] = router.forwarding(self._recall_methods, REPLICA).values()
        recalls = RecallService(self._tokens, recall_method.call, self._refcas, self._runtime)

        # Other frontends call these, to add this one's figures to theirs.
        own_figures = SimpleNamespace(
            get_own_usage=self.gate.usage.get_own_usage, get_own_metrics=metrics.get_own_metrics
        )
        self._links.methods |= methods_of(FRONTEND_SERVICE, own_figures)
        return backends, routed | _methods(
            Cluster=status, Tokens=self._tokens, Events=self._events, Recall=recalls
        )
