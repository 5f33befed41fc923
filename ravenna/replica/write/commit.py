"""The commit stage: store writes, and have Ref-CAS decide them, many as one pack, upload and Commit.

Design note

An upload and an append to the log each cost far more than a small push, so pushes share them (group
commit). All that arrives while a batch is in flight goes out as the next one; there is no timer. A pack that
is in a file goes alone, so that no small write waits for it.

A batch takes these steps, and each ordering closes a hazard:

1. Check its oids against those that are stored (`stored_ids.py`), since an oid must never come to mean
   other bytes. A write with a match leaves the batch as `NotCommitted`. Its sender compares the objects and
   submits it again, so that the batch waits for no read.
2. Upload the pack. That comes before the Commit, so the log never lists a pack that is not stored.
3. Refresh the state, and check again if it has more oids. Another replica may have acknowledged a
   colliding object since this one last read the log.
4. Send the Commit, until its outcome is definite. The pack is deleted only if it is certain not to be
   listed. After an unknown outcome it stays, and the job that deletes unlisted packs will see to it.

Each batch adds a pack that compaction must merge. While compaction is behind, the batches are paced, so that
the same pushes make fewer packs. Once it is too far behind, writes that bring objects are refused.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import chain

from msgspec import Struct

from ravenna.concurrency.batcher import Batcher
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW
from ravenna.errors import RavennaError, Unavailable
from ravenna.git.hashes import COMMIT, FORMATS
from ravenna.packs.check.known import KnownObjects, oids_of_type
from ravenna.packs.store import stored
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import NewPack, PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import CommitStatus, RefCas, Verdict, until_definite
from ravenna.replica.write.batch import BatchObjects, Write, join_objects, new_commit, new_pack
from ravenna.replica.write.many_refs import INLINE_REFS_MAX
from ravenna.replica.write.stored_ids import StoredIds
from ravenna.runtime import Runtime, set_result_if_pending
from ravenna.units import MIB

# After these refusals nothing was written, and the write may pass if it is checked against the new state.
CHECK_AGAIN = (pb.Outcome.FENCED, pb.Outcome.DELETED, pb.Outcome.NAME_TAKEN)

_INLINE_BYTES_MAX = 4 * MIB  # A larger batch is packed in a thread.
_BUSY_BATCH_WRITES = 16  # A batch of this many shows that the replica is busy.
_GATHERING_TURNS = 2  # Of the event loop. With more, it stands idle while the batch is synced.


class NotCommitted(Struct, frozen=True):
    """Nothing was written. Compare these oids with the stored objects, and submit the write again."""

    maybe_stored: set[bytes]  # empty if it was another write of the batch that had such oids


# The outcome of each of a write's transactions, unless the write never reached Ref-CAS.
CommitResult = Sequence[pb.Outcome] | NotCommitted
# Gives, for each write, the oids that may be stored already and that it has not compared.
FindMaybeStored = Callable[[], Awaitable[list[set[bytes]]]]
# Compares a pack's objects with the stored ones that have their oids, and raises if one differs.
Compare = Callable[[], Awaitable[None]]


class _QueuedWrite(Struct, frozen=True):
    """A write that waits for a batch, and the future on which its sender waits."""

    write: Write
    result: "asyncio.Future[CommitResult]"


class Committer:
    """Commits the writes of one repository, in batches.

    `follower` holds the repository's state, and `current_known` gives its `KnownObjects` of the moment.
    """

    def __init__(
        self,
        follower: Follower,
        *,
        current_known: Callable[[], KnownObjects],
        stored_ids: StoredIds,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        self._follower = follower
        self._current_known = current_known
        self.stored_ids = stored_ids
        self._refcas = refcas
        self._store = store
        self._cache = cache
        self._runtime = runtime
        self._limits = runtime.limits
        self._queue: FairQueue[_QueuedWrite] = FairQueue()
        self._batcher = Batcher(has_work=self._queue.__len__, run_batch=self._run_batch, tasks=runtime.tasks)
        self._loop = asyncio.get_running_loop()

    def submit(self, write: Write) -> "asyncio.Future[CommitResult]":
        """Queue a write whose objects are in memory for the next batch. It goes on even if its sender leaves.

        If the future fails with `OutcomeUnknown`, the write may have happened. After any other error it
        has changed nothing.
        """
        if len(self._queue) >= self._limits.write.queued_pushes_max:
            raise Unavailable("the repository is busy with other pushes; try again")
        result: asyncio.Future[CommitResult] = self._loop.create_future()
        self._queue.put(FLOW.get(), _QueuedWrite(write, result))
        self._batcher.wake()
        return result

    async def commit_alone(self, write: Write, compare: Compare | None = None) -> CommitResult:
        """Commit a write whose pack is in a file, in no batch. Copies of stored objects need no `compare`.

        It fails as `submit` does. Once it has uploaded the pack, it must go on to list or delete it. So if
        it is cancelled, it still runs to its end first.
        """
        work = self._runtime.tasks.spawn(self._commit_file(write, compare))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])
            raise

    async def _commit_file(self, write: Write, compare: Compare | None) -> CommitResult:
        if await self._is_compaction_too_far_behind():
            raise _too_far_behind()

        async def find_maybe_stored() -> list[set[bytes]]:
            """Nobody waits behind this write, so it compares in place, and its upload is not lost."""
            if compare:
                await compare()
            return []

        await self.stored_ids.catch_up()
        checked_changes = self.stored_ids.changes
        await find_maybe_stored()
        [result] = await self._upload_and_commit(
            [write], write.pack.file, find_maybe_stored=find_maybe_stored, checked_changes=checked_changes
        )
        return result

    async def _run_batch(self) -> None:
        """Take one batch from the queue, and give each of its writes a result or an error."""
        await self._throttle()
        batch = self._take_batch()
        try:
            await self._commit_batch(batch)
        except Exception as error:
            _fail(batch, error)
        if len(batch) >= _BUSY_BATCH_WRITES:
            # Requests that have already arrived cost the same now or later. Let them get as far as the
            # queue, so that they share the next batch.
            for _ in range(_GATHERING_TURNS):
                await asyncio.sleep(0)

    def _take_batch(self) -> list[_QueuedWrite]:
        """Take writes, with tokens taking turns, until the batch has reached one of its limits."""
        limits = self._limits.write
        batch = []
        size_bytes = 0
        ref_count = 0
        for _ in range(len(self._queue)):
            if size_bytes >= limits.batch_bytes_max or ref_count >= limits.batch_refs_max:
                break
            queued = self._queue.take()
            batch.append(queued)
            size_bytes += queued.write.pack.entry_bytes
            for transaction in queued.write.transactions:
                ref_count += len(transaction.updates)
        return batch

    async def _commit_batch(self, batch: list[_QueuedWrite]) -> None:
        if await self._is_compaction_too_far_behind():
            # A write with no objects adds no pack, so it may go on.
            _fail([queued for queued in batch if queued.write.pack.objects], _too_far_behind())
            batch = [queued for queued in batch if not queued.write.pack.objects]
        joined = join_objects([queued.write.pack for queued in batch])
        if not joined:
            # Two of them give one oid to different objects. If they go one after the other, the later
            # meets the stored object, and is refused.
            middle = len(batch) // 2
            await self._commit_batch(batch[:middle])
            await self._commit_batch(batch[middle:])
        elif joined.objects:
            await self._commit_with_objects(batch, joined)
        elif batch:
            results = await self._upload_and_commit([queued.write for queued in batch])
            _settle_all(batch, results)

    async def _commit_with_objects(self, batch: list[_QueuedWrite], joined: BatchObjects) -> None:
        """Check a batch's oids, make its pack, and commit it."""
        writes = [queued.write for queued in batch]

        async def find_maybe_stored() -> list[set[bytes]]:
            matches = self.stored_ids.may_hold(joined.objects)
            suspects = {oid for oid in matches if not self._is_stored_with_same_bytes(oid, joined)}
            return _uncompared(writes, suspects)

        await self.stored_ids.catch_up()
        checked_changes = self.stored_ids.changes
        maybe_stored = await find_maybe_stored()
        if any(maybe_stored):  # Those writes leave the batch, so that the others need not wait for reads.
            rest = []
            for queued, oids in zip(batch, maybe_stored, strict=True):
                if oids:
                    set_result_if_pending(queued.result, NotCommitted(oids))
                else:
                    rest.append(queued)
            await self._commit_batch(rest)
            return

        format = FORMATS[self._follower.state.header.object_format]
        if sum([write.pack.entry_bytes for write in writes]) <= _INLINE_BYTES_MAX:
            new = new_pack(joined, format)
        else:
            new = await self._runtime.threads.run(new_pack, joined, format)
        results = await self._upload_and_commit(
            writes, new, joined=joined, find_maybe_stored=find_maybe_stored, checked_changes=checked_changes
        )
        _settle_all(batch, results)

    async def _upload_and_commit(
        self,
        writes: Sequence[Write],
        new: NewPack | None = None,
        *,
        joined: BatchObjects | None = None,
        find_maybe_stored: FindMaybeStored | None = None,
        checked_changes: int = 0,
    ) -> Sequence[CommitResult]:
        """Take steps 2 to 4 of the design note, and return each write's result.

        `new` is the pack of the writes, and `joined` its objects if they are in memory. The caller has run
        `find_maybe_stored` once, when `StoredIds.changes` was `checked_changes`.
        """
        follower = self._follower
        commit_id = bytes.fromhex(self._runtime.new_id())
        ref_count = _ref_count(writes)
        if ref_count > INLINE_REFS_MAX:
            commit = await self._runtime.threads.run(new_commit, commit_id, writes)
        else:
            commit = new_commit(commit_id, writes)
        pack = await self._upload(new, commit.epoch) if new else None

        maybe_stored: list[set[bytes]] = []
        try:
            # The state is then newer than every write, so it lists all that was acknowledged before them.
            # At version 0 the repository has no log to read.
            if follower.state.version:
                await follower.refresh()
            if find_maybe_stored:
                await self.stored_ids.catch_up()
                if self.stored_ids.changes != checked_changes:
                    maybe_stored = await find_maybe_stored()
        except RavennaError:
            await self._abandon(pack)
            raise
        if any(maybe_stored):
            await self._abandon(pack)
            return [NotCommitted(oids) for oids in maybe_stored]

        if pack:
            commit.packs.append(pack)
        verdict = await self._send_commit(commit, ref_count)
        if verdict.status is not CommitStatus.COMMITTED:
            await self._abandon(pack)
        elif pack and new:
            if joined:
                self._remember_objects(pack, joined, writes, commit.epoch)
            await self._cache.keep(follower.id, pack, new)
        return _outcomes_of_each(writes, list(verdict.outcomes))

    def _is_stored_with_same_bytes(self, oid: bytes, joined: BatchObjects) -> bool:
        """Whether the cache of delta bases shows that, so that the stored object need not be read."""
        cached = self._current_known().bases[oid]
        pushed = joined.objects[oid]
        return cached is not None and (cached.object_type, cached.content) == (
            pushed.object_type,
            pushed.content,
        )

    async def _upload(self, new: NewPack, epoch: int) -> pb.Pack:
        """Put a pack in the blob store, and return its entry for the manifest."""
        if not self._follower.state.version:
            await schedule_sweep_of_creation(self._follower.id, self._refcas, self._runtime)
        return await self._store.upload(self._follower.id, epoch, new)

    async def _abandon(self, pack: pb.Pack | None) -> None:
        """Delete an uploaded pack that is certain never to be listed."""
        if pack:
            await self._store.abandon(self._follower.id, pack)

    async def _send_commit(self, commit: pb.Commit, ref_count: int) -> Verdict:
        """Have Ref-CAS decide a Commit. A repository with no log yet comes to exist in the same record."""
        follower = self._follower
        if follower.state.version:
            # If the Commit has to be sent again, Ref-CAS looks for its id in the records after this version.
            commit.since_version = follower.state.version
            attempt = partial(self._refcas.commit, follower.id, commit)
        else:
            commit.settings_version = 1  # That is what the creation makes it.
            creation = _creation_for(commit, follower.state.header)
            attempt = partial(self._refcas.create, follower.id, creation, commit)
        verdict = await until_definite(attempt, self._limits, ref_count)
        follower.mark_stale()  # Even reads that may be stale must show this replica's own writes.
        return verdict

    def _remember_objects(
        self, pack: pb.Pack, joined: BatchObjects, writes: Sequence[Write], epoch: int
    ) -> None:
        """Cache what is known of the objects of a pack that is now listed. The next pushes build on them."""
        self.stored_ids.add_own(pack.name, joined.objects)
        known = self._current_known()
        if known.epoch == epoch:  # In a later epoch the pack may be condemned already.
            known.add_pack(joined.objects, joined.kinds)  # `kinds` has each object's type and rank.
            checked_packs = [write.pack for write in writes]
            content_bytes = sum([checked.content_bytes for checked in checked_packs])
            replaced_bases = chain.from_iterable([checked.bases for checked in checked_packs])
            known.bases.add_written(joined.objects, content_bytes, replaced_bases)
            known.bases.note_commits(oids_of_type(COMMIT, joined.objects, joined.kinds))

    def _backlog_packs(self) -> int:
        """How many packs wait for compaction. With too few packs to matter, they are not counted."""
        state = self._follower.state
        if len(state.packs) <= self._limits.merge.throttle_packs:
            return 0
        return stored.merge_backlog(state, self._limits)

    async def _is_compaction_too_far_behind(self) -> bool:
        """Whether to refuse new packs. Like any refusal, that takes a current state."""
        backlog_packs_max = self._limits.merge.backlog_packs_max
        if self._backlog_packs() <= backlog_packs_max:
            return False
        await self._follower.refresh()
        return self._backlog_packs() > backlog_packs_max

    async def _throttle(self) -> None:
        """While compaction is behind, wait before each batch: the same pushes then make fewer packs."""
        limits = self._limits.merge
        backlog_packs = self._backlog_packs()
        if limits.throttle_packs < backlog_packs <= limits.backlog_packs_max:
            seconds = (backlog_packs - limits.throttle_packs) * limits.throttle_seconds_per_pack
            self._runtime.metrics.throttled_seconds.inc(seconds)
            await asyncio.sleep(seconds)


async def schedule_sweep_of_creation(repository_id: str, refcas: RefCas, runtime: Runtime) -> None:
    """Schedule a sweep of a repository that has no log yet. Call this before uploading anything for it.

    If the repository never comes to exist, nothing else would lead the compactor to its blobs.
    """
    due_ms = runtime.now_ms() + int(runtime.limits.compactor.abandoned_creation_seconds * 1000)
    await refcas.schedule(repository_id, due_ms, ())


def _creation_for(commit: pb.Commit, header: pb.Header) -> pb.Commit:
    """The Commit that creates the repository of which `commit` is the first write."""
    # `own_objects_only` is false only of old forks, which may hold objects that their source had deleted.
    create = pb.Create(name=header.name, object_format=header.object_format, own_objects_only=True)
    return pb.Commit(
        id=commit.id[::-1],  # It needs an id of its own.
        origins=commit.origins[:1],
        transactions=[pb.Transaction(create=create)],
    )


def _ref_count(writes: Sequence[Write]) -> int:
    return sum([len(transaction.updates) for write in writes for transaction in write.transactions])


def _too_far_behind() -> Unavailable:
    return Unavailable("compaction is too far behind for this repository to take pushes; try again")


def _uncompared(writes: Sequence[Write], maybe_stored: set[bytes]) -> list[set[bytes]]:
    """For each write, those of the oids that it holds and has not compared. Empty if there is none at all."""
    if not maybe_stored:
        return []
    return [(write.pack.objects.keys() & maybe_stored) - write.pack.compared for write in writes]


def _outcomes_of_each(writes: Sequence[Write], outcomes: list[pb.Outcome]) -> list[CommitResult]:
    """Split the outcomes of a Commit's transactions among the writes that they came from."""
    results: list[CommitResult] = []
    start = 0
    for write in writes:
        end = start + len(write.transactions)
        results.append(outcomes[start:end])
        start = end
    return results


def _settle_all(batch: Sequence[_QueuedWrite], results: Sequence[CommitResult]) -> None:
    for queued, result in zip(batch, results, strict=True):
        set_result_if_pending(queued.result, result)


def _fail(batch: Sequence[_QueuedWrite], error: Exception) -> None:
    """Give the error to each write that has no result yet, and whose sender still waits."""
    for queued in batch:
        if not queued.result.done():
            queued.result.set_exception(error)
