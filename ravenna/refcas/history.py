"""Read a repository's past from its log: changes of refs, and the state at an earlier version."""

import math
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from ravenna.blob import BlobMissing
from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas.archive import CHECKPOINTS, Archive, HistoryGone
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.refcas.transactions import status_record
from ravenna.runtime import Threads
from ravenna.units import MIB

# What a `RefChange` that sets a status has in place of a ref. No pattern of refs matches it.
STATUS = b"status"
# Likewise for an action: something that was done to the repository itself, its settings or a merge queue.
ACTION = b"action"

# The changes that are actions. All others are steps of maintenance.
_ACTIONS = frozenset(
    ["create", "rename", "delete", "undelete", "restore", "set_head", "configure", "ban", "lift_ban"]
)
_CANCELLED = "cancelled"  # the outcome of an entry that was taken out of its queue

TIME_MS_MAX = 2**63 - 1

# After one of these changes, a subscriber's right to read must be checked again.
_ACCESS_CHANGES = ("rename", "delete", "configure")

# Records of more versions than this are decoded in a thread. Every `_BYTES_PER_VERSION` bytes count as one
# version.
_INLINE_VERSIONS_MAX = 512
_BYTES_PER_VERSION = 256

# The windows in which the log is read backwards.
_FIRST_WINDOW_VERSIONS = 1024
_WINDOW_VERSIONS_MAX = 65_536
_WINDOW_GROWTH = 4
_LARGE_WINDOW_BYTES = 4 * MIB  # After one of this size, they stop growing.


class MoveStep(NamedTuple):
    """The part of a ref's move that one request is responsible for."""

    origin: pb.Origin | None
    old: bytes
    new: bytes  # the same as `old` for a queue's entry that had nothing to add
    result: pb.QueueResult | None  # if it was an entry of a merge queue


class RefChange(NamedTuple):
    """One move of one ref. An empty `old` is a creation, and an empty `new` a deletion.

    With an empty `ref`, it marks a transaction that may have changed who can read the repository, or its
    name. With the `ref` `STATUS`, it is a status that was set, and with `ACTION` an action.
    """

    version: int
    ref: bytes
    old: bytes
    new: bytes
    time_ms: int
    origin: pb.Origin | None
    status: pb.Status | None = None
    landed: Sequence[pb.QueueResult] = ()  # if a merge queue has moved its branch, the entries that it landed
    action: pb.Action | None = None

    def steps(self) -> list[MoveStep]:
        """Split the move by who asked for it, oldest first. A merge queue lands several entries in one."""
        steps = []
        old = self.old
        for result in self.landed:
            steps.append(MoveStep(result.entry.origin, old, result.commit, result))
            old = result.commit
        return steps or [MoveStep(self.origin, self.old, self.new, None)]


class ChangeRange(NamedTuple):
    """All changes after one version, through another."""

    after: int
    through: int
    changes: list[RefChange]
    size_bytes: int  # of the records that they came from


def _any_ref(ref: bytes) -> bool:
    return ref not in (STATUS, ACTION)


class Query(NamedTuple):
    """What a search of the history selects. A change must pass every filter that is set.

    With a token, an actor or a branch, the moves of merge queues are first split by `split_landings`.
    """

    wanted: Callable[[bytes], bool] = _any_ref  # It is given a ref, `STATUS` or `ACTION`.
    token_id: str = ""
    actor: str = ""
    branch: bytes = b""
    since_ms: int = 0
    until_ms: int = TIME_MS_MAX
    only_actions: bool = False
    with_issued: bool = False  # `token_id` also stands for the tokens that it has issued.
    # These two only save work. Every wanted ref starts with one of the prefixes, if there are any.
    ref_prefixes: tuple[bytes, ...] = ()
    first_window_versions: int = _FIRST_WINDOW_VERSIONS

    @property
    def splits_landings(self) -> bool:
        """Whether each entry that a merge queue landed is a change of its own."""
        return bool(self.token_id or self.actor or self.branch)

    @property
    def is_narrow(self) -> bool:
        """Whether it has a filter that the history index can serve."""
        return self.splits_landings or self.only_actions or (self.since_ms, self.until_ms) != (0, TIME_MS_MAX)

    def is_for(self, token_id: str, issuer_id: str) -> bool:
        """Tell whether a token, which has this issuer, passes the filter by `token_id`."""
        return self.token_id == token_id or (self.with_issued and self.token_id == issuer_id)

    def selects(self, change: RefChange) -> bool:
        """Tell whether a change passes the filters."""
        origin = change.origin
        if self.token_id and not (origin and self.is_for(origin.token_id, origin.issuer_id)):
            return False
        if self.actor and not (origin and origin.actor == self.actor):
            return False
        if self.branch and change.ref != self.branch:
            return False
        if self.only_actions and not change.action:
            return False
        return self.since_ms <= change.time_ms <= self.until_ms and self.wanted(change.ref)

    def changes_in(self, records: Iterable[pb.LogRecord]) -> list[RefChange]:
        """List the changes in some records that pass the filters, in order."""
        changes = changes_in(filter(self._may_match, records), with_actions=True)
        return list(filter(self.selects, split_landings(changes) if self.splits_landings else changes))

    def _may_match(self, record: pb.LogRecord) -> bool:
        """Tell whether a record may have a change that passes. That is far quicker than to decode it."""
        if self.only_actions:
            transactions = (one for entry in record.entries for one in entry.commit.transactions)
            return any(one.WhichOneof("change") or one.HasField("queue") for one in transactions)
        if not (self.token_id or self.actor or self.ref_prefixes):
            return True
        data = record.SerializeToString()
        has_ref = not self.ref_prefixes or any(prefix in data for prefix in self.ref_prefixes)
        return has_ref and self.token_id.encode() in data and self.actor.encode() in data


class Found(NamedTuple):
    """What one step of a search has found, which may be nothing."""

    changes: list[RefChange]  # newest first
    unread_version: int  # the newest version of which anything is still to come
    # The work of the step, as a number of versions scanned. Unless it is zero, the step has ended between two
    # versions, so that another search can go on from `unread_version`.
    cost_versions: int


_Decoder = Callable[[Iterable[pb.LogRecord]], list[RefChange]]


def check_version(version: int, oldest: int, horizon: int, newest: int) -> None:
    """Raise unless a version that a user asked for is between `oldest` and `newest`.

    `horizon`, the retention horizon, only decides how the error is worded.
    """
    if version > newest:
        raise InvalidArgument(f"there is no version {version} yet: the repository is at {newest}")
    if version < oldest:
        cause = "is past retention" if version < horizon else "is from before a restore"
        raise FailedPrecondition(f"version {version} {cause}; the oldest that is left is {oldest}")


def past_retention_error(version: int) -> FailedPrecondition:
    """Return the error to raise for a version whose records have been swept."""
    return FailedPrecondition(f"version {version} is past retention")


def changes_in(records: Iterable[pb.LogRecord], with_actions: bool = False) -> list[RefChange]:
    """List the changes in some records, in order. Refused and empty updates are left out.

    With `with_actions`, there are actions in place of the changes with an empty `ref`.
    """
    changes = []
    for record in records:
        time_ms = record.time_ms
        for entry in record.entries:
            origins = dict(enumerate(entry.commit.origins))
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:
                    continue
                version = outcome.version
                origin = origins.get(transaction.origin)
                kind = transaction.WhichOneof("change")
                is_by_queue = transaction.HasField("queue")
                if not with_actions:
                    if kind in _ACCESS_CHANGES:
                        changes.append(RefChange(version, b"", b"", b"", time_ms, None))
                elif kind in _ACTIONS or (is_by_queue and _is_queue_action(transaction.queue)):
                    previous = entry.previous if entry.HasField("previous") else None
                    action = pb.Action(transaction=transaction, previous=previous)
                    changes.append(RefChange(version, ACTION, b"", b"", time_ms, origin, action=action))
                if is_by_queue:
                    changes += _changes_by_queue(transaction, version, time_ms, origin)
                    continue
                if transaction.HasField("status"):
                    status = status_record(entry.commit, transaction, version, time_ms)
                    changes.append(RefChange(version, STATUS, b"", b"", time_ms, origin, status))
                changes += [
                    RefChange(version, update.name, update.expected, update.new, time_ms, origin)
                    for update in transaction.updates
                    if update.expected != update.new
                ]
    return changes


def split_landings(changes: Iterable[RefChange]) -> Iterator[RefChange]:
    """Replace each move of a merge queue by one for each entry that added something, with its origin."""
    for change in changes:
        if not change.landed:
            yield change
            continue
        for origin, old, new, result in change.steps():
            if result and old != new:
                yield change._replace(origin=origin, old=old, new=new, landed=[result])


def cancelled_entries(change: pb.QueueChange) -> list[int]:
    """Return the ids of the entries that a change of a merge queue cancels."""
    return [result.entry.id for result in change.results if result.ending.outcome == _CANCELLED]


def _is_queue_action(change: pb.QueueChange) -> bool:
    return change.HasField("paused") or bool(change.to_front or cancelled_entries(change))


def _changes_by_queue(
    transaction: pb.Transaction, version: int, time_ms: int, origin: pb.Origin | None
) -> Iterator[RefChange]:
    for update in transaction.updates:
        change = RefChange(version, update.name, update.expected, update.new, time_ms, origin)
        if update.name == transaction.queue.branch:
            change = change._replace(landed=[result for result in transaction.queue.results if result.commit])
        if update.expected != update.new:
            yield change


class LogHistory:
    """Reads one repository's past through `RefCas.read_log`. It raises for what is past retention."""

    def __init__(self, repository_id: str, refcas: RefCas, threads: Threads) -> None:
        self._id = repository_id
        self._refcas = refcas
        self._threads = threads

    async def changes_after(
        self, after: int, wait: bool = False, decode: _Decoder = changes_in
    ) -> ChangeRange:
        """Read the next changes after a version. With `wait`, it waits a little if there are none.

        The range is of whole records, and so may start earlier. It ends at `after` only if nothing has
        happened since.
        """
        records = await self._records(after, wait)
        if not records:
            return ChangeRange(after, after, [], 0)
        start = records[0].first_version - 1
        through = records[-1].last_version
        size_bytes = sum(record.ByteSize() for record in records)
        if max(through - start, size_bytes // _BYTES_PER_VERSION) <= _INLINE_VERSIONS_MAX:
            changes = decode(records)
        else:
            changes = await self._threads.run(decode, records)
        return ChangeRange(start, through, changes, size_bytes)

    async def backwards(
        self,
        through: int,
        floor: int,
        wanted: Callable[[bytes], bool],
        decode: _Decoder = changes_in,
        window_versions: int = _FIRST_WINDOW_VERSIONS,
    ) -> AsyncGenerator[tuple[int, list[RefChange]], None]:
        """Yield the changes of the wanted refs, from version `through` back to just after `floor`.

        The log reads only forwards, so this takes ever longer windows of it. For each it yields the newest
        version that is still to come, and the window's changes, newest first.
        """
        while through > floor:
            start = max(through - window_versions, floor)
            read_through = start
            found: list[RefChange] = []
            size_bytes = 0
            while read_through < through:
                stretch = await self.changes_after(read_through, decode=decode)
                # If the first record begins before the window, widen the window rather than read it twice.
                start = max(min(start, stretch.after), floor)
                read_through = stretch.through
                size_bytes += stretch.size_bytes
                for change in stretch.changes:
                    if start < change.version <= through and change.ref and wanted(change.ref):
                        found.append(change)
            yield start, found[::-1]
            through = start
            if size_bytes < _LARGE_WINDOW_BYTES:
                window_versions = min(_WINDOW_GROWTH * window_versions, _WINDOW_VERSIONS_MAX)

    async def last_change(self, ref: bytes, through: int, floor: int) -> RefChange | None:
        """Return the newest change of a ref after `floor` and through `through`, if there is one."""
        async with aclosing(self.backwards(through, floor, ref.__eq__)) as windows:
            async for _, changes in windows:
                if changes:
                    return changes[0]
        return None

    async def search(self, query: Query, through: int, floor: int) -> AsyncGenerator[Found, None]:
        """Yield what a query selects, from version `through` back to just after `floor`, by a plain scan."""
        windows = self.backwards(through, floor, query.wanted, query.changes_in, query.first_window_versions)
        async with aclosing(windows):
            async for unread_version, changes in windows:
                # A restore skips very many versions, which cost nothing to read.
                yield Found(changes, unread_version, min(through - unread_version, _WINDOW_VERSIONS_MAX))
                through = unread_version

    async def selected(
        self, query: Query, through: int, floor: int, versions_max: float = math.inf
    ) -> AsyncGenerator[RefChange, None]:
        """Like `search`, one change at a time. It raises rather than scan more than `versions_max`."""
        cost_versions = 0
        async with aclosing(self.search(query, through, floor)) as stretches:
            async for found in stretches:
                for change in found.changes:
                    yield change
                cost_versions += found.cost_versions
                if cost_versions > versions_max and found.unread_version > floor:
                    raise LimitExceeded(
                        f"that needs a scan of over {versions_max} versions that the history index does not "
                        "cover; `ravenna compact` brings the index up to date"
                    )

    def by_token(
        self, token_id: str, through: int, floor: int, since_ms: int = 0
    ) -> AsyncGenerator[RefChange, None]:
        """Yield one token's changes of refs after version `floor` and through `through`, newest first.

        Each entry of the token's that a merge queue landed is one, with that entry's part of the move.
        Changes from before `since_ms` are left out.
        """
        assert token_id  # An empty one would select everyone's.
        return self.selected(Query(token_id=token_id, since_ms=since_ms), through, floor)

    async def state_at(self, version: int, archive: Archive) -> State:
        """Rebuild the state at an earlier version, from the checkpoint before it.

        Only its refs and its header are of exactly that version: it may list packs from later in the same
        record.
        """
        checkpoints = (await archive.keys(CHECKPOINTS)).values()
        start = max((checkpoint for checkpoint in checkpoints if checkpoint <= version), default=0)
        try:
            state = await archive.readable_checkpoint(start) if start else State.empty(self._id)
        except BlobMissing:
            raise past_retention_error(version) from None
        while state.version < version:
            records = await self._records(state.version)
            await self._threads.run(_apply_through, state, records, version)
        return state

    async def _records(self, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        try:
            return await self._refcas.read_log(self._id, after, wait)
        except HistoryGone:
            raise past_retention_error(after) from None


def _apply_through(state: State, records: Iterable[pb.LogRecord], version: int) -> None:
    for record in records:
        if record.last_version > version:
            record = _cut(record, version)
        if record.first_version <= version:
            state.apply(record)


def _cut(record: pb.LogRecord, version: int) -> pb.LogRecord:
    """Return a copy of a record in which the transactions after this version count as refused."""
    cut = copy_message(record)
    cut.last_version = version
    for entry in cut.entries:
        for outcome in entry.outcomes:
            if outcome.version > version:
                outcome.refusal = pb.Outcome.MOVED
        if all(outcome.refusal for outcome in entry.outcomes):
            entry.head = b""
    return cut
