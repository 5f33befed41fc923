"""The Queue service of the public API: show merge queues, follow their entries, and step in."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from itertools import islice

from ravenna.access import Caller, rights
from ravenna.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied, Unavailable, show
from ravenna.git.commits import subject_of
from ravenna.git.refnames import BRANCHES
from ravenna.proto import checks_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.gates import gate_of
from ravenna.refcas.queues import Queue
from ravenna.refcas.state import State
from ravenna.replica.api.edit.validation import branch_of
from ravenna.replica.api.landings import describe_landings
from ravenna.replica.graph.objects import ObjectGraph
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
from ravenna.runtime import Runtime, time_text
from ravenna.units import KIB

_RESULTS_BY_DEFAULT = 20
_RESULTS_MAX = 200  # Each may have the output of a check.
_QUEUES_MAX = 100
_ADDED_MAX = 3  # entries that are given with each candidate
_SUBJECT_LENGTH_MAX = 256
_COMMIT_BYTES_MAX = 128 * KIB  # A larger one is not read for its subject.
_SUBJECTS_IN_A_TURN = 16  # of the event loop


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
        if request.with_subjects and not request.branch:
            raise InvalidArgument("with_subjects needs a branch")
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
                version = state.version
                if request.with_subjects:
                    await self._add_subjects(caller, request.name, queues[0])
                return api.Queues(version=version, queues=queues, change_tag=change_tag)
            await self._merge_queues.wait_for_step(repository)
            repository = await self._open(caller, request.name)

    async def get_landings(self, caller: Caller, request: api.GetLandingsRequest) -> api.Landings:
        """Count a branch's landings over time, and list the latest."""
        state = (await self._open(caller, request.name)).state
        branch = branch_of(state, request.branch)
        landings = describe_landings(state, branch, request.period, self._runtime.now_ms())
        subjects = await self._subjects(caller, request.name, [landing.new for landing in landings.latest])
        for landing in landings.latest:
            landing.subject = subjects[landing.new]
        return landings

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
        queue = snapshot.queue
        progress = QueueProgress(snapshot)
        entries_max = self._limits.api.page_size_max
        if request.HasField("entries_max"):
            entries_max = min(request.entries_max, entries_max)
        results_max = request.results_max if request.HasField("results_max") else _RESULTS_BY_DEFAULT
        ids = list(queue.entries)
        matching = _entries_by(request.actor, queue) if request.actor else ids
        described = api.BranchQueue(
            branch=to_text(branch),
            commit=snapshot.tip.hex(),
            required_checks=gate.checks,
            check_timeout_seconds=gate.timeout_seconds,
            check_retries=gate.retries,
            paused=queue.paused,
            pause_time=time_text(queue.resumed_ms) if queue.resumed_ms else "",
            front_time=time_text(queue.entries[ids[0]].origin.time_ms) if ids else "",
            length=len(ids),
            matching=len(matching),
            entries=map(progress.describe, matching[request.entries_skip :][:entries_max]),
            results=map(
                describe_result, islice(_results(state, branch, request), min(results_max, _RESULTS_MAX))
            ),
        )
        length_before = 0
        for trial in snapshot.chain.trials:
            candidate = describe_candidate(trial, gate.checks, state.statuses, queue.paused)
            if request.with_subjects:
                candidate.added.extend(map(progress.describe, ids[length_before : trial.length][:_ADDED_MAX]))
            described.candidates.append(candidate)
            length_before = trial.length
        return described

    async def _add_subjects(self, caller: Caller, name: str, queue: api.BranchQueue) -> None:
        added = [entry for candidate in queue.candidates for entry in candidate.added]
        entries = [*queue.entries, *queue.results, *added]
        subjects = await self._subjects(caller, name, {entry.head for entry in entries})
        for entry in entries:
            entry.subject = subjects[entry.head]

    async def _subjects(self, caller: Caller, name: str, commits: Iterable[str]) -> dict[str, str]:
        """Read the subjects of some commits, by their ids in hex."""
        subjects = {}
        async with self._snapshots.enter(caller, name) as snapshot:
            for commit in commits:
                subjects[commit] = await _subject(snapshot.objects, bytes.fromhex(commit))
                if not len(subjects) % _SUBJECTS_IN_A_TURN:  # A read may need no I/O.
                    await asyncio.sleep(0)
        return subjects


async def _subject(objects: ObjectGraph, commit: bytes) -> str:
    """Return a commit's subject, or "" if the commit has been collected or is too large to read for that."""
    if not await objects.object_type(commit) or await objects.size(commit) > _COMMIT_BYTES_MAX:
        return ""
    text = await objects.commit_text(commit)
    return subject_of(text.message).decode(errors="backslashreplace")[:_SUBJECT_LENGTH_MAX]


def _entries_by(actor: str, queue: Queue) -> list[int]:
    """Return the ids of the entries whose actor has some text, in any case."""
    text = actor.casefold()
    return [entry_id for entry_id, entry in queue.entries.items() if text in entry.origin.actor.casefold()]


def _results(state: State, branch: bytes, request: api.GetQueuesRequest) -> Iterator[pb.QueueResult]:
    """Yield the results of a branch's queue that pass a request's filters, newest first."""
    actor = request.actor.casefold()
    failures_only = request.failures_only
    for result in reversed(state.queues.results.values()):
        if (failures_only and result.commit) or result.branch != branch:
            continue
        if not actor or actor in result.entry.origin.actor.casefold():
            yield result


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
