"""Run a write through its stages, with the one loop that owns every retry.

Design note

A write is checked against one state of the repository, and is committed some awaits later. Nothing is
locked in between. Instead the write carries what its checks relied on: the old oid of each ref, the version
of the settings, and the epoch, which a garbage collection raises when it condemns packs to be deleted.
Ref-CAS refuses an update whose ref has moved, and *fences* (refuses whole) a write whose settings or epoch
have. A fenced write is tried again here, and its client notices nothing.

That makes it safe for a push's first try to use the repository as this replica last saw it, which saves
asking the log for its version. A refusal has no such safety net, so it is reported only from a state that
is *current*, which means read after the request arrived. A try on an older state can only succeed, or lead
to another try.

A try also ends early, having moved no ref, after each kind of slow work: checking a pack in a file,
copying condemned objects forward, or comparing pushed objects with stored ones. The next try starts from a
current state, and keeps the checked pack for as long as what its check relied on still holds.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ravenna.access import rights
from ravenna.concurrency.budget import Budget
from ravenna.errors import Aborted, InvalidArgument, RavennaError, Unavailable
from ravenna.git.process import Git
from ravenna.packs.check.compiled import Accept
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.helper import Helpers
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.bans import BanCheck
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.authorize import Updates, apply_outcomes, authorize
from ravenna.replica.write.banned import refuse_banned
from ravenna.replica.write.base_finder import BaseFinder
from ravenna.replica.write.batch import Write, transactions_of
from ravenna.replica.write.check import Checker
from ravenna.replica.write.checked import CheckedPack, no_pack
from ravenna.replica.write.collisions import CollisionCheck
from ravenna.replica.write.commit import CHECK_AGAIN, Committer, NotCommitted
from ravenna.replica.write.connect import Condemned, connect
from ravenna.replica.write.erased_lfs import allows_missing_lfs, refuse_erased_lfs
from ravenna.replica.write.first_format import choose_format
from ravenna.replica.write.forward import copy_forward
from ravenna.replica.write.many_refs import INLINE_REFS_MAX, authorize_in_thread
from ravenna.replica.write.path_rules.stage import check_updates
from ravenna.replica.write.request import WriteRequest
from ravenna.replica.write.spool import PackSpool
from ravenna.replica.write.stored_ids import StoredIds
from ravenna.runtime import Runtime
from ravenna.units import KIB

# Contents this small are not counted against the memory budget. The bound on requests is enough for them.
_UNCOUNTED_BYTES = 64 * KIB


class WriteResult(Struct, frozen=True):
    """What became of a write. With no error, the updates that are still allowed have been committed."""

    updates: Updates
    outcomes: Sequence[pb.Outcome] = ()  # of each transaction, if Ref-CAS has decided them
    error: RavennaError | None = None  # what stopped the updates that were still allowed
    unstored: CheckedPack | None = None  # a landing's objects, which stay in memory until it lands

    @property
    def lost_race(self) -> bool:
        """Whether the write lost a race: it was refused because another write had moved one of its refs."""
        return not self.error and self.updates.error_type is Aborted

    def raise_refusal(self) -> None:
        """Raise the error or the first refusal, if there is one. An API call fails if any ref is refused."""
        if self.error:
            raise self.error
        self.updates.raise_refusal()


class NeedsSpool(Exception):
    """The pack is small, and yet too much work to check in memory. Put it in a file, and run it again.

    A pack in a file is checked by a helper process. Nothing has been written when this is raised.
    """


class _TryAgain(Struct, frozen=True):
    """A try that moved no ref, with the work that the next one need not repeat."""

    checked: CheckedPack | None


class Pipeline:
    """Authorizes, checks, connects and commits the writes to all of a replica's repositories."""

    def __init__(
        self,
        registry: Registry,
        *,
        compiled_checker: Accept | None,
        ban_check: Callable[[Repository], BanCheck],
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
        self._ban_check = ban_check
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
        """Make a file for a pack that is too large to check in memory. Close it after the write."""
        return PackSpool(self._spools, self._cache, self._runtime)

    async def write(self, request: WriteRequest, repository: Repository) -> WriteResult:
        """Run a write that the server has worked out from this repository's current state.

        Unlike `run`, this never raises `NeedsSpool`: it puts such a pack in a file itself.
        """
        try:
            return await self.run(request, repository)
        except NeedsSpool:
            assert isinstance(request.pack, bytes)
            spool = self.new_spool()
            try:
                await spool.append([request.pack])
                return await self.run(replace(request, pack=spool.path), repository)
            finally:
                spool.close()

    async def run(self, request: WriteRequest, only: Repository | None = None) -> WriteResult:
        """Try a write until it is committed or refused. Errors are in the result, but for `NeedsSpool`.

        It goes to the repository that has the request's name, or creates one. With `only`, whose state
        must be current, it goes to that repository or fails.

        A request with no commands brings the objects of a landing. They are checked and connected, and are
        stored, with no ref, only if they are too many to keep in memory.
        """
        is_current = only is not None
        if only:
            header = only.state.header
            still_has_name = header.name == request.name and not header.deleted_ms
            repository = only if still_has_name else None
        else:
            repository = self._registry.last_seen(request.name)
            if repository and not request.caller.covers_repository(repository.state.header):
                repository = None  # That would be a refusal, which needs a current state.

        updates = None
        checked = None
        try:
            for _ in range(self._limits.refcas.fence_retries_max):
                if not (repository and repository.format is request.format):
                    repository = await self.open_repository(request, only)
                    is_current = True
                if len(request.commands) > INLINE_REFS_MAX:
                    updates = await authorize_in_thread(request, repository, self._runtime)
                    if updates is None:
                        repository = None
                        continue
                else:
                    updates = authorize(request, repository.state)
                try:
                    result = await self._try(request, updates, repository, is_current, checked)
                except InvalidArgument:
                    # On an older state, a link or a base may only seem to be missing.
                    if is_current:
                        raise
                else:
                    if isinstance(result, WriteResult):
                        return result
                    checked = result.checked
                repository = None  # The next try looks the name up again.
            raise Unavailable("the repository keeps changing under the push; try again")
        except RavennaError as error:
            if not (updates and is_current):
                # No refusal can be vouched for, so the error is the reason for every ref.
                updates = Updates(request.commands, request.atomic)
            return WriteResult(updates, error=error)

    async def rehearse(self, request: WriteRequest, repository: Repository) -> Updates:
        """Take a write with no pack through the stages before its commit, and return what they allow."""
        updates = authorize(request, repository.state)
        if not updates.allowed:
            return updates
        pack = no_pack(request.commands, self._limits.push.ancestry_steps_max)
        if repository.state.header.bans:
            ban_check = self._ban_check(repository)
            await refuse_banned(pack, updates.allowed, repository, ban_check, self._runtime.threads)
        known = repository.known_objects
        stored_ids = self._committer_of(repository).stored_ids
        try:
            connected = await connect(
                updates, pack.summary, repository, known, stored_ids, self._git, self._limits
            )
        except Condemned:  # The write itself would first copy objects forward, which a rehearsal may not.
            return updates
        if not (request.has_path_rules and connected.updates.allowed):
            return connected.updates
        return await check_updates(
            request.caller, connected.updates, connected.peeled, pack, repository, self._runtime
        )

    async def open_repository(self, request: WriteRequest, only: Repository | None = None) -> Repository:
        """Find the repository that has the name now, or else make an empty one for the write to create.

        Raises if the caller may not write to it, if it uses the other hash, or if it is not `only`.
        """
        if only:
            repository = await self._registry.find(request.name)
            if not (repository and repository.id == only.id):
                raise rights.hidden_repository_error(request.caller, request.name)
        else:
            repository = await self._registry.find_for_push(request.caller, request.name)
        if not repository:
            return self._registry.empty_repository(request.name, request.format)
        if repository.format is not request.format and repository.state.may_choose_format and not only:
            await choose_format(request, repository, self._refcas, self._runtime)
            # The name may have passed to another repository meanwhile.
            repository = await self._registry.get(request.caller, request.name, rights.Permission.WRITE)
        if repository.format is not request.format:
            raise InvalidArgument(
                f"the repository uses {repository.format.name}, and the push {request.format.name}"
            )
        return repository

    async def _try(
        self,
        request: WriteRequest,
        updates: Updates,
        repository: Repository,
        is_current: bool,
        checked: CheckedPack | None,
    ) -> WriteResult | _TryAgain:
        """Check, connect and commit the updates, which have just been authorized in this state.

        `checked` is the request's pack, if an earlier try has checked it. The three stages stay in one
        function since every push runs it, and any of them may end the try.
        """
        # These are taken before the first await: if either moves from here on, the write is fenced.
        known = repository.known_objects  # this epoch's cache of stored oids and of delta bases
        settings_version = repository.state.header.settings_version

        early_end = _ended_by_refusals(request, updates, is_current, checked)
        if early_end:
            return early_end

        has_erased_lfs = bool(repository.state.header.lfs_erased_version)
        checks_lfs_pointers = has_erased_lfs and not allows_missing_lfs(request)
        has_bans = bool(repository.state.header.bans)
        finds_lfs_pointers = checks_lfs_pointers or has_bans
        if finds_lfs_pointers and checked and checked.file and checked.lfs_oids is None:
            checked = None  # The repository's first erasure or ban has come since the file was checked.

        # The check stage
        if not _needs_objects(request, updates):
            pack = no_pack(request.commands, self._limits.push.ancestry_steps_max)
        elif checked and checked.scope in (None, known.scope):
            # The earlier check relied on nothing stored, or on this very repository and epoch.
            pack = checked
        elif isinstance(request.pack, Path):
            checked = await self._checker.check_file(
                request.pack, request.commands, repository, finds_lfs_pointers=finds_lfs_pointers
            )
            # That took long. Authorize again, since whatever the state now refuses needs no upload.
            return _TryAgain(checked)
        else:
            finder = BaseFinder(known.bases, repository.locator, self._limits)
            checked = self._checker.check_without_waiting(request, known, finder)
            if not checked:
                checked = await self._checker.check_in_memory(request, known, finder)
            if not checked:
                raise NeedsSpool
            pack = checked

        # The connect stage
        if has_bans:
            ban_check = self._ban_check(repository)
            await refuse_banned(pack, updates.allowed, repository, ban_check, self._runtime.threads)
        committer = self._committer_of(repository)
        try:
            connected = await connect(
                updates, pack.summary, repository, known, committer.stored_ids, self._git, self._limits
            )
        except Condemned as condemned:
            await copy_forward(
                repository,
                condemned.oids,
                request.provenance,
                settings_version=settings_version,
                committer=committer,
                cache=self._cache,
                helpers=self._helpers,
                runtime=self._runtime,
            )
            return _TryAgain(checked)
        updates = connected.updates
        if request.has_path_rules and updates.allowed:
            updates = await check_updates(
                request.caller, updates, connected.peeled, pack, repository, self._runtime
            )
        early_end = _ended_by_refusals(request, updates, is_current, checked)
        if early_end:
            return early_end
        if checks_lfs_pointers:
            await refuse_erased_lfs(pack, repository.id, self._store.blobs, self._runtime)
        if not request.commands and not pack.file and not request.queue_writes:
            return WriteResult(updates, unstored=pack)  # The landing queue commits what it needs of these.

        # The commit stage
        has_many_refs = len(updates.allowed) > INLINE_REFS_MAX
        grouping = (request, updates.allowed, connected.peeled, connected.fast_forwards)
        if has_many_refs:
            transactions = await self._runtime.threads.run(transactions_of, *grouping)
        else:
            transactions = transactions_of(*grouping)
        write = Write(transactions, pack, known.epoch, settings_version)
        if pack.file:
            compare = self._collision_check(pack, repository).compare_file
            result = await committer.commit_alone(write, compare)
        elif pack.content_bytes <= _UNCOUNTED_BYTES:
            result = await committer.submit(write)
        else:
            # The contents stay in memory until the write is committed.
            with self._buffered_bytes.reserve(pack.content_bytes):
                result = await committer.submit(write)

        if isinstance(result, NotCommitted):
            oids = result.maybe_stored
            if oids:
                await self._collision_check(pack, repository).compare(oids)
                checked = replace(pack, compared=pack.compared | oids, scope=known.scope)
            return _TryAgain(checked)
        outcomes = result
        if outcomes[0].refusal in CHECK_AGAIN:  # Such a refusal is of all the transactions alike.
            return _TryAgain(checked)
        if pack.large_blobs:
            self._runtime.tasks.spawn_shared(self._files.store_checksums(pack.large_blobs, repository))
        if request.queue_writes:  # Each has an outcome of its own, which its sender reads.
            return WriteResult(updates, outcomes)
        if has_many_refs:
            return WriteResult(await self._runtime.threads.run(apply_outcomes, updates, outcomes), outcomes)
        return WriteResult(apply_outcomes(updates, outcomes), outcomes)

    def _new_committer(self, repository: Repository) -> Committer:
        # A function, since the repository replaces its `KnownObjects` at each new epoch.
        def current_known() -> KnownObjects:
            return repository.known_objects

        stored_ids = StoredIds(repository, current_known, self._store, self._cache, self._runtime)
        repository.record_listeners.append(stored_ids.on_record)
        return Committer(
            repository,
            current_known=current_known,
            stored_ids=stored_ids,
            refcas=self._refcas,
            store=self._store,
            cache=self._cache,
            runtime=self._runtime,
        )

    def _collision_check(self, pack: CheckedPack, repository: Repository) -> CollisionCheck:
        stored_ids = self._committer_of(repository).stored_ids
        return CollisionCheck(pack, repository, stored_ids, self._helpers, self._runtime)


def _ended_by_refusals(
    request: WriteRequest, updates: Updates, is_current: bool, checked: CheckedPack | None
) -> WriteResult | _TryAgain | None:
    """How the refusals so far end this try, or None if it goes on."""
    if not is_current and (updates.refusals or not updates.allowed):
        return _TryAgain(checked)  # A current state may not refuse them.
    if request.commands and not updates.allowed:
        return WriteResult(updates)
    return None


def _needs_objects(request: WriteRequest, updates: Updates) -> bool:
    """Whether the pack must be checked. It is not looked at if the only allowed updates are deletions."""
    if request.pack is None:
        return False
    for command in updates.allowed:
        if command.new:
            return True
    return not request.commands  # A landing's objects come with no command.
