"""What the calls of the Changes service share: who writes, the write itself, and its result."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ravenna.access import Caller
from ravenna.access.rights import check_landing_options
from ravenna.concurrency.budget import Budget
from ravenna.errors import (
    Aborted,
    LimitExceeded,
    RavennaError,
    show,
)
from ravenna.git.receive import NOWAIT, Command, check_options
from ravenna.proto import changes_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.replica.api.edit import validation
from ravenna.replica.graph.snapshot import Snapshot, SnapshotLoader
from ravenna.replica.land.conflicts.explainer import ConflictExplainer
from ravenna.replica.land.lander import LandingResources
from ravenna.replica.land.merge_queue.progress import as_landing_result
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import QUEUED, LandingResult
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of

T = TypeVar("T")
_LandingRequest = api.CommitRequest | api.LandRequest | api.RevertRequest


class LostRace(Aborted):
    """A ref moved after it was read, or another write took the idempotency key. Nothing was changed."""


class Writer(NamedTuple):
    """On whose behalf a call writes."""

    caller: Caller
    repository_name: str  # as the caller gave it, so that the write is refused after a rename
    provenance: Provenance


class ChangeCalls:
    """The base of the classes that implement the calls."""

    def __init__(
        self,
        snapshots: SnapshotLoader,
        queues: LandingQueues,
        merge_queues: MergeQueues,
        explainer: ConflictExplainer,
        buffered_bytes: Budget,
        resources: LandingResources,
    ) -> None:
        self._snapshots = snapshots
        self._pipeline = resources.pipeline
        self._explainer = explainer
        self._resources = resources
        self._queues = queues
        self._merge_queues = merge_queues
        self._blobs = resources.blobs
        self._buffered_bytes = buffered_bytes
        self._runtime = resources.runtime
        self._limits = resources.runtime.limits
        # By repository id and branch. A lock goes away once no call holds it or waits for it.
        self._branch_locks: WeakValueDictionary[tuple[str, bytes], asyncio.Lock] = WeakValueDictionary()

    def _check_count(self, count: int, what: str) -> None:
        limit = self._limits.api.request_changes_max
        if count > limit:
            raise LimitExceeded(f"the request has over the limit of {limit} {what}")

    def _writer(
        self,
        caller: Caller,
        request: _LandingRequest | api.MergeRequest | api.UpdateRefsRequest,
        key_scope: bytes,
        digest: bytes,
    ) -> Writer:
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
        return Writer(caller, request.name, provenance)

    async def _retry_lost_races(
        self, repository: Repository, try_once: Callable[[Snapshot], Awaitable[T]]
    ) -> T:
        """Run a try on the current snapshot, and on a newer one each time that it raises `LostRace`.

        A later try may then meet its own idempotency key, or a tip that it did not expect.
        """
        for _ in range(self._limits.refcas.fence_retries_max - 1):
            try:
                return await try_once(await self._snapshots.at(repository))
            except LostRace:
                await repository.refresh()
        return await try_once(await self._snapshots.at(repository))  # If this one loses, the caller is told.

    async def _write(
        self, writer: Writer, repository: Repository, commands: Sequence[Command], pack: bytes | None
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
            raise LostRace(f"{show(ref)} has just moved, and nothing was changed; try again")
        result.raise_refusal()
        return result.outcomes[0].version

    async def _rehearse(self, writer: Writer, repository: Repository, commands: Sequence[Command]) -> None:
        """Raise what `_write` would raise for ref updates that need no new object, and write nothing."""
        validation.check_commands(writer.caller, commands)
        request = WriteRequest(
            writer.caller, writer.repository_name, repository.format, commands, True, None, writer.provenance
        )
        updates = await self._pipeline.rehearse(request, repository)
        updates.raise_refusal()

    async def _final_result(
        self, caller: Caller, request: _LandingRequest, result: LandingResult
    ) -> api.CommitResult:
        """Describe a result. If the change has joined a merge queue, first wait for it to leave that."""
        if result.outcome != QUEUED or request.nowait or NOWAIT.decode() in request.push_options:
            return describe(result)
        # The wait is outside of this block, since it must not count against the caller's fair share.
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            repository = snapshot.repository
        seconds_max = self._limits.queue.entry_call_wait_seconds
        async with aclosing(self._merge_queues.follow(repository, result.entry_id, seconds_max)) as updates:
            [ended] = [update async for update in updates if isinstance(update, pb.QueueResult)]
        final = as_landing_result(ended)
        if isinstance(final, RavennaError):
            raise final
        details = await self._explainer.explain_entry(repository, ended, caller.id)
        return describe(final._replace(details=details))


def describe(result: LandingResult) -> api.CommitResult:
    """Describe a result for the API."""
    return api.CommitResult(
        version=result.version,
        commit=result.commit.hex(),
        outcome=result.outcome,
        conflicts=map(to_text, result.conflicts),
        conflict_details=result.details,
        entry_id=result.entry_id,
    )
