"""One repository's whole log: its tail in the log store, and the rest in the archive."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.limits import KIB
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas import names
from ravenna.refcas.archive import Archive, HistoryGone
from ravenna.refcas.interface import Archived
from ravenna.refcas.logstore import Appended, Head, LogStore
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

_TURN_BYTES = 256 * KIB  # of records, which take about a millisecond to decode


class Journal:
    def __init__(self, repository_id: str, log: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
        self._id = repository_id
        self._log = log
        self._archive = Archive(repository_id, blobs, runtime)
        self._runtime = runtime

    async def version(self) -> int:
        return (await self._log.head(self._id)).version

    async def append(self, record: pb.LogRecord, header: pb.Header) -> Appended:
        """Also changes the catalog, if the record changes the name. `header` is from before the record."""
        swaps = await names.swaps_for(self._log, header, record)
        first, last, data = record.first_version, record.last_version, wrap(record)
        if len(data) > self._log.record_bytes_max:
            key = await self._archive.spill(last, data)
            data = wrap(pb.LogRecord(first_version=first, last_version=last, spill_key=key))
        appended = await self._log.append(self._id, first - 1, last, data, swaps)
        if appended is Appended.DONE:
            self._runtime.metrics.log_appends.inc()
            self._runtime.metrics.transactions.inc(last - first + 1)
        return appended

    async def load(self) -> State:
        """The state at the head: the newest checkpoint, and the records since."""
        head = await self._log.head(self._id)
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            try:
                await self._refuse_if_behind_archive(head)
                start = self._mark(head).checkpoint_version
                state = await self._archive.checkpoint(start) if start else State.empty(self._id)
                async for records in self.history(start, head.version):
                    await self._runtime.threads.run(_fold, state, records)
                return state
            except (BlobMissing, HistoryGone):  # Once there is a newer checkpoint, the sweep may take these.
                before, head = head, await self._log.head(self._id)
                if self._mark(head).checkpoint_version == self._mark(before).checkpoint_version:
                    raise
        raise Unavailable(f"the archive of repository {self._id} keeps changing; try again")

    async def history(self, after: int, through: int) -> AsyncGenerator[list[pb.LogRecord], None]:
        """The records that hold the versions in a range, some at a time."""
        while after < through:
            records = await self._tail(after) or await self._archive.records_after(after)
            if not records:
                raise self._archive.gone(after + 1)
            yield [record for record in records if record.first_version <= through]
            after = records[-1].last_version

    async def archive(self, snapshot: Callable[[], Awaitable[State]], checkpoint: bool = False) -> Archived:
        """Archive and trim all that the log holds now, with a checkpoint if one is due or asked for."""
        head = await self._log.head(self._id)
        wanted = head.version
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            mark = self._mark(head)
            if (mark.checkpoint_version if checkpoint else head.trimmed) >= wanted:
                return Archived(head.trimmed, mark.checkpoint_version)
            state = await snapshot() if checkpoint or self._checkpoint_due(mark) else None
            await self._archive_through(state.version if state else wanted, head, state)
            head = await self._log.head(self._id)
        raise Unavailable(f"the archive of repository {self._id} is contended; try again")

    async def _archive_through(self, through: int, head: Head, state: State | None) -> None:
        """Stops early if a rival gets in between."""
        mark, done = self._mark(head), head.trimmed
        while done < through or (state and done == through > mark.checkpoint_version):
            if done < through:
                tail = [record for record in await self._tail(done) if record.last_version <= through]
                if not tail or not (archived := await self._archive.add_segment(tail)):
                    return
                if archived[: len(tail)] != tail[: len(archived)]:
                    raise self._behind_archive()
                done = archived[-1].last_version
                mark.segments_since += 1
                mark.bytes_since += await self._runtime.threads.run(_size_bytes, archived)
            if state and done == state.version:
                size = await self._archive.add_checkpoint(state)
                mark = pb.ArchiveMark(checkpoint_version=done, checkpoint_bytes=size)
            if not await self._log.trim(self._id, head, done, wrap(mark)):
                return
            head = Head(head.version, done, wrap(mark))

    def _checkpoint_due(self, mark: pb.ArchiveMark) -> bool:
        """Once replaying costs more than loading a checkpoint, so neither outgrows the other."""
        limits = self._runtime.limits
        return mark.segments_since >= limits.refcas.checkpoint_segments_max or mark.bytes_since >= max(
            limits.refcas.checkpoint_after_bytes_min, mark.checkpoint_bytes
        )

    async def _tail(self, after: int) -> list[pb.LogRecord]:
        """From the record that holds the next version, if the log store still has that."""
        left = self._runtime.limits.refcas.segment_bytes_max
        records: list[pb.LogRecord] = []
        turn_ends_at = left - _TURN_BYTES
        for data in await self._log.read(self._id, after, left):
            record = unwrap(pb.LogRecord, data, f"a record in the log of repository {self._id}")
            if not records and record.first_version > after + 1:
                break
            if record.spill_key:
                try:
                    record = await self._archive.spilled(record.spill_key)
                except BlobMissing:  # It goes only once it is archived.
                    if (await self._log.head(self._id)).trimmed < record.last_version:
                        raise
                    break
            records.append(record)
            left -= record.ByteSize()
            if left <= 0:
                break
            if left <= turn_ends_at:
                await asyncio.sleep(0)
                turn_ends_at = left - _TURN_BYTES
        return records

    async def _refuse_if_behind_archive(self, head: Head) -> None:
        archived = head.trimmed
        while records := await self._archive.segment(archived + 1):
            archived = records[-1].last_version
        if archived > await self.version():
            raise self._behind_archive()

    def _behind_archive(self) -> FailedPrecondition:
        return FailedPrecondition(f"the log of repository {self._id} is an old copy: its archive is ahead")

    def _mark(self, head: Head) -> pb.ArchiveMark:
        where = f"the archive mark of repository {self._id}"
        return unwrap(pb.ArchiveMark, head.mark, where) if head.mark else pb.ArchiveMark()


def _fold(state: State, records: list[pb.LogRecord]) -> None:
    for record in records:
        state.apply(record)


def _size_bytes(records: Sequence[pb.LogRecord]) -> int:
    return sum(record.ByteSize() for record in records)
