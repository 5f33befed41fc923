"""Ref-CAS as all of the cluster's Ref-CAS nodes together. Each repository's calls go to one of them, so
that they share a sequencer, and to the next if that fails."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ravenna.errors import OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Archived, Due, RefCas, StateUpdate, Verdict, Work
from ravenna.refcas.logstore import Swap
from ravenna.refcas.rpc import NotSent, RemoteRefCas
from ravenna.refcas.sequencer import failure_verdict
from ravenna.refcas.state import State
from ravenna.runtime import Runtime
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import REFCAS, ranked

T = TypeVar("T")

_STRAGGLERS_SECONDS = 0.02


class RoutedRefCas:
    def __init__(self, membership: Membership, local: RefCas | None, runtime: Runtime) -> None:
        self._membership = membership
        self._local = local
        self._runtime = runtime

    async def resolve(self, name: str) -> str | None:
        return await self._repeatable(name, lambda refcas: refcas.resolve(name))

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        return await self._repeatable(prefix, lambda refcas: refcas.list_names(prefix, after, limit))

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        return await self._repeatable(repository_id, lambda refcas: refcas.read(repository_id, version))

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        return await self._repeatable(
            repository_id, lambda refcas: refcas.read_log(repository_id, after, wait)
        )

    async def load(self, repository_id: str) -> State:
        return await self._repeatable(repository_id, lambda refcas: refcas.load(repository_id))

    async def archive_log(self, repository_id: str, checkpoint: bool) -> Archived:
        return await self._repeatable(
            repository_id, lambda refcas: refcas.archive_log(repository_id, checkpoint)
        )

    async def read_clock(self, repository_id: str) -> int:
        return await self._repeatable(repository_id, lambda refcas: refcas.read_clock(repository_id))

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[Due]) -> None:
        await self._repeatable(repository_id, lambda refcas: refcas.schedule(repository_id, time_ms, done))

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._repeatable(keys[0], lambda refcas: refcas.get_keys(keys))

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        return await self._repeatable(prefix, lambda refcas: refcas.scan_keys(prefix, after, limit))

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        return await self._at(await self._owner(swaps[0].key)).swap_keys(swaps)

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        try:
            return await self._at(await self._owner(repository_id)).create(repository_id, creation, first)
        except NotSent as error:
            return failure_verdict(first or creation, error)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        """One try. After an unknown outcome its sender tries again, and by then the owner is another."""
        try:
            return await self._at(await self._owner(repository_id)).commit(repository_id, commit)
        except NotSent as error:
            return failure_verdict(commit, error)

    async def find_work(self) -> Work:
        """Each node knows which of its own repositories are busy."""
        asked = [
            asyncio.ensure_future(self._at(peer).find_work())
            for peer in await self._membership.wait_for(REFCAS)
        ]
        try:
            for first in asyncio.as_completed(asked):
                try:
                    await first
                except RavennaError as error:
                    failure = error
                else:
                    done, _ = await asyncio.wait(asked, timeout=_STRAGGLERS_SECONDS)
                    found = [task.result() for task in done if not task.exception()]
                    return Work(
                        sorted({id for work in found for id in work.busy}), max(list(w.due) for w in found)
                    )
            raise failure
        finally:
            for task in asked:
                task.cancel()

    async def _owner(self, key: str) -> Peer:
        return ranked(self._membership.usable(REFCAS) or await self._membership.wait_for(REFCAS), key)[0]

    async def _repeatable(self, key: str, call: Callable[[RefCas], Awaitable[T]]) -> T:
        first = await self._owner(key)
        try:
            return await call(self._at(first))
        except (Unavailable, OutcomeUnknown):
            peers = ranked(await self._membership.wait_for(REFCAS), key)
            second = next((peer for peer in peers if peer is not first), first)
            if second is first and first.is_local:
                raise
        try:
            return await call(self._at(second))
        except OutcomeUnknown as error:  # Nothing that a user asked for has changed.
            raise Unavailable(f"{error}; try again") from None

    def _at(self, peer: Peer) -> RefCas:
        if peer.link:
            return RemoteRefCas(peer.link, self._runtime)
        assert self._local
        return self._local
