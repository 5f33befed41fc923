"""Store and commit checked writes, many small ones as one pack, one upload and one Commit."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from ravenna.errors import RavennaError, Unavailable
from ravenna.fairness import FLOW, FairQueue
from ravenna.git import packfile
from ravenna.git.entries import Entry
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.limits import Limits
from ravenna.packs import stored
from ravenna.packs.stored import NewPack
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import Status, until_definite
from ravenna.refcas.state import State
from ravenna.replica.parts import Parts
from ravenna.runtime import settle

CHECK_AGAIN = (pb.Outcome.FENCED, pb.Outcome.DELETED, pb.Outcome.NAME_TAKEN)

_INLINE_BYTES_MAX = 1024**2
_INLINE_OBJECTS_MAX = 2048


class Mark(NamedTuple):
    """Who asked for a transaction, and under which idempotency key."""

    origin: pb.Origin
    key: str = ""
    digest: bytes = b""


@dataclass(slots=True)
class Write:
    """Ref updates, with objects whose every link is among them or was present in `epoch`."""

    origin: pb.Origin
    transactions: list[list[pb.RefUpdate]]
    objects: list[Entry] | NewPack
    size_bytes: int
    epoch: int
    settings_version: int
    marks: Sequence[Mark] = ()  # If there are any, one for each transaction, in place of `origin`.


class Writer:
    def __init__(self, follower: Follower, parts: Parts) -> None:
        self._follower = follower
        self._parts = parts
        self._queue: FairQueue[tuple[Write, asyncio.Future[Sequence[pb.Outcome]]]] = FairQueue()
        self._draining = False

    async def write(self, write: Write) -> Sequence[pb.Outcome]:
        """The outcome of each transaction. Raises `OutcomeUnknown`, or a fault that changed nothing."""
        runtime = self._parts.runtime
        if write.objects and self._backlog() > runtime.limits.backlog_packs_max:
            await self._follower.refresh()
            if self._backlog() > runtime.limits.backlog_packs_max:
                raise Unavailable(
                    "compaction is too far behind for this repository to take pushes; try again"
                )
        if isinstance(write.objects, NewPack):  # It goes alone, so that no small write waits for it.
            return (await self._publish([write], write.objects))[0]
        if len(self._queue) >= runtime.limits.queued_pushes_max:
            raise Unavailable("the repository is busy with other pushes; try again")
        answer: asyncio.Future[Sequence[pb.Outcome]] = asyncio.get_running_loop().create_future()
        self._queue.put(FLOW.get(), (write, answer))
        if not self._draining:
            self._draining = True
            runtime.tasks.share(self._drain())
        return await answer

    async def _drain(self) -> None:
        """All that arrives while a batch is in flight goes out as the next one. There is no timer."""
        try:
            while self._queue:
                await self._throttle()
                writes, answers = zip(*self._take_batch(), strict=True)
                try:
                    results = await self._publish(writes, await self._coalesce(writes))
                except Exception as error:
                    for answer in answers:
                        if not answer.done():
                            answer.set_exception(error)
                else:
                    for answer, outcomes in zip(answers, results, strict=True):
                        settle(answer, outcomes)
        finally:
            self._draining = False

    def _backlog(self) -> int:
        state, limits = self._follower.state, self._parts.runtime.limits
        return backlog(state, limits) if len(state.packs) > limits.throttle_packs else 0

    async def _throttle(self) -> None:
        """While compaction is behind, wait before each batch: the same pushes then make fewer packs."""
        runtime = self._parts.runtime
        if (excess := self._backlog() - runtime.limits.throttle_packs) > 0:
            seconds = excess * runtime.limits.throttle_seconds_per_pack
            runtime.metrics.throttled_seconds.inc(seconds)
            await asyncio.sleep(seconds)

    def _take_batch(self) -> list[tuple[Write, asyncio.Future[Sequence[pb.Outcome]]]]:
        limits = self._parts.runtime.limits
        batch, size_bytes, refs = [], 0, 0
        while self._queue and size_bytes < limits.batch_bytes_max and refs < limits.batch_refs_max:
            batch.append(self._queue.take())
            size_bytes += batch[-1][0].size_bytes
            refs += sum(map(len, batch[-1][0].transactions))
        return batch

    async def _coalesce(self, writes: Sequence[Write]) -> NewPack | None:
        # Keeping the first copy of each object keeps every delta after its base.
        unique: dict[bytes, Entry] = {}
        for write in writes:
            assert isinstance(write.objects, list)
            for entry in write.objects:
                unique.setdefault(entry.oid, entry)
        if not unique:
            return None
        format = FORMATS[self._follower.state.header.object_format]
        if len(unique) <= _INLINE_OBJECTS_MAX and sum(w.size_bytes for w in writes) <= _INLINE_BYTES_MAX:
            return _pack(unique, format)
        return await self._parts.runtime.threads.run(_pack, unique, format)

    async def _publish(self, writes: Sequence[Write], new: NewPack | None) -> list[Sequence[pb.Outcome]]:
        follower, parts = self._follower, self._parts
        commit = _commit(bytes.fromhex(parts.runtime.new_id()), writes)
        if new and not follower.state.version:
            await schedule_sweep_of_creation(follower.id, parts)
        pack = await parts.store.upload(follower.id, commit.epoch, new) if new else None
        if pack:
            commit.packs.append(pack)
        try:
            if follower.state.version:
                await follower.refresh()
        except RavennaError:
            if pack:
                await parts.store.abandon(follower.id, pack)
            raise
        if follower.state.version:
            commit.since_version = follower.state.version
            attempt = partial(parts.refcas.commit, follower.id, commit)
        else:
            header, commit.settings_version = follower.state.header, 1
            create = pb.Transaction(create=pb.Create(name=header.name, object_format=header.object_format))
            creation = pb.Commit(id=commit.id[::-1], origins=[writes[0].origin], transactions=[create])
            attempt = partial(parts.refcas.create, follower.id, creation, commit)
        verdict = await until_definite(attempt, parts.runtime.limits)
        follower.outdate()
        if pack and new:
            if verdict.status is not Status.COMMITTED:
                await parts.store.abandon(follower.id, pack)
            else:
                await parts.cache.keep(follower.id, pack, new)
        outcomes = iter(verdict.outcomes)
        return [list(islice(outcomes, len(write.transactions))) for write in writes]


async def schedule_sweep_of_creation(repository_id: str, parts: Parts) -> None:
    """Before an upload for a repository that has no log yet: if none comes of it, the sweep must find it."""
    due_ms = parts.runtime.now_ms() + int(parts.runtime.limits.abandoned_creation_seconds * 1000)
    await parts.refcas.schedule(repository_id, due_ms, ())


def backlog(state: State, limits: Limits) -> int:
    return sum(stored.may_be_merged(pack, limits) for pack in state.packs.values())


def _pack(entries: dict[bytes, Entry], format: ObjectFormat) -> NewPack:
    return stored.in_memory(*packfile.pack_in_memory(entries.values(), format))


def _commit(commit_id: bytes, writes: Sequence[Write]) -> pb.Commit:
    """It carries the oldest epoch and settings that any of the writes was checked against."""
    commit = pb.Commit(
        id=commit_id,
        epoch=min(write.epoch for write in writes),
        settings_version=min(write.settings_version for write in writes),
    )
    origins: list[pb.Origin] = []
    for write in writes:
        if write.marks:
            for updates, (origin, key, digest) in zip(write.transactions, write.marks, strict=True):
                commit.transactions.add(
                    origin=len(origins), updates=updates, idempotency_key=key, idempotency_digest=digest
                )
                origins.append(origin)
        else:
            for updates in write.transactions:
                commit.transactions.add(origin=len(origins), updates=updates)
            origins.append(write.origin)
    commit.origins.extend(origins)
    return commit
