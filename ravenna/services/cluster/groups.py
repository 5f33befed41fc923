"""Each repository's replica group, as this frontend sizes it, and the choice of a node for a request."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import count

from ravenna.limits import Limits
from ravenna.services.cluster import placement
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import FRONTEND, Demand


class ReplicaGroups:
    """Counts this frontend's requests in flight, and chooses replicas by those counts.

    A repository is served by a few replicas, so that their caches stay warm. Its group grows with its demand,
    and shrinks as that fades. Frontends need not agree on the size, since all rank the replicas alike.
    """

    def __init__(self, membership: Membership, limits: Limits) -> None:
        self._membership = membership
        self._limits = limits
        self._in_flight: Counter[str] = Counter()  # by repository name
        self._demand: dict[str, Demand] = {}  # only for the repositories that have lately been busy
        self._frontend_count = 1  # how many are alive
        self._turns = count()

    def of(self, name: str, peers: Sequence[Peer]) -> Sequence[Peer]:
        """Return those of the usable `peers` that are in a repository's group now."""
        if len(peers) <= self._limits.cluster.group_replicas_min:
            return peers
        return placement.group(peers, name, self._demand_level(name), self._limits)

    def choose(self, name: str, peers: Sequence[Peer], pushed_ref: bytes = b"") -> Peer:
        """Return the node for a repository's next request: mostly the least loaded of its group."""
        if len(peers) == 1:
            return peers[0]
        group = self.of(name, peers)
        # With `--workers`, the system has shared the connections out among this machine's processes. If any
        # of them is in the group, a hop to it would only add work.
        own = next((peer for peer in peers if peer.is_local and peer.member.prefork_group), None)
        if own and any(peer.member.prefork_group == own.member.prefork_group for peer in group):
            return own
        if pushed_ref:
            return placement.for_push(group, name, pushed_ref, next(self._turns))
        return placement.least_loaded(group, next(self._turns))

    def begin(self, name: str, peer: Peer) -> None:
        """Count a request as in flight on a node, until `end` is called for it."""
        peer.in_flight += 1
        self._in_flight[name] += 1
        # The other frontends are taken to see as much of it.
        demand = self._in_flight[name] * self._frontend_count
        busy = demand > self._limits.cluster.group_requests_per_replica
        if busy and len(self._membership.peers) > 1 and demand > self._demand_level(name):
            self._demand[name] = Demand(demand, asyncio.get_running_loop().time())

    def end(self, name: str, peer: Peer) -> None:
        """Stop counting a request that `begin` counted."""
        peer.in_flight -= 1
        self._in_flight[name] -= 1
        if not self._in_flight[name]:
            del self._in_flight[name]

    async def counted(
        self, name: str, peer: Peer, chunks: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """Pass a streamed response on, and count it as a request in flight while it lasts."""
        self.begin(name, peer)
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        finally:
            self.end(name, peer)

    async def refresh(self) -> None:
        """Count the live frontends again, and forget the demand that has faded. Call it periodically."""
        peers = self._membership.peers.values()
        frontends = [peer for peer in peers if FRONTEND in peer.member.roles and not peer.silent]
        self._frontend_count = max(1, len(frontends))
        self._demand = {
            name: demand for name, demand in self._demand.items() if self._demand_level(name) >= 1
        }

    def _demand_level(self, name: str) -> float:
        demand = self._demand.get(name)
        return demand.level(asyncio.get_running_loop().time(), self._limits) if demand else 0
