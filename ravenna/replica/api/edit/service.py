"""The Changes service of the public API: commit, land, update refs and undo, all with no clone.

Each call works out its ref updates from a snapshot, and hands them to the write pipeline, as a push does. A
landing goes there by way of its branch's queue.

Ref-CAS applies an update only if the ref is still where the snapshot had it. If it has moved, a commit or a
ref update is worked out again from a newer snapshot. So the caller sees a conflict only where it has said
what it expects.

A request may carry an idempotency key, which the log records with its transaction. Each try first looks for
that key, so a request that is sent again gets the result of the first.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ravenna.access import Caller
from ravenna.access.rights import check_landing_options
from ravenna.blob import BlobStore
from ravenna.concurrency.budget import Budget
from ravenna.errors import (
    Aborted,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    RavennaError,
    Unavailable,
    show,
)
from ravenna.git import refnames, refpatterns
from ravenna.git.commits import Person
from ravenna.git.receive import NOWAIT, Command, check_options
from ravenna.git.revisions import parse_oid
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import changes_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.archive import Archive
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.recorded import record
from ravenna.replica.api.edit.staging import stage_edits
from ravenna.replica.api.edit.tree_edits import Edit, parse_edits, parsing_weight
from ravenna.replica.graph.snapshot import Snapshot, SnapshotLoader
from ravenna.replica.land.lander import Landing
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.merge_queue.progress import as_landing_result
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import QUEUED, UNCHANGED, LandingResult
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency, quotas
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of
from ravenna.runtime import Runtime

T = TypeVar("T")


class _LostRace(Aborted):
    """A ref moved after it was read, or another write took the idempotency key. Nothing was changed."""


class _Writer(NamedTuple):
    """On whose behalf a call writes."""

    caller: Caller
    repository_name: str  # as the caller gave it, so that the write is refused after a rename
    provenance: Provenance


class _ParsedCommit(NamedTuple):
    """A request for a commit, with all that is the same for each try."""

    request: api.CommitRequest
    size_bytes: int  # of the request
    branch: bytes
    edits: list[Edit]
    author: Person
    committer: Person
    message: bytes


class ChangesService:
    """Implements the Changes service of `changes.proto`, with one method for each call."""

    def __init__(
        self,
        snapshots: SnapshotLoader,
        pipeline: Pipeline,
        queues: LandingQueues,
        merge_queues: MergeQueues,
        blobs: BlobStore,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._snapshots = snapshots
        self._pipeline = pipeline
        self._queues = queues
        self._merge_queues = merge_queues
        self._blobs = blobs
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        # By repository id and branch. A lock goes away once no call holds it or waits for it.
        self._branch_locks: WeakValueDictionary[tuple[str, bytes], asyncio.Lock] = WeakValueDictionary()

    # Commit

    async def commit(self, caller: Caller, request: api.CommitRequest) -> api.CommitResult:
        """Make a commit from a list of changes to files, and put it on a branch: directly, or by landing."""
        return await self._final_result(caller, request, await self._commit(caller, request))

    async def _commit(self, caller: Caller, request: api.CommitRequest) -> LandingResult:
        self._check_count(len(request.changes), "changes")
        size_bytes = request.ByteSize()
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            repository = snapshot.repository
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_may_write(caller, refnames.landing_ref(branch) if request.land else branch)

            weight_bytes = parsing_weight(request.changes, size_bytes)
            edits = await snapshot.objects.compute(weight_bytes, parse_edits, request.changes)
            digest = b""
            if request.idempotency_key:
                digest = await snapshot.objects.compute(size_bytes, validation.digest_of, request)
            writer = self._writer(caller, request, key_scope=branch, digest=digest)
            quotas.count_push(caller, repository)

            committer = Person.of_actor(caller.name, self._runtime.now_ms())
            parsed = _ParsedCommit(
                request=request,
                size_bytes=size_bytes,
                branch=branch,
                edits=edits,
                author=validation.author_of(request, committer),
                committer=committer,
                message=validation.message_of(request, self._limits),
            )
            try_commit = partial(self._try_commit, writer, parsed)
            with self._buffered_bytes.reserve(size_bytes):
                if request.land or request.HasField("expected"):
                    return await self._retry_lost_races(repository, try_commit)
                # Commits that take any tip go one at a time, or all but one would have to start again.
                async with self._lock_branch(repository, branch):
                    return await self._retry_lost_races(repository, try_commit)

    async def _try_commit(self, writer: _Writer, parsed: _ParsedCommit, snapshot: Snapshot) -> LandingResult:
        """Make and write the commit, from one snapshot. Raises `_LostRace`."""
        request = parsed.request
        repository = snapshot.repository
        first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
        if first_try:
            return LandingResult.repeat_of(first_try)

        tip = snapshot.state.refs.oid(parsed.branch)
        base, start_point = await _base_and_start_point(request, snapshot, parsed.branch)
        quota = quotas.pack_quota_for(writer.caller, repository.state)
        lfs = LfsObjects(repository.id, self._blobs, self._runtime)
        pending = PendingCommit(
            base=base,
            start_point=start_point,
            edit=partial(stage_edits, parsed.edits, quota.check, lfs=lfs),
            author=parsed.author,
            message=parsed.message,
            allow_empty=request.allow_empty,
            may_overwrite=bool(base) or not request.land,
        )
        if request.land:  # The queue makes the commit, once its turn has come.
            quota.check(parsed.size_bytes)
            if not base and any(edit.checks_content for edit in parsed.edits):
                pending = pending._replace(recorded_changes=record(request.changes))
            return await self._land(writer, repository, parsed.branch, pending)

        push_options = writer.provenance.origin.push_options
        lfs_files = LfsFiles(snapshot.objects, repository, push_options, self._blobs, self._runtime)
        result = await make_commit(snapshot.objects, tip, pending, parsed.committer, lfs_files)
        command = Command(parsed.branch, tip, result.commit)
        if result.outcome != UNCHANGED:
            pack = await snapshot.objects.thin_pack()
            quota.check(len(pack))
            version = await self._write(writer, repository, [command], pack)
        elif writer.provenance.key:  # An idempotency key is recorded even if nothing moves.
            version = await self._write(writer, repository, [command], pack=None)
        else:
            version = snapshot.version
        return result._replace(version=version)

    @asynccontextmanager
    async def _lock_branch(self, repository: Repository, branch: bytes) -> AsyncIterator[None]:
        """Wait for this replica's other direct commits to a branch. This is for speed, and not for safety."""
        lock = self._branch_locks.setdefault((repository.id, branch), asyncio.Lock())
        try:
            async with asyncio.timeout(self._limits.cluster.rpc_seconds):
                await lock.acquire()
        except TimeoutError:
            raise Unavailable(
                "the branch is busy with other commits; land them instead, or try again"
            ) from None
        try:
            # The state is known to be out of date if the lock's last holder has written.
            if repository.age_seconds() == math.inf:
                await repository.refresh()
            yield
        finally:
            lock.release()

    # Land

    async def land(self, caller: Caller, request: api.LandRequest) -> api.CommitResult:
        """Land commits that are stored already, such as those of an agent's own branch."""
        return await self._final_result(caller, request, await self._land_revision(caller, request))

    async def _land_revision(self, caller: Caller, request: api.LandRequest) -> LandingResult:
        if not request.revision:
            raise InvalidArgument("give the revision that is to land")
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_may_write(caller, refnames.landing_ref(branch))
            try:
                [head] = await snapshot.resolve_commits(request.revision)
            except NotFound:
                # The caller's branch may have been deleted since the try that this one repeats.
                key = self._writer(caller, request, key_scope=branch, digest=b"").provenance.key
                first_try = snapshot.state.idempotency_keys.get(key)
                if not first_try:
                    raise
                return LandingResult.repeat_of(first_try)

            # The key is bound to the commit. Its name may have moved on to work that has not landed.
            writer = self._writer(caller, request, key_scope=branch, digest=head)
            first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
            if first_try:
                return LandingResult.repeat_of(first_try)
            quotas.count_push(caller, snapshot.repository)
            return await self._land(writer, snapshot.repository, branch, head)

    async def _land(
        self, writer: _Writer, repository: Repository, branch: bytes, head: bytes | PendingCommit
    ) -> LandingResult:
        landing = Landing(
            head=head, pushed=None, provenance=writer.provenance, repository_name=writer.repository_name
        )
        return await self._queues.land(repository, branch, landing)

    async def _final_result(
        self, caller: Caller, request: api.CommitRequest | api.LandRequest, result: LandingResult
    ) -> api.CommitResult:
        """Describe a result. If the change has joined a merge queue, first wait for it to leave that."""
        if result.outcome != QUEUED or request.nowait or NOWAIT.decode() in request.push_options:
            return _describe(result)
        # The wait is outside of this block, since it must not count against the caller's fair share.
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            repository = snapshot.repository
        seconds_max = self._limits.queue.entry_call_wait_seconds
        async with aclosing(self._merge_queues.follow(repository, result.entry_id, seconds_max)) as updates:
            [ended] = [update async for update in updates if isinstance(update, pb.QueueResult)]
        final = as_landing_result(ended)
        if isinstance(final, RavennaError):
            raise final
        return _describe(final)

    # UpdateRefs

    async def update_refs(self, caller: Caller, request: api.UpdateRefsRequest) -> api.UpdatedRefs:
        """Create, move or delete several refs, all or nothing. New targets are revisions of what is here."""
        updates = request.updates
        self._check_count(len(updates), "updates")
        if not updates or any(update.delete == bool(update.new) for update in updates):
            raise InvalidArgument("give at least one update, and for each either `new` or `delete`")
        digest = repr([(update.ref, update.new) for update in updates]).encode()

        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            existing = snapshot.state.refs.targets
            refs = [refpatterns.parse_ref(update.ref, existing.__contains__) for update in updates]
            # For this early check it matters only whether a command deletes, so no revision is resolved yet.
            unresolved = [
                Command(ref, b"", update.new.encode()) for ref, update in zip(refs, updates, strict=True)
            ]
            validation.check_commands(caller, unresolved)
            writer = self._writer(caller, request, key_scope=min(refs), digest=digest)
            quotas.count_push(caller, snapshot.repository)
            try_update = partial(self._try_update_refs, writer, request, refs)
            return await self._retry_lost_races(snapshot.repository, try_update)

    async def _try_update_refs(
        self, writer: _Writer, request: api.UpdateRefsRequest, refs: list[bytes], snapshot: Snapshot
    ) -> api.UpdatedRefs:
        """Resolve and write the updates, from one snapshot. `refs` are their full names."""
        first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
        if first_try:
            return api.UpdatedRefs(version=first_try.version)

        updates = request.updates
        old_oids = [snapshot.state.refs.oid(ref) for ref in refs]
        for ref, update, old in zip(refs, updates, old_oids, strict=True):
            if update.HasField("expected"):
                expected = parse_oid(update.expected, snapshot.repository.format, "expected id")
                validation.check_expected(ref, expected, old)
        # One call for all, so that the revisions are read at the same version as the old oids.
        resolved = iter(await snapshot.resolve(*(update.new for update in updates if update.new)))
        commands = []
        for ref, update, old in zip(refs, updates, old_oids, strict=True):
            new = next(resolved).oid if update.new else b""
            commands.append(Command(ref, old, new))
        return await self._move_refs(writer, snapshot.repository, commands)

    # Undo

    async def undo(self, caller: Caller, request: api.UndoRequest) -> api.UpdatedRefs:
        """Put a ref back where it was at some version, or else before its last change.

        If the ref moves meanwhile, this raises `Aborted`, and does not try again.
        """
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            ref = refpatterns.parse_ref(request.ref, snapshot.state.refs.targets.__contains__)
            validation.check_may_write(caller, ref)
            current = snapshot.state.refs.oid(ref)
            quotas.count_push(caller, snapshot.repository)
            if request.to_version:
                restored = await self._target_at_version(snapshot, ref, request.to_version)
                when = f"at version {request.to_version}"
            else:
                restored = await self._target_before_last_change(snapshot, ref)
                when = "before its last change"
            if not restored:
                raise FailedPrecondition(f"{show(ref)} did not exist {when}, so there is nothing to put back")
            if not await snapshot.objects.object_type(restored):
                raise FailedPrecondition(
                    f"{show(ref)} was at {restored.hex()} {when}, and gc has erased that; "
                    "only a clone that has it can push it again"
                )
            origin = origin_of(caller, [b"undo"], self._runtime.now_ms())  # The history shows that option.
            writer = _Writer(caller, request.name, Provenance(origin))
            return await self._move_refs(writer, snapshot.repository, [Command(ref, current, restored)])

    async def _target_at_version(self, snapshot: Snapshot, ref: bytes, version: int) -> bytes:
        """Return where a ref was at a version, or nothing if it did not exist."""
        repository = snapshot.repository
        header = snapshot.state.header
        oldest_logged_version = max(snapshot.state.history_version, header.restored_version)
        if oldest_logged_version <= version < header.horizon_version:
            # That version cannot be read as a whole. But the log has its refs, and this tip may be left.
            archive = Archive(repository.id, self._blobs, self._runtime)
            async with self._snapshots.history_reads.hold():
                state = await self._snapshots.log_history(repository).state_at(version, archive)
                return state.refs.oid(ref)
        historical = await self._snapshots.at(repository, version)
        return historical.state.refs.oid(ref)

    async def _target_before_last_change(self, snapshot: Snapshot, ref: bytes) -> bytes:
        """Return where a ref was before its last change, or nothing if that change created it."""
        history = self._snapshots.log_history(snapshot.repository)
        oldest_logged_version = snapshot.state.history_version
        try:
            async with self._snapshots.history_reads.hold(), asyncio.timeout(self._limits.api.undo_seconds):
                change = await history.last_change(ref, snapshot.version, oldest_logged_version)
        except TimeoutError:
            raise LimitExceeded(
                "its last change lies too far back; find it in the history, and name a version"
            ) from None
        if not change:
            raise FailedPrecondition(f"{show(ref)} has not changed within retention")
        return change.old

    # What the calls share

    def _check_count(self, count: int, what: str) -> None:
        limit = self._limits.api.request_changes_max
        if count > limit:
            raise LimitExceeded(f"the request has over the limit of {limit} {what}")

    def _writer(
        self,
        caller: Caller,
        request: api.CommitRequest | api.LandRequest | api.UpdateRefsRequest,
        key_scope: bytes,
        digest: bytes,
    ) -> _Writer:
        """Check a request's push options and idempotency key, and gather what the log is to record.

        The key holds for the ref `key_scope`, and `digest` stands for what a retry must repeat.
        """
        options = [option.encode() for option in request.push_options]
        check_options(len(options), sum(map(len, options)), self._limits)
        check_landing_options(caller, options)
        origin = origin_of(caller, options, self._runtime.now_ms())
        provenance = idempotency.provenance_with_key(
            origin, request.idempotency_key, key_scope, digest, self._limits
        )
        return _Writer(caller, request.name, provenance)

    async def _retry_lost_races(
        self, repository: Repository, try_once: Callable[[Snapshot], Awaitable[T]]
    ) -> T:
        """Run a try on the current snapshot, and on a newer one each time that it raises `_LostRace`.

        A later try may then meet its own idempotency key, or a tip that it did not expect.
        """
        for _ in range(self._limits.refcas.fence_retries_max - 1):
            try:
                return await try_once(await self._snapshots.at(repository))
            except _LostRace:
                await repository.refresh()
        return await try_once(await self._snapshots.at(repository))  # If this one loses, the caller is told.

    async def _move_refs(
        self, writer: _Writer, repository: Repository, commands: Sequence[Command]
    ) -> api.UpdatedRefs:
        """Write ref updates that need no new object, and describe them."""
        version = await self._write(writer, repository, commands, pack=None)
        moves = [
            api.UpdatedRefs.Move(ref=to_text(ref), old=old.hex(), new=new.hex()) for ref, old, new in commands
        ]
        return api.UpdatedRefs(version=version, moves=moves)

    async def _write(
        self, writer: _Writer, repository: Repository, commands: Sequence[Command], pack: bytes | None
    ) -> int:
        """Run one atomic write through the pipeline, and return its version. Any refusal is raised."""
        validation.check_commands(writer.caller, commands)
        request = WriteRequest(
            caller=writer.caller,
            name=writer.repository_name,
            format=repository.format,
            commands=commands,
            atomic=True,
            pack=pack,
            provenance=writer.provenance,
        )
        result = await self._pipeline.write(request, repository)
        is_key_taken = any(outcome.refusal == pb.Outcome.REPEATED for outcome in result.outcomes)
        if result.lost_race or is_key_taken:
            ref = next(iter(result.updates.refusals))
            raise _LostRace(f"{show(ref)} has just moved, and nothing was changed; try again")
        result.raise_refusal()
        return result.outcomes[0].version


async def _base_and_start_point(
    request: api.CommitRequest, snapshot: Snapshot, branch: bytes
) -> tuple[bytes, bytes]:
    """Return the `base` and the `start_point` of a `PendingCommit`, of which at most one is set.

    In a landing, `expected` is the base of the changes. Otherwise it is where the branch must be.
    """
    refs = snapshot.state.refs
    tip = refs.oid(branch)
    default_tip = refs.oid(snapshot.state.header.head)
    if request.HasField("expected"):
        expected = parse_oid(request.expected, snapshot.repository.format, "expected commit")
        if request.land and expected:
            [base] = await snapshot.resolve_commits(expected.hex())
            return base, b""
        validation.check_expected(branch, expected, tip)
    if not tip and (request.start or default_tip):  # A new branch starts where it is told to, or at HEAD.
        [start_point] = await snapshot.resolve_commits(request.start)
        return b"", start_point
    return b"", b""


def _describe(result: LandingResult) -> api.CommitResult:
    return api.CommitResult(
        version=result.version,
        commit=result.commit.hex(),
        outcome=result.outcome,
        conflicts=map(to_text, result.conflicts),
        entry_id=result.entry_id,
    )
