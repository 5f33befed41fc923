"""The Changes service of the public API: commit, land, merge, revert, update refs and undo, with no clone.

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
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.errors import (
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    Unavailable,
    show,
)
from ravenna.git import refnames, refpatterns
from ravenna.git.commits import Person
from ravenna.git.receive import Command
from ravenna.git.revisions import parse_oid
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import changes_pb2 as api
from ravenna.proto.spelling import to_text
from ravenna.refcas.archive import Archive
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.calls import Writer
from ravenna.replica.api.edit.merging import MergeCall
from ravenna.replica.api.edit.recorded import record
from ravenna.replica.api.edit.reverting import RevertCall
from ravenna.replica.api.edit.staging import stage_edits
from ravenna.replica.api.edit.tree_edits import Edit, parse_edits, parsing_weight
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.land.lander import Landing
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.result import UNCHANGED, LandingResult
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency, quotas
from ravenna.replica.write.request import Provenance, origin_of


class _ParsedCommit(NamedTuple):
    """A request for a commit, with all that is the same for each try."""

    request: api.CommitRequest
    size_bytes: int  # of the request
    branch: bytes
    edits: list[Edit]
    author: Person
    committer: Person
    message: bytes


class ChangesService(RevertCall, MergeCall):
    """Implements the Changes service of `changes.proto`, with one method for each call."""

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
                if request.land:  # Its queue tries again after a lost race.
                    return await try_commit(snapshot)
                if request.HasField("expected"):
                    return await self._retry_lost_races(repository, try_commit)
                # Commits that take any tip go one at a time, or all but one would have to start again.
                async with self._lock_branch(repository, branch):
                    return await self._retry_lost_races(repository, try_commit)

    async def _try_commit(self, writer: Writer, parsed: _ParsedCommit, snapshot: Snapshot) -> LandingResult:
        """Make and write the commit, from one snapshot. Raises `LostRace`."""
        request = parsed.request
        repository = snapshot.repository
        first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
        if first_try:
            return LandingResult.repeat_of(first_try)
        idempotency.check_room(snapshot.state, writer.provenance, self._limits)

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
                pending = pending._replace(record_changes=partial(record, request.changes))
            return await self._land(writer, repository, parsed.branch, pending)

        lfs_files = self._resources.lfs_files(snapshot.objects, repository, writer.provenance.origin)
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

    async def _land(
        self, writer: Writer, repository: Repository, branch: bytes, head: bytes | PendingCommit
    ) -> LandingResult:
        landing = Landing(
            head=head, pushed=None, provenance=writer.provenance, repository_name=writer.repository_name
        )
        return await self._queues.land(repository, branch, landing)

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
            # A retry must find its key, though a short name means the branch once its tag has been deleted.
            key_scope = min(ref.replace(refnames.TAGS, refnames.BRANCHES, 1) for ref in refs)
            writer = self._writer(caller, request, key_scope=key_scope, digest=digest)
            quotas.count_push(caller, snapshot.repository)
            try_update = partial(self._try_update_refs, writer, request, refs)
            return await self._retry_lost_races(snapshot.repository, try_update)

    async def _try_update_refs(
        self, writer: Writer, request: api.UpdateRefsRequest, refs: list[bytes], snapshot: Snapshot
    ) -> api.UpdatedRefs:
        """Resolve and write the updates, from one snapshot. `refs` are their full names."""
        first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
        if first_try:
            return api.UpdatedRefs(version=first_try.version)
        idempotency.check_room(snapshot.state, writer.provenance, self._limits)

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
            if request.HasField("expected"):
                expected = parse_oid(request.expected, snapshot.repository.format, "expected id")
                validation.check_expected(ref, expected, current)
            if not request.dry_run:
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
                    f"{show(ref)} was at {restored.hex()} {when}, and {_who_erased(snapshot)}; "
                    "only a clone that has it can push it again"
                )
            origin = origin_of(caller, [b"undo"], self._runtime.now_ms())  # The history shows that option.
            writer = Writer(caller, request.name, Provenance(origin))
            commands = [Command(ref, current, restored)]
            if request.dry_run:
                await self._rehearse(writer, snapshot.repository, commands)
                return api.UpdatedRefs(version=snapshot.version, moves=_describe(commands), dry_run=True)
            return await self._move_refs(writer, snapshot.repository, commands)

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

    async def _move_refs(
        self, writer: Writer, repository: Repository, commands: Sequence[Command]
    ) -> api.UpdatedRefs:
        """Write ref updates that need no new object, and describe them."""
        version = await self._write(writer, repository, commands, pack=None)
        return api.UpdatedRefs(version=version, moves=_describe(commands))


def _describe(commands: Sequence[Command]) -> list[api.UpdatedRefs.Move]:
    return [
        api.UpdatedRefs.Move(ref=to_text(ref), old=old.hex(), new=new.hex()) for ref, old, new in commands
    ]


def _who_erased(snapshot: Snapshot) -> str:
    """Say what has erased a tip that the log still names."""
    state = snapshot.state
    by_gc = "gc has erased that"
    by_purge = "that was dropped because it reached an object that has been purged"
    if state.header.purged_version <= state.header.horizon_version:
        return by_gc
    has_erased_early = state.history_version < state.header.horizon_version
    return f"{by_gc}, or {by_purge}" if has_erased_early else by_purge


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
