"""The commit stage: store writes and have Ref-CAS decide them, many as one pack, upload and Commit.

All that arrives while a batch is in flight goes out as the next one; there is no timer. A pack that is in
a file goes alone, so that no small write waits for it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import chain

from msgspec import Struct

from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW
from ravenna.errors import RavennaError, Unavailable
from ravenna.git.hashes import FORMATS
from ravenna.limits import MIB
from ravenna.packs import stored
from ravenna.packs.cache import PackCache
from ravenna.packs.known import KnownObjects
from ravenna.packs.stored import NewPack, PackStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas, Status, Verdict, until_definite
from ravenna.replica.write.batch import BatchObjects, Write, join_objects, new_commit, new_pack
from ravenna.replica.write.stored_ids import StoredIds
from ravenna.runtime import Runtime, settle

# After these refusals nothing was written, and the write may pass if it is checked against the new state.
CHECK_AGAIN = (pb.Outcome.FENCED, pb.Outcome.DELETED, pb.Outcome.NAME_TAKEN)

_INLINE_BYTES_MAX = 4 * MIB  # A larger batch is packed in a thread.
_CROWD = 16  # writes in a batch, which show that the replica is busy
_GATHERING_TURNS = 2  # Of the event loop. With more, it stands idle while the batch is synced.


class NotCommitted(Struct, frozen=True):
    """Nothing was written. Compare these ids with the stored objects, and send the write again."""

    maybe_stored: set[bytes]


Answer = Sequence[pb.Outcome] | NotCommitted
# Gives, for each write, the ids that may be stored already and that it has not compared.
Screen = Callable[[], Awaitable[list[set[bytes]]]]
# Compares a pack's objects with the stored ones that have their ids, and raises if one differs.
Compare = Callable[[], Awaitable[None]]


class _Waiting(Struct, frozen=True):
    write: Write
    answer: "asyncio.Future[Answer]"


class Committer:
    """Commits the writes of one repository."""

    def __init__(
        self,
        follower: Follower,
        known: Callable[[], KnownObjects],
        stored_ids: StoredIds,
        refcas: RefCas,
        store: PackStore,
        cache: PackCache,
        runtime: Runtime,
    ) -> None:
        self._follower = follower
        self._known = known
        self.stored_ids = stored_ids
        self._refcas = refcas
        self._store = store
        self._cache = cache
        self._runtime = runtime
        self._limits = runtime.limits
        self._queue: FairQueue[_Waiting] = FairQueue()
        self._draining = False
        self._loop = asyncio.get_running_loop()

    def submit(self, write: Write) -> "asyncio.Future[Answer]":
        """Gives the outcome of each transaction. It fails with `OutcomeUnknown`, or else changed nothing.

        The write's objects are in memory, and it goes on even if its sender leaves.
        """
        if len(self._queue) >= self._limits.write.queued_pushes_max:
            raise Unavailable("the repository is busy with other pushes; try again")
        answer: asyncio.Future[Answer] = self._loop.create_future()
        self._queue.put(FLOW.get(), _Waiting(write, answer))
        if not self._draining:
            self._draining = True
            self._runtime.tasks.share(self._drain())
        return answer

    async def commit_alone(self, write: Write, compare: Compare | None = None) -> Answer:
        """Like `submit`, for a write whose pack is in a file. Copies of stored objects need no `compare`.

        Once it has uploaded the pack, it must go on to list or delete it. So if it is cancelled, it still
        runs to its end first.
        """
        work = self._runtime.tasks.spawn(self._commit_file(write, compare))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])
            raise

    async def _commit_file(self, write: Write, compare: Compare | None) -> Answer:
        if await self._is_too_far_behind():
            raise _too_far_behind()

        async def screen() -> list[set[bytes]]:
            """Nobody waits behind this write, so it compares in place, and its upload is not lost."""
            if compare:
                await compare()
            return []

        await self.stored_ids.catch_up()
        screened_changes = self.stored_ids.changes
        await screen()
        [answer] = await self._publish([write], write.pack.file, None, screen, screened_changes)
        return answer

    async def _drain(self) -> None:
        try:
            while self._queue:
                await self._throttle()
                batch = self._take_batch()
                try:
                    await self._commit_batch(batch)
                except Exception as error:
                    _fail(batch, error)
                if len(batch) >= _CROWD:
                    # Requests that have already arrived cost the same now or later, and so share the next.
                    for _ in range(_GATHERING_TURNS):
                        await asyncio.sleep(0)
        finally:
            self._draining = False

    def _take_batch(self) -> list[_Waiting]:
        limits = self._limits
        batch = []
        size_bytes = 0
        refs = 0
        for _ in range(len(self._queue)):
            if size_bytes >= limits.write.batch_bytes_max or refs >= limits.write.batch_refs_max:
                break
            waiting = self._queue.take()
            batch.append(waiting)
            size_bytes += waiting.write.pack.entry_bytes
            for transaction in waiting.write.transactions:
                refs += len(transaction.moves)
        return batch

    async def _commit_batch(self, batch: list[_Waiting]) -> None:
        if await self._is_too_far_behind():
            _fail([waiting for waiting in batch if waiting.write.pack.objects], _too_far_behind())
            batch = [waiting for waiting in batch if not waiting.write.pack.objects]
        joined = join_objects([waiting.write.pack for waiting in batch])
        if not joined:  # Two of them collide. One after the other, the later meets the stored object.
            for half in batch[: len(batch) // 2], batch[len(batch) // 2 :]:
                await self._commit_batch(half)
        elif joined.objects:
            await self._commit_with_objects(batch, joined)
        elif batch:
            _answer(batch, await self._publish([waiting.write for waiting in batch]))

    async def _commit_with_objects(self, batch: list[_Waiting], joined: BatchObjects) -> None:
        writes = [waiting.write for waiting in batch]

        async def screen() -> list[set[bytes]]:
            maybe_stored = self.stored_ids.may_hold(joined.objects)
            return _uncompared(writes, {oid for oid in maybe_stored if not self._is_cached(oid, joined)})

        await self.stored_ids.catch_up()
        screened_changes = self.stored_ids.changes
        maybe_stored = await screen()
        if any(maybe_stored):  # Those writes leave the batch, so that the others need not wait for reads.
            rest = []
            for waiting, oids in zip(batch, maybe_stored, strict=True):
                if oids:
                    settle(waiting.answer, NotCommitted(oids))
                else:
                    rest.append(waiting)
            await self._commit_batch(rest)
            return
        format = FORMATS[self._follower.state.header.object_format]
        if sum([write.pack.entry_bytes for write in writes]) <= _INLINE_BYTES_MAX:
            new = new_pack(joined, format)
        else:
            new = await self._runtime.threads.run(new_pack, joined, format)
        _answer(batch, await self._publish(writes, new, joined, screen, screened_changes))

    async def _publish(
        self,
        writes: Sequence[Write],
        new: NewPack | None = None,
        joined: BatchObjects | None = None,
        screen: Screen | None = None,
        screened_changes: int = 0,
    ) -> Sequence[Answer]:
        """Upload the pack, and commit. The caller has screened its ids, and this does if more are stored."""
        follower = self._follower
        commit = new_commit(bytes.fromhex(self._runtime.new_id()), writes)
        pack = await self._upload(new, commit.epoch) if new else None
        try:
            # The state is then newer than every write, so it lists all that was acknowledged before them.
            if follower.state.version:
                await follower.refresh()
            if screen:
                await self.stored_ids.catch_up()
            maybe_stored = await screen() if screen and self.stored_ids.changes != screened_changes else []
        except RavennaError:
            await self._abandon(pack)
            raise
        if any(maybe_stored):
            await self._abandon(pack)
            return [NotCommitted(oids) for oids in maybe_stored]
        if pack:
            commit.packs.append(pack)
        verdict = await self._decide(commit)
        if verdict.status is not Status.COMMITTED:
            await self._abandon(pack)
        elif pack and new:
            if joined:
                self._learn(pack, joined, writes, commit.epoch)
            await self._cache.keep(follower.id, pack, new)
        return _outcomes_of_each(writes, list(verdict.outcomes))

    def _is_cached(self, oid: bytes, joined: BatchObjects) -> bool:
        """Whether the cache of bases shows that the object is stored with the same bytes."""
        cached = self._known().bases[oid]
        pushed = joined.objects[oid]
        return cached is not None and (cached.kind, cached.content) == (pushed.kind, pushed.content)

    async def _upload(self, new: NewPack, epoch: int) -> pb.Pack:
        if not self._follower.state.version:
            await schedule_sweep_of_creation(self._follower.id, self._refcas, self._runtime)
        return await self._store.upload(self._follower.id, epoch, new)

    async def _abandon(self, pack: pb.Pack | None) -> None:
        if pack:
            await self._store.abandon(self._follower.id, pack)

    async def _decide(self, commit: pb.Commit) -> Verdict:
        """A repository that has no log yet comes to exist in the same record."""
        follower = self._follower
        if follower.state.version:
            commit.since_version = follower.state.version
            attempt = partial(self._refcas.commit, follower.id, commit)
        else:
            header = follower.state.header
            commit.settings_version = 1
            create = pb.Transaction(
                create=pb.Create(name=header.name, object_format=header.object_format, own_objects_only=True)
            )
            creation = pb.Commit(id=commit.id[::-1], origins=commit.origins[:1], transactions=[create])
            attempt = partial(self._refcas.create, follower.id, creation, commit)
        verdict = await until_definite(attempt, self._limits)
        follower.outdate()
        return verdict

    def _learn(self, pack: pb.Pack, joined: BatchObjects, writes: Sequence[Write], epoch: int) -> None:
        """The next pushes build on these objects, which are now listed."""
        self.stored_ids.add_own(pack.name, joined.objects)
        known = self._known()
        if known.epoch == epoch:
            known.add_pack(joined.objects, joined.kinds)
            packs = [write.pack for write in writes]
            replaced = chain.from_iterable([pack.bases for pack in packs])
            known.bases.add_written(joined.objects, sum([pack.content_bytes for pack in packs]), replaced)

    def _backlog(self) -> int:
        state = self._follower.state
        return (
            stored.backlog(state, self._limits) if len(state.packs) > self._limits.merge.throttle_packs else 0
        )

    async def _is_too_far_behind(self) -> bool:
        if self._backlog() <= self._limits.merge.backlog_packs_max:
            return False
        await self._follower.refresh()
        return self._backlog() > self._limits.merge.backlog_packs_max

    async def _throttle(self) -> None:
        """While compaction is behind, wait before each batch: the same pushes then make fewer packs."""
        limits = self._limits
        waiting_packs = self._backlog()
        if limits.merge.throttle_packs < waiting_packs <= limits.merge.backlog_packs_max:
            seconds = (waiting_packs - limits.merge.throttle_packs) * limits.merge.throttle_seconds_per_pack
            self._runtime.metrics.throttled_seconds.inc(seconds)
            await asyncio.sleep(seconds)


async def schedule_sweep_of_creation(repository_id: str, refcas: RefCas, runtime: Runtime) -> None:
    """Before an upload for a repository that has no log yet: if none comes of it, the sweep must find it."""
    due_ms = runtime.now_ms() + int(runtime.limits.compactor.abandoned_creation_seconds * 1000)
    await refcas.schedule(repository_id, due_ms, ())


def _too_far_behind() -> Unavailable:
    return Unavailable("compaction is too far behind for this repository to take pushes; try again")


def _uncompared(writes: Sequence[Write], maybe_stored: set[bytes]) -> list[set[bytes]]:
    """For each write, those of the ids that it holds and has not compared. Empty if there is none at all."""
    if not maybe_stored:
        return []
    return [(write.pack.objects.keys() & maybe_stored) - write.pack.compared for write in writes]


def _outcomes_of_each(writes: Sequence[Write], outcomes: list[pb.Outcome]) -> list[Answer]:
    answers: list[Answer] = []
    start = 0
    for write in writes:
        end = start + len(write.transactions)
        answers.append(outcomes[start:end])
        start = end
    return answers


def _answer(batch: Sequence[_Waiting], answers: Sequence[Answer]) -> None:
    for waiting, answer in zip(batch, answers, strict=True):
        settle(waiting.answer, answer)


def _fail(batch: Sequence[_Waiting], error: Exception) -> None:
    for waiting in batch:
        if not waiting.answer.done():
            waiting.answer.set_exception(error)
