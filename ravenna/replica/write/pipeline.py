"""Run a write through its stages, with the one loop that owns every retry.

The first try of a push takes the repository as this replica last saw it, which saves a version check. That
is safe, since Ref-CAS decides the refs, and fences a write whose name, settings or epoch have moved. But a
refusal is believed only from a state that is newer than the request. So a try on an older state can only
succeed, or lead to another try.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ravenna.access import rights
from ravenna.concurrency.budget import Budget, Reservation
from ravenna.errors import Aborted, InvalidArgument, RavennaError, Unavailable
from ravenna.git.process import Git
from ravenna.limits import KIB
from ravenna.packs.cache import PackCache
from ravenna.packs.compiled import Accept
from ravenna.packs.helper import Helpers
from ravenna.packs.known import KnownObjects
from ravenna.packs.stored import PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.authorize import Updates, authorize, concluded
from ravenna.replica.write.batch import Write, transactions_of
from ravenna.replica.write.check import Checker
from ravenna.replica.write.checked import CheckedPack, no_pack
from ravenna.replica.write.collisions import Comparison
from ravenna.replica.write.commit import CHECK_AGAIN, Committer, NotCommitted
from ravenna.replica.write.connect import Condemned, connect
from ravenna.replica.write.erased_lfs import allows_missing_lfs, refuse_erased_lfs
from ravenna.replica.write.forward import copy_forward
from ravenna.replica.write.request import WriteRequest
from ravenna.replica.write.spool import PackSpool
from ravenna.replica.write.stored_ids import StoredIds
from ravenna.runtime import Runtime

_UNCOUNTED_BYTES = 64 * KIB  # The bound on requests is enough for contents this small.


class WriteResult(Struct, frozen=True):
    """What became of a write. With no error, the updates that are still allowed have been committed."""

    updates: Updates
    outcomes: Sequence[pb.Outcome] = ()  # of each transaction, if Ref-CAS has answered
    error: RavennaError | None = None  # what stopped the updates that were still allowed
    unstored: CheckedPack | None = None  # a landing's objects, which stay in memory until it lands

    @property
    def is_outrun(self) -> bool:
        """Whether it was refused because a ref had moved."""
        return not self.error and self.updates.fault is Aborted

    def raise_refusal(self) -> None:
        """For the API, where any refusal is the call's."""
        if self.error:
            raise self.error
        self.updates.raise_refusal()


class NeedsHelper(Exception):
    """The pack is small, and yet too much work to check in memory. Put it in a file, and run it again."""


class _TryAgain(Struct, frozen=True):
    """A try that wrote nothing, with the work that the next one need not repeat."""

    checked: CheckedPack | None


class Pipeline:
    """Takes the writes of all of a replica's repositories."""

    def __init__(
        self,
        registry: Registry,
        *,
        compiled_checker: Accept | None,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        files: FileReader,
        git: Git,
        helpers: Helpers,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._registry = registry
        self._refcas = refcas
        self._store = store
        self._cache = cache
        self._files = files
        self._git = git
        self._helpers = helpers
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        self._checker = Checker(compiled_checker, helpers, runtime)
        self._spools = Budget(runtime.limits.write.spooled_pushes_max, "large pushes")
        self._committer_of = PerRepository(self._new_committer)

    def new_spool(self) -> PackSpool:
        """A file for a pack that is too large to check in memory. Close it after the write."""
        return PackSpool(self._spools, self._cache, self._runtime)

    async def write(self, request: WriteRequest, repository: Repository) -> WriteResult:
        """For a write that the server has worked out from this repository's state."""
        try:
            return await self.run(request, repository)
        except NeedsHelper:
            assert isinstance(request.pack, bytes)
            spool = self.new_spool()
            try:
                await spool.append([request.pack])
                return await self.run(replace(request, pack=spool.path), repository)
            finally:
                spool.close()

    async def run(self, request: WriteRequest, only: Repository | None = None) -> WriteResult:
        """Write to the repository that has the name, or to a new one; or with `only`, to that or to none.

        A request with no commands brings the objects of a landing. They are checked and connected, and are
        stored, with no ref, only if they are too many to keep in memory. Raises `NeedsHelper`.
        """
        is_current = only is not None
        if only:
            header = only.state.header
            repository = only if header.name == request.name and not header.deleted_ms else None
        else:
            repository = self._registry.last_seen(request.name)
            if repository and not request.caller.opens(repository.state.header):
                repository = None
        updates = None
        checked = None
        try:
            for _ in range(self._limits.refcas.fence_retries_max):
                if not (repository and repository.format is request.format):
                    repository = await self.open(request, only)
                    is_current = True
                updates = authorize(request, repository.state)
                try:
                    result = await self._try(request, updates, repository, is_current, checked)
                except InvalidArgument:
                    if is_current:
                        raise
                else:
                    if isinstance(result, WriteResult):
                        return result
                    checked = result.checked
                repository = None
            raise Unavailable("the repository keeps changing under the push; try again")
        except RavennaError as error:
            believed = updates if updates and is_current else Updates(request.commands, request.atomic)
            return WriteResult(believed, error=error)

    async def open(self, request: WriteRequest, only: Repository | None = None) -> Repository:
        """The repository that has the name now, or else an empty one that the write would create."""
        if only:
            repository = await self._registry.find(request.name)
            if not (repository and repository.id == only.id):
                raise rights.hidden(request.caller, request.name)
        else:
            repository = await self._registry.find_for_push(request.caller, request.name)
        if not repository:
            return self._registry.provisional(request.name, request.format)
        if repository.format is not request.format:
            formats = f"uses {repository.format.name}, and the push {request.format.name}"
            raise InvalidArgument(f"the repository {formats}")
        return repository

    async def _try(
        self,
        request: WriteRequest,
        updates: Updates,
        repository: Repository,
        is_current: bool,
        checked: CheckedPack | None,
    ) -> WriteResult | _TryAgain:
        """Check, connect and commit the updates, which have just been authorized in this state."""
        # These are taken before the first wait: if either moves from here on, the write is fenced.
        known = repository.known
        settings_version = repository.state.header.settings_version
        if ended := _ended_by_refusals(request, updates, is_current, checked):
            return ended

        checks_pointers = bool(repository.state.header.lfs_erased_version) and not allows_missing_lfs(request)
        if checks_pointers and checked and checked.file and checked.lfs_oids is None:
            checked = None  # The repository's first erasure has come since the file was checked.

        if not _needs_objects(request, updates):
            pack = no_pack(request.commands, self._limits.push.ancestry_steps_max)
        elif checked and checked.scope in (None, known.scope):
            pack = checked
        elif isinstance(request.pack, Path):
            # This takes long, and whatever the state refuses afterwards needs no upload.
            checked = await self._checker.check_file(
                request.pack, request.commands, repository, checks_pointers
            )
            return _TryAgain(checked)
        else:
            checker = self._checker
            checked = checker.check_at_once(request, known)
            checked = checked or await checker.check_in_memory(request, repository, known)
            if not checked:
                raise NeedsHelper
            pack = checked

        committer = self._committer_of(repository)
        try:
            connected = await connect(
                updates, pack.findings, repository, known, committer.stored_ids, self._git, self._limits
            )
        except Condemned as condemned:
            await copy_forward(
                repository, condemned.oids, request.mark, committer, self._cache, self._helpers, self._runtime
            )
            return _TryAgain(checked)
        updates = connected.updates
        if ended := _ended_by_refusals(request, updates, is_current, checked):
            return ended
        if checks_pointers:
            await refuse_erased_lfs(pack, repository.id, self._store.blobs, self._runtime)
        if not (request.commands or pack.file):
            return WriteResult(updates, unstored=pack)

        transactions = transactions_of(request, updates.allowed, connected.peeled, connected.fast_forwards)
        write = Write(transactions, pack, known.epoch, settings_version)
        if pack.file:
            compare = self._comparison(pack, repository).compare_file
            answer = await committer.commit_alone(write, compare)
        elif pack.content_bytes <= _UNCOUNTED_BYTES:
            answer = await committer.submit(write)
        else:
            with self._reserve(pack):
                answer = await committer.submit(write)
        if isinstance(answer, NotCommitted):
            if oids := answer.maybe_stored:
                await self._comparison(pack, repository).compare(oids)
                checked = replace(pack, compared=pack.compared | oids, scope=known.scope)
            return _TryAgain(checked)
        if answer[0].refusal in CHECK_AGAIN:
            return _TryAgain(checked)
        if pack.large_blobs:
            self._runtime.tasks.share(self._files.store_checksums(pack.large_blobs, repository))
        return WriteResult(concluded(updates, answer), answer)

    def _new_committer(self, repository: Repository) -> Committer:
        def known() -> KnownObjects:
            return repository.known

        stored_ids = StoredIds(repository, known, self._store, self._cache, self._runtime)
        repository.record_listeners.append(stored_ids.note)
        return Committer(repository, known, stored_ids, self._refcas, self._store, self._cache, self._runtime)

    def _comparison(self, pack: CheckedPack, repository: Repository) -> Comparison:
        stored_ids = self._committer_of(repository).stored_ids
        return Comparison(pack, repository, stored_ids, self._helpers, self._runtime)

    def _reserve(self, pack: CheckedPack) -> Reservation:
        """Count the memory of a pack's contents, which are held until it is committed."""
        return self._buffered_bytes.hold(pack.content_bytes)


def _ended_by_refusals(
    request: WriteRequest, updates: Updates, is_current: bool, checked: CheckedPack | None
) -> WriteResult | _TryAgain | None:
    """None if the try goes on."""
    if not is_current and (updates.refusals or not updates.allowed):
        return _TryAgain(checked)
    if request.commands and not updates.allowed:
        return WriteResult(updates)
    return None


def _needs_objects(request: WriteRequest, updates: Updates) -> bool:
    """The pack of a push whose only updates are deletions is not looked at."""
    if request.pack is None:
        return False
    for command in updates.allowed:
        if command.new:
            return True
    return not request.commands
