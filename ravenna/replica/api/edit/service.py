"""The Changes service of the public API."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from ravenna.access import Caller
from ravenna.blob import BlobStore
from ravenna.concurrency.budget import Budget
from ravenna.errors import (
    Aborted,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    Unavailable,
    show,
)
from ravenna.git import refnames, refpatterns
from ravenna.git.commits import Person
from ravenna.git.receive import Command, check_options
from ravenna.git.revisions import parse_oid
from ravenna.proto import changes_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.archive import Archive
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.tree_edits import apply_edits, parse_edits
from ravenna.replica.graph.snapshot import Snapshot, Snapshots
from ravenna.replica.land.batch import Landing
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import REPEATED, UNCHANGED, LandingResult
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency, quotas
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of
from ravenna.runtime import Runtime

T = TypeVar("T")


class _Outrun(Aborted):
    """A ref moved after it was read."""


class ChangesService:
    def __init__(
        self,
        snapshots: Snapshots,
        pipeline: Pipeline,
        queues: LandingQueues,
        blobs: BlobStore,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._snapshots = snapshots
        self._pipeline = pipeline
        self._queues = queues
        self._blobs = blobs
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        self._turns: WeakValueDictionary[tuple[str, bytes], asyncio.Lock] = WeakValueDictionary()

    async def commit(self, caller: Caller, request: api.CommitRequest) -> api.CommitResult:
        self._check_count(len(request.changes), "changes")
        size_bytes = request.ByteSize()
        async with self._snapshots.enter(caller, request.name, writes=True) as first:
            repository, branch = first.repository, validation.branch_of(first.state, request.branch)
            validation.check_right(caller, refnames.landing_ref(branch) if request.land else branch)
            edits = await first.objects.heavy(
                size_bytes + 512 * len(request.changes), parse_edits, request.changes
            )
            digest = (
                await first.objects.heavy(size_bytes, validation.digest_of, request)
                if request.idempotency_key
                else b""
            )
            mark = self._mark(caller, request, branch, digest)
            quotas.count_push(caller, repository)

            committer = Person.of_actor(caller.name, self._runtime.now_ms())
            author, message = (
                validation.author_of(request, committer),
                validation.message_of(request, self._limits),
            )

            async def attempt(snapshot: Snapshot) -> LandingResult:
                if seen := idempotency.earlier(snapshot.state, mark):
                    return LandingResult(REPEATED, seen.oid, version=seen.version)
                tip = snapshot.state.refs.oid(branch)
                base, start = await _base_and_start(request, snapshot, branch)
                edit = partial(apply_edits, edits)
                may_overwrite = bool(base) or not request.land
                draft = PendingCommit(base, start, edit, author, message, request.allow_empty, may_overwrite)
                if not request.land:
                    result = await make_commit(snapshot.objects, tip, draft, committer)
                    return await self._store(
                        caller, request.name, snapshot, Command(branch, tip, result.commit), mark, result
                    )
                quotas.room_for(caller, repository.state).check(size_bytes)
                return await self._queues.land(repository, branch, Landing(draft, None, mark, request.name))

            with self._buffered_bytes.hold(size_bytes):
                if request.land or request.HasField("expected"):
                    return _describe(await self._until_done(repository, attempt))
                async with self._turn(repository, branch):  # Otherwise all but one would have to start again.
                    return _describe(await self._until_done(repository, attempt))

    async def land(self, caller: Caller, request: api.LandRequest) -> api.CommitResult:
        if not request.revision:
            raise InvalidArgument("give the revision that is to land")
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_right(caller, refnames.landing_ref(branch))
            try:
                [head] = await snapshot.commits(request.revision)
            except NotFound:
                # The caller's branch may have been deleted since the try that this one repeats.
                seen = snapshot.state.idempotency_keys.get(self._mark(caller, request, branch, b"").key)
                if not seen:
                    raise
                return _describe(LandingResult(REPEATED, seen.oid, version=seen.version))
            # The key is bound to the commit. Its name may have moved on to work that has not landed.
            mark = self._mark(caller, request, branch, head)
            if seen := idempotency.earlier(snapshot.state, mark):
                return _describe(LandingResult(REPEATED, seen.oid, version=seen.version))
            quotas.count_push(caller, snapshot.repository)
            return _describe(
                await self._queues.land(snapshot.repository, branch, Landing(head, None, mark, request.name))
            )

    async def update_refs(self, caller: Caller, request: api.UpdateRefsRequest) -> api.UpdatedRefs:
        self._check_count(len(updates := request.updates), "updates")
        if not updates or any(update.delete == bool(update.new) for update in updates):
            raise InvalidArgument("give at least one update, and for each either `new` or `delete`")
        digest = repr([(update.ref, update.new) for update in updates]).encode()

        async def attempt(snapshot: Snapshot) -> api.UpdatedRefs:
            if seen := idempotency.earlier(snapshot.state, mark):
                return api.UpdatedRefs(version=seen.version)
            olds = [snapshot.state.refs.oid(name) for name in names]
            for name, update, old in zip(names, updates, olds, strict=True):
                if update.HasField("expected"):
                    validation.check_expected(
                        name, parse_oid(update.expected, snapshot.repository.format, "expected id"), old
                    )
            found = iter(await snapshot.resolve(*(update.new for update in updates if update.new)))
            news = [next(found).oid if update.new else b"" for update in updates]
            return await self._move(caller, request.name, snapshot, [*map(Command, names, olds, news)], mark)

        async with self._snapshots.enter(caller, request.name, writes=True) as first:
            existing = first.state.refs.targets
            names = [refpatterns.parse_ref(update.ref, existing.__contains__) for update in updates]
            validation.check_commands(
                caller,
                [
                    Command(name, b"", update.new.encode())
                    for name, update in zip(names, updates, strict=True)
                ],
            )
            mark = self._mark(caller, request, min(names), digest)
            quotas.count_push(caller, first.repository)
            return await self._until_done(first.repository, attempt)

    async def undo(self, caller: Caller, request: api.UndoRequest) -> api.UpdatedRefs:
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            ref = refpatterns.parse_ref(request.ref, snapshot.state.refs.targets.__contains__)
            validation.check_right(caller, ref)
            repository, old = snapshot.repository, snapshot.state.refs.oid(ref)
            quotas.count_push(caller, repository)
            if request.to_version:
                new = await self._at_version(snapshot, ref, request.to_version)
                when = f"at version {request.to_version}"
            else:
                new, when = await self._before_last_change(snapshot, ref), "before its last change"
            if not new:
                raise FailedPrecondition(f"{show(ref)} did not exist {when}, so there is nothing to put back")
            if not await snapshot.objects.kind(new):
                raise FailedPrecondition(
                    f"{show(ref)} was at {new.hex()} {when}, and gc has erased that; "
                    "only a clone that has it can push it again"
                )
            mark = Provenance(origin_of(caller, [b"undo"], self._runtime.now_ms()))
            return await self._move(caller, request.name, snapshot, [Command(ref, old, new)], mark)

    async def _store(
        self,
        caller: Caller,
        name: str,
        snapshot: Snapshot,
        command: Command,
        mark: Provenance,
        result: LandingResult,
    ) -> LandingResult:
        if result.outcome == UNCHANGED:  # A key is recorded even so.
            version = (
                (await self._move(caller, name, snapshot, [command], mark)).version
                if mark.key
                else snapshot.version
            )
            return result._replace(version=version)
        pack = await snapshot.objects.thin_pack()
        quotas.room_for(caller, snapshot.repository.state).check(len(pack))
        return result._replace(
            version=await self._submit(caller, name, snapshot.repository, [command], mark, pack)
        )

    async def _move(
        self, caller: Caller, name: str, snapshot: Snapshot, commands: Sequence[Command], mark: Provenance
    ) -> api.UpdatedRefs:
        version = await self._submit(caller, name, snapshot.repository, commands, mark, None)
        moves = [
            api.UpdatedRefs.Move(ref=to_text(ref), old=old.hex(), new=new.hex()) for ref, old, new in commands
        ]
        return api.UpdatedRefs(version=version, moves=moves)

    async def _submit(
        self,
        caller: Caller,
        name: str,
        repository: Repository,
        commands: Sequence[Command],
        mark: Provenance,
        pack: bytes | None,
    ) -> int:
        """Returns the version."""
        validation.check_commands(caller, commands)
        request = WriteRequest(caller, name, repository.format, commands, True, pack, mark)
        result = await self._pipeline.write(request, repository)
        if result.is_outrun or any(outcome.refusal == pb.Outcome.REPEATED for outcome in result.outcomes):
            ref = next(iter(result.updates.refusals))
            raise _Outrun(f"{show(ref)} has just moved, and nothing was changed; try again")
        result.raise_refusal()
        return result.outcomes[0].version

    async def _until_done(self, repository: Repository, attempt: Callable[[Snapshot], Awaitable[T]]) -> T:
        """A write that is outrun is worked out again. It then meets its own key, or a tip that it did not
        expect."""
        for _ in range(self._limits.refcas.fence_retries_max - 1):
            try:
                return await attempt(await self._snapshots.at(repository))
            except _Outrun:
                await repository.refresh()
        return await attempt(await self._snapshots.at(repository))

    @asynccontextmanager
    async def _turn(self, repository: Repository, branch: bytes) -> AsyncIterator[None]:
        lock = self._turns.setdefault((repository.id, branch), asyncio.Lock())
        try:
            async with asyncio.timeout(self._limits.cluster.rpc_seconds):
                await lock.acquire()
        except TimeoutError:
            raise Unavailable(
                "the branch is busy with other commits; land them instead, or try again"
            ) from None
        try:
            if repository.age_seconds() == math.inf:  # The turn before has written.
                await repository.refresh()
            yield
        finally:
            lock.release()

    async def _at_version(self, snapshot: Snapshot, ref: bytes, version: int) -> bytes:
        repository = snapshot.repository
        header = snapshot.state.header
        if (
            not max(snapshot.state.history_version, header.restored_version)
            <= version
            < header.horizon_version
        ):
            return (await self._snapshots.at(repository, version)).state.refs.oid(ref)
        # That version can no longer be read as a whole. But the log has its refs, and this tip may be left.
        archive = Archive(repository.id, self._blobs, self._runtime)
        async with self._snapshots.past_reads.hold():
            return (await self._snapshots.past(repository).state_at(version, archive)).refs.oid(ref)

    async def _before_last_change(self, snapshot: Snapshot, ref: bytes) -> bytes:
        past, floor = self._snapshots.past(snapshot.repository), snapshot.state.history_version
        try:
            async with self._snapshots.past_reads.hold(), asyncio.timeout(self._limits.api.undo_seconds):
                change = await past.last_change(ref, snapshot.version, floor)
        except TimeoutError:
            raise LimitExceeded(
                "its last change lies too far back; find it in the history, and name a version"
            ) from None
        if not change:
            raise FailedPrecondition(f"{show(ref)} has not changed within retention")
        return change.old

    def _mark(
        self,
        caller: Caller,
        request: api.CommitRequest | api.LandRequest | api.UpdateRefsRequest,
        scope: bytes,
        digest: bytes,
    ) -> Provenance:
        options = [option.encode() for option in request.push_options]
        check_options(len(options), sum(map(len, options)), self._limits)
        origin = origin_of(caller, options, self._runtime.now_ms())
        return idempotency.marked(origin, request.idempotency_key, scope, digest, self._limits)

    def _check_count(self, count: int, what: str) -> None:
        if count > (limit := self._limits.api.request_changes_max):
            raise LimitExceeded(f"the request has over the limit of {limit} {what}")


async def _base_and_start(
    request: api.CommitRequest, snapshot: Snapshot, branch: bytes
) -> tuple[bytes, bytes]:
    """As a `PendingCommit` has them."""
    refs = snapshot.state.refs
    tip, default = refs.oid(branch), refs.oid(snapshot.state.header.head)
    if request.HasField("expected"):
        expected = parse_oid(request.expected, snapshot.repository.format, "expected commit")
        if request.land and expected:
            return (await snapshot.commits(expected.hex()))[0], b""
        validation.check_expected(branch, expected, tip)
    return b"", (await snapshot.commits(request.start))[0] if not tip and (request.start or default) else b""


def _describe(result: LandingResult) -> api.CommitResult:
    return api.CommitResult(
        version=result.version,
        commit=result.commit.hex(),
        outcome=result.outcome,
        conflicts=map(to_text, result.conflicts),
    )
