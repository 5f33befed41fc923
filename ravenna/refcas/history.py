"""Read a repository's past from its log: changes of refs, and the state at an earlier version."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import NamedTuple

from ravenna.blob import BlobMissing
from ravenna.errors import FailedPrecondition, InvalidArgument
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached
from ravenna.refcas.archive import CHECKPOINTS, Archive, HistoryGone
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.runtime import Threads

_OF_ACCESS = ("rename", "delete", "configure")
_INLINE_VERSIONS_MAX = 512
_FIRST_WINDOW, _WINDOW_MAX = 1024, 65_536  # in versions


class Change(NamedTuple):
    """With no ref, it is one that may have changed who can read the repository, or under which name."""

    version: int
    ref: bytes
    old: bytes
    new: bytes
    time_ms: int
    origin: pb.Origin | None


class ChangeRange(NamedTuple):
    """All changes after one version, through another."""

    after: int
    through: int
    changes: list[Change]
    size_bytes: int


def check_version(version: int, oldest: int, horizon: int, newest: int) -> None:
    if version > newest:
        raise InvalidArgument(f"there is no version {version} yet: the repository is at {newest}")
    if version < oldest:
        cause = "is past retention" if version < horizon else "is from before a restore"
        raise FailedPrecondition(f"version {version} {cause}; the oldest that is left is {oldest}")


def expired(version: int) -> FailedPrecondition:
    return FailedPrecondition(f"version {version} is past retention")


def changes_in(records: Iterable[pb.LogRecord]) -> list[Change]:
    changes = []
    for record in records:
        time_ms = record.time_ms
        for entry in record.entries:
            origins = dict(enumerate(entry.commit.origins))
            for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
                if outcome.refusal:
                    continue
                if transaction.WhichOneof("change") in _OF_ACCESS:
                    changes.append(Change(outcome.version, b"", b"", b"", time_ms, None))
                version, origin = outcome.version, origins.get(transaction.origin)
                changes += [
                    Change(version, update.name, update.expected, update.new, time_ms, origin)
                    for update in transaction.updates
                    if update.expected != update.new
                ]
    return changes


class LogHistory:
    """Of one repository."""

    def __init__(self, repository_id: str, refcas: RefCas, threads: Threads) -> None:
        self._id = repository_id
        self._refcas = refcas
        self._threads = threads

    async def stretch(self, after: int, wait: bool = False) -> ChangeRange:
        """It may start earlier. It ends at `after` only if nothing has happened since."""
        if not (records := await self._records(after, wait)):
            return ChangeRange(after, after, [], 0)
        first, last = records[0].first_version - 1, records[-1].last_version
        size_bytes = sum(record.ByteSize() for record in records)
        if max(last - first, size_bytes >> 8) <= _INLINE_VERSIONS_MAX:
            return ChangeRange(first, last, changes_in(records), size_bytes)
        return ChangeRange(first, last, await self._threads.run(changes_in, records), size_bytes)

    async def backwards(
        self, through: int, floor: int, wanted: Callable[[bytes], bool]
    ) -> AsyncGenerator[tuple[int, list[Change]], None]:
        """The wanted changes after `floor`, newest first, some at a time. Each lot comes with the version
        that the rest go through. The log reads forwards, so this takes ever longer windows of it."""
        window = _FIRST_WINDOW
        while through > floor:
            after = start = max(through - window, floor)
            found, size_bytes = list[Change](), 0
            while after < through:
                stretch = await self.stretch(after)
                start, after = max(min(start, stretch.after), floor), stretch.through
                size_bytes += stretch.size_bytes
                found += [
                    c for c in stretch.changes if start < c.version <= through and c.ref and wanted(c.ref)
                ]
            yield start, found[::-1]
            through, window = start, min(4 * window, _WINDOW_MAX) if size_bytes < 2**22 else window

    async def last_change(self, ref: bytes, through: int, floor: int) -> Change | None:
        async with aclosing(self.backwards(through, floor, ref.__eq__)) as lots:
            async for _, changes in lots:
                if changes:
                    return changes[0]
        return None

    async def state_at(self, version: int, archive: Archive) -> State:
        """Only its refs and its header are of exactly that version."""
        start = max((v for v in (await archive.keys(CHECKPOINTS)).values() if v <= version), default=0)
        try:
            state = await archive.checkpoint(start) if start else State.empty(self._id)
        except BlobMissing:
            raise expired(version) from None
        while state.version < version:
            await self._threads.run(_fold_through, state, await self._records(state.version), version)
        return state

    async def _records(self, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        try:
            return await self._refcas.read_log(self._id, after, wait)
        except HistoryGone:
            raise expired(after) from None


def _fold_through(state: State, records: Iterable[pb.LogRecord], version: int) -> None:
    for record in records:
        if record.last_version > version:
            record = _cut(record, version)
        if record.first_version <= version:
            state.apply(record)


def _cut(record: pb.LogRecord, version: int) -> pb.LogRecord:
    """As if its transactions after this version had been refused."""
    cut = detached(record)
    cut.last_version = version
    for entry in cut.entries:
        for outcome in entry.outcomes:
            if outcome.version > version:
                outcome.refusal = pb.Outcome.MOVED
        if all(outcome.refusal for outcome in entry.outcomes):
            entry.head = b""
    return cut
