"""The merge queues of a repository, as part of its state. Pure.

This only keeps them. A replica decides what happens to a queue (`replica/land/merge_queue/`), and sends that
as a `pb.QueueChange`. Its conditions make a change that was planned from an outdated queue fail.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from ravenna.git.refnames import QUEUED
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.units import MIB

# Every node replays the same records, so these bounds are part of the storage format.
_RESULT_BYTES_MAX = 4 * MIB  # Past this, the oldest results are forgotten.
_COUNTED_CHANGES_MAX = 512  # Past this, the counts of passes and failures are halved, to favour the new.


def entry_ref(branch: bytes, head: bytes) -> bytes:
    """The ref that keeps an entry's commits. To create it is also what keeps a head from joining twice."""
    return b"%s%s/%s" % (QUEUED, hashlib.sha256(branch).hexdigest()[:16].encode(), head.hex().encode())


@dataclass
class Queue:
    """The merge queue of one branch. `pb.Queue` explains the fields."""

    serial: int = 0
    paused: bool = False
    resumed_ms: int = 0
    entries: dict[int, pb.QueueEntry] = field(default_factory=dict)  # by id, the front first
    builds: dict[int, pb.Build] = field(default_factory=dict)  # by the id of the entry
    candidates: dict[bytes, pb.Candidate] = field(default_factory=dict)  # by ref
    passed: int = 0
    failed: int = 0
    # These two index the entries, so that nothing need read them all. A head is in a queue only once.
    ids_by_head: dict[bytes, int] = field(default_factory=dict)
    counts_by_token: dict[str, int] = field(default_factory=dict)  # by the token's id

    def add(self, entry: pb.QueueEntry) -> None:
        """Put an entry at the back."""
        self.entries[entry.id] = entry
        self.ids_by_head[entry.head] = entry.id
        token_id = entry.origin.token_id
        self.counts_by_token[token_id] = self.counts_by_token.get(token_id, 0) + 1

    def remove(self, entry_id: int) -> None:
        """Take an entry out."""
        entry = self.entries.pop(entry_id)
        del self.ids_by_head[entry.head]
        token_id = entry.origin.token_id
        self.counts_by_token[token_id] -= 1
        if not self.counts_by_token[token_id]:
            del self.counts_by_token[token_id]

    def copy(self) -> "Queue":
        """Return a copy that later changes to this queue do not affect."""
        return replace(
            self,
            entries=self.entries.copy(),
            builds=self.builds.copy(),
            candidates=self.candidates.copy(),
            ids_by_head=self.ids_by_head.copy(),
            counts_by_token=self.counts_by_token.copy(),
        )


class Queues:
    """All merge queues of a repository, and what became of the entries that have lately left them."""

    def __init__(self, queues: Iterable[pb.Queue] = (), results: Iterable[pb.QueueResult] = ()) -> None:
        self.by_branch = {stored.branch: _decode(stored) for stored in queues}
        self.results: OrderedDict[int, pb.QueueResult] = OrderedDict()  # by the entry's id, oldest first
        self._result_bytes = 0
        for result in results:
            self._add_result(copy_message(result))

    def of(self, branch: bytes) -> Queue:
        """Return a branch's queue, which is an empty one if it has none."""
        return self.by_branch.get(branch) or Queue()

    def branch_of(self, entry_id: int) -> bytes | None:
        """Return the branch in whose queue an entry is, if it is in any."""
        return next((branch for branch, queue in self.by_branch.items() if entry_id in queue.entries), None)

    def is_candidate(self, ref: bytes) -> bool:
        """Whether a ref is that of a candidate."""
        return any(ref in queue.candidates for queue in self.by_branch.values())

    def candidate_refs(self) -> set[bytes]:
        """Return the refs of all candidates."""
        return {ref for queue in self.by_branch.values() for ref in queue.candidates}

    def apply(self, change: pb.QueueChange, version: int, time_ms: int) -> None:
        """Apply an accepted change, which has taken this version."""
        queue = self.by_branch.setdefault(change.branch, Queue(serial=version))
        if change.HasField("join"):  # Whatever has been planned stays true, so the serial stays too.
            entry = copy_message(change.join)
            entry.id = version
            queue.add(entry)
            return

        queue.serial = version
        for result in map(copy_message, change.results):
            result.version = version
            result.time_ms = time_ms
            _remove_entry(queue, result)
            result.entry.origin.ClearField("push_options")  # The log has them, and they may be large.
            result.entry.origin.ClearField("path_rules")
            self._add_result(result)
        _change_builds(queue, change, version, time_ms)
        if change.to_front in queue.entries:
            queue.entries = {change.to_front: queue.entries[change.to_front]} | queue.entries
        if change.HasField("paused") and change.paused != queue.paused:
            queue.paused = change.paused
            queue.resumed_ms = time_ms
        if not (queue.entries or queue.candidates or queue.paused):
            del self.by_branch[change.branch]

    def drop_results(self, through_version: int, before_ms: int) -> None:
        """Forget the results that are no newer than both a version and a time."""
        while self.results:
            oldest = next(iter(self.results.values()))
            if oldest.version > through_version or oldest.time_ms >= before_ms:
                return
            self._drop_oldest_result()

    def encode(self) -> list[pb.Queue]:
        """Return the queues for a checkpoint."""
        return [_encode(branch, queue) for branch, queue in self.by_branch.items()]

    def copy(self) -> "Queues":
        """Return a copy that later changes to these do not affect."""
        copy = Queues()
        copy.by_branch = {branch: queue.copy() for branch, queue in self.by_branch.items()}
        copy.results = self.results.copy()
        copy._result_bytes = self._result_bytes
        return copy

    def _add_result(self, result: pb.QueueResult) -> None:
        self.results[result.entry.id] = result
        self._result_bytes += result.ByteSize()
        while self._result_bytes > _RESULT_BYTES_MAX:
            self._drop_oldest_result()

    def _drop_oldest_result(self) -> None:
        _, oldest = self.results.popitem(last=False)
        self._result_bytes -= oldest.ByteSize()


def _remove_entry(queue: Queue, result: pb.QueueResult) -> None:
    """Take an entry out, and count it if a check has passed or failed it."""
    queue.remove(result.entry.id)
    build = queue.builds.pop(result.entry.id, None)
    if result.ending.HasField("status"):
        queue.failed += 1
    elif result.commit and build and build.commit != build.onto:
        queue.passed += 1
    if queue.passed + queue.failed > _COUNTED_CHANGES_MAX:
        queue.passed //= 2
        queue.failed //= 2


def _change_builds(queue: Queue, change: pb.QueueChange, version: int, time_ms: int) -> None:
    if change.HasField("kept_builds"):
        front = islice(queue.entries, change.kept_builds)
        queue.builds = {entry_id: queue.builds[entry_id] for entry_id in front}
    for build in change.builds:
        queue.builds[build.entry_id] = copy_message(build)
    for ref in change.dropped_candidates:
        del queue.candidates[ref]
    for candidate in map(copy_message, change.candidates):
        candidate.version = version
        candidate.time_ms = time_ms
        queue.candidates[candidate.ref] = candidate


def _encode(branch: bytes, queue: Queue) -> pb.Queue:
    return pb.Queue(
        branch=branch,
        serial=queue.serial,
        paused=queue.paused,
        resumed_ms=queue.resumed_ms,
        entries=queue.entries.values(),
        builds=queue.builds.values(),
        candidates=queue.candidates.values(),
        passed=queue.passed,
        failed=queue.failed,
    )


def _decode(stored: pb.Queue) -> Queue:
    queue = Queue(
        serial=stored.serial,
        paused=stored.paused,
        resumed_ms=stored.resumed_ms,
        builds={build.entry_id: copy_message(build) for build in stored.builds},
        candidates={candidate.ref: copy_message(candidate) for candidate in stored.candidates},
        passed=stored.passed,
        failed=stored.failed,
    )
    for entry in stored.entries:
        queue.add(copy_message(entry))
    return queue
