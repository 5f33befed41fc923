"""Build a replica: make each of its parts, and give it those that it uses."""

from collections.abc import Callable
from functools import partial

from ravenna.concurrency.budget import Budget
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.git.process import Git
from ravenna.packs.check import compiled
from ravenna.packs.check.bases import BaseCache
from ravenna.packs.check.known import KnownPool
from ravenna.packs.helper import Helpers
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.packs.read.ranges import RangeReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore
from ravenna.refcas.interface import RefCas
from ravenna.replica.api.checks import ChecksService
from ravenna.replica.api.edit.recorded import replay
from ravenna.replica.api.edit.service import ChangesService
from ravenna.replica.api.files.service import FilesService
from ravenna.replica.api.fork import Fork
from ravenna.replica.api.git import GitHandler
from ravenna.replica.api.hooks import HooksService
from ravenna.replica.api.overlaps.service import OverlapsService
from ravenna.replica.api.push import PushHandler
from ravenna.replica.api.queues import QueueService
from ravenna.replica.api.read.service import ContentsService
from ravenna.replica.api.recall.service import RecallResources, RepositoryRecallService
from ravenna.replica.api.repositories import RepositoriesService
from ravenna.replica.api.screening import ScreeningService
from ravenna.replica.fetch.haves import Haves
from ravenna.replica.fetch.prepared import PreparedPacks
from ravenna.replica.fetch.response_cache import ResponseCache
from ravenna.replica.fetch.service import FetchService
from ravenna.replica.graph.attributes import forget_rule_files
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.snapshot import SnapshotLoader
from ravenna.replica.graph.visibility import VisibilityPolicy
from ravenna.replica.hooks.dispatcher import HookDispatcher
from ravenna.replica.hooks.sender import SenderResources
from ravenna.replica.hooks.store import HookStore
from ravenna.replica.land.conflicts.explainer import ConflictExplainer
from ravenna.replica.land.lander import LandingResources
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.scrub import Scrubber
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.pipeline import Pipeline
from ravenna.runtime import Runtime


class Replica:
    """The parts of one replica, from the lowest layer up. Only the node that runs it holds this.

    Requests come in through the attributes whose names end in `_api`.
    """

    def __init__(
        self,
        *,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        git: Git,
        helpers: Helpers,
        runtime: Runtime,
        compiled_checker: compiled.Accept | None = compiled.accept,
        announced_version: Callable[[str], int | None] | None = None,
        is_alone: Callable[[], bool] = lambda: False,
        is_preferred: Callable[[str], bool] = lambda name: True,
        address: str = "local",
        upload_notes: UploadNoteWriter | None = None,
    ) -> None:
        """Make the parts, and start nothing.

        With no `compiled_checker`, every pack is checked in Python. `announced_version` gives a log's
        version with no I/O, where this process alone has the log. `is_alone` says whether the installation
        has no other replica at the moment, and `is_preferred` whether a repository's landings come here.
        `address` names this replica in the leases of webhooks. With no `upload_notes`, none are kept.
        """
        limits = runtime.limits
        blobs = store.blobs

        # Caches and bounds that all repositories share
        self.cache = cache
        self.buffered_bytes = Budget(limits.node.buffered_bytes_max, "requests")
        self.admission = Admission(limits)
        self.responses = ResponseCache(cache, self.admission, runtime)
        self.prepared = PreparedPacks(cache, helpers, runtime)

        # state/
        base_cache = BaseCache(limits.write.base_cache_bytes_max)
        ranges = RangeReader(cache, store, runtime)
        new_repository = partial(
            Repository,
            refcas=refcas,
            blobs=blobs,
            cache=cache,
            ranges=ranges,
            known_pool=KnownPool(limits.write.known_objects_max, base_cache),
            helpers=helpers,
            runtime=runtime,
        )
        self.registry = Registry(
            new_repository,
            derived_caches=[self.responses, self.prepared],
            announced_version=announced_version,
            refcas=refcas,
            cache=cache,
            runtime=runtime,
        )

        # graph/
        self.policy = VisibilityPolicy(refcas, blobs, git, runtime)
        self.files = FileReader(blobs, cache, git, self.buffered_bytes, runtime)
        self.snapshots = SnapshotLoader(self.registry, self.admission, self.policy, refcas, blobs, runtime)

        # write/ and fetch/
        self.pipeline = Pipeline(
            self.registry,
            compiled_checker=compiled_checker,
            ban_check=self.policy.ban_check,
            refcas=refcas,
            store=store,
            cache=cache,
            files=self.files,
            git=git,
            helpers=helpers,
            buffered_bytes=self.buffered_bytes,
            runtime=runtime,
        )
        self.haves = Haves(refcas, runtime, is_alone)
        fetches = FetchService(
            policy=self.policy,
            responses=self.responses,
            prepared=self.prepared,
            refcas=refcas,
            store=store,
            cache=cache,
            git=git,
            buffered_bytes=self.buffered_bytes,
            runtime=runtime,
        )

        # land/
        resources = LandingResources(self.pipeline, blobs, cache, git, runtime, replay, upload_notes)
        self.merge_queues = MergeQueues(self.registry, refcas, resources, is_preferred)
        explainer = ConflictExplainer(self.snapshots.log_history, resources)
        self.queues = LandingQueues(self.registry, self.merge_queues, explainer, resources)

        # hooks/
        hook_store = HookStore(refcas, runtime)
        describing = FairSemaphore(
            limits.hooks.moves_described_max, limits.node.slot_wait_seconds, "deliveries"
        )
        sending = SenderResources(self.registry, refcas, git, describing, runtime)
        self.hooks = HookDispatcher(hook_store, sending, is_preferred, address)

        # api/
        pushes = PushHandler(
            self.registry,
            self.pipeline,
            self.queues,
            self.merge_queues,
            explainer,
            self.buffered_bytes,
            runtime,
        )
        new_fork = partial(
            Fork,
            refcas=refcas,
            store=store,
            cache=cache,
            git=git,
            helpers=helpers,
            upload_notes=upload_notes,
            runtime=runtime,
        )
        self.git_api = GitHandler(self.registry, self.admission, self.haves, pushes, fetches)
        self.repositories_api = RepositoriesService(self.registry, new_fork, refcas, runtime)
        self.contents_api = ContentsService(self.snapshots, self.files, cache, git, runtime)
        self.changes_api = ChangesService(
            self.snapshots, self.queues, self.merge_queues, explainer, self.buffered_bytes, resources
        )
        self.checks_api = ChecksService(self.snapshots, self.merge_queues, refcas, runtime)
        self.queue_api = QueueService(self.snapshots, self.merge_queues, explainer, self.pipeline, runtime)
        self.overlaps_api = OverlapsService(self.snapshots, resources)
        self.hooks_api = HooksService(self.registry, hook_store, self.hooks, runtime)
        self.files_api = FilesService(self.snapshots, self.files, self.responses, blobs, git, runtime)
        self.recall_api = RepositoryRecallService(
            RecallResources(self.registry, self.snapshots, self.queues, self.merge_queues, refcas, resources)
        )
        self.screening_api = ScreeningService(self.registry, self.policy, self.admission)

        memory_clearers = [
            base_cache.clear,
            cache.forget_recent,
            ranges.clear_memory,
            self.responses.quick_packs.clear,
            self.contents_api.clear_memory,
            self.files_api.clear_memory,
            self.overlaps_api.clear_memory,
            forget_rule_files,
        ]
        self.scrubber = Scrubber(self.registry, cache, self.responses, memory_clearers, runtime)

    def close(self) -> None:
        """Close every repository, and remove the scratch files that were kept for them."""
        self.registry.close()
        self.prepared.drop_all()
