"""One repository's whole log: its tail in the log store, and the rest in the archive.

The problem: the log store makes appends atomic and ordered, but must stay small. The blob store is large, but
cannot order writes. And loading a repository must not mean replaying its whole history.

So records are appended to the log store, and every few seconds `archive` copies them to the blob store as a
*segment* and trims them. Now and then it also writes a *checkpoint* of the whole state. Each trim leaves a
*mark* beside the log's head, which names the newest checkpoint. A record that is too large for the log store
is *spilled*: it goes to the blob store, and a stub with its key is appended.

The invariant: every record that is still needed is in the log store, in the archive, or in both. There is no
lock, and any number of archivers and readers may race. These orderings keep that safe:

- A segment or a checkpoint is stored before the trim that relies on it, and a spilled record before its stub.
- Before that trim, a segment gets its spare, unless a checkpoint ends it. So no record rests on one blob.
- A reader tries the tail first and the archive second. Records move in that direction, so it cannot miss one.
- A segment's key is its first version, and is written once. An archiver that loses the race adopts the
  winner's segment, so there is only ever one chain of them.
- A trim is conditional on the one before, so a stalled archiver cannot put back an old mark.
- If the archive is ahead of the log store or differs from it, the log store was restored from an old copy.
  The journal then refuses to go on.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas import names
from ravenna.refcas.archive import CHECKPOINTS, SEGMENTS, Archive, ArchiveDamaged, StoredSegment, apply_all
from ravenna.refcas.interface import ArchiveProgress
from ravenna.refcas.logstore import AppendResult, Head, LogStore
from ravenna.refcas.state import State
from ravenna.runtime import Runtime
from ravenna.units import KIB

_TURN_BYTES = 256 * KIB  # of records, which take about a millisecond to decode


class Journal:
    """Reads, appends to and archives one repository's log. It caches nothing, and is cheap to make."""

    def __init__(self, repository_id: str, log: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
        self._id = repository_id
        self._log_store = log
        self._archive = Archive(repository_id, blobs, runtime)
        self._runtime = runtime

    async def version(self) -> int:
        """Return the version at the head of the log, or 0 if it has never been written."""
        return (await self._log_store.head(self._id)).version

    async def append(self, record: pb.LogRecord, header: pb.Header) -> AppendResult:
        """Append a record, if the log still ends just before it. `header` is from before the record.

        A record that takes or gives up a name changes the catalog in the same atomic step.
        """
        swaps = await names.swaps_for(self._log_store, header, record)
        first_version = record.first_version
        last_version = record.last_version
        data = wrap(record)
        if len(data) > self._log_store.record_bytes_max:
            spill_key = await self._archive.spill(last_version, data)
            stub = pb.LogRecord(first_version=first_version, last_version=last_version, spill_key=spill_key)
            data = wrap(stub)
        appended = await self._log_store.append(self._id, first_version - 1, last_version, data, swaps)
        if appended is AppendResult.DONE:
            self._runtime.metrics.log_appends.inc()
            self._runtime.metrics.transactions.inc(last_version - first_version + 1)
        return appended

    async def load(self) -> State:
        """Rebuild the state at the head, from the newest checkpoint and the records since.

        It goes around a damaged blob if the others tell the same, and else raises `ArchiveDamaged`.
        """
        head = await self._log_store.head(self._id)
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            try:
                await self._require_not_behind_archive(head)
                return await self._rebuild(head)
            except DataLoss as error:
                # Once there is a newer checkpoint, the sweep may take what we were reading, and we start
                # again from that. Without a newer one, data is truly missing.
                old_head = head
                head = await self._log_store.head(self._id)
                if self._mark_of(head).checkpoint_version == self._mark_of(old_head).checkpoint_version:
                    raise ArchiveDamaged(error) from None
        raise Unavailable(f"the archive of repository {self._id} keeps changing; try again")

    async def _rebuild(self, head: Head) -> State:
        """Replay the log up to its head, from the checkpoint that its mark names or from another."""
        start = self._mark_of(head).checkpoint_version
        state = await self._archive.readable_checkpoint(start) if start else State.empty(self._id)
        while state.version < head.version:
            try:
                async for records in self.history(state.version, head.version):
                    await self._runtime.threads.run(apply_all, state, records)
            except DataLoss:
                if state.version < start:
                    # The way around the checkpoint is damaged too. This raises the checkpoint's own error.
                    state = await self._archive.checkpoint(start)
                    continue
                # An archiver may have stored a checkpoint past the damage, and died before its trim.
                versions = (await self._archive.keys(CHECKPOINTS)).values()
                later = [
                    version for version in versions if max(start, state.version) < version <= head.version
                ]
                if not later:
                    raise
                state = await self._archive.checkpoint(later[-1])
        return state

    async def history(self, after: int, through: int) -> AsyncGenerator[list[pb.LogRecord], None]:
        """Yield the records that hold the versions in a range, some at a time, or raise `HistoryGone`."""
        while after < through:
            records = await self._tail(after)
            if not records:
                records = await self._archive.records_after(after)
            if not records:
                raise self._archive.missing_version_error(after + 1)
            yield [record for record in records if record.first_version <= through]
            after = records[-1].last_version

    async def archive(
        self, snapshot: Callable[[], Awaitable[State]], checkpoint: bool = False
    ) -> ArchiveProgress:
        """Archive and trim all that the log holds now, with a checkpoint if one is due or asked for.

        `snapshot` gives a copy of the current state. It is called only for a checkpoint.
        """
        head = await self._log_store.head(self._id)
        wanted_version = head.version
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            mark = self._mark_of(head)
            reached_version = mark.checkpoint_version if checkpoint else head.trimmed
            if reached_version >= wanted_version:
                return ArchiveProgress(head.trimmed, mark.checkpoint_version)
            if checkpoint or self._checkpoint_due(mark):
                # The state may be past the wanted version. A segment must end exactly at its checkpoint.
                state = await snapshot()
                await self._archive_through(state.version, head, state)
            else:
                await self._archive_through(wanted_version, head, state=None)
            head = await self._log_store.head(self._id)
        raise Unavailable(f"the archive of repository {self._id} is contended; try again")

    async def _archive_through(self, through: int, head: Head, state: State | None) -> None:
        """Archive and trim a segment at a time, and then store `state`, if given, as a checkpoint.

        It stops early if another archiver gets in between. The log's head shows how far it got.
        """
        mark = self._mark_of(head)
        archived_version = head.trimmed
        # The second case is a log that is archived already, and lacks only the checkpoint.
        while archived_version < through or (state and archived_version == through > mark.checkpoint_version):
            if archived_version < through:
                mark.last_serial = mark.last_serial + 1 if mark.last_serial else archived_version + 1
                segment = await self._add_segment(archived_version, through, mark.last_serial)
                if not (segment and segment.records):
                    return
                archived_version = segment.records[-1].last_version
                if not (state and archived_version == state.version):
                    await self._archive.add_spare(segment)
                mark.segments_since += 1
                mark.bytes_since += len(segment.data)
            if state and archived_version == state.version:
                checkpoint_bytes = await self._archive.add_checkpoint(state)
                mark = pb.ArchiveMark(
                    checkpoint_version=archived_version,
                    checkpoint_bytes=checkpoint_bytes,
                    last_serial=mark.last_serial,
                )
            if not await self._log_store.trim(self._id, head, archived_version, wrap(mark)):
                return
            head = Head(head.version, trimmed=archived_version, mark=wrap(mark))

    async def _add_segment(self, after: int, through: int, serial: int) -> StoredSegment | None:
        """Archive the next records of the tail, and return the stored segment, or None if they have gone."""
        tail = [record for record in await self._tail(after) if record.last_version <= through]
        if not tail:
            return None
        segment = await self._archive.add_segment(tail, serial)
        # Another archiver's segment may be shorter or longer than ours, but must agree where they overlap.
        if segment.records[: len(tail)] != tail[: len(segment.records)]:
            raise self._old_copy_error()
        return segment

    def _checkpoint_due(self, mark: pb.ArchiveMark) -> bool:
        """Whether replaying would cost more than loading a checkpoint. So neither cost outgrows the other."""
        limits = self._runtime.limits.refcas
        if mark.segments_since >= limits.checkpoint_segments_max:
            return True
        return mark.bytes_since >= max(limits.checkpoint_after_bytes_min, mark.checkpoint_bytes)

    async def _tail(self, after: int) -> list[pb.LogRecord]:
        """Read up to a segment's worth of records from the log store, with spilled ones filled in.

        They start with the one that holds version `after + 1`. If that has been trimmed, there are none.
        """
        bytes_left = self._runtime.limits.refcas.segment_bytes_max
        records: list[pb.LogRecord] = []
        turn_ends_at = bytes_left - _TURN_BYTES
        for data in await self._log_store.read(self._id, after, bytes_left):
            record = unwrap(pb.LogRecord, data, f"a record in the log of repository {self._id}")
            if not records and record.first_version > after + 1:
                break
            size_bytes = len(data)
            if record.spill_key:
                try:
                    record = await self._archive.spilled(record.spill_key)
                    size_bytes = record.ByteSize()
                except BlobMissing:
                    # The sweep deletes it only once it is archived, and then the caller finds it there.
                    if (await self._log_store.head(self._id)).trimmed < record.last_version:
                        raise
                    break
            records.append(record)
            bytes_left -= size_bytes
            if bytes_left <= 0:
                break
            if bytes_left <= turn_ends_at:
                await asyncio.sleep(0)  # Decoding must not keep the event loop to itself.
                turn_ends_at = bytes_left - _TURN_BYTES
        return records

    async def _require_not_behind_archive(self, head: Head) -> None:
        """Raise if the archive has records that the log store has never heard of."""
        archived = head.trimmed
        try:
            while records := await self._archive.segment(archived + 1):
                archived = records[-1].last_version
        except DataLoss:
            # Nothing was trimmed on the strength of this segment, but where it ends is not known. So only
            # the starts of the segments can show that the archive is ahead.
            archived = max((await self._archive.keys(SEGMENTS)).values(), default=0)
        # The head is read again, since the log may have grown and been archived after `head` was read.
        if archived > await self.version():
            raise self._old_copy_error()

    def _old_copy_error(self) -> FailedPrecondition:
        return FailedPrecondition(f"the log of repository {self._id} is an old copy: its archive is ahead")

    def _mark_of(self, head: Head) -> pb.ArchiveMark:
        where = f"the archive mark of repository {self._id}"
        return unwrap(pb.ArchiveMark, head.mark, where) if head.mark else pb.ArchiveMark()
