"""The Queue service of the public API: show merge queues, follow their entries, and step in."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from itertools import islice

from ravenna.access import Caller, rights
from ravenna.errors import FailedPrecondition, NotFound, PermissionDenied, Unavailable, show
from ravenna.git.refnames import BRANCHES
from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.gates import gate_of
from ravenna.refcas.state import State
from ravenna.replica.api.edit.validation import branch_of
from ravenna.replica.graph.snapshot import SnapshotLoader
from ravenna.replica.land.conflicts.explainer import ConflictExplainer
from ravenna.replica.land.merge_queue import steps
from ravenna.replica.land.merge_queue.progress import QueueProgress, describe_candidate, describe_result
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.merge_queue.steps import QueueSnapshot
from ravenna.replica.land.merge_queue.writing import commit_writes
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import Provenance, QueueWrite, origin_of
from ravenna.runtime import Runtime

_RESULTS_BY_DEFAULT = 20
_RESULTS_MAX = 200  # Each may have the output of a check.
_QUEUES_MAX = 100


class QueueService:
    """Implements the Queue service of `checks.proto`, with one method for each call."""

    def __init__(
        self,
        snapshots: SnapshotLoader,
        merge_queues: MergeQueues,
        explainer: ConflictExplainer,
        pipeline: Pipeline,
        runtime: Runtime,
    ) -> None:
        self._snapshots = snapshots
        self._merge_queues = merge_queues
        self._explainer = explainer
        self._pipeline = pipeline
        self._runtime = runtime
        self._limits = runtime.limits

    async def get_queues(self, caller: Caller, request: api.GetQueuesRequest) -> api.Queues:
        """Describe some queues: at once, or with a `change_tag` once their candidates have changed."""
        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + self._limits.queue.queue_change_wait_seconds
        repository = await self._open(caller, request.name)
        if repository.state.queues.by_branch:  # After a restore, nothing else may lead a replica here.
            self._merge_queues.resume(repository)
        while True:
            state = repository.state
            branches = _branches(state, request.branch)
            change_tag = _change_tag(state, branches)
            if change_tag != request.change_tag or loop.time() > deadline_seconds:
                queues = [self._describe(state, branch, request) for branch in branches]
                return api.Queues(version=state.version, queues=queues, change_tag=change_tag)
            await self._merge_queues.wait_for_step(repository)
            repository = await self._open(caller, request.name)

    async def follow_entry(
        self, caller: Caller, request: api.EntryRequest
    ) -> AsyncGenerator[api.QueueEntry, None]:
        """Stream how an entry stands, until it has left its queue."""
        repository = await self._open(caller, request.name)
        loop = asyncio.get_running_loop()
        last = None
        last_seconds = 0.0
        updates = self._merge_queues.follow(repository, request.id, self._limits.queue.entry_wait_seconds)
        async with aclosing(updates):
            async for update in updates:
                entry = describe_result(update) if isinstance(update, pb.QueueResult) else update
                if isinstance(update, pb.QueueResult):
                    details = await self._explainer.explain_entry(repository, update, caller.id)
                    entry.conflict_details.extend(details)
                if entry != last or loop.time() > last_seconds + self._limits.http.keepalive_seconds:
                    last = entry
                    last_seconds = loop.time()
                    yield entry

    async def cancel_entry(self, caller: Caller, request: api.EntryRequest) -> api.QueueEntry:
        """Take an entry out of its queue."""

        def make_write(state: State, origin: pb.Origin) -> QueueWrite:
            snapshot = QueueSnapshot.of(state, _branch_of_entry(state, request.id), origin.time_ms)
            if not caller.admin and snapshot.queue.entries[request.id].origin.token_id != caller.id:
                raise PermissionDenied(f"token {caller.name} may cancel only its own entries")
            return steps.cancel(snapshot, [request.id], f"it was cancelled by {caller.name}", origin)

        return self._describe_entry(await self._change(caller, request.name, make_write), request.id)

    async def move_to_front(self, caller: Caller, request: api.EntryRequest) -> api.QueueEntry:
        """Make an entry the first of its queue. The candidates that do not start with it are made anew."""

        def make_write(state: State, origin: pb.Origin) -> QueueWrite:
            change = pb.QueueChange(branch=_branch_of_entry(state, request.id), to_front=request.id)
            return QueueWrite(change, commands=(), provenance=Provenance(origin))

        return self._describe_entry(await self._change(caller, request.name, make_write), request.id)

    async def set_paused(self, caller: Caller, request: api.SetPausedRequest) -> api.BranchQueue:
        """Pause a branch's queue, or resume it."""

        def make_write(state: State, origin: pb.Origin) -> QueueWrite:
            [branch] = _branches(state, request.branch or to_text(state.header.head))
            change = pb.QueueChange(branch=branch, paused=request.paused)
            return QueueWrite(change, commands=(), provenance=Provenance(origin))

        state = await self._change(caller, request.name, make_write)
        return self._describe(state, branch_of(state, request.branch), api.GetQueuesRequest())

    async def _open(self, caller: Caller, name: str) -> Repository:
        """Return a repository, up to date. A wait must be outside of admission, so that ends here."""
        async with self._snapshots.enter(caller, name) as snapshot:
            if snapshot.visibility.is_outsider:  # A queue shows work that is not published.
                rights.check_route(caller, rights.Permission.TOKEN)
                raise PermissionDenied(
                    f"token {caller.name} is not for {name}, and so may not see its queues"
                )
            return snapshot.repository

    async def _change(
        self, caller: Caller, name: str, make_write: Callable[[State, pb.Origin], QueueWrite]
    ) -> State:
        """Commit the write that a function makes from the newest state, and return the state after it."""
        async with self._snapshots.enter(caller, name, writes=True) as snapshot:
            repository = snapshot.repository
            for _ in range(self._limits.landing.landing_tries_max):
                write = make_write(repository.state, origin_of(caller, (), self._runtime.now_ms()))
                [version] = await commit_writes([write], repository, self._pipeline)
                await repository.refresh()
                if version:
                    self._merge_queues.wake(repository)
                    return repository.state
        raise Unavailable("the queue keeps changing; try again")

    def _describe_entry(self, state: State, entry_id: int) -> api.QueueEntry:
        if entry_id in state.queues.results:
            return describe_result(state.queues.results[entry_id])
        snapshot = QueueSnapshot.of(state, _branch_of_entry(state, entry_id), self._runtime.now_ms())
        return QueueProgress(snapshot).describe(entry_id)

    def _describe(self, state: State, branch: bytes, request: api.GetQueuesRequest) -> api.BranchQueue:
        snapshot = QueueSnapshot.of(state, branch, self._runtime.now_ms())
        gate = snapshot.gate
        entries_max = self._limits.api.page_size_max
        if request.HasField("entries_max"):
            entries_max = min(request.entries_max, entries_max)
        results_max = request.results_max if request.HasField("results_max") else _RESULTS_BY_DEFAULT
        results = (result for result in reversed(state.queues.results.values()) if result.branch == branch)
        return api.BranchQueue(
            branch=to_text(branch),
            commit=snapshot.tip.hex(),
            required_checks=gate.checks,
            check_timeout_seconds=gate.timeout_seconds,
            paused=snapshot.queue.paused,
            length=len(snapshot.queue.entries),
            entries=map(QueueProgress(snapshot).describe, islice(snapshot.queue.entries, entries_max)),
            candidates=[
                describe_candidate(trial, gate.checks, state.statuses) for trial in snapshot.chain.trials
            ],
            results=map(describe_result, islice(results, min(results_max, _RESULTS_MAX))),
        )


def _branches(state: State, text: str) -> list[bytes]:
    """Return the branches that a request is about. Raises if it names one that has no queue."""
    rules = state.header.settings.rules
    if not text:
        default = [state.header.head] if gate_of(rules, state.header.head).checks else []
        return list(dict.fromkeys([*default, *sorted(state.queues.by_branch)]))[:_QUEUES_MAX]
    branch = branch_of(state, text)
    if branch not in state.queues.by_branch and not gate_of(rules, branch).checks:
        name = show(branch.removeprefix(BRANCHES))
        raise FailedPrecondition(
            f"{name} requires no check, so it has no queue; see ravenna protect --require"
        )
    return [branch]


def _branch_of_entry(state: State, entry_id: int) -> bytes:
    branch = state.queues.branch_of(entry_id)
    if branch:
        return branch
    if entry_id in state.queues.results:
        outcome = state.queues.results[entry_id].ending.outcome
        raise FailedPrecondition(f"entry {entry_id} has left the queue already, as {outcome}")
    raise NotFound(f"there is no entry {entry_id} in a queue")


def _change_tag(state: State, branches: list[bytes]) -> str:
    """Return a text that changes with the queues' candidates, with their statuses, and with the rules."""
    parts = [state.header.settings_version]
    for branch in branches:
        queue = state.queues.of(branch)
        parts.append(queue.serial)
        for candidate in queue.candidates.values():
            parts += [status.version for status in state.statuses.of(candidate.commit).values()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
