"""A repository's archive in the blob store: segments of its log, checkpoints and spilled records.

A segment's key is its first version, and a key is written once. So however many archivers race,
there is one chain of segments, and it can be followed with no listing.

Until a checkpoint covers a segment, the repository cannot load without it. So for that time it has a
*spare*, a second copy that is read if the first is corrupt or missing.
"""

import logging
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, unwrap_large, wrap_parts, wrap_serialized
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

# The archive's directories, under the repository's own.
SEGMENTS = "log"
CHECKPOINTS = "checkpoints"
SPILLS = "spill"
SPARES = "spare"

# The group is the version. Only a spilled record's key has the random suffix.
_KEY = re.compile(r"repos/\w+/\w+/(\d{20})(?:-[0-9a-f]+)?")


class HistoryGone(DataLoss):
    """Records are missing from the log. That is a loss only if their versions are within retention."""


class ArchiveDamaged(DataLoss):
    """A repository's state cannot be rebuilt, since a blob of its archive is corrupt or missing."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"{cause}. Put that blob back from a backup. With no backup, `ravenna restore --roll-back` saves "
            "what came before it; see docs/compaction.md#a-damaged-log"
        )


class StoredSegment(NamedTuple):
    """A segment's records, and their encoding."""

    records: list[pb.LogRecord]
    data: bytes


class _Link(NamedTuple):
    """What it takes to tell whether segments follow one another."""

    place: int  # in the listing
    serial: int
    last_version: int


def repository_prefix(repository_id: str) -> str:
    """Return the prefix of the keys of all of a repository's blobs."""
    return f"repos/{repository_id}"


class Archive:
    """Reads and writes the blobs of one repository's archive. `Journal` decides what to write, and when."""

    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._id = repository_id
        self._prefix = repository_prefix(repository_id)
        self._blobs = blobs
        self._runtime = runtime

    async def segment(self, first_version: int) -> list[pb.LogRecord]:
        """Return the records of the segment that starts at a version, or [] if none does."""
        return list((await self._segment(first_version)).records)

    async def _segment(self, first_version: int) -> pb.ArchiveSegment:
        """Read a segment or else its spare. It is empty if there is neither."""
        try:
            return await self._read(SEGMENTS, first_version)
        except DataLoss as damage:
            with suppress(DataLoss):
                return await self._read(SPARES, first_version)
            if isinstance(damage, BlobMissing):
                return pb.ArchiveSegment()
            raise

    async def _read(self, directory: str, first_version: int) -> pb.ArchiveSegment:
        key = self._key(directory, first_version)
        return unwrap(pb.ArchiveSegment, await self._blobs.get(key), key)

    async def segment_starts(self) -> list[int]:
        """List the first version of each segment, in order, even if only its spare is left."""
        # The spares are listed first, since one goes only when its segment is there.
        spares = await self.keys(SPARES)
        segments = await self.keys(SEGMENTS)
        return sorted({*spares.values(), *segments.values()})

    async def records_after(self, version: int) -> list[pb.LogRecord]:
        """Return the records from the one that holds the next version to the end of its segment, or []."""
        records = await self.segment(version + 1)
        if records:
            return records
        # The version may be in the middle of a segment, which only listing the keys can find.
        starts = await self.segment_starts()
        start = max((start for start in starts if start <= version + 1), default=None)
        if not start:
            return []
        return [record for record in await self.segment(start) if record.last_version > version]

    async def history(self, after: int, through: int) -> AsyncGenerator[pb.LogRecord, None]:
        """Yield the records that hold the versions in a range. Raises `HistoryGone` at one not archived."""
        while after < through:
            records = await self.records_after(after)
            if not records:
                raise self.missing_version_error(after + 1)
            for record in records:
                if record.first_version <= through:
                    yield record
            after = records[-1].last_version

    async def require_history(self, history_version: int, archived_version: int) -> None:
        """Raise `DataLoss` unless all blobs are there that replay the log between two versions.

        It lists them, and reads few. A sweep can make it fail, but only after the history has moved on.
        """
        checkpoints = (await self.keys(CHECKPOINTS)).values()
        starts = [start for start in await self.segment_starts() if start <= archived_version]
        goes_on_from = {archived_version, *(start - 1 for start in starts)}
        bases = [base for base in (0, *checkpoints) if base <= history_version and base in goes_on_from]
        if not bases:
            raise HistoryGone(
                f"{self._prefix} lacks the checkpoint or the segment from which version "
                f"{history_version + 1} is replayed"
            )
        base = max(bases)
        starts = [start for start in starts if start > base]
        if starts:
            first = await self._link(starts, 0)
            last = await self._link(starts, len(starts) - 1) if len(starts) > 1 else first
            await self._require_chain(starts, first, last)
            if last.last_version < archived_version:
                raise self.missing_version_error(last.last_version + 1)

    async def _require_chain(self, starts: Sequence[int], first: _Link, last: _Link) -> None:
        """Raise unless no segment is missing between two. It halves any range whose serials do not tell."""
        distance = last.place - first.place
        if not distance or (first.serial and last.serial - first.serial == distance):
            return
        if distance == 1:
            if first.last_version + 1 != starts[last.place]:
                raise self.missing_version_error(first.last_version + 1)
            return
        middle = await self._link(starts, first.place + distance // 2)
        await self._require_chain(starts, first, middle)
        await self._require_chain(starts, middle, last)

    async def _link(self, starts: Sequence[int], place: int) -> _Link:
        segment = await self._segment(starts[place])
        if not segment.records:
            raise self.missing_version_error(starts[place])
        return _Link(place, segment.serial, segment.records[-1].last_version)

    async def keys(self, directory: str) -> dict[str, int]:
        """List the keys in one of the archive's directories, in order, each with its version."""
        matches = [_KEY.fullmatch(blob.key) async for blob in self._blobs.list(f"{self._prefix}/{directory}")]
        return {match[0]: int(match[1]) for match in matches if match}

    def missing_version_error(self, version: int) -> HistoryGone:
        """Return the error to raise for a version that the archive lacks."""
        return HistoryGone(f"version {version} is missing from {self._prefix}/{SEGMENTS}")

    async def add_segment(self, records: list[pb.LogRecord], serial: int = 0) -> StoredSegment:
        """Store a segment, and return it. Its records are another archiver's if that came first."""
        first_version = records[0].first_version
        data = await self._runtime.threads.run(_encode_segment, records, serial)
        if await self._blobs.create(self._key(SEGMENTS, first_version), data):
            return StoredSegment(records, data)
        theirs = await self.segment(first_version)
        data = await self._runtime.threads.run(_encode_segment, theirs, serial)
        return StoredSegment(theirs, data)

    async def add_spare(self, segment: StoredSegment) -> None:
        """Store the spare of a segment that `add_segment` has returned."""
        await self._blobs.create(self._key(SPARES, segment.records[0].first_version), segment.data)

    async def damage_behind_spare(self, first_version: int) -> DataLoss | None:
        """Return what is wrong with a segment, if it is damaged and its spare is not."""
        try:
            await self._read(SEGMENTS, first_version)
        except DataLoss as damage:
            with suppress(DataLoss):
                await self._read(SPARES, first_version)
                return damage
        return None

    async def mend_segment(self, first_version: int) -> None:
        """Write a segment again from its spare, if it is damaged and the spare is not."""
        damage = await self.damage_behind_spare(first_version)
        if not damage:
            return
        key = self._key(SEGMENTS, first_version)
        with suppress(BlobMissing):  # Another sweep has mended it, and taken the spare.
            data = await self._blobs.get(self._key(SPARES, first_version))
            damaged = await self._blobs.get_tagged(key)
            if damaged:
                await self._blobs.replace(key, data, damaged.tag)
            else:
                await self._blobs.create(key, data)
            log.warning("a segment of a log was mended from its spare", extra={"cause": str(damage)})

    async def checkpoint(self, version: int) -> State:
        """Load the checkpoint of exactly this version, or raise `BlobMissing`."""
        key = self._key(CHECKPOINTS, version)
        data = await self._blobs.get(key)
        return await self._runtime.threads.run(
            lambda: State.from_checkpoint(unwrap_large(pb.Checkpoint, data, key))
        )

    async def readable_checkpoint(self, version: int) -> State:
        """Load the checkpoint of this version, or if that is damaged, an earlier state to replay from.

        Raises the checkpoint's own error if the log from before it has been swept.
        """
        try:
            return await self.checkpoint(version)
        except DataLoss as damage:
            segment_starts = set(await self.segment_starts())
            # A segment ends at each checkpoint, so one starts just after it.
            for earlier in reversed([0, *(await self.keys(CHECKPOINTS)).values()]):
                if earlier < version and earlier + 1 in segment_starts:
                    with suppress(DataLoss):
                        state = await self.checkpoint(earlier) if earlier else State.empty(self._id)
                        log.warning("a damaged checkpoint was passed over", extra={"cause": str(damage)})
                        return state
            raise

    async def add_checkpoint(self, state: State) -> int:
        """Store a checkpoint, and return its size in bytes.

        The state must be the caller's own copy, since a thread reads it.
        """
        data = await self._runtime.threads.run(lambda: wrap_parts(state.checkpoint_parts()))
        await self._blobs.create(self._key(CHECKPOINTS, state.version), data)
        return len(data)

    async def add_checkpoint_by_replay(self, version_max: int) -> None:
        """See that the last segment which ends by this version has a checkpoint. Raises `DataLoss`."""
        checkpoints = (await self.keys(CHECKPOINTS)).values()
        start = max((version for version in checkpoints if version <= version_max), default=0)
        state = None
        version = start
        while version < version_max:
            records = await self.segment(version + 1)
            if not records or records[-1].last_version > version_max:
                break
            if state is None:  # It may be large, so it is loaded only if there is something to replay.
                state = await self.checkpoint(start) if start else State.empty(self._id)
            await self._runtime.threads.run(apply_all, state, records)
            version = state.version
        if state is not None:
            await self.add_checkpoint(state)

    async def spill(self, last_version: int, data: bytes) -> str:
        """Store an encoded record that is too large for the log store, and return its key."""
        # Two sequencers may each spill a record for this version, and only one will get to append it.
        key = f"{self._key(SPILLS, last_version)}-{self._runtime.new_id()}"
        await self._blobs.upload(key, [data])
        return key

    async def spilled(self, key: str) -> pb.LogRecord:
        """Read a spilled record, or raise `BlobMissing`."""
        return unwrap(pb.LogRecord, await self._blobs.get(key), key)

    def _key(self, directory: str, version: int) -> str:
        return f"{self._prefix}/{directory}/{version:020d}"


def _encode_segment(records: list[pb.LogRecord], serial: int) -> bytes:
    """Encode a segment, one record at a time.

    Joined encodings of a protobuf message read as one message with all their records.

    A single call for the whole segment would hold the interpreter, and so the event loop, for too long.
    """
    parts = [pb.ArchiveSegment(records=[record]).SerializeToString() for record in records]
    parts.append(pb.ArchiveSegment(serial=serial).SerializeToString())
    return wrap_serialized(b"".join(parts))


def apply_all(state: State, records: Sequence[pb.LogRecord]) -> None:
    """Apply records to a state, in order. With a whole segment of them, this blocks."""
    for record in records:
        state.apply(record)


def discarded_tips(record: pb.LogRecord) -> set[bytes]:
    """Return the tips that a record replaced or deleted, except by a known fast-forward."""
    tips = set()
    for entry in record.entries:
        for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
            if outcome.refusal:
                continue
            for update in transaction.updates:
                if not update.fast_forward and update.expected:
                    tips.add(update.expected)
    return tips
