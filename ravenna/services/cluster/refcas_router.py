"""Ref-CAS as all of the cluster's Ref-CAS nodes together.

Each repository's calls go to one node, its owner, so that they share a sequencer. That is only for speed: any
node may serve any repository. So a call that is harmless to repeat goes to the next node if it fails.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ravenna.errors import OutcomeUnknown, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import ArchiveProgress, RefCas, ScheduledJob, StateUpdate, Verdict, Work
from ravenna.refcas.logstore import Swap
from ravenna.refcas.rpc import NotSent, RemoteRefCas
from ravenna.refcas.sequencer import failure_verdict
from ravenna.refcas.state import State
from ravenna.runtime import Runtime
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import REFCAS, ranked

T = TypeVar("T")

_STRAGGLERS_SECONDS = 0.02  # how long `find_work` waits for the other nodes, once one has replied


class RoutedRefCas:
    """The `RefCas` that chooses a node for each call. `refcas/interface.py` has the contracts."""

    def __init__(self, membership: Membership, local: RefCas | None, runtime: Runtime) -> None:
        """`local` is the Ref-CAS in this process, if it has that role."""
        self._membership = membership
        self._local = local
        self._runtime = runtime

    async def resolve(self, name: str) -> str | None:
        """Look a name up. All nodes share the catalog, so the name only spreads the load."""
        return await self._with_failover(name, lambda refcas: refcas.resolve(name))

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """Read one page of names, on the node that the prefix hashes to."""
        return await self._with_failover(prefix, lambda refcas: refcas.list_names(prefix, after, limit))

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        """Ask the repository's owner what has changed since a version."""
        return await self._with_failover(repository_id, lambda refcas: refcas.read(repository_id, version))

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        """Ask the repository's owner for the records after a version."""
        return await self._with_failover(
            repository_id, lambda refcas: refcas.read_log(repository_id, after, wait)
        )

    async def load(self, repository_id: str) -> State:
        """Have the repository's owner rebuild its state from the stores."""
        return await self._with_failover(repository_id, lambda refcas: refcas.load(repository_id))

    async def archive_log(self, repository_id: str, checkpoint: bool) -> ArchiveProgress:
        """Have the repository's owner archive its log. Archiving twice does no harm."""
        return await self._with_failover(
            repository_id, lambda refcas: refcas.archive_log(repository_id, checkpoint)
        )

    async def read_clock(self, repository_id: str) -> int:
        """Return the time on the repository's owner, which is what its records get."""
        return await self._with_failover(repository_id, lambda refcas: refcas.read_clock(repository_id))

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[ScheduledJob]) -> None:
        """Add and clear scheduled jobs. Doing so twice does no harm."""
        await self._with_failover(repository_id, lambda refcas: refcas.schedule(repository_id, time_ms, done))

    async def read_versions(self, repository_ids: Sequence[str]) -> list[int]:
        """Read the versions of some logs, on the node that the first hashes to."""
        return await self._with_failover(
            repository_ids[0], lambda refcas: refcas.read_versions(repository_ids)
        )

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read one or more keys, on the node that the first hashes to."""
        return await self._with_failover(keys[0], lambda refcas: refcas.get_keys(keys))

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Read one page of the catalog, on the node that the prefix hashes to."""
        return await self._with_failover(prefix, lambda refcas: refcas.scan_keys(prefix, after, limit))

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        """Try the swaps on one node only. If that had made them, a second try would report a conflict."""
        owner = await self._owner(swaps[0].key)
        return await self._refcas_of(owner).swap_keys(swaps)

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        """Try a creation once, as `commit` does."""
        try:
            owner = await self._owner(repository_id)
            return await self._refcas_of(owner).create(repository_id, creation, first)
        except NotSent as error:
            return failure_verdict(first or creation, error)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        """Try a Commit once, on the repository's owner.

        After an unknown outcome its sender tries again, and by then a node that has failed is not the owner.
        """
        try:
            owner = await self._owner(repository_id)
            return await self._refcas_of(owner).commit(repository_id, commit)
        except NotSent as error:
            return failure_verdict(commit, error)

    async def find_work(self) -> Work:
        """Ask all nodes, since each knows only which of its own repositories are busy.

        A node with no work holds its reply back, so this returns soon after the first that succeeds.
        """
        peers = await self._membership.wait_for(REFCAS)
        calls = [asyncio.ensure_future(self._refcas_of(peer).find_work()) for peer in peers]
        try:
            for next_reply in asyncio.as_completed(calls):
                try:
                    await next_reply
                except RavennaError as error:
                    failure = error
                else:
                    done, _ = await asyncio.wait(calls, timeout=_STRAGGLERS_SECONDS)
                    return _merge_work([call.result() for call in done if not call.exception()])
            raise failure
        finally:
            for call in calls:
                call.cancel()

    async def _owner(self, key: str) -> Peer:
        """Return the usable Ref-CAS node that a key hashes to, or raise `NotSent` if there is none."""
        peers = self._membership.usable(REFCAS) or await self._membership.wait_for(REFCAS)
        return ranked(peers, key)[0]

    async def _with_failover(self, key: str, call: Callable[[RefCas], Awaitable[T]]) -> T:
        """Make a call that is harmless to repeat: on the key's owner, and if that fails, once more."""
        first = await self._owner(key)
        try:
            return await call(self._refcas_of(first))
        except (Unavailable, OutcomeUnknown):
            peers = ranked(await self._membership.wait_for(REFCAS), key)
            # With no other node, the same one is tried again, unless it is this process.
            second = next((peer for peer in peers if peer is not first), first)
            if second is first and first.is_local:
                raise
        try:
            return await call(self._refcas_of(second))
        except OutcomeUnknown as error:  # Nothing that a user asked for has changed.
            raise Unavailable(f"{error}; try again") from None

    def _refcas_of(self, peer: Peer) -> RefCas:
        if peer.link:
            return RemoteRefCas(peer.link, self._runtime)
        assert self._local
        return self._local


def _merge_work(replies: Sequence[Work]) -> Work:
    busy: set[str] = set()
    for work in replies:
        busy.update(work.busy)
    # All nodes read the due jobs from the one catalog, so any one list will do, unless it is empty.
    due = max(list(work.due) for work in replies)
    return Work(sorted(busy), due)
