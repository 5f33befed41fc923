"""Put several landings into a merge queue at once, with their objects in one pack.

Each is first tried on the branch as it is. So one that conflicts with the branch itself, or that has landed
already, is told so at once, and does not wait for the whole queue.
"""

from functools import partial
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Unavailable
from ravenna.git.receive import SQUASH, Command
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.gates import RESERVED, is_reserved
from ravenna.refcas.queues import entry_ref
from ravenna.replica.land.lander import Lander, Landing, LandingResources, earlier_result
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.merge_queue.writing import commit_writes
from ravenna.replica.land.pending_commit import PendingCommit, make_commit
from ravenna.replica.land.result import QUEUED, UNCHANGED, LandingResult
from ravenna.replica.land.reverting.targets import PendingRevert
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import Provenance, QueueWrite
from ravenna.units import size_text


class _TentativeResult(NamedTuple):
    """The result of a landing. If it is `QUEUED` with no id yet, that comes from the write for its `head`."""

    result: LandingResult | RavennaError
    head: bytes = b""


class JoiningBatch:
    """One try to add several landings to a branch's merge queue. It is used as a `LandingBatch` is."""

    def __init__(
        self, repository: Repository, branch: bytes, mainline: Mainline, resources: LandingResources
    ) -> None:
        self._repository = repository
        self._branch = branch
        self._pipeline = resources.pipeline
        self._limits = resources.runtime.limits
        self._lander = Lander(repository, mainline, resources, branch)

        # The state moves at every await, so the starting point is noted here.
        state = repository.state
        self._version = state.version
        self._tip = state.refs.oid(branch)
        self._queued_ids = state.queues.of(branch).ids_by_head.copy()
        self._queued_entries = state.queues.of(branch).entries.copy()

        self._writes: dict[bytes, QueueWrite] = {}  # by the head that joins
        self._results: list[_TentativeResult] = []  # one for each landing

    @property
    def is_full(self) -> bool:
        """Whether to add no more."""
        return len(self._results) >= self._limits.landing.landing_batch_max or self._lander.is_full

    def has_idempotency_key_of(self, landing: Landing) -> bool:
        """Tell whether a write has this landing's key, which must then wait for the next batch."""
        key = landing.provenance.key
        return bool(key) and any(write.provenance.key == key for write in self._writes.values())

    async def add(self, landing: Landing) -> None:
        """Find out whether a landing is to join the queue. If it fails, the error becomes its result."""
        objects = self._lander.objects
        savepoint = objects.savepoint()
        write_count = len(self._writes)
        result = await self._lander.result_of(partial(self._work_out, landing))
        if len(self._writes) == write_count:
            objects.roll_back(savepoint)
        elif landing.pushed:
            self._lander.pushed_bytes += landing.pushed.entry_bytes
        if isinstance(result, LandingResult) and result.outcome == QUEUED and not result.entry_id:
            self._results.append(_TentativeResult(result._replace(commit=b""), head=result.commit))
        else:
            self._results.append(_TentativeResult(result))

    async def commit(self) -> list[LandingResult | RavennaError]:
        """Write the batch, and return the results in order. Any beyond its end must be tried again."""
        ids: dict[bytes, int] = {}
        if self._writes:
            writes = list(self._writes.values())
            versions = await commit_writes(
                writes, self._repository, self._pipeline, await self._lander.pack()
            )
            ids = dict(zip(self._writes, versions, strict=True))
        results: list[LandingResult | RavennaError] = []
        for result, head in self._results:
            if head and not ids[head]:  # It has joined through another replica, as the next try will find.
                break
            if isinstance(result, LandingResult):
                entry_id = ids.get(head) or result.entry_id
                result = result._replace(
                    entry_id=entry_id, version=result.version or entry_id or self._version
                )
            results.append(result)
        return results

    async def _work_out(self, landing: Landing) -> LandingResult:
        """Return a landing's final result, or else `QUEUED` with its entry's id or with its head."""
        repeat = earlier_result(landing, self._repository.state, self._branch, self._tip)
        if repeat:
            return repeat
        if is_reserved(self._repository.state.header.settings.rules, self._branch):
            raise FailedPrecondition(RESERVED)
        head = landing.head
        origin = landing.provenance.origin
        if isinstance(head, PendingCommit):
            # It is made on what its author has seen, and the queue applies its changes from there.
            parent = head.base or self._tip
            lander = self._lander
            made = await make_commit(
                lander.objects,
                parent,
                head,
                lander.committer(origin),
                lander.lfs_files(origin),
                is_for_queue=bool(self._tip),
            )
            if made.outcome == UNCHANGED:
                return LandingResult(UNCHANGED, self._tip)
            await lander.check_paths(parent, made.commit, origin)
            return self._join(made.commit, landing, only_own_changes=bool(self._tip))

        if isinstance(head, PendingRevert):
            trial = await self._lander.land(self._tip, head, origin)
            if trial.outcome == UNCHANGED:
                return trial
            # The entry's ref keeps these commits, and so the targets, from being collected.
            return self._join(trial.commit, landing, only_own_changes=False)

        if head not in self._queued_ids and head not in self._writes:
            objects = self._lander.objects
            if landing.pushed:
                objects.add_pushed(landing.pushed.objects, landing.pushed.entries)
            savepoint = objects.savepoint()
            trial = await self._lander.land(self._tip, head, origin, landing.squash_message)
            objects.roll_back(savepoint)
            if trial.outcome == UNCHANGED:
                return trial
        return self._join(head, landing, only_own_changes=False)

    def _join(self, head: bytes, landing: Landing, only_own_changes: bool) -> LandingResult:
        """Add the write that makes an entry of a head, unless it has one. Raises if there is no room."""
        if head in self._queued_ids:
            entry_id = self._queued_ids[head]
            _check_lands_alike(self._queued_entries[entry_id], landing)
            return LandingResult(QUEUED, entry_id=entry_id)
        if head in self._writes:
            _check_lands_alike(self._writes[head].change.join, landing)
        else:
            provenance = landing.provenance
            revert = landing.head.to_record() if isinstance(landing.head, PendingRevert) else None
            self._check_room(provenance.origin, revert.message if revert else landing.squash_message)
            origin = copy_message(provenance.origin)
            origin.refs_max = 0  # The queue's refs are the server's, and count against no token.
            entry = pb.QueueEntry(
                head=head,
                origin=origin,
                only_own_changes=only_own_changes,
                squash_message=landing.squash_message,
                revert=revert,
            )
            self._writes[head] = QueueWrite(
                change=pb.QueueChange(branch=self._branch, join=entry),
                commands=[Command(entry_ref(self._branch, head), b"", head)],
                provenance=Provenance(origin, provenance.key, provenance.digest),
            )
        return LandingResult(QUEUED, head)

    def _check_room(self, origin: pb.Origin, message: bytes) -> None:
        limits = self._limits.queue
        if len(self._queued_ids) + len(self._writes) >= limits.queue_entries_max:
            raise Unavailable(
                f"the merge queue has its limit of {limits.queue_entries_max} changes; try again"
            )
        if sum(map(len, origin.push_options)) > limits.entry_options_bytes_max:
            limit = size_text(limits.entry_options_bytes_max)
            raise LimitExceeded(f"the push options are over the limit of {limit} for a merge queue")
        if len(message) > limits.entry_message_bytes_max:
            limit = size_text(limits.entry_message_bytes_max)
            raise LimitExceeded(f"the message is over the limit of {limit} for a merge queue")


def _check_lands_alike(entry: pb.QueueEntry, landing: Landing) -> None:
    """Raise unless an entry with the same head can stand for a landing, which must squash as it does."""
    is_squash = SQUASH in entry.origin.push_options
    wants_squash = SQUASH in landing.provenance.origin.push_options
    if (is_squash, entry.squash_message) == (wants_squash, landing.squash_message):
        return
    how = "to be squashed" if is_squash else "not to be squashed"
    if is_squash and wants_squash:
        how = "with another message"
    raise FailedPrecondition(f"the commits are in the merge queue already, {how}; cancel that entry first")
