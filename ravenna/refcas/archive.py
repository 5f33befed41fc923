"""A repository's archive in the blob store: segments of its log, checkpoints and spilled records.

A segment's key is its first version, and a key is written once. So however many archivers race,
there is one chain of segments, and it can be followed with no listing.
"""

import re
from collections.abc import AsyncGenerator

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap, wrap_serialized
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

SEGMENTS, CHECKPOINTS, SPILLS = "log", "checkpoints", "spill"

_KEY = re.compile(r"repos/\w+/\w+/(\d{20})(?:-[0-9a-f]+)?")


class HistoryGone(DataLoss):
    """A loss only if the versions asked for are within retention."""


def repository_folder(repository_id: str) -> str:
    return f"repos/{repository_id}"


class Archive:
    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._folder = repository_folder(repository_id)
        self._blobs = blobs
        self._runtime = runtime

    async def segment(self, first_version: int) -> list[pb.LogRecord]:
        """The records of the segment that starts at a version, if one does."""
        key = self._key(SEGMENTS, first_version)
        try:
            return list(unwrap(pb.ArchiveSegment, await self._blobs.get(key), key).records)
        except BlobMissing:
            return []

    async def records_after(self, version: int) -> list[pb.LogRecord]:
        """From the record that holds the next version to the end of its segment, if it is archived."""
        if records := await self.segment(version + 1):
            return records
        starts = (await self.keys(SEGMENTS)).values()
        start = max((start for start in starts if start <= version + 1), default=None)
        records = await self.segment(start) if start else []
        return [record for record in records if record.last_version > version]

    async def history(self, after: int, through: int) -> AsyncGenerator[pb.LogRecord, None]:
        """The records that hold the versions in a range, all of which have been archived."""
        while after < through:
            if not (records := await self.records_after(after)):
                raise self.gone(after + 1)
            for record in records:
                if record.first_version <= through:
                    yield record
            after = records[-1].last_version

    async def keys(self, kind: str) -> dict[str, int]:
        """The keys of the segments, checkpoints or spilled records, in order, with their versions."""
        matches = [_KEY.fullmatch(blob.key) async for blob in self._blobs.list(f"{self._folder}/{kind}")]
        return {match[0]: int(match[1]) for match in matches if match}

    def gone(self, version: int) -> HistoryGone:
        return HistoryGone(f"version {version} is missing from {self._folder}/{SEGMENTS}")

    async def add_segment(self, records: list[pb.LogRecord]) -> list[pb.LogRecord]:
        """Returns the records that the segment holds, which are a rival's if it came first."""
        first = records[0].first_version
        data = await self._runtime.threads.run(_encode_segment, records)
        return (
            records
            if await self._blobs.create(self._key(SEGMENTS, first), data)
            else await self.segment(first)
        )

    async def checkpoint(self, version: int) -> State:
        key = self._key(CHECKPOINTS, version)
        data = await self._blobs.get(key)
        return await self._runtime.threads.run(
            lambda: State.from_checkpoint(unwrap(pb.Checkpoint, data, key))
        )

    async def add_checkpoint(self, state: State) -> int:
        """Returns its size. The state must be the caller's own copy."""
        data = await self._runtime.threads.run(lambda: wrap(state.to_checkpoint()))
        await self._blobs.create(self._key(CHECKPOINTS, state.version), data)
        return len(data)

    async def spill(self, last_version: int, data: bytes) -> str:
        key = f"{self._key(SPILLS, last_version)}-{self._runtime.new_id()}"
        await self._blobs.upload(key, [data])
        return key

    async def spilled(self, key: str) -> pb.LogRecord:
        return unwrap(pb.LogRecord, await self._blobs.get(key), key)

    def _key(self, kind: str, version: int) -> str:
        return f"{self._folder}/{kind}/{version:020d}"


def _encode_segment(records: list[pb.LogRecord]) -> bytes:
    """Joined encodings of a protobuf message read as one message with all their records.

    A single call for the whole segment would hold the interpreter, and so the event loop, for too long.
    """
    parts = [pb.ArchiveSegment(records=[record]).SerializeToString() for record in records]
    return wrap_serialized(b"".join(parts))


def discarded_tips(record: pb.LogRecord) -> set[bytes]:
    """The tips that a record replaced or deleted, but for those known to be in their successor's history."""
    return {
        update.expected
        for entry in record.entries
        for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True)
        if not outcome.refusal
        for update in transaction.updates
        if not update.fast_forward and update.expected
    }
